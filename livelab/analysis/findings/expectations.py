"""Checks what a script expected of each reply against what came."""

import json
import re
from collections.abc import Iterator
from typing import Any

from livelab.analysis.conversation import Conversation
from livelab.analysis.findings.rule import Finding, Found, Rule, require
from livelab.journal.records import Record
from livelab.wire import Json, member
from livelab.wording import clip

_FIX = "Correct the agent, or the script's expect(...) if the new behaviour is right."
_SAME_MOMENT_S = 1e-5  # records' times are rounded


def expectation_failed(call: Conversation) -> Found:
    since_s = 0.0  # when the latest input began
    for record in call.trace.of("clip", "queued", "expect"):
        if record.kind == "clip" or (record.kind == "queued" and "content" in record.data):
            since_s = record.t_s - _SAME_MOMENT_S
        if record.kind != "expect":
            continue
        if not call.has_words and record.data.keys() & {"says", "args", "state"}:
            require(call, "words")
        if record.data.get("unreached"):
            wanted = _shown({k: v for k, v in record.data.items() if k != "unreached"})
            message = f"The call ended before the turn of which the script expected {wanted}."
            yield Finding("error", record.t_s, message, _FIX)
            continue
        turns = [turn for turn in call.user_turns if turn.t_s < record.t_s - _SAME_MOMENT_S]
        where = f"Turn {len(turns) - 1}" if turns else "Before any turn"
        if turns and call.has_words and (words := "".join(turns[-1].input.words).strip()):
            where += f" ({_shown(words)})"
        for wanted, came in _misses(call, record, since_s):
            t_s = turns[-1].t_s if turns else record.t_s
            yield Finding("error", t_s, f"{where}: expected {wanted}, and got {came}.", _FIX)


def _misses(call: Conversation, record: Record, since_s: float) -> Iterator[tuple[str, str]]:
    """What was expected and what came, for each part of one expectation that was not met."""

    def meanwhile(t_s: float | None) -> bool:
        return t_s is not None and since_s <= t_s <= record.t_s + _SAME_MOMENT_S

    wanted = record.data
    replies = [reply for reply in call.replies if reply.has_output and meanwhile(reply.t_s)]
    if "tool" in wanted:
        name, args = wanted["tool"], wanted.get("args", {})
        tools = [tool for tool in call.tool_runs if meanwhile(tool.t_s)]
        if not any(tool.name == name and _holds(tool.args or {}, args) for tool in tools):
            came = ", ".join(f"{tool.name}({_shown(tool.args or {})})" for tool in tools)
            yield f"a call of {name}({_shown(args) if args else '…'})", came or "no tool call"
    if "says" in wanted:
        said = " ".join("".join(reply.words).strip() for reply in replies).strip()
        if not (said and re.search(wanted["says"], said, re.IGNORECASE)):
            silence = "a reply with no transcript" if replies else "no reply"
            yield f'words that match "{wanted["says"]}"', _shown(said) if said else silence
    if "agent" in wanted and (not replies or replies[-1].agent != wanted["agent"]):
        came = f"one from {replies[-1].agent}" if replies else "no reply"
        yield f"a reply from {wanted['agent']}", came
    if "state" in wanted and not _holds(state := _state(call, record), wanted["state"]):
        shown = {key: state[key] for key in wanted["state"] if key in state}
        yield f"the state {_shown(wanted['state'])}", _shown(shown) if shown else "no such keys"
    if "within_ms" in wanted:
        require(call, "mic")
        times_ms = [turn.response_ms for turn in call.user_turns if meanwhile(turn.asked_s)]
        took_ms = times_ms[-1] if times_ms else None
        if took_ms is None or took_ms > wanted["within_ms"]:
            came = "none" if took_ms is None else f"one after {took_ms:,.0f} ms"
            yield f"a reply within {wanted['within_ms']:,.0f} ms", came
    if "interrupted" in wanted:
        happened = any(meanwhile(message.t_s) for message in call.of("interrupted"))
        if happened != wanted["interrupted"]:
            yield ("no interruption", "one") if happened else ("an interruption", "none")


def _state(call: Conversation, record: Record) -> Json:
    """The session's state when this was recorded: its start, and each change since."""
    state = dict(record.data.get("state_at_start", {}))
    for earlier in call.trace.of("queued", "event"):
        if earlier.seq < record.seq:
            state |= member(earlier.data.get("actions", earlier.data), "stateDelta", dict)
    return state


def _holds(whole: Any, part: Any) -> bool:
    """Whether a value has all that `part` has. Only dicts may have more, at any depth."""
    if isinstance(whole, dict) and isinstance(part, dict):
        return all(key in whole and _holds(whole[key], value) for key, value in part.items())
    return bool(whole == part)


def _shown(value: Any) -> str:
    return clip(json.dumps(value, ensure_ascii=False), 300)


RULES = [Rule("expectation-failed", expectation_failed)]
