"""Tables of what passed: events, wire frames and counters."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from livelab.analysis.stream import describe_event, frame_kind
from livelab.analysis.tracks import RATES, seconds
from livelab.journal.records import HOPS_DOWN, HOPS_UP, STREAMS, Packets, Trace
from livelab.wire import Json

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
# What reaches the first hop goes on to one of the others.
HANDOVERS = {
    "queued": ("captured", ("queued", "dropped")),
    "sent": ("queued", ("sent",)),
    "yielded": ("received", ("yielded",)),
    "played": ("yielded", ("played", "discarded")),
}


def events(trace: Trace) -> DataFrame:
    """The table `events`."""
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
    """The table `wire`."""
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
    """The rows of `counters`. A hop that was not observed has no figures."""
    unknown = set() if tapped else {"sent", "received"}
    if "queue" not in trace.manifest["observed"]:
        unknown |= {"captured", "dropped", "queued"}
    if "events" not in trace.manifest["observed"]:
        unknown.add("yielded")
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
