"""Carries frames to and from a WebSocket, for the bridge and the console."""

import asyncio
import contextlib
from collections.abc import Callable

from fastapi import WebSocket, WebSocketDisconnect, status

type Frame = bytes | str


async def read_frames(socket: WebSocket, take: Callable[[Frame], None]) -> int:
    """Hands each frame to `take` until the socket closes, and gives the close code."""
    while (message := await socket.receive())["type"] == "websocket.receive":
        data = message.get("bytes")
        take((message.get("text") or "") if data is None else data)
    return int(message.get("code", status.WS_1005_NO_STATUS_RCVD))


class Outbox:
    """Frames that wait for a socket, so that a call never waits for a slow client.

    Attributes:
        size: How many bytes or characters are waiting.
    """

    def __init__(self) -> None:
        self.size = 0
        self._frames: asyncio.Queue[Frame | None] = asyncio.Queue()
        self._close = (status.WS_1000_NORMAL_CLOSURE, "")

    def put(self, frame: Frame) -> None:
        """Queues a frame."""
        self.size += len(frame)
        self._frames.put_nowait(frame)

    def clear(self) -> None:
        """Drops the frames that wait."""
        while not self._frames.empty():
            self._frames.get_nowait()
        self.size = 0

    def close(self, code: int = status.WS_1000_NORMAL_CLOSURE, reason: str = "") -> None:
        """Has the socket closed once the frames that wait have gone."""
        self._close = code, reason
        self._frames.put_nowait(None)

    async def get(self) -> Frame | None:
        """The next frame, or None after the last."""
        frame = await self._frames.get()
        self.size -= len(frame or "")
        return frame

    async def write_to(self, socket: WebSocket) -> None:
        """Sends every frame and then the close, unless the client leaves first."""
        # Servers raise RuntimeError for a send on a socket that they have closed themselves.
        with contextlib.suppress(WebSocketDisconnect, RuntimeError):
            while (frame := await self.get()) is not None:
                kind = "bytes" if isinstance(frame, bytes) else "text"
                await socket.send({"type": "websocket.send", kind: frame})
            await socket.close(*self._close)
