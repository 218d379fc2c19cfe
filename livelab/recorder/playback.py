"""Accounts for the agent's audio once ADK has yielded it: each byte is played or discarded."""

from collections import deque

from livelab.journal import Journal
from livelab.media import SPEAKER_BYTES_PER_S


class PlaybackLog:
    """Turns a speaker's counts of bytes into `played` and `discarded` packets."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._packets: deque[tuple[int, int, int]] = deque()  # size, offset and rate
        self._bytes = 0
        self._sounded = 0  # bytes of the first packet, which began to sound at _began_s
        self._began_s = 0.0

    @property
    def unplayed(self) -> int:
        """How many bytes are neither played nor discarded."""
        return self._bytes - self._sounded

    def add(self, size: int, offset: int, rate: int) -> None:
        """Takes a packet that ADK has yielded."""
        self._packets.append((size, offset, rate))
        self._bytes += size

    def played(self, size: int, ago_s: float = 0.0) -> None:
        """Notes that the next `size` bytes finished sounding `ago_s` ago."""
        size = min(size, self.unplayed)
        t_s = max(0.0, self._journal.now_s() - ago_s - size / SPEAKER_BYTES_PER_S)
        while self._packets and (size or not self._packets[0][0]):
            if not self._sounded:
                self._began_s = max(t_s, self._began_s)
            step = min(size, self._packets[0][0] - self._sounded)
            self._sounded += step
            size -= step
            t_s += step / SPEAKER_BYTES_PER_S
            if self._sounded == self._packets[0][0]:
                self._take("played", self._sounded, self._began_s)

    def discarded(self, size: int | None = None) -> None:
        """Notes that the next `size` bytes, by default all, were dropped unheard."""
        size = self.unplayed if size is None else min(size, self.unplayed)
        if self._sounded:
            self._take("played", self._sounded, self._began_s)
        while size:
            step = min(size, self._packets[0][0])
            self._take("discarded", step)
            size -= step

    def _take(self, hop: str, size: int, t_s: float | None = None) -> None:
        whole, offset, rate = self._packets.popleft()
        self._journal.packet("speaker", hop, size, offset, rate, t_s=t_s)
        self._bytes -= size
        self._sounded = 0
        if size < whole:
            self._packets.appendleft((whole - size, offset + size, rate))
