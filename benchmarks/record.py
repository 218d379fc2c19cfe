"""Recording other people's calls: `record()`, the relay, and `scan()`.

The calls are `_paced`'s. Each trial is a fresh process, trials alternate, and the median counts.
"""

import asyncio
import base64
import contextlib
import json
import os
import shutil
import ssl
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import psutil
from websockets.asyncio.client import connect

import livelab as ll
from benchmarks import _paced
from benchmarks._paced import PCM_MIME, REPLY_DELAY_S, TURN_S
from benchmarks.calls import Row, conversation, forget, lengthened, timed
from benchmarks.overhead import trial

PYDANTIC_AI = """
import asyncio
from pydantic_ai import Agent
from pydantic_ai.realtime import RealtimeTurnCompleteEvent
from pydantic_ai.realtime.google import GoogleRealtimeModel

agent = Agent()

@agent.tool_plain
def get_weather() -> str:
    return "Sunny"

async def main():
    async with agent.realtime(GoogleRealtimeModel("gemini-3.8-live")).session() as session:
        await session.send("What is the weather?")
        async for event in session:
            if isinstance(event, RealtimeTurnCompleteEvent):
                break

asyncio.run(main())
"""


def measure(quick: bool = False) -> list[Row]:
    """Every target of recording outside the lab."""
    with _paced.model() as (folder, env):
        return [*runner(folder, env, quick), *relay(folder, env, quick), *scan(quick), framework()]


def runner(folder: Path, env: dict[str, str], quick: bool) -> list[Row]:
    """`record(runner)` beside the bare Runner."""
    rounds, seconds, long_s = (1, TURN_S, 120) if quick else (9, 2 * TURN_S, 900)
    recorded = env | {"BENCHMARK_RECORD": "1"}
    cpu = [
        [trial(own, "call_cpu", folder, seconds, 1, 40) for own in (env, recorded)]
        for _ in range(rounds)
    ]
    bare_mb, ours_mb = (trial(own, "growth_mb", folder, long_s, 0) for own in (env, recorded))
    ratio = statistics.median(ours / bare for bare, ours in cpu)
    return [
        ("CPU of record(runner) at real-time pace, over bare", f"{ratio:.2f}x", "at most 1.2x"),
        (
            f"Memory growth over {long_s // 60} minutes with video, beyond bare ADK's",
            f"{ours_mb - bare_mb:+.1f} MB ({ours_mb:.1f} MB, bare {bare_mb:.1f} MB)",
            "level",
        ),
    ]


def relay(folder: Path, env: dict[str, str], quick: bool) -> list[Row]:
    """The same raw client, straight to the model and as the program of `livelab record`."""
    seconds, rows = TURN_S * (1 if quick else 2), []
    command = ["-m", "livelab", "record", "--runs-dir", folder.parents[1] / "runs", sys.executable]
    for calls in (1, 30):
        results = []
        for prefix in ([], command):
            with _paced.child(*prefix, "-m", __name__, seconds, calls, env=env) as process:
                results.append(json.loads(_paced.first_line(process)))
                process.wait()
        (direct_ms, _), (relayed_ms, share) = results
        rows.append(
            (
                f"The relay with {calls} call(s): added to the median round trip, and its CPU",
                f"{relayed_ms - direct_ms:+.2f} ms (direct {direct_ms:.2f}), {share:.0%} of a core",
                "under 3 ms" if calls == 1 else "under a core",
            )
        )
    return rows


