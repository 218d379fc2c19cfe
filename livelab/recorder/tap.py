"""Sees every frame between genai and the service, and journals it."""

import asyncio
import binascii
import json
import re
from collections import deque
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from websockets.asyncio.client import ClientConnection
from websockets.frames import DATA_OPCODES, CloseCode, Frame
from websockets.protocol import State

from livelab.journal import Journal
from livelab.wire import Json, audio_rate, camel_keys, stream_of

# Nearly every frame going up is one of these, and is measured without being parsed.
_MEDIA_HEAD = re.compile(r'\{"realtime_input": \{"(?:audio|video|mediaChunks)": \[?\{"data": "')
_MEDIA_TAIL = re.compile(r'(=*)", "mime_?[tT]ype": "([^"]*)"\}\]?\}\}$')

current_wire: ContextVar[Wire | None] = ContextVar("current_wire", default=None)


def decoded_size(base64: str) -> int:
    """The number of bytes that base64 text stands for."""
    return len(base64.rstrip("=")) * 3 // 4


def without_media(value: Any) -> Any:
    """A frame or Event with `bytes`, a count, in place of each blob's `data`."""
    if isinstance(value, list):
        return [without_media(item) for item in value]
    if not isinstance(value, dict):
        return value
    if isinstance(value.get("data"), str) and "mimeType" in value:
        rest = {key: item for key, item in value.items() if key != "data"}
        return {**rest, "bytes": decoded_size(value["data"])}
    return {key: without_media(item) for key, item in value.items()}


class Wire:
    """One call's connections to the model, one after another.

    Attributes:
        tap: The newest connection.
        audio: Audio received and not yet yielded, with its offset in the journal.
        typed: Text queued and not yet sent, with its size. ADK sends text of its own, too.
        has_handle: Whether ADK holds a resumption handle, and so will reconnect.
    """

    def __init__(
        self,
        journal: Journal,
        headers: dict[str, str],
        on_open: Callable[[], None],
        on_close: Callable[[Tap, Json], None],
    ) -> None:
        self.journal, self.headers = journal, headers
        self.on_open, self.on_close = on_open, on_close
        self.tap: Tap | None = None
        self.audio: deque[tuple[bytes, int]] = deque(maxlen=2048)
        self.typed: deque[tuple[str, int]] = deque()
        self.has_handle = False

    def sent(self, text: str) -> None:
        """Journal a frame that went up."""
        head = _MEDIA_HEAD.match(text)
        tail = head and _MEDIA_TAIL.search(text, text.index('"', head.end()) - 2)
        if head and tail and (stream := stream_of(tail[2])):
            size = (tail.start() - head.end()) * 3 // 4
            self.journal.packet(stream, "sent", size, -1, audio_rate(tail[2]), len(text))
            return
        frame = without_media(camel_keys(json.loads(text)))
        self.journal.record("sent", {"frame": frame, "bytes": len(text)})
        if "setup" in frame:
            self.has_handle = bool((frame["setup"].get("sessionResumption") or {}).get("handle"))
        realtime = frame.get("realtimeInput", {})
        turns = frame.get("clientContent", {}).get("turns") or [{"parts": [realtime]}]
        words = "".join(part.get("text", "") for part in turns[-1].get("parts", ()))
        if typed := next((entry for entry in self.typed if entry[0] == words), None):
            self.typed.remove(typed)
            self.journal.packet("text", "sent", typed[1])
        for blob in (
            realtime.get("audio"),
            realtime.get("video"),
            *realtime.get("mediaChunks", ()),
        ):
            if blob and (stream := stream_of(blob.get("mimeType"))):
                rate = audio_rate(blob["mimeType"])
                self.journal.packet(stream, "sent", blob.get("bytes", 0), -1, rate)

    def received(self, raw: bytes, tap: Tap) -> None:
        """Journal a frame that came down."""
        frame = json.loads(raw or b"{}")
        content = frame.get("serverContent") or {}
        parts = (content.get("modelTurn") or {}).get("parts") or ()
        blobs = [part["inlineData"] for part in parts if "inlineData" in part]
        sounds = [blob for blob in blobs if blob.get("mimeType", "").startswith("audio/")]
        bare = len(frame) == len(content) == len(parts) == len(sounds) == 1
        if not bare:
            self.journal.record("received", {"frame": without_media(frame), "bytes": len(raw)})
            tap.going_away |= "goAway" in frame
            tap.answered |= bool(content.get("turnComplete"))
            self.has_handle |= bool((frame.get("sessionResumptionUpdate") or {}).get("newHandle"))
        for blob in sounds:
            pcm = binascii.a2b_base64(blob.get("data", ""))
            offset = self.journal.store("speaker", pcm)
            self.audio.append((pcm, offset))
            rate, envelope = audio_rate(blob["mimeType"]), len(raw) if bare else 0
            self.journal.packet("speaker", "received", len(pcm), offset, rate, envelope)


