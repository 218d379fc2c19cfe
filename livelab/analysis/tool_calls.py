"""Each tool call, followed from the wire through ADK to its result."""

from collections.abc import Callable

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
    "seen": "bool",
    "started_s": "float64",
    "ended_s": "float64",
    "answered_s": "float64",
    "cancelled_s": "float64",
    "traceback": "string",
}


def tool_rows(trace: Trace, turn_of: Callable[[Record], int | None]) -> list[Json]:
    """The rows of `Analysis.tools`."""
    rows: list[Json] = []
    by_id: dict[str | None, Json] = {}

    def add(call: Json, record: Record) -> Json:
        row = {key: call.get(key) for key in ("id", "name", "args")}
        rows.append(row | {"t_s": record.t_s, "seen": False, "turn": turn_of(record)})
        by_id[call.get("id") or call.get("name")] = rows[-1]
        return rows[-1]

    def find(call: Json) -> Json:
        # ADK makes up an id for a call that came without one.
        if call.get("id") not in by_id and call.get("name") in by_id:
            by_id[call.get("id")] = by_id[call.get("name")]
        return by_id.get(call.get("id"), {})

    for record in trace.of("received", "event", "tool", "sent"):
        data, frame, t_s = record.data, record.data.get("frame", {}), record.t_s
        for call in member(frame.get("toolCall"), "functionCalls", list):
            if isinstance(call, dict):
                add(call | {key: member(call, key, str) or None for key in ("id", "name")}, record)
        for call_id in member(frame.get("toolCallCancellation"), "ids", list):
            find({"id": str(call_id)})["cancelled_s"] = t_s
        for response in member(frame.get("toolResponse"), "functionResponses", list):
            find(response).setdefault("answered_s", t_s)
        for part in data.get("content", {}).get("parts", []):
            if call := part.get("functionCall"):
                row = find(call)
                row = row if row and not row["seen"] else add(call, record)
                row.update(seen=True, author=data.get("author"), turn=turn_of(record))
            elif response := part.get("functionResponse"):
                find(response)["response"] = response.get("response")
        if record.kind == "tool" and data["phase"] == "start":
            (find(data) or add(data, record)).update(started_s=t_s, status="running")
        elif record.kind == "tool" and (row := find(data)).get("status") == "running":
            status = {"end": "done"}.get(data["phase"], data["phase"])
            row.update(ended_s=t_s, status=status, traceback=data.get("traceback"))
            row["duration_ms"] = round((t_s - row["started_s"]) * 1000)
    return [{"status": "not run"} | row for row in rows]
