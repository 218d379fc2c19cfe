"""Real servers on loopback, and a blocking client for them."""

import asyncio
import contextlib
import json
import queue
import re
import subprocess
import sys
import threading
import time

import pytest
from google.adk.agents import Agent
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync import client

from livelab.bridge import create_app
from livelab.bridge.hosting import host

WAIT_S = 30


def agent(**fields):
    return Agent(name="guide", model="gemini-3.8-live", **fields)


@contextlib.contextmanager
def hosted(app):
    """Serves the app from a thread, and gives its URL."""
    ready = queue.Queue()

    async def run():
        stop = asyncio.Event()
        async with host(app) as port:
            ready.put((port, asyncio.get_running_loop(), stop))
            await stop.wait()

    thread = threading.Thread(target=asyncio.run, args=(run(),), daemon=True)
    thread.start()
    port, loop, stop = ready.get(timeout=WAIT_S)
    try:
        yield f"ws://127.0.0.1:{port}"
    finally:
        loop.call_soon_threadsafe(stop.set)
        thread.join()


def bridge(*config, **options):
    return hosted(create_app(agent(), *config, **options))


@contextlib.contextmanager
def command(*arguments, until, env=None):
    """Runs a server's command up to the line that matches `until`, and stops it as a host would."""
    with subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env=env,
    ) as process:
        process.output = ""
        try:
            while not (found := re.search(until, process.output)):
                line = process.stdout.readline()
                assert line, process.output
                process.output += line
            process.url = f"ws://127.0.0.1:{found[1]}"
            yield process
        finally:
            process.terminate()
            process.output += process.communicate(timeout=WAIT_S)[0]


def serve(*arguments, env=None):
    return command(
        "-m", "livelab", "serve", *arguments, "--port", 0, until=r":(\d+)/run_live", env=env
    )


def connect(url, **options):
    return client.connect(url, proxy=None, max_size=None, **options)


def admitted(url, **options):
    """Whether the handshake succeeds."""
    try:
        with connect(url, **options):
            return True
    except InvalidStatus as refusal:
        assert refusal.response.status_code in (401, 403)
        return False


def read(socket, until="turnComplete"):
    """The frames up to the first that has this field, or this `type`."""
    frames = []
    while True:
        frame = socket.recv(WAIT_S)
        frames.append(frame if isinstance(frame, bytes) else json.loads(frame))
        if isinstance(frame, str) and (frames[-1].get(until) or frames[-1].get("type") == until):
            return frames


def ending(socket):
    """The close code and reason, and the messages of the errors before them."""
    errors = []
    with pytest.raises(ConnectionClosed) as closed:
        while True:
            errors.append(read(socket, "error")[-1]["message"])
    return closed.value.rcvd.code, closed.value.rcvd.reason, " ".join(errors)


def logged(caplog, event):
    lines = [json.loads(r.getMessage()) for r in caplog.records if r.name == "livelab.bridge"]
    return [line for line in lines if line["event"] == event]


def eventually(condition):
    deadline = time.monotonic() + WAIT_S
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return value
