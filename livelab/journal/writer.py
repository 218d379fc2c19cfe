"""Appends a running call's records and media to its folder."""

import contextlib
import json
import os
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
from livelab.journal import files
from livelab.journal.files import JOURNAL, MANIFEST
from livelab.journal.records import (
    MEDIA_FILES,
    PACKET,
    ROW,
    Manifest,
    Record,
    TemporaryFolder,
    Trace,
)
from livelab.journal.secrets import Secrets
from livelab.journal.words import WordFilter
from livelab.wire import Json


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
        self._words = WordFilter() if "words" in manifest["omitted"] else None
        if self._words:
            self.manifest = self._words.manifest(self.manifest)
        self.kept = runs_dir is not None
        self.failure: OSError | None = None
        self._now, self._began = now, now()
        self._seq = self._lines_written = 0
        self._records: list[Record] = []
        self._unparsed: deque[bytes] = deque()  # a record is smaller as a line, until it is read
        self._unflushed: list[bytes] = []
        self._columns: defaultdict[tuple[str, str], bytearray] = defaultdict(bytearray)
        self._flushed_bytes: dict[tuple[str, str], int] = {}  # of each column
        self._media_bytes = dict.fromkeys(MEDIA_FILES, 0)
        self._damage: list[str] = []
        self._files: dict[str, BinaryIO] = {}
        self._lock, self._reading = threading.Lock(), threading.Lock()
        self._closed = False
        self._final: Trace | None = None
        try:
            if runs_dir:
                self._temporary, self.folder = None, self._make_folder(runs_dir)
            elif "media" in manifest["omitted"]:  # there is nothing to write
                self._temporary, self.folder = None, Path(os.devnull)
            else:
                self._temporary = TemporaryFolder()
                self.folder = self._temporary.path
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
        """Append a record, without its secrets. No value in it makes this raise."""
        if self._closed:
            return
        try:
            data = self.secrets.scrub(data)
            if self._words:
                data = self._words.record(kind, data)
            line = files.record_line(Record(self._seq, round(self.now_s(), 6), kind, data))
        except Exception:  # such as a value whose repr() raises; the call matters more
            self.note_damage(f"A record of the kind {kind} could not be written.")
            return
        self._unparsed.append(line)
        if self.kept:
            self._unflushed.append(line)
        self._seq += 1

    def note_damage(self, sentence: str) -> None:
        """Note that something was lost, so that the recording cannot pass as whole."""
        if sentence not in self._damage:
            self._damage.append(sentence)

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
            self._columns[stream, hop].extend(
                ROW.pack(self._seq, t_s, size, offset, rate, envelope)
            )
            self._seq += 1

    def store(self, stream: str, data: bytes) -> int:
        """Append bytes to a stream's media file, and give their offset."""
        offset = self._media_bytes[stream]
        if not self._closed:
            if "media" not in self.manifest["omitted"]:
                self._write(MEDIA_FILES[stream], data)
            self._media_bytes[stream] += len(data)
        return offset

    def _media_written(self) -> dict[str, int]:
        return {} if "media" in self.manifest["omitted"] else self._media_bytes.copy()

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
        for key, column in self._columns.items():
            lines += files.packet_lines(*key, bytes(column[self._flushed_bytes.get(key, 0) :]))
            self._flushed_bytes[key] = len(column)
        lines += self._unflushed
        self._write(JOURNAL, b"".join(lines))
        self._lines_written += len(lines)
        self._unflushed.clear()
        self._flush_files()

    def trace(self) -> Trace:
        """Everything so far. Once the journal is closed, it is the same object each time."""
        with self._reading:
            if self._final:
                return self._final
            closed, seq, written = self._closed, self._seq, self._media_written()
            while self._unparsed:
                self._records.append(Record(**files.decode(self._unparsed.popleft().decode())))
            # The call's thread may be appending meanwhile, so all is cut off at one `seq`.
            records = self._records[: bisect_left(self._records, seq, key=lambda r: r.seq)]
            columns = {}
            for key, column in self._columns.copy().items():
                rows = np.frombuffer(bytes(column), PACKET)
                columns[key] = rows[: bisect_left(rows["seq"], seq)]
            self._flush_files()
            found, lost = files.measure_media(self.folder, written)
            damage = self._damage + lost
            trace = Trace(
                self.manifest, records, columns, damage, found, self.folder, self._temporary
            )
            if closed:
                self._columns.clear()
            self._final = trace if closed else None
            return trace

    def close(self) -> None:
        """Write the rest and the closing line, and close the files."""
        self.flush()
        if self.kept:
            closing = files.closing_line(self._lines_written, self._media_written(), self._damage)
            self._write(JOURNAL, closing)
            self._flush_files()
        with self._lock:
            while self._files:
                with contextlib.suppress(OSError):  # `failure` has it already
                    self._files.popitem()[1].close()
        self._closed = True
