"""Finds the user's turns in their audio. Times here count the audio received, not the clock."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from livelab.backends.simulator.faults import refusal
from livelab.backends.simulator.setup import Setup
from livelab.backends.simulator.timeline import Offload
from livelab.media import MIC_RATE, Pcm
from livelab.speech import WINDOW, Detector, hear

WINDOW_S = WINDOW / MIC_RATE

# Speech is transcribed a phrase at a time. So the work starts before the turn ends, and variants
# that end their turns in different places share cached results. Lengths are in 32 ms windows.
_PHRASE_GAP = 12  # this much silence ends a phrase
_PHRASE_TAIL = 3  # and this much of it is kept
_SHORT_PHRASE = 56  # a shorter phrase is easily misheard, so it is transcribed again with the next
_LONGEST_PHRASE = 780  # Whisper takes at most 30 s
_LONGEST_PADDING = 125


@dataclass
class Utterance:
    """One spoken turn."""

    start_s: float
    end_s: float = 0.0
    speech_s: float = 0.0
    phrases: list[Future[str]] = field(default_factory=list)


class ActivityDetector:
    """Voice activity detection, or the client's own signals, under one connection's settings."""

    def __init__(
        self,
        setup: Setup,
        offload: Offload | None,
        on_start: Callable[[Utterance], None],
        on_end: Callable[[Utterance], None],
    ) -> None:
        """`offload` runs the transcription; with None there is none."""
        self.utterance: Utterance | None = None
        self._offload, self._on_start, self._on_end = offload, on_start, on_end
        self._manual = setup.manual
        self._start_level, self._start_windows = (0.7, 5) if setup.slow_start else (0.5, 3)
        self._end_level, hangover_ms = (0.15, 100) if setup.slow_end else (0.35, 0)
        self._silence_windows = max(1.0, (setup.silence_ms + hangover_ms) / 1000 / WINDOW_S)
        padding = min(round(setup.padding_ms / 1000 / WINDOW_S), _LONGEST_PADDING)
        self._detector = Detector()
        self._unread = b""  # less than a window, left over from the last packet
        self._before: deque[bytes] = deque(maxlen=padding + 1)  # becomes a phrase's prefix padding
        self._phrase: list[bytes] = []
        self._short: list[bytes] = []  # the previous phrase, if it was short
        # `_voiced` and `_quiet` count the latest windows in a row with and without speech.
        self._samples = self._windows = self._voiced = self._quiet = self._first_voiced = 0

    def feed(self, pcm: Pcm) -> None:
        """Takes the next 16 kHz audio."""
        self._samples += len(pcm)
        for probability, window in zip(self._detector.feed(pcm), self._cut(pcm), strict=False):
            self._windows += 1
            if self._manual and not self.utterance:
                continue
            self._voiced = self._voiced + 1 if probability >= self._start_level else 0
            self._quiet = self._quiet + 1 if probability < self._end_level else 0
            self._before.append(window)
            if self._phrase:
                self._phrase.append(window)
                if self._quiet >= _PHRASE_GAP or len(self._phrase) >= _LONGEST_PHRASE:
                    self._end_phrase()
            elif self._voiced >= self._start_windows:
                self._phrase, self._first_voiced = list(self._before), self._windows - self._voiced
                if not self.utterance:
                    self._open(self._first_voiced * WINDOW_S)
            if self.utterance and not self._manual and self._quiet >= self._silence_windows:
                self._close(self._windows * WINDOW_S)

    def signal(self, start: bool) -> None:
        """Takes activityStart or activityEnd. One that is out of place is ignored."""
        if not self._manual:
            raise refusal("activity_signal")
        now_s = self._samples / MIC_RATE
        if start and not self.utterance:
            self._open(now_s)
        elif not start and self.utterance:
            if now_s == self.utterance.start_s:
                raise refusal("precondition")
            self._close(now_s)

    def end_stream(self) -> None:
        """Takes audioStreamEnd."""
        if self.utterance and not self._manual:
            self._close(self._samples / MIC_RATE)

    def _cut(self, pcm: Pcm) -> Iterator[bytes]:
        data, size = self._unread + pcm.tobytes(), 2 * WINDOW
        whole = len(data) - len(data) % size
        self._unread = data[whole:]
        return (data[start : start + size] for start in range(0, whole, size))

    def _open(self, start_s: float) -> None:
        self.utterance, self._short = Utterance(start_s), []
        self._on_start(self.utterance)

    def _end_phrase(self) -> None:
        after = max(0, self._quiet - _PHRASE_TAIL)
        if self.utterance and self._phrase:
            self.utterance.speech_s += (self._windows - self._quiet - self._first_voiced) * WINDOW_S
            if self._offload:
                if self._short:
                    self.utterance.phrases.pop()
                windows = self._short + self._phrase[: len(self._phrase) - after]
                self._short = windows if len(windows) < _SHORT_PHRASE else []
                pcm = np.frombuffer(b"".join(windows), np.int16)
                self.utterance.phrases.append(self._offload(partial(hear, pcm)))
        while len(self._before) > after:  # the next phrase's padding must not repeat these words
            self._before.popleft()
        self._phrase, self._voiced = [], 0

    def _close(self, end_s: float) -> None:
        self._end_phrase()
        utterance, self.utterance = self.utterance, None
        if utterance:
            utterance.end_s = end_s
            self._on_end(utterance)
