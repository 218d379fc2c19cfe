"""How long a call's plot, view and report take once its tables are made, and how that grows."""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import livelab as ll
from benchmarks.analysis import TABLES, _conversation, _lengthened
from livelab import views
from livelab.journal.records import Trace


def _cpu_s(work: Callable[[], object]) -> float:
    began = time.process_time()
    work()
    return time.process_time() - began


def _costs_s(trace: Trace) -> dict[str, float]:
    recording = ll.Recording(trace)
    for name in TABLES.split():
        getattr(recording, name)
    return {
        "plot": _cpu_s(lambda: views.plot_recording(recording.analysis).png()),
        "display": _cpu_s(recording._repr_html_),
        "to_html": _cpu_s(lambda: views.report_html(recording.analyses)),
    }


def measure(quick: bool = False) -> list[tuple[str, str, str]]:
    """CPU time of each view, for calls with video."""
    trace = _conversation()
    _costs_s(trace)  # imports are not part of it
    short, long = (1.5, 15) if quick else (15, 150)
    costs_s = {}
    for minutes in (short, long):
        with tempfile.TemporaryDirectory() as folder:
            costs_s[minutes] = _costs_s(_lengthened(trace, minutes, Path(folder)))
    rows = []
    for view, cost_s in costs_s[15].items():
        growth = costs_s[long][view] / costs_s[short][view]
        rows.append((f"{view}, 15 min", f"{cost_s:.2f} s", "under 1 s" if view == "plot" else ""))
        rows.append((f"{view}, {long} min against {short}", f"{growth:.1f}x", "at most about 10x"))
    many = ll.Comparison({f"variant {n}": ll.Recording(trace) for n in range(64)})
    return [*rows, ("display of 64 variants, tables too", f"{_cpu_s(many._repr_html_):.2f} s", "")]
