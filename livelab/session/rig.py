"""What calls share: the loaded agent, its backend, its services and its Runners."""

import copy
import os
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import version
from os import PathLike
from pathlib import Path
from typing import Any

from google.adk.agents import BaseAgent
from google.adk.artifacts import BaseArtifactService, InMemoryArtifactService
from google.adk.memory import BaseMemoryService, InMemoryMemoryService
from google.adk.models import BaseLlm, Gemini
from google.adk.runners import Runner
from google.adk.sessions import BaseSessionService, InMemorySessionService

from livelab import clock
from livelab.adk import backend as models
from livelab.adk import tree
from livelab.adk.loading import AgentSource, load_app
from livelab.adk.watching import ToolWatcher, warm_up
from livelab.errors import InputError, LabError
from livelab.journal import Manifest
from livelab.journal.records import FORMAT
from livelab.journal.secrets import Secrets
from livelab.service import Platform
from livelab.simulator import CALL_HEADER, Line, Server, Simulator, listen
from livelab.variants import Variant

_ENVIRONMENT = ("GOOGLE_", "GEMINI_", "SSL_CERT_")  # what a genai client reads as it is made
_loading = threading.Lock()  # a worker's threads make Rigs at once, and share modules and a server


@cache
def _server(pid: int) -> Server:
    """This process's one simulator listener, which lives as long as the lab's loop."""
    return clock.run(listen())


@cache
def _versions() -> dict[str, str]:
    return {name: version(name) for name in ("livelab", "google-adk", "google-genai", "websockets")}


@dataclass(frozen=True)
class Stage:
    """A Runner on one copy of the agent, with what a manifest says of it."""

    runner: Runner
    root: BaseAgent
    model: str
    platform: Platform | None
    untapped: list[str]
    secrets: list[object]


