"""What recording adds to a bare `run_live()`: CPU at real-time pace, and memory over a long call.

Each trial is a fresh process, and the model's side is another. Trials alternate, and the median
counts. For memory, the loop's clock skips the waits, so that the camera's cap passes every frame.
"""

import asyncio
import contextlib
import gc
import os
import runpy
import sys
import time
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from google.adk.agents import LiveRequestQueue, RunConfig
from google.adk.events import Event
from google.adk.runners import Runner
from google.genai import types

from benchmarks import _paced
from benchmarks._paced import CHUNKS_PER_TURN, PCM_MIME, TURN_S
from livelab.agents.sessions import InMemory

Send = Callable[[bytes], None]
Listener = Callable[[Event], None]


def measure(quick: bool = False) -> list[tuple[str, str, str]]:
    """A recorded call beside a bare one."""
    rounds, seconds, long_s = (1, TURN_S, 120) if quick else (9, 2 * TURN_S, 900)
    with _paced.model() as (folder, env):
        cpu = [
            (
                trial(env, "call_cpu", folder, seconds, 1, 40),
                trial(env, "call_cpu", folder, seconds, 1, 40, 1),
                trial(env, "session_cpu", folder, seconds),
            )
            for _ in range(rounds)
        ]
        bare_mb, ours_mb = (trial(env, "growth_mb", folder, long_s, ours) for ours in (0, 1))
    bare, fed, session = np.transpose(cpu)

    def over_bare(ours: Any) -> str:
        ratios = ours / bare
        shares = f"{np.median(ours):.1%} of a core, bare {np.median(bare):.1%}"
        return f"{np.median(ratios):.2f}x ({ratios.min():.2f} to {ratios.max():.2f}; {shares})"

    return [
        ("CPU of a lab's call that is fed as the bare one is", over_bare(fed), "at most 1.2x"),
        ("CPU of a Session that is fed from another thread", over_bare(session), "at most 1.2x"),
        (
            f"Memory growth over a {long_s // 60}-minute call with video, beyond bare ADK's",
            f"{ours_mb - bare_mb:+.1f} MB ({ours_mb:.1f} MB, bare {bare_mb:.1f} MB)",
            "at most 10 MB",
        ),
    ]


def trial(env: dict[str, str], name: str, folder: Path, *numbers: int) -> float:
    """The result of one of this module's functions, run in a fresh process."""
    with _paced.child("-m", "benchmarks.overhead", name, folder, *numbers, env=env) as process:
        return float(_paced.first_line(process))


@contextlib.asynccontextmanager
async def bare_call(folder: Path, listener: Listener) -> AsyncIterator[tuple[Send, Send]]:
    """Gives the ways to send audio and video into a plain `run_live()`."""
    agent = runpy.run_path(str(folder / "agent.py"))["root_agent"]
    sessions = InMemory()  # as a Lab has
    runner = Runner(
        app_name="guide", agent=agent, session_service=sessions, auto_create_session=True
    )
    if os.environ.get("BENCHMARK_RECORD"):  # for the topic `record`
        from livelab import record

        runner = record(runner, runs_dir=folder.parents[1] / "runs")
    queue = LiveRequestQueue()

    async def drain() -> None:
        async for event in runner.run_live(
            user_id="user", session_id="1", live_request_queue=queue, run_config=RunConfig()
        ):
            listener(event)

    task = asyncio.create_task(drain())
    yield (
        lambda pcm: queue.send_realtime(types.Blob(data=pcm, mime_type=PCM_MIME)),
        lambda image: queue.send_realtime(types.Blob(data=image, mime_type="image/jpeg")),
    )
    queue.close()
    await task


@contextlib.asynccontextmanager
async def recorded_call(folder: Path, listener: Listener) -> AsyncIterator[tuple[Send, Send]]:
    """The same, into a Session that records."""
    from livelab.session import Call, CallOptions, LabOptions, Runners, Session
    from livelab.variants import as_variant

    runners = Runners(folder, LabOptions(runs_dir=folder.parents[1] / "runs"))
    await asyncio.to_thread(runners.prepare)
    call = Call(runners, as_variant(RunConfig()), CallOptions(max_seconds=3600))
    session = Session(call)
    call.listeners.append(listener)
    yield call.uplink.send_pcm, call.uplink.camera.send_live
    await call.stop()
    trace = session.recording.trace
    received, yielded = (len(trace.packets("speaker", hop)) for hop in ("received", "yielded"))
    if trace.error or len(trace.packets("camera", "dropped")) or received != yielded:
        raise RuntimeError(f"The call failed or lost media: {trace.error}")


