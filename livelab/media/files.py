"""Opening the one file that the user named, and nothing else."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import numpy as np

from livelab.arguments import as_path
from livelab.errors import InputError

if TYPE_CHECKING:
    from av.container import InputContainer

type File = str | os.PathLike[str] | bytes
FILE_TYPES = (str, os.PathLike, bytes)

# Formats that hold their own media. A playlist would have FFmpeg open other files and URLs.
_CONTAINERS = "wav,w64,aiff,au,caf,flac,mp3,aac,amr,ogg,mov,matroska,avi,asf,flv,mpeg,mpegts"


def name_of(source: object) -> str:
    """What an error calls a source."""
    if isinstance(source, str | os.PathLike):
        return f"'{os.fspath(source)[:500]}'"
    if isinstance(source, bytes):
        return f"the {len(source)} bytes given"
    return f"the {'array' if isinstance(source, np.ndarray) else type(source).__name__} given"


@contextmanager
def opened(source: File) -> Iterator[BinaryIO]:
    """Opens a file here, so that no decoder ever takes its name for a URL or a pattern."""
    if isinstance(source, bytes):
        yield io.BytesIO(source)
        return
    try:
        path = as_path(source)
        if not path.is_file():  # nor a pipe or a device, which could block for ever
            raise InputError(
                f"There is no file {name_of(source)}. Give the path of a local file; "
                f"a relative one starts at {Path.cwd()}."
            )
        if not path.stat().st_size:
            raise InputError(f"The file {name_of(source)} is empty. Record or copy it again.")
        file = path.open("rb")
    except OSError as error:
        raise InputError(f"Cannot open {name_of(source)}: {error}. Check the path.") from error
    with file:
        yield file


def span_s(container: InputContainer) -> tuple[float, float]:
    """When a file starts on its own clock, and how long it says that it is, or 0."""
    start_s, length_s = (container.start_time or 0) / 1e6, (container.duration or 0) / 1e6
    return start_s, length_s - start_s * ("matroska" in container.format.name)  # it states its end


@contextmanager
def demuxed(file: BinaryIO, name: str, advice: str) -> Iterator[InputContainer]:
    """Opens audio or video. A failure, here or in decoding, names the file and gives `advice`."""
    import av

    options = {"format_whitelist": _CONTAINERS, "protocol_whitelist": "none"}
    try:
        with av.open(file, "r", container_options=options) as container:
            yield container
    except InputError:
        raise
    except (av.FFmpegError, OSError, ValueError) as error:
        raise InputError(
            f"Cannot read {name}: it is broken, or in an unknown format. {advice}"
        ) from error
