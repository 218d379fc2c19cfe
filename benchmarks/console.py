"""The console in real JupyterLab: its delays beside `adk web`, a busy kernel, and a long call.

The delays come from the script named by LIVELAB_VOICE_PROBE; docs/console.md gives its method.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from playwright.sync_api import sync_playwright

from benchmarks.calls import Row, timed

Rows = list[Row]

TARGETS = {"livelab": "livelab", "adk-web": "adk web", "reference": "floor"}
FOUR_LANES = """call = lab.talk(ll.vary(silence_duration_ms=[300, 500, 800, 1500]), camera=True)
call"""
# Audio that the page lost would put every later packet behind the clock. One that was only delayed
# does not, so compare the promptest packets of the call's second second and of its last.
LOSSES = """
def losses(take):
    captured, sent = (take.trace.packets("mic", hop) for hop in ("captured", "sent"))
    late_s = captured["t_s"] - captured["bytes"].cumsum() / 32000
    short_s = late_s[-25:].min() - late_s[25:50].min()
    return len(captured), len(captured) - len(sent), 1000 * float(short_s)
"""


def measure(quick: bool = False) -> Rows:
    """Rows of what was measured, the result and the target."""
    trials, busy_s, long_s = (3, 10, 45) if quick else (12, 60, 900)
    return [*delays(trials), *starting(), *busy(busy_s), *students(busy_s), *long(long_s)]


def delays(trials: int) -> Rows:
    """Round trip, barge-in and gaps, for all three clients in turn."""
    probe = os.environ.get("LIVELAB_VOICE_PROBE")
    if not probe:
        return [("delays", "not measured: LIVELAB_VOICE_PROBE is not set", "")]
    found = {}
    for target in TARGETS:
        command = [sys.executable, probe, target, "--trials", str(trials), "--seed", "1"]
        found[target] = json.loads(subprocess.check_output(command))
    ours, theirs, floor = found.values()

    def each(form: str) -> str:
        return ", ".join(f"{name} {form.format(**found[key])}" for key, name in TARGETS.items())

    for result in found.values():
        stops = result["barge_in_stop_ms"]
        result["stale"] = sum(stop["resumed"] for stop in stops.values())
        result["stops"] = sum(stop["n"] for stop in stops.values())
    ratio = ours["round_trip_ms"]["median"] / theirs["round_trip_ms"]["median"]
    over_ms = ours["round_trip_ms"]["median"] - floor["round_trip_ms"]["median"]
    rows = [
        ("round trip, median ms", each("{round_trip_ms[median]:.0f}"), ""),
        ("round trip against adk web's", f"{ratio:.2f}", "at most 0.25"),
        ("round trip over the floor's", f"{over_ms:.0f} ms", "at most 10 ms"),
    ]
    for kind, when in (("streaming", "audio still arriving"), ("buffered", "audio all arrived")):
        stop = f"barge_in_stop_ms[{kind}]"
        worst = [result["barge_in_stop_ms"][kind]["max"] for result in (ours, floor)]
        rows += [
            (
                f"to silence, {when}: median (worst) ms",
                each(f"{{{stop}[median]:.0f}} ({{{stop}[max]:.0f}})"),
                "",
            ),
            ("  worst case over the floor's", f"{worst[0] - worst[1]:.0f} ms", "at most 20 ms"),
        ]
    return [
        *rows,
        ("interruptions with stale audio", each("{stale} of {stops}"), "0"),
        ("playback gaps", each("{gaps_per_reply[total]} in {gaps_per_reply[n]}"), "0"),
    ]


@contextmanager
def four_lanes(speech: bool = False) -> Iterator[Any]:
    """A notebook in which four lanes hear a question every few seconds, with the camera on."""
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    jupyter, console = import_module("ui.jupyter"), import_module("ui.console_page")
    with (
        tempfile.TemporaryDirectory() as root,
        jupyter.serve(Path(root)) as server,
        sync_playwright() as playwright,
    ):
        flags = jupyter.chromium_flags(jupyter.write_microphone(Path(root, "microphone.wav")))
        browser = playwright.chromium.launch(executable_path=jupyter.CHROMIUM, args=flags)
        setup = console.SETUP.replace("speech=False", f"speech={speech}")
        cells = (setup + LOSSES + FOUR_LANES, "")
        notebook = jupyter.Notebook(jupyter.new_page(browser), server, *cells)
        notebook.panel = console.Panel(notebook.run(0))
        notebook.start_s = timed(notebook.panel.start).wall_s
        yield notebook


def starting() -> Rows:
    """From a click on Start until the first lane shows that it is live, as Playwright polls it."""
    with four_lanes() as notebook:
        notebook.panel.stop()
        again_s = timed(notebook.panel.start).wall_s
    return [("Start to connected", f"{notebook.start_s:.1f} s; again, {again_s:.1f} s", "")]


def busy(seconds: int) -> Rows:
    """Packets lost by four lanes while a cell computes."""
    with four_lanes() as notebook:
        loop = f"end = time.monotonic() + {seconds}\nwhile time.monotonic() < end: pass"
        notebook.run(1, loop, wait=False)
        notebook.page.wait_for_timeout(1000 * seconds)
        lanes = notebook.eval("[losses(take) for take in call.stop().recordings]")
    captured, lost, short_ms = zip(*lanes, strict=True)
    what = f"four lanes, {seconds} s under a CPU loop"
    return [
        (f"{what}: packets lost", f"{sum(lost)} of {sum(captured):,}", "0"),
        (f"{what}: audio short of the clock", f"{max(short_ms):.0f} ms", "under a packet, 40 ms"),
    ]


def students(seconds: int) -> Rows:
    """What one student's server and kernel take, for whoever sizes a JupyterHub."""
    rows = []
    for speech in (False, True):
        with four_lanes(speech) as notebook:
            kernel = psutil.Process(notebook.eval("psutil.Process().pid"))
            both, peaks = (kernel.parent(), kernel), np.zeros(2)
            for process in both:
                process.cpu_percent()
            for _ in range(seconds):
                notebook.page.wait_for_timeout(1000)
                peaks = np.maximum(peaks, [process.memory_info().rss / 1e6 for process in both])
            cpu = sum(process.cpu_percent() for process in both)
        measured = f"server {peaks[0]:.0f} MB, kernel {peaks[1]:.0f} MB, {cpu:.0f}% of a core"
        rows.append((f"one student with four lanes, speech={speech}", measured, ""))
    return rows


