"""The simulator as a backend."""

import os
import threading
from collections.abc import Collection, Mapping
from functools import cache
from typing import Any

from google.adk.agents import BaseAgent
from google.adk.apps import App
from google.adk.models import Gemini
from google.genai import types
from google.oauth2.credentials import Credentials

from livelab import clock, service
from livelab.agents import models, tree
from livelab.backends.backend import Backend, Route
from livelab.backends.simulator.context import CallState
from livelab.backends.simulator.options import SimulatorOptions
from livelab.backends.simulator.server import Server, listen
from livelab.service import Platform
from livelab.speech import load_models

_starting = threading.Lock()


@cache
def _server() -> Server:
    """The one listener that all simulators share. It lives as long as the lab's loop."""
    return clock.run(listen())


class Simulator(SimulatorOptions, Backend):
    """A backend that speaks the Live API's protocol on loopback, with no key.

    It listens and answers as the model's profile says, but does not understand: by default it
    says back what it heard.

    Args:
        replies: `{pattern: answer}`, searched in order without regard to case, or a function of
            the user's words and the latest camera frame (bytes, or None). An answer is text, a
            `ToolCall`, or `""` for silence. No match, or None, gives the default reply.
        call_tools: The names of the real tools that it may call, or True for all. A tool that has
            a stand-in needs no leave.
        faults: What should go wrong.
        speech: Whether to transcribe and speak. Otherwise it marks utterances by their length and
            hums. By default it does if the `voice` extra is installed.
        platform: `"gemini-api"` or `"vertex"`. By default the model's name decides.

    Example:
        >>> Simulator(replies={"hello": "Good morning."}, faults=[Fault("drop", at=30)])
    """

    name = "simulator"
    title = "the simulator"
    tag = "SIMULATED"
    virtual_clock = True

    @property
    def deterministic(self) -> bool:
        return not callable(self.replies)

    @property
    def named_tools(self) -> Collection[str]:
        return () if isinstance(self.call_tools, bool) else self.call_tools

    def prepare(self) -> None:
        """Starts listening, and loads the speech models, downloading them the first time."""
        with _starting:
            _server()
        if self.speech:
            load_models()

    def check(self, app: App, root: BaseAgent) -> None:
        tree.refuse_outside(app, root)

    def route(self, stand_ins: Collection[str] = ()) -> Route:
        return _server().route(CallState(self, frozenset(stand_ins)))

    async def listen(self, port: int = 0) -> Server:
        """Serves any client, on a loopback port and the running loop."""
        return await listen(port, CallState(self))

    def connect(self, model: Gemini, headers: Mapping[str, str] = {}) -> Gemini:
        """A copy that can reach only the simulator, whatever the environment says."""
        own: dict[str, Any] = {"vertexai": False, "api_key": "no-key-needed"}
        if self.platform_of(model) == "vertex":
            own = {
                "vertexai": True,
                "credentials": Credentials("no-token-needed"),  # type: ignore[no-untyped-call]
                "project": "no-project-needed",
                "location": os.environ.get("GOOGLE_CLOUD_LOCATION") or "us-central1",
            }
        trust = _server().ssl_context
        loopback = {"proxy": None, "compression": None, "ping_interval": None}
        own["http_options"] = types.HttpOptions(
            base_url=_server().base_url,
            headers=dict(headers),
            client_args={"verify": trust},
            async_client_args={"ssl": trust, "verify": trust, **loopback},
        )
        return models.changed(model, client_kwargs=own, base_url=None)

    def platform_of(self, model: Gemini) -> Platform:
        return self.platform or service.platform_for(model.model)

    def label(self, model: str, platform: Platform | None) -> str:
        """Says which profile stands for a model, and whether speech is real."""
        profile = service.profile_for(model, platform)
        if profile is None:
            return f"{self.tag}: not a live model"
        nearest = "" if service.is_profiled(model, platform) else " (the nearest)"
        speech = "hearing and speaking" if self.speech else "humming, with no transcription"
        return f"{self.tag}: profile {profile.name}{nearest}, {speech}"