async def call_cpu(
    folder: Path, seconds: int, calls: int, packet_ms: int, recorded: int = 0
) -> float:
    """The share of a core that each call takes, when it is fed packets on its own loop."""
    pcm, image, answered = _paced.noise(32 * packet_ms), _paced.jpeg(), asyncio.Semaphore(0)
    chunks = [0] * calls

    async def hold(number: int) -> None:
        def count(event: Event) -> None:
            chunks[number] += event.content is not None
            if event.turn_complete and chunks[number] == CHUNKS_PER_TURN:
                answered.release()

        await asyncio.sleep(TURN_S * number / calls)
        async with (recorded_call if recorded else bare_call)(folder, count) as (
            send_pcm,
            send_frame,
        ):
            async for frame_due in _paced.ticks(packet_ms, number / calls):
                send_pcm(pcm)
                if frame_due:
                    send_frame(image)

    tasks = [asyncio.create_task(hold(number)) for number in range(calls)]
    for _ in tasks:
        await asyncio.wait_for(answered.acquire(), 60)
    began, before = time.process_time(), sum(chunks)
    await asyncio.sleep(seconds)
    _paced.check_kept_up(sum(chunks) - before, calls, seconds)
    return (time.process_time() - began) / seconds / calls


def session_cpu(folder: Path, seconds: int) -> float:
    """The share of a core that a Session takes, driven as from a notebook."""
    import livelab as ll

    image = _paced.jpeg()
    pcm = np.frombuffer(_paced.noise(32_000 * (seconds + 30)), np.int16)
    with ll.Lab(folder, runs_dir=folder.parents[1] / "runs").open(RunConfig()) as session:
        session.send_audio(pcm, rate=16_000)
        session.send_image(image)
        next(event for event in session.events(timeout=60) if event.turn_complete)
        began = time.process_time()
        for _ in range(seconds):
            session.send_image(image)
            time.sleep(1)
        share = (time.process_time() - began) / seconds
        chunks = len(session.recording.trace.packets("speaker", "yielded"))
    _paced.check_kept_up(chunks - CHUNKS_PER_TURN, 1, seconds)
    return share


class SkippingLoop(asyncio.SelectorEventLoop):
    """A loop whose clock can be put forward."""

    skipped_s = 0.0

    def time(self) -> float:
        return super().time() + self.skipped_s


async def growth_mb(folder: Path, seconds: int, recorded: int) -> float:
    """How much resident memory grows, from the end of the first turn to the end of the last."""
    loop = asyncio.get_running_loop()
    assert isinstance(loop, SkippingLoop)
    pcm, image, answered = _paced.noise(1280), _paced.jpeg(), asyncio.Semaphore(0)
    resident = []

    def listen(event: Event) -> None:
        if event.turn_complete:
            answered.release()

    async with (recorded_call if recorded else bare_call)(folder, listen) as (send_pcm, send_frame):
        for turn in range(seconds // TURN_S + 1):
            for packet in range(25 * TURN_S):
                send_pcm(pcm[:-2] + packet.to_bytes(2))  # new bytes, or keeping them would be free
                if packet % 25 == 0:
                    send_frame(image + b"\0")
                loop.skipped_s += 0.04
                await asyncio.sleep(0)
            await asyncio.wait_for(answered.acquire(), 60)
            if turn in (0, seconds // TURN_S):
                gc.collect()
                resident.append(psutil.Process().memory_info().rss)
    return float(resident[1] - resident[0]) / 1e6


if __name__ == "__main__":
    trials: dict[str, Any] = {f.__name__: f for f in (call_cpu, session_cpu, growth_mb)}
    result = trials[sys.argv[1]](Path(sys.argv[2]), *map(int, sys.argv[3:]))
    if asyncio.iscoroutine(result):
        loop = SkippingLoop() if sys.argv[1] == "growth_mb" else asyncio.new_event_loop()
        result = loop.run_until_complete(result)
    print(result, flush=True)
