"""The turns and the transcript, measured against the audio."""

from bisect import bisect_left, bisect_right
from itertools import pairwise
from math import inf
from typing import TYPE_CHECKING, Any

import numpy as np

from livelab.analysis.dialogue import Reply
from livelab.analysis.matching import DETECTION_S, EDGE_S, Turn
from livelab.analysis.tokens import TOKEN_COLUMNS, tokens
from livelab.analysis.tracks import FRAME_S, Span, seconds
from livelab.journal.records import Record

if TYPE_CHECKING:
    from livelab.analysis import Analysis

CUT_OFF_S = 2.0  # speech that resumes within this had not finished

TURN_COLUMNS = {
    "t_s": "float64",
    "user": "string",
    "agent": "string",
    "response_ms": "float64",
    "stop_ms": "float64",
    "interrupted": "bool",
    "cut_off": "boolean",
    "pause_ms": "float64",
    "tool_calls": "int64",
    "tool_ms": "float64",
    **TOKEN_COLUMNS,
    "spoken": "bool",
    "prompt": "string",
    "author": "string",
    "answered": "bool",
    "stalled": "bool",
    "speech_end_s": "float64",
    "reply_s": "float64",
    "audible_s": "float64",
    "silent_s": "float64",
    "interrupted_s": "float64",
    "completed_s": "float64",
    "audio_s": "float64",
}
TRANSCRIPT_COLUMNS = {
    "t_s": "float64",
    "speaker": "string",
    "text": "string",
    "interrupted": "bool",
    "author": "string",
    "turn": "Int64",
}


def sounding(analysis: Analysis) -> dict[Reply, tuple[float, Span | None]]:
    """See `Analysis.sounding`."""
    replies, track, (starts, ends) = analysis.dialogue.replies, analysis.speaker, analysis.audible
    # An event's packet may be numbered just before its record.
    edges = np.array([*(reply.seq - 1 for reply in replies), inf])
    yielded = analysis.trace.packets("speaker", "yielded")
    total = np.append(0, np.cumsum(seconds(yielded, "speaker")))
    lengths = np.diff(total[np.searchsorted(yielded["seq"], edges)]).tolist()
    pieces = np.searchsorted(track.pieces["seq"], edges)
    found: dict[Reply, tuple[float, Span | None]] = {}
    for reply, length_s, first, stop in zip(replies, lengths, pieces, pieces[1:], strict=False):
        found[reply] = length_s, None
        if stop > first:
            start_s, end_s = track.start_s[first], track.end_s[stop - 1]
            a, b = ends.searchsorted(start_s + FRAME_S), starts.searchsorted(end_s - FRAME_S)
            if b > a:
                span = float(max(start_s, starts[a])), float(min(end_s, ends[b - 1]))
                found[reply] = length_s, span
    return found


def turn_rows(analysis: Analysis) -> list[dict[str, Any]]:
    """The rows of `Analysis.turns`."""
    tools: dict[int, list[dict[str, Any]]] = {}
    for call in analysis.calls:
        tools.setdefault(call["turn"], []).append(call)
    # A stall by this call's own tool is part of how the agent performs.
    stalls = [r for r in analysis.trace.of("stall") if not r.data.get("tool")]
    rows = []
    for number, turn in enumerate(analysis.matched):
        said, replies, calls = turn.input, turn.replies, tools.get(number, [])
        outputs = [reply for reply in replies if reply.has_output]
        row = {
            "t_s": turn.t_s,
            "user": _text(analysis, said.words),
            "agent": _text(analysis, [" " + "".join(reply.words).strip() for reply in outputs]),
            "tool_calls": len(calls),
            "tool_ms": _tool_ms(calls),
            "spoken": said.spoken,
            "prompt": said.prompt,
            "author": outputs[-1].author if outputs else None,
            "answered": bool(outputs or calls),
            "reply_s": min([r.t_s for r in outputs] + [c["t_s"] for c in calls], default=None),
            "completed_s": replies[-1].completed_s if replies else None,
            "audio_s": sum(analysis.sounding[reply][0] for reply in replies),
            **tokens([usage for reply in replies for usage in reply.usage], analysis.prices),
            **_timing(analysis, turn),
        }
        last_s = max(row[key] or 0.0 for key in ("t_s", "reply_s", "silent_s", "completed_s"))
        later = bisect_right(stalls, turn.t_s, key=lambda stall: stall.t_s)
        row["stalled"] = later < len(stalls) and _began_s(stalls[later]) < last_s
        rows.append(row)
    return rows


def _began_s(stall: Record) -> float:
    return float(stall.t_s - stall.data["seconds"])


