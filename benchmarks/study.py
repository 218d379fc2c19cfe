"""A study's speed from cold caches to its table, beside bare ADK's, and how its cost grows."""

import asyncio
import contextlib
import gc
import tempfile
import time
import wave
from pathlib import Path

import numpy as np
import psutil
from google.adk.agents import Agent, LiveRequestQueue
from google.adk.runners import InMemoryRunner
from google.genai import types

import livelab as ll
from benchmarks.calls import Row, forget, timed
from livelab import speech
from livelab.media import MIC_RATE, read_audio
from livelab.session.microphone import PACKET_BYTES
from livelab.speech import hearing

AGENT = Agent(name="guide", model="gemini-3.8-live")
VARIANTS = ll.vary(silence_duration_ms=[300, 500, 800, 1200, 1500])
LINES = (
    ll.conditions(snr_db=[None, 10])
    | ll.conditions(phone=True, loss=0.03, delay_ms=200)
    | ll.conditions(echo_db=-30)
)
CLIP_S = 15


def write_callers(folder: Path, count: int) -> None:
    """Clips of the samples with random pauses, each over its own room noise."""
    random, phrases = np.random.default_rng(0), list(map(read_audio, ll.samples.clips.values()))
    for number in range(count):
        pcm, at = random.normal(0, 30, CLIP_S * MIC_RATE).astype(np.int16), 0
        while at + len(phrase := phrases[random.integers(len(phrases))]) < len(pcm):
            pcm[at : at + len(phrase)] += phrase
            at += len(phrase) + random.integers(MIC_RATE * 3 // 2)
        with wave.open(str(folder / f"{number}.wav"), "wb") as file:
            file.setparams((1, 2, MIC_RATE, 0, "NONE", ""))
            file.writeframes(pcm.tobytes())


def _lab(speech: bool = False) -> ll.Lab:
    return ll.Lab(AGENT, backend=ll.Simulator(speech=speech), runs_dir=None)


def _study(folder: Path, workers: int) -> tuple[str, ll.Comparison]:
    def run() -> None:
        lab.compare(ll.scripts(folder), VARIANTS, conditions=LINES, workers=workers)
        assert lab.comparison and repr(lab.comparison.table)

    forget()
    with _lab() as lab:
        wall_s, cpu_s = timed(run)
    assert lab.comparison and not lab.comparison.sessions["failed"].any()
    call_s = sum(run.duration_s for run in lab.comparison.recordings)
    rate = f"{call_s / wall_s:.0f}x real time ({call_s:,.0f} s of calls in {wall_s:.1f} s)"
    return rate + f"; {call_s / cpu_s:.0f}x by CPU time" * (workers == 1), lab.comparison


def _bare(folder: Path) -> str:
    """ADK alone: the CPU of this thread, since the simulator answers on another."""

    async def call(clip: Path) -> float:
        pcm, queue = read_audio(clip).tobytes() + bytes(4 * MIC_RATE), LiveRequestQueue()
        for at in range(0, len(pcm), PACKET_BYTES):
            packet = pcm[at : at + PACKET_BYTES]
            queue.send_realtime(types.Blob(data=packet, mime_type="audio/pcm;rate=16000"))
        session = await runner.session_service.create_session(app_name="bare", user_id="user")
        events = runner.run_live(user_id="user", session_id=session.id, live_request_queue=queue)
        async with contextlib.aclosing(events):
            spoke = False
            async for event in events:
                spoke = (spoke or bool(event.content)) and not event.interrupted
                if spoke and event.turn_complete:
                    queue.close()
        return len(pcm) / 2 / MIC_RATE

    async def calls() -> float:
        return sum(await asyncio.gather(*map(call, sorted(folder.iterdir())[:10])))

    with _lab() as lab:
        runner = InMemoryRunner(Agent(name="guide", model=lab.model()), app_name="bare")
        asyncio.run(calls())  # so that its imports and its client are not counted
        rates = []
        for _ in range(7):
            began_s = time.thread_time()
            rates.append(asyncio.run(calls()) / (time.thread_time() - began_s))
    return f"{np.median(rates):.0f}x by CPU time ({min(rates):.0f} to {max(rates):.0f})"


def _growth(few: int) -> list[Row]:
    script, cpu_s, grown_kb = ll.Script().type("Hi"), {}, {}
    backend = ll.Simulator(speech=False, replies={"": "Hi"})
    with ll.Lab(AGENT, backend=backend, runs_dir=None) as lab:
        for runs in (10, few, 10 * few):  # the first is to warm up
            gc.collect()
            before = psutil.Process().memory_full_info().uss
            cpu_s[runs] = timed(
                lambda n: lab.compare(script, {"": None}, repeats=n).table, runs
            ).cpu_s
            grown_kb[runs] = (psutil.Process().memory_full_info().uss - before) / 1000 / runs
    ratio = f"{cpu_s[10 * few] / cpu_s[few]:.1f}x ({cpu_s[10 * few]:.1f} s of CPU)"
    return [
        (f"{10 * few:,} short typed calls against {few}", ratio, "about 10x"),
        ("Memory kept for each of those runs", f"{grown_kb[10 * few]:.0f} kB", "level"),
    ]


def _hearing(folder: Path) -> Row:
    def transcribed(variants: dict[str, ll.Variant]) -> int:
        forget()
        lab.compare(ll.Script().play(folder / "0.wav"), variants)
        return len(hearing._heard._slots)

    with _lab(speech=True) as lab:
        one, five = transcribed(ll.vary(silence_duration_ms=800)), transcribed(VARIANTS)
    return "Phrases transcribed for 5 variants, and for 1", f"{five} and {one}", "about the same"


def measure(quick: bool = False) -> list[Row]:
    """Returns rows of what was measured, the result and the target."""
    clips = 3 if quick else 25
    with tempfile.TemporaryDirectory() as name:
        write_callers(folder := Path(name), clips)
        (one, serial), (two, spread) = _study(folder, 1), _study(folder, 2)
        assert spread.sessions.equals(serial.sessions)
        study = f"{clips} clips by {len(LINES)} conditions by {len(VARIANTS)} variants"
        return [
            (f"{study}, one core", one, "at least 100x"),
            ("The same with workers=2", two, "at least 180x"),
            ("Bare ADK, for those clips", _bare(folder), "the limit for one core"),
            *_growth(50 if quick else 500),
            *([_hearing(folder)] if speech.voice_installed() else []),
        ]
