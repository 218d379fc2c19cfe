"""`vary`: finds fields by name in the schema, and makes a variant for each set of values."""

import difflib
import enum
import itertools
import math
import typing
import zlib
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from typing import Any

from google.adk.agents.run_config import RunConfig
from google.genai import types
from pydantic import BaseModel, ValidationError

from livelab.errors import InputError
from livelab.journal.secrets import REDACTED
from livelab.variants.variant import Config, Variant, as_variant, plain

MAX_VARIANTS = 1000
# The agent's generation settings that ADK sends in a live setup.
_GENERATION = (
    *("temperature", "top_p", "top_k", "max_output_tokens", "seed"),
    *("media_resolution", "thinking_config", "safety_settings"),
)
_Path = tuple[str, ...]
_secrets: dict[int, int] = {}  # numbered as they are met: a checksum would help to guess one


class _AgentFields(BaseModel, extra="forbid"):
    model: str | None = None
    instruction: str | None = None
    generate_content_config: types.GenerateContentConfig | None = None


def vary(base: Config = None, **fields: Any) -> dict[str, Variant]:
    """Every combination of the given values, over a base config.

    Args:
        base: The config to start from; by default `default_config()`. It is not changed.
        **fields: A list of values (or one value) for any RunConfig field at any depth, by its own
            name, or by a dotted path where the name is ambiguous; or for `model`, `instruction` or
            a generation setting such as `temperature`.

    Example:
        >>> vary(silence_duration_ms=[300, 800], voice_name=["Puck", "Kore"])
    """
    start = as_variant(base)
    paths = [_find(name) for name in fields]
    choices = [_listed(values) for values in fields.values()]
    count = math.prod(map(len, choices))
    if not 0 < count <= MAX_VARIANTS:
        amount = f"over {MAX_VARIANTS}" if count else "no"
        raise InputError(f"These values give {amount} variants; give 1 to {MAX_VARIANTS}.")
    variants: dict[str, Variant] = {}
    for values in itertools.product(*choices):
        labels = zip(fields, map(_label, paths, values, strict=True), strict=True)
        name = ", ".join(map("=".join, labels)) or "default"
        if name in variants:
            name += f" #{len(variants) + 1}"
        variant = start
        for path, value in sorted(zip(paths, values, strict=True), key=lambda pair: len(pair[0])):
            variant = _with(variant, path, value)
        variants[name] = variant
    return variants


def _listed(values: Any) -> list[Any]:
    """One value or many, as a list. Of a vast or endless range, only enough to refuse it."""
    if isinstance(values, str | Mapping | BaseModel) or not isinstance(values, Iterable):
        return [values]
    return list(itertools.islice(values, MAX_VARIANTS + 1))


def _label(path: _Path, value: Any) -> str:
    """A value in a variant's name, which goes into folder names and views as it is.

    Values that differ must differ here too, or merging two `vary()`s would drop one.
    """
    text = " ".join(str(plain(value)).split())
    if isinstance(value, BaseModel) and text in ("{}", "{'sliding_window': {}}"):
        return "on"
    private = path[-1] == "handle" or (path[0] == "http_options" and path[-1] != "timeout")
    if (private and value is not None) or "'handle'" in text or "'headers'" in text:
        return f"{REDACTED} #{_secrets.setdefault(hash(text), len(_secrets) + 1)}"
    if len(text) <= 40:
        return text
    return f"{text[:39]}…{zlib.crc32(ascii(text).encode()) % 2**16:04x}"


def _walk(model: type[BaseModel], above: _Path, seen: tuple[type, ...]) -> Iterator[_Path]:
    for name, info in model.model_fields.items():
        yield (*above, name)
        for kind in typing.get_args(info.annotation) or (info.annotation,):
            if isinstance(kind, type) and issubclass(kind, BaseModel) and kind not in seen:
                yield from _walk(kind, (*above, name), (*seen, kind))


@cache
def _paths() -> list[_Path]:
    generation = _walk(types.GenerateContentConfig, ("generate_content_config",), ())
    agent = [("model",), ("instruction",), *(p for p in generation if p[1] in _GENERATION)]
    return list(dict.fromkeys([*_walk(RunConfig, (), ()), *agent]))


def _find(name: str) -> _Path:
    tail = tuple(name.split("."))
    found = [path for path in _paths() if path[-len(tail) :] == tail]
    if tail in found:
        return tail
    if len(found) == 1:
        return found[0]
    if found:
        options = ", ".join(".".join(path) for path in found)
        raise InputError(f"{name!r} is ambiguous. Use **{{path: values}} with one of: {options}.")
    nearest = difflib.get_close_matches(tail[-1], {path[-1] for path in _paths()}, 1, 0.3)
    if name.startswith("save_live"):  # ADK's own docstring names one that does not exist
        nearest = ["save_live_blob"]
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    raise InputError(f"{name!r} is no field of RunConfig or of the agent's settings.{hint}")


def _with(variant: Variant, path: _Path, value: Any) -> Variant:
    try:
        if path[0] in _AgentFields.model_fields:
            generation = {k: v for k, v in variant.agent.items() if k in _GENERATION}
            settings = types.GenerateContentConfig(**generation)
            changed = _set(_AgentFields(generate_content_config=settings), path, value)
            holder, name = (
                (changed.generate_content_config, path[1]) if path[1:] else (changed, path[0])
            )
            agent = {**variant.agent, name: getattr(holder, name)}
            return Variant(variant.config, agent, variant.added)
        added = tuple(name for name in variant.added if name != path[0])
        return Variant(_set(variant.config, path, value), variant.agent, added)
    except ValidationError as error:
        why = error.errors()[0]["msg"]
        raise InputError(f"{_label(path, value)} is not a value for {path[-1]}: {why}.") from None


def _set(model: Any, path: _Path, value: Any) -> Any:
    """A validated copy of a pydantic model with one nested field set."""
    name, annotation = path[0], type(model).model_fields[path[0]].annotation
    kinds = [k for k in (annotation, *typing.get_args(annotation)) if isinstance(k, type)]
    if path[1:]:
        inner = next(kind for kind in kinds if issubclass(kind, BaseModel))
        value = _set(getattr(model, name) or inner(), path[1:], value)
    else:
        value = _checked(name, annotation, value)
    fields = {key: item for key, item in model if key in model.model_fields_set}
    return type(model)(**{**fields, name: value})


def _checked(name: str, annotation: Any, value: Any) -> Any:
    """Catch what genai lets through: unknown enum names and negative amounts."""
    if isinstance(value, int | float) and value < 0 and name.endswith(("_ms", "_tokens")):
        raise InputError(f"{name} cannot be negative, and {value} is.")
    for kind in (annotation, *typing.get_args(annotation)):
        if typing.get_origin(kind) is list and value is not None:
            items = value if isinstance(value, list | tuple) else [value]
            return [_checked(name, typing.get_args(kind)[0], item) for item in items]
        if isinstance(kind, enum.EnumType) and isinstance(value, str | int | float):
            members: dict[str, Any] = dict(kind.__members__)
            word = value.upper() if isinstance(value, str) else str(value)
            found = [m for key, m in members.items() if key == word or key.endswith(f"_{word}")]
            if len(found) != 1:
                nearest = difflib.get_close_matches(word, members, 1, 0)[0]
                raise InputError(f"{value!r} is not a value for {name}. Did you mean {nearest!r}?")
            return found[0]
    return value
