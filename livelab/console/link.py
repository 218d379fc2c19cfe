"""Frames to and from one page: on a WebSocket through Jupyter's proxy, or else on the comm."""

import asyncio
import contextlib
import json
import secrets
from collections.abc import AsyncIterator, Callable
from typing import Any

from fastapi import FastAPI, WebSocket, status
from IPython.core.interactiveshell import InteractiveShell
from ipywebrtc import CameraStream

from livelab.bridge.hosting import host
from livelab.bridge.sockets import Frame, Outbox, read_frames

ATTACH_S = 30
SILENCE_S = 8  # a page on the comm beats once a second
DRAIN_S = 2
CONSTRAINTS = {
    "microphone": {
        "audio": {"echoCancellation": True, "noiseSuppression": True, "channelCount": 1},
        "video": False,
    },
    "camera": {"audio": False, "video": {"width": 640, "height": 480, "frameRate": 15}},
}


class Link:
    """The link to one page, on the lab's loop. Iterating gives its frames until the page is gone.

    Args:
        id: The page's name for this link, as every view of a widget hears its comm.
        post: Sends content and buffers on the widget's comm.
    """

    def __init__(self, id: str, post: Callable[[dict[str, Any], list[bytes]], None]) -> None:
        self.id = id
        self._post: Callable[..., None] = lambda *buffers, **content: post(
            {"id": id, **content}, list(buffers)
        )
        self._secret = secrets.token_hex(32)
        self._inbox: asyncio.Queue[Frame | None] = asyncio.Queue()
        self._outbox = Outbox()
        self._attached = asyncio.Event()
        self._carrier: asyncio.Task[None] | None = None
        self._over_comm = False
        self._silent_s = 0
        self._cell_running = False

    @contextlib.asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        """Listen, tell the page where, and wait for it. Leaves no socket or widget behind."""
        app = FastAPI(openapi_url=None)
        app.websocket("/")(self._carry_socket)
        # They are never displayed: a saved view of one would open its device with the notebook.
        streams = {kind: CameraStream(constraints=value) for kind, value in CONSTRAINTS.items()}
        try:
            async with host(app) as port:
                ids = {kind: stream.model_id for kind, stream in streams.items()}
                self._post(port=port, secret=self._secret, streams=ids)
                self.send("hello")
                try:
                    await asyncio.wait_for(self._attached.wait(), ATTACH_S)
                except TimeoutError:
                    self.hang_up()
                try:
                    yield
                finally:
                    self._outbox.close()
                    if self._carrier:
                        await asyncio.wait([self._carrier], timeout=DRAIN_S)
        finally:
            if self._over_comm or not self._carrier:
                self._post(closed=True)
            for stream in streams.values():
                stream.layout.close()
                stream.close()

    def send(self, type: str, **fields: object) -> None:
        """Queue a JSON frame."""
        self._outbox.put(json.dumps({"type": type, **fields}))

    def send_bytes(self, frame: bytes) -> None:
        """Queue a binary frame."""
        self._outbox.put(frame)

    def hang_up(self) -> None:
        """End the page's frames. What is sent still goes, if the page is there."""
        self._attached.set()
        self._inbox.put_nowait(None)

    def from_comm(self, frame: Frame) -> None:
        """Take a frame from the comm. The first one makes the comm the carrier."""
        if not self._attached.is_set():
            self._attached.set()
            self._over_comm, self._carrier = True, asyncio.create_task(self._carry_comm())
        self._silent_s = 0
        if self._over_comm and frame != "{}":
            self._inbox.put_nowait(frame)

    async def __aiter__(self) -> AsyncIterator[Frame]:
        while (frame := await self._inbox.get()) is not None:
            yield frame

    async def _carry_socket(self, socket: WebSocket) -> None:
        # Other users of this machine can reach the port. The secret lets in one page, once.
        offered = ",".join(socket.scope["subprotocols"]).encode()
        known = secrets.compare_digest(offered, f"livelab,{self._secret}".encode())
        if self._attached.is_set() or not known:
            return await socket.close(status.WS_1008_POLICY_VIOLATION)
        self._attached.set()
        self._carrier = asyncio.current_task()
        await socket.accept("livelab")
        reader = asyncio.create_task(read_frames(socket, self._inbox.put_nowait))
        reader.add_done_callback(lambda _: self.hang_up())
        await self._outbox.write_to(socket)
        await reader
        return None

    async def _carry_comm(self) -> None:
        watchdog = asyncio.create_task(self._notice_silence())
        while (frame := await self._outbox.get()) is not None:
            if isinstance(frame, bytes):
                self._post(frame)
            else:
                self._post(text=frame)
        watchdog.cancel()

    async def _notice_silence(self) -> None:
        """Hang up on a page whose beats stop, unless a running cell is holding them up."""
        events = InteractiveShell.instance().events
        hooks = {
            "pre_execute": lambda: setattr(self, "_cell_running", True),
            "post_execute": lambda: setattr(self, "_cell_running", False),
        }
        for name, hook in hooks.items():
            events.register(name, hook)
        try:
            while self._silent_s < SILENCE_S:
                await asyncio.sleep(1)
                self._silent_s = 0 if self._cell_running else self._silent_s + 1
            self.hang_up()
        finally:
            for name, hook in hooks.items():
                events.unregister(name, hook)
