"""Which reply answers which input, and which speech belongs to it."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import groupby, pairwise
from math import inf
from typing import TYPE_CHECKING

from livelab.analysis.dialogue import Input, Reply
from livelab.analysis.tracks import Span
from livelab.journal.records import Record

if TYPE_CHECKING:
    from livelab.analysis import Analysis

EDGE_S = 0.05  # how far off a span's edge may be
DETECTION_S = 0.5  # how long a server may take to notice speech
SAME_TURN_S = 3.0  # the longest pause inside a turn whose start the server did not mark


@dataclass(eq=False)
class Turn:
    """An input, the replies to it, and the spans of speech that it holds."""

    input: Input
    replies: list[Reply] = field(default_factory=list)
    speech: list[Span] = field(default_factory=list)
    resumed: Span | None = None  # the user's next speech
    sent_s: float = inf  # when its last speech left, which in a burst is before that speech ends
    ran_on: bool = False  # the server ended it in a pause too short to show between spans

    @property
    def t_s(self) -> float:
        """When the user began, or sent it all if a burst brought it sooner."""
        return min(self.speech[0][0], self.sent_s) if self.speech else self.input.t_s


def match(analysis: Analysis) -> list[Turn]:
    """Pair inputs with replies, then hand out the user's speech among the spoken ones."""
    dialogue = analysis.dialogue
    turns = [Turn(said) for said in dialogue.inputs]
    items: list[Turn | Reply] = [*turns, *dialogue.replies]
    items.sort(key=lambda item: item.input.order if isinstance(item, Turn) else item.seq)
    waiting: list[Turn] = []
    latest: Turn | None = None
    marks = any(said.marked for said in dialogue.inputs)
    # Where no speech is ever transcribed, only the audio tells a new turn from a tool's answer.
    blind = analysis.has_media and not any(said.spoken for said in dialogue.inputs)
    for _, group in groupby(items, type):
        run = list(group)
        replies = [item for item in run if isinstance(item, Reply)]
        if not replies:
            waiting = [item for item in run if isinstance(item, Turn)]
            continue
        answers = _queued_calls(waiting, replies) or _answers(waiting, replies)
        for reply in replies:
            if reply in answers:
                latest = answers[reply]
            elif not marks and (blind or not reply.owed) and _spoke_since(analysis, latest, reply):
                latest = Turn(Input(reply.t_s, reply.seq))  # transcription is off
                turns.append(latest)
            if latest:
                latest.replies.append(reply)
    turns.sort(key=lambda turn: turn.input.order)
    _share_speech([turn for turn in turns if turn.input.spoken], analysis)
    return sorted(turns, key=lambda turn: turn.t_s)


def _answers(waiting: list[Turn], replies: list[Reply]) -> dict[Reply, Turn]:
    """Replies in a row answer the last inputs before them, in order.

    One that is owed to an earlier turn, or is a bare `interrupted`, takes an input only if no
    other would.
    """
    own = [reply for reply in replies if reply.has_output and not reply.owed]
    spare = [reply for reply in replies if not reply.has_output and not reply.owed]
    if not own and replies[0] not in spare:
        spare.append(replies[0])
    own += spare[::-1][: max(0, len(waiting) - len(own))]
    own.sort(key=lambda reply: reply.seq)
    return dict(zip(own, waiting[-len(own) :], strict=False))


def _queued_calls(waiting: list[Turn], replies: list[Reply]) -> dict[Reply, Turn]:
    """The answers, if several queued inputs each got a tool call before any result was said.

    A 2.5 model lets text wait and completes a turn at a call. It then takes the inputs in order,
    and after them the results.
    """
    first = dict(zip(replies, waiting, strict=False))
    callers = [turn for reply, turn in first.items() if reply.calls and not reply.words]
    if len(callers) < 2 or not all(reply.has_output for reply in first):
        return {}
    return first | dict(zip(replies[len(first) :], callers, strict=False))


def _spoke_since(analysis: Analysis, latest: Turn | None, reply: Reply) -> bool:
    """Whether speech that nothing marked lies between the last turn's reply and this one."""
    since_s = latest.replies[0].t_s if latest else -inf
    if not analysis.has_media:
        arrived = analysis.trace.packets("mic", "queued")["t_s"]
        return bisect_left(arrived, since_s) < bisect_right(arrived, reply.t_s)
    ends = analysis.speech_sent_s
    return bisect_right(ends, since_s) < bisect_right(ends, reply.t_s)


def _share_speech(turns: list[Turn], analysis: Analysis) -> None:
    if not turns:
        return
    spans, ends, free = analysis.user_speech, analysis.speech_sent_s, 0
    for turn in turns:
        said = turn.input
        taken_s = said.end_s
        if taken_s is None:
            taken_s = turn.replies[0].t_s if turn.replies else inf
        if said.marked == "client":  # the server hears only what lies between the signals
            for at in range(bisect_right(ends, said.t_s), len(spans)):
                start_s = max(spans[at][0], said.t_s)
                end_s = spans[at][1] if ends[at] <= taken_s else taken_s
                if end_s - start_s > EDGE_S:
                    turn.speech.append((start_s, end_s))
                    turn.sent_s = min(ends[at], taken_s)
                if ends[at] > taken_s:
                    break
            continue
        if taken_s == inf and turn is not turns[-1]:
            taken_s = said.t_s + SAME_TURN_S  # else it would take all later speech
        stop = max(free, bisect_right(ends, taken_s + EDGE_S))
        first = max(free, min(stop, bisect_left(ends, said.t_s - DETECTION_S)))
        if not said.marked and stop > free:
            first = min(first, stop - 1)
            while first > free and spans[first][0] - spans[first - 1][1] < SAME_TURN_S:
                first -= 1
        turn.speech, free = spans[first:stop], stop
        turn.sent_s = ends[stop - 1] if turn.speech else inf
        turn.resumed = spans[stop] if stop < len(spans) else None
        resumed_s = turn.resumed[0] if turn.resumed else inf
        # Speech that began well before the turn's end, and goes on past it, had a pause we missed.
        if resumed_s < max((said.end_s or 0.0) - DETECTION_S, 0.0 if turn.speech else said.t_s):
            turn.speech, turn.ran_on = [*turn.speech, (resumed_s, taken_s)], True
    for earlier, turn in pairwise(turns):
        if earlier.ran_on and turn.speech:
            turn.speech[0] = (max(turn.t_s, earlier.speech[-1][1]), turn.speech[0][1])


def turn_finder(turns: list[Turn]) -> Callable[[Record], int | None]:
    """Gives the number of the turn whose reply holds an event; for other records, the latest."""
    replies = sorted((reply.seq, n) for n, turn in enumerate(turns) for reply in turn.replies)
    starts = [(turn.t_s, n) for n, turn in enumerate(turns)]

    def find(record: Record) -> int | None:
        marks, at = (replies, record.seq) if record.kind == "event" else (starts, record.t_s)
        before = bisect_right(marks, (at, inf))
        return marks[before - 1][1] if before else None

    return find


def unanswered(analysis: Analysis) -> list[Span]:
    """See `Analysis.unanswered`."""
    called = {call["turn"] for call in analysis.calls}
    held = sorted(
        span
        for number, turn in enumerate(analysis.matched)
        if number in called
        or any(reply.has_output or reply.interrupted_s for reply in turn.replies)
        for span in turn.speech
    )
    left = []
    for start_s, end_s in analysis.user_speech:
        before = bisect_left(held, (end_s,))
        if not before or held[before - 1][1] <= start_s:
            left.append((start_s, end_s))
    return left
