"""Each tool call, followed from the model's request to its result."""

from dataclasses import dataclass
from math import inf
from typing import Any

from livelab.analysis.messages import Message
from livelab.journal.records import Record, Trace
from livelab.wire import Json, member

TOOL_COLUMNS = {
    "t_s": "float64",
    "name": "string",
    "args": "object",
    "status": "string",
    "duration_ms": "float64",
    "response": "object",
    "turn": "Int64",
    "id": "string",
    "author": "string",
    "seen": "boolean",
    **dict.fromkeys(("started_s", "ended_s", "answered_s", "cancelled_s"), "float64"),
    "traceback": "string",
}


@dataclass(eq=False)
class ToolRun:
    """A row of the table `tools`. `request` is None for a tool that ran inside an AgentTool."""

    t_s: float
    id: str | None
    name: str | None
    request: Message | None = None
    args: Any = None
    author: str | None = None
    seen: bool | None = False
    status: str = "not run"
    response: Any = None
    turn: int | None = None
    started_s: float | None = None
    ended_s: float | None = None
    duration_ms: float | None = None
    answered_s: float | None = None
    cancelled_s: float | None = None
    traceback: str | None = None
    long_running: bool = False
    silent: bool = False  # its result was scheduled not to be spoken of

    @property
    def returned_s(self) -> float:
        """When its result was ready for the model; infinite if it never was."""
        return self.answered_s or self.ended_s or inf

    @property
    def ends_task(self) -> bool:
        """Whether it is one of ADK's own, after which ADK leaves this model for the next agent."""
        return self.name in ("task_completed", "finish_task") and self.status == "done"

    @property
    def is_awaited(self) -> bool:
        """Whether the caller is waiting for the model to speak of its result."""
        quiet = self.silent or self.long_running or self.ends_task
        return self.request is not None and not (quiet or self.cancelled_s)

    def end(self, t_s: float, status: str) -> None:
        """Note that the tool has stopped running."""
        self.ended_s, self.status = t_s, status
        self.duration_ms = round((t_s - (self.started_s or 0.0)) * 1000)


def tool_runs(trace: Trace, messages: list[Message], from_wire: bool) -> list[ToolRun]:
    """The calls in order. The messages tell what was asked and answered, and ADK what ran."""
    runs: list[ToolRun] = []
    by_id: dict[str, ToolRun] = {}
    through_adk = "events" in trace.manifest["observed"]
    author = None  # of the latest event

    def add(call: Json, t_s: float) -> ToolRun:
        call_id, name = member(call, "id", str), member(call, "name", str)
        runs.append(ToolRun(t_s, call_id or None, name or None))
        by_id[call_id or name] = runs[-1]
        return runs[-1]

    def find(call: Json) -> ToolRun | None:
        call_id, name = member(call, "id", str), member(call, "name", str)
        if call_id not in by_id and name in by_id:  # ADK makes up an id for a call that had none
            by_id[call_id] = by_id[name]
        return by_id.get(call_id)

    steps: list[Message | Record] = [m for m in messages if m.kind in ("call", "result", "cancel")]
    for step in sorted([*steps, *trace.of("event", "tool")], key=lambda step: step.seq):
        data, t_s, run = step.data, step.t_s, find(step.data)
        if isinstance(step, Message) and step.kind == "call":
            run = add(data, t_s)
            run.request, run.args, run.author = step, data.get("args"), step.agent
            if not through_adk:  # all that is known is how long the program took to answer
                run.seen, run.status, run.started_s = None, "running", t_s
        elif step.kind == "event":
            author = data.get("author")
            for part in data.get("content", {}).get("parts", []):
                if "functionCall" in part and (run := find(part["functionCall"])):
                    run.seen, run.long_running = True, run.id in data.get("longRunningToolIds", [])
                elif "functionResponse" in part and (run := find(part["functionResponse"])):
                    run.response = part["functionResponse"].get("response")
        elif step.kind == "tool" and data["phase"] == "start":
            run = run or add(data, t_s)
            run.started_s, run.status, run.author = t_s, "running", run.author or author
        elif run and step.kind == "tool" and run.status == "running":
            run.end(t_s, "done" if data["phase"] == "end" else data["phase"])
            run.traceback = data.get("traceback")
        elif run and step.kind == "cancel":
            run.cancelled_s = t_s
        elif run and step.kind == "result" and run.answered_s is None:
            run.answered_s = t_s if from_wire else None
            run.silent = data.get("scheduling") == "SILENT"
            if not through_adk:
                run.response = data.get("response")
                run.end(t_s, "done")
    for run in runs:
        # ADK answers so in place of a tool whose arguments do not fit.
        if member(run.response, "error", str).startswith(f"Invoking `{run.name}()` failed"):
            run.status = "error"
    return runs
