"""Keeps a fault in recording from ending the call that is being recorded."""

import logging

from livelab.journal import Journal

_log = logging.getLogger("livelab")


class Guard:
    """Swallows an exception in its `with` block. The first is logged, and marks the recording."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._failed = False

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if not isinstance(error, Exception):
            return False
        if not self._failed:
            self._failed = True
            # The exception's text could hold a secret, and the fault may be in redaction itself.
            why = type(error).__name__
            _log.error("livelab failed to record part of a call (%s). The call goes on.", why)
            self._journal.note_damage(f"Part of the call could not be recorded ({why}).")
        return True
