"""Writes the WebSocket frames of a call into its journal."""

from collections import deque
from typing import Any, Literal

from livelab.journal import Journal
from livelab.recorder import endings
from livelab.wire import (
    Json,
    audio_rate,
    camel_keys,
    from_base64,
    is_hang_up,
    member,
    parsed,
    stream_of,
)

_LONG_SETUP_S = 5.0


def without_media(value: Any) -> Any:
    """A frame or Event with `bytes`, a count, in place of each blob's `data`."""
    if isinstance(value, list):
        return [without_media(item) for item in value]
    if not isinstance(value, dict):
        return value
    if isinstance(value.get("data"), str) and "mimeType" in value:
        rest = {key: item for key, item in value.items() if key != "data"}
        return {**rest, "bytes": _decoded_size(value["data"])}
    return {key: without_media(item) for key, item in value.items()}


def _decoded_size(text: str) -> int:
    return len(text.rstrip("=")) * 3 // 4


class WireLog:
    """The connections of one call, each known by its number.

    A frame that holds one piece of media and nothing else becomes a packet. Any other frame
    becomes a record, with a packet for each piece of media in it.

    Attributes:
        unyielded: Audio that was received and that ADK has yet to yield, with its offset.
        unsent: The user's text that was queued and is not yet sent. ADK sends text of its own too.
    """

    def __init__(self, journal: Journal) -> None:
        self.unyielded: deque[tuple[bytes, int]] = deque(maxlen=2048)
        self.unsent: deque[str] = deque()
        self._journal = journal
        self._connections = 0
        self._last_close: Json | None = None  # of the newest connection
        self._unanswered_since_s: float | None = None
        self._no_queue_seen = "queue" not in journal.manifest["observed"]

    def opened(self) -> int:
        """Notes a new connection, and gives its number."""
        self._journal.record("open", {"connection": self._connections})
        self._connections += 1
        self._last_close, self._unanswered_since_s = None, self._journal.now_s()
        return self._connections - 1

    def closed(
        self, connection: int, code: int, reason: str, by: Literal["client", "server"] | None
    ) -> None:
        """Notes a connection's end. `by` is None if it dropped with no close frame."""
        data = {"connection": connection, "code": code, "reason": reason, "by": by}
        self._journal.record("close", data)
        if connection == self._connections - 1:
            self._last_close = data

    def failure(self) -> Json | None:
        """The ending of a call that stops now, if its newest connection broke or never answered."""
        close, since_s = self._last_close, self._unanswered_since_s
        if close and close["code"] != 1000 and not is_hang_up(close["by"], close["code"]):
            return endings.closed(close["code"], close["reason"])
        if since_s is not None and (waited_s := self._journal.now_s() - since_s) >= _LONG_SETUP_S:
            return endings.setup_timeout(int(waited_s))
        return None

    def sent(self, connection: int, raw: str | bytes) -> Json:
        """Notes a frame that went up. Gives it with its keys in camelCase, if it is a record."""
        match frame := parsed(raw):
            # Nearly every frame is genai's microphone packet, which needs no search for its media.
            case {"realtime_input": {"audio": {"data": str(data), "mime_type": str(mime)}} as body}:
                if len(frame) == len(body) == 1 and self._sent_media(mime, data, len(raw)):
                    return {}
        frame = camel_keys(frame)
        realtime = member(frame, "realtimeInput", dict)
        blobs = [realtime[key] for key in ("audio", "video") if key in realtime]
        blobs += member(realtime, "mediaChunks", list)
        media = [blob for blob in blobs if stream_of(member(blob, "mimeType", str))]
        alone = len(frame) == len(realtime) == len(blobs) == len(media) == 1
        if not alone:
            self._record("sent", connection, frame, raw)
            self._count_text(frame)
        for blob in media:
            self._sent_media(blob["mimeType"], member(blob, "data", str), len(raw) if alone else 0)
        return {} if alone else frame

    def received(self, connection: int, raw: str | bytes) -> Json:
        """Notes a frame that came down. Gives it, if it is a record."""
        frame, self._unanswered_since_s = parsed(raw), None
        content = member(frame, "serverContent", dict)
        parts = member(content.get("modelTurn"), "parts", list)
        blobs = (member(part, "inlineData", dict) for part in parts)
        sounds = [blob for blob in blobs if member(blob, "mimeType", str).startswith("audio/")]
        alone = len(frame) == len(content) == len(parts) == len(sounds) == 1
        if not alone:
            self._record("received", connection, frame, raw)
        for blob in sounds:
            pcm, rate = from_base64(member(blob, "data", str)), audio_rate(blob["mimeType"])
            offset = self._journal.store("speaker", pcm)
            if not self._no_queue_seen:
                self.unyielded.append((pcm, offset))
            envelope = len(raw) if alone else 0
            self._journal.packet("speaker", "received", len(pcm), offset, rate, envelope)
        return {} if alone else frame

    def _sent_media(self, mime_type: str, data: str, envelope: int) -> bool:
        """Notes a blob as a packet, if it is of the microphone or the camera."""
        if not (stream := stream_of(mime_type)):
            return False
        offset = self._journal.store(stream, from_base64(data)) if self._no_queue_seen else -1
        size, rate = _decoded_size(data), audio_rate(mime_type)
        self._journal.packet(stream, "sent", size, offset, rate, envelope)
        return True

    def _record(self, kind: str, connection: int, frame: Json, raw: str | bytes) -> None:
        data = {"connection": connection, "frame": without_media(frame), "bytes": len(raw)}
        self._journal.record(kind, data)

    def _count_text(self, frame: Json) -> None:
        turns = member(frame.get("clientContent"), "turns", list)
        parts = member(turns[-1], "parts", list) if turns else [frame.get("realtimeInput")]
        text = "".join(member(part, "text", str) for part in parts)
        if text in self.unsent:
            self.unsent.remove(text)
        elif not (text and self._no_queue_seen):
            return
        self._journal.packet("text", "sent", len(text.encode(errors="replace")))
