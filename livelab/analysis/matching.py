"""Which reply answers which input, and which speech and tools belong to it."""

from bisect import bisect_left, bisect_right
from itertools import groupby, pairwise
from math import inf

from livelab.analysis.dialogue import LATE_S, Input, Reply
from livelab.analysis.tool_calls import ToolRun
from livelab.analysis.tracks import Span
from livelab.analysis.turns import DETECTION_S, EDGE_S, Turn

SAME_TURN_S = 3.0  # the longest pause inside a turn whose start the server did not mark


def match(
    inputs: list[Input],
    all_replies: list[Reply],
    sent_s: list[float],
    has_media: bool,
    queues: bool,
) -> list[Turn]:
    """Pair inputs with replies.

    `sent_s` is when each stretch of the user's speech was sent, or without media each packet.
    `queues` is whether the model may let an input wait while it answers an earlier one.
    """
    turns = [Turn(said) for said in inputs]
    items: list[Turn | Reply] = [*turns, *all_replies]
    items.sort(key=lambda item: item.input.seq if isinstance(item, Turn) else item.seq)
    waiting: list[Turn] = []
    latest: Turn | None = None
    marked = any(said.marked_by for said in inputs)
    # Where no speech is ever transcribed, only the audio tells a new turn from a tool's answer.
    by_ear = has_media and not any(said.spoken for said in inputs)
    for _, group in groupby(items, type):
        run = list(group)
        replies = [item for item in run if isinstance(item, Reply)]
        if not replies:
            waiting = [item for item in run if isinstance(item, Turn)]
            continue
        answers = (queues and _queued_calls(waiting, replies)) or _answers(waiting, replies)
        for reply in replies:
            since_s = latest.replies[0].t_s if latest else -inf
            spoke = bisect_right(sent_s, since_s) < bisect_right(sent_s, reply.t_s)
            if reply in answers:
                latest = answers[reply]
            elif spoke and not marked and (by_ear or not reply.follows_up):
                latest = Turn(Input(reply.t_s, reply.seq))  # transcription is off
                turns.append(latest)
            if latest:
                latest.replies.append(reply)
    return sorted(turns, key=lambda turn: turn.input.seq)


def _answers(waiting: list[Turn], replies: list[Reply]) -> dict[Reply, Turn]:
    """Replies in a row answer the last inputs before them, in order.

    One that follows up an earlier turn, or is a bare `interrupted`, takes an input only if no other
    would.
    """
    own = [reply for reply in replies if reply.has_output and not reply.follows_up]
    spare = [reply for reply in replies if not reply.has_output and not reply.follows_up]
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


def share_speech(
    all_turns: list[Turn], spans: list[Span], sent_s: list[float], silence_s: float
) -> None:
    """Give each spoken turn the stretches of speech that the server took for it."""
    turns = [turn for turn in all_turns if turn.input.spoken]
    free, late = 0, False  # the first stretch that no turn has taken; whether the last end was late
    for turn in turns:
        said = turn.input
        taken_s = said.end_s
        if taken_s is None:
            taken_s = turn.replies[0].t_s if turn.replies else inf
        if said.marked_by == "client":
            _take_between_signals(turn, taken_s, spans, sent_s)
            continue
        if taken_s == inf and turn is not turns[-1]:
            taken_s = max(said.t_s, said.words_s) + LATE_S  # else it would take all later speech
        stop = max(free, bisect_right(sent_s, taken_s + EDGE_S))
        first = max(free, min(stop, bisect_left(sent_s, said.t_s - DETECTION_S)))
        if late:
            first = free
        elif not said.marked_by and stop > free:
            first = min(first, stop - 1)
            while first > free and spans[first][0] - spans[first - 1][1] < SAME_TURN_S:
                first -= 1
        # The server's signal of a turn's end may come after the user has gone on. If so, the turn
        # ended at that earlier pause.
        pauses = [
            at
            for at in range(first + 1, min(stop + 1, len(spans)))
            if spans[at][0] - spans[at - 1][1] >= silence_s - EDGE_S
            and taken_s - SAME_TURN_S < spans[at][0] < taken_s
        ]
        busy = bool(pauses) and (pauses[-1] == stop or taken_s - sent_s[stop - 1] < silence_s / 2)
        late = busy and (turn is not turns[-1] or pauses[-1] == stop)
        stop = pauses[-1] if late else stop
        turn.speech, free = spans[first:stop], stop
        turn.sent_s = sent_s[stop - 1] if turn.speech else inf
        turn.next_speech = spans[stop] if stop < len(spans) else None
        resumed_s = turn.next_speech[0] if turn.next_speech else inf
        # Speech that began well before the turn's end, and goes on past it, had a pause we missed.
        before_s = max((said.end_s or 0.0) - DETECTION_S, 0.0 if turn.speech else said.t_s)
        if resumed_s < before_s and not late:
            turn.speech, turn.ran_on = [*turn.speech, (resumed_s, taken_s)], True
    for earlier, turn in pairwise(turns):
        if earlier.ran_on and turn.speech:
            turn.speech[0] = (max(turn.t_s, earlier.speech[-1][1]), turn.speech[0][1])


def _take_between_signals(turn: Turn, end_s: float, spans: list[Span], sent_s: list[float]) -> None:
    """Under manual detection the server hears only what lies between the client's signals."""
    for at in range(bisect_right(sent_s, turn.input.t_s), len(spans)):
        heard = max(spans[at][0], turn.input.t_s), spans[at][1] if sent_s[at] <= end_s else end_s
        if heard[1] - heard[0] > EDGE_S:
            turn.speech.append(heard)
            turn.sent_s = min(sent_s[at], end_s)
        if sent_s[at] > end_s:
            break


def share_tools(turns: list[Turn], tools: list[ToolRun]) -> None:
    """Give each tool to the turn whose reply asked for it, or else to the latest turn."""
    asked = {call: n for n, turn in enumerate(turns) for r in turn.replies for call in r.calls}
    for tool in tools:
        begun = bisect_right(turns, tool.t_s, key=lambda turn: turn.t_s)
        tool.turn = asked.get(tool.request) if tool.request else begun - 1 if begun else None
        if tool.turn is not None:
            turns[tool.turn].tools.append(tool)
