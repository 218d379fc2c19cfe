"""What a rule is: a function from one call's analysis to the findings that it sees there."""

from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from livelab.analysis import Analysis
from livelab.journal.records import Trace

Severity = Literal["error", "warning", "note"]


class Finding(NamedTuple):
    """One diagnosed fault. Its code is that of the rule that found it."""

    severity: Severity
    t_s: float
    message: str
    fix: str


Found = Iterator[Finding]


class Rule(NamedTuple):
    """A code, the function that looks for it, and whether that needs the wire."""

    code: str
    find: Callable[[Analysis], Found]
    wire: bool = False


def overdue(trace: Trace, since_s: float) -> bool:
    """Whether the call went on long enough after `since_s` for an answer to count as missing.

    A running call gets longer, since its answer may yet come.
    """
    return trace.duration_s - since_s >= (5.0 if trace.end else 10.0)


def replies_s(analysis: Analysis) -> NDArray[np.float64]:
    """Every time at which the model said or called something, and lastly infinity."""
    said = [
        event.t_s
        for event in analysis.trace.of("event")
        if "outputTranscription" in event.data
        or any("text" in part for part in event.data.get("content", {}).get("parts", []))
    ]
    audio = analysis.trace.packets("speaker", "yielded")["t_s"]
    return np.sort(np.concatenate([said, audio, analysis.tools.t_s, [np.inf]]))


def blob_types(trace: Trace) -> list[tuple[float, str]]:
    """When each odd or new MIME type was queued."""
    blobs = (record for record in trace.of("queued") if "blob" in record.data)
    return [(record.t_s, record.data["blob"].get("mimeType") or "") for record in blobs]
