"""Where there is speech: window by window in a stream, and to the edge in a whole recording."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from livelab.media import MIC_RATE, Pcm
from livelab.speech.cache import SharedResults
from livelab.speech.silero import CONTEXT, WINDOW, Floats, network

_KNOWN_WINDOWS = 1 << 16  # 35 minutes of sound, in about 6 MB
_CALM_WINDOWS = 32
_TICK = WINDOW // 4  # edges are found to 8 ms
_TICK_S = _TICK / MIC_RATE
_BRIDGED_S = 0.2

_known: dict[int, float] = {}
_stretches: SharedResults[Floats] = SharedResults(8192)


class Detector:
    """Silero VAD over one stream of 16 kHz audio.

    A window's probability depends on all that was heard since the network was last reset, which
    happens after each second without speech. That history is the key to a cache that all detectors
    share, so a sweep analyses its audio once and gets exactly what it would have computed.
    """

    def __init__(self) -> None:
        self._unread = bytes(2 * CONTEXT)
        self._reset()

    def feed(self, pcm: Pcm) -> list[float]:
        """Returns the probability of speech in each 512-sample window that `pcm` completes."""
        data, size = self._unread + pcm.tobytes(), 2 * (CONTEXT + WINDOW)
        starts = range(0, len(data) - size + 1, 2 * WINDOW)
        self._unread = data[len(starts) * 2 * WINDOW :]
        return [self._probability(data[start : start + size]) for start in starts]

    def _reset(self) -> None:
        self._history = self._calm = 0
        self._state: Floats | None = None
        self._skipped: list[bytes] = []

    def _probability(self, window: bytes) -> float:
        self._history = hash((self._history, window))
        self._skipped.append(window)
        probability = _known.get(self._history)
        if probability is None:
            for skipped in self._skipped:  # the network catches up on what the cache answered
                result, self._state = network().run(np.frombuffer(skipped, np.int16), self._state)
            self._skipped.clear()
            if len(_known) >= _KNOWN_WINDOWS:
                _known.clear()
            probability = _known[self._history] = float(result[0])
        self._calm = self._calm + 1 if probability < 0.15 else 0
        if self._calm == _CALM_WINDOWS:
            self._reset()
        return probability


def speech_spans(pcm: Pcm) -> list[tuple[float, float]]:
    """Returns the start and end, in seconds, of each stretch of speech in 16 kHz audio.

    Silero judges whatever stands out from the background. Its edges lag by up to 0.2 s, so each
    is then moved to where the sound really meets the background. Pauses under 0.2 s are bridged.
    """
    if len(pcm) < WINDOW:
        return []
    power = _power(pcm[: len(pcm) // WINDOW * WINDOW])
    probabilities = np.zeros(len(power) // 4, np.float32)
    for first, last in _runs(_stands_out(power)):
        for start in range(first, last, 512):  # in pieces, so that a growing call is mostly cached
            stop = min(start + 512, last)
            piece = pcm[max(0, start * WINDOW - CONTEXT) : stop * WINDOW]
            probabilities[start:stop] = _stretches.get(hash(piece.tobytes()), _judge, piece)
    spans: list[tuple[float, float]] = []
    for first, last in _runs(probabilities > 0.35):
        if np.count_nonzero(probabilities[first:last] > 0.5) < 3:
            continue
        start, stop = 4 * first, 4 * last
        faintest = power[start:stop].max() * 1e-4
        start = _onset(power, start, stop, faintest, reach=25)
        stop = len(power) - _onset(power[::-1], len(power) - stop, len(power) - start, faintest, 12)
        start_s, end_s = round(start * _TICK_S, 3), round(stop * _TICK_S, 3)
        if spans and start_s - spans[-1][1] < _BRIDGED_S:
            start_s = spans.pop()[0]
        spans.append((start_s, end_s))
    return spans


def _judge(piece: Pcm) -> Floats:
    if len(piece) % WINDOW == 0:  # nothing comes before a recording's first window
        piece = np.pad(piece, (CONTEXT, 0))
    return network().run(piece)[0]


def _power(pcm: Pcm) -> Floats:
    """The mean square of each tick, after a filter that takes out a room's rumble."""
    blocks = []
    for start in range(0, len(pcm), 1024 * _TICK):
        ticks = pcm[start : start + 1024 * _TICK].astype(np.float32).reshape(-1, _TICK)
        change = ticks[:, 8:] - ticks[:, :-8]
        blocks.append(np.einsum("ij,ij->i", change, change) / change.shape[1])
    return np.concatenate(blocks)


def _stands_out(power: Floats) -> NDArray[np.bool_]:
    """Marks the windows near any that is 5 dB above the quietest of the seconds around it."""
    level = power.reshape(-1, 4).mean(axis=1)
    background = sliding_window_view(np.pad(level, 48, "edge"), 97).min(axis=1)
    loud = level > np.maximum(3 * background, 25)
    near: NDArray[np.bool_] = sliding_window_view(np.pad(loud, 3), 7).any(axis=1)
    return near


def _runs(marked: NDArray[np.bool_]) -> list[list[int]]:
    edges = np.flatnonzero(np.diff(marked, prepend=False, append=False))
    return list(edges.reshape(-1, 2).tolist())


def _onset(power: Floats, start: int, stop: int, faintest: float, reach: int) -> int:
    """The tick where the sound that Silero put at `start` begins, at most `reach` ticks earlier."""
    before = np.sort(power[max(0, start - 30) : start + 1])
    threshold = max(3 * before[len(before) // 3], faintest)
    first = max(0, start - reach)
    loud = first + np.flatnonzero(power[first : min(stop, start + 40)] > threshold)
    onset = next((tick for tick in loud.tolist() if tick >= start), start)
    for tick in loud[loud < start][::-1].tolist():
        if onset - tick <= 6:  # a consonant's closure is a gap within the word
            onset = tick
    return int(onset)
