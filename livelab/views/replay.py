"""The replay: one page with its sound, frames and script inside."""

import hashlib
import io
import json
from base64 import b64encode
from collections.abc import Sequence
from math import ceil
from typing import Any

import av
import numpy as np
from PIL import Image

from livelab.analysis import Analysis, stream
from livelab.errors import LabError
from livelab.media import SPEAKER_RATE, read_image
from livelab.views import lanes
from livelab.views.pages import asset, render

MAX_RUNS = 64
# What a page holds, shared evenly among its runs.
MAX_AUDIO_S, MAX_FRAMES, MAX_ROWS, MAX_PEAKS = 3 * 3600, 1800, 30_000, 180_000
NOTEBOOK_SHARE = 1 / 6  # the output is saved again with every save of the notebook
_BOOKKEEPING = ("id", "invocationId", "timestamp", "nodeInfo", "actions")


def report_html(analyses: Sequence[Analysis], media: bool = True) -> str:
    """The replay and the tables as a whole page, which makes no request."""
    return _page(analyses, media, in_notebook=False)


def replay_html(analyses: Sequence[Analysis], media: bool = True) -> str:
    """The replay in a sandboxed frame, for a notebook's output."""
    return render("frame.html", runs=analyses, page=_page(analyses, media, in_notebook=True))


def _page(analyses: Sequence[Analysis], media: bool, in_notebook: bool) -> str:
    runs, note = analyses, ""
    if len(analyses) > MAX_RUNS:
        runs, note = lanes.first_runs(analyses, MAX_RUNS)
    share = (NOTEBOOK_SHARE if in_notebook else 1) / len(runs)
    images: dict[bytes, int] = {}  # variants mostly see the same frames
    parts = [_run(run, media and run.has_media, share, images) for run in runs]
    data = {
        "duration_s": lanes.duration_s(runs),
        "glyphs": lanes.GLYPHS,
        "images": [b64encode(image).decode() for image in images],
        "runs": [part.pop("data") for part in parts],
    }
    digest = b64encode(hashlib.sha256(asset("replay.js").encode()).digest()).decode()
    values = {"parts": parts, "data": data, "note": note, "digest": digest}
    return render("replay.html", runs=runs, all_runs=analyses, in_notebook=in_notebook, **values)


def _run(run: Analysis, media: bool, share: float, images: dict[bytes, int]) -> dict[str, Any]:
    length_s = lanes.duration_s([run])
    step_s = max(round(length_s / (MAX_PEAKS * share), 3), 0.01)
    audio_s = min(length_s, MAX_AUDIO_S * share) if media else 0
    stride = ceil(len(run.frames) / (MAX_FRAMES * share)) or 1
    frames = [
        (t_s, images.setdefault(image, len(images)))
        for row, t_s in list(enumerate(run.frames["t_s"]))[::stride]
        if media and (image := _thumbnail(run.frame(row)))
    ]
    events, limit = stream.rows(run.trace), int(MAX_ROWS * share)
    unshown = len(run.frames) - len(frames)
    cuts = {
        "sound and frames": not media,
        f"sound after {audio_s:,.0f} s": media and audio_s < length_s,
        f"{unshown:,} of {len(run.frames):,} frames": media and unshown > 0,
        f"events after the first {limit:,}": len(events) > limit,
        f"utterances after the first {limit:,}": len(run.transcript) > limit,
    }
    peaks = {who: lanes.peaks(run, who, step_s) for who in ("user", "agent")}
    return {
        "audio_s": audio_s,
        "has_frames": bool(frames),
        "left_out": [what for what, is_cut in cuts.items() if is_cut],
        "transcript": run.transcript.head(limit).to_dict("records"),
        "events": [(row, _detail(row)) for row in events[:limit]],
        "data": {
            "step_s": step_s,
            "peaks": {who: (level * 99).astype(int).tolist() for who, level in peaks.items()},
            "marks": [mark._asdict() for mark in lanes.marks(run, max(step_s, 0.1))],
            "frames": frames,
            "audio": _sound(run, audio_s) if media else "",
        },
    }


def _detail(row: stream.Row) -> str:
    """A row's JSON, less what every Event has."""
    detail = {key: value for key, value in row.detail.items() if key not in _BOOKKEEPING}
    actions = {key: value for key, value in row.detail.get("actions", {}).items() if value}
    return json.dumps(detail | ({"actions": actions} if actions else {}), ensure_ascii=False)


def _sound(run: Analysis, length_s: float) -> str:
    """Both sides mixed, as Opus in base64, at the encoder's fastest settings."""
    file, start = io.BytesIO(), 0
    options = {"application": "lowdelay", "compression_level": "0", "frame_duration": "60"}
    with av.open(file, "w", format="webm") as container:
        track = container.add_stream(
            "libopus", SPEAKER_RATE, options, layout="mono", bit_rate=32_000
        )
        for block in run.stereo(length_s):
            mixed = block[:, 0].astype(np.int32) + block[:, 1]
            pcm = mixed.clip(-32768, 32767).astype(np.int16)
            frame = av.AudioFrame.from_ndarray(pcm[None], format="s16", layout="mono")
            frame.sample_rate, frame.pts = SPEAKER_RATE, start
            container.mux(track.encode(frame))
            start += len(pcm)
        container.mux(track.encode(None))
    return b64encode(file.getvalue()).decode()


def _thumbnail(data: bytes) -> bytes:
    try:
        image, file = Image.open(io.BytesIO(read_image(data))), io.BytesIO()
    except LabError:  # a finding names frames that cannot be decoded
        return b""
    image.thumbnail((320, 320), reducing_gap=1)
    image.save(file, "jpeg", quality=70)
    return file.getvalue()
