"""Recordings on disk: a run's folder, or a zip of one or more of them."""

import contextlib
import json
import os
import re
import shutil
import tempfile
import uuid
import weakref
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import TypeAdapter
from pydantic_core import to_json

from livelab.errors import InputError, LabError
from livelab.journal.records import (
    FORMAT,
    HOPS_DOWN,
    HOPS_UP,
    MAX_SECONDS,
    MEDIA_FILES,
    PACKET,
    ROW,
    STREAMS,
    Manifest,
    Packets,
    Record,
    Trace,
)
from livelab.journal.words import without_words
from livelab.wire import MAX_RATE, MIN_RATE

MANIFEST, JOURNAL = "manifest.json", "journal.jsonl"
MAX_LINE_BYTES = 16 << 20
MAX_JOURNAL_BYTES = 512 << 20
_MAX_EXPANSION = 50  # a real file unpacks to at most about 15 times its size
_ROWS_PER_LINE = 10_000
_MEMBER = re.compile(r"(\d{1,5}/)?(" + "|".join([MANIFEST, JOURNAL, *MEDIA_FILES.values()]) + ")")
_FIELDS = PACKET.names or ()
_encode = json.JSONEncoder(separators=(",", ":")).encode
PathLike = str | os.PathLike[str]


class Scratch:
    """A private temporary folder, removed when nothing refers to it any more."""

    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="livelab-"))
        weakref.finalize(self, self._remove, self.path, os.getpid())

    @staticmethod
    def _remove(path: Path, owner: int) -> None:
        if os.getpid() == owner:  # a forked worker inherits its parent's recordings
            shutil.rmtree(path, ignore_errors=True)


def packet_lines(columns: Mapping[tuple[str, str], bytes | bytearray]) -> Iterator[bytes]:
    """Packed rows as JSON Lines. A live call does this twice a second, where NumPy costs more."""
    size = _ROWS_PER_LINE * ROW.size
    for (stream, hop), rows in columns.items():
        for start in range(0, len(rows), size):
            lists = zip(*ROW.iter_unpack(rows[start : start + size]), strict=True)
            line = {"stream": stream, "hop": hop, **dict(zip(_FIELDS, lists, strict=True))}
            yield to_json(line) + b"\n"


def record_line(record: Record) -> bytes:
    """A record as a line of JSON."""
    fields = {"seq": record.seq, "t_s": record.t_s, "kind": record.kind, "data": record.data}
    return _encode(fields).encode() + b"\n"  # not to_json, which refuses a lone surrogate


