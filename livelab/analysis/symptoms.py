"""What a caller would complain of, found from what they said and heard alone.

This is the first step of the diagnosis. `findings.causes` takes the second, and asks why.
"""

import re
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from math import inf
from typing import Literal, NamedTuple

import numpy as np

from livelab.analysis.conversation import Conversation
from livelab.analysis.dialogue import Reply
from livelab.analysis.messages import TRANSFER
from livelab.analysis.tracks import Span, covered_s, within
from livelab.analysis.turns import CUT_OFF_S, Turn

PATIENCE_S = 3.0  # a longer wait, beyond the silence that ends a turn, is dead air
GIVING_UP_S = 2.4  # a caller who asks again after waiting this long was not answered
TRANSFER_S = 1.0  # ADK's fixed wait in a transfer, which no agent can avoid
HOLE_S = 0.15  # playback that runs dry for this long is a hole
HOLES_S = 0.5  # and this much of it in one reply is worth a complaint


class Ask(NamedTuple):
    """Something after which the caller waits. `filler` is the agent's own "one moment"."""

    start_s: float
    end_s: float  # infinite if it has not ended, or if the recording cannot tell when it did
    kind: Literal["speech", "text", "filler"]
    turn: Turn | None


class Sound(NamedTuple):
    """A reply as it was heard, or the part of one between two tool calls."""

    start_s: float
    end_s: float
    reply: Reply


@dataclass(frozen=True)
class Symptom:
    """A stretch of the call that went wrong for the caller.

    Attributes:
        kind: A `silence` after `ask`, which `reply` ended or nothing did. Or `reply` had `holes`,
            was left `unfinished`, or was a `repeat` of the one before.
        holes: For each hole, the piece of the speaker's track that follows it.
    """

    kind: Literal["silence", "holes", "unfinished", "repeat"]
    start_s: float
    end_s: float
    reply: Reply | None = None
    ask: Ask | None = None
    holes: tuple[int, ...] = ()


class Gap(NamedTuple):
    """A stretch in which the caller should have heard the agent, for views to mark."""

    kind: Literal["silence", "hole"]
    t_s: float
    end_s: float


def symptoms(call: Conversation) -> list[Symptom]:
    """Every symptom so far, by time."""
    turn_of = {reply: turn for turn in call.user_turns for reply in turn.replies}
    sounds: list[Sound] = []
    found: list[Symptom] = []
    for reply in call.replies:
        parts, holes = _as_heard(call, reply)
        sounds += parts
        if covered_s(spans := hole_spans(call, holes)) >= HOLES_S:
            found.append(Symptom("holes", spans[0][0], spans[-1][1], reply, holes=holes))
    sounds.sort(key=lambda sound: sound.start_s)
    asks = [*_asks(call), *_fillers(sounds, turn_of)]
    asks.sort(key=lambda ask: ask.start_s)
    found += [*_silences(call, asks, sounds), *_unfinished(call), *_repeats(call)]
    return sorted(found, key=lambda symptom: symptom.start_s)


def gaps(call: Conversation) -> list[Gap]:
    """Each silence, and each hole in a reply, that a finding is about."""
    found = symptoms(call)
    silences = [Gap("silence", s.start_s, s.end_s) for s in found if s.kind == "silence"]
    holes = [Gap("hole", *span) for s in found for span in hole_spans(call, s.holes)]
    return sorted([*silences, *holes], key=lambda gap: gap.t_s)


def hole_spans(call: Conversation, holes: tuple[int, ...]) -> list[Span]:
    """When the holes before these pieces of the speaker's track began and ended."""
    return [(float(call.speaker.end_s[at - 1]), float(call.speaker.start_s[at])) for at in holes]


def _as_heard(call: Conversation, reply: Reply) -> tuple[list[Sound], tuple[int, ...]]:
    """A reply's sounds and holes. A pause for a tool is no hole, but a wait like any other."""
    if not reply.audible:
        shown = reply.written and reply.words_s is not None
        return [Sound(reply.words_s or 0.0, reply.output_s or 0.0, reply)] if shown else [], ()
    (start_s, end_s), track = reply.audible, call.speaker
    starts, ends = track.start_s[reply.pieces][1:], track.end_s[reply.pieces][:-1]
    dry = (starts - ends >= HOLE_S) & (ends > start_s) & (starts < end_s)
    sounds, holes = [], []
    for at in (np.flatnonzero(dry) + reply.pieces.start + 1).tolist():
        if any(track.pieces["offset"][at] == offset for offset in reply.offsets_after_calls):
            sounds.append(Sound(start_s, float(track.end_s[at - 1]), reply))
            start_s = float(track.start_s[at])
        else:
            holes.append(at)
    return [*sounds, Sound(start_s, end_s, reply)], tuple(holes)


