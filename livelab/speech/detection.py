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
_TAPER = 16 * np.hanning(2 * _TICK).astype(np.float32)  # as in Silero
_BRIDGED_S = 0.2
_BEEP_TICKS = 20  # the longest beep or click, without its ringing
_RINGING_TICKS = 48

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
    Beeps and clicks are taken out first.

    It cannot use a `Detector`'s results, which depend on where that stream began. It looks ahead
    to skip the quiet and raise faint speech, and so costs about an eighth as much.
    """
    pcm = pcm[: len(pcm) // WINDOW * WINDOW]
    if not len(pcm):
        return []
    pcm, ticks = _without_beeps(pcm, _level(pcm))
    level = ticks.reshape(-1, WINDOW // _TICK).mean(axis=1)
    probabilities = np.zeros_like(level)
    for first, last in _runs(_stands_out(level)):
        for start in range(first, last, 512):  # in pieces, so that a growing call is mostly cached
            stop = min(start + 512, last)
            piece = pcm[max(0, start * WINDOW - CONTEXT) : stop * WINDOW]
            probabilities[start:stop] = _stretches.get(hash(piece.tobytes()), _judge, piece)
    spans: list[tuple[float, float]] = []
    for first, last in _runs(probabilities > 0.35):
        if np.count_nonzero(probabilities[first:last] > 0.5) < 3:
            continue
        faintest = float(level[first:last].max()) / 10  # in one band, 40 dB under the loudest
        start, stop = first * WINDOW, last * WINDOW
        start_s = _onset(pcm, start, stop, faintest, reach=25) / MIC_RATE
        from_end = _onset(pcm[::-1], len(pcm) - stop, len(pcm) - start, faintest, reach=12)
        if spans and start_s - spans[-1][1] < _BRIDGED_S:
            start_s = spans.pop()[0]
        spans.append((start_s, (len(pcm) - from_end) / MIC_RATE))
    return [(start_s, end_s) for start_s, end_s in spans if end_s - start_s > 0.06]


def _judge(piece: Pcm) -> Floats:
    if len(piece) % WINDOW == 0:  # nothing comes before a recording's first window
        piece = np.pad(piece, (CONTEXT, 0))
    gain = min(10, max(1, 8000 // max(1, int(piece.max()), -int(piece.min()))))
    return network().run(piece * gain)[0]  # Silero misses the first word of very faint speech


def _level(pcm: Pcm) -> Floats:
    """The mean square of each tick, after a filter that takes out a room's rumble."""
    blocks = []
    for start in range(0, len(pcm), 256 * WINDOW):
        windows = pcm[start : start + 256 * WINDOW].astype(np.float32).reshape(-1, _TICK)
        change = windows[:, 8:] - windows[:, :-8]
        blocks.append(np.einsum("ij,ij->i", change, change) / change.shape[1])
    return np.concatenate(blocks)


def _without_beeps(pcm: Pcm, level: Floats) -> tuple[Pcm, Floats]:
    """The audio and its level, with the background in place of each beep or click.

    A beep starts at once, is short, and has quiet on both sides. Beside speech it looks like a
    syllable, so there it is known by having the very level of one that stood alone.
    """
    peaks = sliding_window_view(np.pad(level, (0, 3)), 4).max(axis=1)
    rises = np.maximum(level[3:-1], level[4:]) > 10 * np.maximum(level[1:-3], 500)
    starts = [start + 2 for start, _ in _runs(rises)]
    alone = [
        at
        for at in starts
        if 20 <= at < len(level) - _RINGING_TICKS
        and max(level[at - 20 : at].max(), level[at + _BEEP_TICKS : at + 40].max())
        < peaks[at] / 200
    ]
    if not alone:
        return pcm, level
    clean, quiet = pcm.reshape(-1, _TICK).copy(), level.copy()
    for at in starts:
        model = min(alone, key=lambda other: abs(peaks[other] - peaks[at]))
        own = level[at : at + _RINGING_TICKS]
        ceiling = 2 * peaks[model - 1 :][: len(own)]
        # Cutting out one that has speech on both sides would leave a pause in the sentence.
        within_speech = (
            min(level[max(0, at - 16) : at].max(), (own - ceiling)[:28].max()) > peaks[at] / 200
        )
        if 0.7 < peaks[at] / peaks[model] < 1.4 and not within_speech:
            ticks = np.flatnonzero(own < ceiling)
            background = model - 20 + ticks % 20
            clean[at + ticks], quiet[at + ticks] = clean[background], level[background]
    return clean.ravel(), quiet


def _stands_out(level: Floats) -> NDArray[np.bool_]:
    """Marks the windows near any that is 4 dB above the quietest of the seconds around it."""
    background = sliding_window_view(np.pad(level, 48, "edge"), 97).min(axis=1)
    loud = level > np.maximum(2.5 * background, 25)
    return np.convolve(loud, np.ones(7))[3:-3] > 0


def _runs(marked: NDArray[np.bool_]) -> list[list[int]]:
    edges = np.flatnonzero(np.diff(marked, prepend=False, append=False))
    return list(edges.reshape(-1, 2).tolist())


def _onset(pcm: Pcm, start: int, stop: int, faintest: float, reach: int) -> int:
    """The sample where the sound that Silero put at `start` begins, up to `reach` ticks earlier.

    Each 500 Hz band is held against its own background, since the faint ends of words are narrow
    (a murmur or a hiss) and would be lost in the sum of all bands.
    """
    lead = min(32, start // _TICK)
    if not lead:  # the recording cuts the sound off
        return start
    near = pcm[start - lead * _TICK : min(stop, start + 32 * _TICK)]
    frames = sliding_window_view(near, 2 * _TICK)[::_TICK] * _TAPER
    spectrum = np.abs(np.fft.rfft(frames, norm="ortho")) ** 2
    bands = spectrum[:, 2:122].reshape(len(spectrum), -1, 8).sum(axis=2)
    background = np.sort(bands[: lead + 1], axis=0)[lead // 3]
    loud = np.flatnonzero((bands > np.maximum(6 * background, faintest)).any(axis=1))
    loud = loud[:-1][np.diff(loud) == 1] - lead  # noise reaches that for one tick at a time
    onset = next((tick for tick in loud.tolist() if tick >= 0), 0)
    for tick in loud[loud < 0][::-1].tolist():
        if onset - tick <= 7 and tick >= -reach:  # a consonant's closure is a gap within the word
            onset = tick
    return start + (int(onset) + 1) * _TICK