def long(seconds: int) -> Rows:
    """The range of memory and CPU in each third of a call with four lanes."""
    with four_lanes() as notebook:
        page, kernel = notebook.page, psutil.Process(notebook.eval("psutil.Process().pid"))
        devtools = page.context.new_cdp_session(page)
        processes = page.context.browser.new_browser_cdp_session().send("SystemInfo.getProcessInfo")
        renderers = [
            psutil.Process(p["id"]) for p in processes["processInfo"] if p["type"] == "renderer"
        ]
        kernel.cpu_percent()
        samples = []
        for _ in range(30):  # the page's memory can fall as well as rise
            page.wait_for_timeout(1000 * seconds / 30)
            devtools.send("HeapProfiler.collectGarbage")
            heap = devtools.send("Runtime.getHeapUsage")["usedSize"]
            page_rss = max(renderer.memory_info().rss for renderer in renderers)
            memory_mb = [size / 1e6 for size in (heap, page_rss, kernel.memory_info().rss)]
            samples.append([*memory_mb, kernel.cpu_percent()])
        lost = sum(lane[1] for lane in notebook.eval("list(map(losses, call.stop().recordings))"))
    names = ("page heap, MB", "page process, MB", "kernel, MB", "kernel CPU, % of a core")
    return [
        (
            f"four lanes, each third of {seconds} s: {name}",
            ", ".join(f"{third.min():.0f}-{third.max():.0f}" for third in values.reshape(3, -1)),
            "level",
        )
        for name, values in zip(names, np.transpose(samples), strict=True)
    ] + [(f"four lanes, {seconds} s: packets lost", str(lost), "0")]