class Rig:
    """An agent made ready for calls. The arguments are `Lab`'s."""

    def __init__(
        self,
        agent: AgentSource,
        *,
        backend: Simulator | None = None,
        model: str | None = None,
        tools: tree.StandIns | None = None,
        state: dict[str, Any] | None = None,
        runs_dir: str | PathLike[str] | None = "livelab-runs",
        user_id: str = "user",
        session_service: BaseSessionService | None = None,
        artifact_service: BaseArtifactService | None = None,
        memory_service: BaseMemoryService | None = None,
        max_seconds: float | None = None,
        setup_timeout_s: float = 15.0,
    ) -> None:
        if backend is not None and not isinstance(backend, Simulator):
            raise InputError(
                f"backend must be ll.Simulator(), or None for Gemini, not {backend!r}."
            )
        self.stand_ins = dict(tools or {})
        for name, function in self.stand_ins.items():
            if not callable(function):
                raise InputError(f"The stand-in for {name!r} must be a function, not {function!r}.")
        with _loading:
            self.app = load_app(agent)
        self.app_name = self.app.name
        self.backend, self.simulated = backend, backend is not None
        self.user_id, self.max_seconds, self.setup_timeout_s = user_id, max_seconds, setup_timeout_s
        self._folder = (
            Path(agent).expanduser().resolve() if isinstance(agent, str | PathLike) else None
        )
        self._own_services = bool(session_service or artifact_service or memory_service)
        self.runs_dir = None if runs_dir is None else Path(runs_dir).expanduser().absolute()
        self.session_service = session_service or InMemorySessionService()
        self._artifact_service = artifact_service or InMemoryArtifactService()
        self._memory_service = memory_service or InMemoryMemoryService()
        self._model, self._state = model, copy.deepcopy(state or {})
        self._stages: dict[str, Stage] = {}
        self._lines: list[Line] = []
        self._prepared = self._closed = False

    def prepare(self) -> None:
        """Do the slow and the fallible now, off the loop. Blocks."""
        if self._closed:
            raise LabError("This lab is closed. Make a new one.")
        clock.refuse_on_loop()
        with _loading:
            warm_up()
            if self.backend:
                _server(os.getpid())
        self.stage({})
        if not self._prepared:
            if self.stand_ins:
                assert isinstance(self.app.root_agent, BaseAgent)
                clock.run(tree.check_stand_ins(self.app.root_agent, self.stand_ins))
            if self.backend:
                self.backend.prepare()
            self._prepared = True

    def recipe(self) -> dict[str, Any]:
        """The arguments from which a worker builds the same Rig. They hold no key."""
        if self._folder is None or self._own_services:
            raise InputError(
                "With executor=, each worker builds its own Lab. Give this one an agent folder, "
                'as in Lab("path/to/agent"), and leave its services in memory.'
            )
        shared = ("backend", "runs_dir", "user_id", "max_seconds", "setup_timeout_s")
        own = {"model": self._model, "tools": self.stand_ins, "state": self._state}
        return {"agent": self._folder, **own, **{name: getattr(self, name) for name in shared}}

    def for_checking(self) -> "Rig":
        """The same agent on a silent simulator, with its own services and no tool able to run."""
        root = self.app.root_agent
        assert isinstance(root, BaseAgent)
        inert = {
            tree.tool_name(tool): dict for tool in tree.real_tools(root) if tree.holds_a_model(tool)
        }
        platform = self.backend.platform if self.backend else models.configured()
        backend = Simulator(speech=False, platform=platform)
        return Rig(self.app, backend=backend, model=self._model, tools=inert, state=self._state)

    def stage(self, overrides: Mapping[str, Any]) -> Stage:
        """The Runner for a variant's agent overrides. It is built once, and again for a new key."""
        overrides = {**({"model": self._model} if self._model else {}), **overrides}
        settings = [item for item in os.environ.items() if item[0].startswith(_ENVIRONMENT)]
        key = repr((overrides, settings))
        if key not in self._stages:
            self._stages[key] = self._build(overrides)
        return self._stages[key]

    def _build(self, overrides: dict[str, Any]) -> Stage:
        assert isinstance(self.app.root_agent, BaseAgent)
        root = tree.prepared(self.app.root_agent, overrides, self.stand_ins)
        if self.backend:
            tree.refuse_outside(self.app, root)
        speakers = tree.llm_agents(root)
        originals = [agent.canonical_live_model for agent in speakers]
        copies = {id(model): self._retarget(model) for model in originals}
        for agent, model in zip(speakers, originals, strict=True):
            agent.model = copies[id(model)][0]
        plugins = [ToolWatcher(), *self.app.plugins]
        runner = Runner(
            app=self.app.model_copy(update={"root_agent": root, "plugins": plugins}),
            session_service=self.session_service,
            artifact_service=self._artifact_service,
            memory_service=self._memory_service,
        )
        own = [getattr(model, "client_kwargs", None) or {} for model in originals]
        return Stage(
            runner,
            root,
            model=originals[0].model if originals else "",
            platform=copies[id(originals[0])][1] if originals else None,
            untapped=[a.name for a in speakers if models.why_untapped(a.canonical_live_model)],
            secrets=[kwargs.get(name) for kwargs in own for name in ("api_key", "project")],
        )

    def _retarget(
        self, model: BaseLlm, headers: dict[str, str] | None = None
    ) -> tuple[BaseLlm, Platform | None]:
        if models.why_untapped(model):
            return model, None
        assert isinstance(model, Gemini)
        if self.backend is None:
            return models.tapped(model), models.platform_of(model)
        server, platform = _server(os.getpid()), self.backend.platform_for(model.model)
        trust = server.ssl_context
        return models.simulated(model, platform, server.base_url, trust, headers), platform

    def admit(self) -> Line | None:
        """Tell the simulator, if that is the backend, to expect a call."""
        if self.backend is None:
            return None
        return _server(os.getpid()).admit(self.backend, frozenset(self.stand_ins))

    def plain_model(self) -> BaseLlm:
        """A model object that reaches this backend from any Runner."""
        name = self.stage({}).model
        if line := self.admit():
            self._lines.append(line)
        return self._retarget(Gemini(model=name), {CALL_HEADER: line.id} if line else None)[0]

    def label(self, variant: Variant) -> str:
        """What every view says of where a call's other side came from."""
        stage = self.stage(variant.agent)
        if self.backend:
            described = self.backend.describe(stage.model)
            return described if described.startswith("SIMULATED") else f"SIMULATED: {described}"
        if stage.untapped:
            return f"{stage.model}; untapped ({', '.join(stage.untapped)}): wire values are unknown"
        vertex = stage.platform == "vertex"
        if os.environ.get("GOOGLE_VERTEX_BASE_URL" if vertex else "GOOGLE_GEMINI_BASE_URL"):
            return f"{stage.model} at a custom base URL"  # which may well not be Google's
        return f"{stage.model} on {'Vertex AI' if vertex else 'the Gemini API'}"

    def manifest(self, variant: Variant, secrets: Secrets, **call: Any) -> Manifest:
        """The manifest of a call, given the fields that are the call's own."""
        stage, (config, overrides) = self.stage(variant.agent), variant.asked()
        secrets.add(*stage.secrets)
        manifest: Any = {
            "format": FORMAT,
            "versions": _versions(),
            "started": datetime.now(UTC).isoformat(timespec="seconds"),
            "agent": stage.root.name,
            "model": stage.model,
            "backend": "simulator" if self.backend else "gemini",
            "platform": stage.platform,
            "label": self.label(variant),
            "deterministic": call["clock"] == "virtual"
            and bool(self.backend and self.backend.deterministic),
            "config": config,
            "overrides": overrides,
            "added": list(variant.added),
            "untapped": stage.untapped,
            "bypassed": tree.bypassed(stage.root),
            **call,
        }
        return manifest  # type: ignore[no-any-return]

    async def open_session(self, user_id: str, session_id: str | None) -> str:
        """Find the ADK session, or create it with a fresh copy of the state. Gives its id."""
        service, ids = self.session_service, {"app_name": self.app_name, "user_id": user_id}
        if session_id and await service.get_session(session_id=session_id, config=None, **ids):
            return session_id
        state = copy.deepcopy(self._state)
        return (await service.create_session(session_id=session_id, state=state, **ids)).id

    async def close(self) -> None:
        """Close toolsets and plugins. All copies share them, so one Runner does it, once."""
        stages, self._stages, self._closed = list(self._stages.values()), {}, True
        while self._lines:
            self._lines.pop().release()
        if stages:
            await stages[0].runner.close()
