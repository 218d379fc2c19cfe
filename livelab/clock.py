"""The lab's private event loop, which keeps real time or jumps ahead of it."""

import asyncio
import contextlib
import enum
import math
import selectors
import sys
import threading
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from concurrent.futures import Future
from typing import Any

from livelab.errors import LabError

# Virtual times lie on a binary grid, so that sums are exact and a run does not depend on when it
# starts. Real time is charged in whole quanta, so that an instant tool costs nothing.
_GRID_S = 2**-20
_QUANTUM_S = 2**-7
_FLIGHT_S = 2.0  # a loopback frame that has not landed by now never will
_SWITCH_S = 0.0005  # how long a CPU-bound cell may keep the GIL from a live call


class Pace(enum.Enum):
    """What the virtual clock may do when the loop has nothing to run."""

    JUMP = "all is waiting on timers: go to the next"
    FLIGHT = "a frame is in flight: stand still until it lands"
    STILL = "the simulator is computing: stand still"
    WAIT = "user code is awaited: wait in real time"
    CHARGE = "a tool is running: its waiting and its computing both count"


class _Selector(selectors.DefaultSelector):
    """Keeps the time, since the loop's wait for I/O is where time passes."""

    def __init__(self) -> None:
        super().__init__()
        self.pace: Callable[[], Pace] | None = None
        self.virtual_s: float | None = None
        self._offset_s = -time.monotonic()
        self._owed_s = 0.0
        self._woke = time.monotonic()

    def time(self) -> float:
        return time.monotonic() + self._offset_s if self.virtual_s is None else self.virtual_s

    def choose(self) -> None:
        """Go virtual or real, as the runs in progress require, without a step back in time."""
        if self.pace and not _live_calls:
            self.virtual_s = math.ceil(self.time() / _GRID_S) * _GRID_S
        elif self.virtual_s is not None:
            self._offset_s, self.virtual_s = self.virtual_s - time.monotonic(), None

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        if self.pace and (_live_calls or self.virtual_s is None):
            self.choose()
        if self.pace is None or self.virtual_s is None:
            return super().select(timeout)
        pace, began = self.pace(), time.monotonic()
        if pace is Pace.CHARGE and (busy_s := self._whole_quanta(began - self._woke)):
            self.virtual_s += busy_s
            timeout = 0
        events = super().select(0)
        if not events and timeout != 0:
            wait_s = {Pace.JUMP: 0, Pace.FLIGHT: _FLIGHT_S, Pace.STILL: None}.get(pace, timeout)
            if wait_s != 0 or timeout is None:
                events = super().select(None if timeout is None else wait_s)
            if not events:
                self.virtual_s += timeout or 0
                self._owed_s = 0
            elif pace in (Pace.WAIT, Pace.CHARGE):
                self.virtual_s += self._whole_quanta(time.monotonic() - began)
        self._woke = time.monotonic()
        return events

    def _whole_quanta(self, seconds: float) -> float:
        quanta, self._owed_s = divmod(self._owed_s + seconds, _QUANTUM_S)
        return quanta * _QUANTUM_S


class _Loop(asyncio.SelectorEventLoop):
    def __init__(self) -> None:
        self.clock = _Selector()
        self.turn = asyncio.Lock()
        self.thread = threading.Thread(target=self.run_for_good, name="livelab", daemon=True)
        self.time = self.clock.time  # type: ignore[method-assign]
        super().__init__(self.clock)

    def run_for_good(self) -> None:
        """asyncio lets a tool's `sys.exit()` stop the loop. Here it ends only that tool."""
        while True:
            with contextlib.suppress(SystemExit, KeyboardInterrupt):
                self.run_forever()

    def call_at(self, when: float, *args: Any, **kwargs: Any) -> asyncio.TimerHandle:  # type: ignore[override]
        if self.clock.virtual_s is not None and math.isfinite(when):
            when = math.ceil(when / _GRID_S) * _GRID_S
        return super().call_at(when, *args, **kwargs)


_lock = threading.Lock()
_loop: _Loop | None = None
_live_calls: list[bool] = []  # for each call in real time, whether it is on the lab's loop
_usual_switch_s: list[float] = []


def lab_loop() -> _Loop:
    """The one loop of every Lab: users' clients bind to the first loop that uses them."""
    global _loop
    with _lock:
        if _loop is None:
            _loop = _Loop()
            _loop.thread.start()
        elif not _loop.thread.is_alive():
            raise LabError(
                "This process was forked from one that had used livelab, and has none of its "
                "threads. Start workers with Python's default method, or use workers=."
            )
        return _loop


def on_lab_loop() -> bool:
    """Whether the caller runs on the lab's own thread."""
    return _loop is not None and threading.current_thread() is _loop.thread


def refuse_on_loop() -> None:
    """Raise if the caller is on the lab's loop, where blocking would wait for itself."""
    if on_lab_loop():
        raise LabError(
            "A blocking livelab call was made from the lab's own loop (in a tool, callback or "
            "listener), where it would wait for itself. Make it from a cell or another thread."
        )


def run[T](work: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine on the lab's loop and wait. An interrupt cancels it, and lets it clean up."""
    try:
        refuse_on_loop()
    except LabError:
        work.close()
        raise
    finished = threading.Event()

    async def watched() -> T:
        try:
            return await work
        finally:
            finished.set()

    future = asyncio.run_coroutine_threadsafe(watched(), lab_loop())
    try:
        while not finished.wait(0.2):  # on Windows, Ctrl-C cannot break an endless wait
            pass
    except BaseException:
        future.cancel()
        finished.wait(15)
        raise
    return future.result()


def call[T](function: Callable[..., T], *args: Any) -> T:
    """Call a function on the lab's loop and wait for its result."""
    refuse_on_loop()
    future: Future[T] = Future()

    def there() -> None:
        try:
            future.set_result(function(*args))
        except BaseException as error:
            future.set_exception(error)

    lab_loop().call_soon_threadsafe(there)
    return future.result()


@contextlib.asynccontextmanager
async def virtual_time(pace: Callable[[], Pace]) -> AsyncIterator[None]:
    """Take a turn on the virtual clock, which `pace` steers. It is real while a live call runs."""
    loop = lab_loop()
    async with loop.turn:
        loop.clock.pace = pace
        loop.clock.choose()
        try:
            yield
        finally:
            loop.clock.pace = None
            loop.clock.choose()


def is_virtual() -> bool:
    """Whether the lab's loop is on virtual time just now."""
    return _loop is not None and _loop.clock.virtual_s is not None


@contextlib.contextmanager
def real_time() -> Iterator[None]:
    """Hold the lab's clock to real time. On the lab's loop, also keep a cell from starving it."""
    ours = on_lab_loop()
    with _lock:
        if ours and not any(_live_calls):
            _usual_switch_s[:] = [sys.getswitchinterval()]
            sys.setswitchinterval(_SWITCH_S)
        _live_calls.append(ours)
    try:
        yield
    finally:
        with _lock:
            _live_calls.remove(ours)
            if ours and not any(_live_calls):
                sys.setswitchinterval(_usual_switch_s[0])
