"""The Recorder, which sits on both sides of one `run_live()`."""

import asyncio
import contextlib
import math
from collections.abc import AsyncGenerator, Callable, Iterator, Mapping
from typing import Any

from google.adk.agents.live_request_queue import LiveRequest
from google.adk.events import Event
from google.adk.runners import Runner

from livelab.agents.events import sounds
from livelab.backends.backend import current_headers
from livelab.journal import Journal
from livelab.recorder.guard import Guard
from livelab.recorder.playback import PlaybackLog
from livelab.recorder.queue import WatchedQueue
from livelab.recorder.stalls import StallLog
from livelab.recorder.tap import Taps, current_taps
from livelab.recorder.tools import ToolLog, current_tools
from livelab.recorder.wire import without_media
from livelab.wire import USUAL_MIME_TYPES, Json, audio_rate, camel, stream_of

_TICK_S = 0.1
_EARLY_S = 0.04  # one packet of the microphone's
_FLUSH_S = 0.45


class Recorder:
    """Takes one call into a journal. It belongs to the loop that it is made on.

    Args:
        journal: Where to write.
        headers: What the call's connections must add to their handshake to reach its backend.

    Attributes:
        queue: What ADK reads. `send` puts requests there.
        taps, tools, playback: The parts that record the wire, the tools and what was played.
        on_tick: Called about ten times a second, for whoever drives the call.

    Example:
        >>> app = TappedApp(App(name="guide", root_agent=agent), GeminiBackend())
        >>> runner = Runner(app=app.app, session_service=sessions)
        >>> recorder = Recorder(app.journal(Variant(config), runs_dir, source="runner"))
        >>> recorder.send(LiveRequest(content=types.UserContent("Hello")))
        >>> async for event in recorder.run_live(runner, user_id="ada", session_id="1"):
        ...     ...
        >>> recorder.close({"cause": "finished", "message": ""})
    """

    def __init__(self, journal: Journal, headers: Mapping[str, str] = {}) -> None:
        self.journal = journal
        self._guard, self._stalls = Guard(journal), StallLog(journal)
        self.taps = Taps(journal, self._guard, headers)
        self.tools = ToolLog(journal, self._guard, self._stalls)
        self.playback = PlaybackLog(journal)
        self.queue = WatchedQueue(self.tools)
        self.queue.on_sender.append(lambda _: self._expect_tick())
        self.on_tick: list[Callable[[], None]] = []
        self._mime_types = dict(USUAL_MIME_TYPES)
        self._audio_author: str | None = None
        self._flushed_s = 0.0
        self._loop = asyncio.get_running_loop()
        self._tick_s = self._loop.time() + _TICK_S
        self._ticker: asyncio.Handle = self._loop.call_at(self._tick_s, self._tick)

    def send(self, request: LiveRequest) -> None:
        """Records a request of the user's, and queues it for ADK."""
        with self._guard:
            if request.blob:
                self._queued_blob(request.blob.mime_type, request.blob.data or b"")
            if request.model_fields_set != {"blob"}:
                self._queued_request(request)
        self.queue.send(request)
        # A tick that is nearly due goes now, while the loop is awake. Waking it for ticks alone
        # would add about a third to the CPU that recording costs.
        if self._tick_s - self._loop.time() < _EARLY_S:
            self._cancel_tick()
            self._ticker = self._loop.call_soon(self._tick)

    def dropped(self, request: LiveRequest) -> None:
        """Records the media and text of a request that will never be queued."""
        blob, sizes = request.blob, []
        if blob and (stream := stream_of(blob.mime_type)):
            sizes.append((stream, len(blob.data or b""), audio_rate(blob.mime_type or "")))
        if text := _text_of(request):
            sizes.append(("text", len(text.encode(errors="replace")), 0))
        for stream, size, rate in sizes:
            self.journal.packet(stream, "captured", size, rate=rate)
            self.journal.packet(stream, "dropped", size, rate=rate)

    def run_live(self, runner: Runner, **arguments: Any) -> AsyncGenerator[Event]:
        """Runs `runner.run_live()` on this recorder's queue, and records each Event that it yields.

        The wire and the tools are seen only if the Runner's app is a `TappedApp`'s.
        """
        return self.watch(runner.run_live(live_request_queue=self.queue, **arguments))

    async def watch(self, events: AsyncGenerator[Event]) -> AsyncGenerator[Event]:
        """Records and passes on the Events of a `run_live()` that reads this recorder's queue."""
        async with contextlib.aclosing(events):
            while True:
                with self.as_current():
                    event = await anext(events, None)
                if event is None:
                    return
                with self._guard:
                    self._yielded(event)
                yield event

    def close(self, ending: Json) -> None:
        """Writes the `end` record and closes the journal."""
        self._cancel_tick()
        with self._guard:
            self.journal.record("end", ending)
        with self._guard:
            self.journal.close()

    @contextlib.contextmanager
    def as_current(self) -> Iterator[None]:
        """Lets the tap and the plugin, which all calls share, find this call in their context."""
        with (
            current_taps.set(self.taps),
            current_tools.set(self.tools),
            current_headers.set(self.taps.headers),
        ):
            yield

    def _cancel_tick(self) -> None:
        self._ticker.cancel()
        self._tick_s = math.inf

    def _tick(self) -> None:
        self._tick_s = self._loop.time() + _TICK_S
        self._ticker = self._loop.call_at(self._tick_s, self._tick)
        with self._guard:
            self._stalls.check()
            self._expect_tick()
            if (now_s := self.journal.now_s()) - self._flushed_s > _FLUSH_S:
                self._flushed_s = now_s
                self.journal.flush()
        for listener in self.on_tick:
            listener()

    def _expect_tick(self) -> None:
        # Between connections ADK may build a client on the loop, but then no audio is held up.
        self._stalls.due_s = self.journal.now_s() + _TICK_S if self.queue.sender else None

    def _queued_blob(self, mime_type: str | None, data: bytes) -> None:
        journal, stream = self.journal, stream_of(mime_type)
        # Packets do not keep their MIME type, so a record tells of each change.
        if not stream or self._mime_types[stream] != mime_type:
            journal.record("queued", {"blob": {"mimeType": mime_type, "bytes": len(data)}})
        if stream and mime_type:
            self._mime_types[stream], rate = mime_type, audio_rate(mime_type)
            journal.packet(stream, "captured", len(data), -1, rate)
            journal.packet(stream, "queued", len(data), journal.store(stream, data), rate)

    def _queued_request(self, request: LiveRequest) -> None:
        fields = request.model_dump(
            mode="json", exclude={"blob"}, by_alias=True, exclude_defaults=True, fallback=repr
        )
        if fields:
            self.journal.record("queued", without_media({camel(k): v for k, v in fields.items()}))
        if text := _text_of(request):
            size = len(text.encode(errors="replace"))
            self.journal.packet("text", "captured", size)
            self.journal.packet("text", "queued", size)
            self.taps.log.unsent.append(text)

    def _yielded(self, event: Event) -> None:
        """Records an Event. One with only audio is just a packet, unless it begins a reply."""
        self.tools.yielded(event)
        parts, audio = (event.content and event.content.parts) or (), sounds(event).values()
        ends = event.interrupted or event.turn_complete
        alone = len(parts) == len(audio) == 1 and event.author == self._audio_author
        alone = alone and not (ends or event.grounding_metadata)
        if not alone:
            data = event.model_dump(mode="json", by_alias=True, exclude_none=True, fallback=repr)
            self.journal.record("event", without_media(data))
        for blob in audio:
            pcm, rate = blob.data or b"", audio_rate(blob.mime_type or "")
            size, offset = len(pcm), self._offset_of(pcm)
            self.journal.packet("speaker", "yielded", size, offset, rate, size if alone else 0)
            if self.journal.manifest["speaker"]:
                self.playback.add(size, offset, rate)
            self._audio_author = event.author
        if ends:
            self._audio_author = None

    def _offset_of(self, pcm: bytes) -> int:
        """Where the tap stored this audio. It is stored now if unseen or changed by a plugin."""
        received = self.taps.log.unyielded
        skipped = next((n for n, (data, _) in enumerate(received) if data == pcm), None)
        if skipped is None:
            return self.journal.store("speaker", pcm)
        for _ in range(skipped):
            received.popleft()
        return received.popleft()[1]


def _text_of(request: LiveRequest) -> str:
    parts = (request.content.parts or []) if request.content else []
    return "".join(part.text or "" for part in parts)
