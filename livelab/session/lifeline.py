"""Runs `run_live()`, and sees to it that the run ends and that the cause is known."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from websockets.exceptions import ConnectionClosed

from livelab.backends.simulator import CALL_HEADER, Line
from livelab.clock import Pace
from livelab.journal import Journal
from livelab.recorder.tap import Tap, Wire, current_wire
from livelab.recorder.watching import Tools, WatchedQueue, current_tools
from livelab.service import out_of_quota
from livelab.session.turn import Turn
from livelab.wire import Json

RETRIED_CODES = (1000, 1006, 1011)  # ADK reconnects after these, if it holds a handle
_STORM_CONNECTIONS = 5  # in a row, each short and with no finished turn
_SHORT_S = 30.0
_CLOSE_GRACE_S = 0.6
WORK_GRACE_S = 11.0  # ADK itself gives running tools 10 s


class Lifeline:
    """The life of one `run_live()`.

    Attributes:
        connected: Set when ADK first takes from the queue.
        ending: The data of the `end` record, from the moment that the cause is known.
        raised: The exception, if one from ADK or the agent's code was the cause.
    """

    def __init__(self, journal: Journal, line: Line | None, setup_timeout_s: float) -> None:
        self.queue = WatchedQueue(self._sender_started)
        self.tools = Tools(journal)
        self.turn = Turn()
        self.wire = Wire(
            journal, {CALL_HEADER: line.id} if line else {}, self._opened, self._closed
        )
        self.connected = asyncio.Event()
        self.ending: Json | None = None
        self.raised: BaseException | None = None
        self.transferring = False
        self._line, self._setup_timeout_s = line, setup_timeout_s
        self._loop = asyncio.get_running_loop()
        self._over = asyncio.Event()
        self._setup_timer: asyncio.TimerHandle | None = None
        self._last_close: Json | None = None
        self._short_lived = 0

    def end(self, cause: str, message: str = "", close: Json | None = None) -> None:
        """Begin to end. The first cause stands; a message makes it an error."""
        if self.ending is None:
            code, reason = (close["code"], close["reason"]) if close else (None, message)
            self.ending = {"cause": cause, "message": message, "code": code, "reason": reason}
            self.queue.close()  # which also keeps ADK from reconnecting
            self._over.set()

    async def run(
        self, drain: Callable[[], Coroutine[Any, Any, None]], storing: Callable[[], Awaitable[bool]]
    ) -> None:
        """Run `drain`, which reads the events of a `run_live()`, until that has ended.

        ADK is given longer for as long as it has a tool's result to come, or is `storing` events.
        """
        current_wire.set(self.wire)
        current_tools.set(self.tools)
        task = asyncio.create_task(drain())
        task.add_done_callback(self._drained)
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
            if self.wire.tap:
                await self.wire.tap.abort()
            await asyncio.wait([task], timeout=WORK_GRACE_S if self.tools.running else 0.15)

    async def _at_work(self, storing: Callable[[], Awaitable[bool]]) -> bool:
        if self.wire.tap:
            self.wire.tap.hang_up()  # the model's connection waits for none of it
        return bool(self.tools.running or self.tools.owed) or await storing()

    def _fail(self, cause: str, error: BaseException, preface: str = "") -> None:
        if self.ending is None:
            self.raised = error
            self.end(cause, f"{preface}{type(error).__name__}: {error}")

    def _drained(self, task: asyncio.Task[None]) -> None:
        error = None if task.cancelled() else task.exception()
        close = self._last_close
        if error and close and close["code"] != 1000:
            self._end_closed(close)
        elif error:
            self._fail("error", error)
        else:
            self.end("finished")

    def _sender_started(self, task: asyncio.Task[Any]) -> None:
        self._cancel_setup_timer()
        self.connected.set()
        task.add_done_callback(self._sender_done)

    def _sender_done(self, task: asyncio.Task[Any]) -> None:
        error = None if task.cancelled() else task.exception()
        if error and not isinstance(error, ConnectionClosed):
            self._fail("sender-died", error, "ADK's sender died, and nothing more could be sent. ")

    def _opened(self) -> None:
        self._last_close, self.transferring = None, False
        self._cancel_setup_timer()
        message = f"The server did not answer the setup within {self._setup_timeout_s:g} s."
        self._setup_timer = self._loop.call_later(
            self._setup_timeout_s, self.end, "setup-timeout", message
        )

    def _cancel_setup_timer(self) -> None:
        if self._setup_timer:
            self._setup_timer.cancel()

    def _closed(self, tap: Tap, close: Json) -> None:
        """Runs before ADK hears of the close, so the race of its sender and receiver is moot."""
        self._last_close = close
        self.turn.reconnected()
        brief = not tap.answered and self._loop.time() - tap.opened_at < _SHORT_S
        self._short_lived = self._short_lived + 1 if brief and not self.transferring else 0
        if self.wire.has_handle and out_of_quota(close["reason"]):
            self._end_closed(close, "reconnect-loop", "ADK would have retried for ever. ")
        elif self._short_lived >= _STORM_CONNECTIONS:
            storm = f"{self._short_lived} connections in a row were lost, so the lab stopped ADK. "
            self._end_closed(close, "reconnect-loop", storm)
        elif close["code"] not in RETRIED_CODES and not tap.going_away:
            self._end_closed(close)

    def _end_closed(self, close: Json, cause: str = "closed", preface: str = "") -> None:
        reason = close["reason"] or "no reason given"
        message = f"{preface}The connection closed with code {close['code']}: {reason}"
        self.end(cause, message, close)

    def pace(self) -> Pace:
        """What the virtual clock may do. It jumps only when ADK is idle at both of its ends."""
        line, tap = self._line, self.wire.tap
        if line and line.computing:
            return Pace.STILL
        if self.tools.running:
            return Pace.CHARGE
        if line is None or tap is None or tap.connection_lost_waiter.done():
            return Pace.WAIT
        if not tap.is_open:
            return Pace.FLIGHT
        if self.queue.busy or self.tools.in_hand or not (tap.listening or self.transferring):
            return Pace.WAIT
        landed = (line.frames_read, line.frames_written) == (tap.frames_sent, tap.frames_received)
        return Pace.JUMP if line.open and landed else Pace.FLIGHT
