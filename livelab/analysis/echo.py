"""Tells the agent's echo in the microphone from the user's own speech."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from livelab.analysis.tracks import RATES, Span, Track, bridged, joined
from livelab.journal.records import Trace
from livelab.speech.cache import SharedResults

LONGEST_LAG_S = 1.5  # Bluetooth alone may add 0.75 s
RATE = 4000  # enough for the low tones that carry a voice's energy
STEP_S = 0.1
ALIKE = 0.6  # the correlation from which a step of the microphone is the agent's sound
SHORTEST_SPEECH_S = 0.35  # less than this beside an echo is its reverberation


class Echo(NamedTuple):
    """A stretch in which the microphone carried what was played `lag_s` before."""

    start_s: float
    end_s: float
    lag_s: float


type Separated = tuple[list[Span], list[Echo]]
_separated: SharedResults[Separated] = SharedResults(4096)


def separate(trace: Trace, microphone: Track, speaker: Track, voices: list[Span]) -> Separated:
    """Split the stretches of voice in the microphone into the user's speech and echoes."""
    speech: list[Span] = []
    echoes: list[Echo] = []
    for span in voices:
        played = speaker.during(span[0] - LONGEST_LAG_S, span[1])
        key = (trace.folder, trace.manifest["started"], span, played.fingerprint)
        own, found = _separated.get(key, _separate, trace, microphone, played, span)
        speech += own
        echoes += found
    return speech, echoes


def _separate(trace: Trace, microphone: Track, speaker: Track, span: Span) -> Separated:
    (start_s, end_s), size = span, round(STEP_S * RATE)
    if not len(speaker.pieces):
        return [span], []
    steps = int(np.ceil((end_s - start_s) / STEP_S))
    heard = _excerpt(trace, microphone, start_s, steps * size)
    lags = round(LONGEST_LAG_S * RATE)
    played = _excerpt(trace, speaker, start_s - LONGEST_LAG_S, len(heard) + lags)
    length = 1 << len(played).bit_length()
    spectrum = np.fft.rfft(played, length) * np.fft.rfft(heard, length).conj()
    shift = int(np.abs(np.fft.irfft(spectrum)[:lags]).argmax())
    ours, theirs = heard.reshape(-1, size), played[shift:][: len(heard)].reshape(-1, size)
    energy = (ours**2).sum(axis=1)
    alike = np.abs((ours * theirs).sum(axis=1)) > ALIKE * np.sqrt(energy * (theirs**2).sum(axis=1))
    if alike.sum() < min(3, steps):
        return [span], []
    # A quiet step is a pause in either voice, and tells nothing.
    own_s = start_s + STEP_S * np.flatnonzero(~alike & (energy > energy[alike].mean() / 4))
    own = bridged(own_s, np.minimum(own_s + STEP_S, end_s), pause_s=1.5 * STEP_S)
    # The user's first and last sounds may be quiet, so an edge stays unless an echo is there.
    first_s, last_s = start_s + STEP_S * (np.flatnonzero(alike)[[0, -1]] + [0, 1])
    speech = [
        (start_s if b <= first_s + STEP_S / 2 else a, end_s if a >= last_s - STEP_S / 2 else b)
        for a, b in own
        if b - a >= SHORTEST_SPEECH_S
    ]
    speech = joined(speech, pause_s=STEP_S)
    return speech, [Echo(float(first_s), float(last_s), (lags - shift) / RATE)]


def _excerpt(trace: Trace, track: Track, start_s: float, samples: int) -> NDArray[np.float32]:
    step = RATES[track.stream] // RATE
    pcm = track.render(trace, start_s, start_s + (samples + 1) / RATE)[: samples * step]
    return np.asarray(pcm.reshape(-1, step) @ np.ones(step, np.float32), np.float32)
