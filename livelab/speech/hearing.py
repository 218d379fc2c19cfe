"""English speech to text, with whisper-tiny."""

import functools

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from livelab.media import MIC_RATE, Pcm
from livelab.speech.cache import SharedResults
from livelab.speech.detection import speech_spans
from livelab.speech.models import load_models
from livelab.speech.silero import Floats

_SPAN = 30 * MIC_RATE  # what Whisper takes at once
_HOP = 160  # samples to a frame of its input
_FEWEST_FRAMES = 1500  # with fewer it mishears more
_QUIET_FRAMES = 300  # that follow the speech
_LEAD = MIC_RATE // 5
_PROMPT = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]
# Tokens spell bytes with printable characters: the other bytes are moved up past 255.
_MOVED = [*range(33), *range(127, 161), 173]
_BYTES = {256 + index: byte for index, byte in enumerate(_MOVED)}

_heard: SharedResults[str] = SharedResults(4096)


def hear(pcm: Pcm) -> str:
    """Returns the words in 16 kHz audio of any length, or "" if there are none."""
    pcm, words = _trimmed(pcm), []
    while len(pcm):
        cut = len(pcm) if len(pcm) <= _SPAN - 2 * _LEAD else _quietest(pcm, 18, 28)
        piece, pcm = pcm[:cut], _trimmed(pcm[cut:])
        words.append(_heard.get(hash(piece.tobytes()), _transcribe, piece))
    return " ".join(filter(None, words))


def _trimmed(pcm: Pcm) -> Pcm:
    """Cuts at the first and last loud sample, which are the same however a VAD framed them."""
    if len(pcm) < 400:
        return pcm[:0]
    size = np.abs(pcm.astype(np.int32))
    peak = np.partition(size, -400)[-400]  # not the very highest, which may be a click
    loud = np.flatnonzero(size > max(peak // 12, 8))
    return pcm[loud[0] : loud[-1] + 1] if len(loud) else pcm[:0]


def _quietest(pcm: Pcm, from_s: int, to_s: int) -> int:
    """The middle of the quietest fifth of a second, so that no word is cut in two."""
    blocks = pcm[from_s * MIC_RATE : to_s * MIC_RATE].reshape(-1, MIC_RATE // 5)
    return from_s * MIC_RATE + int((blocks.std(axis=1).argmin() + 0.5) * blocks.shape[1])


def _transcribe(pcm: Pcm) -> str:
    models = load_models()
    from ctranslate2 import StorageView

    if not speech_spans(np.pad(pcm, _LEAD)):  # Whisper finds words in a beep
        return ""
    # Encoding the silence that pads speech to 30 s is most of the cost, and without that silence
    # the decoder repeats itself. So only the start is encoded, and the rest is known already.
    start = np.array(models.whisper.encode(StorageView.from_array(_log_mel(pcm)[None])))
    encoded = np.concatenate([start, models.silence[:, start.shape[1] :]], axis=1)
    (result,) = models.whisper.generate(
        StorageView.from_array(encoded),
        [_PROMPT],
        beam_size=1,
        max_length=min(448, 32 + 16 * len(pcm) // MIC_RATE),  # bounds a loop on noise
        return_no_speech_prob=True,
    )
    if result.no_speech_prob > 0.6:
        return ""
    spelled = "".join(token for token in result.sequences[0] if not token.startswith("<|"))
    return spelled.translate(_BYTES).encode("latin-1").decode(errors="ignore").strip()


def _log_mel(pcm: Pcm) -> Floats:
    """Whisper's input, 80 bands by up to 3000 frames, of the audio brought to a normal level."""
    audio = pcm.astype(np.float32)
    audio = np.pad(audio * (0.5 / np.abs(audio).max(initial=1)), (_LEAD, 400))
    frames = sliding_window_view(audio, 400)[::_HOP] * np.hanning(401)[:-1]
    width = min(max(len(frames) + _QUIET_FRAMES, _FEWEST_FRAMES), _SPAN // _HOP)
    mel = np.zeros((80, width))
    mel[:, : len(frames)] = np.einsum("bf,tf->bt", _mel_bands(), np.abs(np.fft.rfft(frames)) ** 2)
    log = np.log10(np.maximum(mel, 1e-10))
    features: Floats = ((np.maximum(log, log.max() - 8) + 4) / 4).astype(np.float32)
    return features


@functools.cache
def _mel_bands() -> Floats:
    """Triangles of equal area on Slaney's scale: linear to 1 kHz, and logarithmic above."""
    step = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(8) / step, 82)
    hz = np.where(mels < 15, mels * 200 / 3, 1000 * np.exp(step * (mels - 15)))
    bins = np.fft.rfftfreq(400, 1 / MIC_RATE)
    return np.array(
        [np.interp(bins, hz[i : i + 3], [0, 2 / (hz[i + 2] - hz[i]), 0]) for i in range(80)],
        np.float32,
    )
