"""Acts out the steps of a Script on a call."""

import asyncio
import contextlib
import itertools
import math
from collections.abc import Sequence
from typing import Any

from google.adk.agents.live_request_queue import LiveRequest

from livelab import media
from livelab.errors import LabError
from livelab.media import MIC_BYTES_PER_S
from livelab.session.call import Call
from livelab.session.microphone import PACKET_BYTES
from livelab.session.uplink import FRAME_JITTER_S

Step = tuple[str, tuple[Any, ...]]  # a method of _Performer, and its arguments
PATIENCE_S = 15.0  # with no sign of a reply
_REPLY_TIMEOUT_S = 120.0
_CONNECT_TIMEOUT_S = 120.0


async def perform(steps: Sequence[Step], call: Call) -> None:
    """Act them out, and wait for the last reply, unless the call ends first."""
    performer = _Performer(call)
    call.microphone.open = any(name in ("play", "replay") for name, _ in steps)
    try:
        if not await call.until(call.connected.is_set, _CONNECT_TIMEOUT_S):
            call.life.end("setup-timeout", "ADK did not connect to the model.")
        for name, arguments in (*steps, ("wait_for_reply", (None,))):
            if not call.life.ending:
                await getattr(performer, name)(*arguments)
    finally:
        performer.stop_camera()


class _Performer:
    """A method for each kind of step. Any wait gives way when the call ends."""

    def __init__(self, call: Call) -> None:
        self._call = call
        self._camera: asyncio.Task[None] | None = None
        self._shown_until_s = -math.inf  # the camera gives way to a picture that is shown

    async def play(self, pcm: media.Pcm, speech_end_s: float) -> None:
        self._call.play(pcm, True, speech_end_s)
        await self._call.drained()

    async def type(self, text: str) -> None:
        self._call.send_text(text)

    async def send(self, request: LiveRequest) -> None:
        self._call.send(request)

    async def show(self, jpeg: bytes) -> None:
        call, self._shown_until_s = self._call, math.inf
        await self.pause(call.next_frame_s - call.journal.now_s())
        self._cue("send_frame", jpeg)
        self._shown_until_s = call.next_frame_s - FRAME_JITTER_S

    async def camera(self, frames: Sequence[bytes], fps: float) -> None:
        self.stop_camera()
        if frames:
            await self.show(frames[0])
            self._shown_until_s, began_s = -math.inf, self._call.journal.now_s()
            self._camera = asyncio.create_task(self._film(frames, fps, began_s))
        else:
            self._call.camera_off()

    async def _film(self, frames: Sequence[bytes], fps: float, began_s: float) -> None:
        now = self._call.journal.now_s
        for count in itertools.count(1):
            await asyncio.sleep(began_s + count / fps - now())
            if now() >= self._shown_until_s:
                self._cue("send_frame", frames[count % len(frames)])

    def stop_camera(self) -> None:
        if self._camera:
            self._camera.cancel()

    async def pause(self, seconds: float) -> None:
        call = self._call
        if seconds > 0 and call.microphone.open:  # counted in packets, so that it is exact
            packets = max(1, round(seconds * MIC_BYTES_PER_S / PACKET_BYTES))
            call.microphone.play(bytes(packets * PACKET_BYTES))
            await call.drained()
        elif seconds > 0:
            await call.until(call.ended.is_set, seconds)

    async def wait_for_reply(self, timeout: float | None) -> None:
        patience_s = PATIENCE_S if timeout is None else math.inf
        with contextlib.suppress(LabError):  # the recording tells of a missing reply or an error
            await self._call.wait_for_reply(
                _REPLY_TIMEOUT_S if timeout is None else timeout, patience_s
            )
        await self._call.until(self._call.ended.is_set, self._call.speaker.backlog_s)

    async def wait_for_speech(self, timeout: float) -> None:
        await self._call.until(lambda: self._call.turn.speaking, timeout)

    async def ignore_interruptions(self) -> None:
        self._call.speaker.flushes = False

    async def replay(self, pcm: media.Pcm, cues: Sequence[tuple[float, str, Any]]) -> None:
        microphone, data, sent = self._call.microphone, pcm.tobytes(), 0
        for t_s, name, arguments in cues:
            upto = round(t_s * MIC_BYTES_PER_S / PACKET_BYTES) * PACKET_BYTES
            if upto > sent:
                microphone.play(data[sent:upto].ljust(upto - sent, b"\0"))
                await self._call.drained()
                sent = upto
            self._cue(name, *arguments)
        if data[sent:]:
            microphone.play(data[sent:])
            await self._call.drained()

    async def retype(self, cues: Sequence[tuple[float, str, Any]]) -> None:
        began_s = self._call.journal.now_s()
        for t_s, name, arguments in cues:
            await self.pause(began_s + t_s - self._call.journal.now_s())
            self._cue(name, *arguments)

    def _cue(self, name: str, *arguments: Any) -> None:
        """Call the Call's method of that name, unless it is of no use under this config's VAD."""
        call, manual = self._call, self._call.variant.manual_vad
        unused = ("speech_ended",) if manual else ("activity_start", "activity_end")
        if not call.life.ending and name not in unused:
            getattr(call, name)(*arguments)
