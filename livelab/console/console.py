"""The console that `lab.talk()` gives."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import ipywidgets
import traitlets
from google.adk.agents import LiveRequest
from google.adk.events import Event

from livelab import clock, media, samples
from livelab.console.form import Form
from livelab.console.link import Link
from livelab.console.room import Room, describe, read_clip
from livelab.console.widget import LinkedWidget
from livelab.errors import InputError, LabError
from livelab.results import Comparison, Recording
from livelab.session import Call, Session
from livelab.session.requests import check_prompts
from livelab.variants import Variant
from livelab.wire import Json

if TYPE_CHECKING:
    from livelab.lab import Lab

MOST_LANES = 6


class _Panel(LinkedWidget):
    # This is all the state that a saved notebook can hold. What is said goes by message.
    variants = traitlets.List[Json]().tag(sync=True)
    samples = traitlets.List[str](list(samples.clips)).tag(sync=True)
    camera = traitlets.Bool().tag(sync=True)


class Console:
    """One microphone and camera into up to six live sessions, a lane for each.

    Displaying it opens no device and no connection; its Start button does. The send methods reach
    every lane that is still going, from any thread.

    Attributes:
        variants: The lanes of the next call, by name.
        listeners: Functions that get each ADK Event of every lane. They run on the lab's loop, so
            they must not block; `hang_up` and `hold_image` are safe there.
        sessions: The latest call's Session for each lane.
        widget: The ipywidgets box, to put in a layout of your own.

    Example:
        >>> call = lab.talk(vary(silence_duration_ms=[300, 1500]))
        >>> call  # press Start, and talk
        >>> comparison = call.stop()
    """

    def __init__(
        self,
        lab: Lab,
        variants: dict[str, Variant],
        *,
        single: bool,
        camera: bool = False,
        opening_prompt: str | None = None,
        keepalive: str | None = None,
        max_seconds: float | None = None,
    ) -> None:
        _check_count(variants)
        check_prompts(opening_prompt, keepalive)
        self.lab, self.variants = lab, variants
        self.listeners: list[Callable[[Event], None]] = []
        self.sessions: list[Session] = []
        self.held_image: bytes | None = None
        self._single = single
        self.options: dict[str, Any] = {
            "opening_prompt": opening_prompt,
            "keepalive": keepalive,
            "max_seconds": max_seconds,
        }
        self._room: Room | None = None
        described = describe(self.lab.rig, variants)
        self._panel = _Panel("console.js", self._serve, variants=described, camera=bool(camera))
        self.widget = ipywidgets.VBox([self._panel, Form(variants, self._replace).widget])

    @property
    def calls(self) -> list[Call]:
        """The async cores of `sessions`, for code on the lab's loop."""
        return [session.call for session in self.sessions]

    @property
    def running(self) -> bool:
        """Whether a call is going on."""
        return any(not call.ended.is_set() for call in self.calls)

    @property
    def recording(self) -> Recording | Comparison | None:
        """The latest call so far: a Comparison if it has variants, and None before any Start."""
        recordings = [session.recording for session in self.sessions]
        if not recordings:
            return None
        return recordings[0] if self._single and len(recordings) == 1 else Comparison(recordings)

    def stop(self) -> Recording | Comparison | None:
        """End the call if it is going on, and give its `recording`. Start still works after."""
        clock.run(self._stop())
        return self.recording

    def hang_up(self) -> None:
        """End the call without waiting for it, as a listener may."""
        clock.lab_loop().call_soon_threadsafe(self._panel.hang_up)

    def hold_image(self, image: media.ImageSource | None) -> None:
        """Send this image in the camera's place, once a second, until the next one or None."""
        self.held_image = None if image is None else media.read_image(image)
        if self._room:
            clock.lab_loop().call_soon_threadsafe(self._room.stills.refresh)

    def send_text(self, text: str) -> None:
        """Send a typed turn."""
        self._to_each(lambda call: call.send_text(text))

    def send_audio(self, audio: media.AudioSource, rate: int | None = None) -> None:
        """Play a file or an array in the microphone's place. An array needs its `rate`."""
        clip = read_clip(audio, rate)
        clock.call(lambda: self._live_room().play(*clip))

    def send_image(self, image: media.ImageSource) -> None:
        """Send an image as the camera's next frame, and wait the second or less until it goes."""
        jpeg = media.read_image(image)
        clock.run(clock.call(self._live_room).stills.send(jpeg))

    def send(self, request: LiveRequest) -> None:
        """Queue a LiveRequest as it is."""
        self._to_each(lambda call: call.send(request))

    def activity_start(self) -> None:
        """Do what pressing Hold to talk does, in the lanes under manual VAD."""

        def start() -> None:
            self._live_room().push_to_talk(True)
            self._live_room().signal_talk()

        clock.call(start)

    def activity_end(self) -> None:
        """Do what letting go of Hold to talk does."""
        clock.call(lambda: self._live_room().push_to_talk(False))

    def wait_for_reply(self, timeout: float | None = 60.0) -> None:
        """Wait until every lane has completed its turn. Raises LabTimeout after `timeout` s."""

        async def wait() -> None:
            calls = [call for call, _ in self._live_room().live()]
            await asyncio.gather(*(call.wait_for_reply(timeout) for call in calls))

        clock.run(wait())

    def _replace(self, variants: dict[str, Variant]) -> None:
        _check_count(variants)
        self.variants, self._panel.variants = variants, describe(self.lab.rig, variants)

    async def _serve(self, link: Link) -> None:
        room = self._room = Room(self, link)
        await room.run()

    async def _stop(self) -> None:
        self._panel.hang_up()
        if self._room:
            await self._room.stopped.wait()
        if self._panel.lines:  # a long call's last figures may take longer, and need not be awaited
            await asyncio.wait(self._panel.lines, timeout=0.5)

    def _live_room(self) -> Room:
        if not (self._room and any(self._room.live())):
            raise LabError("The console has no call going on. Display it and press Start.")
        return self._room

    def _to_each(self, action: Callable[[Call], None]) -> None:
        def each() -> None:
            for call, _ in self._live_room().live():
                action(call)

        clock.call(each)

    def _repr_mimebundle_(self, **options: object) -> Json:
        return dict(self.widget._repr_mimebundle_(**options)) | {"text/plain": repr(self)}

    def __repr__(self) -> str:
        label = self._panel.variants[0]["label"]
        return f"livelab console ({label}). Run this cell in JupyterLab to talk."


def _check_count(variants: dict[str, Variant]) -> None:
    if not 1 <= len(variants) <= MOST_LANES:
        raise InputError(
            f"The console has 1 to {MOST_LANES} lanes, not {len(variants)}. "
            "For more variants, record once and use lab.compare."
        )
