"""Pictures, pixel arrays and video files in, JPEG frames out."""

import io
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from livelab.arguments import Number
from livelab.errors import InputError
from livelab.media.files import FILE_TYPES, File, demuxed, name_of, opened, span_s

if TYPE_CHECKING:
    from av import VideoFrame
    from PIL.Image import Image

MAX_FRAMES = 3600
MAX_MEGAPIXELS = 120
FRAME_SIDE_PX = 1024

type ImageSource = File | NDArray[Any] | Image

_PICTURES = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF")  # for EPS, Pillow would run Ghostscript
_JPEG_END = b"\xff\xd9"
_SLACK_S = 0.08  # sound often starts a little before the picture, and ends a little after


def read_image(source: ImageSource) -> bytes:
    """Returns an upright JPEG of at most 1024 px a side. One that already is passes unchanged.

    Args:
        source: A path, a file's bytes, a Pillow image, or an array of grey, RGB or RGBA pixels
            (integers to 255, or floats to 1). What is transparent becomes white.

    Raises:
        InputError: The image is missing, empty, broken or larger than 120 megapixels.
    """
    from PIL import ExifTags, Image

    name = name_of(source)
    try:
        if isinstance(source, Image.Image):
            return _jpeg(source, name)
        if not isinstance(source, FILE_TYPES):
            return _jpeg(_from_pixels(source, name), name)
        with opened(source) as file, Image.open(file, formats=_PICTURES) as image:
            if (
                image.format == "JPEG"
                and image.mode in ("RGB", "L")
                and max(image.size) <= FRAME_SIDE_PX
                and image.getexif().get(ExifTags.Base.Orientation, 1) == 1
            ):
                file.seek(0)
                if (jpeg := file.read()).endswith(_JPEG_END):  # else decoding tells if it is cut
                    return jpeg
            image.draft(None, (FRAME_SIDE_PX, FRAME_SIDE_PX))  # a big JPEG decodes small
            return _jpeg(image, name)
    except InputError:
        raise
    except Image.DecompressionBombError as error:
        raise _too_large(name) from error
    except (OSError, SyntaxError, ValueError) as error:
        raise InputError(
            f"Cannot read {name} as an image. Use an intact {', '.join(_PICTURES)} file; "
            "export HEIC as JPEG."
        ) from error


def read_frames(source: ImageSource | Sequence[ImageSource], fps: float) -> list[bytes]:
    """Returns JPEG frames: of an image, of a list of images, or `fps` a second of a video file.

    Raises:
        InputError: A file is missing or broken, or there are no frames or more than 3600.
    """
    from PIL import UnidentifiedImageError

    if not (isinstance(fps, Number) and 0 < fps < math.inf):
        raise InputError(f"fps is {fps!r}. Give a number of frames a second above 0.")
    if isinstance(source, Sequence) and not isinstance(source, FILE_TYPES):
        _check_frames(len(source), "the list")
        return [read_image(image) for image in source]
    try:
        return [read_image(source)]
    except InputError as error:
        if not isinstance(error.__cause__, UnidentifiedImageError):
            raise
    assert isinstance(source, FILE_TYPES)
    return _video_frames(source, float(fps))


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
    if image.mode.startswith(("I", "F")):  # convert() would clip these to white or black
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
    """What a player would be showing every 1/fps s. A screen recording has few frames."""
    from av.stream import Disposition

    name, advice = name_of(source), "Use an image, or an MP4, MOV, WebM, MKV or AVI video."
    frames: list[bytes] = []
    with opened(source) as file, demuxed(file, name, advice) as container:
        if "mif1" in container.metadata.get("compatible_brands", ""):  # FFmpeg gives one tile
            raise InputError(f"Cannot read {name}: it is HEIC or AVIF. Export it as JPEG.")
        films = [
            s for s in container.streams.video if Disposition.attached_pic not in s.disposition
        ]
        if not films:
            raise InputError(f"There is no picture in {name}. {advice}")
        (start_s, length_s), stream = span_s(container), films[0]
        _check_frames(max(1, length_s * fps), name)
        stream.codec_context.thread_type = "AUTO"
        widen = float(stream.sample_aspect_ratio or 1)

        def hold(frame: VideoFrame, until_s: float) -> None:
            if (due := math.ceil(until_s * fps - min(_SLACK_S * fps, 0.5))) > len(frames):
                _check_frames(due, name)
                frames.extend([read_image(_as_shown(frame, widen))] * (due - len(frames)))

        shown, shown_s, end_s, gap_s = None, 0.0, 0.0, 0.0
        for packet in container.demux(stream, *container.streams.audio):
            ticks = (packet.pts or 0) + (packet.duration or 0)
            end_s = max(end_s, float(ticks * (packet.time_base or 0)) - start_s)
            for frame in stream.decode(packet) if packet.stream is stream else ():
                at_s = (frame.time or 0) - start_s
                if shown:
                    hold(shown, at_s)
                shown, shown_s, gap_s = frame, at_s, at_s - shown_s
        if shown:  # the last frame lasts as the one before did, up to a second or a sample
            last_s = shown_s + min(gap_s, max(1, 1 / fps))
            hold(shown, max(1 / fps, last_s, min(length_s or math.inf, end_s)))
    _check_frames(len(frames), name)
    return frames


def _as_shown(frame: VideoFrame, widen: float) -> NDArray[Any]:
    """A frame's pixels, made square and small, and turned or mirrored as its file asks."""
    scale = min(1, FRAME_SIDE_PX / max(frame.width * widen, frame.height))
    width, height = (max(1, round(side * scale)) for side in (frame.width * widen, frame.height))
    pixels = frame.to_ndarray(format="rgb24", width=width, height=height, interpolation="AREA")
    if matrix := frame.side_data.get("DISPLAYMATRIX"):
        across, turn, _, back, down = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
        if abs(turn) > abs(across):
            pixels, across, down = pixels.swapaxes(0, 1), back, turn
        pixels = pixels[:: -1 if down < 0 else 1, :: -1 if across < 0 else 1]
    return pixels
