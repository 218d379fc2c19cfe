"""The Script that users build, step by step."""

import json
import re
from collections.abc import Callable, Coroutine, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from google.adk.agents.live_request_queue import LiveRequest

from livelab import media, speech
from livelab.analysis.tracks import submitted
from livelab.arguments import Number, as_seconds, expect
from livelab.errors import InputError
from livelab.journal.records import MAX_SECONDS
from livelab.results.recording import Recording, replayable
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

    Args:
        state: What the call's session starts with, over the lab's own `state`.

    Example:
        >>> Script().play("question.m4a").wait_for_speech(then=1.0).say("Stop, please.")
    """

    steps: tuple[Step, ...] = ()
    state: Mapping[str, Any] = field(default_factory=dict, kw_only=True)

    def __post_init__(self) -> None:
        expect("A Script's steps", self.steps, tuple, 'added by its methods, as in .type("Hi")')
        expect("A Script's state", self.state, Mapping, "a dict")

    def _then(self, step: Callable[..., Coroutine[Any, Any, None]], **arguments: Any) -> Script:
        return replace(self, steps=(*self.steps, partial(step, **arguments)))

    def play(
        self, audio: media.AudioSource, rate: int | None = None, *, text: str | None = None
    ) -> Script:
        """Play an audio file, or samples at `rate`. Under manual VAD, signals bracket it.

        `text` is the clip's true words, which give the run a word error rate.
        """
        expect("text", text, str | None, "the clip's words")
        pcm = media.read_audio(audio, rate).copy()
        return self._then(steps.play, pcm=pcm, speech=speech.speech_spans(pcm), text=text)

    def say(self, text: str) -> Script:
        """Speak in the local, synthetic voice. Needs the `voice` extra."""
        check_text(text)
        speech.load_models()
        return self.play(speech.speak(text), media.SPEAKER_RATE, text=text)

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

    def expect(
        self,
        *,
        tool: str | None = None,
        args: Mapping[str, Any] | None = None,
        says: str | None = None,
        agent: str | None = None,
        state: Mapping[str, Any] | None = None,
        within_ms: float | None = None,
        interrupted: bool | None = None,
    ) -> Script:
        """Wait for the reply to the last input, and check it. A miss is `expectation-failed`.

        Args:
            tool: A tool that the model calls.
            args: Some or all of that call's arguments.
            says: A regular expression to find in the agent's words, without regard to case.
            agent: The agent that replies last.
            state: Some or all of the session's state afterwards.
            within_ms: The longest response time.
            interrupted: Whether the agent is interrupted, from the start of that input on.

        Example:
            >>> Script().type("Weather in Paris?").expect(tool="get_weather", says="sunny")
        """
        wanted: dict[str, Any] = {}
        for name, value, kind, what in (
            ("tool", tool, str, "a tool's name"),
            ("args", args, dict, "a dict"),
            ("says", says, str, "a pattern, as a string"),
            ("agent", agent, str, "an agent's name"),
            ("state", state, dict, "a dict"),
            ("within_ms", within_ms, Number, "a number"),
            ("interrupted", interrupted, bool, "True or False"),
        ):
            if value is not None:
                expect(name, value, kind, what)
                wanted[name] = float(value) if name == "within_ms" else value  # type: ignore[arg-type]
        if not wanted or (args is not None and tool is None):
            raise InputError('Say what to expect, as in expect(tool="book", args={"people": 2}).')
        try:
            re.compile(says or "")
            wanted = json.loads(json.dumps(wanted, allow_nan=False))
        except (re.error, TypeError, ValueError) as error:
            raise InputError(
                f"Cannot expect {wanted}: {error}. Give a regular expression and JSON values."
            ) from error
        return self._then(steps.expect, wanted=wanted)

    def ignore_interruptions(self) -> Script:
        """From here on, model a faulty client, whose speaker plays on after an interruption."""
        return self._then(steps.ignore_interruptions)

    def replay(self, recording: Recording, *, text: str | None = None) -> Script:
        """Send again what the user sent in a recording: audio, frames and text, at their times."""
        if not isinstance(recording, Recording):
            raise InputError(
                f"replay() takes a Recording, not a {type(recording).__name__}. "
                "From a Comparison, pick one: comparison.recordings[0]."
            )
        trace = replayable(recording)
        pcm, rate = recording.audio("user")
        from_s = start_of(trace)
        pcm = media.resample(pcm[round(from_s * rate) :], rate, media.MIC_RATE)
        spans = [(max(0.0, a - from_s), b - from_s) for a, b in recording.analysis.user_speech]
        cues = cues_of(trace, spans, from_s)
        if not len(submitted(trace, "mic")):
            return self._then(steps.retype, cues=cues)
        return self._then(steps.replay, pcm=pcm, cues=cues, speech=spans, text=text)

    def __repr__(self) -> str:
        return "Script()" + "".join(f".{step.func.__name__}(…)" for step in self.steps)
