"""Tables of what passed: events, wire frames, counters, connections and tool calls."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from livelab.analysis.stream import describe_event, frame_kind
from livelab.analysis.tracks import RATES, seconds
from livelab.journal.records import HOPS_DOWN, HOPS_UP, STREAMS, Json, Packets, Record, Trace

if TYPE_CHECKING:
    from pandas import DataFrame

EVENT_COLUMNS = {
    "t_s": "float64",
    "kind": "string",
    "author": "string",
    "summary": "string",
    "seq": "int64",
}
WIRE_COLUMNS = {
    "t_s": "float64",
    "direction": "string",
    "kind": "string",
    "bytes": "int64",
    "seq": "int64",
}
COUNTER_COLUMNS = {
    "stream": "string",
    "hop": "string",
    "count": "Int64",
    "bytes": "Int64",
    "seconds": "float64",
    "longest_gap_s": "float64",
    "missing_bytes": "Int64",
}
CONNECTION_COLUMNS = {
    "opened_s": "float64",
    "closed_s": "float64",
    "code": "Int64",
    "reason": "string",
    "go_away_s": "float64",
    "resumed": "bool",
    "closed_by": "string",
    "ready_s": "float64",
}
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
# What reaches the first hop goes on to one of the others.
HANDOVERS = {
    "queued": ("captured", ("queued", "dropped")),
    "sent": ("queued", ("sent",)),
    "yielded": ("received", ("yielded",)),
    "played": ("yielded", ("played", "discarded")),
}


def events(trace: Trace) -> DataFrame:
    """See `Analysis.events`."""
    rows = []
    for record in trace.of("event"):
        kind, summary = describe_event(record.data)
        row = {"t_s": record.t_s, "kind": kind, "summary": summary, "seq": record.seq}
        rows.append(row | {"author": record.data.get("author")})
    audio = _alone(trace.packets("speaker", "yielded"))
    sizes, which = np.unique(audio["bytes"], return_inverse=True)
    sizes_text = np.array([f"{size:,} bytes" for size in sizes], object)[which]
    bare = {"t_s": audio["t_s"], "kind": "audio", "summary": sizes_text, "seq": audio["seq"]}
    frame = _in_order(rows, [bare], EVENT_COLUMNS)
    agents = frame["author"].where(frame["kind"] == "audio").ffill()
    return frame.assign(author=frame["author"].fillna(agents))


def wire(trace: Trace) -> DataFrame:
    """See `Analysis.wire`."""
    rows = (
        {"t_s": r.t_s, "direction": r.kind, "kind": frame_kind(r.data["frame"]), "seq": r.seq}
        | {"bytes": r.data["bytes"]}
        for r in trace.of("sent", "received")
    )
    parts = []
    for stream, hop, kind in (
        ("mic", "sent", "audio"),
        ("camera", "sent", "video"),
        ("speaker", "received", "audio"),
    ):
        media = _alone(trace.packets(stream, hop))
        bare = {"t_s": media["t_s"], "bytes": media["envelope"], "seq": media["seq"]}
        parts.append(bare | {"direction": hop, "kind": kind})
    return _in_order(rows, parts, WIRE_COLUMNS)


def _alone(packets: Packets) -> Packets:
    """The packets that were a whole frame or event, and so have no record."""
    return packets[packets["envelope"] > 0]


def _in_order(rows: Iterable[Json], packets: list[Json], columns: Mapping[str, str]) -> DataFrame:
    """One table of the rows that records gave and the columns that packets gave."""
    import pandas as pd

    sources: list[list[Json] | Json] = [list(rows), *packets]
    parts = [pd.DataFrame(source, columns=list(columns)) for source in sources]
    frame = pd.concat([part.astype(columns) for part in parts])
    frame["t_s"] = frame["t_s"].round(6)  # as records are
    return frame.sort_values("seq", kind="stable", ignore_index=True)


def counters(trace: Trace, tapped: bool) -> list[Json]:
    """See `Analysis.counters`."""
    unknown = set() if tapped else {"sent", "received"}
    reports = sum(len(trace.packets("speaker", hop)) for hop in ("played", "discarded"))
    if not reports and trace.manifest["speaker"] != "modelled":
        unknown |= {"played", "discarded"}
    rows = []
    for stream in STREAMS:
        hops = HOPS_DOWN if stream == "speaker" else HOPS_UP
        size = {hop: int(trace.packets(stream, hop)["bytes"].sum(dtype=np.int64)) for hop in hops}
        for hop in hops:
            row: dict[str, Any] = {"stream": stream, "hop": hop}
            rows.append(row)
            if hop in unknown:
                continue
            packets = trace.packets(stream, hop)
            row.update(count=len(packets), bytes=size[hop])
            if stream in RATES:
                row["seconds"] = round(seconds(packets, stream).sum(), 6)
            if len(packets) > 1:
                row["longest_gap_s"] = round(np.diff(packets["t_s"]).max(), 6)
            if hop in HANDOVERS and HANDOVERS[hop][0] not in unknown:
                source, onward = HANDOVERS[hop]
                row["missing_bytes"] = size[source] - sum(size[name] for name in onward)
    return rows


def connections(trace: Trace) -> list[Json]:
    """See `Analysis.connections`."""
    rows: list[dict[str, Any]] = []
    unclosed: list[dict[str, Any]] = []  # an old connection may close after the next has opened
    for record in trace.of("open", "close", "sent", "received"):
        frame = record.data.get("frame", {})
        if record.kind == "open":
            rows.append({"opened_s": record.t_s, "resumed": False})
            unclosed.append(rows[-1])
        elif record.kind == "close" and unclosed:
            closing = {key: record.data.get(key) for key in ("code", "reason")}
            unclosed.pop(0).update(closing, closed_s=record.t_s, closed_by=record.data.get("by"))
        elif rows and "setup" in frame:
            rows[-1]["resumed"] = bool(
                (frame["setup"].get("sessionResumption") or {}).get("handle")
            )
        elif rows and "setupComplete" in frame:
            rows[-1]["ready_s"] = record.t_s
        elif rows and "goAway" in frame:
            rows[-1].setdefault("go_away_s", record.t_s)
    return rows


def tool_calls(trace: Trace, turn_of: Callable[[Record], int | None]) -> list[dict[str, Any]]:
    """The rows of `Analysis.tools`."""
    rows: list[dict[str, Any]] = []
    by_id: dict[str | None, dict[str, Any]] = {}

    def add(call: Mapping[str, Any], record: Record) -> dict[str, Any]:
        row = {key: call.get(key) for key in ("id", "name", "args")}
        rows.append(row | {"t_s": record.t_s, "seen": False, "turn": turn_of(record)})
        by_id[call.get("id") or call.get("name")] = rows[-1]
        return rows[-1]

    def find(call: Mapping[str, Any]) -> dict[str, Any]:
        # ADK makes up an id for a call that came without one.
        if call.get("id") not in by_id and call.get("name") in by_id:
            by_id[call.get("id")] = by_id[call.get("name")]
        return by_id.get(call.get("id"), {})

    for record in trace.of("received", "event", "tool", "sent"):
        data, frame, t_s = record.data, record.data.get("frame", {}), record.t_s
        for call in (frame.get("toolCall") or {}).get("functionCalls", []):
            add(call, record)
        for call_id in (frame.get("toolCallCancellation") or {}).get("ids", []):
            find({"id": call_id})["cancelled_s"] = t_s
        for response in frame.get("toolResponse", {}).get("functionResponses", []):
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
