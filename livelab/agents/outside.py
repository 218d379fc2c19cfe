"""Finds the parts of an app that would leave this machine from a run that must not."""

from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import urlsplit

from google.adk.agents import BaseAgent, LlmAgent
from google.adk.apps import App
from google.adk.models import BaseLlm
from google.adk.plugins import BasePlugin
from google.adk.workflow import BaseNode
from google.genai import Client

from livelab.agents import tree
from livelab.agents.models import why_not_plain
from livelab.agents.stand_ins import tool_name
from livelab.errors import InputError

_LEAVE_OUT = "Leave it out, or run on Gemini"


def refuse_outside(app: App, root: BaseNode) -> None:
    """Raises for the first such part, by name."""
    for part, remedy in _outside(app, root):
        raise _refusal(part, remedy)


class RefuseUnseen(BasePlugin):
    """Stops an agent that no walk could find, such as one that a function node runs itself."""

    def __init__(self, stays_here: Callable[[BaseLlm], bool]) -> None:
        super().__init__("livelab_loopback")
        self._stays_here = stays_here

    async def before_agent_callback(self, *, agent: BaseAgent, **_: Any) -> None:
        model = agent.canonical_model if isinstance(agent, LlmAgent) else None
        if _is_remote(agent) or (model and not self._stays_here(model)):
            remedy = "Make it a node, a sub-agent or an AgentTool, or give its caller a stand-in"
            raise _refusal(f"Agent {agent.name!r}, which your own code runs,", remedy)


def held_model(part: object) -> str | None:
    """Names the model, client or remote agent of a tool or plugin that no walk reaches, if any."""
    for name, item in getattr(part, "__dict__", {}).items():
        unseen = isinstance(item, BaseNode) and name != tree.slot_of(part)
        inner = [node for node, _ in tree.walk(item)] if unseen else []
        if remote := next(filter(_is_remote, inner), None):
            return f"The remote agent {remote.name!r}"
        if isinstance(item, BaseLlm | Client) or any(isinstance(a, LlmAgent) for a in inner):
            return "The model"
    return None


def _refusal(part: str, remedy: str) -> InputError:
    return InputError(f"{part} would reach outside from a simulated run. {remedy}.")


def _outside(app: App, root: BaseNode) -> Iterator[tuple[str, str]]:
    for node, live in tree.walk(root):
        if isinstance(node, LlmAgent) and (why := why_not_plain(node.canonical_model)):
            stand_in = "Give its node or its AgentTool a stand-in with tools="
            remedy = "Pass model= a Gemini live model" if live else stand_in
            yield f"Agent {node.name!r}, whose model is {why},", remedy
        if _is_remote(node):
            yield f"The remote agent {node.name!r}", _LEAVE_OUT
    for tool in tree.real_tools(root):
        name = tool_name(tool)
        if held := held_model(tool):
            yield f"{held} of tool {name!r}", f"Give it a stand-in: tools={{{name!r}: function}}"
        url = getattr(getattr(tool, "_connection_params", None), "url", None)
        if url and urlsplit(url).hostname not in ("localhost", "127.0.0.1", "::1"):
            yield f"The toolset {name} on {urlsplit(url).hostname}", "Leave it out"
    compaction = app.events_compaction_config
    for part in (*app.plugins, compaction and compaction.summarizer):
        if held := held_model(part):
            yield f"{held} of {tool_name(part)!r}", _LEAVE_OUT


def _is_remote(node: BaseNode) -> bool:
    """Told by name, since these classes need packages that may not be installed."""
    return any(kind.__name__ in ("RemoteA2aAgent", "ManagedAgent") for kind in type(node).__mro__)
