"""The steps of a Script. Each is a function that acts on a call, and gives way when that ends."""

import contextlib
import math
from collections import deque
from collections.abc import Callable, Coroutine, Sequence
from functools import partial
from typing import Any

import numpy as np
from google.adk.agents.live_request_queue import LiveRequest

from livelab.analysis.tracks import Span
from livelab.errors import LabError
from livelab.media import MIC_BYTES_PER_S, MIC_RATE, Pcm
from livelab.media.line import Condition, Line
from livelab.session import Call
from livelab.session.microphone import PACKET_BYTES
from livelab.wire import Json, stream_of

type Step = partial[Coroutine[Any, Any, None]]  # a function below, lacking only its call
type Cue = tuple[float, Callable[[Call], object]]  # a moment of a replay, and what happens then

PATIENCE_S = 15.0  # with no sign of a reply
_REPLY_TIMEOUT_S = 120.0
_CONNECT_TIMEOUT_S = 120.0
_MOST_INTERRUPTIONS = 3  # an agent that answers its own echo would never finish
_USUAL_SPEECH_RMS = 1640.0  # -26 dBFS, for a script whose clips hold no speech


def has_audio(steps: Sequence[Step]) -> bool:
    """Whether these steps use the microphone."""
    return any(step.func in (play, replay) for step in steps)


async def perform(steps: Sequence[Step], call: Call) -> None:
    """Acts out the steps, and waits for the last reply, unless the call ends first."""
    call.uplink.microphone.sends_silence = has_audio(steps)
    # Raw audio may hold speech too, so then no `clip` is recorded, and the analysis finds it all.
    if any(map(_sends_raw_audio, steps)):
        steps = [partial(s, noted=False) if s.func in (play, replay) else s for s in steps]
    left = deque([*steps, partial(wait_for_reply, timeout=None)])
    call.on_close = partial(_note_expectations, call, left)
    if not await call.until(call.connected.is_set, _CONNECT_TIMEOUT_S):
        call.end("setup-timeout", "ADK did not connect to the model.")
    while left and not call.ending:
        await left[0](call)
        if not call.ending:
            left.popleft()


def degrade(steps: Sequence[Step], call: Call, condition: Condition, seed: int) -> None:
    """Puts a bad line behind the call's microphone."""
    if condition == Condition() or not (call.speaker and has_audio(steps)):
        return
    speech = [
        step.keywords["pcm"][round(start_s * MIC_RATE) : round(end_s * MIC_RATE)]
        for step in steps
        for start_s, end_s in step.keywords.get("speech", ())
    ]
    rms = np.concatenate(speech).std(dtype=np.float32) if speech else _USUAL_SPEECH_RMS
    call.speaker.echoes = condition.echo_db is not None
    call.uplink.microphone.line = Line(condition, float(rms), seed, call.speaker.sounded)


def _sends_raw_audio(step: Step) -> bool:
    blob = step.keywords["request"].blob if step.func is send else None
    return blob is not None and stream_of(blob.mime_type) == "mic"


def _begin_clip(call: Call, speech: Sequence[Span], text: str | None, noted: bool) -> None:
    """Records the speech found in the clean clip. The analysis uses that, and detects none."""
    microphone = call.uplink.microphone
    data: Json = {"speech": speech, "offset": microphone.total_bytes, "text": text}
    if line := microphone.line:
        line.begin_clip()
        data["offset"] += line.delay_bytes
        data["delay_ms"] = 1000 * line.delay_bytes / MIC_BYTES_PER_S
    if noted:
        call.journal.record("clip", data)


async def play(
    call: Call, pcm: Pcm, speech: Sequence[Span], text: str | None, noted: bool = True
) -> None:
    """Sends a clip at speaking pace, and waits until it has gone."""
    _begin_clip(call, speech, text, noted)
    call.uplink.play(pcm, bracket=True, speech_end_s=speech[-1][1] if speech else 0.0)
    await call.clips_sent()


async def expect(call: Call, wanted: Json) -> None:
    await wait_for_reply(call, None)
    if not call.ending:
        _note_expectation(call, wanted)


def _note_expectation(call: Call, wanted: Json) -> None:
    """The analysis gives the verdict. It sees changes of state, so it is told the start."""
    start = {
        key: value for key, value in call.start_state.items() if key in wanted.get("state", ())
    }
    call.journal.record("expect", wanted | ({"state_at_start": start} if start else {}))


def _note_expectations(call: Call, left: Sequence[Step]) -> None:
    """Keeps a call that ends early, with no error to say so, from passing unchecked."""
    reached = True
    for step in () if call.watchdog.error else left:
        reached &= step.func in (expect, wait_for_reply, wait_for_speech, pause)
        if step.func is expect:
            wanted = step.keywords["wanted"]
            _note_expectation(call, wanted if reached else wanted | {"unreached": True})


async def type(call: Call, text: str) -> None:
    await call.uplink.camera.taken_in()
    if not call.ending:
        call.uplink.send_text(text)


async def send(call: Call, request: LiveRequest) -> None:
    call.uplink.send(request)


async def show(call: Call, jpeg: bytes) -> None:
    await call.uplink.camera.show(jpeg)


async def camera(call: Call, frames: Sequence[bytes], fps: float) -> None:
    if frames:
        await call.uplink.camera.start_film(frames, fps)
    else:
        call.uplink.camera.stop_film()
        call.uplink.camera_off()


async def pause(call: Call, seconds: float) -> None:
    microphone = call.uplink.microphone
    if seconds > 0 and microphone.sends_silence:  # counted in packets, so that it is exact
        packets = max(1, round(seconds * MIC_BYTES_PER_S / PACKET_BYTES))
        microphone.play(bytes(packets * PACKET_BYTES))
        await call.clips_sent()
    elif seconds > 0:
        await call.until(call.ended.is_set, seconds)


async def wait_for_reply(call: Call, timeout: float | None) -> None:
    limits = (_REPLY_TIMEOUT_S, PATIENCE_S) if timeout is None else (timeout, math.inf)
    with contextlib.suppress(LabError):  # the recording tells of a missing reply or an error
        await call.wait_for_reply(*limits, _MOST_INTERRUPTIONS)
    if call.speaker:
        await call.until(call.ended.is_set, call.speaker.backlog_s)


async def wait_for_speech(call: Call, timeout: float) -> None:
    await call.until(lambda: call.replies.speaking, timeout)


async def ignore_interruptions(call: Call) -> None:
    if call.speaker:
        call.speaker.flushes = False


async def replay(
    call: Call,
    pcm: Pcm,
    cues: Sequence[Cue],
    speech: Sequence[Span],
    text: str | None,
    noted: bool = True,
) -> None:
    """Plays a recording's audio, with each cue at its place in it."""
    _begin_clip(call, speech, text, noted)
    data, sent = pcm.tobytes(), 0
    for t_s, cue in (*cues, (len(data) / MIC_BYTES_PER_S, None)):
        # A cue is never early, or it could overtake what it followed in the recording.
        upto = math.ceil(round(t_s * MIC_BYTES_PER_S / PACKET_BYTES, 3)) * PACKET_BYTES
        if upto > sent and not call.ending:
            call.uplink.microphone.play(data[sent:upto].ljust(upto - sent, b"\0"))
            await call.clips_sent()
            sent = upto
        if cue and not call.ending:
            cue(call)


async def retype(call: Call, cues: Sequence[Cue]) -> None:
    """Acts out the cues of a recording that had no audio."""
    began_s = call.journal.now_s()
    for t_s, cue in cues:
        await pause(call, began_s + t_s - call.journal.now_s())
        if not call.ending:
            cue(call)
