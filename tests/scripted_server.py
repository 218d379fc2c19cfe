"""A loopback TLS server that plays the service's part for the Gemini backend.

    async def play(peer):                      # called for each connection, after its setup frame
        await peer.send({"setupComplete": {}})
        await peer.until("text")               # a client frame that contains this
        await peer.send(audio(b"..."), said("Hello"), TURN_COMPLETE)

    with scripted_server(play) as server:      # points the environment at it; or vertex=True
        ll.Lab(agent).run(script)

The connection stays open after `play` returns. `peer.ws` is the socket, `peer.setup` the setup,
`peer.number` counts connections from 0, and `server.peers` lists them.
"""

import asyncio
import base64
import contextlib
import json
import ssl
import threading
from types import SimpleNamespace

import pytest
import trustme
from websockets.asyncio.server import serve
from websockets.exceptions import ConnectionClosed

SETUP_COMPLETE = {"setupComplete": {}}
TURN_COMPLETE = {"serverContent": {"turnComplete": True}}


def audio(pcm):
    blob = {"mimeType": "audio/pcm;rate=24000", "data": base64.b64encode(pcm).decode()}
    return {"serverContent": {"modelTurn": {"parts": [{"inlineData": blob}]}}}


def said(text):
    return {"serverContent": {"outputTranscription": {"text": text}}}


def handle(value):
    return {"sessionResumptionUpdate": {"newHandle": value, "resumable": True}}


class Peer:
    def __init__(self, ws, number):
        self.ws, self.number, self.setup = ws, number, None
        self.frames = []
        self.closed = threading.Event()

    async def send(self, *frames):
        for frame in frames:
            await self.ws.send(json.dumps(frame).encode())

    async def until(self, needle):
        while True:
            raw = await self.ws.recv()
            self.frames.append(json.loads(raw))
            if needle and f'"{needle}"' in raw:
                return self.frames[-1]


async def answer_text(peer):
    """Answers every typed turn with 0.2 s of sound and the word "Hello"."""
    await peer.send(SETUP_COMPLETE)
    while True:
        await peer.until("text")
        await peer.send(said("Hello"), audio(b"\x00\x10\x00\xf0" * 2400), TURN_COMPLETE)


@contextlib.contextmanager
def scripted_server(play=answer_text, vertex=False):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    server, loop = SimpleNamespace(peers=[]), asyncio.new_event_loop()

    async def connection(ws):
        peer = Peer(ws, len(server.peers))
        server.peers.append(peer)
        playing = None
        try:
            with contextlib.suppress(ConnectionClosed):
                peer.setup = (await peer.until("setup"))["setup"]
                playing = asyncio.ensure_future(play(peer))
                closing = asyncio.ensure_future(ws.wait_closed())
                await asyncio.wait([playing, closing], return_when=asyncio.FIRST_COMPLETED)
                if playing.done():
                    playing.result()
                await peer.until(None)
        finally:
            if playing:
                playing.cancel()
            peer.closed.set()

    async def start():
        options = {"compression": None, "max_size": None, "max_queue": None, "close_timeout": 1}
        return await serve(connection, "127.0.0.1", 0, ssl=tls, **options)

    async def stop():
        for peer in server.peers:
            peer.ws.transport.abort()
        listener.close()
        await listener.wait_closed()

    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    listener = asyncio.run_coroutine_threadsafe(start(), loop).result()
    server.url = f"https://127.0.0.1:{listener.sockets[0].getsockname()[1]}"
    try:
        with authority.cert_pem.tempfile() as pem, pytest.MonkeyPatch.context() as patch:
            patch.setenv("SSL_CERT_FILE", pem)
            patch.setenv("GOOGLE_GEMINI_BASE_URL", server.url)
            patch.setenv("GOOGLE_VERTEX_BASE_URL", server.url)
            patch.setenv("GOOGLE_GENAI_USE_ENTERPRISE", "1" if vertex else "0")
            yield server
    finally:
        asyncio.run_coroutine_threadsafe(stop(), loop).result(10)
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
