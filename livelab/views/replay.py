"""The replay: one page with its sound, frames and script inside."""

import hashlib
import io
import json
from base64 import b64encode
from collections.abc import Iterator, Sequence
from math import ceil
from pathlib import Path
from typing import Any

import av
import numpy as np
from PIL import Image

from livelab.analysis import Analysis, stream
from livelab.analysis.tracks import BLOCK_S, RATES
from livelab.errors import LabError
from livelab.media import MIC_RATE, read_image, resample
from livelab.views import lanes
from livelab.views.pages import asset, pieces, render
from livelab.wording import clip, count

MAX_RUNS = 64
# What a page holds, shared evenly among its runs.
MAX_AUDIO_S, MAX_FRAMES, MAX_ROWS, MAX_PEAKS = 3 * 3600, 1800, 30_000, 180_000
NOTEBOOK_SHARE = 1 / 6  # the output is saved again with every save of the notebook
MAX_DETAIL = 12_000_000  # characters of events' JSON
_LEAST_DETAIL = 600  # what an event keeps once that is used up
_MP3_DELAY = 1105  # samples by which sound comes out late, and so is put in early
_BOOKKEEPING = ("id", "invocationId", "timestamp", "nodeInfo", "actions")


def write_report(analyses: Sequence[Analysis], path: Path, media: bool = True) -> None:
    """Writes the replay and the tables as a whole page, which makes no request."""
    with path.open("w", encoding="utf-8", errors="replace", newline="") as file:
        file.writelines(_page(analyses, media, in_notebook=False))


def replay_html(analyses: Sequence[Analysis], media: bool = True) -> str:
    """The replay in a sandboxed frame, for a notebook's output."""
    page = "".join(_page(analyses, media, in_notebook=True))
    return render("frame.html", runs=analyses, page=page)


def _page(analyses: Sequence[Analysis], media: bool, in_notebook: bool) -> Iterator[str]:
    runs, note = analyses, ""
    if len(analyses) > MAX_RUNS:
        runs, note = lanes.first_runs(analyses, MAX_RUNS)
    share = (NOTEBOOK_SHARE if in_notebook else 1) / len(runs)
    images: dict[str, str] = {}  # thumbnails by their frame's hash, since variants share frames
    parts = [_run(run, media and run.has_media, share, images) for run in runs]
    data = {
        "duration_s": lanes.duration_s(runs),
        "glyphs": lanes.GLYPHS,
        "images": images,
        "runs": [part.pop("data") for part in parts],
    }
    digest = b64encode(hashlib.sha256(asset("replay.js").encode()).digest()).decode()
    values = {"parts": parts, "data": data, "note": note, "digest": digest}
    return pieces("replay.html", analyses, lanes=runs, in_notebook=in_notebook, **values)


def _run(run: Analysis, media: bool, share: float, images: dict[str, str]) -> dict[str, Any]:
    length_s = lanes.duration_s([run])
    step_s = max(round(length_s / (MAX_PEAKS * share), 3), 0.01)
    audio_s = min(length_s, MAX_AUDIO_S * share) if media else 0
    # Encoding is most of a report's time, so a long call is halved in rate before it is cut short.
    rate = MIC_RATE if audio_s <= MAX_AUDIO_S * share / 2 else MIC_RATE // 2
    stride = ceil(len(run.frames) / (MAX_FRAMES * share)) or 1
    frames, times_s = [], run.frames["t_s"].tolist()
    for row in range(0, len(run.frames) if media else 0, stride):
        image = run.frame(row)
        if (key := hashlib.sha256(image).hexdigest()[:12]) not in images:
            images[key] = _thumbnail(image)
        if images[key]:
            frames.append((times_s[row], key))
    events, limit = stream.rows(run.trace), int(MAX_ROWS * share)
    rows, shortened = _event_rows(events[:limit], int(MAX_DETAIL * share))
    unshown = len(run.frames) - len(frames)
    cuts = {
        "sound and frames": not media,
        f"sound above {rate // 2000} kHz": rate < MIC_RATE,
        f"sound after {audio_s:,.0f} s": media and audio_s < length_s,
        f"{unshown:,} of {len(run.frames):,} frames": media and unshown > 0,
        f"events after the first {limit:,}": len(events) > limit,
        f"the end of {count(shortened, 'long event')}, whole in .trace.records": shortened > 0,
        f"utterances after the first {limit:,}": len(run.transcript) > limit,
    }
    peaks = {who: lanes.peaks(run, who, step_s) for who in ("user", "agent")}
    marks = sorted(lanes.marks(run, max(step_s, 0.1)), key=lambda mark: mark.t_s)
    return {
        "audio_s": audio_s,
        "has_frames": bool(frames),
        "left_out": [what for what, is_cut in cuts.items() if is_cut],
        "transcript": run.transcript.head(limit).to_dict("records"),
        "events": rows,
        "sound": _sound(run, audio_s, rate) if media else [],
        "data": {
            "step_s": step_s,
            "peaks": {who: (level * 99).astype(int).tolist() for who, level in peaks.items()},
            "marks": [mark._asdict() for mark in marks],
            "frames": frames,
        },
    }


