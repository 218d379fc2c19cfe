"""One page, from Start to Stop: its microphone and camera into every call, and their replies back.

The page sends the bridge's frames, with a `track` on its playback reports, and besides them
`begin`, `stop`, `sample` and uploads. It gets audio behind the bytes 1 and its track, and the JSON
frames `ready`, `recording`, `lane`, `flush`, `still`, `notice` and `ending`.
"""

import asyncio
import gc
import json
import math
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from google.adk.events import Event

from livelab import media, samples
from livelab.agents.events import sounds
from livelab.bridge.frames import JPEG, PCM, apply_frame, parse_frame
from livelab.bridge.sockets import Frame
from livelab.console import lanes
from livelab.console.link import Link
from livelab.console.pictures import Pictures
from livelab.console.speaker import PageSpeaker
from livelab.errors import InputError, LabError
from livelab.session import Call, CallOptions, Runners, Session
from livelab.variants import Variant
from livelab.wire import Json

UPLOAD = b"\x03"  # then a line of JSON with `name` and `image`, then the file


@dataclass
class ConsoleState:
    """What a console keeps from one Start to the next, and shares with its page.

    Attributes:
        track: Lists a call among the lab's, and gives its Session.
        variants: The lanes of the next call.
        sessions: Those of the latest call.
        listeners, held_image: See `Console.listeners` and `Console.hold_image`.
    """

    runners: Runners
    track: Callable[[Call], Session]
    variants: dict[str, Variant]
    options: CallOptions
    sessions: list[Session] = field(default_factory=list)
    listeners: list[Callable[[Event], None]] = field(default_factory=list)
    held_image: bytes | None = None


