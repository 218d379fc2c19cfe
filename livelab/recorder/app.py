"""A copy of an ADK app that a Recorder can see into, and the manifests of its calls."""

import asyncio
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any, cast

from google.adk.apps import App
from google.adk.models import Gemini
from google.adk.workflow import BaseNode

from livelab.agents import tree
from livelab.agents.copying import prepared
from livelab.agents.models import why_not_plain
from livelab.backends import Backend
from livelab.journal import Journal, Manifest
from livelab.journal.records import FORMAT
from livelab.journal.secrets import Secrets
from livelab.recorder.tap import tapped
from livelab.recorder.tools import ToolPlugin
from livelab.variants import Variant
from livelab.wire import Json


@cache
def _versions() -> dict[str, str]:
    return {name: version(name) for name in ("livelab", "google-adk", "google-genai", "websockets")}


def new_manifest(backend: Backend, **fields: Any) -> Manifest:
    """The manifest of a call that starts now, with defaults for the fields that are not given."""
    defaults: Json = {
        "format": FORMAT,
        "versions": _versions(),
        "started": datetime.now(UTC).isoformat(timespec="seconds"),
        "name": "default",
        "repeat": 0,
        "backend": backend.name,
        "clock": "real",
        "deterministic": fields.get("clock") == "virtual" and backend.deterministic,
        **dict.fromkeys(("script", "condition", "speaker")),
        **{key: {} for key in ("config", "overrides", "prices")},
        **{key: [] for key in ("added", "untapped", "bypassed", "model_callbacks", "omitted")},
    }
    return cast(Manifest, defaults | fields)


class TappedApp:
    """A copy of an app whose models connect to a backend through the tap.

    Args:
        app: The user's app, which is not changed.
        backend: What answers. It must be prepared.
        overrides: A variant's changes to the agent.
        stand_ins: Functions to run in place of tools, by name.
        headers: Those of a route, for the requests that are made outside a recorded call.

    Attributes:
        app: The copy, for a Runner.
        root: Its root agent or Workflow.
        harmless_tools: The names of the tools that a backend may always call.
        model: The name of the first live agent's model.
        label: What every view says of the other side.
    """

    def __init__(
        self,
        app: App,
        backend: Backend,
        overrides: Mapping[str, Any] = {},
        stand_ins: Mapping[str, Callable[..., Any]] = {},
        headers: Mapping[str, str] = {},
    ) -> None:
        self.root = root = prepared(cast(BaseNode, app.root_agent), overrides, stand_ins)
        backend.check(app, root)
        agents = tree.llm_agents(root, live=True)
        models = [agent.canonical_live_model for agent in agents]
        plain = {id(m): cast(Gemini, m) for m in models if not why_not_plain(m)}
        # Agents that share a model go on sharing it, and so its client.
        copies = {key: tapped(backend.connect(model, headers)) for key, model in plain.items()}
        for agent, model in zip(agents, models, strict=True):
            agent.model = copies.get(id(model), model)
        for inner in tree.llm_agents(root, live=False):
            if not why_not_plain(inner.canonical_model):
                inner.model = backend.connect(cast(Gemini, inner.canonical_model), headers)
        plugins = [ToolPlugin(), *backend.plugins(), *app.plugins]
        self.app = app.model_copy(update={"root_agent": root, "plugins": plugins})
        self.harmless_tools = tree.harmless_tools(root)

        untapped = [agent.name for agent in agents if why_not_plain(agent.canonical_live_model)]
        first = plain.get(id(models[0])) if models else None
        platform = backend.platform_of(first) if first else None
        self.model = models[0].model if models else ""
        self.label = backend.label(self.model, platform)
        if untapped:
            self.label += f"; untapped ({', '.join(untapped)}): wire values are unknown"
        self._backend = backend
        self._client_kwargs = [getattr(model, "client_kwargs", None) or {} for model in models]
        self._manifest_fields = {
            "agent": root.name,
            "model": self.model,
            "platform": platform,
            "label": self.label,
            "observed": ["queue", "events", *(["wire"] if plain or not agents else [])],
            "untapped": untapped,
            "bypassed": tree.bypassed(root),
            "model_callbacks": [agent.name for agent in agents if agent.before_model_callback],
        }

    def journal(
        self, variant: Variant, runs_dir: Path | None, kind: type[Journal] = Journal, **fields: Any
    ) -> Journal:
        """Starts the journal of one call, on the running loop. `fields` are its manifest's own."""
        secrets = Secrets()
        secrets.add(
            *(own.get(key) for own in self._client_kwargs for key in ("api_key", "project"))
        )
        config, overrides = variant.asked()
        asked = {"config": config, "overrides": overrides, "added": list(variant.added)}
        manifest = new_manifest(self._backend, **self._manifest_fields, **asked, **fields)
        return kind(manifest, asyncio.get_running_loop().time, runs_dir, secrets)
