"""The bridge, recording, beside `adk api_server` and bare `run_live()`, at real-time pace.

Each server is a process of its own, and only its CPU counts. Clients send 20 ms packets. All are
measured at the same time, since a machine's speed drifts by more than they differ, and the median
round counts. api_server runs twice: a browser always offers compression, which api_server takes up
and the bridge declines, and other clients may not. Calls per core are taken one server at a time,
without compression, in steps of 15%. The clients and the model's side need a core of their own.
"""

import asyncio
import base64
import contextlib
import itertools
import json
import math
import socket
import statistics
import struct
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from uuid import uuid4

import numpy as np
import psutil
from websockets.asyncio.client import connect

from benchmarks import _paced
from benchmarks.overhead import trial

CALLS = 2
PACKET_MS = 20
BEHIND_S = 0.1  # a server has too many calls once one round trip in twenty takes this long


@dataclass
class Server:
    """A running server, and the round trips that its clients have timed."""

    binary: bool
    deflate: bool
    port: int
    process: psutil.Process
    trips_s: list[float] = field(default_factory=list)

    def cpu_s(self) -> float:
        return float(sum(self.process.cpu_times()[:2]))


def measure(quick: bool = False) -> list[tuple[str, str, str]]:
    """CPU per call, calls per core, and delays."""
    rounds, seconds, growth = (1, 2 * _paced.TURN_S, 2) if quick else (3, 5 * _paced.TURN_S, 1.15)
    with (
        _paced.model() as (folder, env),
        start(folder, env, binary=False, deflate=False) as peer,
        start(folder, env, binary=False, deflate=True) as deflating,
        start(folder, env, binary=True, deflate=True) as bridge,
    ):
        run_bare = partial(trial, env, "call_cpu", folder, seconds, CALLS, PACKET_MS)
        trials = np.array(asyncio.run(shares([peer, deflating, bridge], run_bare, rounds)))
        their_ms, our_ms = (statistics.median(each.trips_s) * 1000 for each in (peer, bridge))
        bare, plain, compressing, ours = np.median(trials, axis=0)
        drop_s = max(asyncio.run(drop(bridge)) for _ in range(5))
        first = round(0.6 / plain)
        most = [asyncio.run(capacity(server, first, growth)) for server in (peer, bridge)]
    added = trials[:, 1:] - trials[:, :1]
    over_plain, over_compressing = np.median(added[:, 2:] / added[:, :2], axis=0)
    their_most, our_most = (calls or f"under {first}" for calls in most)
    return [
        (
            "CPU that the bridge adds to a call, over what api_server adds",
            f"{over_plain:.2f}x "
            f"(of a core: bare {bare:.2%}, api_server {plain:.2%}, bridge {ours:.2%})",
            "",
        ),
        (
            "The same, for a client that offers compression as browsers do",
            f"{over_compressing:.2f}x (api_server {compressing:.2%})",
            "",
        ),
        ("Calls per core", f"{our_most} (api_server {their_most})", "at least api_server's"),
        (
            "Median round trip through the bridge",
            f"{our_ms:.1f} ms (api_server {their_ms:.1f})",
            "",
        ),
        (
            "From a client's drop to the end of its model connection, worst of 5",
            f"{drop_s * 1000:.0f} ms",
            "at most 1 s",
        ),
    ]


@contextlib.contextmanager
def start(folder: Path, env: dict[str, str], *, binary: bool, deflate: bool) -> Iterator[Server]:
    """Runs `livelab serve` if `binary`, and otherwise `adk api_server`."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    ours = ["-m", "livelab", "serve", folder]
    ours += ["--runs-dir", folder.parents[1] / "runs", "--max-calls", 1000]
    theirs = ["-m", "google.adk.cli", "api_server", folder.parent, "--auto_create_session"]
    theirs += ["--no_use_local_storage", "--no-reload", "--log_level", "warning"]
    with _paced.child(*(ours if binary else theirs), "--port", port, env=env) as process:
        while process.poll() is None:
            with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                break
            time.sleep(0.1)
        yield Server(binary, deflate, port, psutil.Process(process.pid))


async def client(server: Server, phase: float, answered: asyncio.Semaphore) -> None:
    """Holds one call until it is cancelled, and releases `answered` after its first turn."""
    packets, session = itertools.cycle(_paced.packets(32 * PACKET_MS)), uuid4().hex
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
            pcm = struct.pack("d", time.monotonic()) + next(packets)[8:]
            await ws.send(frame(b"\x01", _paced.PCM_MIME, pcm))
            if frame_due:
                await ws.send(image)

    url = f"ws://127.0.0.1:{server.port}/{path}"
    offer = "deflate" if server.deflate else None
    async with (
        connect(url, compression=offer, proxy=None, max_queue=None, close_timeout=1) as ws,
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


async def shares(
    servers: list[Server], run_bare: Callable[[], float], rounds: int
) -> list[list[float]]:
    """For each round, the share of a core that a call takes: bare, and then on each server."""
    calls = await asyncio.gather(*(join(server, CALLS) for server in servers))
    trials = []
    for _ in range(rounds):
        began_s, before = time.monotonic(), [(each.cpu_s(), len(each.trips_s)) for each in servers]
        row = [await asyncio.to_thread(run_bare)]
        await asyncio.sleep((began_s - time.monotonic()) % _paced.TURN_S)  # to whole turns
        seconds = time.monotonic() - began_s
        for server, tasks, (cpu_s, trips) in zip(servers, calls, before, strict=True):
            _paced.check_kept_up(len(server.trips_s) - trips, len(tasks), seconds)
            row.append((server.cpu_s() - cpu_s) / seconds / CALLS)
        trials.append(row)
    return trials


async def drop(server: Server) -> float:
    """The seconds for which the model's connection outlasts a client that resets its own."""

    def to_model() -> bool:
        sockets = server.process.net_connections()
        return any(each.raddr and each.laddr.port != server.port for each in sockets)

    url = f"ws://127.0.0.1:{server.port}/ws/user/{uuid4().hex}"
    async with asyncio.timeout(30), connect(url, proxy=None) as ws:
        await ws.send(b"\x01" + _paced.noise(1280))
        while "inlineData" not in await ws.recv():
            pass
        if not to_model():
            raise RuntimeError("The connection to the model cannot be seen.")
        ws.transport.abort()
        began_s = time.monotonic()
        while to_model():  # noqa: ASYNC110 (it is another process's socket)
            await asyncio.sleep(0.002)
        return time.monotonic() - began_s


async def capacity(server: Server, first: int, growth: float) -> int:
    """The most calls, from `first` up in steps, that the server's one loop keeps up with."""
    tasks: list[asyncio.Task[None]] = []
    while True:
        held = len(tasks)
        tasks += await join(server, math.ceil(held * (growth - 1)) or first)
        await asyncio.sleep(_paced.TURN_S)
        if any(task.done() for task in tasks) or np.percentile(server.trips_s, 95) > BEHIND_S:
            return held
