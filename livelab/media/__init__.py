"""Audio, images and video as people bring them, turned into what the Live API takes.

PCM is always mono int16. PyAV and Pillow load on first use.
"""

from livelab.media.audio import (
    MIC_BYTES_PER_S,
    MIC_RATE,
    SPEAKER_BYTES_PER_S,
    SPEAKER_RATE,
    AudioSource,
    Pcm,
    read_audio,
    resample,
)
from livelab.media.images import ImageSource, read_frames, read_image

__all__ = [
    "MIC_BYTES_PER_S",
    "MIC_RATE",
    "SPEAKER_BYTES_PER_S",
    "SPEAKER_RATE",
    "AudioSource",
    "ImageSource",
    "Pcm",
    "read_audio",
    "read_frames",
    "read_image",
    "resample",
]
