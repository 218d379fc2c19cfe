"""Opens a recording, which may be a stranger's: it is only data, and of bounded size."""

import io
import json
import re
import zipfile
import zlib
from collections import defaultdict
from pathlib import Path
from typing import BinaryIO

import numpy as np
from pydantic import TypeAdapter

from livelab.arguments import PathLike, as_path
from livelab.errors import InputError
from livelab.journal.files import FIELDS, JOURNAL, MANIFEST, Scratch, decode
from livelab.journal.records import (
    FORMAT,
    HOPS_DOWN,
    HOPS_UP,
    MAX_SECONDS,
    MEDIA_FILES,
    PACKET,
    STREAMS,
    Manifest,
    Packets,
    Record,
    Trace,
)
from livelab.journal.shapes import check_shape
from livelab.wire import MAX_RATE, MIN_RATE, Json

MAX_LINE_BYTES = 16 << 20
MAX_JOURNAL_BYTES = 512 << 20
_MAX_EXPANSION = 50  # a real file unpacks to at most about 15 times its size
_NAMES = "|".join(map(re.escape, [MANIFEST, JOURNAL, *MEDIA_FILES.values()]))
_MEMBER = re.compile(rf"([^./\\][^/\\]*/){{0,2}}({_NAMES})")  # zipping a folder again adds one
_MANIFEST = TypeAdapter(Manifest)


def load(path: PathLike) -> tuple[list[Trace], bool]:
    """Read a saved zip or a folder. Gives its traces, and whether it is a comparison."""
    source, scratch = as_path(path), None
    try:
        folder = source.resolve().parent if source.name in (MANIFEST, JOURNAL) else source.resolve()
        if not folder.is_dir():
            with source.open("rb") as file:
                scratch = _unpack(file)
            folder = scratch.path
        runs, is_comparison = _find_runs(folder)
        return [_read_folder(run, scratch) for run in runs], is_comparison
    except (
        *(OSError, EOFError, zipfile.BadZipFile, zlib.error, RuntimeError),
        *(ValueError, TypeError, KeyError, OverflowError),
    ) as error:
        why = getattr(error, "strerror", None) or str(error)[:300]
        raise InputError(f"Cannot open {path} as a livelab recording: {why}") from error


def from_bytes(data: bytes) -> Trace:
    """The trace that `files.to_bytes` gave."""
    scratch = _unpack(io.BytesIO(data))
    return _read_folder(scratch.path, scratch)


def _unpack(file: BinaryIO) -> Scratch:
    scratch, packed = Scratch(), file.seek(0, io.SEEK_END)
    with zipfile.ZipFile(file) as archive:
        members = [m for m in archive.infolist() if _MEMBER.fullmatch(m.filename)]
        size = sum(member.file_size for member in members)
        if size > _MAX_EXPANSION * packed + MAX_LINE_BYTES:
            raise ValueError(f"it would unpack to {size:,} bytes, far more than a recording does.")
        if any(m.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for m in members):
            raise ValueError("it uses a compression other than deflate.")
        archive.extractall(scratch.path, members)
    return scratch


def _find_runs(folder: Path) -> tuple[list[Path], bool]:
    """The folder of a run, or the numbered ones of a comparison, here or in one folder below."""
    if (folder / MANIFEST).is_file():
        return [folder], False
    manifests = [*folder.glob(f"*/{MANIFEST}")] or [*folder.glob(f"*/[0-9]*/{MANIFEST}")]
    runs = sorted(manifest.parent for manifest in manifests)
    if not runs:
        raise ValueError(f"it has no {MANIFEST}. Give a saved file, or one run's own folder.")
    if any(run.resolve() != folder.resolve() / run.relative_to(folder) for run in runs):
        raise ValueError("a folder in it is a link, which could point anywhere.")
    if all(run.name.isdecimal() and run.parent == runs[0].parent for run in runs):
        return sorted(runs, key=lambda run: int(run.name)), True
    if runs[1:]:
        raise ValueError(f"it holds {len(runs)} runs. Give one's folder, such as {runs[-1].name}.")
    return runs, False


def _read_folder(folder: Path, keepsake: Scratch | None) -> Trace:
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
            entry = decode(line.decode("utf-8-sig"))
            if "stream" in entry:
                batches[entry["stream"], entry["hop"]].append(_read_packets(entry))
            else:
                records.append(_read_record(**entry))
        if len(line) == MAX_LINE_BYTES:
            raise ValueError(f"a line is over the limit of {MAX_LINE_BYTES >> 20} MB.")
    columns = {key: _checked(*key, np.concatenate(rows)) for key, rows in batches.items()}
    if "name" in manifest:  # version 1 may have a number there
        manifest["name"] = str(manifest["name"])
    trace = Trace(_MANIFEST.validate_python(manifest), records, columns, folder, keepsake)
    check_shape("config", trace.manifest["config"])
    if trace.missing_media():  # its owner has deleted it
        trace.manifest["omitted"].insert(0, "media")
    return trace


def _read_record(seq: int, t_s: float, kind: str, data: Json) -> Record:
    if not 0 <= t_s <= 2 * MAX_SECONDS:
        raise ValueError(f"a record lies at {t_s} s, outside any call.")
    check_shape(kind, data)
    return Record(int(seq), float(t_s), str(kind), dict(data))


def _read_packets(entry: Json) -> Packets:
    rows = np.empty(len(entry["seq"]), PACKET)
    for field in FIELDS:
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