@contextlib.contextmanager
def write_atomically(path: PathLike) -> Iterator[Path]:
    """Give a path to write to, which replaces `path` only if the block succeeds."""
    target = Path(path).expanduser()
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
    comparison: bool | None = None,
) -> Path:
    """Write one zip: a recording's files at its top, or a numbered folder for each of several."""
    comparison = len(traces) != 1 if comparison is None else comparison
    with (
        write_atomically(path) as draft,
        zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        for number, whole in enumerate(traces):
            folder = f"{number}/" if comparison else ""
            trace = whole if words else without_words(whole)
            omitted = {*trace.manifest["omitted"], *([] if media else ["media"])}
            manifest = {**trace.manifest, "omitted": sorted(omitted)}
            archive.writestr(folder + MANIFEST, json.dumps(manifest, indent=1))
            packed = {key: rows.tobytes() for key, rows in trace.columns.items()}
            lines = [*packet_lines(packed), *map(record_line, trace.records)]
            archive.writestr(folder + JOURNAL, b"".join(lines))
            for name in MEDIA_FILES.values():
                if media and (trace.folder / name).is_file():
                    archive.write(trace.folder / name, folder + name, zipfile.ZIP_STORED)
    return Path(path).expanduser()


def load(path: PathLike) -> tuple[list[Trace], bool]:
    """Read a saved zip or a run's folder. Gives its traces, and whether it is a comparison."""
    source = Path(path).expanduser().resolve()
    try:
        if source.is_dir():
            return [_read_folder(source, None)], False
        scratch = _unpack(source)
        numbered = sorted(scratch.path.glob("*/"), key=lambda folder: int(folder.name))
        traces = [_read_folder(folder, scratch) for folder in numbered or [scratch.path]]
    except (
        *(OSError, EOFError, zipfile.BadZipFile, zlib.error, RuntimeError),
        *(ValueError, TypeError, KeyError, OverflowError),
    ) as error:
        why = getattr(error, "strerror", None) or str(error)[:300]
        raise InputError(f"Cannot open {path} as a livelab recording: {why}") from error
    return traces, bool(numbered)


def _unpack(source: Path) -> Scratch:
    scratch = Scratch()
    with zipfile.ZipFile(source) as archive:
        members = [m for m in archive.infolist() if _MEMBER.fullmatch(m.filename)]
        size = sum(member.file_size for member in members)
        if size > _MAX_EXPANSION * source.stat().st_size + MAX_LINE_BYTES:
            raise ValueError(f"it would unpack to {size:,} bytes, far more than a recording does.")
        if any(m.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for m in members):
            raise ValueError("it uses a compression other than deflate.")
        archive.extractall(scratch.path, members)
    return scratch


def _read_folder(folder: Path, keepsake: Scratch | None) -> Trace:
    if not (folder / MANIFEST).is_file():
        raise ValueError(f"it has no {MANIFEST}. Give a saved file, or one run's own folder.")
    limits = {MANIFEST: MAX_LINE_BYTES, JOURNAL: MAX_JOURNAL_BYTES}
    for name in (*limits, *MEDIA_FILES.values()):
        if (folder / name).is_symlink():
            raise ValueError(f"{name} is a link, which could point at any file.")
        if name in limits and (folder / name).stat().st_size > limits[name]:
            raise ValueError(f"{name} is over the limit of {limits[name] >> 20} MB.")
    manifest = json.loads((folder / MANIFEST).read_bytes())
    if manifest["format"] != FORMAT:
        raise ValueError(
            f"it has format version {manifest['format']!r}, and this livelab reads version "
            f"{FORMAT}. Upgrade livelab."
        )
    records: list[Record] = []
    batches: defaultdict[tuple[str, str], list[Packets]] = defaultdict(list)
    with (folder / JOURNAL).open("rb") as file:
        while (line := file.readline(MAX_LINE_BYTES)).endswith(b"\n"):  # a kill may tear the last
            entry = json.loads(line)
            if "stream" in entry:
                batches[entry["stream"], entry["hop"]].append(_read_packets(entry))
            else:
                records.append(_read_record(**entry))
        if len(line) == MAX_LINE_BYTES:
            raise ValueError(f"a line is over the limit of {MAX_LINE_BYTES >> 20} MB.")
    columns = {key: _checked(*key, np.concatenate(rows)) for key, rows in batches.items()}
    checked = TypeAdapter(Manifest).validate_python(manifest)
    return Trace(checked, records, columns, folder, keepsake)


def _read_record(seq: int, t_s: float, kind: str, data: dict[str, Any]) -> Record:
    if not 0 <= t_s <= 2 * MAX_SECONDS:
        raise ValueError(f"a record lies at {t_s} s, outside any call.")
    return Record(int(seq), float(t_s), str(kind), dict(data))


def _read_packets(entry: dict[str, Any]) -> Packets:
    rows = np.empty(len(entry["seq"]), PACKET)
    for field in _FIELDS:
        rows[field] = entry[field]
    return rows


def _checked(stream: str, hop: str, rows: Packets) -> Packets:
    """Refuse numbers that would make a view allocate more than a real call could."""
    if stream not in STREAMS or hop not in HOPS_UP + HOPS_DOWN:
        raise ValueError(f"it has packets of an unknown stream or hop, {stream!r} at {hop!r}.")
    rates = np.where(rows["rate"] > 0, rows["rate"], 16_000)
    sound_s = (rows["bytes"] / 2 / rates).sum() if stream in ("mic", "speaker") else 0
    stored = rows[rows["offset"] >= 0]
    if not (
        ((rows["t_s"] >= 0) & (rows["t_s"] <= 2 * MAX_SECONDS)).all()
        and ((rates >= MIN_RATE) & (rates <= MAX_RATE)).all()
        and sound_s <= 2 * MAX_SECONDS
        and stored["bytes"].sum() <= (stored["offset"] + stored["bytes"]).max(initial=0)
    ):
        raise ValueError(f"the times, sizes or rates of its {stream} packets are impossible.")
    return rows
