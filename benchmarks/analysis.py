"""How long a stopped call's tables and findings take, and how that grows with its length."""

import tempfile
from pathlib import Path

import livelab as ll
from benchmarks.calls import Row, conversation, lengthened, tabulate, timed


def measure(quick: bool = False) -> list[Row]:
    """CPU time for every table and the findings."""
    trace = conversation()
    tabulate(ll.Recording(trace))  # imports are not part of it
    short, long = (1.5, 15) if quick else (15, 150)
    cold, watched = {}, {}
    for minutes in (short, long):
        with tempfile.TemporaryDirectory() as folder:
            call = lengthened(trace, minutes, Path(folder))
            cold[minutes] = timed(tabulate, ll.Recording(call)).cpu_s
            watched[minutes] = timed(tabulate, ll.Recording(call)).cpu_s
    return [
        ("tables and findings, 15 min, audio not yet analysed", f"{cold[15]:.2f} s", "under 1 s"),
        ("the same after a console followed the call", f"{watched[15]:.2f} s", "under 1 s"),
        (f"{long} min against {short} min", f"{cold[long] / cold[short]:.1f}x", "about 10x"),
    ]
