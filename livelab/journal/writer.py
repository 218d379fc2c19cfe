"""Appends a running call's records and media to its folder."""

import contextlib
import json
import mmap
import re
import tempfile
import threading
from bisect import bisect_left
from collections import defaultdict, deque
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import BinaryIO

import numpy as np

from livelab.errors import LabError
from livelab.journal.files import JOURNAL, MANIFEST, Scratch, decode, packet_lines, record_line
from livelab.journal.records import MEDIA_FILES, PACKET, ROW, Manifest, Packets, Record, Trace
from livelab.journal.secrets import Secrets
from livelab.wire import Json


class _Column:
    """One hop's packets. Rows never change once written, so readers share them without a copy.

    They lie outside the heap, where a buffer that grows would leave holes as large as itself.
    """

    def __init__(self) -> None:
        self._buffer = mmap.mmap(-1, 1 << 16)
        self._size = self._flushed = 0

    def append(self, *row: float) -> None:
        if self._size == len(self._buffer):
            grown = mmap.mmap(-1, 2 * self._size)
            grown[: self._size] = memoryview(self._buffer)
            self._buffer = grown
        ROW.pack_into(self._buffer, self._size, *row)
        self._size += ROW.size

    def unflushed(self) -> bytes:
        start, self._flushed = self._flushed, self._size
        return self._buffer[start : self._size]

    def before(self, seq: int) -> Packets:
        count = self._size // ROW.size
        rows = np.frombuffer(memoryview(self._buffer).toreadonly(), PACKET, count)
        return rows[: bisect_left(rows["seq"], seq)]


class Journal:
    """The one writer of a call. `trace()` may be called from any thread.

    Attributes:
        folder: Where it writes.
        kept: Whether that folder stays afterwards. If not, it holds only media, for a while.
        failure: The error that stopped it writing, such as a full disk.
    """

    def __init__(
        self, manifest: Manifest, now: Callable[[], float], runs_dir: Path | None, secrets: Secrets
    ) -> None:
        self.secrets = secrets
        self.manifest: Manifest = secrets.scrub(manifest)
        self.kept = runs_dir is not None
        self.failure: OSError | None = None
        self._now, self._began = now, now()
        self._seq = 0
        self._records: list[Record] = []
        self._unparsed: deque[bytes] = deque()  # a record is smaller as a line, until it is read
        self._unflushed: list[bytes] = []
        self._columns: defaultdict[tuple[str, str], _Column] = defaultdict(_Column)
        self._sizes = dict.fromkeys(MEDIA_FILES, 0)
        self._files: dict[str, BinaryIO] = {}
        self._lock, self._reading = threading.Lock(), threading.Lock()
        self._closed = False
        self._final: Trace | None = None
        try:
            if runs_dir:
                self._scratch, self.folder = None, self._make_folder(runs_dir)
            else:
                self._scratch = Scratch()
                self.folder = self._scratch.path
        except OSError as error:
            raise LabError(
                f"Cannot record in {runs_dir or tempfile.gettempdir()}: {error.strerror}. "
                "Free some space, or pass another runs_dir."
            ) from error

    def _make_folder(self, runs_dir: Path) -> Path:
        runs_dir.mkdir(parents=True, exist_ok=True)
        name = re.sub(r"\W+", "-", self.manifest["name"])[:40]
        prefix = f"{datetime.now():%Y%m%d-%H%M%S}-{name}-"
        folder = Path(tempfile.mkdtemp(prefix=prefix, dir=runs_dir))  # private to the user
        (folder / ".gitignore").write_text("*\n")
        (folder / MANIFEST).write_text(json.dumps(self.manifest, indent=1))
        (folder / JOURNAL).touch()
        return folder

    def now_s(self) -> float:
        """Seconds since the call began."""
        return self._now() - self._began

    def scrub(self, text: str) -> str:
        """The text without this call's secrets."""
        return str(self.secrets.scrub(text))

    def record(self, kind: str, data: Json) -> None:
        """Append a record, without its secrets."""
        if not self._closed:
            record = Record(self._seq, round(self.now_s(), 6), kind, self.secrets.scrub(data))
            self._unparsed.append(line := record_line(record))
            if self.kept:
                self._unflushed.append(line)
            self._seq += 1

    def packet(
        self,
        stream: str,
        hop: str,
        size: int,
        offset: int = -1,
        rate: int = 0,
        envelope: int = 0,
        t_s: float | None = None,
    ) -> None:
        """Append a packet, now unless `t_s` says when."""
        if not self._closed:
            t_s = self._now() - self._began if t_s is None else t_s
            self._columns[stream, hop].append(self._seq, t_s, size, offset, rate, envelope)
            self._seq += 1

    def store(self, stream: str, data: bytes) -> int:
        """Append bytes to a stream's media file, and give their offset."""
        offset = self._sizes[stream]
        self._sizes[stream] += len(data)
        if "media" not in self.manifest["omitted"]:
            self._write(MEDIA_FILES[stream], data)
        return offset

    def _write(self, name: str, data: bytes) -> None:
        if self.failure or self._closed:
            return
        try:
            if name not in self._files:
                self._files[name] = (self.folder / name).open("ab", buffering=1 << 16)
            self._files[name].write(data)
        except OSError as error:
            self.failure = error

    def _flush_files(self) -> None:
        with self._lock:
            try:
                for file in list(self._files.values()):
                    file.flush()
            except OSError as error:
                self.failure = error

    def flush(self) -> None:
        """Put all that is new on disk: media first, so that no line points past it."""
        if not self.kept:
            return
        self._flush_files()
        lines: list[bytes] = []
        for (stream, hop), column in self._columns.items():
            lines += packet_lines(stream, hop, column.unflushed())
        self._write(JOURNAL, b"".join(lines + self._unflushed))
        self._unflushed.clear()
        self._flush_files()

    def trace(self) -> Trace:
        """Everything so far. Once the journal is closed, it is the same object each time."""
        with self._reading:
            if self._final:
                return self._final
            closed, seq = self._closed, self._seq
            while self._unparsed:
                self._records.append(Record(**decode(self._unparsed.popleft().decode())))
            records = self._records[: bisect_left(self._records, seq, key=lambda r: r.seq)]
            columns = {key: column.before(seq) for key, column in self._columns.copy().items()}
            self._flush_files()
            if closed:  # a process may hold only so many mappings
                columns = {key: rows.copy() for key, rows in columns.items()}
                self._columns.clear()
            trace = Trace(self.manifest, records, columns, self.folder, self._scratch)
            self._final = trace if closed else None
            return trace

    def close(self) -> None:
        """Write the rest and close the files."""
        self.flush()
        with self._lock:
            while self._files:
                with contextlib.suppress(OSError):  # `failure` has it already
                    self._files.popitem()[1].close()
        self._closed = True
