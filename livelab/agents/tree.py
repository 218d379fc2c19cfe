"""Copies an agent tree for a variant: its overrides, its stand-in tools, its models."""

import copy
import inspect
from collections.abc import Callable, Collection, Iterator, Mapping
from itertools import chain
from typing import Any
from urllib.parse import urlsplit

from google.adk.agents import BaseAgent, LlmAgent
from google.adk.apps import App
from google.adk.models import BaseLlm
from google.adk.tools.agent_tool import AgentTool
from google.adk.tools.base_tool import BaseTool
from google.adk.tools.base_toolset import BaseToolset
from google.adk.tools.function_tool import FunctionTool
from google.genai import Client, types

from livelab.agents.models import renamed, why_not_plain
from livelab.errors import InputError

StandIns = Mapping[str, Callable[..., Any]]


def agents(root: BaseAgent) -> Iterator[BaseAgent]:
    """An agent and all below it."""
    yield root
    for child in root.sub_agents:
        yield from agents(child)


def llm_agents(root: BaseAgent) -> list[LlmAgent]:
    """The agents of a tree that have a model."""
    return [agent for agent in agents(root) if isinstance(agent, LlmAgent)]


def inner_agents(root: BaseAgent) -> list[BaseAgent]:
    """The agents inside a tree's AgentTools, at any depth. They run as text agents, never live."""
    inner: list[BaseAgent] = []
    for agent in chain(agents(root), inner):
        for tool in filter(_wraps_agent, getattr(agent, "tools", ())):
            if not any(tool.agent is known for known in inner):
                inner += agents(tool.agent)
    return inner


def _wraps_agent(tool: object) -> bool:
    return type(tool) is AgentTool and isinstance(tool.agent, BaseAgent)


def _all_tools(root: BaseAgent) -> list[Any]:
    everyone = (*agents(root), *inner_agents(root))
    return [tool for agent in everyone if isinstance(agent, LlmAgent) for tool in agent.tools]


def tool_name(tool: object) -> str:
    """The name that a model calls a tool by; for a toolset, its class."""
    return str(getattr(tool, "name", None) or getattr(tool, "__name__", type(tool).__name__))


def real_tools(root: BaseAgent) -> list[Any]:
    """The tools and toolsets in a tree that nothing stands in for."""
    tools = _all_tools(root)
    return [t.real if isinstance(t, _Toolset) else t for t in tools if not isinstance(t, _StandIn)]


def bypassed(root: BaseAgent) -> list[str]:
    """The agents whose own `_run_async_impl` live mode will never call."""

    def depth(agent: BaseAgent, method: str) -> int:
        return next(n for n, kind in enumerate(type(agent).__mro__) if method in vars(kind))

    return [
        agent.name
        for agent in agents(root)
        if depth(agent, "_run_async_impl") < depth(agent, "_run_live_impl")
    ]


def prepared(root: BaseAgent, overrides: Mapping[str, Any], stand_ins: StandIns) -> BaseAgent:
    """A copy of the tree, in which each agent holds its live model as an object."""
    clone, inner_copies = root.clone(), dict[int, BaseAgent]()
    generation = {k: v for k, v in overrides.items() if k not in ("model", "instruction")}
    for number, agent in enumerate(llm_agents(clone)):
        name = overrides.get("model")
        if name and getattr(agent, "mode", None) != "single_turn":  # those are not live
            model = agent.model if isinstance(agent.model, BaseLlm) else None
            agent.model = renamed(model, name)
        try:
            agent.model = agent.canonical_live_model
        except ValueError as error:
            raise InputError(f"ADK has no model for agent {agent.name!r}: {error}") from error
        if number == 0 and overrides.get("instruction") is not None:
            agent.instruction = overrides["instruction"]
        if generation:
            settings = agent.generate_content_config or types.GenerateContentConfig()
            agent.generate_content_config = settings.model_copy(update=generation)
        agent.tools = [_copied(tool, stand_ins, inner_copies) for tool in agent.tools]
    return clone


def _copied(tool: Any, stand_ins: StandIns, copies: dict[int, BaseAgent]) -> Any:
    """A tool's stand-in, or an AgentTool around a copy of its agent, or the tool as it is."""
    tool = _swap(tool, stand_ins) if stand_ins else tool
    if not _wraps_agent(tool):
        return tool
    original, tool = tool.agent, copy.copy(tool)
    if id(original) not in copies:
        clone = copies[id(original)] = original.clone()
        for source, agent in zip(llm_agents(original), llm_agents(clone), strict=True):
            agent.model = source.canonical_model
            agent.tools = [_copied(inner, stand_ins, copies) for inner in agent.tools]
    tool.agent = copies[id(original)]
    return tool


