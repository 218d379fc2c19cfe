"""What to send in a call, written down once so that every variant gets the same."""

import asyncio
import contextlib
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from google.adk.agents.live_request_queue import LiveRequest

from livelab import media, speech
from livelab.analysis.tracks import bridged
from livelab.arguments import Number, as_seconds, expect
from livelab.errors import InputError, LabError
from livelab.journal.records import MAX_SECONDS
from livelab.media import MIC_BYTES_PER_S
from livelab.results import Recording
from livelab.session import Call
from livelab.session.microphone import PACKET_BYTES
from livelab.session.requests import check_request, check_text

_REPLY_TIMEOUT_S = 120.0
_PATIENCE_S = 15.0  # with no sign of a reply
_CONNECT_TIMEOUT_S = 120.0
_ONE_ACTIVITY_S = 0.8  # shorter pauses do not split a replayed utterance under manual VAD
_Step = tuple[str, tuple[Any, ...]]
_seconds = partial(as_seconds, most=MAX_SECONDS)


@dataclass(frozen=True, eq=False)
class Script:
    """A user's side of a call. Immutable: each method gives a longer script.

    Audio goes at speaking pace, with silence between clips, as from a microphone. A script ends by
    waiting for the last reply. Its speaker is modelled: it plays at real-time pace and flushes on
    an interruption.

    Example:
        >>> Script().play("question.m4a").wait_for_speech(then=1.0).say("Stop, please.")
    """

    steps: tuple[_Step, ...] = ()

    def __post_init__(self) -> None:
        expect("A Script's steps", self.steps, tuple, 'added by its methods, as in .type("Hi")')

    def _then(self, name: str, *arguments: Any) -> "Script":
        return Script((*self.steps, (name, arguments)))

    def play(self, audio: media.AudioSource, rate: int | None = None) -> "Script":
        """Play an audio file, or samples at `rate`. Under manual VAD, signals bracket it."""
        pcm = media.read_audio(audio, rate).copy()
        spans = speech.speech_spans(pcm)
        return self._then("play", pcm, spans[-1][1] if spans else 0.0)

    def say(self, text: str) -> "Script":
        """Speak in the local, synthetic voice. Needs the `voice` extra."""
        check_text(text)
        speech.load_models()
        return self.play(speech.speak(text), media.SPEAKER_RATE)

    def type(self, text: str) -> "Script":
        """Send a typed turn."""
        check_text(text)
        return self._then("type", text)

    def show(self, image: media.ImageSource) -> "Script":
        """Send one camera frame, a second after the last at the soonest."""
        return self._then("show", media.read_image(image))

    def camera(self, images: Any, fps: float = 1) -> "Script":
        """Keep sending a picture, a list of them or a video file, round and round. None stops."""
        if not (isinstance(fps, Number) and 0 < fps <= 60):
            raise InputError(f"fps must be above 0 and at most 60, not {fps!r}.")
        return self._then("camera", [] if images is None else media.read_frames(images, fps), fps)

    def send(self, request: LiveRequest) -> "Script":
        """Send ADK's own request as it is."""
        check_request(request)
        return self._then("send", request.model_copy(deep=True))

    def pause(self, seconds: float) -> "Script":
        """Say nothing for a while."""
        return self._then("pause", _seconds("A pause", seconds))

    def wait_for_reply(self, timeout: float | None = None) -> "Script":
        """Wait until the reply has played. By default, go on after 15 s with no sign of one."""
        return self._then("wait_for_reply", timeout and _seconds("timeout", timeout))

    def wait_for_speech(self, then: float = 0.0, timeout: float = _PATIENCE_S) -> "Script":
        """Wait until the agent is audible, and `then` seconds more: the anchor for a barge-in."""
        return self._then("wait_for_speech", _seconds("timeout", timeout)).pause(then)

    def ignore_interruptions(self) -> "Script":
        """From here on, model a faulty client, whose speaker plays on after an interruption."""
        return self._then("ignore_interruptions")

    def replay(self, recording: Recording) -> "Script":
        """Send again what the user sent in a recording: audio, frames and text, at their times."""
        if not isinstance(recording, Recording):
            raise InputError(
                f"replay() takes a Recording, not a {type(recording).__name__}. "
                "From a Comparison, pick one: comparison.recordings[0]."
            )
        trace = recording.trace
        if omitted := trace.manifest["omitted"]:
            raise InputError(f"This recording was saved without its {' and '.join(omitted)}.")
        pcm, rate = recording.audio("user")
        pcm = media.resample(pcm, rate, media.MIC_RATE)
        cues: list[tuple[float, str, tuple[Any, ...]]] = [
            (t_s, "send_frame", (trace.media("camera", offset, size),))
            for t_s, offset, size in trace.packets("camera", "queued")[["t_s", "offset", "bytes"]]
        ]
        for record in trace.of("queued", "source"):
            data = record.data
            if text := "".join(p.get("text", "") for p in data.get("content", {}).get("parts", ())):
                cues.append((record.t_s, "send_text", (text,)))
            elif "activityStart" in data or "activityEnd" in data:
                edge = "activity_start" if "activityStart" in data else "activity_end"
                cues.append((record.t_s, edge, ()))
            elif data.get("stream") == "camera":
                cues.append((record.t_s, "camera_off", ()))
        spans = speech.speech_spans(pcm)
        if not any(cue[1] == "activity_start" for cue in cues):
            starts_s, ends_s = np.reshape(spans, (-1, 2)).T
            for start_s, end_s in bridged(starts_s, ends_s, _ONE_ACTIVITY_S):
                cues.append((max(0.0, start_s - 0.2), "activity_start", ()))
                cues.append((end_s + 0.1, "activity_end", ()))
        cues += [(end_s, "speech_ended", ()) for _, end_s in spans[-1:]]
        if not len(trace.packets("mic", "queued")):
            return self._then("retype", sorted(cues, key=lambda cue: cue[0]))
        return self._then("replay", pcm, sorted(cues, key=lambda cue: cue[0]))

    def __repr__(self) -> str:
        return "Script()" + "".join(f".{name}(…)" for name, _ in self.steps)

    async def perform(self, call: Call) -> None:
        """Act the script out on a call, until either ends."""
        performer = _Performer(call)
        call.microphone.open = any(name in ("play", "replay") for name, _ in self.steps)
        try:
            if not await call.until(call.connected.is_set, _CONNECT_TIMEOUT_S):
                call.life.end("setup-timeout", "ADK did not connect to the model.")
            for name, arguments in (*self.steps, ("wait_for_reply", (None,))):
                if not call.life.ending:
                    await getattr(performer, name)(*arguments)
        finally:
            performer.stop_camera()


