"""The Session: a call as users hold it, from any thread."""

import math
import threading
import warnings
from collections import deque
from collections.abc import Iterator
from typing import Self

from google.adk.agents.live_request_queue import LiveRequest
from google.adk.events import Event

from livelab import clock, media, speech
from livelab.arguments import as_seconds
from livelab.results import Recording
from livelab.session.call import Call

_UNREAD_BYTES = 3 << 20  # 20 to 60 s of speech, by the size of its chunks
_EVENT_BYTES = 4500  # what an Event takes, without its media


def _weight(event: Event) -> int:
    parts = (event.content and event.content.parts) or ()
    return _EVENT_BYTES + sum(len(p.inline_data.data or b"") for p in parts if p.inline_data)


class Session:
    """A running call to an agent, from `Lab.open`. Safe from any thread.

    Bad input raises at the call and leaves the session alive. Sends go out in order.

    Example:
        >>> with lab.open() as session:
        ...     session.send_text("Hello")
        ...     session.wait_for_reply()
        >>> session.recording.transcript
    """

    def __init__(self, call: Call) -> None:
        self.call = call
        self._unread: deque[Event] = deque()
        self._unread_bytes = self._skipped = 0
        self._arrived = threading.Condition()
        self._recording: Recording | None = None
        call.listeners.append(self._keep)

    def send_text(self, text: str) -> None:
        """Send a typed turn. Just after `send_image`, it first waits until the model can see it."""
        clock.run(self.call.uplink.ask(text))

    def send_audio(self, audio: media.AudioSource, rate: int | None = None) -> None:
        """Send an audio file, or samples at `rate`. It returns at once; they go at speaking pace.

        Unless more audio follows, silence and the end of the stream do, so that the turn can end.
        """
        pcm = media.read_audio(audio, rate)
        spans = speech.speech_spans(pcm) if len(pcm) > media.MIC_RATE else None
        speech_end_s = None if spans is None else spans[-1][1] if spans else 0.0
        clock.call(self.call.uplink.play, pcm, False, speech_end_s)

    def send_image(self, image: media.ImageSource) -> None:
        """Send a picture as a camera frame. Those beyond one a second are counted as dropped."""
        clock.call(self.call.uplink.send_image, media.read_image(image))

    def send(self, request: LiveRequest) -> None:
        """Send ADK's own request as it is."""
        clock.call(self.call.uplink.send, request)

    def activity_start(self) -> None:
        """Signal the start of speech, under manual VAD."""
        clock.call(self.call.uplink.activity_start)

    def activity_end(self) -> None:
        """Signal the end of speech, under manual VAD."""
        clock.call(self.call.uplink.activity_end)

    def wait_for_reply(self, timeout: float | None = 60.0) -> None:
        """Wait until the latest input's turn is complete; return at once if it is.

        Raises:
            LabError: If the session ends first. It is also a TimeoutError if `timeout` seconds pass
                after the last audio has gone, and then the session lives on.
        """
        clock.run(self.call.wait_for_reply(timeout))

    def events(self, timeout: float | None = None) -> Iterator[Event]:
        """ADK's Events not yet read, as they come, until the end or `timeout` seconds with none."""
        clock.refuse_on_loop()
        waited_s, patience_s = 0.0, math.inf if timeout is None else as_seconds("timeout", timeout)
        while True:
            with self._arrived:
                over = self.call.ended.is_set()
                if not self._unread and not over:
                    self._arrived.wait(0.05)
                event = self._take() if self._unread else None
                skipped, self._skipped = self._skipped, 0
            if skipped:
                message = f"{skipped} events lay unread too long; see session.recording.events."
                warnings.warn(message, stacklevel=2)
            waited_s = 0.0 if event else waited_s + 0.05
            if event:
                yield event
            elif over or waited_s >= patience_s:
                return

    @property
    def recording(self) -> Recording:
        """Everything so far."""
        trace = self.call.journal.trace()
        if self._recording is None or self._recording.trace is not trace:
            self._recording = Recording(trace)
        return self._recording

    def stop(self) -> Recording:
        """End the session and give its Recording. Tools and a database get up to 10 s more."""
        clock.run(self.call.stop())
        return self.recording

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def __repr__(self) -> str:
        state = "ended" if self.call.ended.is_set() else "running"
        return f"<Session, {state}: {self.call.journal.manifest['label']}>"

    def _keep(self, event: Event) -> None:
        with self._arrived:
            self._unread.append(event)
            self._unread_bytes += _weight(event)
            while self._unread_bytes > _UNREAD_BYTES and len(self._unread) > 1:
                self._take()
                self._skipped += 1
            self._arrived.notify_all()

    def _take(self) -> Event:
        self._unread_bytes -= _weight(self._unread[0])
        return self._unread.popleft()
