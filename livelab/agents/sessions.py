"""The session services that users give: opening them, and writing to them safely."""

import asyncio
import contextlib
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

from google.adk.events import Event
from google.adk.sessions import BaseSessionService, InMemorySessionService, Session, State
from google.adk.sessions.base_session_service import GetSessionConfig, ListSessionsResponse

from livelab.arguments import as_path
from livelab.errors import InputError

WRITE_GRACE_S = 5.0  # SQLite itself waits this long for a lock
_QUIET_S = 0.05
_SQLITE = "sqlite:///"


def is_shared(key: str) -> bool:
    """Whether a key of the state outlives its session: all of a user's share it, or all users."""
    return key.startswith((State.USER_PREFIX, State.APP_PREFIX))


class InMemory(InMemorySessionService):
    """ADK's service, but each event is stored as it is, and is not first looked for among the rest.

    That search is for callers that retry, which ADK does not. It takes over a quarter of the time
    of a 150-minute script, and with ADK's copies a call's memory grows about 14% faster.
    """

    async def append_event(self, session: Session, event: Event) -> Event:
        stored = self.sessions.get(session.app_name, {}).get(session.user_id, {}).get(session.id)
        if event.partial or stored is None:
            return await super().append_event(session, event)
        events, stored.events = stored.events, []
        try:  # ADK's method never yields to the loop, so nobody sees the empty list
            events.append(event := await super().append_event(session, event))
        finally:
            stored.events = events
        return event


class _Lock(asyncio.Lock):
    writes = 0


class OneWriter(BaseSessionService):
    """A user's service, with each session's writes made one at a time and carried to their end.

    `run_live()` writes from its sender and its receiver at once, and cancels the sender when it
    reconnects. Either can leave the store ahead of ADK's copy of the session. The next write then
    raises StaleSessionError, which ends the call.
    """

    def __init__(self, store: BaseSessionService) -> None:
        self._store = store
        self._locks: WeakValueDictionary[tuple[str, ...], _Lock] = WeakValueDictionary()

    def _lock(self, *ids: str) -> _Lock:
        return self._locks.setdefault(ids, _Lock())

    async def writing(self, app_name: str, user_id: str, session_id: str) -> bool:
        """Whether a session is written to at any time in the next moment."""
        lock = self._lock(app_name, user_id, session_id)
        busy, writes = lock.locked(), lock.writes
        for _ in range(10):  # turns of the loop, which ADK needs to reach its next write
            await asyncio.sleep(_QUIET_S / 10)
        return busy or lock.writes > writes

    async def append_event(self, session: Session, event: Event) -> Event:
        lock = self._lock(session.app_name, session.user_id, session.id)
        lock.writes += 1
        async with lock:
            write = asyncio.ensure_future(self._store.append_event(session=session, event=event))
            try:
                return await asyncio.shield(write)
            except asyncio.CancelledError:
                with contextlib.suppress(Exception):
                    await asyncio.wait_for(write, WRITE_GRACE_S)
                raise

    async def get_session(
        self,
        *,
        app_name: str,
        user_id: str,
        session_id: str,
        config: GetSessionConfig | None = None,
    ) -> Session | None:
        async with self._lock(app_name, user_id, session_id):  # the last call may still be writing
            return await self._store.get_session(
                app_name=app_name, user_id=user_id, session_id=session_id, config=config
            )

    async def create_session(self, **arguments: Any) -> Session:
        return await self._store.create_session(**arguments)

    async def list_sessions(self, **arguments: Any) -> ListSessionsResponse:
        return await self._store.list_sessions(**arguments)

    async def delete_session(self, **arguments: Any) -> None:
        await self._store.delete_session(**arguments)

    async def get_user_state(self, **arguments: Any) -> dict[str, Any]:
        return await self._store.get_user_state(**arguments)

    async def flush(self) -> None:
        await self._store.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__getattribute__("_store"), name)  # a copy starts with no store


class PrivateState(OneWriter):
    """A user's service for one run of a comparison, which must not sway the next run.

    The run sees its own changes to `user:` and `app:` keys, and the service never gets them.
    """

    async def append_event(self, session: Session, event: Event) -> Event:
        delta = event.actions.state_delta
        if event.partial or not any(map(is_shared, delta)):
            return await super().append_event(session, event)
        stored = event.model_copy(deep=True)
        shared = {key: stored.actions.state_delta.pop(key) for key in delta if is_shared(key)}
        await super().append_event(session, stored)
        session.state.update(shared)
        return event


def session_service_from(uri: str, agents_dir: Path | None) -> BaseSessionService:
    """The service that `adk web --session_service_uri` makes, custom schemes included."""
    from google.adk.cli.service_registry import load_services_module
    from google.adk.cli.utils.service_factory import create_session_service_from_options

    if "://" not in uri:
        raise InputError("session_service is no URI. Give one such as sqlite:///sessions.db.")
    if uri.startswith(_SQLITE) and uri != _SQLITE:
        file = as_path(uri.removeprefix(_SQLITE))
        if not file.parent.is_dir():
            raise InputError(f"There is no folder {file.parent} for the sessions. Make it first.")
        uri = f"{_SQLITE}{file}"
    if agents_dir:
        load_services_module(str(agents_dir))
    try:
        return create_session_service_from_options(
            base_dir=agents_dir or ".", session_service_uri=uri
        )
    except ImportError as error:
        raise InputError(f"The session service needs a package: {error}") from None
    except ValueError:
        # ADK's message and its causes can quote the URI, password and all.
        raise InputError(
            "ADK cannot open the session service's URI. Give one such as sqlite:///sessions.db "
            "or postgresql+asyncpg://user:password@host/db, and install its driver."
        ) from None