async def round_trips(seconds: int, calls: int) -> tuple[float, float]:
    """The median round trip in ms, and the share of a core that the parent process took."""
    url = os.environ["GOOGLE_GEMINI_BASE_URL"].replace("https", "wss") + "/ws"
    trust = ssl.create_default_context()
    pcm, image, trips_ms = _paced.noise(1280), base64.b64encode(_paced.jpeg()).decode(), []

    async def hold(number: int) -> None:
        async def listen() -> None:
            async for raw in socket:
                if turn := json.loads(raw).get("serverContent", {}).get("modelTurn"):
                    stamp = base64.b64decode(turn["parts"][0]["inlineData"]["data"][:12])[:8]
                    trip_s = (time.perf_counter_ns() - int.from_bytes(stamp)) / 1e9
                    trips_ms.append((trip_s - REPLY_DELAY_S) * 1000)

        await asyncio.sleep(TURN_S * number / calls)
        async with (
            connect(url, ssl=trust, compression=None) as socket,
            asyncio.TaskGroup() as tasks,
        ):
            await socket.send('{"setup": {"model": "models/gemini-3.8-live"}}')
            tasks.create_task(listen())
            async for frame_due in _paced.ticks(40, number / calls):
                data = base64.b64encode(time.perf_counter_ns().to_bytes(8) + pcm[8:]).decode()
                blobs = {"audio": {"data": data, "mime_type": PCM_MIME}}
                if frame_due:
                    blobs["video"] = {"data": image, "mime_type": "image/jpeg"}
                for kind, blob in blobs.items():
                    await socket.send(json.dumps({"realtime_input": {kind: blob}}))

    holding, parent = asyncio.gather(*map(hold, range(calls))), psutil.Process(os.getppid())
    await asyncio.sleep(TURN_S + 0.5)
    trips_ms.clear()
    parent.cpu_percent()
    await asyncio.sleep(seconds)
    share = parent.cpu_percent() / 100
    _paced.check_kept_up(len(trips_ms), calls, seconds)
    holding.cancel()
    with contextlib.suppress(asyncio.CancelledError):
        await holding
    return statistics.median(trips_ms), share


def scan(quick: bool) -> list[Row]:
    """A first scan of calls in room noise that never repeats, and a second of 1,000."""
    trace, count = conversation(), 100 if quick else 1000
    with (
        tempfile.TemporaryDirectory() as name,
        mock.patch("platformdirs.user_cache_path", return_value=Path(name, "cache")),
    ):
        for number in range(3 if quick else 10):
            call = ll.Recording(lengthened(trace, 3, Path(name)))
            shutil.unpack_archive(call.save(Path(name, "call.zip")), f"{name}/long/{number}")
        short = ll.Recording(trace).save(Path(name, "short.zip"), media=False)
        for number in range(count):
            shutil.unpack_archive(short, f"{name}/many/{number}")
        time.sleep(2)  # what has only just changed is not cached
        ll.scan(f"{name}/many", progress=False)
        second = timed(ll.scan, f"{name}/many")
        forget()
        first = timed(ll.scan, f"{name}/long")
        speed = ll.scan(f"{name}/long").duration_s.sum() / first.cpu_s
    return [
        ("A first scan of 3-minute calls, by CPU time", f"{speed:.0f}x real time", "over 500x"),
        (f"A second scan of {count:,} unchanged calls", f"{second.wall_s:.2f} s", "under 2 s"),
    ]


def framework() -> Row:
    """A program of a framework that is not Google's. uv installs it in a throwaway environment."""
    program = ["uv", "run", "-q", "--isolated", "--no-project", f"--python={sys.executable}"]
    program += ["--with=pydantic-ai-slim[google-realtime]", "python", "-c", PYDANTIC_AI]
    with tempfile.TemporaryDirectory() as runs:
        record = [sys.executable, "-m", "livelab", "record", "--runs-dir", runs, "--simulator"]
        record += ["--no-speech", "--call-tool", "get_weather"]
        subprocess.run([*record, *program], env=_paced.loopback_only(9), check=True)
        call = ll.load(runs)
        assert isinstance(call, ll.Recording)
        held = f"{len(call.turns)} turn, {len(call.tools)} tool call, {len(call.findings)} findings"
    return "A pydantic-ai call with a tool, through the relay", held, "1, 1 and 0"


if __name__ == "__main__":
    print(json.dumps(asyncio.run(round_trips(*map(int, sys.argv[1:])))), flush=True)
