"""The speaker of a scripted call, where there is no real client to report what it played."""

from google.adk.events import Event

from livelab.agents.events import sounds
from livelab.media import SPEAKER_BYTES_PER_S, SPEAKER_RATE
from livelab.recorder import Recorder


class ModelledSpeaker:
    """Plays replies at real-time pace. It needs no timer, since it reports after the fact.

    Attributes:
        flushes: Whether it drops what is left on an interruption, as a client should.
        echoes: Whether it keeps what it plays, until `sounded` asks for that.
    """

    def __init__(self, recorder: Recorder) -> None:
        self.flushes, self.echoes = True, False
        self._playback, self._now_s = recorder.playback, recorder.journal.now_s
        self._played_until_s = 0.0
        self._held = 0  # bytes that it has been given and has not played
        self._unplayed, self._played = bytearray(), bytearray()  # the sound itself, if it echoes
        self._played_from = -SPEAKER_RATE  # the sample of the call at which `_played` begins

    @property
    def backlog_s(self) -> float:
        """How much is left to play."""
        self.catch_up()
        return self._held / SPEAKER_BYTES_PER_S

    def saw(self, event: Event) -> None:
        """Takes an Event, whose audio the recorder has just queued for playing."""
        self.catch_up()
        if self.echoes:
            self._unplayed += b"".join(blob.data or b"" for blob in sounds(event).values())
        if event.interrupted and self.flushes:
            self._playback.discarded()
            self._unplayed.clear()
        self._held = self._playback.unplayed

    def catch_up(self) -> None:
        """Reports what has sounded up to now."""
        now_s = self._now_s()
        size = min(self._held, int((now_s - self._played_until_s) * SPEAKER_BYTES_PER_S / 2) * 2)
        if self.echoes and size:
            at = 2 * (round(self._played_until_s * SPEAKER_RATE) - self._played_from)
            self._played = self._played[:at].ljust(at, b"\0") + self._unplayed[:size]
            del self._unplayed[:size]
        self._held -= size
        self._played_until_s += size / SPEAKER_BYTES_PER_S
        self._playback.played(size, now_s - self._played_until_s)
        if not self._held:
            self._played_until_s = now_s

    def sounded(self, size: int, ago_s: float) -> bytes:
        """So many bytes of its output, silence included, up to `ago_s` ago. Forgets the earlier."""
        self.catch_up()
        first = round((self._now_s() - ago_s) * SPEAKER_RATE) - size // 2
        del self._played[: 2 * (first - self._played_from)]
        self._played_from = first
        return bytes(self._played[:size]).ljust(size, b"\0")

    def close(self) -> None:
        """Stops, and discards the rest."""
        self.catch_up()
        self._playback.discarded()
