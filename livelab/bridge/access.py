"""Who may connect."""

import hmac
import ipaddress
import logging
import re
from collections.abc import Collection
from dataclasses import dataclass, field

from fastapi import APIRouter, FastAPI, WebSocket, params
from starlette.routing import Router
from starlette.types import Receive, Scope, Send

from livelab.bridge.connection import log

WS_PATH = "/ws/{user_id}/{session_id}"


@dataclass(frozen=True)
class Access:
    """The checks made at the handshake."""

    router: APIRouter
    token: str | None = field(repr=False)
    origins: Collection[str]
    hosts: Collection[str]

    def refusal(self, websocket: WebSocket) -> str | None:
        """Why a client is refused, if it is."""
        host = websocket.headers.get("host", "").lower()
        name = re.sub(r":\d+$", "", host).strip("[]")
        address = (websocket.scope.get("server") or ["localhost"])[0]
        # A Unix socket or a test client has no IP address, and is as local as loopback.
        local = is_loopback(address) or not re.fullmatch(r"[\d.]+|.*:.*", address)
        # A page can point its own name at 127.0.0.1, and then its Origin matches its Host.
        known = is_loopback(name) or name == address or name in self.hosts or "*" in self.hosts
        if (local or self.hosts) and not known:
            return f"Host {name[:100]!r} is foreign. Use --allow-host or allowed_hosts=."
        origin = websocket.headers.get("origin")
        own = (None, f"http://{host}", f"https://{host}")
        if origin not in own and origin not in self.origins and "*" not in self.origins:
            return f"Origin {origin!r:.100} is foreign. Use --allow-origin or allowed_origins=."
        if self.token is None:
            # Inside the user's app, or behind their dependencies, it is they who decide.
            guarded = websocket.scope["router"] is not self.router or self.router.dependencies
            return None if local or guarded else "Only loopback is served without a token. Set one."
        offers = (
            websocket.headers.get("authorization", "").removeprefix("Bearer "),
            websocket.query_params.get("token", ""),  # browsers cannot set a header
        )
        if not any(hmac.compare_digest(offer.encode(), self.token.encode()) for offer in offers):
            return "The token is missing or wrong. Send `Authorization: Bearer ...` or ?token=."
        return None


def is_loopback(name: str) -> bool:
    """Whether a host name or address can only mean this machine."""
    try:
        return ipaddress.ip_address(name.removeprefix("::ffff:")).is_loopback
    except ValueError:
        return name == "localhost"


def hide_tokens() -> None:
    """Keep tokens out of uvicorn's log, which has each query string, and at DEBUG each header."""
    for name in ("uvicorn.error", "uvicorn.access"):
        logging.getLogger(name).addFilter(_redact)


def _redact(record: logging.LogRecord) -> bool:
    if isinstance(record.args, tuple):
        record.args = tuple(
            re.sub(r"(token=|Bearer )\S+", r"\1[redacted]", arg) if type(arg) is str else arg
            for arg in record.args
        )
    return True


class MountableApp(FastAPI):
    """An app whose WebSockets obey the dependencies of the apps that it is mounted in.

    FastAPI applies none of them to a mounted app, which would leave a hole in a guarded server.
    """

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        serve = super().__call__
        if scope["type"] != "websocket" or "router" not in scope:
            return await serve(scope, receive, send)
        dependencies = self._dependencies_from(scope["router"])
        if dependencies is None:
            log(
                "refused",
                logging.ERROR,
                message="The bridge cannot see the dependencies of the APIRouter that it is "
                "mounted on. Use router.include_router(bridge.router) in place of router.mount().",
            )
            return await send({"type": "websocket.close"})

        async def enter() -> None:
            await serve(dict(scope), receive, send)

        # The gate runs in the outer app's scope, so its state, overrides and handlers all apply.
        gate = APIRouter(dependencies=dependencies, dependency_overrides_provider=scope.get("app"))
        for path in (WS_PATH, "/{other:path}"):  # a dependency may ask for the ids
            gate.add_api_websocket_route(path, enter)
        return await gate(scope, receive, send)

    def _dependencies_from(self, node: object) -> list[params.Depends] | None:
        """The dependencies on every way from `node` down to this app; None if there is no way."""
        if node is self:
            return []
        node = getattr(node, "router", node)
        below = node.routes if isinstance(node, Router) else [getattr(node, "app", None)]
        ways = [self._dependencies_from(child) for child in below if child is not None]
        if all(way is None for way in ways):
            return None
        return [*getattr(node, "dependencies", ()), *(each for way in ways for each in way or ())]
