"""Plays a recording's steps to a client, with no I/O, and tells when the client departs."""

import json
import math
from collections import deque
from collections.abc import Callable

from livelab.analysis.tracks import seconds
from livelab.backends.replay.steps import CONNECT, RESULT, Step, inputs, with_audio
from livelab.backends.simulator.faults import Hangup
from livelab.journal.records import Record, Trace
from livelab.media import MIC_RATE
from livelab.wire import Json, audio_rate, camel_keys, member, stream_of

PATIENCE_S = 10.0  # how much later than in the recording an input may come
_TIE_S = 1e-5
_ABOUT_THE_USER = {"inputTranscription", "interrupted", "voiceActivity"}


class Progress:
    """How far one call has got through the recording, across its connections.

    Attributes:
        arrived: When each of the recording's inputs came in this call.
        lag_s: This call's clock minus the recording's, at the user's latest input.
        heard_s: How much of the microphone's audio has come.
    """

    def __init__(
        self, trace: Trace, steps: list[list[Step]], may_call: Callable[[str], bool]
    ) -> None:
        self.trace, self.may_call, self.unopened = trace, may_call, deque(steps)
        self.arrived: dict[Step, float] = {}
        self.lag_s, self.heard_s = -math.inf, 0.0
        self._awaited = [step for each in steps for step in each if isinstance(step.what, str)]
        self._mic = trace.packets("mic", "sent")
        self._mic_seq = self._mic["seq"].astype(float)
        self._mic_end_s = seconds(self._mic, "mic").cumsum()

    def take(self, name: str, now_s: float) -> None:
        """Matches an input with the recording's next of its kind. Raises if it does not fit."""
        if name == CONNECT or name.startswith(RESULT):
            step = next((step for step in self._awaited if step.what == name), None)
            if step is None and name != CONNECT:
                return  # the recorded tool was cancelled, or was still running at the end
        else:
            step = next((step for step in self._awaited if _is_users(step)), None)
        if step is None or step.what != name:
            raise departure(step or Step(0, self.trace.duration_s, "no more"), name)
        self._awaited.remove(step)
        self.arrived[step] = now_s
        if len(self.arrived) == 1:
            self.lag_s = now_s - step.t_s

    def hear(self, blob: Json, now_s: float) -> None:
        """Counts a packet of audio. If it is later than it was, so is all that follows it."""
        size = len(member(blob, "data", str).rstrip("=")) * 3 // 4
        self.heard_s += size / 2 / (audio_rate(blob["mimeType"]) or MIC_RATE)
        if (at := self._mic_end_s.searchsorted(self.heard_s - _TIE_S)) < len(self._mic):
            self.lag_s = max(self.lag_s, now_s - float(self._mic["t_s"][at]))

    def has_heard(self, step: Step) -> bool:
        """Whether as much audio has come as had been sent before this step."""
        count = self._mic_seq.searchsorted(step.seq)
        return not count or bool(self.heard_s + _TIE_S >= self._mic_end_s[count - 1])


class Player:
    """The server's side of one connection. It is a `Peer` of the simulator's listener."""

    def __init__(self, progress: Progress) -> None:
        self.outbox: list[Json] = []
        self.hangup: Hangup | None = None
        self.due_s = math.inf
        self._call, self._steps = progress, deque[Step]()
        self._recent = deque[Record](maxlen=3)  # history is told by the two frames before it
        # The answer to a setup or to a tool's result is timed from that, and not from the user's
        # input, so that a tool which is faster today gets its answer sooner.
        self._answer_lag_s: float | None = None
        self._answered = False

    def receive(self, data: bytes, now_s: float) -> None:
        try:
            self._read(camel_keys(json.loads(data)), now_s)
        except Hangup as hangup:
            self.hangup = hangup
        self.advance(now_s)

    def advance(self, now_s: float) -> None:
        try:
            while self._steps and not self.hangup and self._play(self._steps[0], now_s):
                self._steps.popleft()
                self.due_s = math.inf
        except Hangup as hangup:
            self.hangup = hangup

    def _read(self, frame: Json, now_s: float) -> None:
        call, realtime = self._call, member(frame, "realtimeInput", dict)
        for blob in (realtime.get("audio"), *member(realtime, "mediaChunks", list)):
            if stream_of(member(blob, "mimeType", str)) == "mic":
                call.hear(blob, now_s)
                return
        if "setup" in frame:
            call.take(CONNECT, now_s)
            # After its own steps, a connection that is still open waits for the next to begin.
            self._steps += call.unopened.popleft() + (call.unopened[0][:1] if call.unopened else [])
        seq = self._recent[-1].seq + 1 if self._recent else 0
        self._recent.append(Record(seq, now_s, "sent", {"frame": frame}))
        for step in inputs(self._recent):
            if step.seq == seq:
                call.take(str(step.what), now_s)

    def _play(self, step: Step, now_s: float) -> bool:
        """Takes a step if its time has come, and else sets `due_s`."""
        call, what = self._call, step.what
        if step in call.arrived:
            lag_s = call.arrived[step] - step.t_s
            self._answer_lag_s, self._answered = None if _is_users(step) else lag_s, False
            call.lag_s = lag_s if _is_users(step) else call.lag_s
            return True
        body = what | member(what, "serverContent", dict) if isinstance(what, dict) else {}
        if body.keys() & _ABOUT_THE_USER:
            self._answer_lag_s = None
        answer_lag_s = self._answer_lag_s
        missing = isinstance(what, str) or (answer_lag_s is None and not call.has_heard(step))
        self.due_s = step.t_s + (call.lag_s if answer_lag_s is None else answer_lag_s)
        self.due_s += PATIENCE_S * missing
        if self.due_s > now_s + _TIE_S:
            return False
        if missing or isinstance(what, str):
            lacking = step if isinstance(what, str) else Step(step.seq, step.t_s, "more audio")
            raise departure(lacking, f"nothing in {PATIENCE_S:g} s")
        if isinstance(what, Hangup):
            raise Hangup(what.code, what.reason)
        for tool in member(body.get("toolCall"), "functionCalls", list):
            if not call.may_call(name := member(tool, "name", str)):
                raise Hangup(1008, f"The replay may not run {name}, called at {step.t_s:.1f} s.")
        self.outbox.append(with_audio(what, call.trace))
        self._answered |= "modelTurn" in body
        if "setupComplete" in body or (self._answered and body.get("turnComplete")):
            self._answer_lag_s = None
        return True


def departure(step: Step, got: str) -> Hangup:
    """The close that says where the client left the recording. A reason holds 123 bytes."""
    had, got = (text[:34] + "…" * (len(text) > 34) for text in (str(step.what), got))
    return Hangup(1008, f"Left the recording at {step.t_s:.1f} s: it has {had}; got {got}.")


def _is_users(step: Step) -> bool:
    return step.what != CONNECT and not str(step.what).startswith(RESULT)
