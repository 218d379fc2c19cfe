"""The steps of a Script. Each is a function that acts on a call, and gives way when that ends."""

import contextlib
import math
from collections.abc import Awaitable, Callable, Sequence
from functools import partial

from google.adk.agents.live_request_queue import LiveRequest

from livelab.errors import LabError
from livelab.media import MIC_BYTES_PER_S, Pcm
from livelab.session import Call
from livelab.session.microphone import PACKET_BYTES

type Step = partial[Awaitable[None]]  # one of these functions, with all but its call given
type Cue = tuple[float, Callable[[Call], object]]  # a moment of a replay, and what happens then

PATIENCE_S = 15.0  # with no sign of a reply
_REPLY_TIMEOUT_S = 120.0
_CONNECT_TIMEOUT_S = 120.0


async def perform(steps: Sequence[Step], call: Call) -> None:
    """Acts out the steps, and waits for the last reply, unless the call ends first."""
    call.uplink.microphone.open = any(step.func in (play, replay) for step in steps)
    if not await call.until(call.connected.is_set, _CONNECT_TIMEOUT_S):
        call.end("setup-timeout", "ADK did not connect to the model.")
    last: Step = partial(wait_for_reply, timeout=None)
    for step in (*steps, last):
        if not call.ending:
            await step(call)


async def play(call: Call, pcm: Pcm, speech_end_s: float) -> None:
    call.uplink.play(pcm, True, speech_end_s)
    await call.clips_sent()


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
    if seconds > 0 and microphone.open:  # counted in packets, so that it is exact
        packets = max(1, round(seconds * MIC_BYTES_PER_S / PACKET_BYTES))
        microphone.play(bytes(packets * PACKET_BYTES))
        await call.clips_sent()
    elif seconds > 0:
        await call.until(call.ended.is_set, seconds)


async def wait_for_reply(call: Call, timeout: float | None) -> None:
    limits = (_REPLY_TIMEOUT_S, PATIENCE_S) if timeout is None else (timeout, math.inf)
    with contextlib.suppress(LabError):  # the recording tells of a missing reply or an error
        await call.wait_for_reply(*limits)
    if call.speaker:
        await call.until(call.ended.is_set, call.speaker.backlog_s)


async def wait_for_speech(call: Call, timeout: float) -> None:
    await call.until(lambda: call.replies.speaking, timeout)


async def ignore_interruptions(call: Call) -> None:
    if call.speaker:
        call.speaker.flushes = False


async def replay(call: Call, pcm: Pcm, cues: Sequence[Cue]) -> None:
    """Plays a recording's audio, with each cue at its place in it."""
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
