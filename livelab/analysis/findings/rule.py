"""What a rule is: a function from one call to the findings that it sees there."""

from collections.abc import Callable, Iterator, Sequence
from typing import Literal, NamedTuple

from livelab.analysis.conversation import Conversation
from livelab.analysis.stream import frame_kind
from livelab.analysis.tool_calls import ToolRun
from livelab.analysis.tracks import Span, submitted
from livelab.journal.records import Trace

type Severity = Literal["error", "warning", "note"]
type Needed = Literal["wire", "words", "mic", "camera"]


class Finding(NamedTuple):
    """One diagnosed fault.

    Attributes:
        code: By default, that of the rule that found it.
        explains: The stretches in which a symptom is its effect, and so no finding of its own.
    """

    severity: Severity
    t_s: float
    message: str
    fix: str
    code: str = ""
    explains: Sequence[Span] = ()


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


def client_name(call: Conversation) -> str:
    """What to call the program that held the connection."""
    return "ADK" if "events" in call.trace.manifest["observed"] else "the program"


def ended_by(call: Conversation, tool: ToolRun) -> bool:
    """Whether the call ended with this tool's exception."""
    error, traceback = call.trace.error, tool.traceback or ""
    return bool(error and not tool.answered_s and traceback.strip().endswith(str(error)))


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
