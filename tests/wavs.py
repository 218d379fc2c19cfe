"""Makes WAV files."""

import io
import wave

import numpy as np


def wav_bytes(pcm, rate):
    """Returns a WAV file of samples shaped `(n,)` or `(n, channels)`."""
    file = io.BytesIO()
    with wave.open(file, "wb") as wav:
        wav.setparams((pcm.shape[1] if pcm.ndim == 2 else 1, 2, rate, 0, "NONE", ""))
        wav.writeframes(pcm.astype(np.int16, copy=False).tobytes())
    return file.getvalue()
