"""Accounts for the agent's audio after ADK has yielded it."""

from collections import deque

from livelab.errors import InputError
from livelab.journal import Journal
from livelab.media import SPEAKER_BYTES_PER_S


class Speaker:
    """Turns a client's byte counts into `played` and `discarded` packets, or models a client.

    Attributes:
        flushes: Whether the modelled client drops its queue on an interruption, as it should.
    """

    def __init__(self, journal: Journal, modelled: bool) -> None:
        self.flushes = True
        self._journal, self._modelled = journal, modelled
        self._queue: deque[tuple[int, int, int]] = deque()  # size, offset and rate
        self._queued_bytes = 0
        self._sounded = 0  # of the first packet, which began at _began_s
        self._began_s = 0.0
        self._model_s = 0.0  # how far the modelled client has played

    @property
    def backlog_s(self) -> float:
        """How much is left to play."""
        self.catch_up()
        return (self._queued_bytes - self._sounded) / SPEAKER_BYTES_PER_S

    def add(self, size: int, offset: int, rate: int) -> None:
        """Queue a packet that ADK has yielded."""
        self.catch_up()
        self._queue.append((size, offset, rate))
        self._queued_bytes += size

    def played(self, size: int, ago_s: float = 0.0) -> None:
        """The next `size` bytes finished sounding `ago_s` ago."""
        size = self._available(size)
        t_s = max(0.0, self._journal.now_s() - ago_s - size / SPEAKER_BYTES_PER_S)
        while self._queue and (size or not self._queue[0][0]):
            if not self._sounded:
                self._began_s = max(t_s, self._began_s)
            step = min(size, self._queue[0][0] - self._sounded)
            self._sounded, size, t_s = (
                self._sounded + step,
                size - step,
                t_s + step / SPEAKER_BYTES_PER_S,
            )
            if self._sounded == self._queue[0][0]:
                self._take("played", self._sounded, self._began_s)

    def discarded(self, size: int) -> None:
        """The next `size` bytes were dropped unheard."""
        size = self._available(size)
        if self._sounded:
            self._take("played", self._sounded, self._began_s)
        while size:
            step = min(size, self._queue[0][0])
            self._take("discarded", step)
            size -= step

    def interrupted(self) -> None:
        """Let the modelled client react to an interruption."""
        if self._modelled and self.flushes:
            self.catch_up()
            self.discarded(self._queued_bytes)

    def close(self) -> None:
        """Settle up. What a real client never reported stays unaccounted for."""
        self.catch_up()
        self.discarded(self._queued_bytes if self._modelled else 0)

    def catch_up(self) -> None:
        """Play the modelled client up to now. It needs no timer, since packets are backdated."""
        if self._modelled:
            now_s = self._journal.now_s()
            elapsed = int((now_s - self._model_s) * SPEAKER_BYTES_PER_S / 2) * 2
            size = self._available(elapsed)
            self._model_s += size / SPEAKER_BYTES_PER_S
            self.played(size, now_s - self._model_s)
            if not self._queue:
                self._model_s = now_s

    def _available(self, size: int) -> int:
        if size < 0:
            raise InputError(f"A count of audio bytes cannot be negative, and {size} is.")
        return min(size, self._queued_bytes - self._sounded)

    def _take(self, hop: str, size: int, t_s: float | None = None) -> None:
        whole, offset, rate = self._queue.popleft()
        self._journal.packet("speaker", hop, size, offset, rate, t_s=t_s)
        self._queued_bytes -= size
        self._sounded = 0
        if size < whole:
            self._queue.appendleft((whole - size, offset + size, rate))
