"""Images that go to the calls in the camera's place."""

import asyncio
import base64
from collections import deque
from collections.abc import Callable

from livelab.console.link import Link
from livelab.session import Call

FRAME_INTERVAL_S = 1.0


class Stills:
    """Sends each image that waits, in order, and then the held one for as long as there is one.

    Attributes:
        camera_on: Whether the page's camera takes over afterwards.
    """

    def __init__(
        self, link: Link, calls: Callable[[], list[Call]], held: Callable[[], bytes | None]
    ) -> None:
        self.camera_on = False
        self._link, self._calls, self._held = link, calls, held
        self._waiting: deque[tuple[bytes, asyncio.Event]] = deque()
        self._task: asyncio.Task[None] | None = None
        self._frame_s = float("-inf")

    def admit_frame(self) -> bool:
        """Note a frame from the page's camera, and say whether it may go."""
        self.camera_on = True
        if self._task and not self._task.done():
            return False
        self._frame_s = asyncio.get_running_loop().time()
        return True

    async def send(self, jpeg: bytes) -> None:
        """Send an image once, and wait until it has gone or the calls have."""
        if self._calls():
            self._waiting.append((jpeg, sent := asyncio.Event()))
            self.refresh()
            await sent.wait()

    def refresh(self) -> None:
        """Look again at what there is to send."""
        if self._calls():
            if self._task:
                self._task.cancel()
            self._task = asyncio.create_task(self._run())

    def close(self) -> None:
        """Send no more."""
        if self._task:
            self._task.cancel()
        for _, sent in self._waiting:
            sent.set()

    async def _run(self) -> None:
        loop, shown = asyncio.get_running_loop(), None
        while jpeg := self._waiting[0][0] if self._waiting else self._held():
            if jpeg is not shown:
                self._link.send("still", jpeg=base64.b64encode(shown := jpeg).decode())
            await asyncio.sleep(self._frame_s + FRAME_INTERVAL_S - loop.time())
            self._frame_s = loop.time()
            for call in self._calls():
                call.send_frame(jpeg)
            if self._waiting:
                self._waiting.popleft()[1].set()
            await asyncio.sleep(FRAME_INTERVAL_S)  # or the camera's next would be over the cap
        self._link.send("still", jpeg=None)
        if not self.camera_on:
            for call in self._calls():
                call.camera_off()
