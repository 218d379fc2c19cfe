"""RunConfig variants: the default, and products of field values."""

import difflib
import enum
import itertools
import json
import math
import typing
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from google.adk.agents.run_config import RunConfig
from google.genai import types
from pydantic import BaseModel, ValidationError

from livelab.errors import InputError
from livelab.journal import Json
from livelab.journal.secrets import REDACTED

MAX_VARIANTS = 1000
# The agent's generation settings that ADK sends in a live setup.
_GENERATION = (
    *("temperature", "top_p", "top_k", "max_output_tokens", "seed"),
    *("media_resolution", "thinking_config", "safety_settings"),
)
_Path = tuple[str, ...]


class _AgentFields(BaseModel, extra="forbid"):
    model: str | None = None
    instruction: str | None = None
    generate_content_config: types.GenerateContentConfig | None = None


@dataclass(frozen=True)
class Variant:
    """One way to run an agent.

    Attributes:
        config: The RunConfig, which goes to ADK as it is.
        agent: What differs in the agent: `model`, `instruction` or generation settings.
        added: The fields of `config` that the lab put in, and the user did not.
    """

    config: RunConfig
    agent: Mapping[str, Any] = field(default_factory=dict)
    added: tuple[str, ...] = ()

    @property
    def detection(self) -> types.AutomaticActivityDetection:
        """The config's VAD settings, empty if it has none."""
        realtime = self.config.realtime_input_config
        detection = realtime.automatic_activity_detection if realtime else None
        return detection or types.AutomaticActivityDetection()

    @property
    def manual_vad(self) -> bool:
        """Whether the client must signal the start and end of speech."""
        return bool(self.detection.disabled)

    def asked(self) -> tuple[Json, Json]:
        """The config's set fields, and the agent's overrides, as JSON values."""
        dumped = self.config.model_dump(mode="json", exclude_none=True, fallback=repr)
        fields = self.config.model_fields_set
        config = {name: dumped.get(name) for name in RunConfig.model_fields if name in fields}
        return config, {name: _plain(value) for name, value in self.agent.items()}

    def python(self) -> str:
        """Python source for this config, to paste into a server."""
        imports = {"from google.adk.agents import RunConfig"}
        lines = ["run_config = RunConfig("]
        for name, value in self.config:
            if name in self.config.model_fields_set:
                note = "  # added by livelab" if name in self.added else ""
                lines.append(f"    {name}={_source(name, value, imports, 1)},{note}")
        lines.append(")")
        lines += [f"# On the agent: {name}={_plain(value)!r}" for name, value in self.agent.items()]
        return "\n".join([*sorted(imports), "", *lines, ""])


Config = RunConfig | Variant | None


def _plain(value: Any) -> Any:
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json", exclude_none=True)
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return value.value if isinstance(value, enum.Enum) else value


def _source(name: str, value: Any, imports: set[str], depth: int) -> str:
    if name in ("http_options", "handle") and value:
        return "None" if name == "http_options" else repr(REDACTED)  # they hold secrets
    if isinstance(value, list):
        return f"[{', '.join(_source('', item, imports, depth) for item in value)}]"
    if not isinstance(value, BaseModel | enum.Enum):
        return repr(value)
    kind = type(value)
    if getattr(types, kind.__name__, None) is kind:
        imports.add("from google.genai import types")
        called = f"types.{kind.__name__}"
    else:
        imports.add(f"from {kind.__module__} import {kind.__name__}")
        called = kind.__name__
    if isinstance(value, enum.Enum):
        return f"{called}.{value.name}"
    pad = "    " * depth
    arguments = "".join(
        f"\n{pad}    {key}={_source(key, item, imports, depth + 1)},"
        for key, item in value
        if key in value.model_fields_set
    )
    return f"{called}({arguments}\n{pad})" if arguments else f"{called}()"


def default_config() -> RunConfig:
    """ADK's RunConfig plus compression and resumption, so that a first call outlives two minutes.

    Example:
        >>> config = default_config().model_copy(update={"save_live_blob": True})
    """
    return RunConfig(
        context_window_compression=types.ContextWindowCompressionConfig(
            sliding_window=types.SlidingWindow()
        ),
        session_resumption=types.SessionResumptionConfig(),
    )


def read_config(path: Path) -> RunConfig:
    """A RunConfig from a JSON file."""
    try:
        return RunConfig.model_validate(json.loads(path.expanduser().read_bytes()))
    except ValidationError as error:  # its own text would quote values, and so perhaps a key
        problem = error.errors()[0]
        where = ".".join(map(str, problem["loc"]))
        raise InputError(f"{path} is not a RunConfig: {where}: {problem['msg']}.") from None
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read a RunConfig from {path}: {error}") from error


def as_variant(config: Config | Mapping[str, Variant]) -> Variant:
    """What a user passed as a config, as a Variant. A `vary()` that gave only one will do."""
    if isinstance(config, Mapping) and [type(value) for value in config.values()] == [Variant]:
        [config] = config.values()
    if config is None:
        return Variant(default_config(), added=tuple(sorted(default_config().model_fields_set)))
    if isinstance(config, RunConfig):
        return Variant(config)
    if not isinstance(config, Variant):
        raise InputError(
            f"A config must be a RunConfig or one variant, not {type(config).__name__}. "
            "For several, use lab.compare or lab.talk."
        )
    return config


def as_variants(variants: Mapping[str, Config]) -> dict[str, Variant]:
    """What a user passed as variants, by name."""
    if not isinstance(variants, Mapping) or not variants:
        raise InputError("Variants must be vary(...) or a non-empty {name: RunConfig}.")
    return {str(name): as_variant(config) for name, config in variants.items()}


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
    choices = [
        [v] if isinstance(v, str | Mapping | BaseModel) or not isinstance(v, Iterable) else list(v)
        for v in fields.values()
    ]
    count = math.prod(map(len, choices))
    if not 0 < count <= MAX_VARIANTS:
        raise InputError(f"These values give {count} variants; give 1 to {MAX_VARIANTS}.")
    variants: dict[str, Variant] = {}
    for values in itertools.product(*choices):
        labels = [f"{name}={_label(value)}" for name, value in zip(fields, values, strict=True)]
        name = ", ".join(labels) or "default"
        if name in variants:
            name += f" #{len(variants) + 1}"
        variant = start
        for path, value in sorted(zip(paths, values, strict=True), key=lambda pair: len(pair[0])):
            variant = _with(variant, path, value)
        variants[name] = variant
    return variants


def _label(value: Any) -> str:
    text = " ".join(str(_plain(value)).split())
    if isinstance(value, BaseModel) and text in ("{}", "{'sliding_window': {}}"):
        return "on"
    if isinstance(value, types.HttpOptions) or "'handle'" in text or "'headers'" in text:
        return REDACTED
    return text if len(text) <= 40 else text[:39] + "…"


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
        raise InputError(f"{_label(value)} is not a value for {path[-1]}: {why}.") from None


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
        if isinstance(kind, enum.EnumType) and isinstance(value, str):
            members: dict[str, Any] = dict(kind.__members__)
            word = value.upper()
            found = [m for key, m in members.items() if key == word or key.endswith(f"_{word}")]
            if len(found) != 1:
                nearest = difflib.get_close_matches(word, members, 1, 0)[0]
                raise InputError(f"{value!r} is not a value for {name}. Did you mean {nearest!r}?")
            return found[0]
    return value