def _asks(call: Conversation) -> Iterator[Ask]:
    turns, spoken = call.user_turns, [turn for turn in call.user_turns if turn.speech]
    for turn in turns:
        said = turn.input
        if not said.spoken and said.prompt != "keepalive":
            yield Ask(said.t_s, inf if said.end_s is None else said.end_s, "text", turn)
        elif said.spoken and not call.has_media:
            yield Ask(said.t_s, said.end_s or inf, "speech", turn)
        elif said.marked_by == "client" and turn.speech:  # it lasts until the button is let go
            yield Ask(turn.t_s, said.end_s or inf, "speech", turn)
    for (start_s, end_s), sent_s in zip(call.user_speech, call.speech_sent_s, strict=True):
        begun = bisect_left(spoken, end_s, key=lambda turn: turn.speech[0][0])
        own = spoken[begun - 1] if begun and spoken[begun - 1].speech[-1][1] > start_s else None
        # A word that the agent talks on through, such as "mm-hm", asks for nothing.
        if own.input.marked_by != "client" if own else not within(call.agent_speech, end_s):
            yield Ask(min(start_s, sent_s), sent_s, "speech", own)


def _fillers(sounds: list[Sound], turn_of: dict[Reply, Turn]) -> Iterator[Ask]:
    """The sounds after which more is due: the end of the model's thinking, or a tool's answer."""
    for sound, following in zip(sounds, [*sounds[1:], None], strict=False):
        reply, turn = sound.reply, turn_of.get(sound.reply)
        tools = [tool for tool in turn.tools if tool.is_awaited] if turn else []
        pending = any(tool.returned_s > (reply.audio_until_s or sound.end_s) for tool in tools)
        goes_on = following is not None and following.reply is reply
        if goes_on or ((reply.in_progress or pending) and not (turn and turn.interruptions)):
            yield Ask(sound.end_s, sound.end_s, "filler", turn)


def _silences(call: Conversation, asks: list[Ask], sounds: list[Sound]) -> Iterator[Symptom]:
    """Each wait ends when the agent is heard, the caller asks again, or the call ends."""
    silence_s = 0.0 if call.detection.get("disabled") else call.silence_ms / 1000
    unheard_s, after = 0.0, -1  # how long the caller has waited in all since which sound
    for ask, following in zip(asks, [*asks[1:], None], strict=False):
        at = bisect_left(sounds, ask.end_s, key=lambda sound: sound.start_s)
        start_s = max(ask.end_s, sounds[at - 1].end_s if at else 0.0)
        heard_s = sounds[at].start_s if at < len(sounds) else inf
        again_s = following.start_s if following else inf
        end_s = min(heard_s, again_s, call.trace.duration_s)
        waited_s = end_s - start_s - (silence_s if ask.kind == "speech" else 0.0)
        tools = ask.turn.tools if ask.turn else []
        waited_s -= TRANSFER_S * sum(tool.name == TRANSFER for tool in tools)
        if at != after:
            unheard_s, after = 0.0, at
        # After a shorter pause than a cut-off's, the caller is only going on with what they say.
        gave_up = end_s == again_s < heard_s and end_s - start_s >= CUT_OFF_S
        unheard_s += waited_s if gave_up else 0.0
        too_long = waited_s > PATIENCE_S or (gave_up and unheard_s > GIVING_UP_S)
        in_vain = end_s < heard_s and _cannot_come(call, ask, end_s)
        if (
            (too_long or in_vain)
            and start_s <= end_s
            and not (tools and all(t.silent for t in tools))
        ):
            answer = sounds[at].reply if end_s == heard_s else None
            yield Symptom("silence", start_s, end_s, answer, ask)


def _cannot_come(call: Conversation, ask: Ask, end_s: float) -> bool:
    """Whether waiting longer would not have helped: the turn was lost, or ended with nothing."""
    if not (turn := ask.turn) or (ask.kind == "speech" and ask.end_s != turn.asked_s):
        return False
    if turn.end_reason == "complete" and not turn.tools:
        empty = not any(reply.words or reply.offset is not None for reply in turn.replies)
        return empty and call.trace.end is not None and end_s == call.trace.duration_s
    return call.lost_between(turn.input.end_s or turn.input.t_s, end_s) is not None


def _unfinished(call: Conversation) -> Iterator[Symptom]:
    """Replies that stopped with no word from the server that they were complete or interrupted."""
    for reply, following in zip(call.replies, [*call.replies[1:], None], strict=False):
        output_s = reply.output_s or 0.0
        ended = reply.completed_s or reply.interrupted_s
        at_tool = any(c.t_s >= output_s or c.data.get("name") == TRANSFER for c in reply.calls)
        if (reply.audio_until_s or reply.words) and not (ended or at_tool):
            start_s = max(output_s, reply.audible[1] if reply.audible else 0.0)
            end_s = following.t_s if following else call.trace.duration_s
            if following or end_s - start_s > PATIENCE_S or call.lost_between(reply.t_s, end_s):
                yield Symptom("unfinished", start_s, max(start_s, end_s), reply)


def _repeats(call: Conversation) -> Iterator[Symptom]:
    """Replies that say again what the same turn's last one said, with no speech between."""
    starts = [start_s for start_s, _ in call.user_speech]
    for turn in call.user_turns:
        for first, second in pairwise(reply for reply in turn.answers if reply.words):
            words = [re.findall(r"\w+", "".join(r.words).lower()) for r in (first, second)]
            spoke = bisect_left(starts, first.t_s) < bisect_left(starts, second.t_s)
            if (words[0] == words[1] or not call.has_words) and not (spoke or first.interrupted_s):
                yield Symptom("repeat", first.t_s, second.t_s, second)
