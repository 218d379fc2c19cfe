"""The bridge, recording, beside `adk api_server` and bare `run_live()`, at real-time pace.

Each server is a process of its own, and only its CPU counts. Clients send 20 ms packets and offer
no compression, which is api_server's cheaper case. Trials alternate, and the median counts.
For calls per core, the clients and the model's side need a core or two of their own.
"""

import asyncio
import base64
import contextlib
import json
import socket
import statistics
import struct
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from uuid import uuid4

import numpy as np
import psutil
from websockets.asyncio.client import connect

from benchmarks import _paced
from benchmarks.overhead import trial

CALLS = 8
PACKET_MS = 20
BEHIND_S = 0.1  # a server has too many calls once one round trip in twenty takes this long


@dataclass
class Server:
    """A running server, and the round trips that its clients have timed."""

    binary: bool
    port: int
    process: psutil.Process
    trips_s: list[float] = field(default_factory=list)

    def cpu_s(self) -> float:
        return float(sum(self.process.cpu_times()[:2]))


def measure(quick: bool = False) -> list[tuple[str, str, str]]:
    """CPU per call, and calls per core."""
    rounds, seconds = (1, _paced.TURN_S) if quick else (5, 2 * _paced.TURN_S)
    with (
        _paced.model() as (folder, env),
        start(folder, env, binary=False) as peer,
        start(folder, env, binary=True) as bridge,
    ):
        trials = [
            (
                trial(env, "bare_cpu", folder, seconds, CALLS, PACKET_MS),
                *asyncio.run(load(peer, seconds)),
                *asyncio.run(load(bridge, seconds)),
            )
            for _ in range(rounds)
        ]
        bare, theirs, their_ms, ours, our_ms = np.median(trials, axis=0)
        first, step = round(0.4 / theirs), round((0.4 if quick else 0.1) / theirs)
        most = [asyncio.run(capacity(server, first, step)) for server in (peer, bridge)]
    return [
        (
            "CPU that the bridge adds to a call, over what api_server adds",
            f"{(ours - bare) / (theirs - bare):.2f}x "
            f"(of a core: bare {bare:.1%}, api_server {theirs:.1%}, bridge {ours:.1%})",
            "at most 0.5x",
        ),
        ("Calls per core", f"{most[1]} (api_server {most[0]})", "at least api_server's"),
        (
            "Median round trip through the bridge",
            f"{our_ms:.1f} ms (api_server {their_ms:.1f})",
            "",
        ),
    ]


@contextlib.contextmanager
def start(folder: Path, env: dict[str, str], *, binary: bool) -> Iterator[Server]:
    """Runs `livelab serve` if `binary`, and otherwise `adk api_server`."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    ours = ["-c", "from livelab.cli import main; main()", "serve", folder]
    ours += ["--runs-dir", folder.parents[1] / "runs", "--max-calls", 1000]
    theirs = ["-m", "google.adk.cli", "api_server", folder.parent, "--auto_create_session"]
    theirs += ["--no_use_local_storage", "--no-reload", "--log_level", "warning"]
    with _paced.child(*(ours if binary else theirs), "--port", port, env=env) as process:
        while process.poll() is None:
            with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                break
            time.sleep(0.1)
        yield Server(binary, port, psutil.Process(process.pid))


async def client(server: Server, phase: float, answered: asyncio.Semaphore) -> None:
    """Holds one call until it is cancelled, and releases `answered` after its first turn."""
    pcm, session = _paced.noise(32 * PACKET_MS)[8:], uuid4().hex
    path = f"run_live?app_name=guide&user_id=user&session_id={session}"
    if server.binary:
        path = f"ws/user/{session}?audio=binary"

    def frame(kind: bytes, mime: str, data: bytes) -> bytes | str:
        if server.binary:
            return kind + data
        return json.dumps({"blob": {"mimeType": mime, "data": base64.b64encode(data).decode()}})

    image = frame(b"\x02", "image/jpeg", _paced.jpeg())

    async def send() -> None:
        async for frame_due in _paced.ticks(PACKET_MS, phase):
            await ws.send(frame(b"\x01", _paced.PCM_MIME, struct.pack("d", time.monotonic()) + pcm))
            if frame_due:
                await ws.send(image)

    url = f"ws://127.0.0.1:{server.port}/{path}"
    async with (
        connect(url, compression=None, proxy=None, max_queue=None, close_timeout=1) as ws,
        asyncio.TaskGroup() as group,
    ):
        group.create_task(send())
        turns = 0
        async for message in ws:
            if isinstance(message, bytes):
                stamp = message[1:9]
            elif (at := message.find('"data":"')) > 0:
                stamp = base64.urlsafe_b64decode(message[at + 8 : at + 20])[:8]
            else:
                if "turnComplete" in message and (turns := turns + 1) == 1:
                    answered.release()
                continue
            server.trips_s.append(
                time.monotonic() - struct.unpack("d", stamp)[0] - _paced.REPLY_DELAY_S
            )


async def join(server: Server, calls: int) -> list[asyncio.Task[None]]:
    """Starts calls whose turns are spread evenly, and waits for each to be answered."""
    answered, tasks = asyncio.Semaphore(0), []
    for number in range(calls):
        tasks.append(asyncio.create_task(client(server, number / calls, answered)))
        await asyncio.sleep(_paced.TURN_S / calls)
    for _ in tasks:
        await asyncio.wait_for(answered.acquire(), 60)
    server.trips_s.clear()
    return tasks


async def load(server: Server, seconds: int) -> tuple[float, float]:
    """The share of a core that each call takes, and the median round trip in ms."""
    tasks = await join(server, CALLS)
    began = server.cpu_s()
    await asyncio.sleep(seconds)
    _paced.check_kept_up(len(server.trips_s), len(tasks), seconds)
    return (server.cpu_s() - began) / seconds / CALLS, statistics.median(server.trips_s) * 1000


async def capacity(server: Server, first: int, step: int) -> int:
    """The most calls, from `first` up in steps, that the server's one loop keeps up with."""
    tasks: list[asyncio.Task[None]] = []
    while True:
        held = len(tasks)
        tasks += await join(server, step if tasks else first)
        await asyncio.sleep(_paced.TURN_S)
        if any(task.done() for task in tasks) or np.percentile(server.trips_s, 95) > BEHIND_S:
            return held
