"""Takes what was said out of a call, by keeping only what is known to hold no words.

The protocol's fields, and the constants that they may hold, are read from ADK's and genai's types.
So a field that a later version adds is blanked without anyone having to think of it.
"""

import enum
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, cast, get_args, get_origin

from pydantic import BaseModel

from livelab import service
from livelab.journal.records import Manifest, Trace
from livelab.wire import Json, camel

OMITTED = "[omitted]"
# Fields of the manifest that only the lab fills, with its own terms or names from the code.
_MANIFEST_FIELDS = {
    *("format", "versions", "started", "source", "observed", "agent", "model", "backend"),
    *("platform", "clock", "speaker", "added", "untapped", "bypassed", "model_callbacks", "prices"),
    "label",
}
_FORMATS = "pcm|l16|wav|x-wav|webm|ogg|opus|mp3|mpeg|mp4|aac|flac|jpeg|jpg|png|webp|gif|bmp|plain"
_NAME = r"[\w.:/\[\]-]+"  # of an agent, a tool or a model, whose path may be partly [redacted]
# The text that each of these fields may keep.
_PATTERNS = {
    **dict.fromkeys(("by", "cause", "phase", "stream", "why"), r"[a-z-]+"),
    **dict.fromkeys(("author", "agent", "transferToAgent", "tool", "model"), _NAME),
    **dict.fromkeys(("timeLeft", "audioOffset"), r"[\d.]+s"),
    **dict.fromkeys(("languageCode", "languageCodes"), r"[a-z]{2,3}(-[A-Z]{2})?"),
    "mimeType": rf"(audio|image|video|text)/(?i:{_FORMATS})(; ?(rate=\d+|codecs=opus))*",
    "role": "user|model|system",
    "voiceName": "|".join(service.VOICES),
}
_TOOL_HOLDERS = {
    *("tool", "functionDeclarations", "functionCall", "functionCalls"),
    *("functionResponse", "functionResponses"),
}
_WORD = re.compile(r"[^\W_]+")
_CONDITIONS = ("snr_db", "noise", "phone", "echo_db", "delay_ms", "loss")


@dataclass
class _Protocol:
    """The names of the protocol's fields, in camelCase, by what they hold."""

    # These begin with the names that the wire or the journal has and the types lack.
    fields: set[str] = field(default_factory=lambda: {"bytes", "instruction"})
    messages: set[str] = field(default_factory=lambda: {"frame", "config", "overrides"})
    enums: set[str] = field(default_factory=lambda: {"errorCode", "responseModalities"})
    user_data: set[str] = field(default_factory=lambda: {"logprobsResult"})  # token ids spell words
    constants: set[str] = field(default_factory=set)


def _types_in(annotation: Any) -> Iterator[Any]:
    yield get_origin(annotation) or annotation
    for argument in get_args(annotation):
        yield from _types_in(argument)


@cache
def _protocol() -> _Protocol:
    # Imported here, since opening a recording should not wait for ADK to load.
    from google.adk.agents import LiveRequest, RunConfig
    from google.adk.events import Event
    from google.genai import types

    known = _Protocol()
    models: list[type[BaseModel]] = [Event, LiveRequest, RunConfig, types.Tool]
    # Tool is named because the setup's `tools` is typed only as a list.
    models += [types.LiveClientMessage, types.LiveServerMessage, types.GenerateContentConfig]
    for model in models:  # the list grows as nested models are found
        for name, info in model.model_fields.items():
            known.fields.add(key := camel(name))
            kinds = [kind for kind in _types_in(info.annotation) if isinstance(kind, type)]
            nested = [kind for kind in kinds if issubclass(kind, BaseModel)]
            models += [kind for kind in nested if kind not in models]
            if dict in kinds or (Any in kinds and not nested):
                known.user_data.add(key)
            elif nested:
                known.messages.add(key)
            for constants in (kind for kind in kinds if issubclass(kind, enum.Enum)):
                known.enums.add(key)
                known.constants.update(str(member.value) for member in constants)
    return known


def without_words(traces: Sequence[Trace]) -> list[Trace]:
    """The same calls with their timing, settings and shape, but no text or tool data."""
    words = WordFilter()
    return [
        replace(
            trace,
            manifest=words.manifest(trace.manifest),
            records=[replace(r, data=words.record(r.kind, r.data)) for r in trace.records],
        )
        for trace in traces
    ]


