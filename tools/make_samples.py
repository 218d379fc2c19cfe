"""Makes the synthetic clips of `livelab.samples`: `python tools/make_samples.py`."""

import wave

import numpy as np

from livelab import samples
from livelab.media import MIC_RATE, SPEAKER_RATE, Pcm, resample
from livelab.speech import speak

# Words, and pauses in seconds.
CLIPS: dict[str, list[str | float]] = {
    "hello": ["Hello, can you hear me?"],
    "question": ["What can you tell me about the old town?"],
    "weather": ["Can you get the weather in Paris?"],
    "interruption": ["Wait, stop for a moment."],
    "hesitant": ["I would like to book a table", 1.0, "for four people", 0.55, "tomorrow evening."],
}
MARGIN_S = 0.1


def sound(part: str | float) -> Pcm:
    """A pause, or words with no silence around them."""
    if isinstance(part, str):
        return resample(np.trim_zeros(speak(part)), SPEAKER_RATE, MIC_RATE)
    return np.zeros(round(part * MIC_RATE), np.int16)


if __name__ == "__main__":
    for name, parts in CLIPS.items():
        pcm = np.concatenate([sound(part) for part in (MARGIN_S, *parts, MARGIN_S)])
        with wave.open(str(samples.clips[name]), "wb") as wav:
            wav.setparams((1, 2, MIC_RATE, 0, "NONE", ""))
            wav.writeframes(pcm.astype(np.int16).tobytes())
