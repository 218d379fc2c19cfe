"""Groups the relay's connections into calls, and gives each call a journal."""

import asyncio
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Literal

from livelab import service
from livelab.backends import Backend, Route
from livelab.journal.secrets import Secrets
from livelab.journal.unattended import UnattendedJournal
from livelab.recorder import endings
from livelab.recorder.app import new_manifest
from livelab.recorder.guard import Guard
from livelab.recorder.wire import WireLog
from livelab.wire import Json, member

type Side = Literal["client", "server"]

_FLUSH_S = 0.5
# How long a call that has a handle waits to be resumed, after a hang-up and after any other close.
_AFTER_HANG_UP_S, _AFTER_LOSS_S = 5.0, 60.0


class Calls:
    """The calls in progress.

    Attributes:
        recorded: How many calls have been given a folder.
    """

    def __init__(self, backend: Backend, runs_dir: Path | None, route: Callable[[], Route]) -> None:
        self.recorded = 0
        self._backend, self._runs_dir, self._route = backend, runs_dir, route
        self._running: set[RelayedCall] = set()

    def call_for(self, setup: Json, platform: service.Platform) -> RelayedCall:
        """The call whose handle this setup holds, or else a new one."""
        handle = member(setup.get("sessionResumption"), "handle", str)
        for call in self._running:
            if handle in call.handles:
                return call
        model = service.model_id(member(setup, "model", str))
        label = self._backend.label(model, platform)
        fields = {"agent": "", "model": model, "platform": platform, "label": label}
        call = RelayedCall(self._backend, self._runs_dir, fields, self._route(), self._running)
        self.recorded += call.journal.kept
        return call

    def finish(self) -> None:
        """Completes every recording."""
        for call in list(self._running):
            call.finish()


class RelayedCall:
    """The connections that resumption handles link. It is in `running` until it has finished.

    Attributes:
        route: Its way to the backend.
        handles: Those that the server has given it.
    """

    def __init__(
        self,
        backend: Backend,
        runs_dir: Path | None,
        fields: Json,
        route: Route,
        running: set[RelayedCall],
    ) -> None:
        self.route, self._running = route, running
        self.handles: set[str] = set()
        self._loop = asyncio.get_running_loop()
        self._open: set[int] = set()
        self._going_away = False
        self._ending = endings.ending("stopped")
        self._idle_since = self._finish_at = 0.0
        manifest = new_manifest(backend, source="relay", name="relay", observed=["wire"], **fields)
        self.journal = UnattendedJournal(manifest, self._time, runs_dir, Secrets())
        self._wire, self._guard = WireLog(self.journal), Guard(self.journal)
        self._ticker = self._loop.call_later(_FLUSH_S, self._tick)
        running.add(self)

    def opened(self, credentials: Mapping[str, str]) -> int:
        """Notes a connection whose handshake had these headers and query. Gives its number."""
        self.journal.secrets.add_headers(credentials)
        self._idle_since, self._going_away = 0.0, False
        self._open.add(number := self._wire.opened())
        return number

    def passed(self, connection: int, sender: Side, raw: bytes) -> None:
        """Notes a frame."""
        with self._guard:
            if sender == "client":
                self._wire.sent(connection, raw)
                return
            frame = self._wire.received(connection, raw)
            self._going_away |= "goAway" in frame
            if handle := member(frame.get("sessionResumptionUpdate"), "newHandle", str):
                self.handles.add(handle)

    def closed(self, connection: int, code: int, reason: str, by: Side | None) -> None:
        """Notes how a connection ended, if that is not yet known."""
        if connection not in self._open:
            return
        self._open.remove(connection)
        self._wire.closed(connection, code, reason, by)
        if not self._open:
            self._ending = endings.ending("stopped" if by == "client" else "finished")
            hung_up = by == "client" and not (self._going_away or self._wire.failure())
            self._idle_since = self._loop.time()
            self._finish_at = self._idle_since + (_AFTER_HANG_UP_S if hung_up else _AFTER_LOSS_S)
            if not self.handles:
                self.finish()

    def finish(self) -> None:
        """Completes the recording."""
        self._running.discard(self)
        self._open.clear()
        self._ticker.cancel()
        self.route.release()
        with self._guard:
            self.journal.record("end", self._wire.failure() or self._ending)
            self.journal.close()

    def _time(self) -> float:
        """Stands still while the call waits to be resumed, so that it ends at its last close."""
        return self._idle_since or self._loop.time()

    def _tick(self) -> None:
        self._ticker = self._loop.call_later(_FLUSH_S, self._tick)
        with self._guard:
            self.journal.flush()
        if self._idle_since and self._loop.time() >= self._finish_at:
            self.finish()
