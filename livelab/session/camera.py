"""Paces the pictures of a call, wherever they come from. The Live API takes one a second."""

import asyncio
import itertools
import math
from collections.abc import Callable, Sequence

FRAME_INTERVAL_S = 1.0
TAKE_IN_S = 1.5  # a question that is typed sooner than this after a frame does not see it
_EARLY_S = 0.45  # how early a frame may be; under 0.5, so that 2 fps is halved evenly


class Camera:
    """Lets one frame through each second.

    A picture that is shown on purpose comes first, then a film that is running, and last a live
    camera's frames.

    Args:
        offer: Called with each frame, which it must pass through `admit`.
    """

    def __init__(self, offer: Callable[[bytes], None]) -> None:
        self._offer = offer
        self._now = asyncio.get_running_loop().time
        self._next_s = self._taken_in_s = self._covered_until_s = -math.inf
        self._showing = asyncio.Lock()
        self._film: asyncio.Task[None] | None = None

    def admit(self) -> bool:
        """Whether a frame may go now. If so, it takes this second's place."""
        if self._now() < self._next_s - _EARLY_S:
            return False
        self._next_s = max(self._next_s, self._now()) + FRAME_INTERVAL_S
        return True

    def send_live(self, jpeg: bytes) -> None:
        """Offers a live camera's frame, unless a picture or a film is in its place."""
        if not (self._film or self._covered):
            self._offer(jpeg)

    def send_still(self, jpeg: bytes) -> None:
        """Offers a picture at once, for a question that may follow."""
        self._offer(jpeg)
        self._taken_in_s = self._now() + TAKE_IN_S

    async def show(self, jpeg: bytes) -> None:
        """Sends a picture in the next free second. No film or camera replaces it too soon."""
        async with self._showing:
            await asyncio.sleep(self._next_s - self._now())
            self.send_still(jpeg)
            self._covered_until_s = self._taken_in_s

    async def taken_in(self) -> None:
        """Waits until the model can see the latest picture that was sent on purpose."""
        async with self._showing:  # pictures that were shown earlier go first
            wait_s = self._taken_in_s - self._now()
        if wait_s > 0:
            await asyncio.sleep(wait_s)

    async def start_film(self, frames: Sequence[bytes], fps: float = 1) -> asyncio.Task[None]:
        """Shows the first frame, and gives the task that goes on sending them round and round."""
        self.stop_film()
        begun = asyncio.Event()
        film = self._film = asyncio.create_task(self._run_film(frames, fps, begun))
        film.add_done_callback(lambda _: begun.set())
        await begun.wait()
        return film

    def stop_film(self) -> None:
        """Stops the film, if one is running."""
        if self._film:
            self._film.cancel()
            self._film = None

    @property
    def _covered(self) -> bool:
        return self._showing.locked() or self._now() < self._covered_until_s

    async def _run_film(self, frames: Sequence[bytes], fps: float, begun: asyncio.Event) -> None:
        await self.show(frames[0])
        began_s, self._covered_until_s = self._now(), -math.inf
        begun.set()
        for count in itertools.count(1):
            await asyncio.sleep(began_s + count / fps - self._now())
            if not self._covered:
                self._offer(frames[count % len(frames)])
