"""Functions that run in place of real tools."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from google.adk.tools.base_tool import BaseTool
from google.adk.tools.base_toolset import BaseToolset
from google.adk.tools.function_tool import FunctionTool
from google.genai import types

type StandIns = Mapping[str, Callable[..., Any]]


def tool_name(tool: object) -> str:
    """The name that a model calls a tool by; for a toolset, its class."""
    return str(getattr(tool, "name", None) or getattr(tool, "__name__", type(tool).__name__))


def swapped(tool: Any, stand_ins: StandIns) -> Any:
    """A tool's stand-in, or the tool itself if it has none."""
    if isinstance(tool, BaseToolset):
        return StandInToolset(tool, stand_ins) if stand_ins else tool
    if tool_name(tool) not in stand_ins:
        return tool
    real = tool if isinstance(tool, BaseTool) else FunctionTool(tool)
    return StandIn(real, stand_ins[real.name])


class StandIn(FunctionTool):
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


class StandInToolset(BaseToolset):
    """A toolset whose tools are swapped as it lists them."""

    def __init__(self, real: BaseToolset, stand_ins: StandIns) -> None:
        super().__init__(disable_invocation_cache=True)
        self.real, self._stand_ins = real, stand_ins

    async def get_tools(self, readonly_context: Any = None) -> list[BaseTool]:
        tools = await self.real.get_tools_with_prefix(readonly_context)
        return [swapped(tool, self._stand_ins) for tool in tools]

    async def process_llm_request(self, **arguments: Any) -> None:
        await self.real.process_llm_request(**arguments)

    def get_auth_config(self) -> Any:
        return self.real.get_auth_config()

    async def close(self) -> None:
        await self.real.close()
