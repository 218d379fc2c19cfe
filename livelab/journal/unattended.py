"""The journal of someone else's call, which must go on whatever becomes of the disk."""

import logging
from collections.abc import Callable
from pathlib import Path

from livelab.errors import LabError
from livelab.journal.records import Manifest
from livelab.journal.secrets import Secrets
from livelab.journal.writer import Journal

_log = logging.getLogger("livelab")


class UnattendedJournal(Journal):
    """Logs one line where a Journal would fail. Nobody reads it, so it keeps nothing in memory."""

    def __init__(
        self, manifest: Manifest, now: Callable[[], float], runs_dir: Path | None, secrets: Secrets
    ) -> None:
        self._logged = False
        if runs_dir:
            try:
                super().__init__(manifest, now, runs_dir, secrets)
                return
            except LabError as error:
                _log.error("A call goes on unrecorded. %s", error)
        super().__init__({**manifest, "omitted": ["media"]}, now, None, secrets)

    def flush(self) -> None:
        super().flush()
        for held in (self._columns, self._flushed_bytes, self._unparsed):
            held.clear()
        if self.failure and not self._logged:
            self._logged = True
            _log.error("A call goes on unrecorded. %s: %s.", self.folder, self.failure.strerror)
