"""One way to run an agent, and what users pass for one."""

import enum
import json
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from google.adk.agents.run_config import RunConfig
from google.genai import types
from pydantic import BaseModel, ValidationError

from livelab.arguments import as_path
from livelab.errors import InputError
from livelab.journal.secrets import REDACTED, Secrets
from livelab.wire import Json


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
        return config, {name: plain(value) for name, value in self.agent.items()}

    def __repr__(self) -> str:
        """Shows the fields that were set, without the secrets that headers and handles hold."""
        config, agent = Secrets().scrub(list(self.asked()))
        return f"Variant({config=}, {agent=}, added={self.added})"

    def python(self) -> str:
        """Python source for this config, to paste into a server."""
        imports = {"from google.adk.agents import RunConfig"}
        lines = ["run_config = RunConfig("]
        for name, value in self.config:
            if name in self.config.model_fields_set:
                note = "  # added by livelab" if name in self.added else ""
                lines.append(f"    {name}={_source(name, value, imports, 1)},{note}")
        lines.append(")")
        lines += [f"# On the agent: {name}={plain(value)!r}" for name, value in self.agent.items()]
        return "\n".join([*sorted(imports), "", *lines, ""])


Config = RunConfig | Variant | None


def plain(value: Any) -> Any:
    """A setting as a JSON value."""
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json", exclude_none=True)
    if isinstance(value, list):
        return [plain(item) for item in value]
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
        with warnings.catch_warnings():  # genai only warns of a mistyped name, and sends it
            warnings.filterwarnings("error", ".* is not a valid ", UserWarning)
            return RunConfig.model_validate(json.loads(as_path(path).read_bytes()))
    except ValidationError as error:  # its own text would quote values, and so perhaps a key
        problem = error.errors()[0]
        where = ".".join(map(str, problem["loc"]))
        raise InputError(f"{path} is not a RunConfig: {where}: {problem['msg']}.") from None
    except AttributeError:  # how genai fails on a number there
        raise InputError(f"{path} is not a RunConfig: an enum needs a name, in quotes.") from None
    except (OSError, ValueError, UserWarning) as error:
        raise InputError(f"Cannot read a RunConfig from {path}: {error}") from error


def as_variant(config: Config | Mapping[str, Variant], usual: Variant | None = None) -> Variant:
    """What a user passed as a config, as a Variant. A `vary()` that gave only one will do.

    None stands for `usual`, or else for `default_config()`.
    """
    if isinstance(config, Mapping) and [type(value) for value in config.values()] == [Variant]:
        [config] = config.values()
    if config is None:
        default = default_config()
        return usual or Variant(default, added=tuple(sorted(default.model_fields_set)))
    if isinstance(config, RunConfig):
        return Variant(config)
    if not isinstance(config, Variant):
        raise InputError(
            f"A config must be a RunConfig or one variant, not {type(config).__name__}. "
            "For several, use lab.compare or lab.talk."
        )
    return config


def as_variants(variants: Mapping[str, Config], usual: Variant | None = None) -> dict[str, Variant]:
    """What a user passed as variants, by name."""
    if not isinstance(variants, Mapping) or not variants:
        raise InputError("Variants must be vary(...) or a non-empty {name: RunConfig}.")
    return {str(name): as_variant(config, usual) for name, config in variants.items()}
