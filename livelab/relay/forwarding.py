"""Passes each request that reaches the relay on to its service, and the answer back."""

import asyncio
import contextlib
import re
import ssl
import urllib.request
from collections.abc import Mapping
from typing import Any

import aiohttp
from aiohttp import WSMsgType, web
from yarl import URL

from livelab.relay.calls import Calls, RelayedCall, Side
from livelab.service import Platform
from livelab.wire import Json, camel_keys, member, parsed

# The path under which the relay serves Vertex AI. genai forgets the environment's project and
# location when it is given a base URL, unless that URL ends like one of Google's.
VERTEX_PATH = "/aiplatform.googleapis.com"

_DROPPED, _NO_CODE, _BAD_GATEWAY = 1006, 1005, 1014
_CLOSE_TIMEOUT_S = 10.0
_FRAMES = (WSMsgType.TEXT, WSMsgType.BINARY)
_OF_ONE_HOP = re.compile(
    r"host|connection|keep-alive|upgrade|transfer-encoding|expect|sec-websocket-.*", re.IGNORECASE
)
# Pings and closes are for the far side to answer, and frames pass as the bytes that they are.
_AS_IT_IS: Json = {"autoping": False, "autoclose": False, "decode_text": False, "max_msg_size": 0}


def google_url(platform: Platform, resource: str) -> str:
    """Where genai goes by itself for a model's name or a request's path."""
    if platform == "gemini-api":
        return "https://generativelanguage.googleapis.com"
    found = re.search(r"projects/[^/]+/locations/([a-z0-9-]+)(/|$)", resource)
    if not found or found[1] == "global":
        return "https://aiplatform.googleapis.com"
    if found[1] in ("us", "eu"):
        return f"https://aiplatform.{found[1]}.rep.googleapis.com"
    return f"https://{found[1]}-aiplatform.googleapis.com"


class Forwarder:
    """Handles the relay's requests.

    Args:
        base_urls: Where a platform's requests go, if not to Google.
        trust: What the certificates there are verified against.
        calls: What records the WebSockets.
    """

    def __init__(self, base_urls: Mapping[Platform, str], trust: ssl.SSLContext, calls: Calls):
        self._base_urls, self._trust, self._calls = base_urls, trust, calls

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        """Forwards one request, and records it if it is a WebSocket."""
        path = request.rel_url.raw_path_qs
        platform: Platform = "vertex" if path.startswith(f"{VERTEX_PATH}/") else "gemini-api"
        path = "/" + path.removeprefix(VERTEX_PATH).lstrip("/")
        client: web.WebSocketResponse[Any] = web.WebSocketResponse(compress=False, **_AS_IT_IS)
        if not client.can_prepare(request).ok:
            return await self._forward_http(request, self._url(platform, path, path))
        await client.prepare(request)
        try:
            await self._forward_call(request, client, platform, path)
        finally:
            if request.transport:  # or aiohttp would add a close frame of its own
                request.transport.close()
        return client

    def _url(self, platform: Platform, resource: str, path: str) -> URL:
        base_url = self._base_urls.get(platform) or google_url(platform, resource)
        return URL(str(URL(base_url)).rstrip("/") + path, encoded=True)

    def _session(self, url: URL) -> aiohttp.ClientSession:
        """A client that adds nothing, follows no redirect, and uses the environment's proxy."""

        async def only_there(request: aiohttp.ClientRequest, send: Any) -> Any:
            if request.url.origin() != url.origin():
                raise aiohttp.ClientError
            return await send(request)

        direct = url.host == "127.0.0.1" or urllib.request.proxy_bypass(url.host or "")
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=self._trust),
            proxy=None if direct else urllib.request.getproxies().get(url.scheme),
            timeout=aiohttp.ClientTimeout(connect=30),
            skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
            auto_decompress=False,
            middlewares=[only_there],
        )

    async def _forward_http(self, request: web.BaseRequest, url: URL) -> web.StreamResponse:
        response = web.StreamResponse()
        headers, body = _end_to_end(request.headers), request.content
        try:
            async with (
                self._session(url) as session,
                session.request(
                    request.method,
                    url,
                    headers=headers,
                    data=body if request.body_exists else None,
                    allow_redirects=False,
                ) as answer,
            ):
                response.set_status(answer.status, answer.reason)
                response.headers.extend(_end_to_end(answer.headers))
                await response.prepare(request)
                async for chunk in answer.content.iter_any():
                    await response.write(chunk)
        except (aiohttp.ClientError, OSError) as error:
            if not response.prepared:
                return web.Response(status=502, text=_unreachable(url, error))
            if request.transport:  # so that half an answer cannot pass for a whole one
                request.transport.close()
        return response

    async def _forward_call(
        self, request: web.BaseRequest, client: Any, platform: Platform, path: str
    ) -> None:
        # The setup is read first, since it names the call and, on Vertex AI, the region to go to.
        while (first := await client.receive()).type is WSMsgType.PING:
            await client.pong(first.data)
        if first.type not in _FRAMES:
            await client.close()
            return
        setup = member(camel_keys(parsed(first.data)), "setup", dict)
        url = self._url(platform, member(setup, "model", str), path)
        call = self._calls.call_for(setup, platform)
        number = call.opened({**request.headers, **request.query})
        call.passed(number, "client", first.data)
        headers = [*_end_to_end(request.headers), *call.route.headers.items()]
        async with self._session(url) as session:
            try:
                server = await session.ws_connect(url, headers=headers, **_AS_IT_IS)
                await server.send_frame(first.data, first.type)
            except (aiohttp.ClientError, OSError) as error:
                reason = _unreachable(url, error)
                call.closed(number, _BAD_GATEWAY, reason, "server")
                await client.close(code=_BAD_GATEWAY, message=reason.encode()[:123])
                return
            await _pass_both_ways(client, server, call, number)


async def _pass_both_ways(client: Any, server: Any, call: RelayedCall, number: int) -> None:
    async def pass_on(source: Any, target: Any, sender: Side) -> bool:
        """Runs until this side closes, and says whether it did so with a close frame."""
        while True:
            kind, data, reason = await source.receive()
            if kind is WSMsgType.CLOSE:
                call.closed(number, data or _NO_CODE, reason or "", sender)
                data = data.to_bytes(2) + (reason or "").encode() if data else b""
            elif kind in _FRAMES:
                call.passed(number, sender, data)
            elif kind not in (WSMsgType.PING, WSMsgType.PONG):
                call.closed(number, _DROPPED, "", "client" if sender == "client" else None)
                return False
            with contextlib.suppress(ConnectionError):  # the other direction will hear of it
                await target.send_frame(data, kind)
            if kind is WSMsgType.CLOSE:
                return True

    tasks = [
        asyncio.create_task(pass_on(client, server, "client")),
        asyncio.create_task(pass_on(server, client, "server")),
    ]
    try:
        if await next(asyncio.as_completed(tasks)):  # the other side's close is still to come
            await asyncio.wait(tasks, timeout=_CLOSE_TIMEOUT_S)
    finally:
        for task in tasks:
            task.cancel()


def _end_to_end(headers: Mapping[str, str]) -> list[tuple[str, str]]:
    return [(name, value) for name, value in headers.items() if not _OF_ONE_HOP.fullmatch(name)]


def _unreachable(url: URL, error: Exception) -> str:
    """Never quotes the error, whose text may hold the URL, and so a key."""
    why = f"HTTP {error.status}" if isinstance(error, aiohttp.ClientResponseError) else None
    return f"livelab's relay could not connect to {url.host}: {why or type(error).__name__}"
