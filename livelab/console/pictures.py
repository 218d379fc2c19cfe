"""Pictures that go to a console's calls in the camera's place."""

import asyncio
import base64
from collections.abc import Callable

from livelab.console.link import Link
from livelab.session import Call
from livelab.session.camera import FRAME_INTERVAL_S


class Pictures:
    """Gives each call's camera the pictures, and has the page show which one is going out.

    Attributes:
        camera_on: Whether the page's camera takes over afterwards.
    """

    def __init__(self, link: Link, calls: Callable[[], list[Call]]) -> None:
        self.camera_on = False
        self._link, self._calls = link, calls
        self._held: bytes | None = None
        self._changes = 0

    async def show(self, jpeg: bytes) -> None:
        """Sends a picture once, and waits until it has gone."""
        self._preview(jpeg)
        await asyncio.gather(*(call.uplink.camera.show(jpeg) for call in self._calls()))
        asyncio.get_running_loop().call_later(FRAME_INTERVAL_S, self._go_back, self._changes)

    async def hold(self, jpeg: bytes | None) -> list[asyncio.Task[None]]:
        """Sends a picture once a second until the next one, or None. Gives the tasks that do."""
        self._held, cameras = jpeg, [call.uplink.camera for call in self._calls()]
        for camera in cameras:
            camera.stop_film()
        self._go_back(self._changes)
        return await asyncio.gather(*(camera.start_film([jpeg]) for camera in cameras if jpeg))

    def _go_back(self, changes: int) -> None:
        """Returns to the held picture or the camera, unless another picture has come since."""
        if changes == self._changes:
            self._preview(self._held)
            for call in self._calls():
                if not (self._held or self.camera_on):
                    call.uplink.camera_off()

    def _preview(self, jpeg: bytes | None) -> None:
        self._changes += 1
        self._link.send("still", jpeg=jpeg and base64.b64encode(jpeg).decode())
