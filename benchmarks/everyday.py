"""Everything that a user waits for, from `import livelab` to opening a 150-minute call."""

import multiprocessing
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import psutil
from google.adk.agents import Agent

import livelab as ll
from benchmarks._paced import loopback_only
from benchmarks.calls import TABLES, Row, noisy_speech, timed

COMMAND = [str(Path(sys.executable).with_name("livelab"))]
ADK = "from google.adk.agents import Agent, RunConfig; from google.adk.runners import Runner\n"
FIRST_CELL = """import livelab as ll
lab = ll.Lab(Agent(name="guide", model="gemini-3.8-live"), backend=ll.Simulator(speech=False))
"""
FIRST_RESULT = FIRST_CELL + "lab.run(ll.Script().play(ll.samples.hello))._repr_html_()"
ENV = loopback_only(9)


def _lab() -> ll.Lab:
    agent = Agent(name="guide", model="gemini-3.8-live")
    lab = ll.Lab(agent, backend=ll.Simulator(speech=False), runs_dir=None)
    lab.run(ll.Script().play(ll.samples.hello))._repr_html_()  # imports are not part of it
    return lab


def _after_adk_s(code: str) -> float:
    """How long some code takes in a new process that has imported ADK."""
    timer = f"{ADK}import time; t = time.perf_counter()\n{code}\nprint(time.perf_counter() - t)"
    return float(subprocess.check_output([sys.executable, "-c", timer]))


def _command_s(*arguments: object) -> float:
    command, quiet = [*COMMAND, *map(str, arguments)], subprocess.DEVNULL
    options = {"stdout": quiet, "stderr": quiet, "env": ENV}
    return timed(lambda: subprocess.run(command, check=True, **options)).wall_s


def _until_ready_s(ready: str, *arguments: object) -> float:
    """How long a server takes to say that it is ready."""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "env": ENV}
    with subprocess.Popen([*COMMAND, *map(str, arguments)], text=True, **options) as server:
        wall_s = timed(lambda: next(line for line in server.stdout if ready in line)).wall_s
        server.terminate()
    return wall_s


def _starting(rounds: int, folder: Path) -> list[Row]:
    saved, page = folder / "sample.zip", folder / "sample.html"
    serve = ["serve", ll.samples.guide, "--simulator", "--no-speech", "--runs-dir", folder]
    lab = ["lab", "--dir", folder, "--no-browser", "--allow-root"]
    trials = [
        ("`import livelab`, after ADK", "at most 0.3 s", _after_adk_s, "import livelab"),
        ("The same, and a Lab made", "", _after_adk_s, FIRST_CELL),
        ("The same, and a first call shown", "", _after_adk_s, FIRST_RESULT),
        ("`livelab --help`", "under 0.3 s", _command_s, "--help"),
        (
            "`livelab compare --no-speech`",
            "",
            _command_s,
            "compare",
            "--no-speech",
            "--save",
            saved,
        ),
        ("`livelab compare`", "", _command_s, "compare"),
        ("`livelab report` of that", "", _command_s, "report", saved, "-o", page),
        ("`livelab check`", "", _command_s, "check"),
        ("`livelab simulate`, until ready", "", _until_ready_s, "Ctrl+C", "simulate"),
        ("`livelab serve`, until ready", "", _until_ready_s, "ws://", *serve),
        ("`livelab lab`, until ready", "", _until_ready_s, "is running at", *lab),
    ]
    return [
        (what, f"{statistics.median(trial(*arguments) for _ in range(rounds)):.2f} s", target)
        for what, target, trial, *arguments in trials
    ]


def _sessions() -> list[Row]:
    lab, stops_s = _lab(), []
    for _ in range(20):
        session = lab.open()
        session.send_text("Hello")
        next(session.events())
        stops_s.append(timed(session.stop).wall_s)
    opened_s = statistics.median(run.connections.opened_s[0] for run in lab.recordings[1:])
    rows = [
        ("`lab.open()` to connected", f"{opened_s * 1000:.0f} ms", ""),
        ("`stop()` in mid-reply, worst of 20", f"{max(stops_s) * 1000:.0f} ms", "within 1 s"),
    ]
    script = ll.Script().play(ll.samples.hesitant).wait_for_speech(0.5).play(ll.samples.question)
    times = ["t_s", "response_ms", "stop_ms"]
    virtual, real = (lab.run(script, realtime=flag).turns[times] for flag in (False, True))
    apart_ms = ((real - virtual).abs() * [1000, 1, 1]).max(axis=None)
    rows.append(("Turn times, real clock against virtual", f"{apart_ms:.0f} ms", "within 80 ms"))
    for count in (2, 64):
        variants = ll.vary(silence_duration_ms=range(300, 300 + 20 * count, 20))
        wall_s = timed(lambda v=variants: lab.compare(script, v, progress=False).table).wall_s
        call_s = sum(run.duration_s for run in lab.comparison.recordings)
        rows.append((f"`compare`, {count} variants", f"{wall_s:.2f} s for {call_s:.0f} s", ""))
    return rows


def _call(seconds: int) -> dict[str, float]:
    """Seconds for each thing done with one call, and the growth of resident memory as it ran."""
    lab, script = _lab(), ll.Script().camera(np.full((240, 320, 3), 128, np.uint8))
    minute = noisy_speech(min(seconds, 60), 1 / 3)
    script = ll.Script(script.steps + script.play(minute, 16_000).steps[1:] * max(1, seconds // 60))
    before = psutil.Process().memory_info().rss
    costs = {"`run`": timed(lab.run, script).wall_s}
    grown_mb = (psutil.Process().memory_info().rss - before) / 1e6
    recording = lab.recordings[-1]
    if recording.error:
        raise recording.error
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "call.zip")
        costs |= {f"`{name}`": timed(getattr, recording, name).wall_s for name in TABLES}
        costs["`save`"] = timed(recording.save, path).wall_s
        costs["`load`"] = timed(ll.load, path).wall_s
    return {**costs, "Memory of `run`": grown_mb}


def measure(quick: bool = False) -> list[Row]:
    """Wall time. Each length of call has a process of its own."""
    with tempfile.TemporaryDirectory() as folder:
        rows = _starting(1 if quick else 3, Path(folder)) + _sessions()
    lengths = (10, 90, 900) if quick else (10, 900, 9000)
    with ProcessPoolExecutor(
        1, multiprocessing.get_context("spawn"), max_tasks_per_child=1
    ) as pool:
        calls = list(pool.map(_call, lengths))
    for what in calls[0]:
        unit, digits = ("MB", 0) if what.startswith("Memory") else ("s", 2)
        figures = " / ".join(f"{call[what]:.{digits}f}" for call in calls)
        rows.append(
            (f"{what}, calls of {' / '.join(map(str, lengths))} s", f"{figures} {unit}", "")
        )
    return rows
