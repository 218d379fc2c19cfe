"""Writes down each time that the event loop was held up, and the tool that held it, if one did."""

import asyncio
import threading
import time
from collections import Counter
from typing import Any

from livelab.journal import Journal

STALL_S = 0.1
_SAMPLE_S = 0.02


class StallLog:
    """Notices a stall when `check`, which a timer calls, comes late.

    A busy machine or the garbage collector can stall the loop while an innocent tool happens to
    be running. So a thread looks now and then at which task has the loop, and a tool is named
    only if it was seen there for a good part of the stall.

    Attributes:
        due_s: When `check` is next expected. None while no audio can flow, when nothing counts.
    """

    def __init__(self, journal: Journal) -> None:
        self.due_s: float | None = None
        self._journal = journal
        self._seen: list[str] = []

    def watch(self, task: asyncio.Task[Any], tool: str) -> None:
        """Looks out for a tool's task, until it is done."""

        def sample() -> None:
            while not (task.done() or loop.is_closed()):
                time.sleep(_SAMPLE_S)
                if asyncio.current_task(loop) is task:
                    self._seen.append(tool)

        loop = task.get_loop()
        self.due_s = self._journal.now_s()  # so that a stall is measured from the tool's start
        loop.call_soon(self.check)
        threading.Thread(target=sample, name="livelab-stalls", daemon=True).start()

    def check(self) -> None:
        """Records a stall if it is well past `due_s`."""
        now_s, seen, self._seen = self._journal.now_s(), self._seen, []
        if self.due_s is None:
            return
        if (late_s := now_s - self.due_s) > STALL_S:
            tool, samples = next(iter(Counter(seen).most_common()), (None, 0))
            if samples < 2 or samples * _SAMPLE_S < late_s / 4:
                tool = None
            self._journal.record("stall", {"seconds": round(late_s, 3), "tool": tool})
        self.due_s = max(self.due_s, now_s)
