"""Opens a recording as far as it can. It may be a stranger's, so it is only ever data."""

import json
import re
import zipfile
import zlib
from collections import defaultdict
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from pydantic import TypeAdapter

from livelab.arguments import PathLike, as_path
from livelab.errors import InputError
from livelab.journal import files, migration
from livelab.journal.files import FIELDS, JOURNAL, MANIFEST, Closing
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
    TemporaryFolder,
    Trace,
)
from livelab.journal.shapes import check_shape
from livelab.wire import MAX_RATE, MIN_RATE, Json
from livelab.wording import count

_LATEST_S = 2 * MAX_SECONDS
_MOST_BAD_LINES = 1000  # reading stops there, so that a file of rubbish costs little
_NAMES = [MANIFEST, JOURNAL, *MEDIA_FILES.values()]
# A comparison's files lie one folder down, and zipping its folder again adds another.
_MEMBER = re.compile(rf"([^./\\][^/\\]*/){{0,2}}({'|'.join(map(re.escape, _NAMES))})")
_MANIFEST, _CLOSING = TypeAdapter(Manifest), TypeAdapter(Closing)
_BAD_DATA = (ValueError, TypeError, KeyError, OverflowError, RuntimeError)


def load(path: PathLike) -> tuple[list[Trace], bool]:
    """Read a saved zip or a folder. Gives its traces, and whether it is a comparison."""
    source, temporary = as_path(path), None
    try:
        folder = source.resolve().parent if source.name in (MANIFEST, JOURNAL) else source.resolve()
        if not folder.is_dir():
            temporary = _unpack(source)
            folder = temporary.path
        runs, is_comparison = _find_runs(folder)
        return [_read_folder(run, temporary) for run in runs], is_comparison
    except (OSError, EOFError, zipfile.BadZipFile, zlib.error, *_BAD_DATA) as error:
        why = getattr(error, "strerror", None) or str(error)[:300]
        raise InputError(f"Cannot open {path} as a livelab recording: {why}") from error


def _unpack(source: Path) -> TemporaryFolder:
    temporary = TemporaryFolder()
    with zipfile.ZipFile(source) as archive:
        members = [m for m in archive.infolist() if _MEMBER.fullmatch(m.filename)]
        if files.expands_too_far(members, source.stat().st_size):
            raise ValueError(
                f"it would unpack to {sum(m.file_size for m in members):,} bytes, far more than "
                "save() allows. If you trust it, unzip it and open the folder."
            )
        if any(m.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for m in members):
            raise ValueError("it uses a compression other than deflate.")
        archive.extractall(temporary.path, members)
    return temporary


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


def _read_folder(folder: Path, temporary: TemporaryFolder | None) -> Trace:
    for name in _NAMES:
        if (folder / name).is_symlink():
            raise ValueError(f"{name} is a link, which could point at any file.")
    try:
        fields = json.loads((folder / MANIFEST).read_bytes())
    except ValueError as error:
        raise ValueError(f"its {MANIFEST} is cut short or damaged. Get another copy.") from error
    if fields["format"] not in (1, FORMAT):
        raise ValueError(
            f"it has format version {fields['format']!r}, and this livelab reads up to version "
            f"{FORMAT}. Upgrade livelab."
        )
    journal = _JournalFile(folder / JOURNAL)
    records, columns, closing = journal.records, journal.columns, journal.closing
    written = {} if "media" in fields.get("omitted", ()) else _media_referred_to(columns)
    if fields["format"] == 1:
        fields, records, closing = migration.from_format_1(fields, records, journal.lines, written)
    manifest = _MANIFEST.validate_python(fields)
    check_shape("config", manifest["config"])
    check_shape("prices", manifest["prices"])

    written = closing["media_bytes"] if closing else written
    found, lost = files.measure_media(folder, written)
    if "media" not in manifest["omitted"] and any(written.get(s) and not found[s] for s in found):
        manifest["omitted"].insert(0, "media")  # so that the missing file is not read as silence
    damage = [*_journal_damage(closing, journal.lines), *journal.damage, *lost]
    return Trace(manifest, records, columns, damage, found, folder, temporary)


