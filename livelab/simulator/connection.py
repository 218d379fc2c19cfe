"""One connection, with no I/O: frames and the time go in, frames and a close come out."""

import base64
import json
import math
import re
from collections.abc import Callable

import numpy as np

from livelab import service
from livelab.media import MIC_RATE, resample
from livelab.simulator.activity import Listener, Utterance
from livelab.simulator.context import CallState, audio_tokens, text_tokens
from livelab.simulator.faults import CONNECTION_KINDS, DROPPED, Fault, Hangup, refusal
from livelab.simulator.replies import TRIGGER
from livelab.simulator.setup import Json, Setup, text_of
from livelab.simulator.timeline import Offload, Steps, Timeline, at_once, result_of
from livelab.simulator.turns import Model
from livelab.wire import audio_rate, camel_keys

_MALFORMED = (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError)


class Connection:
    """The service's side of one WebSocket.

    Call `receive` with each client frame, and `advance` when `due_s` comes or offloaded work ends.
    After either, send and clear `outbox`; then, if `hangup` is set, close. Neither ever raises.
    """

    def __init__(self, state: CallState, path: str, offload: Offload = at_once) -> None:
        self.outbox: list[Json] = []
        self.hangup: Hangup | None = None
        self._state, self._path, self._offload = state, path, offload
        self._timeline = Timeline()
        self._frames_read = 0
        self._stalled = False
        self._frame: bytes | None = None
        self._typed = ""
        self._unbilled_s = 0.0

    @property
    def due_s(self) -> float:
        """When `advance` is next needed; infinity if only a frame or a result can move things."""
        return math.inf if self.hangup or self._stalled else self._timeline.due_s

    def receive(self, data: bytes | str, now_s: float) -> None:
        self.advance(now_s)
        self._guarded(self._read, data)
        self.advance(now_s)

    def advance(self, now_s: float) -> None:
        self._guarded(self._timeline.run, now_s)

    def _guarded(self, step: Callable[..., None], argument: object) -> None:
        if self.hangup or self._stalled:
            return
        try:
            step(argument)
        except _Stall:
            self._stalled = True
        except Hangup as hangup:
            self.hangup = hangup
        except Exception as error:  # ADK does not retry 1008, so the user gets to see this
            self.hangup = Hangup(1008, f"The simulator failed: {type(error).__name__}: {error}")

    def _read(self, data: bytes | str) -> None:
        self._frames_read += 1
        try:
            ((kind, body),) = camel_keys(json.loads(data)).items()
            if (kind == "setup") != (self._frames_read == 1):
                raise refusal("invalid_argument")
            _READERS[kind](self, body)
        except _MALFORMED as error:
            raise refusal("invalid_argument") from error

    # The connection's life

    def _read_setup(self, frame: Json) -> None:
        state, timeline = self._state, self._timeline
        faults = state.simulator.faults
        if state.started_s is None:
            state.started_s = timeline.now_s
        if any(fault.kind == "quota" for fault in state.spent):
            raise refusal("quota")
        setup = self._setup = Setup(frame, self._path, [f.setting for f in faults if f.setting])
        self._context = state.context_for(setup)
        self._history_first = setup.history_first
        self._listener = listener = Listener(
            setup,
            self._offload if state.simulator.speech else None,
            lambda utterance: timeline.add("user", self._speech_starts(utterance)),
            lambda utterance: timeline.add("user", self._speech_ends(utterance, timeline.now_s)),
        )
        self._model = Model(
            *(setup, self._context, state, timeline, self._offload, self.outbox.append),
            reach=self._reach,
            user_is_speaking=lambda: listener.utterance is not None,
        )
        timeline.add("user", self._connect(state.started_s))

    def _connect(self, started_s: float) -> Steps:
        setup, opened_s = self._setup, self._timeline.now_s
        yield opened_s + service.SETUP_DELAY_S
        self._reach("setup")
        if min(self._context.deadlines_s.values(), default=math.inf) <= self._timeline.now_s:
            raise refusal("session_limit")
        self.outbox.append(
            {"setupComplete": {"sessionId": self._state.uuid()} if setup.vertex else {}}
        )
        for medium in self._context.deadlines_s:
            self._timeline.add(medium, self._expire(medium))
        self._timeline.add("lifetime", self._live(opened_s))
        self._reach("connected")
        for index, fault in enumerate(self._state.simulator.faults):
            if fault.kind in CONNECTION_KINDS and isinstance(fault.at, int | float):
                self._timeline.add(f"fault {index}", self._strike_at(started_s + fault.at, fault))

    def _live(self, opened_s: float) -> Steps:
        lifetime = service.LIFETIMES[self._setup.platform]
        yield opened_s + lifetime.go_away_s
        self.outbox.append({"goAway": {"timeLeft": _duration(lifetime.stated_s)}})
        yield from self._close_at(opened_s + lifetime.close_s)

    def _close_at(self, time_s: float) -> Steps:
        yield time_s
        raise refusal(service.LIFETIMES[self._setup.platform].close)

    def _start_limit(self, medium: str, limit_s: float) -> None:
        if not self._setup.compresses and medium not in self._context.deadlines_s:
            self._context.deadlines_s[medium] = self._timeline.now_s + limit_s
            self._timeline.add(medium, self._expire(medium))

    def _expire(self, medium: str) -> Steps:
        yield self._context.deadlines_s[medium]
        raise refusal("session_limit")

    def _reach(self, point: str) -> None:
        if self._setup.handles and point in ("connected", "turn_complete"):
            update: Json = {"newHandle": self._context.handle(), "resumable": True}
            if self._setup.transparent:
                update["lastConsumedClientMessageIndex"] = str(self._frames_read - 1)
            self.outbox.append({"sessionResumptionUpdate": update})
        for fault in self._state.reach(point):
            self._strike(fault)

    def _strike_at(self, time_s: float, fault: Fault) -> Steps:
        yield time_s
        if fault not in self._state.spent:
            self._strike(fault)

    def _strike(self, fault: Fault) -> None:
        self._state.spent.add(fault)
        match fault.kind:
            case "go_away":
                left_s = fault.seconds_or(service.LIFETIMES[self._setup.platform].stated_s)
                self.outbox.append({"goAway": {"timeLeft": _duration(left_s)}})
                self._timeline.add("going away", self._close_at(self._timeline.now_s + left_s))
            case "stall":
                raise _Stall
            case "drop":
                raise Hangup(DROPPED)
            case "close":
                raise Hangup(fault.code, fault.reason)
            case _:
                raise refusal(fault.kind, model=self._setup.model)

    # What the client sends

    def _read_realtime(self, body: Json) -> None:
        self._history_first = False
        if "activityStart" in body:
            self._listener.signal(start=True)
        if "mediaChunks" in body and not self._setup.profile.takes_media_chunks:
            raise refusal("media_chunks")
        for blob in (*body.get("mediaChunks", ()), body.get("audio"), body.get("video")):
            if blob is not None:
                self._read_blob(blob)
        if "activityEnd" in body:
            self._listener.signal(start=False)
        if body.get("audioStreamEnd"):
            self._listener.end_stream()
        if text := body.get("text"):
            self._context.add("user", text.strip(), TEXT=text_tokens(text))
            self._timeline.add("user", self._typed_turn(text.strip()))

    def _read_blob(self, blob: Json) -> None:
        mime, data = blob["mimeType"], base64.urlsafe_b64decode(blob.get("data", ""))
        if mime.startswith("audio/"):
            rate = audio_rate(mime) or MIC_RATE
            pcm = np.frombuffer(data, "<i2", len(data) // 2)
            self._start_limit("audio", service.AUDIO_LIMIT_S)
            self._unbilled_s += len(pcm) / rate
            self._listener.feed(pcm if rate == MIC_RATE else resample(pcm, rate, MIC_RATE))
        elif mime.startswith("image/"):
            self._frame = data
            self._start_limit("video", service.VIDEO_LIMIT_S)
            if self._setup.covers_all_video or self._listener.utterance:
                self._context.add("camera", IMAGE=self._setup.frame_tokens)
        else:
            raise refusal("invalid_argument")

    def _read_content(self, body: Json) -> None:
        for content in body.get("turns", []):
            text, role = text_of(content), "model" if content.get("role") == "model" else "user"
            tokens = {"TEXT": text_tokens(text), "IMAGE": 0}
            for blob in (p["inlineData"] for p in content.get("parts", []) if "inlineData" in p):
                if blob["mimeType"].startswith("image/"):
                    self._frame = base64.urlsafe_b64decode(blob["data"])
                    tokens["IMAGE"] += self._setup.frame_tokens
            self._context.add(role, text, **tokens)
            self._typed = text.strip() if role == "user" else ""
        history = self._history_first
        # ADK leaves history that ends with the model's words open. It sends a 2.5 model nothing
        # more after either kind, and expects an answer to history that ends with the user's.
        if body.get("turnComplete") or not self._setup.profile.silent_history:
            self._history_first = False
        if body.get("turnComplete") and not (history and self._setup.profile.silent_history):
            self._timeline.add("user", self._typed_turn(TRIGGER if history else self._typed))

    def _read_results(self, body: Json) -> None:
        for result in body["functionResponses"]:
            self._model.take_result(result)

    def _read_update(self, body: Json) -> None:
        if self._setup.profile.version < 3:
            raise refusal("invalid_argument")
        if "systemInstruction" in body:
            self._setup.instruct(body["systemInstruction"])
        if "tools" in body:
            self._setup.declare(body["tools"].get("tools", []))

    # The user's turns, which take effect in order on the timeline's `user` track

    def _typed_turn(self, words: str) -> Steps:
        ended_s, frame = self._timeline.now_s, self._frame
        if self._setup.profile.text_interrupts:
            yield from self._barge_in()
        self._reach("turn")
        self._model.answer(words, frame, ended_s, self._setup.profile.typed_delay_s)

    def _speech_starts(self, utterance: Utterance) -> Steps:
        self._announce("ACTIVITY_START", utterance.start_s)
        yield from self._barge_in()

    def _barge_in(self) -> Steps:
        if self._setup.interruptible:
            if self._timeline.busy("model"):
                yield self._timeline.now_s + service.INTERRUPT_DELAY_S
            self._model.interrupt()

    def _speech_ends(self, utterance: Utterance, ended_s: float) -> Steps:
        setup, frame, heard = self._setup, self._frame, []
        billed_s = self._unbilled_s if setup.covers_silence else utterance.speech_s
        self._unbilled_s = 0.0
        for phrase in utterance.phrases:
            heard.append((yield from result_of(phrase)))
        # Whisper ends a phrase with a full stop even where the sentence goes on.
        words = re.sub(r"\.+ (?=[a-z])", " ", " ".join(filter(None, heard)))
        words = words or f"[{utterance.speech_s:.1f} s of speech]"
        self._context.add("user", words, AUDIO=max(1, audio_tokens(billed_s)))
        self._reach("turn")
        if setup.input_transcripts and "no_transcripts" not in self._state.turn_faults(ended_s):
            finished = {"finished": True} if setup.profile.transcript_finished else {}
            for text in (
                re.findall(r"\s*\S+", words) if setup.profile.transcript_by_word else [words]
            ):
                self.outbox.append(
                    {"serverContent": {"inputTranscription": {"text": text, **finished}}}
                )
        self._announce("ACTIVITY_END", utterance.end_s)
        self._model.answer(words, frame, ended_s, setup.profile.spoken_delay_s)

    def _announce(self, activity: str, offset_s: float) -> None:
        if self._setup.voice_activity and not self._setup.manual:
            self.outbox.append(
                {"voiceActivity": {"type": activity, "audioOffset": _duration(offset_s)}}
            )


_READERS = {
    "setup": Connection._read_setup,
    "realtimeInput": Connection._read_realtime,
    "clientContent": Connection._read_content,
    "toolResponse": Connection._read_results,
    "contextUpdate": Connection._read_update,
}


class _Stall(Exception):
    """The connection stays open, and nothing more comes from it."""


def _duration(seconds: float) -> str:
    return f"{seconds:.3f}".removesuffix(".000") + "s"
