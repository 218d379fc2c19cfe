"""All that the simulated model knows when it answers, in the protocol's own JSON."""

from dataclasses import dataclass
from typing import Any

from livelab.wire import Json


@dataclass(frozen=True)
class Prompt:
    """A turn of a live call, or a generateContent request.

    Attributes:
        contents: The conversation. Its latest user turn holds the camera's latest frame.
        words: What the user last said.
        results: If tools have just returned, the words that read out their results.
        schema: The JSON schema that the answer must fit, if any.
    """

    instruction: str
    tools: list[Json]
    contents: list[Json]
    words: str
    results: str | None = None
    schema: Json | None = None
    live: bool = True

    @property
    def schemas(self) -> dict[str, Any]:
        """Each function's schema of arguments, by its name."""
        functions = declarations(self.tools).items()
        return {name: d.get("parametersJsonSchema") or d.get("parameters") for name, d in functions}

    def user_parts(self, kind: str) -> list[Any]:
        """The user's parts of one kind, such as `text`, oldest first."""
        turns = (turn for turn in self.contents if turn.get("role") != "model")
        return [part[kind] for turn in turns for part in turn["parts"] if kind in part]


def declarations(tools: list[Json]) -> dict[str, Json]:
    """The functions that a request's tools declare, by name."""
    return {str(d["name"]): d for tool in tools for d in tool.get("functionDeclarations", [])}


def text_of(content: Json) -> str:
    """The text of a Content's parts."""
    return " ".join(part["text"] for part in content.get("parts", []) if part.get("text"))
