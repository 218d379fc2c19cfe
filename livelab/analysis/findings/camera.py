"""Faults in what the camera sent, and blobs that ADK would not send."""

import io
from collections import Counter
from functools import lru_cache

import numpy as np
from PIL import Image

from livelab.analysis.conversation import Conversation
from livelab.analysis.findings.rule import Finding, Found, Rule, blob_types, require
from livelab.analysis.tokens import tokens
from livelab.analysis.tracks import submitted
from livelab.journal.records import Packets, Trace
from livelab.wire import member
from livelab.wording import count

RECENT_S = 30.0  # an older frame may have been compressed away
FRAME_LEAD_S = 1.5  # how long a frame is reported to need before a typed question sees it


def _source(trace: Trace, stream: str) -> Packets:
    """What a device produced. A raw LiveRequest is first seen at the queue."""
    return max(trace.packets(stream, "captured"), submitted(trace, stream), key=len)


def video_stalled(call: Conversation) -> Found:
    trace = call.trace
    frames, mic = _source(trace, "camera")["t_s"], _source(trace, "mic")["t_s"]
    if len(frames) < 3 or not len(mic):
        return
    offs = np.array([r.t_s for r in trace.of("source") if r.data["stream"] == "camera"] + [np.inf])
    ends = np.append(frames[1:], max(mic[-1], frames[-1]))
    ends = np.minimum(ends, offs[np.searchsorted(offs, frames)])
    gaps = ends - frames
    for i in np.flatnonzero(gaps[2:] >= 4.0) + 2:
        period_s = float(np.median(np.diff(frames[max(0, i - 5) : i + 1])))
        heard = mic[slice(*np.searchsorted(mic, [frames[i], ends[i]]))]
        flowed = len(np.unique(heard.astype(int))) >= gaps[i] / 2
        # Stills shown now and then are not a stream, so they cannot stall.
        if flowed and period_s <= 5.0 and gaps[i] > 3.5 * period_s:
            yield Finding(
                "warning",
                frames[i],
                f"No camera frame for {gaps[i]:.1f} s after the one at {frames[i]:.1f} s, while "
                f"{len(heard):,} audio packets flowed and the camera was not turned off. "
                "The model went on seeing that last frame.",
                "Time frames in a Worker, since a hidden tab stops requestAnimationFrame, and "
                'check that the track is live. To stop on purpose, send {"type": "camera_off"} '
                "or use Script.camera(None).",
            )


def video_too_fast(call: Conversation) -> Found:
    trace = call.trace
    frames, dropped = _source(trace, "camera")["t_s"], trace.packets("camera", "dropped")["t_s"]
    spans_s = frames[4:] - frames[:-4]
    fast = np.flatnonzero(spans_s < 3.0)
    # A few frames show no rate, and the console paces its own camera.
    if not len(fast) and (
        not len(dropped) or len(frames) < 5 or trace.manifest["source"] == "console"
    ):
        return
    period_s = np.median(spans_s[fast]) / 4 if len(fast) else np.median(np.diff(frames))
    pace = f"at {1 / period_s:.1f} fps" if period_s > 0.005 else "all at once"
    queued = len(submitted(trace, "camera"))
    counts = f"Of {len(frames)} frames, {queued} were queued and {len(dropped)} dropped."
    if period_s > 0.95:
        message = f"Frames kept to 1 fps, but some came too soon after the last. {counts}"
        fix = "A busy page or network bunches frames. If it recurs, close other programs."
        yield Finding("note", dropped[0], message, fix)
        return
    yield Finding(
        "warning" if len(fast) or len(dropped) >= 3 else "note",
        dropped[0] if len(dropped) else frames[fast[0]],
        f"Frames came {pace}, and the Live API takes 1 fps. {counts}",
        "Send one frame a second: setInterval(sendFrame, 1000), or Script.camera(images, fps=1).",
    )


@lru_cache(maxsize=16)  # a script sends the same few pictures round and round
def _picture_fault(data: bytes, mime_type: str) -> str | None:
    try:
        with Image.open(io.BytesIO(data)) as image:
            if mime_type.replace("/jpg", "/jpeg") not in ("image/", image.get_format_mimetype()):
                return f"{image.format} labelled {mime_type}"
            # Decoding is dear, and a whole JPEG with this much detail cannot be black.
            if data.endswith(b"\xff\xd9") and len(data) > 2000 + 0.03 * image.width * image.height:
                return None
            image.draft("L", (1, 1))
            return "black" if np.asarray(image.convert("L")).max() < 16 else None
    except OSError, ValueError, SyntaxError, Image.DecompressionBombError:
        return "not decodable"


