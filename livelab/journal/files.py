"""Recordings on disk, a run's folder or a zip of one or more of them, and how they are written."""

import contextlib
import json
import os
import shutil
import sys
import tempfile
import uuid
import weakref
import zipfile
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from pydantic_core import to_json

from livelab.arguments import PathLike, as_path
from livelab.errors import InputError, LabError
from livelab.journal.records import MEDIA_FILES, PACKET, ROW, Record, Trace
from livelab.journal.words import without_words

MANIFEST, JOURNAL = "manifest.json", "journal.jsonl"
FIELDS = PACKET.names or ()
_LINE_BYTES = 10_000 * ROW.size
_encode = json.JSONEncoder(separators=(",", ":")).encode
# Records repeat their keys, which unshared are a third of their memory.
decode = json.JSONDecoder(
    object_pairs_hook=lambda pairs: {sys.intern(k): v for k, v in pairs}
).decode


class Scratch:
    """A private temporary folder, removed when nothing refers to it any more."""

    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="livelab-"))
        weakref.finalize(self, self._remove, self.path, os.getpid())

    @staticmethod
    def _remove(path: Path, owner: int) -> None:
        if os.getpid() == owner:  # a forked worker inherits its parent's recordings
            shutil.rmtree(path, ignore_errors=True)


def packet_lines(stream: str, hop: str, rows: bytes) -> Iterator[bytes]:
    """Packed rows as JSON Lines. A live call does this twice a second, where NumPy costs more."""
    for start in range(0, len(rows), _LINE_BYTES):
        values = list(chain.from_iterable(ROW.iter_unpack(rows[start : start + _LINE_BYTES])))
        line: dict[str, Any] = {name: values[n :: len(FIELDS)] for n, name in enumerate(FIELDS)}
        yield to_json({"stream": stream, "hop": hop, **line}) + b"\n"


def record_line(record: Record) -> bytes:
    """A record as a line of JSON."""
    fields = {"seq": record.seq, "t_s": record.t_s, "kind": record.kind, "data": record.data}
    return _encode(fields).encode() + b"\n"  # not to_json, which refuses a lone surrogate


@contextlib.contextmanager
def write_atomically(path: PathLike) -> Iterator[Path]:
    """Give a path to write to, which replaces `path` only if the block succeeds."""
    target = as_path(path)
    if os.fspath(path).endswith(("/", os.sep)) or os.path.isdir(target):  # noqa: PTH112
        raise InputError(f"'{path}' is a folder. Give the name of a file to write.")
    draft = target.with_name(f".livelab-{uuid.uuid4().hex}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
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
    with (
        write_atomically(path) as draft,
        zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        for number, trace in enumerate(traces if words else without_words(traces)):
            _add(archive, f"{number}/" if comparison else "", trace, media)
    return as_path(path)


def _add(archive: zipfile.ZipFile, folder: str, trace: Trace, media: bool) -> None:
    omitted = sorted({*trace.manifest["omitted"], *([] if media else ["media"])})
    archive.writestr(
        folder + MANIFEST, json.dumps({**trace.manifest, "omitted": omitted}, indent=1)
    )
    with archive.open(folder + JOURNAL, "w") as journal:
        for (stream, hop), rows in trace.columns.items():
            journal.writelines(packet_lines(stream, hop, rows.tobytes()))
        journal.writelines(map(record_line, trace.records))
    if media:
        trace.check_media()
        for source in filter(Path.is_file, (trace.folder / name for name in MEDIA_FILES.values())):
            stored = zipfile.ZipInfo.from_file(source, folder + source.name)
            with source.open("rb") as file, archive.open(stored, "w") as member:
                shutil.copyfileobj(file, member, 1 << 20)


def to_bytes(trace: Trace) -> bytes:
    """A trace's zip."""
    scratch = Scratch()
    return save([trace], scratch.path / "run").read_bytes()
