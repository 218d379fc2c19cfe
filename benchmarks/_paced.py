"""The call that the bridge and overhead benchmarks share, and the processes that hold it.

The microphone never stops, the camera sends 40 kB a second, and the agent speaks in 40 ms chunks
for the first half of each turn. The model's side is a stand-in in a process of its own. It starts
each chunk with the first bytes of the packet that prompted it, so a client can time the round trip.
"""

import asyncio
import base64
import contextlib
import itertools
import json
import os
import ssl
import subprocess
import sys
import tempfile
from collections.abc import AsyncIterator, Iterator
from functools import cache
from pathlib import Path

import numpy as np
import trustme
from websockets.asyncio.server import ServerConnection, serve
from websockets.exceptions import ConnectionClosed

TURN_S = 4
CHUNK_S = 0.04
CHUNKS_PER_TURN = 50
REPLY_DELAY_S = 0.01  # so that a chunk wakes its reader apart from the packets going up
PCM_MIME = "audio/pcm;rate=16000"
AGENT = """from google.adk.agents import Agent
root_agent = Agent(name="guide", model="gemini-3.8-live", instruction="Be brief.")
"""


def noise(size: int) -> bytes:
    """So many bytes of quiet PCM."""
    return np.random.default_rng(0).integers(-999, 999, size // 2, dtype=np.int16).tobytes()


def packets(size: int) -> list[bytes]:
    """Packets of PCM that differ, since deflate makes light work of one that repeats."""
    pcm = noise(64 * size)
    return [pcm[at : at + size] for at in range(0, len(pcm), size)]


@cache
def jpeg() -> bytes:
    """A camera frame of about 40 kB."""
    from livelab.media import read_image

    return read_image(np.random.default_rng(0).integers(0, 255, (176, 300, 3), dtype=np.uint8))


async def ticks(packet_ms: int, phase: float) -> AsyncIterator[bool]:
    """Yields as each packet is due, `phase` of a packet late: True if a frame is due too."""
    loop = asyncio.get_running_loop()
    step_s = packet_ms / 1000
    first = loop.time() // step_s + 1 + phase
    for number in itertools.count():
        await asyncio.sleep((first + number) * step_s - loop.time())
        yield number % (1000 // packet_ms) == 0


def check_kept_up(chunks: int, calls: int, seconds: float) -> None:
    """A trial that did less work than the others must not count."""
    expected = calls * seconds / TURN_S * CHUNKS_PER_TURN
    if not 0.85 < chunks / expected < 1.15:
        raise RuntimeError(f"{chunks} chunks came, not {expected:g}. Use a quieter machine.")


@contextlib.contextmanager
def child(*arguments: object, env: dict[str, str] | None = None) -> Iterator[subprocess.Popen[str]]:
    """A Python process, for as long as the block lasts."""
    command = [sys.executable, *map(str, arguments)]
    with (
        tempfile.TemporaryFile("w+") as errors,
        subprocess.Popen(
            command,
            env=env,
            cwd=Path(__file__).parents[1],
            stdout=subprocess.PIPE,
            stderr=errors,
            text=True,
        ) as process,
    ):
        try:
            yield process
        except Exception as error:
            errors.seek(0)
            error.add_note(errors.read()[-2000:])
            raise
        finally:
            process.kill()


def first_line(process: subprocess.Popen[str]) -> str:
    """What a child reports."""
    assert process.stdout
    if not (line := process.stdout.readline()):
        raise RuntimeError(f"{process.args!r} failed.")
    return line


@contextlib.contextmanager
def model() -> Iterator[tuple[Path, dict[str, str]]]:
    """Runs the stand-in. Gives an agent's folder, and an environment that points there."""
    with tempfile.TemporaryDirectory() as name, child("-m", __name__, name) as process:
        folder = Path(name, "agents", "guide")
        folder.mkdir(parents=True)
        (folder / "agent.py").write_text(AGENT)
        port = int(first_line(process))
        yield folder, loopback_only(port) | {"SSL_CERT_FILE": str(Path(name, "ca.pem"))}


def loopback_only(port: int) -> dict[str, str]:
    """This environment, with a dummy key and a loopback address in place of any for Google."""
    own = {k: v for k, v in os.environ.items() if not k.startswith(("GOOGLE_", "GEMINI_"))}
    return own | {
        "GOOGLE_API_KEY": "dummy",
        "GOOGLE_GENAI_USE_ENTERPRISE": "0",
        "GOOGLE_GEMINI_BASE_URL": f"https://127.0.0.1:{port}",
        "no_proxy": "127.0.0.1",
    }


async def _answer(socket: ServerConnection) -> None:
    rests = itertools.cycle(base64.b64encode(pcm)[12:].decode() for pcm in packets(1920))

    async def reply(*contents: object) -> None:
        await asyncio.sleep(REPLY_DELAY_S)
        with contextlib.suppress(ConnectionClosed):
            for content in contents:
                await socket.send(json.dumps({"serverContent": content}).encode())

    with contextlib.suppress(ConnectionClosed):
        await socket.recv()
        await socket.send(b'{"setupComplete": {}}')
        heard_bytes = step = 0
        replies: set[asyncio.Task[None]] = set()
        async for frame in socket:
            packet = json.loads(frame).get("realtime_input", {}).get("audio")
            heard_bytes += len(packet["data"]) * 3 // 4 if packet else 0
            if heard_bytes < 1280:
                continue
            heard_bytes, step = 0, step % round(TURN_S / CHUNK_S) + 1
            contents: list[object] = []
            if step == 1:
                contents.append({"inputTranscription": {"text": "What is there to see here?"}})
            if step <= CHUNKS_PER_TURN:
                stamp = base64.b64encode(base64.urlsafe_b64decode(packet["data"][:12])).decode()
                blob = {"mimeType": "audio/pcm;rate=24000", "data": stamp + next(rests)}
                contents.append({"modelTurn": {"parts": [{"inlineData": blob}]}})
                if step % 12 == 1:
                    contents.append({"outputTranscription": {"text": "Some words "}})
            if step == CHUNKS_PER_TURN:
                contents += [{"generationComplete": True}, {"turnComplete": True}]
            if contents:
                replies.add(task := asyncio.create_task(reply(*contents)))
                task.add_done_callback(replies.discard)


async def _listen(folder: Path) -> None:
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(str(folder / "ca.pem"))
    async with serve(_answer, "127.0.0.1", 0, ssl=tls, compression=None) as server:
        print(next(iter(server.sockets)).getsockname()[1], flush=True)
        await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(_listen(Path(sys.argv[1])))
