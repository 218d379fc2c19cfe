"""All that the rest of livelab may ask of a backend."""

import os
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from contextvars import ContextVar
from typing import ClassVar, Literal

from google.adk.apps import App
from google.adk.models import Gemini
from google.adk.plugins import BasePlugin
from google.adk.workflow import BaseNode

from livelab.clock import Pace
from livelab.service import Platform
from livelab.variants import Variant

# The present call's `Route.headers`, for requests of a client that many calls share.
current_headers: ContextVar[Mapping[str, str]] = ContextVar("current_headers")


class Route:
    """One call's way to its backend. This plain kind is for a server that we cannot see into.

    Attributes:
        headers: What the call's connections must add to their handshake.
    """

    headers: Mapping[str, str] = {}

    @property
    def computing(self) -> bool:
        """Whether the backend is at work in a thread, which a virtual clock must wait for."""
        return False

    def pace(self, frames_sent: int, frames_received: int) -> Pace:
        """What a virtual clock may do, given the client's counts on its newest connection."""
        return Pace.WAIT

    def release(self) -> None:
        """Tells the backend that the call is over."""


class Backend(ABC):
    """The other side of a call.

    Attributes:
        name: What a recording's manifest calls it.
        title: What a sentence calls it.
        tag: The word that marks all that it answered, such as SIMULATED. Gemini has none.
        billed: Whether calls cost money. They are then limited in number and length, and kept.
        virtual_clock: Whether a script may run against it faster than real time.
        platform: The platform that it answers as, if that does not depend on the model.
        variant: What to run if the user gives no config. With None that is `default_config()`.
    """

    name: ClassVar[Literal["gemini", "simulator", "replay"]]
    title: ClassVar[str]
    tag: ClassVar[str] = ""
    billed: ClassVar[bool] = False
    virtual_clock: ClassVar[bool] = False
    platform: Platform | None = None
    variant: Variant | None = None

    @abstractmethod
    def connect(self, model: Gemini, headers: Mapping[str, str] = {}) -> Gemini:
        """A model like this one that connects here. Give `headers` to bind it to one route."""

    @abstractmethod
    def platform_of(self, model: Gemini) -> Platform:
        """The platform that answers this model."""

    def location_of(self, model: Gemini) -> str:
        """The location that answers this model, if the platform is Vertex AI."""
        location = (model.client_kwargs or {}).get("location")
        return location or os.environ.get("GOOGLE_CLOUD_LOCATION") or "us-central1"

    @abstractmethod
    def label(self, model: str, platform: Platform | None) -> str:
        """What every view says of where a call's other side came from."""

    @property
    def deterministic(self) -> bool:
        """Whether the same input on the virtual clock is sure to give the same output."""
        return False

    @property
    def named_tools(self) -> Collection[str]:
        """The tools that the user named in its options, which the agent must therefore have."""
        return ()

    def may_call(self, tool: str) -> bool:
        """Whether it may make the agent run the real tool of that name."""
        return True

    def prepare(self) -> None:  # noqa: B027  not every backend has anything to prepare
        """Does what is slow, so that no call has to. It blocks."""

    def check(self, app: App, root: BaseNode) -> None:  # noqa: B027
        """Raises if this copy of the app's agent must not run here."""

    def plugins(self) -> list[BasePlugin]:
        """The plugins that a Runner needs to run here."""
        return []

    def route(self, stand_ins: Collection[str] = ()) -> Route:
        """Opens the way for one call, in which these tools have stand-ins."""
        return Route()
