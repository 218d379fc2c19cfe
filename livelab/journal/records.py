"""What a call leaves behind: a manifest, packets, records and media.

Packets are the many small pieces of a stream, held as columns. Records are everything else. Both
carry `seq`, their order in the call, and `t_s`, seconds from its start. docs/recording-format.md
lists the kinds of record and their data.
"""

import shutil
import struct
import tempfile
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, TypedDict

import numpy as np
from numpy.typing import NDArray

from livelab.errors import LabError, SessionError
from livelab.wire import Json

FORMAT = 2
MAX_SECONDS = 6 * 3600  # the longest call
STREAMS = ("mic", "camera", "text", "speaker")
HOPS_UP = ("captured", "dropped", "queued", "sent")
HOPS_DOWN = ("received", "yielded", "played", "discarded")
MEDIA_FILES = {"mic": "mic.pcm", "camera": "camera.mjpeg", "speaker": "speaker.pcm"}

PACKET = np.dtype(
    [
        ("seq", "<u4"),
        # When it passed the hop. That is a microphone packet's end, and a played one's start.
        ("t_s", "<f8"),
        ("bytes", "<u4"),
        # Where its bytes are in the stream's media file, or -1 at a hop that stores none.
        ("offset", "<i8"),
        # The sample rate that its MIME type declared, or 0.
        ("rate", "<u4"),
        # 0 if the frame or Event that held it has a record too. Else the frame's length, or for
        # an Event the packet's.
        ("envelope", "<u4"),
    ]
)
ROW = struct.Struct("<IdIqII")  # one PACKET
Packets = NDArray[np.void]


class Manifest(TypedDict):
    """What was run, and on what."""

    format: int
    versions: dict[str, str]
    started: str  # ISO 8601, UTC
    name: str  # of the variant
    repeat: int
    script: str | None  # in a study, the name of the script
    condition: str | None  # and of the line's condition
    source: Literal["session", "script", "console", "bridge", "check", "runner", "relay"]
    observed: list[Literal["queue", "events", "wire"]]  # the places where the recorder listened
    agent: str
    model: str
    backend: Literal["simulator", "gemini", "replay"]
    platform: Literal["gemini-api", "vertex"] | None
    label: str  # for every view; starts with SIMULATED on the simulator
    clock: Literal["virtual", "real"]
    deterministic: bool  # a repeat would give the same result
    speaker: Literal["reported", "modelled"] | None
    config: Json  # the RunConfig's fields that were set, in snake_case; may hold None
    overrides: Json  # the variant's model, instruction and generation settings
    added: list[str]  # fields of `config` that the lab put in
    untapped: list[str]  # agents whose wire cannot be seen
    bypassed: list[str]  # agents that override _run_async_impl and not _run_live_impl
    model_callbacks: list[str]  # agents that have a before_model_callback
    prices: dict[str, float]  # the user's own, in place of the model's listed ones
    omitted: list[Literal["media", "words"]]  # what was left out on purpose


@dataclass(frozen=True, slots=True)
class Record:
    """One happening in a call."""

    seq: int
    t_s: float
    kind: str
    data: Json


class TemporaryFolder:
    """A private folder that is removed when nothing refers to this object any more."""

    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="livelab-"))
        weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)


@dataclass(frozen=True, eq=False, repr=False)
class Trace:
    """One call up to some moment. Every table, plot and finding is a function of it."""

    manifest: Manifest
    records: Sequence[Record]
    columns: Mapping[tuple[str, str], Packets]
    damage: list[str]  # sentences that say what is cut short or missing; empty if nothing is
    media_bytes: Mapping[str, int]  # by stream, how much of its media file is really there
    folder: Path
    temporary: TemporaryFolder | None  # held so that the folder lasts as long as the trace

    def of(self, *kinds: str) -> list[Record]:
        """The records of these kinds, in order."""
        if kinds not in self._by_kinds:
            self._by_kinds[kinds] = [record for record in self.records if record.kind in kinds]
        return self._by_kinds[kinds][:]

    @cached_property
    def _by_kinds(self) -> dict[tuple[str, ...], list[Record]]:
        return {}

    def packets(self, stream: str, hop: str) -> Packets:
        """The packets of a stream at a hop, in order, with the fields of `PACKET`."""
        return self.columns.get((stream, hop), np.empty(0, PACKET))

    def media(self, stream: str, offset: int = 0, size: int = -1) -> bytes:
        """Bytes of a stream's media file, by default all. Short or empty where none was kept."""
        if not 0 <= offset < self.media_bytes[stream]:
            return b""
        left = self.media_bytes[stream] - offset
        with self.media_file(stream).open("rb") as file:
            file.seek(offset)
            return file.read(left if size < 0 else min(size, left))

    def media_file(self, stream: str) -> Path:
        """A stream's media file. Raises if it has shrunk, since the loss would read as silence."""
        path = self.folder / MEDIA_FILES[stream]
        if file_bytes(path) < self.media_bytes[stream]:
            raise LabError(
                f"{path} has been moved, deleted or cut short since this recording was opened. "
                "Put it back, or open the recording again with livelab.load()."
            )
        return path

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle or a copy holds the media too, since it may outlast the folder."""
        media = {stream: self.media(stream) for stream in MEDIA_FILES}
        return _unpickle, (self.manifest, self.records, self.columns, self.damage, media)

    @cached_property
    def end(self) -> Record | None:
        """The `end` record, unless the call is unfinished."""
        return next(iter(self.of("end")), None)

    @cached_property
    def error(self) -> SessionError | None:
        """Why the call ended badly, if it did."""
        return ending_error(self.end.data) if self.end else None

    @cached_property
    def duration_s(self) -> float:
        """The time of the last thing recorded."""
        last = [float(column["t_s"][-1]) for column in self.columns.values() if len(column)]
        return max([0.0, *last, *(record.t_s for record in self.records[-1:])])

    @property
    def simulated(self) -> bool:
        """Whether the answers are the simulator's, if only through a replay of its call."""
        backend, label = self.manifest["backend"], self.manifest["label"]
        return backend == "simulator" or (backend == "replay" and "SIMULATED" in label)


def _unpickle(
    manifest: Manifest,
    records: Sequence[Record],
    columns: Mapping[tuple[str, str], Packets],
    damage: list[str],
    media: Mapping[str, bytes],
) -> Trace:
    temporary = TemporaryFolder()
    for stream, data in media.items():
        (temporary.path / MEDIA_FILES[stream]).write_bytes(data)
    lengths = {stream: len(data) for stream, data in media.items()}
    return Trace(manifest, records, columns, damage, lengths, temporary.path, temporary)


def file_bytes(path: Path) -> int:
    """The length of a file, or 0 if there is none."""
    return path.stat().st_size if path.is_file() else 0


def ending_error(end: Json) -> SessionError | None:
    """The error that an `end` record's data describes, if any."""
    if not end.get("message"):
        return None
    return SessionError(end["message"], end.get("code"), end.get("reason", ""), end["cause"])


BADGES = {
    "SIMULATED": "from livelab's simulator, not from Gemini",
    "REPLAYED": "a recording's answers played back, not a live call to Gemini",
}


def badge_of(*traces: Trace) -> str:
    """The key of `BADGES` that all output about these calls carries, or "" if all were live."""
    backends = {trace.manifest["backend"] for trace in traces}
    return "SIMULATED" if "simulator" in backends else "REPLAYED" if "replay" in backends else ""
