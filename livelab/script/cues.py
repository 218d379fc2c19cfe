"""What the user did in a recording, apart from speaking, as cues to act out again."""

from functools import partial

import numpy as np

from livelab import speech
from livelab.analysis.tracks import bridged
from livelab.journal import Trace
from livelab.media import Pcm
from livelab.script.steps import Cue
from livelab.session import Call

_ONE_ACTIVITY_S = 0.8  # shorter pauses do not split a replayed utterance under manual VAD


def cues_of(trace: Trace, pcm: Pcm) -> list[Cue]:
    """The frames, text and signals of a call whose user's audio is `pcm`, in order."""
    cues: list[Cue] = [
        (t_s, partial(_send_frame, jpeg=trace.media("camera", offset, size)))
        for t_s, offset, size in trace.packets("camera", "queued")[["t_s", "offset", "bytes"]]
    ]
    for record in trace.of("queued", "source"):
        data = record.data
        if text := "".join(p.get("text", "") for p in data.get("content", {}).get("parts", ())):
            cues.append((record.t_s, partial(_send_text, text=text)))
        elif "activityStart" in data or "activityEnd" in data:
            cues.append((record.t_s, _start if "activityStart" in data else _end))
        elif data.get("stream") == "camera":
            cues.append((record.t_s, _camera_off))
    spans = speech.speech_spans(pcm)
    if not any(cue is _start for _, cue in cues):  # so that it can be replayed under manual VAD
        starts_s, ends_s = np.reshape(spans, (-1, 2)).T
        for start_s, end_s in bridged(starts_s, ends_s, _ONE_ACTIVITY_S):
            cues += [(max(0.0, start_s - 0.2), _start), (end_s + 0.1, _end)]
    cues += [(end_s, _speech_ended) for _, end_s in spans[-1:]]
    return sorted(cues, key=lambda cue: cue[0])


def _send_frame(call: Call, jpeg: bytes) -> None:
    call.uplink.camera.send_live(jpeg)


def _send_text(call: Call, text: str) -> None:
    call.uplink.send_text(text)


def _camera_off(call: Call) -> None:
    call.uplink.camera_off()


def _start(call: Call) -> None:
    if call.variant.manual_vad:
        call.uplink.activity_start()


def _end(call: Call) -> None:
    if call.variant.manual_vad:
        call.uplink.activity_end()


def _speech_ended(call: Call) -> None:
    if not call.variant.manual_vad:
        call.replies.asked()
