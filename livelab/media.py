"""Audio, images and video as people bring them, turned into what the Live API takes.

PCM is always mono int16. PyAV and Pillow load on first use.
"""

from __future__ import annotations

import io
import itertools
import math
import os
import wave
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, TypeAlias

import numpy as np
from numpy.typing import NDArray

from livelab.errors import InputError

if TYPE_CHECKING:
    from av import AudioFrame
    from av.container import InputContainer
    from PIL.Image import Image

MIC_RATE = 16000
SPEAKER_RATE = 24000
MAX_AUDIO_S = 3 * 3600
MAX_FRAMES = 3600
MAX_MEGAPIXELS = 120
FRAME_SIDE_PX = 1024

Pcm: TypeAlias = NDArray[np.int16]
File: TypeAlias = str | os.PathLike[str] | bytes
AudioSource: TypeAlias = File | NDArray[Any]
ImageSource: TypeAlias = "File | NDArray[Any] | Image"

_FILE_TYPES = (str, os.PathLike, bytes)
# Formats that hold their own media. A playlist would have FFmpeg open other files and URLs,
# and an EPS picture would have Pillow run Ghostscript.
_CONTAINERS = "wav,w64,aiff,au,caf,flac,mp3,aac,amr,ogg,mov,matroska,avi,asf,flv,mpeg,mpegts"
_PICTURES = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF")
_SIGNATURES = (b"RIFF", b"OggS", b"fLaC", b"ID3", b"\x1aE\xdf\xa3")


def read_audio(source: AudioSource, rate: int | None = None) -> Pcm:
    """Decodes audio to mono PCM at 16 kHz.

    Args:
        source: An audio or video file, as a path or its bytes; raw 16-bit mono PCM, as bytes or
            a `.pcm` or `.raw` file; or an array, with its channels on either axis.
        rate: The sample rate of an array or of raw PCM. Other files state their own.

    Raises:
        InputError: The audio is missing, empty, broken or longer than three hours.
    """
    name = _name(source)
    if not isinstance(source, _FILE_TYPES):
        return _from_samples(source, rate, name)
    with _opened(source) as file:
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
        with _container(file, name, advice) as container:
            if not container.streams.audio:
                raise InputError(f"There is no audio track in {name}. {advice}")
            _check_length((container.duration or 0) / 1e6, name)
            return _mono(_converted(container.decode(audio=0), MIC_RATE, name), name)


def resample(pcm: Pcm, rate: int, to_rate: int) -> Pcm:
    """Returns the same sound at another sample rate."""
    if rate == to_rate or not len(pcm):
        return pcm
    chunks = list(_converted(_frames(pcm, rate), to_rate, "the audio"))
    return np.concatenate(chunks)[:, 0] if chunks else pcm[:0]


def wav_bytes(pcm: Pcm, rate: int) -> bytes:
    """Returns a WAV file of samples shaped `(n,)` or `(n, channels)`."""
    file = io.BytesIO()
    with wave.open(file, "wb") as wav:
        wav.setparams((pcm.shape[1] if pcm.ndim == 2 else 1, 2, rate, 0, "NONE", ""))
        wav.writeframes(pcm.astype(np.int16, copy=False).tobytes())
    return file.getvalue()


def read_image(source: ImageSource) -> bytes:
    """Returns an upright JPEG of at most 1024 px a side. One that already is passes unchanged.

    Args:
        source: A path, a file's bytes, a Pillow image, or an array of grey, RGB or RGBA pixels
            (integers to 255, or floats to 1). What is transparent becomes white.

    Raises:
        InputError: The image is missing, empty, broken or larger than 120 megapixels.
    """
    from PIL import ExifTags, Image

    name = _name(source)
    try:
        if isinstance(source, Image.Image):
            return _jpeg(source, name)
        if not isinstance(source, _FILE_TYPES):
            return _jpeg(_from_pixels(source, name), name)
        with _opened(source) as file, Image.open(file, formats=_PICTURES) as image:
            if (
                image.format == "JPEG"
                and image.mode in ("RGB", "L")
                and max(image.size) <= FRAME_SIDE_PX
                and image.getexif().get(ExifTags.Base.Orientation, 1) == 1
            ):
                image.load()  # a truncated file fails here
                file.seek(0)
                return file.read()
            image.draft(None, (FRAME_SIDE_PX, FRAME_SIDE_PX))  # a big JPEG decodes small
            return _jpeg(image, name)
    except InputError:
        raise
    except Image.DecompressionBombError as error:
        raise _too_large(name) from error
    except (OSError, SyntaxError, ValueError) as error:
        raise InputError(
            f"Cannot read {name} as an image. Use an intact {', '.join(_PICTURES)} file."
        ) from error


def read_frames(source: ImageSource | Sequence[ImageSource], fps: float) -> list[bytes]:
    """Returns JPEG frames: of an image, of a list of images, or `fps` a second of a video file.

    Raises:
        InputError: A file is missing or broken, or there are no frames or more than 3600.
    """
    from PIL import UnidentifiedImageError

    if not (isinstance(fps, Real) and 0 < fps < math.inf):
        raise InputError(f"fps is {fps!r}. Give a number of frames a second above 0.")
    if isinstance(source, list | tuple):
        _check_frames(len(source), "the list")
        return [read_image(image) for image in source]
    try:
        return [read_image(source)]  # type: ignore[arg-type]
    except InputError as error:
        if not isinstance(error.__cause__, UnidentifiedImageError):
            raise
    assert isinstance(source, _FILE_TYPES)
    return _video_frames(source, float(fps))