class Tap(ClientConnection):
    """The WebSocket that genai opens. It finds its call in the context, so calls share a client."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.wire = current_wire.get()
        self.frames_sent = self.frames_received = 0
        self.listening = self.going_away = self.answered = False
        self.opened_at = self.loop.time()
        self._fragments: list[bytes] = []
        self._journalled = False
        if self.wire:
            self.wire.tap = self

    @property
    def is_open(self) -> bool:
        """Whether frames can pass: neither in a handshake nor closed."""
        return self.protocol.state is State.OPEN

    async def handshake(self, additional_headers: Any = None, *args: Any, **kwargs: Any) -> None:
        headers = dict(additional_headers or {})
        if self.wire:
            self.wire.journal.secrets.add_headers(headers)
            headers.update(self.wire.headers)
        await super().handshake(headers, *args, **kwargs)
        if self.wire:
            self._journalled = True
            self.wire.journal.record("open", {})
            self.wire.on_open()

    async def send(self, message: Any, text: bool | None = None) -> None:
        # Noted first, since the answer may arrive before a send returns.
        if self.wire and self.is_open:
            self.frames_sent += 1
            self.wire.sent(message)
            if text is None and not self.paused and not self.transport.is_closing():
                # There is nothing to wait for, and finding that out costs more than the tap does.
                self.protocol.send_text(message.encode())
                return self.send_data()
        return await super().send(message, text)

    async def recv(self, decode: bool | None = None) -> Any:
        self.listening = True
        try:
            return await super().recv(decode)
        finally:
            self.listening = False

    def process_event(self, event: Any) -> None:
        """Frames are timed as they arrive, and seen even if ADK never reads them."""
        super().process_event(event)
        if self.wire and isinstance(event, Frame) and event.opcode in DATA_OPCODES:
            self._fragments.append(bytes(event.data))
            if event.fin:
                raw, self._fragments = b"".join(self._fragments), []
                self.frames_received += 1
                try:
                    self.wire.received(raw, self)
                except ValueError, TypeError, AttributeError:  # genai is about to raise on it
                    self.wire.journal.record("received", {"frame": {}, "bytes": len(raw)})

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        if self.wire and self._journalled:
            got, gave = self.protocol.close_rcvd, self.protocol.close_sent
            by_server = got and (not gave or self.protocol.close_rcvd_then_sent)
            close = got if by_server else gave
            closed = {
                "code": int(close.code) if close else 1006,
                "reason": close.reason if close else "",
                "by": "server" if by_server else "client" if close else None,
            }
            self.wire.journal.record("close", closed)
            self.wire.on_close(self, closed)

    def hang_up(self) -> None:
        """Send the close that ADK's sender has not got to."""
        if self.is_open and not self.transport.is_closing():
            self.protocol.send_close(CloseCode.NORMAL_CLOSURE)
            self.send_data()

    async def abort(self) -> None:
        """Drop the connection now, without waiting for the other side to agree."""
        if hasattr(self, "transport"):  # there is none until TLS is up
            self.hang_up()
            self.transport.abort()
            await asyncio.shield(self.connection_lost_waiter)
