"""The rows of the tables `turns` and `transcript`, and the figures that sum a call up."""

from bisect import bisect_right
from collections.abc import Iterable
from math import inf, nan
from statistics import median

from livelab.analysis.clips import false_interruptions, word_error_rate
from livelab.analysis.conversation import Conversation
from livelab.analysis.timing import shares
from livelab.analysis.tokens import TOKEN_COLUMNS, tokens
from livelab.analysis.turns import Turn, to_ms
from livelab.wire import Json

_PARTS = {"server_ms": "server", "tool_wait_ms": "tools", "adk_ms": "adk", "client_ms": "client"}
TURN_COLUMNS = {
    "t_s": "float64",
    "user": "string",
    "agent": "string",
    "response_ms": "float64",
    **dict.fromkeys(_PARTS, "float64"),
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
    "end_reason": "string",
    "stalled": "bool",
    **dict.fromkeys(("speech_end_s", "reply_s", "audible_s", "silent_s"), "float64"),
    **dict.fromkeys(("interrupted_s", "completed_s", "audio_s"), "float64"),
}
TRANSCRIPT_COLUMNS = {
    "t_s": "float64",
    "speaker": "string",
    "text": "string",
    "interrupted": "bool",
    "author": "string",
    "turn": "Int64",
}
_COUNTED = {
    "mic_packets": ("mic", "sent"),
    "camera_frames": ("camera", "sent"),
    "speaker_packets": ("speaker", "received"),
}


def turn_rows(call: Conversation) -> list[Json]:
    """The rows of `turns`."""
    # A stall that this call's own tool caused is part of how the agent performs.
    stalls = [stall for stall in call.trace.of("stall") if not stall.data.get("tool")]
    rows = []
    next_starts = [*(turn.t_s for turn in call.user_turns[1:]), inf]
    for turn, next_s in zip(call.user_turns, next_starts, strict=False):
        lost = "disconnected" if call.lost_between(turn.t_s, next_s) else None
        replies, outputs, audible = turn.replies, turn.outputs, turn.audible
        row: Json = {
            "t_s": turn.t_s,
            "user": _text(call, turn.input.words),
            "agent": _text(call, (" " + "".join(reply.words).strip() for reply in outputs)),
            "response_ms": turn.response_ms,
            **_response_parts(call, turn),
            "stop_ms": turn.stop_ms(call.user_speech),
            "interrupted": turn.interrupted_s is not None,
            "cut_off": turn.cut_off,
            "pause_ms": turn.pause_ms,
            "tool_calls": len(turn.tools),
            "tool_ms": turn.tool_ms,
            **tokens([usage for reply in replies for usage in reply.usage], call.prices),
            "spoken": turn.input.spoken,
            "prompt": turn.input.prompt,
            "author": outputs[-1].agent if outputs else None,
            "answered": bool(turn.answers),
            "end_reason": turn.end_reason or lost,
            "speech_end_s": turn.speech_end_s,
            "reply_s": outputs[0].t_s if outputs else None,
            "audible_s": next((r.audible[0] for r in turn.answers if r.audible), None),
            "silent_s": audible[-1][1] if audible else None,
            "interrupted_s": turn.interrupted_s,
            "completed_s": replies[-1].completed_s if replies and not turn.thinking else None,
            "audio_s": sum(reply.audio_s for reply in replies),
        }
        last_s = max(row[key] or 0.0 for key in ("t_s", "reply_s", "silent_s", "completed_s"))
        later = stalls[bisect_right(stalls, turn.t_s, key=lambda stall: stall.t_s) :][:1]
        row["stalled"] = any(stall.t_s - stall.data["seconds"] < last_s for stall in later)
        rows.append(row)
    return rows


def _response_parts(call: Conversation, turn: Turn) -> Json:
    """`response_ms` by who took it. ADK's share is known only where both its sides were seen."""
    if not (answer := turn.answer) or (asked_s := turn.asked_s) is None:
        return {}
    seconds = shares(call, (asked_s, answer[1]), turn, answer[0])
    known = list(_PARTS)[1:]
    if not (call.tapped and "events" in call.trace.manifest["observed"]):
        known.remove("adk_ms")
    parts = {column: to_ms(seconds[_PARTS[column]]) for column in known}
    return parts | {"server_ms": to_ms(answer[1] - asked_s) - sum(parts.values())}


def transcript_rows(call: Conversation) -> list[Json]:
    """The rows of `transcript`."""
    turns = call.user_turns
    numbers = {reply: number for number, turn in enumerate(turns) for reply in turn.replies}
    interrupted = {reply for turn in turns for reply in turn.interruptions}
    rows: list[Json] = [
        {
            "t_s": turn.t_s,
            "speaker": "user",
            "text": _text(call, turn.input.words),
            "interrupted": False,
            "author": "lab" if turn.input.prompt else "user",
            "turn": number,
        }
        for number, turn in enumerate(turns)
        if turn.input.words
    ]
    rows += [
        {
            "t_s": reply.audible[0] if reply.audible else reply.words_s,
            "speaker": "agent",
            "text": _text(call, reply.words),
            "interrupted": reply in interrupted or reply.interrupted_s is not None,
            "author": reply.agent,
            "turn": numbers.get(reply),
        }
        for reply in call.replies
        if reply.words
    ]
    return sorted(rows, key=lambda row: row["t_s"])


def _text(call: Conversation, words: Iterable[str]) -> str | None:
    return ("".join(words).strip() or None) if call.has_words else None


def summarize(call: Conversation) -> dict[str, float]:
    """The call in figures, NaN where it has nothing to measure. Times are medians over turns."""
    turns = turn_rows(call)
    asked = [turn for turn in turns if not turn["prompt"]]
    timed = [turn for turn in asked if not turn["stalled"]]
    measurable = call.has_media or not any(turn["spoken"] for turn in asked)

    def known(rows: list[Json], column: str) -> list[float]:
        return [row[column] for row in rows if row.get(column) is not None]

    cut_offs = known([turn for turn in timed if turn["spoken"]], "cut_off")
    packets = {name: len(call.trace.packets(*place)) for name, place in _COUNTED.items()}
    false = false_interruptions(call.clips, call.user_turns) if call.clips else 0
    humming = "no transcription" in call.trace.manifest["label"]
    transcribed = call.has_words and "input_audio_transcription" in call.config and not humming
    return {
        "turns": len(asked),
        "response_ms": median(known(timed, "response_ms") or [nan]) if measurable else nan,
        "cut_off_rate": sum(cut_offs) / len(cut_offs) if cut_offs else nan,
        "cut_offs": float(sum(cut_offs)) if measurable else nan,
        "interruptions": max(0, sum(known(asked, "interrupted")) - false),
        "false_interruptions": false if call.clips else nan,
        "wer": word_error_rate(call.clips, call.user_turns) if transcribed else nan,
        "stop_ms": median(known(timed, "stop_ms") or [nan]),
        "unanswered": len(call.unanswered) if measurable else nan,
        "tool_ms": median(known(timed, "tool_ms") or [nan]),
        "stalled_turns": len(asked) - len(timed),
        **{name: float(count) if call.tapped else nan for name, count in packets.items()},
        "tokens": float(sum(known(turns, "total_tokens") or [nan])),
        "cost_usd": sum(known(turns, "cost_usd") or [nan]),
    }
