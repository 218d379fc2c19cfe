"""Audio files and arrays in, mono 16-bit PCM out."""

import itertools
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from livelab.arguments import Number
from livelab.errors import InputError
from livelab.media.files import FILE_TYPES, File, demuxed, name_of, opened, span_s

if TYPE_CHECKING:
    from av import AudioFrame
    from av.container import InputContainer

MIC_RATE = 16000
SPEAKER_RATE = 24000
MIC_BYTES_PER_S, SPEAKER_BYTES_PER_S = 2 * MIC_RATE, 2 * SPEAKER_RATE
MAX_AUDIO_S = 3 * 3600
_GAP_S = 0.1  # shorter ones are a recorder's jitter
_MP3_EXTRAS = re.compile(rb"ID3|TAG|APETAGEX|LYRICS|\0+\Z|\xff+\Z")  # tags and padding

type Pcm = NDArray[np.int16]
type AudioSource = File | NDArray[Any]

_SIGNATURES = (
    b"RIFF",
    b"OggS",
    b"fLaC",
    b"ID3",
    b"\x1aE\xdf\xa3",
    b"FORM",
    b"caff",
    b"riff",
    b".snd",
    b"#!AMR",
)


def read_audio(source: AudioSource, rate: int | None = None) -> Pcm:
    """Decodes audio to mono PCM at 16 kHz.

    Args:
        source: An audio or video file, as a path or its bytes; raw 16-bit mono PCM, as bytes or
            a `.pcm` or `.raw` file; or an array, with its channels on either axis.
        rate: The sample rate of an array or of raw PCM. Other files state their own.

    Raises:
        InputError: The audio is missing, empty, broken or longer than three hours.
    """
    name = name_of(source)
    if not isinstance(source, FILE_TYPES):
        return _from_samples(source, rate, name)
    with opened(source) as file:
        if isinstance(source, bytes):
            raw = rate is not None and not source.startswith(_SIGNATURES) and source[4:8] != b"ftyp"
        else:
            raw = Path(source).suffix.lower() in (".pcm", ".raw")
        if raw:
            size = file.seek(0, os.SEEK_END)
            _check_length(size / 2 / _checked_rate(rate, name), name)
            if size % 2:
                raise InputError(f"Cannot read {name}: 16-bit PCM has an even number of bytes.")
            file.seek(0)
            return _from_samples(np.frombuffer(file.read(), "<i2"), rate, name)
        advice = "Use WAV, MP3, M4A, FLAC, Ogg or WebM; raw PCM (bytes or .pcm) needs rate=."
        with demuxed(file, name, advice) as container:
            if not container.streams.audio:
                raise InputError(f"There is no audio track in {name}. {advice}")
            _check_length(span_s(container)[1], name)
            return _mono(_converted(_decoded(container, name), MIC_RATE, name), name)


def resample(pcm: Pcm, rate: int, to_rate: int) -> Pcm:
    """Returns the same sound at another sample rate."""
    if rate == to_rate or not len(pcm):
        return pcm
    chunks = list(_converted(_frames(pcm, rate), to_rate, "the audio"))
    return np.concatenate(chunks)[:, 0] if chunks else pcm[:0]


def _checked_rate(rate: int | None, name: str) -> int:
    if not (isinstance(rate, Number) and 4000 <= rate <= 384000):
        raise InputError(
            f"The sample rate of {name} is {'not stated' if rate is None else repr(rate)}. "
            "Pass rate= in Hz, from 4000 to 384000, such as rate=16000."
        )
    return int(rate)


def _check_length(seconds: float, name: str) -> None:
    if seconds > MAX_AUDIO_S:
        raise InputError(
            f"The audio in {name} is longer than the limit of {MAX_AUDIO_S / 3600:g} hours. "
            "Cut it into parts."
        )


def _peak(samples: NDArray[Any]) -> float:
    return max(float(samples.max()), -float(samples.min()))


