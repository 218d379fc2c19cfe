"""Turns what a user calls an agent into an ADK App."""

import importlib
import os
import sys
from pathlib import Path

import dotenv
from google.adk.agents import BaseAgent
from google.adk.apps import App
from google.adk.utils.env_utils import is_env_enabled

from livelab.errors import InputError

AgentSource = BaseAgent | App | str | os.PathLike[str]
_from_dotenv: dict[str, str] = {}


def load_app(agent: AgentSource) -> App:
    """An Agent, an App or an agent folder, as an App."""
    name = None
    loaded: object = agent
    if isinstance(agent, str | os.PathLike):
        folder = Path(agent).expanduser().resolve()
        name, loaded = folder.name, _load_folder(folder)
    if isinstance(loaded, BaseAgent):
        # Runner(agent=...) builds its App unvalidated too, so that any name will do.
        return App.model_construct(name=name or loaded.name, root_agent=loaded, plugins=[])
    if isinstance(loaded, App) and isinstance(loaded.root_agent, BaseAgent):
        return loaded
    kind = type(loaded.root_agent if isinstance(loaded, App) else loaded).__name__
    raise InputError(f"The agent must be an Agent, an App of one, or its folder, not a {kind}.")


def _load_folder(folder: Path) -> object:
    """Import afresh: ADK caches by module name, so that `y/guide` would come back as `x/guide`."""
    from google.adk.cli.utils.agent_loader import AgentLoader

    if not folder.is_dir():
        raise InputError(f"There is no agent folder at {folder}. Give the one that has agent.py.")
    _load_dotenv(folder)

    def take_modules() -> dict[str, object]:
        names = [name for name in sys.modules if name.partition(".")[0] == folder.name]
        return {name: sys.modules.pop(name) for name in names}

    shadowed = take_modules()
    sys.path.insert(0, str(folder.parent))
    importlib.invalidate_caches()
    environment = dict(os.environ)
    try:
        return AgentLoader(str(folder.parent)).load_agent(folder.name)
    except Exception as error:
        raise InputError(f"Cannot load the agent in {folder}: {error}") from error
    finally:
        os.environ.update(environment)  # ADK reads .env too, over variables that a cell has set
        # A folder named like a library must not replace it. Another agent's modules may go.
        if shadowed and not any(hasattr(module, "root_agent") for module in shadowed.values()):
            take_modules()
            sys.modules.update(shadowed)  # type: ignore[arg-type]
            sys.path.remove(str(folder.parent))


def _load_dotenv(folder: Path) -> None:
    """As under `adk web`: the nearest .env counts, and never over a variable that the user set."""
    found = [above / ".env" for above in (folder, *folder.parents) if (above / ".env").is_file()]
    if not found or is_env_enabled("ADK_DISABLE_LOAD_DOTENV"):
        return
    try:
        values = dotenv.dotenv_values(found[0], encoding="utf-8-sig")
    except UnicodeError as error:
        raise InputError(f"{found[0]} is not UTF-8. Save it again as UTF-8.") from error
    for name, value in values.items():
        if value is not None and os.environ.get(name) in (None, _from_dotenv.get(name)):
            os.environ[name] = _from_dotenv[name] = value
