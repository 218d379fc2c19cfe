"""Runs the simulator's steps in time order. It is told the time, and has no clock of its own."""

import math
from collections import deque
from collections.abc import Callable, Generator
from concurrent.futures import Future
from typing import Any

type Wait = float | Future[Any]
type Steps = Generator[Wait]
type Offload = Callable[[Callable[[], Any]], Future[Any]]

# A step that is due at the very instant when a frame arrives goes first, whatever the rounding.
_TIE_S = 1e-6


class Timeline:
    """Named tracks of generators. Each yields the time, or the result, that it waits for.

    The generators of one track run one after another, and tracks run side by side.
    """

    def __init__(self) -> None:
        self.now_s = 0.0
        self.due_s = math.inf
        self._tracks: dict[str, deque[Steps]] = {}
        self._waits: dict[str, Wait] = {}

    def add(self, track: str, steps: Steps) -> None:
        """Runs the steps once those that are already on the track have ended."""
        self._tracks.setdefault(track, deque()).append(steps)
        self._waits.setdefault(track, self.now_s)

    def busy(self, track: str) -> bool:
        """Whether anything on the track has yet to end."""
        return track in self._tracks

    def cancel(self, track: str) -> None:
        """Drops a track, with all that waits on it."""
        self._tracks.pop(track, None)
        self._waits.pop(track, None)

    def run(self, now_s: float) -> None:
        """Takes every step that is due, earliest first."""
        self.now_s = now_s
        while True:
            self.due_s, first = math.inf, ""
            for track, wait in self._waits.items():
                if isinstance(wait, Future):
                    wait = now_s if wait.done() else math.inf
                if wait < self.due_s:
                    self.due_s, first = wait, track
            if self.due_s > now_s + _TIE_S:
                return
            queue = self._tracks[first]
            step = next(queue[0], None)
            if step is not None:
                self._waits[first] = step
                continue
            queue.popleft()
            if not queue:
                self.cancel(first)


def result_of[T](future: Future[T]) -> Generator[Wait, None, T]:
    """Waits for a result: `value = yield from result_of(future)`."""
    yield future
    return future.result()


def at_once[T](work: Callable[[], T]) -> Future[T]:
    """An `Offload` for work that is too light for a thread."""
    future: Future[T] = Future()
    future.set_result(work())
    return future
