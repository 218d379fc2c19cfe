"""Sends clips at speaking pace, as a microphone would."""

import asyncio
import contextlib
import math
from collections import deque
from collections.abc import Callable

from livelab.media import MIC_BYTES_PER_S

PACKET_BYTES = 1280  # 40 ms
_PATIENCE_S = 0.25  # for the next piece of audio that a program is streaming


class Microphone:
    """Plays queued audio in 40 ms packets, and runs queued actions at their place in it.

    A server's VAD counts audio time, so a clip that just stops never ends its turn. Unless a live
    microphone takes over, `tail_s` of silence follows it, and then the end of the stream.

    Attributes:
        open: Whether silence flows whenever nothing is queued.
        live_at: When a live microphone last delivered a packet, on the loop's clock.
    """

    def __init__(
        self, send: Callable[[bytes], None], end_stream: Callable[[], None], tail_s: float
    ) -> None:
        self.open = False
        self.live_at = -math.inf
        self._send, self._end_stream, self._tail_s = send, end_stream, tail_s
        self._outbox: deque[memoryview | Callable[[], None]] = deque()
        self._wake = asyncio.Event()
        self._tail_packets = 0

    @property
    def busy(self) -> bool:
        """Whether queued audio is still going out."""
        return bool(self._outbox)

    def play(self, pcm: bytes) -> None:
        """Queue 16 kHz audio."""
        self._outbox.append(memoryview(pcm))
        self._wake.set()

    def then(self, action: Callable[[], None]) -> None:
        """Run an action once the audio queued so far has gone."""
        if self._outbox:
            self._outbox.append(action)
        else:
            action()

    def cut_tail(self) -> None:
        """Send no more silence: the stream has been ended by other means."""
        self._tail_packets = 0

    def unsent(self) -> bytes:
        """Take back the audio that has not gone yet, and run the actions that waited for it."""
        rest, self._outbox = self._outbox, deque()
        for action in rest:
            if callable(action):
                action()
        return b"".join(item for item in rest if isinstance(item, memoryview))

    async def run(self) -> None:
        """Send until cancelled. Each packet goes when its last sample is due."""
        loop = asyncio.get_running_loop()
        began, sent = loop.time(), 0
        while True:
            if not (self._outbox or self.open or self._tail_packets):
                self._wake.clear()
                await self._wake.wait()
                began, sent = loop.time(), 0
            await asyncio.sleep(began + (sent + PACKET_BYTES) / MIC_BYTES_PER_S - loop.time())
            packet, from_clip = bytearray(), bool(self._outbox)
            while len(packet) < PACKET_BYTES and self._outbox:
                piece = self._outbox[0]
                if not isinstance(piece, memoryview):
                    break
                room = PACKET_BYTES - len(packet)
                packet += piece[:room]
                self._outbox[0] = piece[room:]
                if not self._outbox[0]:
                    self._outbox.popleft()
            if not from_clip and not self.open:
                if not self._tail_packets or loop.time() - self.live_at < _PATIENCE_S:
                    self.cut_tail()
                    continue
                self._tail_packets -= 1
            if self.open or not from_clip:
                packet += bytes(PACKET_BYTES - len(packet))
            if packet:
                self._send(bytes(packet))
            sent += len(packet)
            if from_clip:
                await self._after_clip_packet()
            elif not self.open and not self._tail_packets:
                self._end_stream()

    async def _after_clip_packet(self) -> None:
        self._tail_packets = math.ceil(self._tail_s * MIC_BYTES_PER_S / PACKET_BYTES)
        while self._outbox and callable(action := self._outbox[0]):
            self._outbox.popleft()
            action()
        if not self._outbox and not self.open:
            self._wake.clear()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._wake.wait(), _PATIENCE_S)
