"""The Script that users build, step by step."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from google.adk.agents.live_request_queue import LiveRequest

from livelab import media, speech
from livelab.analysis.tracks import submitted
from livelab.arguments import Number, as_seconds, expect
from livelab.errors import InputError
from livelab.journal.records import MAX_SECONDS
from livelab.results import Recording
from livelab.script import steps
from livelab.script.cues import cues_of, start_of
from livelab.script.steps import PATIENCE_S, Step
from livelab.session.requests import check_request, check_text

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

    def _then(self, step: Callable[..., Awaitable[None]], **arguments: Any) -> Script:
        return Script((*self.steps, partial(step, **arguments)))

    def play(self, audio: media.AudioSource, rate: int | None = None) -> Script:
        """Play an audio file, or samples at `rate`. Under manual VAD, signals bracket it."""
        pcm = media.read_audio(audio, rate).copy()
        spans = speech.speech_spans(pcm)
        return self._then(steps.play, pcm=pcm, speech_end_s=spans[-1][1] if spans else 0.0)

    def say(self, text: str) -> Script:
        """Speak in the local, synthetic voice. Needs the `voice` extra."""
        check_text(text)
        speech.load_models()
        return self.play(speech.speak(text), media.SPEAKER_RATE)

    def type(self, text: str) -> Script:
        """Send a typed turn. After a picture, it waits the 1.5 s that a model needs to see it."""
        check_text(text)
        return self._then(steps.type, text=text)

    def show(self, image: media.ImageSource) -> Script:
        """Send one camera frame, a second after the last at the soonest."""
        return self._then(steps.show, jpeg=media.read_image(image))

    def camera(self, images: Any, fps: float = 1) -> Script:
        """Keep sending a picture, a list of them or a video file, round and round. None stops."""
        if not (isinstance(fps, Number) and 0 < fps <= 60):
            raise InputError(f"fps must be above 0 and at most 60, not {fps!r}.")
        frames = [] if images is None else media.read_frames(images, fps)
        return self._then(steps.camera, frames=frames, fps=fps)

    def send(self, request: LiveRequest) -> Script:
        """Send ADK's own request as it is."""
        check_request(request)
        return self._then(steps.send, request=request.model_copy(deep=True))

    def pause(self, seconds: float) -> Script:
        """Say nothing for a while."""
        return self._then(steps.pause, seconds=_seconds("A pause", seconds))

    def wait_for_reply(self, timeout: float | None = None) -> Script:
        """Wait until the reply has played. By default, go on after 15 s with no sign of one."""
        return self._then(steps.wait_for_reply, timeout=timeout and _seconds("timeout", timeout))

    def wait_for_speech(self, then: float = 0.0, timeout: float = PATIENCE_S) -> Script:
        """Wait until the agent is audible, and `then` seconds more: the anchor for a barge-in."""
        return self._then(steps.wait_for_speech, timeout=_seconds("timeout", timeout)).pause(then)

    def ignore_interruptions(self) -> Script:
        """From here on, model a faulty client, whose speaker plays on after an interruption."""
        return self._then(steps.ignore_interruptions)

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
        from_s = start_of(trace)
        pcm = media.resample(pcm[round(from_s * rate) :], rate, media.MIC_RATE)
        if not len(submitted(trace, "mic")):
            return self._then(steps.retype, cues=cues_of(trace, pcm, from_s))
        return self._then(steps.replay, pcm=pcm, cues=cues_of(trace, pcm, from_s))

    def __repr__(self) -> str:
        return "Script()" + "".join(f".{step.func.__name__}(…)" for step in self.steps)
