"""Serve an ASGI app on the running loop."""

import contextlib
import socket
from collections.abc import AsyncIterator, Callable, Sequence
from typing import Any, cast

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol
from websockets.frames import Frame
from websockets.http11 import Request
from websockets.protocol import State

from livelab.bridge.frames import MAX_FRAME_BYTES
from livelab.errors import LabError
from livelab.session.lifeline import WORK_GRACE_S

DIRECT = "livelab.direct"


class Direct(WebSocketsSansIOProtocol):
    """uvicorn's protocol, with a way around ASGI's queues, which cost two loop turns a packet.

    An app finds it in `scope[DIRECT]`. Whatever it cannot take at once, and in order, goes by ASGI.

    Attributes:
        on_message: If set, it is called with each message as it is read.
    """

    on_message: Callable[[bytes | str], None] | None = None

    def handle_connect(self, event: Request) -> None:
        super().handle_connect(event)
        if self.response.status_code == 101:
            cast(dict[str, Any], self.scope)[DIRECT] = self

    def handle_bytes(self, event: Frame) -> None:
        if self.on_message and event.fin and self.queue.empty():
            self.on_message(bytes(event.data))
        else:
            super().handle_bytes(event)

    def handle_text(self, event: Frame) -> None:
        if self.on_message and event.fin and self.queue.empty() and bytes(event.data).isascii():
            self.on_message(str(event.data, "ascii"))
        else:
            super().handle_text(event)

    def send_now(self, messages: Sequence[bytes | str]) -> bool:
        """Send them in one write, unless the client is behind or gone. Says whether it did."""
        if self.disconnected or self.conn.state is not State.OPEN or not self.writable.is_set():
            return False
        for message in messages:
            if isinstance(message, str):
                self.conn.send_text(message.encode())
            else:
                self.conn.send_binary(message)
        self.transport.write(b"".join(self.conn.data_to_send()))
        return True


@contextlib.asynccontextmanager
async def host(
    app: ASGIApp, host: str = "127.0.0.1", port: int = 0, *, direct: bool = False
) -> AsyncIterator[int]:
    """Serve `app` with uvicorn for as long as the block lasts, and give the port.

    Signal handlers and logging are left as they are, so this is safe in a kernel. `direct` is for
    a bridge with no middleware before it, which would not see the frames.

    Raises:
        LabError: The address is taken, or is not this machine's.
    """
    config = uvicorn.Config(
        app,
        log_config=None,
        access_log=False,
        ws=Direct if direct else WebSocketsSansIOProtocol,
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
