"""The console that `lab.talk()` gives."""

import asyncio
from collections.abc import Awaitable, Callable

import ipywidgets
import traitlets
from google.adk.agents import LiveRequest
from google.adk.events import Event

from livelab import clock, media, samples
from livelab.console.form import Form
from livelab.console.link import Link
from livelab.console.page import ConsoleState, Page, describe, read_clip
from livelab.console.widget import LinkedWidget, show
from livelab.errors import InputError, LabError
from livelab.results import Comparison, Recording
from livelab.session import Call, CallOptions, Runners, Session
from livelab.variants import Variant
from livelab.wire import Json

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
        widget: The ipywidgets box, to put in a layout of your own.

    Example:
        >>> call = lab.talk(vary(silence_duration_ms=[300, 1500]))
        >>> call  # press Start, and talk
        >>> comparison = call.stop()
    """

    def __init__(
        self,
        runners: Runners,
        track: Callable[[Call], Session],
        variants: dict[str, Variant],
        options: CallOptions,
        *,
        single: bool,
        camera: bool = False,
    ) -> None:
        self._state = ConsoleState(runners, track, variants, options)
        self._single = single
        self._page: Page | None = None
        self._panel = _Panel("console.js", self._serve, camera=bool(camera))
        self._replace(variants)
        self.widget = ipywidgets.VBox([self._panel, Form(variants, self._replace).widget])

    @property
    def variants(self) -> dict[str, Variant]:
        """The lanes of the next call, by name."""
        return self._state.variants

    @property
    def sessions(self) -> list[Session]:
        """The latest call's Session for each lane."""
        return self._state.sessions

    @property
    def listeners(self) -> list[Callable[[Event], None]]:
        """Functions that get each ADK Event of every lane.

        They run on the lab's loop, so they must not block. `hang_up` and `hold_image` are safe.
        """
        return self._state.listeners

    @property
    def running(self) -> bool:
        """Whether a call is going on."""
        return any(not session.call.ended.is_set() for session in self.sessions)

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
        self._state.held_image = None if image is None else media.read_image(image)
        if self._page:
            clock.lab_loop().call_soon_threadsafe(self._page.hold_image)

    def send_text(self, text: str) -> None:
        """Send a typed turn. Just after a new picture, it waits until the model can see that."""
        self._for_each(lambda call: self._live_page().ask(call, text))

    def send_audio(self, audio: media.AudioSource, rate: int | None = None) -> None:
        """Play a file or an array in the microphone's place. An array needs its `rate`."""
        clip = read_clip(audio, rate)
        clock.call(lambda: self._live_page().play(*clip))

    def send_image(self, image: media.ImageSource) -> None:
        """Send an image as the camera's next frame, and wait the second or less until it goes."""
        jpeg = media.read_image(image)
        clock.run(clock.call(self._live_page).pictures.show(jpeg))

    def send(self, request: LiveRequest) -> None:
        """Queue a LiveRequest as it is."""
        for call in clock.call(self._live_page).live():
            clock.call(call.uplink.send, request)

    def activity_start(self) -> None:
        """Do what pressing Hold to talk does, in the lanes under manual VAD."""
        clock.call(lambda: self._live_page().push_to_talk(True, at_once=True))

    def activity_end(self) -> None:
        """Do what letting go of Hold to talk does."""
        clock.call(lambda: self._live_page().push_to_talk(False))

    def wait_for_reply(self, timeout: float | None = 60.0) -> None:
        """Wait until every lane has completed its turn. Raises LabTimeout after `timeout` s."""
        self._for_each(lambda call: call.wait_for_reply(timeout))

    def _replace(self, variants: dict[str, Variant]) -> None:
        if len(variants) > MOST_LANES:
            raise InputError(
                f"The console has 1 to {MOST_LANES} lanes, not {len(variants)}. "
                "For more variants, record once and use lab.compare."
            )
        self._panel.variants = describe(self._state.runners, variants)
        self._state.variants = variants

    async def _serve(self, link: Link) -> None:
        page = self._page = Page(self._state, link)
        await page.run()

    async def _stop(self) -> None:
        self._panel.hang_up()
        if self._page:
            await self._page.stopped.wait()
        if self._panel.serving:  # a long call's last figures take longer, and can follow
            await asyncio.wait(self._panel.serving, timeout=0.5)

    def _live_page(self) -> Page:
        if not (self._page and self._page.live()):
            raise LabError("The console has no call going on. Display it and press Start.")
        return self._page

    def _for_each(self, work: Callable[[Call], Awaitable[None]]) -> None:
        async def each() -> None:
            await asyncio.gather(*map(work, self._live_page().live()))

        clock.run(each())

    def _ipython_display_(self) -> None:
        show(self.widget, repr(self))

    def __repr__(self) -> str:
        label = self._panel.variants[0]["label"]
        return f"livelab console ({label}). Run this cell in JupyterLab to talk."