class WordFilter:
    """Blanks manifests and records. Names and ids become numbers, so that they still match up."""

    def __init__(self) -> None:
        self._known = _protocol()
        self._numbers: defaultdict[str, dict[str, int]] = defaultdict(dict)
        self._declared_tools: set[str] | None = None  # unknown until a setup is seen

    def manifest(self, manifest: Manifest) -> Manifest:
        """A call's manifest without words. Its records come next."""
        self._declared_tools = None
        given = cast(Json, manifest)
        kept = self.record("manifest", given) | {k: given[k] for k in _MANIFEST_FIELDS}
        kept["omitted"] = sorted({*manifest["omitted"], "words"})
        if manifest["backend"] == "replay":  # its label may go on to name the original call
            kept["label"] = "REPLAYED"
        for key in ("name", "script", "condition"):
            plain = given[key] is None or self._names_settings(given[key], manifest["model"])
            kept[key] = given[key] if plain else self._numbered(key, given[key])
        return cast(Manifest, kept)

    def record(self, kind: str, data: Json) -> Json:
        """A record's data without words. Its outermost keys come from code, so they all stay."""
        return {key: self._keep(value, camel(key), kind) for key, value in data.items()}

    def _keep(self, value: Any, key: str, parent: str) -> Any:
        known = self._known
        if not value:
            return value
        if isinstance(value, list):
            return [self._keep(item, key, parent) for item in value]
        if isinstance(value, dict):
            if key in known.user_data or key not in known.messages:
                return {OMITTED: OMITTED}
            if key == "setup":
                self._declared_tools = self._declared_tools or set()
            fields = (name for name in value if camel(name) in known.fields)
            return {name: self._keep(value[name], camel(name), key) for name in fields}
        if key in known.user_data:
            return OMITTED
        return self._keep_text(value, key, parent) if isinstance(value, str) else value

    def _keep_text(self, text: str, key: str, parent: str) -> str:
        if key in ("id", "ids", "longRunningToolIds"):
            return self._numbered("id", text)
        if key in ("reason", "message") and parent in ("close", "end"):
            return _service_words(text)
        if key == "name" and parent in _TOOL_HOLDERS:
            return self._tool_name(text, is_declaration=parent == "functionDeclarations")
        constant = key in self._known.enums and text.upper() in self._known.constants
        return text if constant or re.fullmatch(_PATTERNS.get(key, ""), text) else OMITTED

    def _tool_name(self, name: str, is_declaration: bool) -> str:
        """A tool's name comes from code and stays, unless the model has made it up."""
        declared = self._declared_tools
        if is_declaration and declared is not None:
            declared.add(name)
        real = re.fullmatch(_NAME, name) and (declared is None or name in declared)
        return name if real else self._numbered("tool", name)

    def _names_settings(self, name: str, model: str) -> bool:
        """Whether a name is only settings and their plain values, as `vary` makes them."""
        values = {"True", "False", "None", "on", "off", model, *service.VOICES}
        for setting in name.split(", "):
            path, _, value = setting.partition("=")
            known = all(camel(p) in self._known.fields or p in _CONDITIONS for p in path.split("."))
            plain = value in values | self._known.constants or re.fullmatch(r"-?[\d.]+", value)
            if not (known and plain) or path == "instruction":
                return name in ("default", "clean")
        return True

    def _numbered(self, group: str, text: str) -> str:
        numbers = self._numbers[group]
        return f"{OMITTED} #{numbers.setdefault(text, len(numbers) + 1)}"


def _service_words(reason: str) -> str:
    """Of a close reason or an error, the service's own fixed words, which findings go by."""
    close = service.explain(reason)
    if reason == close.reason:
        return reason
    if not close.name or not (found := re.search(close.pattern, reason, re.IGNORECASE)):
        return OMITTED
    # A pattern may have a gap that matches anything, such as the name of a refused field.
    fields = [name for name in found.groups("") if camel(name) in _protocol().fields]
    own = set(_WORD.findall(" ".join([close.pattern, close.reason, *fields]).lower()))
    kept = _WORD.sub(lambda word: word[0] if word[0].lower() in own else OMITTED, found[0])
    before, after = reason[: found.start()], reason[found.end() :]
    return " ".join(filter(None, [before and OMITTED, kept, after and OMITTED]))
