"""Serve an ASGI app on the running loop."""

import asyncio
import contextlib
import socket
from collections.abc import AsyncIterator
from typing import Any, cast

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol

from livelab.bridge.frames import MAX_FRAME_BYTES
from livelab.errors import LabError


class _ThriftyTransport:
    """Saves two system calls for each packet that comes in, and one for each that goes out.

    uvicorn pauses reading after each message and resumes as the app takes it, and it writes an
    Event apart from its audio. Both can wait one turn of the loop, by when most are needless.
    """

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self._soon = asyncio.get_running_loop().call_soon
        self._unwritten = bytearray()
        self._pause: asyncio.Handle | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def pause_reading(self) -> None:
        self._pause = self._soon(self._transport.pause_reading)

    def resume_reading(self) -> None:
        if self._pause:
            self._pause.cancel()
        self._transport.resume_reading()

    def write(self, data: bytes) -> None:
        if not self._unwritten:
            self._soon(self._flush)
        self._unwritten += data
        if len(self._unwritten) > 2**16:  # so that a slow client still holds its sender back
            self._flush()

    def close(self) -> None:
        self._flush()
        self._transport.close()

    def _flush(self) -> None:
        data, self._unwritten = self._unwritten, bytearray()
        if not self._transport.is_closing():
            self._transport.write(data)


class _Protocol(WebSocketsSansIOProtocol):
    def connection_made(self, transport: Any) -> None:
        super().connection_made(cast(asyncio.Transport, _ThriftyTransport(transport)))


@contextlib.asynccontextmanager
async def host(app: ASGIApp, host: str = "127.0.0.1", port: int = 0) -> AsyncIterator[int]:
    """Serve `app` with uvicorn for as long as the block lasts, and give the port.

    Signal handlers and logging are left as they are, so this is safe in a kernel.

    Raises:
        LabError: The address is taken, or is not this machine's.
    """
    config = uvicorn.Config(
        app,
        log_config=None,
        access_log=False,
        ws=_Protocol,
        ws_per_message_deflate=False,  # PCM barely shrinks, and trying costs CPU on every packet
        ws_max_size=4 * MAX_FRAME_BYTES,  # a frame a little too long gets a message, not a close
        timeout_graceful_shutdown=5,
    )
    config.load()
    server = uvicorn.Server(config)
    server.lifespan = config.lifespan_class(config)
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise LabError(
            f"Cannot listen on {host} port {port}: {error.strerror}. Choose another port or host."
        ) from None
    with listener:
        # asyncio turns Nagle's delay off only for sockets that it made itself.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        await server.startup([listener])
        try:
            yield listener.getsockname()[1]
        finally:
            await server.shutdown([listener])