def _name(source: object) -> str:
    if isinstance(source, str | os.PathLike):
        return f"'{os.fspath(source)[:500]}'"
    if isinstance(source, bytes):
        return f"the {len(source)} bytes given"
    return f"the {'array' if isinstance(source, np.ndarray) else type(source).__name__} given"


@contextmanager
def _opened(source: File) -> Iterator[BinaryIO]:
    """Opens a file here, so that no decoder ever takes its name for a URL or a pattern."""
    if isinstance(source, bytes):
        yield io.BytesIO(source)
        return
    try:
        path = Path(source).expanduser()
        if not path.is_file():  # nor a pipe or a device, which could block for ever
            raise InputError(
                f"There is no file {_name(source)}. Give the path of a local file; "
                f"a relative one starts at {Path.cwd()}."
            )
        if not path.stat().st_size:
            raise InputError(f"The file {_name(source)} is empty. Record or copy it again.")
        file = path.open("rb")
    except (OSError, RuntimeError) as error:  # RuntimeError: ~someone has no home
        raise InputError(f"Cannot open {_name(source)}: {error}. Check the path.") from error
    with file:
        yield file


@contextmanager
def _container(file: BinaryIO, name: str, advice: str) -> Iterator[InputContainer]:
    import av

    options = {"format_whitelist": _CONTAINERS, "protocol_whitelist": "none"}
    try:
        with av.open(file, "r", container_options=options, metadata_errors="ignore") as container:
            yield container
    except InputError:
        raise
    except (av.FFmpegError, OSError, ValueError) as error:
        raise InputError(
            f"Cannot read {name}: it is broken, or in an unknown format. {advice}"
        ) from error


def _checked_rate(rate: int | None, name: str) -> int:
    if not (isinstance(rate, Real) and 4000 <= rate <= 384000):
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
    peak = max(float(channels.max()), -float(channels.min()))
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
    peaks = [max(int(channel.max()), -int(channel.min())) for channel in channels.T]
    used = [c for c, peak in zip(channels.T, peaks, strict=True) if peak >= max(peaks) / 30]
    mixed: Pcm = (sum(used[1:], used[0].astype(np.int32)) // len(used)).astype(np.int16)
    return mixed


def _too_large(name: str) -> InputError:
    return InputError(f"The picture in {name} is over {MAX_MEGAPIXELS} megapixels. Scale it down.")


def _from_pixels(pixels: NDArray[Any], name: str) -> Image:
    from PIL import Image

    if not isinstance(pixels, np.ndarray) or pixels.dtype.kind not in "buif":
        raise InputError(f"Cannot read {name} as an image. Give a path, bytes or a numeric array.")
    if pixels.ndim < 2 or pixels.shape[2:] not in ((), (1,), (3,), (4,)) or not pixels.size:
        raise InputError(f"The image has shape {pixels.shape}. Give (height, width, 1, 3 or 4).")
    if pixels.shape[0] * pixels.shape[1] > MAX_MEGAPIXELS * 1e6:
        raise _too_large(name)
    low, high = pixels.min(), pixels.max()
    white = 1 if pixels.dtype.kind in "bf" else 65535 if pixels.dtype.name == "uint16" else 255
    if not 0 <= low <= high <= white:
        raise InputError(f"Pixels in {name} run from {low} to {high}. Scale them to 0-{white}.")
    if pixels.dtype != np.uint8:
        pixels = np.rint(pixels * np.float32(255 / white)).astype(np.uint8)
    return Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)


def _jpeg(image: Image, name: str) -> bytes:
    from PIL import Image, ImageOps

    if image.width * image.height > MAX_MEGAPIXELS * 1e6:
        raise _too_large(name)
    image = ImageOps.exif_transpose(image)  # a copy, so the caller's image is left alone
    if image.mode.startswith("I;16"):  # convert() would clip these to white
        image = _from_pixels(np.asarray(image), name)
    image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    image.thumbnail((FRAME_SIDE_PX, FRAME_SIDE_PX))
    if image.mode == "RGBA":
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")
    file = io.BytesIO()
    image.save(file, "JPEG", quality=85)
    return file.getvalue()


def _check_frames(count: float, name: str) -> None:
    if not 0 < count <= MAX_FRAMES:
        raise InputError(
            f"There are {math.ceil(count)} frames in {name}. Give from 1 to {MAX_FRAMES}."
        )


def _video_frames(source: File, fps: float) -> list[bytes]:
    name, advice = _name(source), "Use an image, or an MP4, MOV, WebM, MKV or AVI video."
    frames: list[bytes] = []
    with _opened(source) as file, _container(file, name, advice) as container:
        if not container.streams.video:
            raise InputError(f"There is no picture in {name}. {advice}")
        _check_frames(max(1, (container.duration or 0) / 1e6 * fps), name)
        stream = container.streams.video[0]
        stream.thread_type = "AUTO"
        start_s = float((stream.start_time or 0) * (stream.time_base or 0))
        for frame in container.decode(stream):
            due = math.floor(((frame.time or 0) - start_s) * fps + 1e-3) + 1
            if due > len(frames):
                _check_frames(due, name)
                # A screen recording has no frames while nothing moves: hold the last one.
                frames += frames[-1:] * (due - 1 - len(frames))
                pixels = np.rot90(frame.to_ndarray(format="rgb24"), round(frame.rotation / 90))
                frames.append(read_image(pixels))
    _check_frames(len(frames), name)
    return frames