class Page:
    """The kernel's side of one page. It lives on the lab's loop.

    Attributes:
        calls: One for each variant, once the page has begun.
        ending: Set it to end the calls.
        stopped: Set once they have ended.
    """

    def __init__(self, state: ConsoleState, link: Link) -> None:
        self.calls: list[Call] = []
        self.ending, self.stopped = asyncio.Event(), asyncio.Event()
        self.pictures = Pictures(link, self.live)
        self._state, self._link = state, link
        self._variants = dict(state.variants)
        self._tasks: set[asyncio.Future[None]] = set()
        self._holding: asyncio.Future[None] | None = None  # done once the held image has gone
        # The last track sounds the clips that the user sends.
        self._tracks = [PageSpeaker(link, track) for track in range(len(self._variants) + 1)]
        self._talking = self._froze = False
        self._signalled: set[Call] = set()  # those told that the user has begun to talk
        self._lanes: asyncio.Task[None] | None = None

    async def run(self) -> None:
        """Serve the page until it, the kernel or the last call ends."""
        self._spawn(self._prepare(), vital=True)
        self._spawn(self._read(), vital=True)
        try:
            await self.ending.wait()
        finally:
            self._link.send("ending")
            if self._froze:
                gc.unfreeze()
            for task in self._tasks:
                task.cancel()
            for track in self._tracks:
                track.flush()
            for call in self.calls:
                call.recorder.playback.discarded()
            await asyncio.gather(*(call.stop() for call in self.calls))
            self.stopped.set()
            for index in range(len(self.calls)):
                self._show_ending(index)
            if self._lanes:
                await self._lanes

    def live(self) -> list[Call]:
        """The calls that go on."""
        return [call for call in self.calls if not (call.ending or self.ending.is_set())]

    def hold_image(self) -> None:
        """Send the console's held image from now on, or stop."""

        async def hold() -> None:
            for film in await self.pictures.hold(self._state.held_image):
                self._spawn(film)

        self._holding = self._spawn(hold())

    async def ask(self, call: Call, text: str) -> None:
        """Send a typed turn, once the model can see the latest picture."""
        if self._holding:
            await asyncio.wait([self._holding])
        await call.uplink.ask(text)

    def play(self, pcm: media.Pcm, audible: media.Pcm) -> None:
        """Send a clip to every call, and sound its 24 kHz copy in the page."""
        self._signal_talk()
        for call in self.live():
            call.uplink.play(pcm, bracket=not self._talking)
        self._tracks[-1].add(audible.tobytes())

    def push_to_talk(self, held: bool, at_once: bool = False) -> None:
        """Open or close the microphone to the calls under manual VAD."""
        self._talking = held
        if at_once:
            self._signal_talk()
        for call in self.live():
            if not held and call in self._signalled:
                self._signalled.remove(call)
                call.uplink.activity_end()
                call.uplink.microphone_off()

    def _signal_talk(self) -> None:
        """Start their activity. The button's waits for audio, since an empty one ends the call."""
        for call in self.live():
            if call.variant.manual_vad and self._talking and call not in self._signalled:
                self._signalled.add(call)
                call.uplink.activity_start()

    def _spawn(self, work: Awaitable[None], vital: bool = False) -> asyncio.Future[None]:
        """Run work until the page ends, and tell the user if it fails."""

        def done(task: asyncio.Future[None]) -> None:
            self._tasks.discard(task)
            if not task.cancelled() and (error := task.exception()):
                self._tell(error)
                if vital:
                    self.ending.set()

        task = asyncio.ensure_future(work)
        self._tasks.add(task)
        task.add_done_callback(done)
        return task

    def _tell(self, error: BaseException) -> None:
        text = str(error) if isinstance(error, LabError) else repr(error)
        self._link.send("notice", text=self.calls[0].journal.scrub(text) if self.calls else text)

    async def _prepare(self) -> None:
        await asyncio.to_thread(self._state.runners.prepare)
        await asyncio.to_thread(lanes.warm_up)
        self._link.send("ready", variants=describe(self._state.runners, self._variants))

    def _begin(self) -> None:
        state = self._state
        if not gc.get_freeze_count():
            gc.freeze()  # or a full collection stalls the audio to walk every loaded module
            self._froze = True
        isolated = len(self._variants) > 1  # lanes are compared, so none may sway another
        options = replace(state.options, source="console", speaker="reported", isolated=isolated)
        for index, (name, variant) in enumerate(self._variants.items()):
            self.calls.append(call := Call(state.runners, variant, replace(options, name=name)))
            call.listeners += [partial(self._on_event, index), self._tell_listeners]
        state.sessions = [state.track(call) for call in self.calls]
        journal = self.calls[0].journal
        where = journal.folder.parent if self.calls[1:] else journal.folder
        shown = where.relative_to(Path.cwd()) if where.is_relative_to(Path.cwd()) else where
        text = f"Recorded in {shown}" + ", a folder for each lane" * (len(self.calls) > 1)
        self._link.send("recording", text=text if journal.kept else "Not kept on disk")
        self._lanes = asyncio.create_task(lanes.show(self.calls, self._link, self.stopped))
        self._spawn(self._watch())
        if state.held_image:
            self.hold_image()

    async def _watch(self) -> None:
        async def watch(index: int, call: Call) -> None:
            self._link.send("lane", track=index, status="connecting")
            if await call.until(call.connected.is_set, math.inf):
                self._link.send("lane", track=index, status="live")
            await call.ended.wait()
            self._show_ending(index)

        await asyncio.gather(*(watch(index, call) for index, call in enumerate(self.calls)))
        await asyncio.sleep(max(track.remaining_s for track in self._tracks[:-1]))  # last words
        self.ending.set()

    def _show_ending(self, index: int) -> None:
        error = self.calls[index].error
        status = "failed" if error else "ended"
        self._link.send("lane", track=index, status=status, reason=error and str(error))
        if (self.calls[index].watchdog.ending or {}).get("cause") == "max-seconds":
            self._note("The call reached its time limit. talk(max_seconds=...) sets another.")

    def _note(self, text: str) -> None:
        self._link.send("notice", topic="note", text=text)

    def _on_event(self, index: int, event: Event) -> None:
        if event.interrupted:
            self._tracks[index].flush()
        for blob in sounds(event).values():
            if self.ending.is_set():
                self.calls[index].recorder.playback.discarded()
            else:
                self._tracks[index].add(blob.data or b"")

    def _tell_listeners(self, event: Event) -> None:
        for listener in self._state.listeners:
            try:
                listener(event)
            except Exception as error:  # the user's code must not end the call
                self._tell(LabError(f"A listener raised {error!r}."))

    async def _read(self) -> None:
        async for frame in self._link:
            try:
                self._on_frame(frame)
            except InputError as error:
                if not self._lanes:  # no call could begin
                    raise
                self._tell(error)
        self.ending.set()

    def _on_frame(self, frame: Frame) -> None:
        if isinstance(frame, bytes):
            return self._on_media(frame)
        match json.loads(frame):
            case {"type": "begin"}:
                self._begin()
            case {"type": "stop"}:
                self.ending.set()
            case {"type": "sample", "name": name}:
                self._spawn(self._send_clip(samples.clips[name]))
            case {"type": "played" | "discarded", "track": index} as report:
                if index < len(self.calls):
                    apply_frame(self.calls[index], report)
            case {"type": "activity_start" | "activity_end" as kind}:
                self.push_to_talk(kind == "activity_start")
            case {"type": kind}:
                self.pictures.camera_on &= kind != "camera_off"
                for call in self.live():
                    apply_frame(call, parse_frame(frame))
                if kind == "text" and (busy := self._playing()):
                    self._note("Your message goes when the clip ends.")
                    busy.uplink.microphone.then(partial(self._note, ""))
        return None

    def _playing(self) -> Call | None:
        return next((call for call in self.live() if call.uplink.microphone.busy), None)

    def _on_media(self, frame: bytes) -> None:
        if frame[:1] == UPLOAD:
            heading, _, data = frame[1:].partition(b"\n")
            self._spawn(self._send_upload(json.loads(heading), data))
            return
        self.pictures.camera_on |= frame[:1] == JPEG
        if frame[:1] == PCM and self._talking and not self._playing():
            self._signal_talk()
        for call in self.live():
            # Push-to-talk: a lane under manual VAD hears nothing unless the button is held.
            if frame[:1] != PCM or call in self._signalled or not call.variant.manual_vad:
                apply_frame(call, frame)

    async def _send_upload(self, file: Json, data: bytes) -> None:
        try:
            if file["image"]:
                await self.pictures.show(await asyncio.to_thread(media.read_image, data))
            else:
                await self._send_clip(data)
        except InputError as error:
            raise InputError(f"{file['name']}: {error}") from None

    async def _send_clip(self, source: media.AudioSource) -> None:
        self.play(*await asyncio.to_thread(read_clip, source))


def describe(runners: Runners, variants: dict[str, Variant]) -> list[Json]:
    """What the page needs to lay out these lanes."""
    return [
        {"name": name, "label": runners.tapped(v).label, "added": v.added, "manual": v.manual_vad}
        for name, v in variants.items()
    ]


def read_clip(source: media.AudioSource, rate: int | None = None) -> tuple[media.Pcm, media.Pcm]:
    """A clip for the model, and its copy for the speaker."""
    pcm = media.read_audio(source, rate)
    return pcm, media.resample(pcm, media.MIC_RATE, media.SPEAKER_RATE)