async def check_tool_names(root: BaseAgent, option: str, given: Collection[str]) -> None:
    """Refuse a name that is no tool's, since after a typo the wrong thing would run."""
    tools = _all_tools(root)
    names = {tool_name(tool) for tool in tools if not isinstance(tool, BaseToolset)}
    for toolset in tools:
        if isinstance(toolset, BaseToolset) and set(given) - names:
            names |= {tool.name for tool in await toolset.get_tools_with_prefix()}
    if unknown := sorted(set(given) - names):
        raise InputError(
            f"{option}= names {unknown[0]!r}, but the agent's tools are: "
            f"{', '.join(sorted(names)) or 'none'}."
        )


def refuse_outside(app: App, root: BaseAgent) -> None:
    """Raise for a part of the app that would leave this machine from a simulated run."""
    for part, remedy in _outside(app, root):
        raise InputError(f"{part} would reach outside from a simulated run. {remedy}.")


def _outside(app: App, root: BaseAgent) -> Iterator[tuple[str, str]]:
    live = [(agent, "Pass model= a Gemini live model") for agent in agents(root)]
    inner = [(agent, "Give its AgentTool a stand-in with tools=") for agent in inner_agents(root)]
    for agent, remedy in live + inner:
        if isinstance(agent, LlmAgent) and (why := why_not_plain(agent.canonical_live_model)):
            yield f"Agent {agent.name!r}, whose model is {why},", remedy
        if _is_remote(agent):
            yield f"The remote agent {agent.name!r}", "Leave it out, or run on Gemini"
    for tool in real_tools(root):
        name = tool_name(tool)
        if not _wraps_agent(tool) and (held := held_model(tool)):
            yield f"{held} of tool {name!r}", f"Give it a stand-in: tools={{{name!r}: function}}"
        url = getattr(getattr(tool, "_connection_params", None), "url", None)
        if url and urlsplit(url).hostname not in ("localhost", "127.0.0.1", "::1"):
            yield f"The toolset {name} on {urlsplit(url).hostname}", "Leave it out"
    compaction = app.events_compaction_config
    for part in (*app.plugins, compaction and compaction.summarizer):
        if held := held_model(part):
            yield f"{held} of {tool_name(part)!r}", "Leave it out, or run on Gemini"


def _is_remote(agent: BaseAgent) -> bool:
    """Told by name, since these classes need packages that may not be installed."""
    return any(kind.__name__ in ("RemoteA2aAgent", "ManagedAgent") for kind in type(agent).__mro__)


def held_model(part: object) -> str | None:
    """Names the model, client or remote agent that a tool or plugin has of its own, if any."""
    for item in getattr(part, "__dict__", {}).values():
        inner = list(agents(item)) if isinstance(item, BaseAgent) else []
        if remote := next(filter(_is_remote, inner), None):
            return f"The remote agent {remote.name!r}"
        if isinstance(item, BaseLlm | Client) or any(isinstance(a, LlmAgent) for a in inner):
            return "The model"
    return None


def _swap(tool: Any, stand_ins: StandIns) -> Any:
    if isinstance(tool, BaseToolset):
        return _Toolset(tool, stand_ins)
    if tool_name(tool) not in stand_ins:
        return tool
    real = tool if isinstance(tool, BaseTool) else FunctionTool(tool)
    return _StandIn(real, stand_ins[real.name])


class _StandIn(FunctionTool):
    """Declared as the real tool is, so that the model sees no difference."""

    def __init__(self, real: BaseTool, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._real = real
        for field in ("name", "description", "is_long_running", "behavior", "response_scheduling"):
            setattr(self, field, getattr(real, field))

    def _get_declaration(self) -> types.FunctionDeclaration | None:
        return self._real._get_declaration()

    def _prepare_invocation_args(self, args: dict[str, Any], tool_context: Any) -> dict[str, Any]:
        kinds = {parameter.kind for parameter in inspect.signature(self.func).parameters.values()}
        rest = args if inspect.Parameter.VAR_KEYWORD in kinds else {}
        return {**rest, **super()._prepare_invocation_args(args, tool_context)}


class _Toolset(BaseToolset):
    def __init__(self, real: BaseToolset, stand_ins: StandIns) -> None:
        super().__init__(disable_invocation_cache=True)
        self.real, self._stand_ins = real, stand_ins

    async def get_tools(self, readonly_context: Any = None) -> list[BaseTool]:
        tools = await self.real.get_tools_with_prefix(readonly_context)
        return [_swap(tool, self._stand_ins) for tool in tools]

    async def process_llm_request(self, **arguments: Any) -> None:
        await self.real.process_llm_request(**arguments)

    def get_auth_config(self) -> Any:
        return self.real.get_auth_config()

    async def close(self) -> None:
        await self.real.close()