def _timing(analysis: Analysis, turn: Turn) -> dict[str, Any]:
    heard = [span for reply in turn.replies if (span := analysis.sounding[reply][1])]
    interrupted_s = next(iter(_interruptions(analysis, turn).values()), None)
    cut_off, pause_ms = _cut_off(turn, heard, interrupted_s)
    return {
        "speech_end_s": turn.speech[-1][1] if turn.speech and not turn.ran_on else None,
        "audible_s": heard[0][0] if heard else None,
        "silent_s": heard[-1][1] if heard else None,
        "interrupted": interrupted_s is not None,
        "interrupted_s": interrupted_s,
        "response_ms": _response_ms(turn, heard),
        "stop_ms": _stop_ms(analysis.user_speech, heard, interrupted_s) if heard else None,
        "cut_off": cut_off,
        "pause_ms": pause_ms,
    }


def _response_ms(turn: Turn, heard: list[Span]) -> float | None:
    asked_s = None if turn.input.spoken else turn.input.end_s
    if turn.speech and not turn.ran_on:
        asked_s = min(turn.speech[-1][1], turn.sent_s)
    # A model that answers in text is heard when its words appear.
    written = [r.words_s for r in turn.replies if r.words_s is not None and r.written]
    if asked_s is None or not (heard or written):
        return None
    return _ms((heard[0][0] if heard else written[0]) - asked_s)


def _cut_off(
    turn: Turn, heard: list[Span], interrupted_s: float | None
) -> tuple[bool | None, float | None]:
    """Whether the turn was ended in a pause, and that pause in ms. None where unknown."""
    said = turn.input
    if not said.spoken or said.marked == "client" or said.order == inf:
        return False, None
    if turn.ran_on:
        return True, None
    if not turn.speech:
        return None, None
    resumed_s = turn.resumed[0] if turn.resumed else inf
    pause_s = resumed_s - turn.speech[-1][1]
    heard_out = bool(heard) and interrupted_s is None and heard[-1][1] <= resumed_s
    return (True, _ms(pause_s)) if pause_s < CUT_OFF_S and not heard_out else (False, None)


def _stop_ms(speech: list[Span], heard: list[Span], interrupted_s: float | None) -> float | None:
    for start_s, end_s in reversed(heard):
        over = speech[bisect_left(speech, (start_s,)) : bisect_left(speech, (end_s,))]
        if interrupted_s is not None:  # only the speech that did it, not an earlier "mm-hm"
            over = [s for s in over if s[0] <= interrupted_s < s[1] + 2 * DETECTION_S][-1:]
        if over:
            return _ms(end_s - over[0][0])
    return None


def _interruptions(analysis: Analysis, turn: Turn) -> dict[Reply, float]:
    """The replies that were interrupted, and when. A server may say so after a turnComplete."""
    found = {}
    for before, reply in pairwise([None, *turn.replies]):
        if reply is None or reply.interrupted_s is None:
            continue
        if before is None or reply.has_output or reply.owed:
            found[reply] = reply.interrupted_s
        elif (span := analysis.sounding[before][1]) and span[1] > reply.interrupted_s - EDGE_S:
            found[before] = reply.interrupted_s
    return found


def transcript_rows(analysis: Analysis) -> list[dict[str, Any]]:
    """The rows of `Analysis.transcript`."""
    rows: list[dict[str, Any]] = []
    numbers: dict[Reply, int] = {}
    cut: dict[Reply, float] = {}
    for number, turn in enumerate(analysis.matched):
        numbers.update(dict.fromkeys(turn.replies, number))
        cut.update(_interruptions(analysis, turn))
        if turn.input.words:
            text, author = _text(analysis, turn.input.words), "lab" if turn.input.prompt else "user"
            row = {"t_s": turn.t_s, "speaker": "user", "text": text, "interrupted": False}
            rows.append(row | {"author": author, "turn": number})
    for reply in analysis.dialogue.replies:
        if reply.words:
            heard = analysis.sounding[reply][1]
            rows.append(
                {
                    "t_s": heard[0] if heard else reply.words_s,
                    "speaker": "agent",
                    "text": _text(analysis, reply.words),
                    "interrupted": reply in cut or reply.interrupted_s is not None,
                    "author": reply.author,
                    "turn": numbers.get(reply),
                }
            )
    return sorted(rows, key=lambda row: row["t_s"])


def _text(analysis: Analysis, words: list[str]) -> str | None:
    return None if "words" in analysis.trace.manifest["omitted"] else "".join(words).strip() or None


def _tool_ms(calls: list[dict[str, Any]]) -> float | None:
    """How long any of the calls was running; parallel calls count once."""
    if not calls or any("started_s" in call and "ended_s" not in call for call in calls):
        return None
    spans = sorted((call["started_s"], call["ended_s"]) for call in calls if "started_s" in call)
    total_s, until_s = 0.0, 0.0
    for start_s, end_s in spans:
        total_s += max(0.0, end_s - max(start_s, until_s))
        until_s = max(until_s, end_s)
    return _ms(total_s) if spans else None


def _ms(duration_s: float) -> float:
    return round(float(duration_s) * 1000, 0)