def _event_rows(events: list[stream.Row], room: int) -> tuple[list[list[Any]], int]:
    """The events as replay.js lists them, and how many did not fit whole in `room` characters."""
    rows, shortened = [], 0
    for event in events:
        whole = _detail(event)
        detail = whole if len(whole) <= room else clip(whole, _LEAST_DETAIL)
        room -= len(detail)
        shortened += detail != whole
        rows.append([event.t_s, event.kind, event.author, clip(event.summary, 120), detail])
    return rows, shortened


def _detail(row: stream.Row) -> str:
    """A row's JSON, less what every Event has."""
    detail = {key: value for key, value in row.detail.items() if key not in _BOOKKEEPING}
    actions = {key: value for key, value in row.detail.get("actions", {}).items() if value}
    return json.dumps(detail | ({"actions": actions} if actions else {}), ensure_ascii=False)


def _sound(run: Analysis, length_s: float, rate: int) -> Iterator[str]:
    """Both sides mixed, in pieces of base64. It is MP3, since Opus is as slow at any rate."""
    file = io.BytesIO()
    # The Xing header is left out, since FFmpeg states the wrong delay in it at these rates.
    with av.open(file, "w", format="mp3", options={"write_xing": "0"}) as container:
        fastest = {"compression_level": "9"}
        track = container.add_stream("libmp3lame", rate, fastest, layout="mono", bit_rate=2 * rate)
        for start_s in range(0, ceil(length_s), BLOCK_S):
            mixed = np.zeros(ceil(min(BLOCK_S, length_s - start_s) * rate), np.int32)
            for side in (run.microphone, run.speaker):
                # A second to spare at each end keeps the resampler's own edges out of the block.
                pcm = side.render(run.trace, start_s - 1, start_s + len(mixed) / rate + 1)
                mixed += resample(pcm, RATES[side.stream], rate)[rate + _MP3_DELAY :][: len(mixed)]
            pcm = mixed.clip(-32768, 32767).astype(np.int16)
            frame = av.AudioFrame.from_ndarray(pcm[None], format="s16p", layout="mono")
            frame.sample_rate, frame.pts = rate, start_s * rate
            container.mux(track.encode(frame))
        container.mux(track.encode(None))
    file.seek(0)
    while piece := file.read(3 << 18):  # base64 can be joined only after every third byte
        yield b64encode(piece).decode()


def _thumbnail(data: bytes) -> str:
    """A small JPEG, in base64."""
    try:
        image, file = Image.open(io.BytesIO(read_image(data))), io.BytesIO()
    except LabError:  # a finding names frames that cannot be decoded
        return ""
    image.thumbnail((320, 320), reducing_gap=1)
    image.save(file, "jpeg", quality=70)
    return b64encode(file.getvalue()).decode()
