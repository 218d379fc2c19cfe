"""Feeds one track of the page's speaker."""

import asyncio

from livelab.bridge.frames import PCM
from livelab.console.link import Link
from livelab.media import SPEAKER_BYTES_PER_S

AHEAD_S = 0.8
FRAME_BYTES = SPEAKER_BYTES_PER_S // 5


class PageSpeaker:
    """Keeps the page at most a second ahead, so that a flush never queues behind audio.

    It goes by the clock and not by the page's reports, which a running cell can hold up.
    """

    def __init__(self, link: Link, track: int) -> None:
        self._link = link
        self._track = track
        self._loop = asyncio.get_running_loop()
        self._unsent = bytearray()
        self._sent_until_s = 0.0
        self._timer: asyncio.TimerHandle | None = None

    @property
    def remaining_s(self) -> float:
        """How long until all that was added has sounded."""
        in_page_s = max(0.0, self._sent_until_s - self._loop.time())
        return in_page_s + len(self._unsent) / SPEAKER_BYTES_PER_S

    def add(self, pcm: bytes) -> None:
        """Play 24 kHz audio after what is there."""
        self._unsent += pcm
        if not self._timer:
            self._send_due()

    def flush(self) -> None:
        """Go silent. The page reports what was never sent too, which keeps its reports in order."""
        self._link.send("flush", track=self._track, unsent=len(self._unsent))
        self._unsent.clear()
        self._sent_until_s = 0.0
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def _send_due(self) -> None:
        now_s, self._timer = self._loop.time(), None
        while size := min(FRAME_BYTES, len(self._unsent) // 2 * 2):
            if (early_s := self._sent_until_s - now_s - AHEAD_S) > 0:
                self._timer = self._loop.call_later(early_s, self._send_due)
                return
            self._link.send_bytes(PCM + bytes([self._track]) + self._unsent[:size])
            del self._unsent[:size]
            self._sent_until_s = max(self._sent_until_s, now_s) + size / SPEAKER_BYTES_PER_S
