"""What to send in a call, written down once so that every variant gets the same."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from google.adk.agents.live_request_queue import LiveRequest

from livelab import media, speech
from livelab.analysis.tracks import bridged
from livelab.arguments import Number, as_seconds, expect
from livelab.errors import InputError
from livelab.journal.records import MAX_SECONDS
from livelab.results import Recording
from livelab.session.performer import PATIENCE_S, Step
from livelab.session.requests import check_request, check_text

_ONE_ACTIVITY_S = 0.8  # shorter pauses do not split a replayed utterance under manual VAD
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

    steps: tuple[Step, ...] = ()

    def __post_init__(self) -> None:
        expect("A Script's steps", self.steps, tuple, 'added by its methods, as in .type("Hi")')

    def _then(self, name: str, *arguments: Any) -> Script:
        return Script((*self.steps, (name, arguments)))

    def play(self, audio: media.AudioSource, rate: int | None = None) -> Script:
        """Play an audio file, or samples at `rate`. Under manual VAD, signals bracket it."""
        pcm = media.read_audio(audio, rate).copy()
        spans = speech.speech_spans(pcm)
        return self._then("play", pcm, spans[-1][1] if spans else 0.0)

    def say(self, text: str) -> Script:
        """Speak in the local, synthetic voice. Needs the `voice` extra."""
        check_text(text)
        speech.load_models()
        return self.play(speech.speak(text), media.SPEAKER_RATE)

    def type(self, text: str) -> Script:
        """Send a typed turn."""
        check_text(text)
        return self._then("type", text)

    def show(self, image: media.ImageSource) -> Script:
        """Send one camera frame, a second after the last at the soonest."""
        return self._then("show", media.read_image(image))

    def camera(self, images: Any, fps: float = 1) -> Script:
        """Keep sending a picture, a list of them or a video file, round and round. None stops."""
        if not (isinstance(fps, Number) and 0 < fps <= 60):
            raise InputError(f"fps must be above 0 and at most 60, not {fps!r}.")
        return self._then("camera", [] if images is None else media.read_frames(images, fps), fps)

    def send(self, request: LiveRequest) -> Script:
        """Send ADK's own request as it is."""
        check_request(request)
        return self._then("send", request.model_copy(deep=True))

    def pause(self, seconds: float) -> Script:
        """Say nothing for a while."""
        return self._then("pause", _seconds("A pause", seconds))

    def wait_for_reply(self, timeout: float | None = None) -> Script:
        """Wait until the reply has played. By default, go on after 15 s with no sign of one."""
        return self._then("wait_for_reply", timeout and _seconds("timeout", timeout))

    def wait_for_speech(self, then: float = 0.0, timeout: float = PATIENCE_S) -> Script:
        """Wait until the agent is audible, and `then` seconds more: the anchor for a barge-in."""
        return self._then("wait_for_speech", _seconds("timeout", timeout)).pause(then)

    def ignore_interruptions(self) -> Script:
        """From here on, model a faulty client, whose speaker plays on after an interruption."""
        return self._then("ignore_interruptions")

    def replay(self, recording: Recording) -> Script:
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
