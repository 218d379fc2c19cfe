"""Google's service, reached as the environment and the agent's models say."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from google.adk.models import Gemini

from livelab.backends.backend import Backend
from livelab.errors import NoBackend
from livelab.service import Platform


def configured(client_kwargs: Mapping[str, Any] | None = None) -> Platform | None:
    """The platform that the environment, or a model's own arguments, has the means to reach."""
    own, env = client_kwargs or {}, os.environ
    switch = env.get("GOOGLE_GENAI_USE_ENTERPRISE", env.get("GOOGLE_GENAI_USE_VERTEXAI", ""))
    key = own.get("api_key") or env.get("GOOGLE_API_KEY") or env.get("GEMINI_API_KEY")
    if own.get("enterprise", own.get("vertexai", switch.lower() in ("1", "true"))):
        project = own.get("project") or env.get("GOOGLE_CLOUD_PROJECT")
        means = key or project or own.get("credentials") or _has_default_credentials()
        return "vertex" if means else None
    return "gemini-api" if key else None


def _has_default_credentials() -> bool:
    """Whether Google's default credentials, which can supply the project, are set up in a file."""
    settings = os.environ.get("APPDATA") or Path.home() / ".config"
    gcloud = Path(os.environ.get("CLOUDSDK_CONFIG") or Path(settings, "gcloud"))
    named = os.environ.get("GOOGLE_APPLICATION_CREDENTIALS")
    return Path(named or gcloud / "application_default_credentials.json").is_file()


def uses_global(client_kwargs: Mapping[str, Any] | None = None) -> bool:
    """Whether genai would go to Vertex AI's location `global`, which serves no live model."""
    own, env = client_kwargs or {}, os.environ
    if configured(own) != "vertex" or (own.get("api_key") and not own.get("location")):
        return False
    if location := own.get("location") or env.get("GOOGLE_CLOUD_LOCATION"):
        return location == "global"
    # With only a key, genai names no location. In every other case its default is global.
    project = own.get("project") or own.get("credentials") or env.get("GOOGLE_CLOUD_PROJECT")
    return bool(project) or not (env.get("GOOGLE_API_KEY") or env.get("GEMINI_API_KEY"))


class GeminiBackend(Backend):
    """The backend when none is given: the agent's models connect where ADK would take them."""

    name = "gemini"
    title = "Gemini"
    billed = True

    @property
    def platform(self) -> Platform | None:  # type: ignore[override]
        return configured()

    def connect(self, model: Gemini, headers: Mapping[str, str] = {}) -> Gemini:
        self.platform_of(model)
        return model

    def platform_of(self, model: Gemini) -> Platform:
        """Raises if there is none, before ADK would go looking for credentials."""
        if model.model.startswith("projects/"):
            return "vertex"
        if platform := configured(model.client_kwargs):
            return platform
        raise NoBackend(
            "No Gemini backend is configured. Set GOOGLE_API_KEY before you start JupyterLab or "
            "your program (for Vertex AI: GOOGLE_GENAI_USE_ENTERPRISE=1, GOOGLE_CLOUD_PROJECT and "
            "GOOGLE_CLOUD_LOCATION). Or work with no key on the simulator: "
            "backend=ll.Simulator() in Python, and --simulator on the command line."
        )

    def location_of(self, model: Gemini) -> str:
        return "global" if uses_global(model.client_kwargs) else super().location_of(model)

    def label(self, model: str, platform: Platform | None) -> str:
        if platform is None:
            return model
        vertex = platform == "vertex"
        if os.environ.get("GOOGLE_VERTEX_BASE_URL" if vertex else "GOOGLE_GEMINI_BASE_URL"):
            return f"{model} at a custom base URL"  # which may well not be Google's
        return f"{model} on {'Vertex AI' if vertex else 'the Gemini API'}"
