"""The time and memory that a call's views take once its tables are made, and how they grow."""

import tempfile
import tracemalloc
from collections.abc import Callable
from pathlib import Path

import livelab as ll
from benchmarks.calls import Row, conversation, lengthened, tabulate, timed
from livelab.journal.records import Trace


def _peak_mb(work: Callable[[], object]) -> float:
    """The most that Python and NumPy held at once."""
    tracemalloc.start()
    work()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak / 1e6


def _costs(trace: Trace, minutes: float) -> dict[str, tuple[float, float]]:
    """Each view's CPU seconds and peak megabytes."""
    with tempfile.TemporaryDirectory() as folder:
        recording = ll.Recording(lengthened(trace, minutes, Path(folder)))
        tabulate(recording)
        views = {
            "plot": lambda: recording.plot().png(),
            "display": recording._repr_html_,
            "to_html": lambda: recording.to_html(Path(folder, "call.html")),
            "to_wav": lambda: recording.to_wav(Path(folder, "call.wav")),
        }
        return {name: (timed(view).cpu_s, _peak_mb(view)) for name, view in views.items()}


def _display_s(trace: Trace, runs: int) -> float:
    """CPU seconds to show a Comparison of this many runs, five to a variant."""
    variants = {f"variant {n}": [ll.Recording(trace)] * 5 for n in range(runs // 5)}
    return timed(ll.Comparison(variants)._repr_html_).cpu_s


def measure(quick: bool = False) -> list[Row]:
    """CPU time and peak memory of each view, for calls with video."""
    trace = conversation()
    _costs(trace, 0.5)  # imports are not part of it
    short, long = (1.5, 15) if quick else (15, 150)
    shorter, longer = _costs(trace, short), _costs(trace, long)
    rows = []
    for view in shorter:
        (short_s, short_mb), (long_s, long_mb) = shorter[view], longer[view]
        target = "under 1 s" if view == "plot" else ""
        rows.append((f"{view}, {short} min", f"{short_s:.2f} s, {short_mb:.0f} MB", target))
        grown = f"{long_s:.2f} s ({long_s / short_s:.1f}x), {long_mb:.0f} MB"
        limit = ", 8.5 s and 170 MB" if view == "to_html" and not quick else ""
        rows.append((f"{view}, {long} min", grown, f"at most about 10x{limit}"))
    few, many = (5, 50) if quick else (20, 200)
    few_s, many_s = _display_s(trace, few), _display_s(trace, many)
    grown = f"{many_s:.2f} s ({many_s / few_s:.1f}x)"
    rows.append((f"display of {few} runs, tables too", f"{few_s:.2f} s", ""))
    return [*rows, (f"display of {many} runs, tables too", grown, "at most about 10x")]
