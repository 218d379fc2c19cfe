"""Recordings on disk, a run's folder or a zip of one or more of them, and how they are written."""

import contextlib
import json
import os
import sys
import uuid
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, TypedDict

from pydantic_core import to_json

from livelab.arguments import PathLike, as_path
from livelab.errors import InputError, LabError
from livelab.journal.records import MEDIA_FILES, PACKET, ROW, Record, Trace, file_bytes
from livelab.journal.words import without_words

MANIFEST, JOURNAL = "manifest.json", "journal.jsonl"
FIELDS = PACKET.names or ()
_LINE_BYTES = 10_000 * ROW.size
_COPY_BYTES = 1 << 20
_encode = json.JSONEncoder(separators=(",", ":")).encode
# Records repeat their keys. Sharing those strings saves a third of the records' memory.
decode = json.JSONDecoder(
    object_pairs_hook=lambda pairs: {sys.intern(k): v for k, v in pairs}
).decode


class Closing(TypedDict):
    """The last line of a journal, by which a short copy of any file is known for one."""

    lines: int  # how many lines of the journal come before this one
    media_bytes: dict[str, int]  # by stream, the length of each media file that was kept
    damage: list[str]  # what was already lost when this line was written


def packet_lines(stream: str, hop: str, rows: bytes) -> Iterator[bytes]:
    """Packed rows as JSON Lines. A live call's batches are so small that NumPy would be slower."""
    for start in range(0, len(rows), _LINE_BYTES):
        values = list(chain.from_iterable(ROW.iter_unpack(rows[start : start + _LINE_BYTES])))
        line: dict[str, Any] = {name: values[n :: len(FIELDS)] for n, name in enumerate(FIELDS)}
        yield to_json({"stream": stream, "hop": hop, **line}) + b"\n"


def record_line(record: Record) -> bytes:
    """A record as a line of JSON."""
    fields = {"seq": record.seq, "t_s": record.t_s, "kind": record.kind, "data": record.data}
    return _encode(fields).encode() + b"\n"  # not to_json, which refuses a lone surrogate


def closing_line(lines: int, media_bytes: dict[str, int], damage: list[str]) -> bytes:
    """A `Closing` as a line of JSON."""
    return _encode(Closing(lines=lines, media_bytes=media_bytes, damage=damage)).encode() + b"\n"


def measure_media(folder: Path, written: Mapping[str, int]) -> tuple[dict[str, int], list[str]]:
    """The length of each stream's media file, and a sentence on each that has lost some bytes."""
    found = {stream: file_bytes(folder / name) for stream, name in MEDIA_FILES.items()}
    return found, [
        f"{name} is cut short: it has {found[stream]:,} of its {written[stream]:,} bytes."
        if found[stream]
        else f"{name} is missing or empty: it should have {written[stream]:,} bytes."
        for stream, name in MEDIA_FILES.items()
        if found[stream] < written.get(stream, 0)
    ]


def expands_too_far(members: Sequence[zipfile.ZipInfo], zip_bytes: int) -> bool:
    """Whether a zip could be a bomb. An ordinary recording unpacks to at most 15 times its size."""
    growth = sum(member.file_size for member in members) - zip_bytes
    return growth > min(50 * zip_bytes + (16 << 20), 512 << 20)


@contextlib.contextmanager
def write_atomically(path: PathLike) -> Iterator[Path]:
    """Give a private file to write to, which replaces `path` only if the block succeeds."""
    target = as_path(path)
    if os.fspath(path).endswith(("/", os.sep)) or os.path.isdir(target):  # noqa: PTH112
        raise InputError(f"'{path}' is a folder. Give the name of a file to write.")
    draft = target.with_name(f".livelab-{uuid.uuid4().hex}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        draft.touch(mode=0o600, exist_ok=False)
        yield draft
        draft.replace(target)
    except OSError as error:
        raise LabError(f"Cannot write {target}: {error.strerror}. It was not changed.") from error
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def save(
    traces: Sequence[Trace],
    path: PathLike,
    media: bool = True,
    words: bool = True,
    comparison: bool = False,
) -> Path:
    """Write one zip: a recording's files at its top, or a comparison's in numbered folders."""
    traces = traces if words else without_words(traces)
    with write_atomically(path) as draft:
        # Very repetitive data deflates as a zip bomb does. It is then stored as it is, to open.
        for compression in (zipfile.ZIP_DEFLATED, zipfile.ZIP_STORED):
            with zipfile.ZipFile(draft, "w", compression, compresslevel=1) as archive:
                for number, trace in enumerate(traces):
                    _add(archive, f"{number}/" if comparison else "", trace, media)
            if not expands_too_far(archive.infolist(), file_bytes(draft)):
                break
    return as_path(path)


def _add(archive: zipfile.ZipFile, folder: str, trace: Trace, media: bool) -> None:
    omitted = sorted({*trace.manifest["omitted"], *([] if media else ["media"])})
    archive.writestr(
        folder + MANIFEST, json.dumps({**trace.manifest, "omitted": omitted}, indent=1)
    )
    kept = {stream: size for stream, size in trace.media_bytes.items() if size and media}
    packets = (packet_lines(*key, rows.tobytes()) for key, rows in trace.columns.items())
    with archive.open(folder + JOURNAL, "w", force_zip64=True) as journal:
        count = 0
        for line in chain(*packets, map(record_line, trace.records)):
            journal.write(line)
            count += 1
        journal.write(closing_line(count, kept, trace.damage))
    for stream, size in kept.items():
        stored = zipfile.ZipInfo.from_file(
            trace.media_file(stream), folder + MEDIA_FILES[stream], strict_timestamps=False
        )
        with archive.open(stored, "w") as member:
            for offset in range(0, size, _COPY_BYTES):
                member.write(trace.media(stream, offset, _COPY_BYTES))
