"""What the user did in a recording, apart from speaking, as cues to act out again."""

from functools import partial

from livelab.analysis.messages import messages
from livelab.analysis.tracks import Span, joined, microphone, submitted
from livelab.journal import Trace
from livelab.script.steps import Cue
from livelab.session import Call

_ONE_ACTIVITY_S = 0.8  # shorter pauses do not split a replayed utterance under manual VAD
_FAILING_S = 1.0  # a replay of a call that failed goes on this much longer, to meet the failure


def start_of(trace: Trace) -> float:
    """When the model was ready, which is when a script starts, or the user's audio began."""
    ready = (r.t_s for r in trace.of("received") if "setupComplete" in r.data["frame"])
    return max(0.0, min([next(ready, 0.0), *microphone(trace).start_s[:1].tolist()]))


def cues_of(trace: Trace, spans: list[Span], from_s: float) -> list[Cue]:
    """A call's frames, text and signals, in order. They and the speech count from `from_s`."""
    cues: list[Cue] = [
        (t_s, partial(_send_frame, jpeg=trace.media("camera", offset, size)))
        for t_s, offset, size in submitted(trace, "camera")[["t_s", "offset", "bytes"]]
    ]
    for message in messages(trace, from_wire=True):
        if message.kind == "typed" and message.text.strip():
            cues.append((message.t_s, partial(_send_text, text=message.text)))
        elif message.kind in ("activityStart", "activityEnd"):
            cues.append((message.t_s, _start if message.kind == "activityStart" else _end))
    cues += [(r.t_s, _camera_off) for r in trace.of("source") if r.data["stream"] == "camera"]
    cues.append((trace.duration_s + _FAILING_S * bool(trace.error), _stay))
    cues = [(t_s - from_s, cue) for t_s, cue in cues]
    if not any(cue is _start for _, cue in cues):  # so that it can be replayed under manual VAD
        for start_s, end_s in joined(spans, _ONE_ACTIVITY_S):
            cues += [(max(0.0, start_s - 0.2), _start), (end_s + 0.1, _end)]
    cues += [(end_s, _speech_ended) for _, end_s in spans[-1:]]
    return sorted(cues, key=lambda cue: cue[0])


def _send_frame(call: Call, jpeg: bytes) -> None:
    call.uplink.camera.send_live(jpeg)


def _send_text(call: Call, text: str) -> None:
    call.uplink.send_text(text)


def _stay(call: Call) -> None:
    """Does nothing, but keeps the call open until the time at which the recording ended."""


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
