"""The speaker of a scripted call, where there is no real client to report what it played."""

from google.adk.events import Event

from livelab.media import SPEAKER_BYTES_PER_S
from livelab.recorder import Recorder


class ModelledSpeaker:
    """Plays replies at real-time pace. It needs no timer, since it reports after the fact.

    Attributes:
        flushes: Whether it drops what is left on an interruption, as a client should.
    """

    def __init__(self, recorder: Recorder) -> None:
        self.flushes = True
        self._playback, self._now_s = recorder.playback, recorder.journal.now_s
        self._played_until_s = 0.0
        self._held = 0  # bytes that it has been given and has not played

    @property
    def backlog_s(self) -> float:
        """How much is left to play."""
        self.catch_up()
        return self._held / SPEAKER_BYTES_PER_S

    def saw(self, event: Event) -> None:
        """Takes an Event, whose audio the recorder has just queued for playing."""
        self.catch_up()
        if event.interrupted and self.flushes:
            self._playback.discarded()
        self._held = self._playback.unplayed

    def catch_up(self) -> None:
        """Reports what has sounded up to now."""
        now_s = self._now_s()
        size = min(self._held, int((now_s - self._played_until_s) * SPEAKER_BYTES_PER_S / 2) * 2)
        self._held -= size
        self._played_until_s += size / SPEAKER_BYTES_PER_S
        self._playback.played(size, now_s - self._played_until_s)
        if not self._held:
            self._played_until_s = now_s

    def close(self) -> None:
        """Stops, and discards the rest."""
        self.catch_up()
        self._playback.discarded()