def _from_samples(samples: NDArray[Any], rate: int | None, name: str) -> Pcm:
    if not isinstance(samples, np.ndarray) or samples.dtype.kind not in "iuf":
        raise InputError(f"Cannot read {name} as audio. Give a path, bytes or a numeric array.")
    rate = _checked_rate(rate, name)
    if not samples.size:
        return _mono([], name)
    channels = samples[None] if samples.ndim == 1 else samples
    if channels.ndim != 2 or min(channels.shape) > 8:
        raise InputError(f"The audio has shape {samples.shape}. Give (n,) or (n, channels).")
    channels = channels.T if channels.shape[0] < channels.shape[1] else channels
    _check_length(len(channels) / rate, name)
    peak = _peak(channels)
    if samples.dtype.kind == "f":
        if not peak <= 8:  # a mix may overshoot a little; NaN fails this too
            raise InputError(
                f"Float audio runs from -1 to 1, but {name} reaches {peak:g}. "
                "Scale it, or pass int16."
            )
        channels = np.rint(channels.astype(np.float32) * 32768).clip(-32768, 32767)
    elif samples.dtype == np.uint8:
        channels = (channels.astype(np.int16) - 128) << 8
    elif samples.dtype == np.int32 and peak > 32768:  # how SciPy gives 24- and 32-bit files
        channels = channels >> 16
    elif peak > 32768:
        raise InputError(f"Samples in {name} reach {peak:g}. Pass int16, or floats from -1 to 1.")
    return resample(_mono([channels.astype(np.int16)], name), rate, MIC_RATE)


def _decoded(container: InputContainer, name: str) -> Iterator[AudioFrame]:
    """The first track's frames, with silence for the time that a recorder left out."""
    import av

    timed = not container.format.flags & av.format.Flags.ts_discont.value  # else its clock may jump
    end_s, _ = span_s(container)
    for packet in container.demux(container.streams.audio[0]):
        try:
            frames = packet.decode()
        except av.InvalidDataError:
            if container.format.name != "mp3" or not _MP3_EXTRAS.match(bytes(packet)):
                raise
            continue
        for frame in frames:
            if timed and frame.time is not None:
                if frame.time - end_s > _GAP_S:
                    _check_length(frame.time - end_s, name)
                    yield from _silence(frame, frame.time - end_s)
                end_s = max(end_s, frame.time) + frame.samples / frame.sample_rate
            yield frame


def _silence(like: AudioFrame, seconds: float) -> Iterator[AudioFrame]:
    import av

    for left in range(round(seconds * like.sample_rate), 0, -(1 << 16)):
        frame = av.AudioFrame(like.format.name, like.layout, min(left, 1 << 16))
        frame.sample_rate = like.sample_rate
        for plane in frame.planes:
            plane.update((b"\x80" if like.format.bits == 8 else b"\0") * plane.buffer_size)
        yield frame


def _frames(pcm: Pcm, rate: int) -> Iterator[AudioFrame]:
    import av

    for start in range(0, len(pcm), 1 << 16):
        samples = np.ascontiguousarray(pcm[None, start : start + (1 << 16)])
        frame = av.AudioFrame.from_ndarray(samples, format="s16", layout="mono")
        frame.sample_rate = rate
        yield frame


def _converted(frames: Iterable[AudioFrame], rate: int, name: str) -> Iterator[Pcm]:
    """Yields chunks shaped `(n, channels)` at `rate`."""
    import av

    resampler, total = av.AudioResampler("s16", rate=rate), 0
    for frame in itertools.chain(frames, [None]):
        for converted in resampler.resample(frame):
            total += converted.samples
            _check_length(total / rate, name)  # a browser's WebM does not state its length
            yield converted.to_ndarray().reshape(converted.samples, -1).astype(np.int16)


def _mono(chunks: Iterable[Pcm], name: str) -> Pcm:
    """Averages the channels in use, so that an empty side does not halve the level."""
    if not (chunks := list(chunks)):
        raise InputError(f"There is no audio in {name}. Give at least one sample.")
    channels = np.concatenate(chunks)
    if channels.shape[1] == 1:
        return channels[:, 0]
    peaks = [_peak(channel) for channel in channels.T]
    used = [c for c, peak in zip(channels.T, peaks, strict=True) if peak >= max(peaks) / 30]
    mixed: Pcm = (sum(used[1:], used[0].astype(np.int32)) // len(used)).astype(np.int16)
    # Sides of opposite phase, as from some wiring, cancel out.
    return channels[:, np.argmax(peaks)].copy() if _peak(mixed) < max(peaks) / 10 else mixed
