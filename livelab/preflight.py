"""Whether this machine is ready for the lab, and what to do if it is not."""

import os
import platform
from collections.abc import Callable
from dataclasses import dataclass
from html import escape
from importlib import metadata
from typing import Literal

from livelab.errors import LabError
from livelab.journal.secrets import Secrets
from livelab.service import CLOSES

Status = Literal["ok", "note", "failed"]
_REINSTALL = "Install livelab again (in a checkout, `uv sync --extra voice`)."
_SHOWN = ("livelab", "google-adk", "google-genai", "jupyterlab", "ipywidgets")


@dataclass(frozen=True, repr=False)
class Preflight:
    """What `check` found. Shown in a notebook, it adds a test of the browser's devices.

    Attributes:
        results: Each check's status and message, by name. A `note` is a limit, not a fault.
    """

    results: dict[str, tuple[Status, str]]

    @property
    def ok(self) -> bool:
        """Whether no check failed."""
        return all(status != "failed" for status, _ in self.results.values())

    def __repr__(self) -> str:
        rows = self.results.items()
        return "\n".join(f"{status:<7}{name:<15}{text}" for name, (status, text) in rows)

    def _repr_html_(self) -> str:
        marks = {"ok": "✓ ok", "note": "– note", "failed": "<b>✗ failed</b>"}
        left = 'style="text-align:left;vertical-align:top"'
        rows = "".join(
            f"<tr><td nowrap {left}>{marks[status]}</td><th nowrap {left}>{name}</th>"
            f"<td {left}>{escape(text)}</td></tr>"
            for name, (status, text) in self.results.items()
        )
        return f'<table class="tex2jax_ignore mathjax_ignore">{rows}</table>'

    def _ipython_display_(self) -> None:
        from IPython.display import display

        from livelab.console import DeviceCheck

        show: Callable[..., object] = display
        show({"text/plain": repr(self), "text/html": self._repr_html_()}, raw=True)
        show(DeviceCheck())


def check() -> Preflight:
    """List the versions, and check the backend, simulator, speech models and Jupyter's proxy.

    It downloads the speech models if they are missing. It never connects to Google or shows a key.
    As a cell's result, it also has a button that tests the microphone, camera and speaker.

    Example:
        >>> ll.check()
    """
    checks = {
        "Versions": _versions,
        "Backend": _backend,
        "Simulator": _simulator,
        "Speech models": _speech_models,
        "Proxy": _proxy,
    }
    results: dict[str, tuple[Status, str]] = {}
    for name, run in checks.items():
        try:
            status, text = run()
        except LabError as error:
            status, text = "failed", str(error)
        except Exception as error:  # a broken install can raise anything; the rest must still run
            status, text = "failed", f"It raised {type(error).__name__}: {error}. {_REINSTALL}"
        results[name] = (status, Secrets().scrub(" ".join(text.split())))
    return Preflight(results)


def _versions() -> tuple[Status, str]:
    shown = (f"{name} {metadata.version(name)}" for name in _SHOWN)
    return "ok", f"Python {platform.python_version()}, {', '.join(shown)}."


def _backend() -> tuple[Status, str]:
    from livelab.backends.gemini import configured, uses_global

    found = configured()
    if found is None and configured({"api_key": "any"}) == "vertex":
        return "failed", (
            "Vertex AI is switched on with no project, key or default credentials. Set "
            "GOOGLE_CLOUD_PROJECT and GOOGLE_CLOUD_LOCATION, or unset GOOGLE_GENAI_USE_ENTERPRISE "
            "and _USE_VERTEXAI."
        )
    if found is None:
        return "note", (
            "No key is set, so only the simulator and agents with their own .env will run. "
            "For Gemini, set GOOGLE_API_KEY."
        )
    vertex = found == "vertex"
    name = "Vertex AI" if vertex else "The Gemini API"
    variable = "GOOGLE_VERTEX_BASE_URL" if vertex else "GOOGLE_GEMINI_BASE_URL"
    if os.environ.get(variable):
        return "note", f"{name} is configured, but {variable} redirects it. Unset that for Google."
    if uses_global():
        close = CLOSES["vertex_location"]
        return "failed", f"{close.meaning} {close.fix}"
    return "ok", f"{name} is configured, with no connection tried. lab.check() checks an agent."


def _simulator() -> tuple[Status, str]:
    from livelab import samples
    from livelab.backends import Simulator
    from livelab.lab import Lab
    from livelab.script import Script

    lab = Lab(samples.guide, backend=Simulator(speech=False), runs_dir=None)
    try:
        trace = lab.run(Script().play(samples.hello)).trace
    finally:
        lab.close()
    if trace.error or not len(trace.packets("speaker", "yielded")):
        return "failed", (
            f"A simulated call got no reply ({trace.error or 'silence'}). "
            "Let Python listen and connect on 127.0.0.1 in your firewall."
        )
    return "ok", "A spoken turn went through ADK and was answered."


def _speech_models() -> tuple[Status, str]:
    from livelab import speech

    if not speech.voice_installed():
        return "note", (
            "The voice extra is missing, so the simulator hums and does not transcribe. "
            f"{speech.ADD_VOICE}."
        )
    speech.load_models()
    return "ok", "Whisper and Piper load, and need no network from now on."


def _proxy() -> tuple[Status, str]:
    from jupyter_core.paths import jupyter_config_path
    from jupyter_server.extension.config import ExtensionConfigManager

    config = ExtensionConfigManager(read_config_path=jupyter_config_path())
    if config.enabled("jupyter_server_proxy"):  # type: ignore[no-untyped-call]
        return "ok", "jupyter-server-proxy is enabled in this environment."
    return "failed", (
        "jupyter-server-proxy is not enabled, so a running cell would stall the microphone. "
        "Run `jupyter server extension enable jupyter_server_proxy` and restart JupyterLab."
    )
