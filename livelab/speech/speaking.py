"""Text to sound at 24 kHz: Piper's voice, or a hum that needs no model."""

import functools
import re

import numpy as np

from livelab.media import SPEAKER_RATE, Pcm, resample
from livelab.service import VOICES
from livelab.speech.cache import SharedResults
from livelab.speech.models import load_models

_SENTENCE_GAP = np.zeros(SPEAKER_RATE * 15 // 100, np.int16)
_SEMITONES = (-6, -5, -4, -3, -2, -1, 1, 2, 3)
_LETTER_S = 0.065

_spoken: SharedResults[Pcm] = SharedResults(128)


def sentences(text: str) -> list[str]:
    """Splits text into the pieces that are spoken, and cached, one at a time.

    A piece ends at a sentence's end, a colon or a line break, and otherwise at the last whole word
    within 250 characters. It keeps the space before it, so the pieces add up to the text.
    """
    parts = re.split(r"(?<=[.!?:])(?=\s)|(?<=[。！？])", text.strip())
    return [p for part in parts for p in re.findall(r"\s*(?:.{0,249}\S(?!\S)|\S{250})", part)]


def speak(text: str, voice: str | None = None) -> Pcm:
    """Speaks English text, the same way every time.

    Args:
        text: What to say. The sound starts at once, and each sentence ends with a short gap.
        voice: Any name. There is one voice, and a name picks one of nine other pitches for it.
    """
    pitch = _pitch(voice)
    parts = map(str.strip, sentences(text))
    spoken = [_spoken.get((part, pitch), _synthesize, part, pitch) for part in parts]
    return np.concatenate([_SENTENCE_GAP[:0], *spoken])


def hum(text: str, voice: str | None = None) -> Pcm:
    """Hums a note for each word, for about as long as the words would take to say."""
    pitch = _pitch(voice)
    # Chinese and Japanese have no spaces, and a syllable to each character.
    words = re.findall(r"[\u3040-\u9fff]|[^\s\u3040-\u9fff]{1,20}", text)
    return np.concatenate([_SENTENCE_GAP[:0], *(_note(max(3, len(w) + 1), pitch) for w in words)])


def _pitch(voice: str | None) -> float:
    if not voice:
        return 1.0
    number = VOICES.index(voice.title()) if voice.title() in VOICES else len(voice)
    return float(2 ** (_SEMITONES[number % len(_SEMITONES)] / 12))


@functools.lru_cache(128)
def _note(letters: int, pitch: float) -> Pcm:
    t_s = np.arange(round(letters * _LETTER_S * SPEAKER_RATE)) / SPEAKER_RATE
    phase = 2 * np.pi * 220 * pitch * 2 ** ((0, 2, 4, -3, -5)[letters % 5] / 12) * t_s
    fade = np.minimum(1, np.minimum(t_s, t_s[::-1]) / 0.015)
    note: Pcm = (fade * (4000 * np.sin(phase) + 1500 * np.sin(2 * phase))).astype(np.int16)
    return note


def _synthesize(sentence: str, pitch: float) -> Pcm:
    piper = load_models().piper
    from piper_tts import SynthesisConfig

    # With no noise Piper is repeatable. Speaking slower and playing faster raises the pitch.
    config = SynthesisConfig(length_scale=pitch, noise_scale=0, noise_w_scale=0, volume=0.7)
    text = re.sub(r"[][*_`#\x00-\x1f\ud800-\udfff]", " ", sentence)  # Piper reads [[x]] as phonemes
    if not re.search(r"\w", text):
        return _SENTENCE_GAP
    chunks = [chunk.audio_int16_array for chunk in piper.synthesize(text, config)]
    rate = int(round(piper.config.sample_rate * pitch / 50) * 50)
    pcm = resample(np.concatenate([_SENTENCE_GAP[:0], *chunks]), rate, SPEAKER_RATE)
    audible = np.flatnonzero(np.abs(pcm) > 300)
    if not len(audible):
        return _SENTENCE_GAP
    return np.concatenate([pcm[audible[0] : audible[-1] + 1], _SENTENCE_GAP])
