"""Sends clips at speaking pace, as a microphone would."""

import asyncio
import math
from collections import deque
from collections.abc import Callable

from livelab.media import MIC_BYTES_PER_S
from livelab.media.line import Line

PACKET_BYTES = 1280  # 40 ms
_PATIENCE_S = 0.25  # for the next piece of audio that a program is streaming


class Microphone:
    """Plays queued audio in 40 ms packets, and runs queued actions at their place in it.

    A server's VAD counts audio time, so a clip that just stops never ends its turn. Unless a live
    microphone takes over, `tail_s` of silence follows it, and then the end of the stream.

    Args:
        send: Takes each packet when it is due. The Uplink queues it.
        end_stream: Called after the silence.
        tail_s: How long that silence is.

    Attributes:
        sends_silence: Whether silence flows whenever nothing is queued.
        live_at: When a live microphone last delivered a packet, on the loop's clock.
        line: What degrades each packet, in a study.
        total_bytes: How much it has sent.
    """

    def __init__(
        self, send: Callable[[bytes], None], end_stream: Callable[[], None], tail_s: float
    ) -> None:
        self.sends_silence = False
        self.live_at = -math.inf
        self.line: Line | None = None
        self.total_bytes = 0
        self._send, self._end_stream = send, end_stream
        self._tail_length = math.ceil(tail_s * MIC_BYTES_PER_S / PACKET_BYTES)
        self._outbox: deque[memoryview | Callable[[], None]] = deque()
        self._loop = asyncio.get_running_loop()
        self._timer: asyncio.TimerHandle | None = None
        self._waiting = False  # for audio to be queued
        self._began_s: float | None = None  # of the present unbroken stream
        self._stream_bytes = 0  # sent since then
        self._tail_packets = 0  # of silence, still to send

    @property
    def busy(self) -> bool:
        """Whether queued audio is still going out."""
        return bool(self._outbox)

    def play(self, pcm: bytes) -> None:
        """Queue 16 kHz audio."""
        self._outbox.append(memoryview(pcm))
        if self._waiting:
            self._cancel_timer()
            self._go_on()

    def then(self, action: Callable[[], None]) -> None:
        """Run an action once the audio queued so far has gone."""
        if self._outbox:
            self._outbox.append(action)
        else:
            action()

    def cut_tail(self) -> None:
        """Send no more silence: the stream has been ended by other means."""
        self._tail_packets = 0

    def start(self) -> None:
        """Begin to send. Each packet goes from a timer, when its last sample is due."""
        self._go_on()

    def close(self) -> bytes:
        """Send no more. Runs the actions that were waiting, and gives the audio that never went."""
        rest, self._outbox = self._outbox, deque()
        self.sends_silence, self._tail_packets = False, 0
        self._cancel_timer()
        for action in rest:
            if callable(action):
                action()
        return b"".join(item for item in rest if isinstance(item, memoryview))

    def _cancel_timer(self) -> None:
        if self._timer:
            self._timer.cancel()

    def _go_on(self) -> None:
        self._waiting = not (self._outbox or self.sends_silence or self._tail_packets)
        if self._waiting:
            self._began_s = None
            return
        if self._began_s is None:
            self._began_s, self._stream_bytes = self._loop.time(), 0
        due_s = self._began_s + (self._stream_bytes + PACKET_BYTES) / MIC_BYTES_PER_S
        self._timer = self._loop.call_at(due_s, self._send_next)

    def _send_next(self) -> None:
        if self._outbox:
            self._send_clip()
            if not (self._outbox or self.sends_silence):
                self._waiting, self._timer = True, self._loop.call_later(_PATIENCE_S, self._go_on)
                return
        elif self.sends_silence:
            self._put(bytes(PACKET_BYTES))
        elif self._tail_packets and self._loop.time() - self.live_at >= _PATIENCE_S:
            self._tail_packets -= 1
            self._put(bytes(PACKET_BYTES))
            if not self._tail_packets:
                self._end_stream()
        else:
            self.cut_tail()
        self._go_on()

    def _send_clip(self) -> None:
        packet, outbox = b"", self._outbox
        while len(packet) < PACKET_BYTES and outbox and isinstance(piece := outbox[0], memoryview):
            room = PACKET_BYTES - len(packet)
            packet += piece[:room]
            if len(piece) > room:
                outbox[0] = piece[room:]
            else:
                outbox.popleft()
        self._put(packet.ljust(PACKET_BYTES, b"\0") if self.sends_silence else packet)
        self._tail_packets = self._tail_length
        while self._outbox and callable(action := self._outbox[0]):  # an action may close us
            self._outbox.popleft()
            action()

    def _put(self, packet: bytes) -> None:
        if packet:
            self._send(self.line.carry(packet) if self.line else packet)
            self.total_bytes += len(packet)
            self._stream_bytes += len(packet)