class _Performer:
    """A method for each kind of step. Any wait gives way when the call ends."""

    def __init__(self, call: Call) -> None:
        self._call = call
        self._camera: asyncio.Task[None] | None = None

    async def play(self, pcm: media.Pcm, speech_end_s: float) -> None:
        self._call.play(pcm, True, speech_end_s)
        await self._call.drained()

    async def type(self, text: str) -> None:
        self._call.send_text(text)

    async def send(self, request: LiveRequest) -> None:
        self._call.send(request)

    async def show(self, jpeg: bytes) -> None:
        await self.pause(self._call.next_frame_s - self._call.journal.now_s())
        self._cue("send_frame", jpeg)

    async def camera(self, frames: Sequence[bytes], fps: float) -> None:
        self.stop_camera()
        if frames:
            self._camera = asyncio.create_task(self._film(frames, fps))
        else:
            self._call.camera_off()

    async def _film(self, frames: Sequence[bytes], fps: float) -> None:
        now = self._call.journal.now_s
        began_s = max(now(), self._call.next_frame_s)
        for count, frame in enumerate(itertools.cycle(frames)):
            await asyncio.sleep(began_s + count / fps - now())
            self._cue("send_frame", frame)

    def stop_camera(self) -> None:
        if self._camera:
            self._camera.cancel()

    async def pause(self, seconds: float) -> None:
        call = self._call
        if seconds > 0 and call.microphone.open:  # counted in packets, so that it is exact
            packets = max(1, round(seconds * MIC_BYTES_PER_S / PACKET_BYTES))
            call.microphone.play(bytes(packets * PACKET_BYTES))
            await call.drained()
        elif seconds > 0:
            await call.until(call.ended.is_set, seconds)

    async def wait_for_reply(self, timeout: float | None) -> None:
        patience_s = _PATIENCE_S if timeout is None else math.inf
        with contextlib.suppress(LabError):  # the recording tells of a missing reply or an error
            await self._call.wait_for_reply(
                _REPLY_TIMEOUT_S if timeout is None else timeout, patience_s
            )
        await self._call.until(self._call.ended.is_set, self._call.speaker.backlog_s)

    async def wait_for_speech(self, timeout: float) -> None:
        await self._call.until(lambda: self._call.turn.speaking, timeout)

    async def ignore_interruptions(self) -> None:
        self._call.speaker.flushes = False

    async def replay(self, pcm: media.Pcm, cues: Sequence[tuple[float, str, Any]]) -> None:
        microphone, data, sent = self._call.microphone, pcm.tobytes(), 0
        for t_s, name, arguments in cues:
            upto = round(t_s * MIC_BYTES_PER_S / PACKET_BYTES) * PACKET_BYTES
            if upto > sent:
                microphone.play(data[sent:upto].ljust(upto - sent, b"\0"))
                await self._call.drained()
                sent = upto
            self._cue(name, *arguments)
        if data[sent:]:
            microphone.play(data[sent:])
            await self._call.drained()

    async def retype(self, cues: Sequence[tuple[float, str, Any]]) -> None:
        began_s = self._call.journal.now_s()
        for t_s, name, arguments in cues:
            await self.pause(began_s + t_s - self._call.journal.now_s())
            self._cue(name, *arguments)

    def _cue(self, name: str, *arguments: Any) -> None:
        """Call the Call's method of that name, unless it is of no use under this config's VAD."""
        call, manual = self._call, self._call.variant.manual_vad
        unused = ("speech_ended",) if manual else ("activity_start", "activity_end")
        if not call.life.ending and name not in unused:
            getattr(call, name)(*arguments)
