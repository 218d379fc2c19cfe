"""How long a stopped call's tables and findings take, and how that grows with its length."""

import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from google.adk.agents import Agent

import livelab as ll
from livelab.journal.records import MEDIA_FILES, Packets, Record, Trace

TABLES = "events wire transcript turns counters connections tools frames settings findings"


def _conversation() -> Trace:
    """A busy stretch of conversation through real ADK: turns, barge-ins, cut-offs and video."""
    script = ll.Script().camera(np.full((240, 320, 3), 128, np.uint8))
    for clip in (ll.samples.hesitant, ll.samples.question, ll.samples.hello):
        script = script.play(clip).wait_for_speech(then=0.4).play(ll.samples.hesitant)
        script = script.wait_for_reply()
    agent = Agent(name="guide", model="gemini-3.8-live")
    with ll.Lab(agent, backend=ll.Simulator(speech=False, replies={".*": "Yes, do go on."})) as lab:
        return lab.run(script.pause(1)).trace


def _lengthened(trace: Trace, minutes: float, folder: Path) -> Trace:
    """The call over and over, in fresh room noise so that no cache has heard it before."""
    span_s, span_seq = trace.duration_s, trace.records[-1].seq + 1
    laps = range(round(minutes * 60 / span_s))
    once = [r for r in trace.records if r.kind in ("open", "close", "end")]
    records = [
        Record(r.seq + lap * span_seq, r.t_s + lap * span_s, r.kind, r.data)
        for lap in laps
        for r in trace.records
        if r not in once or lap == (0 if r.kind == "open" else laps[-1])
    ]
    media = {stream: trace.media(stream) for stream in MEDIA_FILES}
    columns: dict[tuple[str, str], Packets] = {}
    for (stream, hop), packets in trace.columns.items():
        rows, lap = np.tile(packets, len(laps)), np.repeat(laps, len(packets))
        rows["seq"] = rows["seq"] + lap * span_seq
        rows["t_s"] += lap * span_s
        rows["offset"] += (rows["offset"] >= 0) * lap * len(media.get(stream, b""))
        columns[stream, hop] = rows
    random, voice = np.random.default_rng(), np.frombuffer(media["mic"], np.int16) // 2
    for stream, name in MEDIA_FILES.items():
        with (folder / name).open("wb") as file:
            for _ in laps:
                noise = random.integers(-40, 40, len(voice), np.int16) if stream == "mic" else None
                file.write(media[stream] if noise is None else (voice + noise).tobytes())
    return replace(trace, records=records, columns=columns, folder=folder)


def _cpu_s(trace: Trace) -> float:
    recording, began = ll.Recording(trace), time.process_time()
    for name in TABLES.split():
        getattr(recording, name)
    return time.process_time() - began


def measure(quick: bool = False) -> list[tuple[str, str, str]]:
    """CPU time for every table and the findings."""
    trace = _conversation()
    _cpu_s(trace)  # imports are not part of it
    lengths, cold, watched = (1.5, 15) if quick else (15, 150), {}, {}
    for minutes in lengths:
        with tempfile.TemporaryDirectory() as folder:
            call = _lengthened(trace, minutes, Path(folder))
            cold[minutes], watched[minutes] = _cpu_s(call), _cpu_s(call)
    short, long = lengths
    return [
        ("tables and findings, 15 min, audio not yet analysed", f"{cold[15]:.2f} s", "under 1 s"),
        ("the same after a console followed the call", f"{watched[15]:.2f} s", "under 1 s"),
        (f"{long} min against {short} min", f"{cold[long] / cold[short]:.1f}x", "about 10x"),
    ]
