"""Copies an agent's tree or a Workflow's graph, with a variant's overrides and its stand-ins."""

import copy
from collections.abc import Mapping
from typing import Any

from google.adk.agents import BaseAgent, LlmAgent
from google.adk.models import BaseLlm
from google.adk.workflow import START, BaseNode, FunctionNode, Workflow
from google.genai import types

from livelab.agents import tree
from livelab.agents.models import renamed
from livelab.agents.stand_ins import StandIns, swapped
from livelab.errors import InputError


def prepared(root: BaseNode, overrides: Mapping[str, Any], stand_ins: StandIns) -> BaseNode:
    """A copy in which each agent holds its model as an object. Overrides are for live agents."""
    clone = _Copier(stand_ins).node(root)
    live = tree.llm_agents(clone, live=True)
    generation = {k: v for k, v in overrides.items() if k not in ("model", "instruction")}
    # Text agents go first, so that none inherits a parent's override or default live model.
    for agent in tree.llm_agents(clone, live=False):
        _hold(agent, "canonical_model")
    for agent in live:
        if name := overrides.get("model"):
            agent.model = renamed(agent.model if isinstance(agent.model, BaseLlm) else None, name)
        _hold(agent, "canonical_live_model")
        if generation:
            settings = agent.generate_content_config or types.GenerateContentConfig()
            agent.generate_content_config = settings.model_copy(update=generation)
    if live and overrides.get("instruction") is not None:
        live[0].instruction = overrides["instruction"]
    return clone


def _hold(agent: LlmAgent, model_attribute: str) -> None:
    try:
        agent.model = getattr(agent, model_attribute)
    except ValueError as error:
        raise InputError(f"ADK has no model for agent {agent.name!r}: {error}") from error


class _Copier:
    """Copies each node once, since tools may share an agent, or lead back to their own."""

    def __init__(self, stand_ins: StandIns) -> None:
        self._stand_ins = stand_ins
        self._copies: dict[int, BaseNode] = {}

    def node(self, node: BaseNode) -> BaseNode:
        if id(node) in self._copies:
            return self._copies[id(node)]
        clone: Any = node.clone() if isinstance(node, BaseAgent) else node.model_copy()
        self._copies[id(node)] = clone
        if isinstance(node, BaseAgent) and len(self._copies) > 1:
            clone.parent_agent = node.parent_agent  # which a model may be inherited from
        self._fill(clone)
        return self._copies[id(node)]

    def _fill(self, clone: Any) -> None:
        """Replaces what a fresh copy still shares with its original."""
        sub_agents = getattr(clone, "sub_agents", ())
        for agent in sub_agents:
            self._fill(agent)
        for field, value in vars(clone).items():  # a custom agent keeps its sub-agents in fields
            if sub_agents and isinstance(value, BaseAgent) and field != "parent_agent":
                setattr(clone, field, clone.find_sub_agent(value.name) or value)
        if isinstance(clone, LlmAgent):
            # ADK has given the clone new tools for those sub-agents that it calls as tools.
            clone.tools = [self._tool(tool, sub_agents) for tool in clone.tools]
        elif isinstance(clone, Workflow) and (graph := clone.graph):
            nodes = {node.name: self._in_graph(node) for node in graph.nodes}
            edges = [edge.model_copy() for edge in graph.edges]
            for edge in edges:
                edge.from_node, edge.to_node = nodes[edge.from_node.name], nodes[edge.to_node.name]
            clone.graph = graph.model_copy(update={"nodes": [*nodes.values()], "edges": edges})
        elif tree.tools_of(clone):
            clone.tool = self._tool(clone.tool, ())
        elif slot := tree.slot_of(clone):
            setattr(clone, slot, self.node(getattr(clone, slot)))

    def _in_graph(self, node: BaseNode) -> BaseNode:
        is_tool = not isinstance(node, BaseAgent) and tree.tools_of(node)
        if node.name in self._stand_ins and not is_tool:
            return FunctionNode(func=self._stand_ins[node.name], name=node.name)
        return node if node.name == START.name else self.node(node)

    def _tool(self, tool: Any, copied: Any) -> Any:
        tool = swapped(tool, self._stand_ins)
        if (slot := tree.slot_of(tool)) and not any(getattr(tool, slot) is own for own in copied):
            tool = copy.copy(tool)
            setattr(tool, slot, self.node(getattr(tool, slot)))
        return tool
