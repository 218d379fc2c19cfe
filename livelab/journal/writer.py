"""Appends a running call's records and media to its folder."""

import contextlib
import json
import re
import tempfile
import threading
from collections import defaultdict
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import BinaryIO

import numpy as np

from livelab.errors import LabError
from livelab.journal.files import JOURNAL, MANIFEST, Scratch, packet_lines, record_line
from livelab.journal.records import MEDIA_FILES, PACKET, ROW, Json, Manifest, Record, Trace
from livelab.journal.secrets import Secrets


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
        self._seq = self._flushed_lines = 0
        self._lines: list[bytes] = []  # of records, which take more room as objects
        self._records: list[Record] = []  # those lines that `trace` has had to parse
        # Packets since the last flush, and batches of earlier ones: one growing array would leave
        # holes in the heap as large as itself.
        self._fresh: defaultdict[tuple[str, str], bytearray] = defaultdict(bytearray)
        self._batches: defaultdict[tuple[str, str], list[bytes]] = defaultdict(list)
        self._sizes = dict.fromkeys(MEDIA_FILES, 0)
        self._files: dict[str, BinaryIO] = {}
        self._lock, self._reading = threading.Lock(), threading.Lock()
        self._closed = False
        self._final: Trace | None = None
        try:
            self._scratch = None if runs_dir else Scratch()
            self.folder = self._scratch.path if self._scratch else self._make_folder(runs_dir)
        except OSError as error:
            raise LabError(
                f"Cannot record in {runs_dir or tempfile.gettempdir()}: {error.strerror}. "
                "Free some space, or pass another runs_dir."
            ) from error

    def _make_folder(self, runs_dir: Path | None) -> Path:
        assert runs_dir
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
            self._lines.append(record_line(record))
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
            self._fresh[stream, hop] += ROW.pack(self._seq, t_s, size, offset, rate, envelope)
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
        with self._lock:
            fresh, self._fresh = self._fresh, defaultdict(bytearray)
            for key, rows in fresh.items():
                self._batches[key].append(bytes(rows))
        new, self._flushed_lines = self._lines[self._flushed_lines :], len(self._lines)
        self._write(JOURNAL, b"".join([*packet_lines(fresh), *new]))
        self._flush_files()

    def trace(self) -> Trace:
        """Everything so far. Once the journal is closed, it is the same object each time."""
        with self._reading:
            if self._final:
                return self._final
            closed, seq = self._closed, self._seq
            with self._lock:
                fresh = {key: bytes(rows) for key, rows in list(self._fresh.items())}
                copies = {
                    key: b"".join([*self._batches[key], fresh.get(key, b"")])
                    for key in dict.fromkeys([*self._batches, *fresh])
                }
            self._records += [Record(**json.loads(x)) for x in self._lines[len(self._records) :]]
            self._flush_files()
            columns = {key: np.frombuffer(rows, PACKET) for key, rows in copies.items()}
            trace = Trace(
                self.manifest,
                [record for record in self._records if record.seq < seq],
                {key: rows[: np.searchsorted(rows["seq"], seq)] for key, rows in columns.items()},
                self.folder,
                self._scratch,
            )
            if closed:
                self._final = trace
                for copied in (self._lines, self._fresh, self._batches):
                    copied.clear()
            return trace

    def close(self) -> None:
        """Write the rest and close the files."""
        self.flush()
        with self._lock:
            while self._files:
                with contextlib.suppress(OSError):  # `failure` has it already
                    self._files.popitem()[1].close()
        self._closed = True
