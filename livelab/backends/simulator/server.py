"""The socket shell: loopback TLS and WebSocket framing around each `LiveProtocol`."""

import asyncio
import json
import logging
import math
import secrets
import ssl
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from functools import partial
from typing import Any, Protocol, cast

from websockets.frames import Frame, Opcode
from websockets.http11 import Request
from websockets.protocol import State
from websockets.server import ServerProtocol

from livelab.backends.backend import Route
from livelab.backends.simulator.connection import LiveProtocol
from livelab.backends.simulator.context import CallState
from livelab.backends.simulator.faults import DROPPED, Hangup, refusal
from livelab.backends.simulator.generate_content import Post, error_response, read_post, respond
from livelab.backends.simulator.timeline import Offload
from livelab.clock import Pace
from livelab.wire import Json

CALL_HEADER = "x-livelab-call"

_LARGEST_FRAME_BYTES = 32 << 20
_CLOSE_TIMEOUT_S = 5.0
_UNEXPECTED = "The simulator was not expecting this call."
# Outside the logging tree: at DEBUG, websockets prints the handshake, and with it a client's key.
_UNLOGGED = logging.Logger(__name__, logging.CRITICAL)


class Peer(Protocol):
    """The service's side of one connection, with no I/O. The simulator's tells how it is driven."""

    outbox: list[Json]
    hangup: Hangup | None

    @property
    def due_s(self) -> float: ...
    def receive(self, data: bytes, now_s: float) -> None: ...
    def advance(self, now_s: float) -> None: ...


class LoopbackRoute(Route, ABC):
    """One call that the listener expects, and what a virtual clock must know of its connection.

    Attributes:
        socket: The call's newest connection.
        jobs: How many of its jobs of hearing, speaking or replying are running in threads.
    """

    def __init__(self, routes: dict[str, LoopbackRoute]) -> None:
        self.socket: _Socket | None = None
        self.jobs = 0
        self._id, self._routes = secrets.token_hex(8), routes
        self.headers = {CALL_HEADER: self._id}
        routes[self._id] = self

    @abstractmethod
    def peer(self, path: str, offload: Offload) -> Peer:
        """What answers a new connection of this call."""

    def respond(self, post: Post) -> bytes:
        """The response to an HTTP request of this call. It runs in a thread."""
        return error_response("Only the simulator answers generateContent.", 404)

    @property
    def computing(self) -> bool:
        return self.jobs > 0

    def pace(self, frames_sent: int, frames_received: int) -> Pace:
        landed = self.socket and self.socket.has_passed(frames_sent, frames_received)
        return Pace.JUMP if landed else Pace.FLIGHT

    def release(self) -> None:
        """Forgets the call. Later connections to it are refused."""
        self._routes.pop(self._id, None)


class SimulatorRoute(LoopbackRoute):
    """A call that the simulator answers."""

    def __init__(self, state: CallState, routes: dict[str, LoopbackRoute]) -> None:
        super().__init__(routes)
        self.state = state

    def peer(self, path: str, offload: Offload) -> Peer:
        return LiveProtocol(self.state, path, offload)

    def respond(self, post: Post) -> bytes:
        return respond(self.state, post, in_call=CALL_HEADER in post.headers)


class Server:
    """A listening simulator. `listen` makes one.

    Attributes:
        base_url: Where a client should connect.
        ca_pem: The certificate of the throwaway authority that signed the server's.
        ssl_context: A client context that trusts only that authority.
        routes: The calls that it expects, by the value of their `CALL_HEADER`.
    """

    base_url: str
    _listener: asyncio.Server

    def __init__(self, ca_pem: bytes, default: CallState | None) -> None:
        self.ca_pem = ca_pem
        self.ssl_context = ssl.create_default_context(cadata=ca_pem.decode())
        self._default = default
        self.routes: dict[str, LoopbackRoute] = {}
        self._transports: set[asyncio.Transport] = set()

    def route(self, state: CallState) -> SimulatorRoute:
        """Expects one call. Safe from any thread."""
        return SimulatorRoute(state, self.routes)

    def stranger(self) -> SimulatorRoute:
        """Expects a call like those that name none. They share only what resumption needs."""
        if (shared := self._default) is None:
            raise Hangup(1008, _UNEXPECTED)
        state = CallState(shared.simulator, contexts=shared.contexts, random=shared.random)
        return self.route(state)

    async def close(self) -> None:
        """Stops listening, and drops every connection."""
        self._listener.close()
        for transport in tuple(self._transports):
            transport.abort()
        while self._transports:  # noqa: ASYNC110 - an abort takes a turn or two of the loop
            await asyncio.sleep(0)

    def _route_for(self, path: str, headers: Mapping[str, str]) -> LoopbackRoute:
        if not ({"x-goog-api-key", "authorization"} & {*headers} or "key=" in path):
            raise refusal("no_key")
        if route := self.routes.get(headers.get(CALL_HEADER, "")):
            return route
        if CALL_HEADER in headers:
            raise Hangup(1008, _UNEXPECTED)
        stranger = self.stranger()
        stranger.release()  # It lasts for this one connection, which so meets the faults afresh.
        return stranger


