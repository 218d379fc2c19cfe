"""One client's socket, carried to and from one call."""

import asyncio
import contextlib
import json
import logging
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import partial
from typing import Any

from fastapi import WebSocket, status
from google.adk.events import Event

from livelab.agents.serving import event_frames
from livelab.arguments import Number
from livelab.bridge.frames import PCM
from livelab.bridge.sockets import Frame, Outbox, read_frames
from livelab.errors import InputError, LabError
from livelab.session import Call
from livelab.session.options import check_length

logger = logging.getLogger("livelab.bridge")

RATE_WINDOW_S = 10  # long enough for the burst that follows a stall in the network
FLUSH_S = 3
LOGGED_BAD_FRAMES = 10


@dataclass(frozen=True)
class Limits:
    """What clients may use. Past a limit, a client gets an error message and is closed.

    Attributes:
        calls: Connections at once.
        idle_s: Time without a frame from the client.
        call_s: The length of a call.
        frames_per_s: Frames from one client, averaged over ten seconds.
        bytes_per_s: Their size, likewise.
        backlog_bytes: Output that one client has yet to read.
    """

    calls: int = 32
    idle_s: float = 300
    call_s: float = 3600
    frames_per_s: float = 500
    bytes_per_s: float = 2_000_000
    backlog_bytes: int = 8_000_000

    def __post_init__(self) -> None:
        for limit in fields(self):
            value = getattr(self, limit.name)
            if not (isinstance(value, Number) and float(value) > 0):
                raise InputError(f"The limit {limit.name} is {value!r}. Give a number above 0.")
        check_length("call_s", self.call_s)


def log(event: str, level: int = logging.INFO, /, **details: object) -> None:
    """Log one line of JSON. Cloud Logging reads `severity` and `message`."""
    line = {"event": event, "severity": logging.getLevelName(level), **details}
    logger.log(level, "%s", json.dumps({"time": round(time.time(), 3), **line}))


class Client:
    """An accepted socket. Output waits in a bounded outbox, so the call never waits for it."""

    def __init__(self, websocket: WebSocket, limits: Limits, ids: dict[str, str]) -> None:
        self._websocket = websocket
        self._limits = limits
        self.ids = ids
        self._loop = asyncio.get_running_loop()
        self._outbox = Outbox()
        self._frames = self._bad_frames = 0
        self._window_end_s = self._frames_left = self._bytes_left = 0.0
        self._opened_s = self._heard_s = self._loop.time()
        self._ending: asyncio.Future[tuple[int, str]] = self._loop.create_future()
        self._writer = asyncio.create_task(self._outbox.write_to(websocket))
        self.over = asyncio.Event()  # its call has stopped

    def send_json(self, **frame: object) -> None:
        """Queue a frame of the bridge's own."""
        self._send(json.dumps(frame))

    def send_event(self, event: Event, *, binary: bool) -> None:
        """Queue an Event. With `binary`, its audio goes ahead of it in frames of its own."""
        audio, text = event_frames(event, binary=binary)
        self._send(*[PCM + pcm for pcm in audio], text)

    def report(self, message: str) -> None:
        """Tell the client, and the log, of an error."""
        log("error", logging.WARNING, **self.ids, message=message)
        self.send_json(type="error", message=message)

    def hang_up(self, code: int, reason: str, message: str | None = None) -> None:
        """Have the connection end. The first reason given is the one that counts."""
        if not self._ending.done():
            self._ending.set_result((code, reason))
            if message:
                self.report(message)

    async def carry(self, call: Call, apply: Callable[[Any], None]) -> None:
        """Hand each frame to `apply` until either side ends, and then stop the call."""
        take = partial(self._take, call, apply)
        tasks = [asyncio.create_task(work) for work in (self._read(take), self._watch(call))]
        try:
            ends: list[asyncio.Future[Any]] = [self._ending, *tasks]
            await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
            for task in tasks:
                if task.done():
                    task.result()
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.shield(call.stop())

    async def close(self) -> None:
        """Send what waits and the close frame, unless the client has stopped reading."""
        self.over.set()
        self.hang_up(status.WS_1011_INTERNAL_ERROR, "error", "The bridge failed. See its log.")
        code, reason = self._ending.result()
        log(
            "close",
            **self.ids,
            code=code,
            reason=reason,
            seconds=round(self._loop.time() - self._opened_s, 3),
            frames=self._frames,
            bad_frames=self._bad_frames,
        )
        self._outbox.close(code, reason)
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._writer, FLUSH_S)

    def _send(self, *frames: Frame) -> None:
        if self._outbox.size <= self._limits.backlog_bytes:
            for frame in frames:
                self._outbox.put(frame)
        elif not self._ending.done():
            self._outbox.clear()
            self.hang_up(
                status.WS_1008_POLICY_VIOLATION,
                "slow-client",
                f"The client is over {self._limits.backlog_bytes:,} bytes behind. "
                "Keep reading the socket while audio plays.",
            )

    async def _read(self, take: Callable[[Frame], None]) -> None:
        code = await read_frames(self._websocket, take)
        stopping = code == status.WS_1012_SERVICE_RESTART
        self.hang_up(code, "server-stopping" if stopping else "client-left")

    def _take(self, call: Call, apply: Callable[[Any], None], data: Frame) -> None:
        limits = self._limits
        self._frames += 1
        self._heard_s = self._loop.time()
        if self._heard_s > self._window_end_s:
            self._window_end_s = self._heard_s + RATE_WINDOW_S
            self._frames_left = limits.frames_per_s * RATE_WINDOW_S
            self._bytes_left = limits.bytes_per_s * RATE_WINDOW_S
        self._frames_left -= 1
        self._bytes_left -= len(data)
        if self._frames_left < 0 or self._bytes_left < 0:
            self.hang_up(
                status.WS_1008_POLICY_VIOLATION,
                "too-fast",
                f"The client sent over {limits.frames_per_s:g} frames or "
                f"{limits.bytes_per_s:,.0f} bytes a second. Send media at the pace of speech.",
            )
            return
        try:
            apply(data)
        except InputError as error:
            self._bad_frames += 1
            if self._bad_frames <= LOGGED_BAD_FRAMES:
                self.report(call.journal.scrub(str(error)))
            else:
                self.send_json(type="error", message=call.journal.scrub(str(error)))
        except LabError:
            pass  # The call is ending, and _watch is about to say why.

    async def _watch(self, call: Call) -> None:
        while not call.ended.is_set():
            left_s = self._heard_s + self._limits.idle_s - self._loop.time()
            if left_s <= 0:
                return self.hang_up(
                    status.WS_1008_POLICY_VIOLATION,
                    "idle",
                    f"The client sent nothing for {self._limits.idle_s:g} s. Connect again.",
                )
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(call.ended.wait(), left_s)
        if call.error and (raised := call.watchdog.raised):
            # Its text can name a database, a path or a password, so only the log gets it.
            trace = call.journal.scrub("".join(traceback.format_exception(raised)))
            log("error", logging.ERROR, **self.ids, message=str(call.error), traceback=trace)
            if not self._ending.done():
                said = f"The agent failed with {type(raised).__name__}. See the server's log."
                self.send_json(type="error", message=said)
            return self.hang_up(status.WS_1011_INTERNAL_ERROR, call.error.cause)
        if call.error:
            return self.hang_up(status.WS_1011_INTERNAL_ERROR, call.error.cause, str(call.error))
        assert call.watchdog.ending
        return self.hang_up(status.WS_1000_NORMAL_CLOSURE, call.watchdog.ending["cause"])
