"""Turns what a user calls an agent into an ADK App."""

import importlib
import os
import sys
from pathlib import Path
from types import ModuleType
from typing import cast

import dotenv
from google.adk.agents import BaseAgent
from google.adk.apps import App
from google.adk.utils.env_utils import is_env_enabled
from google.adk.workflow import BaseNode, Workflow

from livelab.agents import tree
from livelab.arguments import PathLike
from livelab.errors import InputError

AgentSource = BaseNode | App | PathLike
_from_dotenv: dict[str, str] = {}
_owners: dict[str, Folder] = {}  # of the top-level modules that folders have brought in


def as_app(loaded: object, name: str | None = None) -> App:
    """An Agent, a Workflow or an App, as an App."""
    if isinstance(loaded, BaseNode):
        # Runner(agent=...) builds its App unvalidated too, so that any name will do.
        return App.model_construct(name=name or loaded.name, root_agent=loaded, plugins=[])
    if isinstance(loaded, App) and isinstance(loaded.root_agent, BaseNode):
        return loaded
    kind = type(loaded.root_agent if isinstance(loaded, App) else loaded).__name__
    raise InputError(f"The agent must be an Agent, a Workflow, an App or a folder, not a {kind}.")


class Folder:
    """An agent folder, imported afresh with the modules beside it that it imports.

    Python keeps one module of a name, so `y/guide` would come back as `x/guide`. Folders therefore
    take turns: each puts its own modules back before it runs.
    """

    def __init__(self, path: Path) -> None:
        if not path.is_dir():
            raise InputError(f"There is no agent folder at {path}. Give the one that has agent.py.")
        _load_dotenv(path)
        self.path = path
        self._set_aside: dict[str, dict[str, ModuleType]] = {}
        for name in [name for name in _owners if self._has(name)]:
            _evict(name)
        shadowed = _take(path.name)
        known, environment = set(sys.modules), dict(os.environ)
        sys.path.insert(0, str(path.parent))
        importlib.invalidate_caches()
        try:
            loaded = _load(path)
        except Exception as error:
            raise InputError(f"Cannot load the agent in {path}: {error}") from error
        finally:
            os.environ.update(environment)  # ADK reads .env too, over variables that a cell has set
            for name in filter(self._has, sys.modules.keys() - known):
                file = getattr(sys.modules[name], "__file__", None)  # a namespace has none
                if not file or file.startswith(str(path.parent / name)):
                    _owners[name] = self
            # A folder named like a library must not replace it. Another agent's modules may go.
            if shadowed and not any(hasattr(module, "root_agent") for module in shadowed.values()):
                _take(path.name)
                _owners.pop(path.name, None)
                sys.modules.update(shadowed)
                sys.path.remove(str(path.parent))
        self.app = as_app(loaded, path.name)

    def take_turn(self) -> None:
        """Make its modules the ones that an import inside a function finds."""
        for name in list(self._set_aside):
            _evict(name)
            sys.modules.update(self._set_aside.pop(name))
            _owners[name] = self

    def _has(self, name: str) -> bool:
        beside = self.path.parent / name
        installed = self.path.parent.name in ("site-packages", "dist-packages")
        own = "." not in name and (Path(f"{beside}.py").is_file() or any(beside.glob("*.py")))
        return name == self.path.name or (own and not installed)


def _load(path: Path) -> object:
    """What ADK's loader finds, or else the one root that the folder's module has by any name."""
    from google.adk.cli.utils.agent_loader import AgentLoader

    try:
        return AgentLoader(str(path.parent)).load_agent(path.name)
    except ValueError as error:
        if not str(error).startswith("No root_agent found"):
            raise
    modules = [sys.modules.get(name) for name in (path.name, f"{path.name}.agent")]
    found = {
        id(value): (name, value)
        for module in filter(None, modules)
        for name, value in vars(module).items()
        if isinstance(value, BaseAgent | Workflow | App)
    }.values()
    # A graph holds copies of its agents, so parts are known by their names.
    parts = {part.name for _, value in found for part in _parts_of(value)}
    roots = {name: v for name, v in found if isinstance(v, App) or v.name not in parts}
    if len(roots) != 1:
        has = f"several roots: {', '.join(roots)}" if roots else "no Agent, Workflow or App"
        raise InputError(f"its agent.py has {has}. Name the one to run root_agent.")
    return roots.popitem()[1]


def _parts_of(whole: BaseNode | App) -> list[BaseNode]:
    nodes = [node for node, _ in tree.walk(cast(BaseNode, as_app(whole).root_agent))]
    return nodes if isinstance(whole, App) else nodes[1:]


def _take(package: str) -> dict[str, ModuleType]:
    names = [name for name in list(sys.modules) if name.partition(".")[0] == package]
    return {name: sys.modules.pop(name) for name in names}


def _evict(package: str) -> None:
    modules = _take(package)
    if owner := _owners.pop(package, None):
        owner._set_aside[package] = modules


def _load_dotenv(folder: Path) -> None:
    """As under `adk web`: the nearest .env counts, and never over a variable that the user set."""
    found = [above / ".env" for above in (folder, *folder.parents) if (above / ".env").is_file()]
    if not found or is_env_enabled("ADK_DISABLE_LOAD_DOTENV"):
        return
    try:
        values = dotenv.dotenv_values(found[0], encoding="utf-8-sig")
        for name, value in values.items():
            if value is not None and os.environ.get(name) in (None, _from_dotenv.get(name)):
                os.environ[name] = _from_dotenv[name] = value
    except ValueError as error:
        raise InputError(f"{found[0]} is not UTF-8. Save it again as UTF-8.") from error
