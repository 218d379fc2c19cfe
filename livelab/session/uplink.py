"""Everything that goes up: checked, counted, and put in ADK's queue."""

import asyncio
import math
from functools import partial

import numpy as np
from google.adk.agents.live_request_queue import LiveRequest
from google.genai import types
from numpy.typing import NDArray

from livelab.errors import InputError, LabError
from livelab.journal import Journal
from livelab.journal.records import ending_error
from livelab.media import MIC_BYTES_PER_S, MIC_RATE
from livelab.recorder.tap import without_media
from livelab.service import DEFAULT_SILENCE_MS
from livelab.session.lifeline import Lifeline
from livelab.session.microphone import PACKET_BYTES, Microphone
from livelab.session.requests import check_request, check_text
from livelab.variants import Variant
from livelab.wire import audio_rate, camel, stream_of

_PCM = "audio/pcm;rate=16000"
_BLOB, _REQUEST = types.Blob(), LiveRequest()
FRAME_JITTER_S = 0.45  # how early a frame may be; under 0.5, so that 2 fps is halved evenly
_AUDIBLE = 500  # of 32,767


class Uplink:
    """A call's sending half. Bad input raises InputError, and the call lives on."""

    def __init__(self, journal: Journal, life: Lifeline, variant: Variant) -> None:
        self.journal, self.life, self.variant = journal, life, variant
        self.turn = life.turn
        silence_s = (variant.detection.silence_duration_ms or DEFAULT_SILENCE_MS) / 1000
        self.microphone = Microphone(
            partial(self._queue_blob, _PCM),
            partial(self._queue, LiveRequest(audio_stream_end=True)),
            tail_s=0 if variant.manual_vad else silence_s + 1,
        )
        self.next_frame_s = -math.inf
        self._mime_types = {"mic": _PCM, "camera": "image/jpeg"}
        self._time = asyncio.get_running_loop().time

    def send_pcm(self, pcm: bytes) -> None:
        """Send a live microphone's 16 kHz packet. While a clip plays, that takes its place."""
        self._check_running()
        if not pcm or len(pcm) % 2:
            raise InputError(f"Audio must be whole 16-bit samples, not {len(pcm)} bytes.")
        self.microphone.live_at = self._time()
        if self.microphone.busy:
            self._drop("mic", len(pcm), MIC_RATE)
        else:
            self._queue_blob(_PCM, pcm)

    def send_frame(self, jpeg: bytes) -> None:
        """Send a camera frame. Those beyond one a second are counted as dropped."""
        self._check_running()
        if not jpeg:
            raise InputError("The frame has no data.")
        self._queue_blob("image/jpeg", jpeg)

    def send_text(self, text: str) -> None:
        """Send a typed turn."""
        check_text(text)
        self.send(LiveRequest(content=types.Content(role="user", parts=[types.Part(text=text)])))

    def activity_start(self) -> None:
        """Signal the start of speech, under manual VAD."""
        self.send(LiveRequest(activity_start=types.ActivityStart()))

    def activity_end(self) -> None:
        """Signal the end of speech, under manual VAD."""
        self.send(LiveRequest(activity_end=types.ActivityEnd()))

    def end_audio(self) -> None:
        """Note that the microphone is off, and tell the server if it is listening for a pause."""
        self._check_running()
        self.microphone.live_at = -math.inf
        self.journal.record("source", {"stream": "mic", "on": False})
        if not self.variant.manual_vad:
            self.send(LiveRequest(audio_stream_end=True))

    def speech_ended(self) -> None:
        """Note that the audio sent so far calls for a reply."""
        self.turn.asked(self.journal.now_s())

    def camera_off(self) -> None:
        """Note that frames stop on purpose."""
        self._check_running()
        self.journal.record("source", {"stream": "camera", "on": False})

    def send(self, request: LiveRequest) -> None:
        """Send any request, after the clips that are still playing."""
        self._check_running()
        check_request(request)
        self.microphone.then(partial(self._queue, request))

    def play(
        self, pcm: NDArray[np.int16], bracket: bool = False, speech_end_s: float | None = None
    ) -> None:
        """Send a 16 kHz clip at speaking pace.

        Args:
            pcm: The samples.
            bracket: Whether to put activity signals around it, under manual VAD.
            speech_end_s: Where its last speech ends, or 0 for none; by default, its last sound.
        """
        self._check_running()
        bracket &= self.variant.manual_vad
        if speech_end_s is None:
            speech_end_s = np.flatnonzero(np.abs(pcm) > _AUDIBLE).max(initial=0) / MIC_RATE
        if bracket:
            self.activity_start()
        data = pcm.astype("<i2").tobytes()
        split = math.ceil(speech_end_s * MIC_BYTES_PER_S / PACKET_BYTES) * PACKET_BYTES
        if split and not self.variant.manual_vad:
            self.microphone.play(data[:split])
            self.microphone.then(self.speech_ended)
            data = data[split:]
        if data:
            self.microphone.play(data)
        if bracket:
            self.activity_end()

    def _check_running(self) -> None:
        if self.life.ending:
            error = ending_error(self.journal.secrets.scrub(self.life.ending))
            raise error or LabError("The session has ended. Open a new one to send more.")

    def _drop(self, stream: str, size: int, rate: int = 0) -> None:
        self.journal.packet(stream, "captured", size, -1, rate)
        self.journal.packet(stream, "dropped", size, -1, rate)

    def _drop_request(self, request: LiveRequest) -> None:
        """Count one that was still waiting behind a clip when the call ended."""
        blob = request.blob
        if blob and (stream := stream_of(blob.mime_type)):
            self._drop(stream, len(blob.data or b""), audio_rate(blob.mime_type or ""))
        if text := _text_of(request):
            self._drop("text", len(text.encode(errors="replace")))

    def _admit(self, mime_type: str | None, data: bytes) -> bool:
        """Journal a blob, and say whether it may go."""
        journal, size = self.journal, len(data)
        stream = "mic" if mime_type is _PCM else stream_of(mime_type)
        if stream == "camera":
            now_s = journal.now_s()
            if now_s < self.next_frame_s - FRAME_JITTER_S:
                self._drop(stream, size)
                return False
            self.next_frame_s = max(self.next_frame_s, now_s) + 1
        if not (stream and mime_type) or self._mime_types[stream] != mime_type:
            journal.record("queued", {"blob": {"mimeType": mime_type, "bytes": size}})
        if stream and mime_type:
            self._mime_types[stream], rate = mime_type, audio_rate(mime_type)
            journal.packet(stream, "captured", size, -1, rate)
            journal.packet(stream, "queued", size, journal.store(stream, data), rate)
        return True

    def _queue_blob(self, mime_type: str, data: bytes) -> None:
        if not self.life.ending and self._admit(mime_type, data):
            # A copy skips genai's validators, which cost more than journalling the packet.
            blob = _BLOB.model_copy(update={"data": data, "mime_type": mime_type})
            self.life.queue.send(_REQUEST.model_copy(update={"blob": blob}))

    def _queue(self, request: LiveRequest) -> None:
        if self.life.ending:
            self._drop_request(request)
            return
        if request.close:
            self.life.end("stopped")
            return
        blob, now_s = request.blob, self.journal.now_s()
        if blob and blob.data:
            if not self._admit(blob.mime_type, blob.data):
                request = request.model_copy(update={"blob": None})
            elif stream_of(blob.mime_type) == "mic" and not self.variant.manual_vad:
                samples = np.frombuffer(blob.data, "<i2", len(blob.data) // 2)
                if samples.max(initial=0) > _AUDIBLE:
                    self.turn.asked(now_s)
        if request.model_fields_set != {"blob"}:
            self._journal_request(request)
        if request.audio_stream_end:
            self.microphone.cut_tail()
        if request.activity_start or request.activity_end:
            self.turn.user_speaking = bool(request.activity_start)
        if request.activity_end or (request.content and not request.partial):
            self.turn.asked(now_s)
        self.life.queue.send(request)

    def _journal_request(self, request: LiveRequest) -> None:
        options = {"by_alias": True, "exclude_defaults": True, "fallback": repr}
        fields = request.model_dump(mode="json", exclude={"blob"}, **options)  # type: ignore[arg-type]
        if fields:
            self.journal.record("queued", without_media({camel(k): v for k, v in fields.items()}))
        if text := _text_of(request):
            size = len(text.encode(errors="replace"))
            self.journal.packet("text", "captured", size)
            self.journal.packet("text", "queued", size)
            self.life.wire.typed.append((text, size))


def _text_of(request: LiveRequest) -> str:
    parts = (request.content.parts or []) if request.content else []
    return "".join(part.text or "" for part in parts)
