"""What the benchmarks share: long calls to measure on, and a stopwatch."""

import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from google.adk.agents import Agent

import livelab as ll
from livelab.analysis import echo, tracks
from livelab.journal.records import MEDIA_FILES, Packets, Record, Trace
from livelab.media import MIC_RATE, Pcm, read_audio
from livelab.speech import detection, hearing, speaking

Row = tuple[str, str, str]  # what was measured, the result and the target
TABLES = (
    *("events", "wire", "transcript", "turns", "counters", "connections", "tools", "frames"),
    *("settings", "findings"),
)


class Cost(NamedTuple):
    """How long something took."""

    wall_s: float
    cpu_s: float


def timed(work: Callable[..., object], *args: object) -> Cost:
    """The cost of `work(*args)`."""
    wall_s, cpu_s = time.perf_counter(), time.process_time()
    work(*args)
    return Cost(time.perf_counter() - wall_s, time.process_time() - cpu_s)


def tabulate(recording: ll.Recording) -> None:
    """Makes every table and the findings."""
    for name in TABLES:
        getattr(recording, name)


def forget() -> None:
    """Empties the caches of what was detected, heard and spoken. The models stay loaded."""
    detected = (detection._known, detection._stretches, tracks._scanned, echo._separated)
    for cache in (*detected, hearing._heard, speaking._spoken):
        cache.clear()


def noisy_speech(seconds: int, speech_share: float) -> Pcm:
    """The sample clips in turn, over room noise that never repeats."""
    clips = [read_audio(clip) for clip in ll.samples.clips.values()]
    pcm = np.random.default_rng(0).normal(0, 100, seconds * MIC_RATE).astype(np.int16)
    at = turn = 0
    while at + len(clip := clips[turn % len(clips)]) < len(pcm):
        pcm[at : at + len(clip)] += clip
        at, turn = at + int(np.count_nonzero(clip) / speech_share), turn + 1
    return pcm


def conversation() -> Trace:
    """A busy stretch of conversation through real ADK: turns, barge-ins, cut-offs and video."""
    script = ll.Script().camera(np.full((240, 320, 3), 128, np.uint8))
    for clip in (ll.samples.hesitant, ll.samples.question, ll.samples.hello):
        script = script.play(clip).wait_for_speech(then=0.4).play(ll.samples.hesitant)
        script = script.wait_for_reply()
    agent = Agent(name="guide", model="gemini-3.8-live")
    backend = ll.Simulator(speech=False, replies={".*": "Yes, do go on."})
    with ll.Lab(agent, backend=backend, runs_dir=None) as lab:
        return lab.run(script.pause(1)).trace


def lengthened(trace: Trace, minutes: float, folder: Path) -> Trace:
    """The call over and over, in fresh room noise so that no cache has heard it before."""
    span_s, span_seq = trace.duration_s, trace.records[-1].seq + 1
    laps = range(round(minutes * 60 / span_s))
    once = [r for r in trace.records if r.kind in ("open", "close", "end")]
    records = [
        Record(r.seq + lap * span_seq, r.t_s + lap * span_s, r.kind, r.data)
        for lap in laps
        for r in trace.records
        if r.kind != "clip"  # which says where the speech is, and a real caller does not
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
    sizes = {stream: len(laps) * len(data) for stream, data in media.items()}
    return replace(trace, records=records, columns=columns, media_bytes=sizes, folder=folder)
