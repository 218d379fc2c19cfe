"""What a lane shows: the changes in what `livelab.analysis` derives from its call so far."""

import asyncio
import contextlib
import json
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from typing import Any

import numpy as np

from livelab.analysis import Analysis, stream, traffic
from livelab.analysis.rows import transcript_rows, turn_rows
from livelab.console.link import Link
from livelab.journal.records import HOPS_DOWN, HOPS_UP, Trace
from livelab.session import Call
from livelab.speech import WINDOW, Detector
from livelab.wire import Json

MOST_CHARACTERS = 20_000  # of one event's JSON; a tool may return megabytes


class Lane:
    """Remembers what the page has, and works out what it lacks."""

    def __init__(self, call: Call) -> None:
        self.call = call
        self._last_seq = -1
        self._shown: dict[str, list[Json]] = {}
        self._talked: tuple[int, int] | None = None
        self._timed = False

    def events(self, trace: Trace) -> Json:
        """The new rows of the event stream."""
        rows = stream.rows(trace, self._last_seq)
        self._last_seq = rows[-1].seq if rows else self._last_seq
        return {"rows": [(row.seq, _row(row)) for row in rows]} if rows else {}

    def counters(self, trace: Trace) -> Json:
        """Packets going up, and seconds coming down: playback is not reported by packet."""
        counted = traffic.counters(trace, Analysis(trace).tapped)
        rows = {(row["stream"], row["hop"]): row for row in counted}

        def line(stream: str, hops: Iterable[str], column: str, form: str) -> list[str]:
            values = (rows[stream, hop].get(column) for hop in hops)
            return [stream, *("NA" if value is None else form.format(value) for value in values)]

        up = [line(name, HOPS_UP, "count", "{:,}") for name in ("mic", "camera", "text")]
        down = line("speaker", HOPS_DOWN, "seconds", "{:.1f} s")
        return {"counters": [[["", *HOPS_UP], *up], [["", *HOPS_DOWN], down]]}

    def talk(self, trace: Trace) -> Json:
        """The transcript and the last response time, if anything has happened to change them."""
        played = 0 if self._timed else len(trace.packets("speaker", "played"))
        if self._talked == (len(trace.records), played):
            return {}
        self._talked = len(trace.records), played
        analysis = Analysis(trace)
        times = [turn.get("response_ms") for turn in turn_rows(analysis)]
        self._timed = not times or times[-1] is not None
        known = [time_ms for time_ms in times if time_ms is not None]
        last = {"response_ms": known[-1]} if known else {}
        obvious = ("user", trace.manifest["agent"])  # so only another agent, or the lab, is named
        said = [
            row | {"author": None} if row["author"] in obvious else row
            for row in transcript_rows(analysis)
        ]
        return self._changes("transcript", said, "speaker", "author", "text", "interrupted") | last

    def findings(self, trace: Trace) -> Json:
        """The faults diagnosed so far."""
        found = Analysis(trace).findings.to_dict("records")
        return self._changes("findings", found, "code", "severity", "message", "fix")

    def _changes(self, name: str, rows: list[dict[Any, Any]], *columns: str) -> Json:
        old = self._shown.get(name, [])
        new = [{column: row[column] for column in columns} for row in rows]
        self._shown[name] = new
        padded = [*new, *[None] * (len(old) - len(new))]
        changes = [(at, item) for at, item in enumerate(padded) if old[at : at + 1] != [item]]
        return {name: changes} if changes else {}


Part = Callable[[Lane, Trace], Json]

# Each part of a lane, the least time between its updates, and the share of a core that it may
# take over all lanes. A long call makes updates rarer, never the call slower.
PARTS: list[tuple[Part, float, float]] = [
    (Lane.events, 0.2, 0.03),
    (Lane.talk, 0.2, 0.10),
    (Lane.counters, 0.5, 0.03),
    (Lane.findings, 1.0, 0.04),
]


def warm_up() -> None:
    """Load what the lanes need before a call begins, since loading holds the GIL."""
    import_module("livelab.analysis.table")
    Detector().feed(np.zeros(WINDOW, np.int16))


async def show(calls: list[Call], link: Link, stopped: asyncio.Event) -> None:
    """Keep the page's lanes up to date, the last time once `stopped` is set."""
    lanes = [Lane(call) for call in calls]
    # One thread: each further one would keep memory of its own, and take turns ahead of the audio.
    pool = ThreadPoolExecutor(1, "livelab-console")

    def derive(part: Part, lane: Lane) -> tuple[Json, float]:
        began_s = time.thread_time()
        try:
            changed = part(lane, lane.call.journal.trace())
        except Exception as error:  # a fault in a view must end neither the call nor the view
            text = f"A lane's {part.__name__} could not be updated ({error!r}). The call goes on."
            changed = {"type": "notice", "text": lane.call.journal.scrub(text)}
        return changed, time.thread_time() - began_s

    async def keep(part: Part, period_s: float, share: float) -> None:
        last = False
        while not last:
            last, spent_s = stopped.is_set(), 0.0
            for track, lane in enumerate(lanes):
                changed, cpu_s = await asyncio.wrap_future(pool.submit(derive, part, lane))
                spent_s += cpu_s
                if changed:
                    link.send(changed.pop("type", "lane"), track=track, **changed)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(stopped.wait(), max(period_s, spent_s / share))

    await asyncio.gather(*(keep(*part) for part in PARTS))
    pool.shutdown(wait=False)


def _row(row: stream.Row) -> Json:
    detail = json.dumps(row.detail, indent=2, ensure_ascii=False)
    if len(detail) > MOST_CHARACTERS:
        detail = detail[:MOST_CHARACTERS] + "\n… The Recording has the rest."
    shown = {"t_s": row.t_s, "kind": row.kind, "author": row.author}
    return shown | {"summary": row.summary[:300], "json": detail}