def _journal_damage(closing: Closing | None, lines: int) -> list[str]:
    if closing is None:
        state = "stops before the call's end" if lines else "is missing or empty"
        return [
            f"{JOURNAL} {state}: the call is still running, its process was killed, the disk was "
            "full, or this copy is cut short."
        ]
    changed = f"{JOURNAL} has {lines:,} lines, where {closing['lines']:,} were written."
    return closing["damage"] + ([] if lines == closing["lines"] else [changed])


def _media_referred_to(columns: dict[tuple[str, str], Packets]) -> dict[str, int]:
    """By stream, how long its media file must be to hold every packet."""
    lengths: dict[str, int] = {}
    for (stream, _), rows in columns.items():
        lengths[stream] = max(lengths.get(stream, 0), _stored_end(rows))
    return lengths


def _stored_end(rows: Packets) -> int:
    return int((rows["offset"] + rows["bytes"]).max(initial=0, where=rows["offset"] >= 0))


class _JournalFile:
    """What can be read of a journal's file. `damage` says what was left out, quoting none of it."""

    def __init__(self, path: Path) -> None:
        self.records: list[Record] = []
        self.columns: dict[tuple[str, str], Packets] = {}
        self.closing: Closing | None = None
        self.damage: list[str] = []
        self.lines = 0
        self._batches: defaultdict[tuple[str, str], list[Packets]] = defaultdict(list)
        if path.is_file():
            self._read_lines(path)
        for (stream, hop), batches in self._batches.items():
            rows = np.concatenate(batches)
            self.columns[stream, hop] = kept = rows[_possible(stream, rows)]
            if len(kept) < len(rows):
                self.damage.append(
                    f"{count(len(rows) - len(kept), f'{stream} packet')} at the hop {hop} had an "
                    "impossible time, size or rate, and cannot be used."
                )

    def _read_lines(self, path: Path) -> None:
        faults = []
        with path.open("rb") as file:
            for number, line in enumerate(file, 1):
                if line.isspace():
                    continue
                try:
                    self._add(files.decode(line.decode().removeprefix("\ufeff")))
                except _BAD_DATA as error:
                    if not line.endswith(b"\n"):  # the file stops in the middle of this line
                        break
                    why = error if isinstance(error, InputError) else "it is no record or packet."
                    faults.append(f"line {number}: {why}")
                    if len(faults) == _MOST_BAD_LINES:
                        break
                self.lines += 1
        self.lines -= self.closing is not None
        if faults:
            self.damage.append(
                f"{count(len(faults), 'line')} of {JOURNAL} cannot be read. "
                f"The first is {faults[0]}"
            )

    def _add(self, entry: Json) -> None:
        if "kind" in entry:
            if not 0 <= entry["t_s"] <= _LATEST_S:
                raise InputError(f"its time is outside the {_LATEST_S // 3600} hours of a call.")
            check_shape(entry["kind"], entry["data"])
            seq, t_s, data = int(entry["seq"]), float(entry["t_s"]), dict(entry["data"])
            self.records.append(Record(seq, t_s, str(entry["kind"]), data))
        elif "lines" in entry:
            self.closing = _CLOSING.validate_python(entry)
        elif entry["stream"] in STREAMS and entry["hop"] in HOPS_UP + HOPS_DOWN:
            rows = np.empty(len(entry["seq"]), PACKET)
            for field in FIELDS:
                rows[field] = entry[field]
            self._batches[entry["stream"], entry["hop"]].append(rows)
        else:
            raise InputError("its packets are of an unknown stream or hop.")


def _possible(stream: str, rows: Packets) -> NDArray[np.bool_]:
    """False for each packet that would make a view allocate more than a real call could."""
    rates = np.where(rows["rate"] > 0, rows["rate"], 16_000)
    sound_s = rows["bytes"] / 2 / rates * (stream in ("mic", "speaker"))
    possible: NDArray[np.bool_] = (rows["t_s"] >= 0) & (rows["t_s"] <= _LATEST_S)
    possible &= (rates >= MIN_RATE) & (rates <= MAX_RATE) & (sound_s <= _LATEST_S)
    stored_bytes = np.cumsum(rows["bytes"] * (possible & (rows["offset"] >= 0)))
    possible &= (np.cumsum(sound_s * possible) <= _LATEST_S) & (stored_bytes <= _stored_end(rows))
    return possible
