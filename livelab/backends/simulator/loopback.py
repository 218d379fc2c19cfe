"""What the simulator and a replay share: one listener, and models that can reach only it."""

import threading
from collections.abc import Collection, Mapping
from functools import cache
from typing import Any

import httpx
from google.adk.apps import App
from google.adk.models import Gemini
from google.adk.plugins import BasePlugin
from google.adk.workflow import BaseNode
from google.genai import types
from google.oauth2.credentials import Credentials

from livelab import clock, service
from livelab.agents import models, outside
from livelab.backends.backend import Backend, current_headers
from livelab.backends.simulator.options import AllowedTools
from livelab.backends.simulator.server import Server, listen
from livelab.service import Platform

_starting = threading.Lock()


@cache
def shared_server() -> Server:
    """The one listener of this process. It lives as long as the lab's loop."""
    return clock.run(listen())


async def _name_the_call(request: httpx.Request) -> None:
    request.headers.update(current_headers.get({}))


def reaches_the_listener(model: object) -> bool:
    """Whether a model connects to this process's listener. Asking does not start that."""
    if not shared_server.cache_info().currsize:
        return False
    options = (getattr(model, "client_kwargs", None) or {}).get("http_options")
    return getattr(options, "base_url", None) == shared_server().base_url


class LoopbackBackend(AllowedTools, Backend):
    """A backend that answers from this process, and lets nothing reach outside."""

    virtual_clock = True

    @property
    def named_tools(self) -> Collection[str]:
        return () if isinstance(self.call_tools, bool) else self.call_tools

    def prepare(self) -> None:
        """Starts listening."""
        with _starting:
            shared_server()

    def check(self, app: App, root: BaseNode) -> None:
        outside.refuse_outside(app, root)

    def plugins(self) -> list[BasePlugin]:
        return [outside.RefuseUnseen(reaches_the_listener)]

    def connect(self, model: Gemini, headers: Mapping[str, str] = {}) -> Gemini:
        """A copy that can reach only the listener, whatever the environment says."""
        own: dict[str, Any] = {"vertexai": False, "api_key": "no-key-needed"}
        if self.platform_of(model) == "vertex":
            own = {
                "vertexai": True,
                "credentials": Credentials("no-token-needed"),  # type: ignore[no-untyped-call]
                "project": "no-project-needed",
                "location": self.location_of(model),
            }
        trust = shared_server().ssl_context
        loopback = {"proxy": None, "compression": None, "ping_interval": None}
        own["http_options"] = types.HttpOptions(
            base_url=shared_server().base_url,
            headers=dict(headers),
            client_args={"verify": trust, "trust_env": False},
            # For generateContent. genai's own client would follow the environment's proxy.
            httpx_async_client=httpx.AsyncClient(
                verify=trust, trust_env=False, event_hooks={"request": [_name_the_call]}
            ),
            async_client_args={"ssl": trust, "verify": trust, **loopback},
        )
        return models.changed(model, client_kwargs=own, base_url=None)

    def platform_of(self, model: Gemini) -> Platform:
        return self.platform or service.platform_for(model.model)
