"""The user's side of a call: input is checked and paced here, and then goes to the recorder."""

import asyncio
import math
from functools import partial

import numpy as np
from google.adk.agents.live_request_queue import LiveRequest
from google.genai import types

from livelab.errors import InputError, LabError
from livelab.media import MIC_BYTES_PER_S, MIC_RATE, Pcm
from livelab.recorder import Recorder
from livelab.service import DEFAULT_SILENCE_MS
from livelab.session.camera import Camera
from livelab.session.microphone import PACKET_BYTES, Microphone
from livelab.session.replies import ReplyTracker
from livelab.session.requests import check_request, check_text
from livelab.session.watchdog import Watchdog
from livelab.variants import Variant
from livelab.wire import USUAL_MIME_TYPES, stream_of

_AUDIBLE = 500  # of 32,767


def _audio(pcm: bytes) -> LiveRequest:
    return LiveRequest(blob=types.Blob(data=pcm, mime_type=USUAL_MIME_TYPES["mic"]))


def _picture(jpeg: bytes) -> LiveRequest:
    return LiveRequest(blob=types.Blob(data=jpeg, mime_type=USUAL_MIME_TYPES["camera"]))


class Uplink:
    """Takes a call's input. Bad input raises InputError, and the call lives on.

    Attributes:
        microphone: Sends clips at speaking pace. Other requests wait behind them.
        camera: Lets a frame through each second.
    """

    def __init__(
        self, recorder: Recorder, watchdog: Watchdog, replies: ReplyTracker, variant: Variant
    ) -> None:
        self._recorder, self._watchdog, self._replies = recorder, watchdog, replies
        self._manual_vad = variant.manual_vad
        silence_s = (variant.detection.silence_duration_ms or DEFAULT_SILENCE_MS) / 1000
        self.microphone = Microphone(
            lambda pcm: self._queue(_audio(pcm)),
            partial(self._queue, LiveRequest(audio_stream_end=True)),
            tail_s=0 if self._manual_vad else silence_s + 1,
        )
        self.camera = Camera(lambda jpeg: self._queue(_picture(jpeg)))
        watchdog.on_end = self._close

    def send_pcm(self, pcm: bytes) -> None:
        """Sends a live microphone's 16 kHz packet. It is dropped while a clip plays."""
        self.check_running()
        if not pcm or len(pcm) % 2:
            raise InputError(f"Audio must be whole 16-bit samples, not {len(pcm)} bytes.")
        self.microphone.live_at = asyncio.get_running_loop().time()
        if self.microphone.busy:
            self._recorder.dropped(_audio(pcm))
        else:
            self._queue(_audio(pcm))

    def play(self, pcm: Pcm, bracket: bool = False, speech_end_s: float | None = None) -> None:
        """Sends a 16 kHz clip at speaking pace.

        Args:
            pcm: The samples.
            bracket: Whether to put activity signals around it, under manual VAD.
            speech_end_s: Where its last speech ends, or 0 for none; by default, its last sound.
        """
        self.check_running()
        bracket &= self._manual_vad
        if speech_end_s is None:
            speech_end_s = np.flatnonzero(np.abs(pcm) > _AUDIBLE).max(initial=0) / MIC_RATE
        if bracket:
            self.activity_start()
        data = pcm.astype("<i2").tobytes()
        split = math.ceil(speech_end_s * MIC_BYTES_PER_S / PACKET_BYTES) * PACKET_BYTES
        if split and not self._manual_vad:
            self.microphone.play(data[:split])
            self.microphone.then(self._replies.asked)
            data = data[split:]
        if data:
            self.microphone.play(data)
        if bracket:
            self.activity_end()

    def send_image(self, jpeg: bytes) -> None:
        """Sends a picture at once, unless it is the second within a second."""
        self.check_running()
        self.camera.send_still(jpeg)

    def send_text(self, text: str) -> None:
        """Sends a typed turn."""
        check_text(text)
        self.send(LiveRequest(content=types.Content(role="user", parts=[types.Part(text=text)])))

    async def ask(self, text: str) -> None:
        """Sends a typed turn, once the model can see the picture that was shown before it."""
        check_text(text)
        await self.camera.taken_in()
        self.send_text(text)

    def activity_start(self) -> None:
        """Signals the start of speech, under manual VAD."""
        self.send(LiveRequest(activity_start=types.ActivityStart()))

    def activity_end(self) -> None:
        """Signals the end of speech, under manual VAD."""
        if (line := self.microphone.line) and line.delay_bytes:  # it must not overtake the speech
            self.microphone.play(bytes(line.delay_bytes))
        self.send(LiveRequest(activity_end=types.ActivityEnd()))

    def microphone_off(self) -> None:
        """Notes that the microphone is off, and tells the server if it is listening for a pause."""
        self._note_off("mic")
        self.microphone.live_at = -math.inf
        if not self._manual_vad:
            self.send(LiveRequest(audio_stream_end=True))

    def camera_off(self) -> None:
        """Notes that frames stop on purpose."""
        self._note_off("camera")

    def send(self, request: LiveRequest) -> None:
        """Sends any request, after the clips that are still playing."""
        self.check_running()
        check_request(request)
        self.microphone.then(partial(self._queue_given, request))

    def check_running(self) -> None:
        """Raises if the call takes no more input."""
        if self._watchdog.ending:
            ended = "The session has ended. Open a new one to send more."
            raise self._watchdog.error or LabError(ended)

    def _close(self) -> None:
        """Sends no more, and counts what was still waiting as dropped."""
        self.camera.stop_film()
        unsent = self.microphone.close()
        for start in range(0, len(unsent), PACKET_BYTES):
            self._recorder.dropped(_audio(unsent[start : start + PACKET_BYTES]))

    def _note_off(self, stream: str) -> None:
        self.check_running()
        self._recorder.journal.record("source", {"stream": stream, "on": False})

    def _queue_given(self, request: LiveRequest) -> None:
        """Queues a request that was built elsewhere, and notes whether it calls for a reply."""
        blob, replies = request.blob, self._replies
        if blob and blob.data and stream_of(blob.mime_type) == "mic" and not self._manual_vad:
            samples = np.frombuffer(blob.data, "<i2", len(blob.data) // 2)
            if samples.max(initial=0) > _AUDIBLE:
                replies.asked()
        if request.audio_stream_end:
            self.microphone.cut_tail()
        if request.activity_start or request.activity_end:
            replies.user_speaking = bool(request.activity_start)
        if request.activity_end or (request.content and not request.partial):
            replies.asked()
        self._queue(request)

    def _queue(self, request: LiveRequest) -> None:
        blob = request.blob
        if self._watchdog.ending:
            self._recorder.dropped(request)
        elif request.close:
            self._watchdog.end("stopped")
        elif blob and stream_of(blob.mime_type) == "camera" and not self.camera.admit():
            self._recorder.dropped(LiveRequest(blob=blob))
            if rest := {
                name: getattr(request, name) for name in request.model_fields_set - {"blob"}
            }:
                self._recorder.send(LiveRequest(**rest))
        else:
            self._recorder.send(request)
