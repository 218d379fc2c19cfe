"""The user's side of a connection: their audio, frames and text, made into turns."""

import re
from collections import deque
from collections.abc import Callable, Container

import numpy as np

from livelab import service
from livelab.backends.simulator.activity import ActivityDetector, Utterance
from livelab.backends.simulator.context import audio_tokens, text_tokens
from livelab.backends.simulator.faults import refusal
from livelab.backends.simulator.prompt import text_of
from livelab.backends.simulator.replies import TRIGGER
from livelab.backends.simulator.responder import Responder
from livelab.backends.simulator.setup import duration
from livelab.backends.simulator.timeline import Steps, result_of
from livelab.media import MIC_RATE, resample
from livelab.wire import Json, audio_rate, from_base64


class InputReader:
    """Reads the client's input. Its turns take effect in order, on the timeline's `user` track.

    Args:
        responder: What answers the turns. Its setup, context and timeline are shared.
        start_limit: Called with a medium and its limit in seconds, whenever that medium arrives.
    """

    def __init__(self, responder: Responder, start_limit: Callable[[str, float], None]) -> None:
        self._responder, self._start_limit = responder, start_limit
        self._setup, self._context, self._state = (
            responder.setup,
            responder.context,
            responder.state,
        )
        self._send, self._reach = responder.send, responder.reach
        self._timeline = responder.timeline
        self._activity = ActivityDetector(
            responder.setup,
            responder.offload if responder.state.simulator.speech else None,
            self._speech_starts,
            self._speech_ends,
        )
        self._history_first = responder.setup.history_first
        self._frames: deque[tuple[float, Json]] = deque()  # not yet seen, each with its arrival
        self._typed = ""
        self._unbilled_s = 0.0

    @property
    def speaking(self) -> bool:
        """Whether a spoken turn has begun and not ended."""
        return self._activity.utterance is not None

    def read_realtime(self, body: Json) -> None:
        """Takes a realtimeInput."""
        self._history_first = False
        if "activityStart" in body:
            self._activity.signal(start=True)
        if "mediaChunks" in body and not self._setup.profile.takes_media_chunks:
            raise refusal("media_chunks")
        for blob in (*body.get("mediaChunks", ()), body.get("audio"), body.get("video")):
            if blob is not None:
                self._read_blob(blob)
        if "activityEnd" in body:
            self._activity.signal(start=False)
        if body.get("audioStreamEnd"):
            self._activity.end_stream()
        if text := body.get("text"):
            self._context.add("user", [{"text": text.strip()}], TEXT=text_tokens(text))
            self._timeline.add("user", self._typed_turn(text.strip()))

    def _read_blob(self, blob: Json) -> None:
        mime, data = blob["mimeType"], from_base64(blob.get("data", ""))
        if mime.startswith("audio/"):
            rate = audio_rate(mime) or MIC_RATE
            pcm = np.frombuffer(data, "<i2", len(data) // 2)
            self._start_limit("audio", service.AUDIO_LIMIT_S)
            self._unbilled_s += len(pcm) / rate
            self._activity.feed(pcm if rate == MIC_RATE else resample(pcm, rate, MIC_RATE))
        elif mime.startswith("image/"):
            self._start_limit("video", service.VIDEO_LIMIT_S)
            self._take_frames(self.speaking)
            self._frames.append((self._timeline.now_s, {"data": ""} | blob))
        else:
            raise refusal("invalid_argument")

    def _take_frames(self, in_speech: bool, age_s: float = service.FRAME_DELAY_S) -> None:
        """Shows the model the frames of at least this age, or drops those outside the coverage."""
        while self._frames and self._frames[0][0] <= self._timeline.now_s - age_s:
            _, frame = self._frames.popleft()
            if in_speech or self._setup.covers_all_video:
                self._context.see(frame)

    def read_content(self, body: Json) -> None:
        """Takes a clientContent: typed text, or history."""
        for content in body.get("turns", []):
            text, role = text_of(content), "model" if content.get("role") == "model" else "user"
            for blob in (p["inlineData"] for p in content.get("parts", []) if "inlineData" in p):
                if blob["mimeType"].startswith("image/"):
                    self._context.see({"data": ""} | blob)
            self._context.add(role, [{"text": text}], TEXT=text_tokens(text))
            self._typed = text.strip() if role == "user" else ""
        history = self._history_first
        # ADK leaves history that ends with the model's words open. It sends a 2.5 model nothing
        # more after either kind, and expects an answer to history that ends with the user's.
        if body.get("turnComplete") or not self._setup.profile.silent_history:
            self._history_first = False
        if body.get("turnComplete") and not (history and self._setup.profile.silent_history):
            self._timeline.add("user", self._typed_turn(TRIGGER if history else self._typed))

    def _typed_turn(self, words: str) -> Steps:
        ended_s = self._timeline.now_s
        self._take_frames(self.speaking)
        if self._setup.profile.text_interrupts:
            yield from self._barge_in()
        self._reach("turn")
        self._responder.answer(words, ended_s, self._setup.profile.typed_delay_s)

    def _speech_starts(self, utterance: Utterance) -> None:
        self._take_frames(in_speech=False)  # younger frames stay, and count as part of this turn
        self._timeline.add("user", self._start_turn(utterance))

    def _speech_ends(self, utterance: Utterance) -> None:
        self._take_frames(in_speech=True, age_s=0)
        self._timeline.add("user", self._spoken_turn(utterance, self._timeline.now_s))

    def _start_turn(self, utterance: Utterance) -> Steps:
        faults = self._state.turn_faults(self._timeline.now_s, ended=False)
        self._announce("ACTIVITY_START", utterance.start_s, faults)
        yield from self._barge_in()

    def _barge_in(self) -> Steps:
        if self._setup.interruptible:
            if self._timeline.busy("model"):
                yield self._timeline.now_s + service.INTERRUPT_DELAY_S
            self._responder.interrupt()

    def _spoken_turn(self, utterance: Utterance, ended_s: float) -> Steps:
        setup, heard, delay_s = self._setup, [], self._setup.profile.spoken_delay_s
        faults = self._state.turn_faults(ended_s, ended=False)
        billed_s = self._unbilled_s if setup.covers_silence else utterance.speech_s
        self._unbilled_s = 0.0
        for phrase in utterance.phrases:
            heard.append((yield from result_of(phrase)))
        # Whisper ends a phrase with a full stop even where the sentence goes on.
        words = re.sub(r"\.+ (?=[a-z])", " ", " ".join(filter(None, heard)))
        words = words or f"[{utterance.speech_s:.1f} s of speech]"
        if late := faults.get("late_turn_end"):
            yield ended_s + late.seconds_or(0.5)
            delay_s += late.seconds_or(0.5)
        self._context.add("user", [{"text": words}], AUDIO=max(1, audio_tokens(billed_s)))
        self._reach("turn")
        if setup.input_transcripts and "no_transcripts" not in faults:
            finished = {"finished": True} if setup.profile.transcript_finished else {}
            pieces = re.findall(r"\s*\S+", words)[: 3 if "partial_transcript" in faults else None]
            for text in pieces if setup.profile.transcript_by_word else ["".join(pieces)]:
                self._send({"serverContent": {"inputTranscription": {"text": text, **finished}}})
        self._announce("ACTIVITY_END", utterance.end_s, faults)
        self._responder.answer(words, ended_s, delay_s)

    def _announce(self, activity: str, offset_s: float, faults: Container[str]) -> None:
        setup = self._setup
        if setup.voice_activity and not setup.manual and "no_voice_activity" not in faults:
            self._send({"voiceActivity": {"type": activity, "audioOffset": duration(offset_s)}})
