"""The tap: the WebSocket class that genai opens, which shows us each of its frames."""

import asyncio
import logging
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import Any, Literal

from google.adk.models import Gemini
from google.genai import types
from websockets.asyncio.client import ClientConnection
from websockets.frames import DATA_OPCODES, CloseCode, Frame
from websockets.protocol import State

from livelab.agents import models
from livelab.journal import Journal
from livelab.recorder.guard import Guard
from livelab.recorder.wire import WireLog
from livelab.wire import Json, member

# Outside the logging tree: at DEBUG, websockets prints the handshake, and with it the key.
_UNLOGGED = logging.Logger(__name__, logging.CRITICAL)

current_taps: ContextVar[Taps | None] = ContextVar("current_taps", default=None)


def tapped(model: Gemini) -> Gemini:
    """A copy that connects where the model would, through a `Tap`."""
    own = dict(model.client_kwargs or {})
    options = types.HttpOptions.model_validate(own.get("http_options") or {})
    # genai passes these on to websockets.connect. With a bounded queue, frames would be timed late,
    # and a close during a burst of audio would wait out a timeout of 10 s.
    tap = {"create_connection": Tap, "max_queue": None, "logger": _UNLOGGED}
    arguments = {**(options.async_client_args or {}), **tap}
    own["http_options"] = options.model_copy(update={"async_client_args": arguments})
    return models.changed(model, client_kwargs=own)


class Taps:
    """The tapped connections of one call.

    Attributes:
        log: Where their frames go.
        newest: The latest connection.
        has_handle: Whether ADK holds a resumption handle, and so will reconnect.
        on_open, on_close: Told of each connection before ADK is, for whoever drives the call.
    """

    def __init__(self, journal: Journal, guard: Guard, headers: Mapping[str, str]) -> None:
        self.log = WireLog(journal)
        self.secrets, self.guard, self.headers = journal.secrets, guard, headers
        self.newest: Tap | None = None
        self.has_handle = False
        self.on_open: list[Callable[[], None]] = []
        self.on_close: list[Callable[[Tap], None]] = []


class Tap(ClientConnection):
    """One connection. It finds its call in the context, so that calls can share a genai client.

    Attributes:
        listening: Whether ADK is waiting for its next frame.
        going_away: Whether the server has sent GoAway.
        answered: Whether the server has completed a turn.
        code, reason: How it closed, once it has.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.frames_sent = self.frames_received = 0
        self.listening = self.going_away = self.answered = False
        self.opened_at = self.loop.time()
        self.code, self.reason = int(CloseCode.ABNORMAL_CLOSURE), ""
        self._taps = current_taps.get()
        self._number: int | None = None  # given once its handshake is done
        self._fragments: list[bytes] = []
        if self._taps:
            self._taps.newest = self

    @property
    def is_open(self) -> bool:
        """Whether frames can pass: neither in a handshake nor closed."""
        return self.state is State.OPEN

    @property
    def is_closed(self) -> bool:
        """Whether the socket is gone."""
        return self.connection_lost_waiter.done()

    async def handshake(self, additional_headers: Any = None, *args: Any, **kwargs: Any) -> None:
        headers = dict(additional_headers or {})
        if taps := self._taps:
            with taps.guard:
                taps.secrets.add_headers(headers)
            headers |= taps.headers
        await super().handshake(headers, *args, **kwargs)
        if taps:
            self._open(taps)

    def _open(self, taps: Taps) -> int:
        """Numbers the connection. A server's first frame may come before `handshake` returns."""
        if self._number is None:
            self._number = -1
            with taps.guard:
                self._number = taps.log.opened()
            for listener in taps.on_open:
                listener()
        return self._number

    async def send(self, message: Any, text: bool | None = None) -> None:
        # It is noted first, since the answer may arrive before a send returns.
        if (taps := self._taps) and self.is_open:
            self.frames_sent += 1
            with taps.guard:
                if setup := taps.log.sent(self._open(taps), message).get("setup"):
                    taps.has_handle = bool(member(setup.get("sessionResumption"), "handle", str))
        await super().send(message, text)

    async def recv(self, decode: bool | None = None) -> Any:
        self.listening = True
        try:
            return await super().recv(decode)
        finally:
            self.listening = False

    def process_event(self, event: Any) -> None:
        """Frames are timed as they arrive, and seen even if ADK never reads them."""
        super().process_event(event)
        if (taps := self._taps) and isinstance(event, Frame) and event.opcode in DATA_OPCODES:
            self._fragments.append(bytes(event.data))
            if event.fin:
                raw, self._fragments = b"".join(self._fragments), []
                self.frames_received += 1
                with taps.guard:
                    if frame := taps.log.received(self._open(taps), raw):
                        self._follow(taps, frame)

    def _follow(self, taps: Taps, frame: Json) -> None:
        self.going_away |= "goAway" in frame
        self.answered |= member(frame.get("serverContent"), "turnComplete", bool)
        taps.has_handle |= bool(member(frame.get("sessionResumptionUpdate"), "newHandle", str))

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        if (taps := self._taps) and self._number is not None:
            got, gave = self.protocol.close_rcvd, self.protocol.close_sent
            by: Literal["client", "server"] | None = None
            if got and (not gave or self.protocol.close_rcvd_then_sent):
                by, self.code, self.reason = "server", int(got.code), got.reason
            elif gave:
                by, self.code, self.reason = "client", int(gave.code), gave.reason
            with taps.guard:
                taps.log.closed(self._number, self.code, self.reason, by)
            for listener in taps.on_close:
                listener(self)

    def hang_up(self) -> None:
        """Sends the close frame that ADK's sender has not got to."""
        if self.is_open and not self.transport.is_closing():
            self.protocol.send_close(CloseCode.NORMAL_CLOSURE)
            self.send_data()

    async def abort(self) -> None:
        """Drops the connection now, without waiting for the other side to agree."""
        if hasattr(self, "transport"):  # there is none until TLS is up
            self.hang_up()
            self.transport.abort()
            await asyncio.shield(self.connection_lost_waiter)
