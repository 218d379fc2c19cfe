"""Writes a call's tool runs into its journal. `run_live()` itself shows only their results."""

import asyncio
import traceback
from contextvars import ContextVar
from typing import Any

from google.adk.agents import InvocationContext
from google.adk.events import Event
from google.adk.plugins import BasePlugin
from google.adk.tools.base_tool import BaseTool
from google.adk.tools.tool_context import ToolContext

from livelab.journal import Journal
from livelab.recorder.guard import Guard
from livelab.recorder.stalls import StallLog
from livelab.wire import Json

current_tools: ContextVar[ToolLog | None] = ContextVar("current_tools", default=None)


class ToolLog:
    """One call's tool runs. ADK gives each a task, so a tool ends when its task does.

    Attributes:
        running: What is known of each running tool, by its task.
        owed: The ids of the calls whose results ADK has yet to store and yield.
        in_hand: The events that plugins or the session service hold, each with the calls that it
            answers. ADK may listen to the model meanwhile, so it only looks idle.
    """

    def __init__(self, journal: Journal, guard: Guard, stalls: StallLog) -> None:
        self.running: dict[asyncio.Task[Any], Json] = {}
        self.owed: set[str | None] = set()
        self.in_hand: dict[str, list[str | None]] = {}
        self._journal, self._guard, self._stalls = journal, guard, stalls

    def started(self, tool: BaseTool, context: ToolContext) -> None:
        """Notes that the current task runs a tool, with its callbacks and any streaming."""
        task = asyncio.current_task()
        if task is None or task in self.running:
            return
        self.running[task] = {"id": context.function_call_id, "name": tool.name}
        task.add_done_callback(self._ended)
        is_node = getattr(context.node, "tool", None) is tool  # whose result no model waits for
        if not (tool.is_long_running or is_node) and _is_live(context.get_invocation_context()):
            self.owed.add(context.function_call_id)
        with self._guard:
            self._journal.record("tool", {"phase": "start", **self.running[task]})
            self._stalls.watch(task, tool.name)

    def raised(self, error: BaseException, task: asyncio.Task[Any] | None = None) -> None:
        """Notes that a task's tool has failed; by default the current task's."""
        task = task or asyncio.current_task()
        if task in self.running:
            self.running[task].setdefault("traceback", "".join(traceback.format_exception(error)))

    def yielded(self, event: Event) -> None:
        """Notes that an event has come out of `run_live()`."""
        self.owed.difference_update(self.in_hand.pop(event.id, ()))

    def _ended(self, task: asyncio.Task[Any]) -> None:
        if not task.cancelled() and (error := task.exception()):  # one that ADK does not catch
            self.raised(error, task)
        tool = self.running.pop(task)
        if task.cancelled() or task.exception():
            self.owed.discard(tool["id"])
        phase = "error" if "traceback" in tool else "cancelled" if task.cancelled() else "end"
        with self._guard:
            self._stalls.check()
            self._journal.record("tool", {"phase": phase, **tool})


class ToolPlugin(BasePlugin):
    """Tells each call's `ToolLog` what ADK runs. It changes nothing."""

    def __init__(self) -> None:
        super().__init__("livelab")

    async def before_tool_callback(
        self, *, tool: BaseTool, tool_context: ToolContext, **_: Any
    ) -> None:
        if tools := current_tools.get():
            tools.started(tool, tool_context)

    async def on_tool_error_callback(self, *, error: Exception, **_: Any) -> None:
        if (tools := current_tools.get()) and isinstance(error, Exception):
            tools.raised(error)

    async def on_event_callback(
        self, *, invocation_context: InvocationContext, event: Event
    ) -> None:
        if (tools := current_tools.get()) and _is_live(invocation_context):
            tools.in_hand[event.id] = [result.id for result in event.get_function_responses()]


def _is_live(context: InvocationContext) -> bool:
    """False inside an AgentTool, which runs the plugins too but keeps its events to itself."""
    return context.live_request_queue is not None
