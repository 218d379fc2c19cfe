"""A turn of the conversation, and how it is measured against the audio."""

from bisect import bisect_left
from dataclasses import dataclass, field
from itertools import pairwise
from math import inf

from livelab.analysis.dialogue import Input, Reply
from livelab.analysis.tool_calls import ToolRun
from livelab.analysis.tracks import Span, covered_s

EDGE_S = 0.05  # how far off the edge of a stretch of speech may be
DETECTION_S = 0.5  # how long a server may take to notice speech
CUT_OFF_S = 2.0  # a user who goes on within this time had not finished


@dataclass(eq=False)
class Turn:
    """An input, the stretches of speech that it holds, and the replies and tools that it led to."""

    input: Input
    replies: list[Reply] = field(default_factory=list)
    tools: list[ToolRun] = field(default_factory=list)
    speech: list[Span] = field(default_factory=list)
    next_speech: Span | None = None
    sent_s: float = inf  # when its last speech was sent, which in a burst is before that ends
    ran_on: bool = False  # the server ended it in a pause too short to show in the audio

    @property
    def t_s(self) -> float:
        """When the user began, or sent it all if a burst brought it sooner."""
        return min(self.speech[0][0], self.sent_s) if self.speech else self.input.t_s

    @property
    def speech_end_s(self) -> float | None:
        """When the user stopped speaking, if the audio shows that."""
        return self.speech[-1][1] if self.speech and not self.ran_on else None

    @property
    def asked_s(self) -> float | None:
        """When the user began to wait."""
        if self.speech_end_s is not None:
            return min(self.speech_end_s, self.sent_s)
        return None if self.input.spoken else self.input.end_s

    @property
    def outputs(self) -> list[Reply]:
        """The replies that hold anything."""
        return [reply for reply in self.replies if reply.has_output]

    @property
    def audible(self) -> list[Span]:
        """When each of its replies could be heard."""
        return [reply.audible for reply in self.replies if reply.audible]

    @property
    def thinking(self) -> bool:
        """Whether the model has yet to finish the thinking that it announced."""
        ended = [reply for reply in self.replies if reply.completed_s and not reply.interrupted_s]
        return bool(ended) and ended[-1].in_progress

    @property
    def answers(self) -> list[Reply]:
        """Its outputs, without what a thinking model says to fill the time before its answer."""
        proper = [reply for reply in self.outputs if not reply.in_progress]
        return proper if proper or self.thinking else self.outputs

    @property
    def answer(self) -> tuple[Reply, float] | None:
        """The first answer to be heard, or to be read if it is text, and when that began."""
        heard = [(reply, reply.audible[0]) for reply in self.answers if reply.audible]
        read = [(reply, reply.words_s) for reply in self.answers if reply.written and reply.words_s]
        return next(iter(heard or read), None)

    @property
    def response_ms(self) -> float | None:
        """The time that the user waited for the answer."""
        answer, asked_s = self.answer, self.asked_s
        return to_ms(answer[1] - asked_s) if answer and asked_s is not None else None

    @property
    def end_reason(self) -> str | None:
        """How it ended: the server's own reason if it gave one. None if nothing said so."""
        if reasons := [reply.reason for reply in self.replies if reply.reason]:
            return reasons[-1]
        if self.interruptions:
            return "interrupted"
        complete = self.replies and self.replies[-1].completed_s and not self.thinking
        return "complete" if complete else None

    @property
    def interruptions(self) -> dict[Reply, float]:
        """The replies that were interrupted, and when. A server may say so after a turnComplete."""
        found = {}
        for before, reply in pairwise([None, *self.replies]):
            if reply is None or reply.interrupted_s is None:
                continue
            if before is None or reply.has_output or reply.follows_up:
                found[reply] = reply.interrupted_s
            elif before.audible and before.audible[1] > reply.interrupted_s - EDGE_S:
                found[before] = reply.interrupted_s
        return found

    @property
    def interrupted_s(self) -> float | None:
        """When it was first interrupted."""
        return next(iter(self.interruptions.values()), None)

    @property
    def cut_off(self) -> bool | None:
        """Whether the server ended the turn in a pause. None if the audio cannot tell."""
        said = self.input
        if not said.spoken or said.marked_by == "client" or said.seq == inf or said.disconnected:
            return False
        if any(reply.reason not in ("", "NEED_MORE_INPUT") for reply in self.replies):
            return False  # the user is asking again after a refusal
        if self.ran_on or not self.speech:
            return self.ran_on or None
        resumed_s = self.next_speech[0] if self.next_speech else inf
        # A spoken reply that made no sound is over when the server completes it.
        ends_s = [end_s for _, end_s in self.audible]
        ends_s = ends_s or [r.completed_s or inf for r in self.outputs if r.words and not r.written]
        heard_out = self.interrupted_s is None and ends_s and ends_s[-1] <= resumed_s
        return resumed_s - self.speech[-1][1] < CUT_OFF_S and not heard_out

    @property
    def pause_ms(self) -> float | None:
        """The length of the pause in which it was cut off, if that shows in the audio."""
        if self.cut_off and self.next_speech and self.speech_end_s is not None:
            return to_ms(self.next_speech[0] - self.speech_end_s)
        return None

    @property
    def tool_ms(self) -> float | None:
        """How long any of its tools was running, once all have ended."""
        spans = [(t.started_s, t.ended_s or inf) for t in self.tools if t.started_s is not None]
        return to_ms(covered_s(spans)) if spans and all(end < inf for _, end in spans) else None

    def stop_ms(self, speech: list[Span]) -> float | None:
        """The time from the start of the user's speech over the reply to the agent's silence."""
        interrupted_s = self.interrupted_s
        for start_s, end_s in reversed(self.audible):
            over = speech[bisect_left(speech, (start_s,)) : bisect_left(speech, (end_s,))]
            if interrupted_s is not None:  # only the speech that did it, not an earlier "mm-hm"
                over = [s for s in over if s[0] <= interrupted_s < s[1] + 2 * DETECTION_S][-1:]
            if over:
                return to_ms(end_s - over[0][0])
        return None


def describe_cut_off(turn: Turn) -> tuple[float, str]:
    """When a turn was cut off, and the pause in words."""
    pause = "a gap between words" if turn.pause_ms is None else f"a {turn.pause_ms:.0f} ms pause"
    return turn.speech[-1][1], pause


def to_ms(duration_s: float) -> float:
    """Seconds as whole milliseconds."""
    return round(float(duration_s) * 1000, 0)