def video_blank(call: Conversation) -> Found:
    require(call, "camera")
    trace = call.trace
    labels = [
        (t_s, mime) for t_s, mime in blob_types(trace) if mime.startswith(("image/", "video/"))
    ]
    frames = submitted(trace, "camera")[["t_s", "offset", "bytes"]].tolist()
    faulty: dict[str, list[int]] = {}
    # Only the queue's records tell how a frame was labelled.
    mime_type = "image/jpeg" if "queue" in trace.manifest["observed"] else "image/"
    for number, (t_s, offset, size) in enumerate(frames, 1):
        while labels and labels[0][0] <= t_s:
            mime_type = labels.pop(0)[1]
        data = trace.media("camera", offset, size)
        if len(data) < size or not mime_type.startswith("image/"):
            continue
        if fault := _picture_fault(data, mime_type):
            faulty.setdefault(fault, []).append(number)
    for fault, numbers in faulty.items():
        first_s, last_s = frames[numbers[0] - 1][0], frames[numbers[-1] - 1][0]
        waking = fault == "black" and numbers == [1] and len(frames) > 1
        yield Finding(
            "note" if waking else "warning",
            first_s,
            f"{len(numbers)} of {len(frames)} camera frames are {fault}, from {first_s:.1f} s to "
            f"{last_s:.1f} s: number {', '.join(map(str, numbers[:8]))}"
            f"{' and more' if len(numbers) > 8 else ''}.",
            "Uncover the camera, and draw a frame only once video.readyState >= 2."
            if fault == "black"
            else 'Send each frame as one whole JPEG, canvas.toBlob(send, "image/jpeg", 0.75), '
            "without base64 or a data: prefix.",
        )


def frame_unseen(call: Conversation) -> Found:
    """Questions that followed a frame, and whose usage shows that the model got no picture."""
    sent_s, profile = call.trace.packets("camera", "sent")["t_s"], call.profile
    coverage = member(call.config.get("realtime_input_config"), "turn_coverage", str)
    only_speech = (
        "ONLY_ACTIVITY" in coverage if coverage else not (profile and profile.covers_all_video)
    )
    blind = []
    for turn in call.user_turns if len(sent_s) else []:
        usage = [report for reply in turn.replies for report in reply.usage]
        seen = tokens(usage, None).get("image_in_tokens") != 0
        if seen or turn.input.prompt or turn.asked_s is None:
            continue
        # Every coverage takes a frame that comes during speech. A new connection has seen none.
        connection = call.connection_at(turn.replies[-1].t_s)
        opened_s = connection.opened_s if connection else 0.0
        since_s = turn.t_s + 0.5 if turn.input.spoken and only_speech else turn.t_s - RECENT_S
        until_s = max(turn.asked_s, opened_s) + 0.2
        frames = sent_s[(sent_s >= max(since_s, opened_s)) & (sent_s <= until_s)]
        if len(frames):
            blind.append((turn, len(frames), turn.asked_s - frames[0]))
    if not blind:
        return
    turn, shown, lead_s = blind[0]
    if only_speech and (coverage or profile) and not turn.input.spoken:
        why = "This turn coverage takes only the frames that come during speech."
        fix = 'll.vary(turn_coverage=["TURN_INCLUDES_ALL_INPUT"]), or send the image with the text.'
    elif lead_s < FRAME_LEAD_S and not turn.input.spoken:
        why = f"The first frame came only {max(0, lead_s):.1f} s before the question."
        fix = (
            f"Leave {FRAME_LEAD_S} s between them, or send the image in one Content with the text."
        )
    else:
        why = "Neither turn coverage nor timing explains that."
        fix = "Send the image in one Content with the question, or try another model."
    message = (
        f"The turn at {turn.t_s:.1f} s followed {count(shown, 'camera frame')}, yet its usage "
        "has no image tokens: the model did not get the picture in "
        f"{count(len(blind), 'turn')}. {why}"
    )
    yield Finding("warning", turn.t_s, message, fix)


def blob_dropped(call: Conversation) -> Found:
    trace = call.trace
    odd = [(t_s, m) for t_s, m in blob_types(trace) if not m.startswith(("audio/", "image/"))]
    if not odd:
        return
    require(call, "wire")
    sent = Counter(
        chunk.get("mimeType") or ""
        for record in trace.of("sent")
        for chunk in record.data["frame"].get("realtimeInput", {}).get("mediaChunks", [])
    )
    ready = [each.ready_s for each in call.model_connections if each.ready_s is not None]
    for mime_type in dict.fromkeys(mime for _, mime in odd):
        times = [t_s for t_s, mime in odd if mime == mime_type]
        if ready and not sent[mime_type] and trace.duration_s - max(times[0], ready[0]) >= 0.5:
            yield Finding(
                "error",
                times[0],
                f"The client queued {count(len(times), 'blob')} of MIME type {mime_type or None} "
                f"from {times[0]:.1f} s, and none was sent. On {trace.manifest['model']} ADK "
                "forwards only audio/* and image/*.",
                'Send video as single frames, types.Blob(data=jpeg, mime_type="image/jpeg"), '
                'sound as "audio/pcm;rate=16000", and text with queue.send_content(...).',
            )


RULES = [
    Rule("video-stalled", video_stalled),
    Rule("video-too-fast", video_too_fast),
    Rule("video-blank", video_blank),
    Rule("frame-unseen", frame_unseen),
    Rule("blob-dropped", blob_dropped),
]
