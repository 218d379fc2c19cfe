"""What a rule is: a function from one call to the findings that it sees there."""

from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from livelab.analysis.conversation import Conversation
from livelab.analysis.stream import frame_kind
from livelab.analysis.tracks import submitted
from livelab.journal.records import Trace

type Needed = Literal["wire", "words", "mic", "camera"]


class Finding(NamedTuple):
    """One diagnosed fault. Unless it has a `code` of its own, it gets that of its rule."""

    severity: Literal["error", "warning", "note"]
    t_s: float
    message: str
    fix: str
    code: str = ""


type Found = Iterator[Finding]


class Rule(NamedTuple):
    """A code, and the function that looks for it."""

    code: str
    find: Callable[[Conversation], Found]


class NotRecorded(Exception):
    """Stops a rule that applies to the call and lacks its records: the wire, words or media."""


def require(call: Conversation, needed: Needed) -> None:
    """Stop the rule, and have it listed as not checked, if the recording lacks this."""
    if needed in ("mic", "camera"):
        if not call.has_media and len(submitted(call.trace, needed)):
            raise NotRecorded("media")
    elif not (call.tapped if needed == "wire" else call.has_words):
        raise NotRecorded(needed)


def overdue(trace: Trace, since_s: float) -> bool:
    """Whether the call went on long enough after `since_s` for an answer to count as missing.

    A running call gets longer, since its answer may yet come.
    """
    return trace.duration_s - since_s >= (5.0 if trace.end else 10.0)


def replies_s(call: Conversation) -> NDArray[np.float64]:
    """Times of the model's outputs, sorted. Ends with infinity so that a search finds one."""
    outputs = call.of("audio", "outputTranscription", "text", "thought", "call")
    ends = [message.data["last_s"] for message in call.of("audio")]
    return np.sort([*(message.t_s for message in outputs), *ends, np.inf])


def blob_types(trace: Trace) -> list[tuple[float, str]]:
    """When each odd or new MIME type was queued."""
    blobs = (record for record in trace.of("queued") if "blob" in record.data)
    return [(record.t_s, record.data["blob"].get("mimeType") or "") for record in blobs]


def last_frames(trace: Trace, kind: str, t_s: float, count: int = 1) -> str:
    """The last frames that were `sent` or `received` by then, in words."""
    frames = [(r.t_s, frame_kind(r.data["frame"])) for r in trace.of(kind) if r.t_s <= t_s][-count:]
    for stream, name in (("mic", "audio"), ("speaker", "audio"), ("camera", "video")):
        times = trace.packets(stream, kind)["t_s"]
        frames += [(at_s, name) for at_s in times[times <= t_s][-1:].tolist()]
    return ", ".join(f"{name} at {at_s:.2f} s" for at_s, name in sorted(frames)[-count:])
