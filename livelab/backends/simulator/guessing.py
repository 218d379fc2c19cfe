"""Which tool the user's words name, and arguments for it that fit its schema."""

import re
import textwrap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from livelab.wire import Json, member

TRANSFER = "transfer_to_agent"
_LONGEST_ECHO = 400
_FILLER = {"get", "check", "fetch", "find", "look", "lookup", "up", "current", "the", "a", "to"}
_PLACE = r"\b(?:in|at|to|for|from|about|of|on|called|named)\s"


def brief(text: str) -> str:
    """As much of a text as is worth saying back."""
    return "".join(textwrap.wrap(text[: 2 * _LONGEST_ECHO], _LONGEST_ECHO)[:1])


def named_tool(words: str, schemas: Mapping[str, Any]) -> tuple[str, Json | None] | None:
    """The tool that the words name most fully, with its arguments if it is a transfer."""
    said = _stems(words)
    named: list[tuple[set[str], Any]] = [
        (_stems(name), (name, None)) for name in schemas if name != TRANSFER
    ]
    agents = member(member(schemas.get(TRANSFER), "properties", dict), "agent_name", dict)
    for agent in member(agents, "enum", list):
        stems = _stems(str(agent))
        named.append((stems - {"agent"} or stems, (TRANSFER, {"agent_name": agent})))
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
    """Fills a schema, handing out the texts and numbers of the user's words in order."""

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
        return next(self.texts, None) or brief(self.words)
