"""Explore, teach and debug Google ADK live voice and video agents in JupyterLab."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from livelab import samples
    from livelab.backends import Fault, Replay, Simulator, ToolCall
    from livelab.bridge import create_app
    from livelab.errors import LabError
    from livelab.lab import Lab
    from livelab.preflight import check
    from livelab.recorder.runner import record
    from livelab.results import Comparison, Recording, load
    from livelab.results.scanning import scan
    from livelab.script import Script, scripts
    from livelab.session import Session
    from livelab.study.conditions import conditions
    from livelab.variants import Variant, default_config, vary

__all__ = [
    "Comparison",
    "Fault",
    "Lab",
    "LabError",
    "Recording",
    "Replay",
    "Script",
    "Session",
    "Simulator",
    "ToolCall",
    "Variant",
    "check",
    "conditions",
    "create_app",
    "default_config",
    "load",
    "record",
    "samples",
    "scan",
    "scripts",
    "vary",
]

# Names load on first use, so that the command line and a bridge pay only for what they touch.
_HOMES = {
    "bridge": ["create_app"],
    "errors": ["LabError"],
    "lab": ["Lab"],
    "preflight": ["check"],
    "recorder.runner": ["record"],
    "results": ["Comparison", "Recording", "load"],
    "script": ["Script", "scripts"],
    "study.conditions": ["conditions"],
    "results.scanning": ["scan"],
    "session": ["Session"],
    "backends": ["Fault", "Replay", "Simulator", "ToolCall"],
    "variants": ["Variant", "default_config", "vary"],
}


def __getattr__(name: str) -> object:
    if name == "samples":
        return import_module("livelab.samples")
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"livelab.{module}"), name)
    raise AttributeError(f"module 'livelab' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
