"""Which service a model talks to, and copies of models that carry the wire tap."""

import logging
import os
import ssl
from collections.abc import Mapping
from typing import Any

from google.adk.models import BaseLlm, Gemini
from google.genai import types
from google.oauth2.credentials import Credentials

from livelab.errors import LabError
from livelab.recorder.tap import Tap
from livelab.service import Platform

# websockets logs the handshake, and so the key, when the root logger is at DEBUG.
_QUIET = logging.getLogger("livelab.websocket")
_QUIET.setLevel(logging.WARNING)
# With a bounded queue, a close during a burst of audio waits out a 10 s timeout.
_TAPPED = {"create_connection": Tap, "max_queue": None, "logger": _QUIET}


def configured(client_kwargs: Mapping[str, Any] | None = None) -> Platform | None:
    """The platform that the environment, or a model's own arguments, has the means to reach."""
    own, env = client_kwargs or {}, os.environ
    switch = env.get("GOOGLE_GENAI_USE_ENTERPRISE", env.get("GOOGLE_GENAI_USE_VERTEXAI", ""))
    key = own.get("api_key") or env.get("GOOGLE_API_KEY") or env.get("GEMINI_API_KEY")
    if own.get("enterprise", own.get("vertexai", switch.lower() in ("1", "true"))):
        project = own.get("project") or env.get("GOOGLE_CLOUD_PROJECT")
        return "vertex" if key or project or own.get("credentials") else None
    return "gemini-api" if key else None


def platform_of(model: Gemini) -> Platform:
    """The platform that a model will use. Raises before ADK would go looking for credentials."""
    platform = "vertex" if model.model.startswith("projects/") else configured(model.client_kwargs)
    if platform is None:
        raise LabError(
            "No Gemini backend is configured. Set GOOGLE_API_KEY (for Vertex AI: "
            "GOOGLE_GENAI_USE_ENTERPRISE=1, GOOGLE_CLOUD_PROJECT and GOOGLE_CLOUD_LOCATION), or "
            "work with no key on the simulator: Lab(agent, backend=ll.Simulator())."
        )
    return platform


def why_untapped(model: BaseLlm) -> str | None:
    """What keeps the tap off this model's connections, if anything does."""
    if type(model) is not Gemini:
        return f"a {type(model).__name__}"
    return "a Gemini with a prebuilt client" if model.client else None


def _copy(model: Gemini, /, **changes: Any) -> Gemini:
    # model_copy() would keep the cached client, and with it the old endpoint.
    return Gemini(**{**{name: getattr(model, name) for name in model.model_fields_set}, **changes})


def renamed(model: BaseLlm | None, name: str) -> BaseLlm:
    """The model under another name, keeping a plain Gemini's other settings."""
    return _copy(model, model=name) if type(model) is Gemini else Gemini(model=name)


def tapped(model: Gemini) -> Gemini:
    """A copy that connects where the model would, with the tap merged into its own arguments."""
    own = dict(model.client_kwargs or {})
    options = types.HttpOptions.model_validate(own.get("http_options") or {})
    arguments = {**(options.async_client_args or {}), **_TAPPED}
    own["http_options"] = options.model_copy(update={"async_client_args": arguments})
    return _copy(model, client_kwargs=own)


def simulated(
    model: Gemini,
    platform: Platform,
    base_url: str,
    trust: ssl.SSLContext,
    headers: dict[str, str] | None = None,
) -> Gemini:
    """A copy that can reach only the simulator, whatever the environment says."""
    own: dict[str, Any] = {"vertexai": False, "api_key": "no-key-needed"}
    if platform == "vertex":
        own = {
            "vertexai": True,
            "credentials": Credentials("no-token-needed"),  # type: ignore[no-untyped-call]
            "project": "no-project-needed",
            "location": os.environ.get("GOOGLE_CLOUD_LOCATION") or "us-central1",
        }
    loopback = {"proxy": None, "compression": None, "ping_interval": None}
    own["http_options"] = types.HttpOptions(
        base_url=base_url,
        headers=headers,
        client_args={"verify": trust},
        async_client_args={"ssl": trust, "verify": trust, **loopback, **_TAPPED},
    )
    return _copy(model, client_kwargs=own, base_url=None)
