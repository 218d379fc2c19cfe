"""Watches what `run_live()` does out of sight: its sender and its tools."""

import asyncio
import gc
import time
import traceback
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from google.adk.agents import InvocationContext
from google.adk.agents.live_request_queue import LiveRequest, LiveRequestQueue
from google.adk.events import Event
from google.adk.plugins import BasePlugin
from google.adk.tools.base_tool import BaseTool
from google.adk.tools.tool_context import ToolContext

from livelab.journal import Journal

STALL_S = 0.1
current_tools: ContextVar[Tools | None] = ContextVar("current_tools", default=None)


class WatchedQueue(LiveRequestQueue):
    """ADK's queue, which also tells who takes from it: that task's death is otherwise silent.

    Attributes:
        busy: Whether the sender has taken a request and not come back for the next.
    """

    def __init__(self, on_sender: Callable[[asyncio.Task[Any]], None]) -> None:
        super().__init__()
        self.busy = False
        self.sender: asyncio.Task[Any] | None = None
        self._on_sender = on_sender

    async def get(self) -> LiveRequest:
        if self.sender is None and (task := asyncio.current_task()):
            self.sender = task
            task.add_done_callback(self._release)
            self._on_sender(task)
        self.busy = False
        request = await super().get()
        self.busy = True
        return request

    def _release(self, _: object) -> None:
        self.sender, self.busy = None, False


class Tools:
    """One call's running tools, and the stalls of its loop. ADK gives each tool call a task.

    Attributes:
        owed: The ids of calls whose results ADK has yet to store and yield.
        in_hand: The events that plugins or the session service hold, each with the calls that it
            answers. ADK may listen to the model meanwhile, so it only looks idle.
    """

    def __init__(self, journal: Journal) -> None:
        self.running: dict[asyncio.Task[Any], dict[str, Any]] = {}
        self.owed: set[str | None] = set()
        self.in_hand: dict[str, list[str | None]] = {}
        self._journal = journal
        self._checked_s = self._gc_s = self._gc_began_s = 0.0
        self._suspect: str | None = None

    def started(self, tool: BaseTool, context: ToolContext) -> None:
        """Note that the current task runs a tool, callbacks and streaming included."""
        task = asyncio.current_task()
        if task is None or task in self.running:
            return
        self.running[task] = {"id": context.function_call_id, "name": tool.name}
        if not tool.is_long_running and _is_live(context.get_invocation_context()):
            self.owed.add(context.function_call_id)
        self._journal.record("tool", {"phase": "start", **self.running[task]})
        task.add_done_callback(self._ended)
        self._suspect = tool.name
        if self._time_gc not in gc.callbacks:
            self._gc_began_s = time.monotonic()
            gc.callbacks.append(self._time_gc)
        task.get_loop().call_soon(self.check_stall, self._journal.now_s())

    def yielded(self, event: Event) -> None:
        """Note that an event has come out of `run_live()`."""
        self.owed.difference_update(self.in_hand.pop(event.id, ()))

    def raised(self, error: BaseException, task: asyncio.Task[Any] | None = None) -> None:
        """Note a task's tool failing, once; by default the current task's."""
        tool = self.running.get(task or asyncio.current_task())  # type: ignore[arg-type]
        if tool and "traceback" not in tool:
            tool["traceback"] = "".join(traceback.format_exception(error))

    def _ended(self, task: asyncio.Task[Any]) -> None:
        if not task.cancelled() and (error := task.exception()):  # one that ADK does not catch
            self.raised(error, task)
        tool = self.running.pop(task)
        if task.cancelled() or task.exception():
            self.owed.discard(tool["id"])
        phase = "error" if "traceback" in tool else "cancelled" if task.cancelled() else "end"
        self._journal.record("tool", {"phase": phase, **tool})
        self._suspect = tool["name"]

    def check_stall(self, due_s: float) -> None:
        """Record a stall if this call, which was due at `due_s`, comes late."""
        now_s = self._journal.now_s()
        late_s = now_s - max(due_s, self._checked_s)
        if late_s > STALL_S:
            tool = self._suspect if late_s - self._gc_s > STALL_S else None
            self._journal.record("stall", {"seconds": round(late_s, 3), "tool": tool})
        self._checked_s, self._gc_s, self._suspect = now_s, 0.0, None
        if not self.running:
            self.rest()

    def rest(self) -> None:
        """Stop timing the garbage collector: Python drops an interrupt that lands in its hook."""
        if self._time_gc in gc.callbacks:
            gc.callbacks.remove(self._time_gc)

    def _time_gc(self, phase: str, _: object) -> None:
        """With ADK loaded, one full pass is a stall, and no fault of the tool that it falls in."""
        if phase == "start":
            self._gc_began_s = time.monotonic()
        else:
            self._gc_s += time.monotonic() - self._gc_began_s


class ToolWatcher(BasePlugin):
    """Tells each call's `Tools` what ADK runs. It changes nothing."""

    def __init__(self) -> None:
        super().__init__("livelab")

    async def before_tool_callback(
        self, *, tool: BaseTool, tool_context: ToolContext, **_: Any
    ) -> None:
        if tools := current_tools.get():
            tools.started(tool, tool_context)

    async def on_event_callback(
        self, *, invocation_context: InvocationContext, event: Event
    ) -> None:
        if (tools := current_tools.get()) and _is_live(invocation_context):
            tools.in_hand[event.id] = [result.id for result in event.get_function_responses()]

    async def on_tool_error_callback(self, *, error: Exception, **_: Any) -> None:
        if (tools := current_tools.get()) and isinstance(error, Exception):
            tools.raised(error)


def _is_live(context: InvocationContext) -> bool:
    """False inside an AgentTool, which runs the plugins too but keeps its events to itself."""
    return context.live_request_queue is not None
