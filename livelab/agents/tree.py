"""Walks an agent's tree or a Workflow's graph, and the agents and graphs inside their tools."""

from collections.abc import Collection, Iterator
from typing import Any

from google.adk.agents import BaseAgent, LlmAgent
from google.adk.agents.llm.task._finish_task_tool import FinishTaskTool
from google.adk.tools.agent_tool import AgentTool
from google.adk.tools.base_toolset import BaseToolset
from google.adk.workflow import START, BaseNode, Workflow

from livelab.agents.stand_ins import StandIn, StandInToolset, tool_name
from livelab.errors import InputError


def walk(root: BaseNode) -> Iterator[tuple[BaseNode, bool]]:
    """Each agent or node once, from the root down, and whether it runs live or as a text agent."""
    seen: set[int] = set()

    def visit(node: BaseNode, live: bool) -> Iterator[tuple[BaseNode, bool]]:
        if id(node) not in seen:
            seen.add(id(node))
            yield node, live
            for child, may_be_live in _children(node):
                yield from visit(child, live and may_be_live)

    return visit(root, True)


def _children(node: BaseNode) -> Iterator[tuple[BaseNode, bool]]:
    for agent in getattr(node, "sub_agents", ()):
        yield agent, getattr(agent, "mode", None) != "single_turn"
    if isinstance(node, Workflow) and node.graph:
        for child in node.graph.nodes:
            # Of the agents in a graph, only an LlmAgent that holds a conversation goes live.
            talks = isinstance(child, LlmAgent) and child.mode in ("task", "chat")
            if child.name != START.name:
                yield child, talks or not isinstance(child, BaseAgent)
    for holder in (node, *tools_of(node)):
        if slot := slot_of(holder):
            yield getattr(holder, slot), slot == "node"


def slot_of(holder: object) -> str | None:
    """The attribute in which a tool or a parallel worker holds an agent or a node, if it does."""
    slots = ("agent",) if isinstance(holder, AgentTool) else ("node", "_node")
    return next((s for s in slots if isinstance(getattr(holder, s, None), BaseNode)), None)


def tools_of(node: BaseNode) -> list[Any]:
    """An agent's tools and toolsets, or the one tool of a graph's node that is a tool."""
    if isinstance(node, LlmAgent):
        return node.tools
    return [node.tool] if hasattr(node, "tool") and not isinstance(node, BaseAgent) else []


def llm_agents(root: BaseNode, *, live: bool) -> list[LlmAgent]:
    """The agents that have a model: those that run live, or else the text agents."""
    return [node for node, is_live in walk(root) if isinstance(node, LlmAgent) and is_live == live]


def real_tools(root: BaseNode) -> list[Any]:
    """The tools and toolsets that nothing stands in for, but for ADK's own that ends a task."""
    tools = [tool for node, _ in walk(root) for tool in tools_of(node)]
    real = [tool for tool in tools if not isinstance(tool, StandIn | FinishTaskTool)]
    return [tool.real if isinstance(tool, StandInToolset) else tool for tool in real]


def harmless_tools(root: BaseNode) -> set[str]:
    """The names that only stand-ins have, or ADK's own tool that ends a task."""
    names = {tool_name(tool) for node, _ in walk(root) for tool in tools_of(node)}
    return names - {tool_name(tool) for tool in real_tools(root)}


def bypassed(root: BaseNode) -> list[str]:
    """The agents whose own `_run_async_impl` live mode will never call."""

    def depth(agent: BaseAgent, method: str) -> int:
        return next(n for n, kind in enumerate(type(agent).__mro__) if method in vars(kind))

    return [
        agent.name
        for agent, live in walk(root)
        if live and isinstance(agent, BaseAgent)
        if depth(agent, "_run_async_impl") < depth(agent, "_run_live_impl")
    ]


async def check_tool_names(root: BaseNode, option: str, given: Collection[str]) -> None:
    """Refuse a name that is no tool's or node's, since after a typo the wrong thing would run."""
    nodes = [node for node, _ in walk(root)]
    tools = [tool for node in nodes for tool in tools_of(node)]
    names = {tool_name(tool) for tool in tools if not isinstance(tool, BaseToolset)}
    graphs = [node.graph for node in nodes if isinstance(node, Workflow) and node.graph]
    names |= {node.name for graph in graphs for node in graph.nodes} - {START.name}
    for toolset in tools:
        if isinstance(toolset, BaseToolset) and set(given) - names:
            names |= {tool.name for tool in await toolset.get_tools_with_prefix()}
    if unknown := sorted(set(given) - names):
        raise InputError(
            f"{option}= names {unknown[0]!r}, but the agent's tools{' and nodes' * bool(graphs)} "
            f"are: {', '.join(sorted(names)) or 'none'}."
        )
