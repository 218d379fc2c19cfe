"""Session services: the one in memory that a lab uses by default, and those named by URI."""

from pathlib import Path

from google.adk.events import Event
from google.adk.sessions import BaseSessionService, InMemorySessionService, Session

from livelab.errors import InputError


class Sessions(InMemorySessionService):
    """ADK's service in memory, at a cost for each event that does not grow with the call.

    ADK's own compares each event with all before it and keeps a deep copy, to guard against a
    caller who delivers one twice or changes it afterwards. Its Runner does neither.
    """

    async def append_event(self, session: Session, event: Event) -> Event:
        stored = self.sessions.get(session.app_name, {}).get(session.user_id, {}).get(session.id)
        if event.partial or event.actions.state_delta or stored is None or stored is session:
            return await super().append_event(session, event)
        event = await BaseSessionService.append_event(self, session, event)
        stored.events.append(event)
        stored.last_update_time = session.last_update_time = event.timestamp
        return event


def session_service_from(uri: str, agents_dir: Path | None) -> BaseSessionService:
    """The service that `adk web --session_service_uri` makes, custom schemes included."""
    from google.adk.cli.service_registry import load_services_module
    from google.adk.cli.utils.service_factory import create_session_service_from_options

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
