"""Sees to it that a call ends, and that the cause is known.

Left alone, ADK waits for ever on an unanswered setup, reconnects for ever after a drop, and says
nothing when its sender dies.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from livelab.errors import SessionError
from livelab.journal.records import ending_error
from livelab.recorder import Recorder, endings
from livelab.recorder.tap import Tap
from livelab.service import out_of_quota
from livelab.wire import Json

RETRIED_CODES = (1000, 1006, 1011)  # ADK reconnects after these, if it holds a handle
WORK_GRACE_S = 11.0  # ADK itself gives running tools 10 s
_CLOSE_GRACE_S = 0.6
_STORM_CONNECTIONS = 5  # in a row, each short and with no finished turn
_SHORT_S = 30.0


class Watchdog:
    """Watches one `run_live()`, through its recorder.

    Attributes:
        connected: Set when ADK first takes from the queue.
        transferring: Whether ADK is about to leave its connection for another agent's.
        ending: The data of the `end` record, from the moment that the cause is known.
        on_end: Called at that moment.
        raised: The exception, if one from ADK or the agent's code was the cause.
    """

    def __init__(self, recorder: Recorder, setup_timeout_s: float) -> None:
        self.connected = asyncio.Event()
        self.transferring = False
        self.ending: Json | None = None
        self.on_end: Callable[[], None] = lambda: None
        self.raised: BaseException | None = None
        self._recorder, self._setup_timeout_s = recorder, setup_timeout_s
        self._loop = asyncio.get_running_loop()
        self._over = asyncio.Event()
        self._setup_timer: asyncio.TimerHandle | None = None
        self._last_closed: Tap | None = None
        self._short_lived = 0
        recorder.queue.on_sender.append(self._sender_started)
        recorder.taps.on_open.append(self._opened)
        recorder.taps.on_close.append(self._closed)

    @property
    def error(self) -> SessionError | None:
        """Why the call is ending badly, if it is."""
        return ending_error(self._recorder.journal.secrets.scrub(self.ending or {}))

    def end(self, cause: str, message: str = "") -> None:
        """Begins to end the call. The first cause stands, and a message makes it an error."""
        self._end(endings.ending(cause, message))

    def _end(self, ending: Json, raised: BaseException | None = None) -> None:
        if self.ending is None:
            self.ending, self.raised = ending, raised
            self._recorder.queue.close()  # which also keeps ADK from reconnecting
            self._over.set()
            self.on_end()

    async def run(
        self, read_events: Coroutine[Any, Any, None], storing: Callable[[], Awaitable[bool]]
    ) -> None:
        """Runs `read_events` until the call ends, and then stops it by ever firmer means.

        ADK is given longer for as long as it has a tool's result to come, or is `storing` events.
        """
        task, recorder = asyncio.create_task(read_events), self._recorder
        task.add_done_callback(self._events_ended)
        try:
            await self._over.wait()
            if self.connected.is_set():
                await asyncio.wait([task], timeout=_CLOSE_GRACE_S)
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(WORK_GRACE_S):
                        while not task.done() and await self._at_work(storing):
                            await asyncio.wait([task], timeout=0.05)
        finally:
            self.end("stopped")
            self._cancel_setup_timer()
            if not task.done():
                task.cancel()
                await asyncio.wait([task], timeout=0.15)
            if recorder.taps.newest:
                await recorder.taps.newest.abort()
            await asyncio.wait([task], timeout=WORK_GRACE_S if recorder.tools.running else 0.15)

    async def _at_work(self, storing: Callable[[], Awaitable[bool]]) -> bool:
        if tap := self._recorder.taps.newest:
            tap.hang_up()  # the model's connection waits for none of it
        tools = self._recorder.tools
        return bool(tools.running or tools.owed) or await storing()

    def _events_ended(self, task: asyncio.Task[None]) -> None:
        error = None if task.cancelled() else task.exception()
        if error and self._last_closed and self._last_closed.code != 1000:
            self._end_closed(self._last_closed)
        elif error:
            self._end(endings.raised(error), error)
        else:
            self.end("finished")

    def _sender_started(self, task: asyncio.Task[Any]) -> None:
        self._cancel_setup_timer()
        self.connected.set()
        task.add_done_callback(self._sender_ended)

    def _sender_ended(self, task: asyncio.Task[Any]) -> None:
        if ending := endings.sender_died(task):
            self._end(ending, task.exception())

    def _opened(self) -> None:
        self._last_closed, self.transferring = None, False
        self._cancel_setup_timer()
        ending = endings.setup_timeout(self._setup_timeout_s)
        self._setup_timer = self._loop.call_later(self._setup_timeout_s, self._end, ending)

    def _cancel_setup_timer(self) -> None:
        if self._setup_timer:
            self._setup_timer.cancel()

    def _closed(self, tap: Tap) -> None:
        """Decides before ADK hears of the close, which its sender and receiver race to misread."""
        self._last_closed = tap
        brief = not tap.answered and self._loop.time() - tap.opened_at < _SHORT_S
        self._short_lived = self._short_lived + 1 if brief and not self.transferring else 0
        if self._recorder.taps.has_handle and out_of_quota(tap.reason):
            self._end_closed(tap, "reconnect-loop", "ADK would have retried for ever. ")
        elif self._short_lived >= _STORM_CONNECTIONS:
            storm = f"{self._short_lived} connections in a row were lost, so the lab stopped ADK. "
            self._end_closed(tap, "reconnect-loop", storm)
        elif tap.code not in RETRIED_CODES and not tap.going_away:
            self._end_closed(tap)

    def _end_closed(self, tap: Tap, cause: str = "closed", preface: str = "") -> None:
        self._end(endings.closed(tap.code, tap.reason, cause, preface))
