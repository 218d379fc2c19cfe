"""What the simulated model says or calls. It matches words, and understands none."""

import inspect
import json
import re
import textwrap
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from livelab.errors import InputError
from livelab.simulator.faults import Hangup
from livelab.wire import member

TRANSFER = "transfer_to_agent"
TRIGGER = "."  # what ADK sends to make a model speak after it has been given history

_FILLER = {"get", "check", "fetch", "find", "look", "lookup", "up", "current", "the", "a", "to"}
_PLACE = r"\b(?:in|at|to|for|from|about|of|on|called|named)\s"
_LONGEST_ECHO = 400


@dataclass(frozen=True)
class ToolCall:
    """An answer that calls a tool.

    Attributes:
        name: The tool. It needs a stand-in or a place in `call_tools`, like any other call.
        args: Its arguments. By default they are guessed from the words, to fit its schema.
        then: What to say once it has returned. By default its result is read out.
    """

    name: str
    args: Mapping[str, Any] | None = None
    then: str | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        try:
            json.dumps(dict(self.args or {}))
            (self.name + (self.then or "")).encode()
        except (TypeError, ValueError) as error:
            raise InputError(f"{self!r} cannot be sent. Use text, and JSON values.") from error


Answer = str | ToolCall
Replies = Mapping[str, Answer] | Callable[[str, bytes | None], Answer | None]


def checked_replies(replies: Replies | None) -> Replies:
    """Refuses now what would otherwise fail in the middle of a call."""
    if callable(replies) and not inspect.iscoroutinefunction(replies):
        return replies
    if not isinstance(replies, Mapping | None):
        raise InputError(
            f"replies={replies!r} is not usable. Give {{pattern: answer}}, or a plain function "
            "of (words, frame)."
        )
    for pattern, answer in (replies or {}).items():
        try:
            re.search(pattern, "", re.IGNORECASE)
        except (re.error, TypeError, ValueError) as error:
            raise InputError(f"The reply pattern {pattern!r} is not usable: {error}.") from error
        if not isinstance(answer, Answer):
            raise InputError(
                f"The reply to {pattern!r} is {answer!r}. Give text, a ToolCall, or '' for silence."
            )
    return dict(replies or {})


def scripted(replies: Replies, words: str, frame: bytes | None) -> Answer | None:
    """The user's own answer to these words, if there is one."""
    if not callable(replies):
        return next((a for p, a in replies.items() if re.search(p, words, re.IGNORECASE)), None)
    try:
        answer = replies(words, frame)
    except BaseException as error:  # a future cannot carry StopIteration, nor a loop SystemExit
        raise Hangup(1008, f"The simulator's replies function raised {error!r}") from error
    if not isinstance(answer, Answer | None):
        raise Hangup(1008, f"A replies function must give text, a ToolCall or None, not {answer!r}")
    return answer


def small_talk(words: str, first_words: str | None, searches: bool) -> str:
    """The default reply. Recalling `first_words` shows what the context still holds."""
    if words in ("", TRIGGER):
        return "Hello. How can I help?"
    if re.search(r"\bwhat did i (first )?say\b", words, re.IGNORECASE):
        return f"You first said: {_brief(first_words)}" if first_words else "I do not remember."
    notice = "Nothing is searched in the simulator. " if searches else ""
    return f"{notice}You said: {_brief(words)}"


def read_out(tool: str, response: object) -> str:
    """The default reply to a tool's result."""
    plain = re.sub(r'[]["{}]', "", json.dumps(response, ensure_ascii=False))
    return f"{tool} returned: {_brief(plain) or 'nothing'}"


def _brief(text: str) -> str:
    lines = textwrap.wrap(text[: 2 * _LONGEST_ECHO], _LONGEST_ECHO)
    return lines[0] if lines else ""


def named_tool(words: str, schemas: Mapping[str, Any]) -> ToolCall | None:
    """The call that the words name most fully: "the weather" names `get_weather`."""
    said = _stems(words)
    named = [(_stems(name), ToolCall(name)) for name in schemas if name != TRANSFER]
    agents = member(member(schemas.get(TRANSFER), "properties", dict), "agent_name", dict)
    for agent in member(agents, "enum", list):
        stems = _stems(str(agent))
        named.append((stems - {"agent"} or stems, ToolCall(TRANSFER, {"agent_name": agent})))
    best, most = None, 0
    for stems, call in named:
        needed = stems - _FILLER or stems
        if needed <= said and len(stems & said) > most:
            best, most = call, len(stems & said)
    return best


def _stems(text: str) -> set[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).lower()
    return {word.removesuffix("s") for word in re.findall(r"[^\W_]+", spaced)}


def arguments(schema: Any, words: str) -> dict[str, Any]:
    """Arguments that fit a tool's schema, taken from the words where they offer any."""
    places = re.findall(rf"{_PLACE}((?:(?!\s{_PLACE})[^,;!?])+)", words[:_LONGEST_ECHO], re.I)
    texts = [re.split(r"\.(?:\s|$)", place)[0].strip() for place in places]
    wanted = len(member(schema, "required", list))
    numbers = (float(number) for number in re.findall(r"-?\d{1,15}(?:\.\d+)?", words))
    value = _Guess(schema, words, iter(texts[-wanted:]), numbers).value(schema, depth=0)
    return value if isinstance(value, dict) else {}


@dataclass
class _Guess:
    root: Any
    words: str
    texts: Iterator[str]
    numbers: Iterator[float]

    def value(self, schema: Any, depth: int) -> Any:
        if not isinstance(schema, dict) or depth > 6:
            return None
        if reference := member(schema, "$ref", str):
            target = member(self.root, "$defs", dict).get(reference.rpartition("/")[2])
            return self.value(target, depth + 1)
        if choices := member(schema, "anyOf", list) or member(schema, "any_of", list):
            return self.value(choices[0], depth + 1)
        if choices := member(schema, "enum", list):
            return next((c for c in choices if _stems(str(c)) <= _stems(self.words)), choices[0])
        if "const" in schema:
            return schema["const"]
        match member(schema, "type", str).lower():
            case "object":
                fields = member(schema, "properties", dict)
                required = [name for name in fields if name in member(schema, "required", list)]
                return {name: self.value(fields[name], depth + 1) for name in required}
            case "array":
                return [self.value(schema.get("items", {}), depth + 1)]
            case "boolean":
                return False
            case "integer" | "number" as kind:
                number = next(self.numbers, 1.0)
                for bound, nearest in (("minimum", max), ("maximum", min)):
                    if isinstance(limit := schema.get(bound), int | float) and abs(limit) < 1e15:
                        number = nearest(number, limit)
                return round(number) if kind == "integer" else number
        return next(self.texts, None) or _brief(self.words)