async def listen(port: int = 0, default: CallState | None = None) -> Server:
    """Serves the Live API's protocol on 127.0.0.1, on the running loop.

    Args:
        port: The port, or 0 for any that is free.
        default: What serves a client that names no call. With None such a client is refused.
    """
    import trustme

    authority = trustme.CA()
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1", "localhost").configure_cert(context)
    context.num_tickets = 0  # a ticket can stall a client that reads and writes on two threads
    server = Server(authority.cert_pem.bytes(), default)
    server._listener = await asyncio.get_running_loop().create_server(
        lambda: _Socket(server), "127.0.0.1", port, ssl=context
    )
    server.base_url = f"https://127.0.0.1:{server._listener.sockets[0].getsockname()[1]}"
    return server


class _Socket(asyncio.Protocol):
    """Handles each frame in the callback that reads it, so that none is ever in between."""

    def __init__(self, server: Server) -> None:
        self._server = server
        self._loop = asyncio.get_running_loop()
        self._websocket = ServerProtocol(max_size=_LARGEST_FRAME_BYTES, logger=_UNLOGGED)
        self._connection: Peer | None = None
        self._route: LoopbackRoute | None = None
        self._fragments: list[bytes] = []
        self._posted = b""  # as much as has come of an HTTP request that is not for a WebSocket
        self._timer: asyncio.TimerHandle | None = None
        self._timer_s = math.inf
        self._frames_read = self._frames_written = 0

    def has_passed(self, read: int, written: int) -> bool:
        """Whether it is open, and has read and written just so many frames."""
        counts = self._frames_read, self._frames_written
        return self._connection is not None and counts == (read, written)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._server._transports.add(self._transport)

    def connection_lost(self, exc: Exception | None) -> None:
        self._server._transports.discard(self._transport)
        self._leave()

    def data_received(self, data: bytes) -> None:
        if self._posted or (self._websocket.state is State.CONNECTING and data[:5] == b"POST "):
            self._posted += data
            self._answer_post()
            return
        self._websocket.receive_data(data)
        for event in self._websocket.events_received():
            if isinstance(event, Request):
                self._accept(event)
            elif isinstance(event, Frame) and event.opcode <= Opcode.BINARY:
                self._fragments.append(bytes(event.data))
                if event.fin:
                    self._receive(b"".join(self._fragments))
                    self._fragments.clear()
        self._flush()

    def _answer_post(self) -> None:
        def send(response: bytes) -> None:
            self._transport.write(response)
            self._transport.close()

        if len(self._posted) > _LARGEST_FRAME_BYTES:
            send(error_response("The request is larger than the simulator's limit of 32 MiB."))
        elif post := read_post(self._posted):
            self._transport.pause_reading()
            try:
                self._route = self._server._route_for(post.path, post.headers)
            except Hangup as hangup:
                send(error_response(hangup.reason))
                return
            job = self._offload(partial(self._route.respond, post))
            job.add_done_callback(lambda done: send(done.result()))

    def _accept(self, request: Request) -> None:
        self._websocket.send_response(self._websocket.accept(request))
        if self._websocket.state is not State.OPEN:
            return
        try:
            headers = {name.lower(): value for name, value in request.headers.raw_items()}
            route = self._route = self._server._route_for(request.path, headers)
        except Hangup as hangup:
            self._hang_up(hangup)
            return
        route.socket = self
        self._connection = route.peer(request.path, self._offload)

    def _receive(self, data: bytes) -> None:
        if self._connection:
            self._connection.receive(data, self._loop.time())
        self._frames_read += 1

    def _offload(self, work: Callable[[], Any]) -> Future[Any]:
        # The result is set on the loop, so that the core never sees it change under it.
        result: Future[Any] = Future()
        route = cast(LoopbackRoute, self._route)

        def finished(job: asyncio.Future[Any]) -> None:
            route.jobs -= 1
            if error := job.exception():
                result.set_exception(error)
            else:
                result.set_result(job.result())
            self._advance()

        self._loop.run_in_executor(None, work).add_done_callback(finished)
        route.jobs += 1
        return result

    def _advance(self, due_s: float = -math.inf) -> None:
        if self._connection:
            self._connection.advance(max(due_s, self._loop.time()))  # timers may fire a tick early
            self._flush()

    def _flush(self) -> None:
        connection, websocket = self._connection, self._websocket
        if connection and websocket.state is not State.OPEN:
            self._leave()
        elif connection:
            for frame in connection.outbox:
                websocket.send_binary(json.dumps(frame, separators=(",", ":")).encode())
            self._frames_written += len(connection.outbox)
            connection.outbox.clear()
            if connection.hangup:
                self._hang_up(connection.hangup)
            elif connection.due_s != self._timer_s:
                self._set_timer(connection.due_s, self._advance, connection.due_s)
        self._write()

    def _write(self) -> None:
        if (pieces := self._websocket.data_to_send()) and not self._transport.is_closing():
            self._transport.write(b"".join(pieces))
            if not pieces[-1]:  # websockets' sign for the end of the stream
                self._transport.close()

    def _hang_up(self, hangup: Hangup) -> None:
        self._leave()
        if hangup.code == DROPPED:
            self._write()
            self._transport.close()
        else:
            self._websocket.send_close(hangup.code, hangup.reason)
            self._set_timer(self._loop.time() + _CLOSE_TIMEOUT_S, self._transport.abort)

    def _leave(self) -> None:
        self._connection = None
        self._set_timer(math.inf, self._advance)

    def _set_timer(self, time_s: float, callback: Callable[..., None], *args: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer_s = time_s
        self._timer = self._loop.call_at(time_s, callback, *args) if time_s < math.inf else None
