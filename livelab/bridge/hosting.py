"""Serve an ASGI app on the running loop."""

import contextlib
import socket
from collections.abc import AsyncIterator

import uvicorn
from starlette.types import ASGIApp

from livelab.bridge.frames import MAX_FRAME_BYTES
from livelab.errors import LabError
from livelab.session.watchdog import WORK_GRACE_S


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
        ws="websockets-sansio",
        ws_per_message_deflate=False,  # PCM barely shrinks, and trying costs CPU on every packet
        ws_max_size=4 * MAX_FRAME_BYTES,  # a frame a little too long gets a message, not a close
        timeout_graceful_shutdown=int(WORK_GRACE_S) + 2,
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
