"""What calls share: the loaded agent, its backend, its services and its Runners."""

import contextlib
import copy
import os
import threading
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import version
from typing import Any, cast

from google.adk.agents import BaseAgent
from google.adk.artifacts import BaseArtifactService, InMemoryArtifactService
from google.adk.events import Event, EventActions
from google.adk.memory import BaseMemoryService, InMemoryMemoryService
from google.adk.models import BaseLlm, Gemini
from google.adk.runners import Runner
from google.adk.sessions import BaseSessionService

from livelab import clock
from livelab.agents import tree
from livelab.agents.loading import AgentSource, Folder, as_app
from livelab.agents.sessions import OneWriter, Sessions, is_shared, session_service_from
from livelab.arguments import PathLike, as_path, as_seconds, expect
from livelab.backends import gemini as models
from livelab.backends.simulator import CALL_HEADER, Line, Server, Simulator, listen
from livelab.errors import InputError, LabError
from livelab.journal import Manifest
from livelab.journal.records import FORMAT
from livelab.journal.secrets import Secrets
from livelab.recorder.startup import warm_up
from livelab.recorder.watching import ToolWatcher
from livelab.service import Platform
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
        runs_dir: PathLike | None = "livelab-runs",
        user_id: str = "user",
        session_service: BaseSessionService | str | None = None,
        artifact_service: BaseArtifactService | None = None,
        memory_service: BaseMemoryService | None = None,
        max_seconds: float | None = None,
        setup_timeout_s: float = 15.0,
    ) -> None:
        expect("backend", backend, Simulator | None, "ll.Simulator(), or None for Gemini")
        expect("model", model, str | None, "a model's name")
        expect("tools", tools, Mapping | None, "{name: function}")
        expect("state", state, Mapping | None, "a dict")
        expect("user_id", user_id, str, "a string")
        expect(
            "session_service", session_service, BaseSessionService | str | None, "ADK's, or a URI"
        )
        expect("artifact_service", artifact_service, BaseArtifactService | None, "one of ADK's")
        expect("memory_service", memory_service, BaseMemoryService | None, "one of ADK's")
        self.stand_ins = dict(tools or {})
        for name, function in self.stand_ins.items():
            if not callable(function):
                raise InputError(f"The stand-in for {name!r} must be a function, not {function!r}.")
        self.backend, self.simulated = backend, backend is not None
        self.user_id, self.max_seconds = user_id, max_seconds
        self.setup_timeout_s = as_seconds("setup_timeout_s", setup_timeout_s)
        self.runs_dir = None if runs_dir is None else as_path(runs_dir, "runs_dir").absolute()
        path = as_path(agent).resolve() if isinstance(agent, str | os.PathLike) else None
        with _loading:
            self._folder = Folder(path) if path else None
        self.app = self._folder.app if self._folder else as_app(agent)
        self._root = cast(BaseAgent, self.app.root_agent)
        self._own_services = bool(session_service or artifact_service or memory_service)
        if isinstance(session_service, str):
            session_service = session_service_from(session_service, path and path.parent)
        self.store = OneWriter(session_service) if session_service else None
        self._session_service = self.store or Sessions()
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
            if self._folder:
                self._folder.take_turn()
            if self.backend:
                _server(os.getpid())
        self.stage({})
        if not self._prepared:
            if self.stand_ins:
                clock.run(tree.check_stand_ins(self._root, self.stand_ins))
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
        return {"agent": self._folder.path, **own, **{name: getattr(self, name) for name in shared}}

    def for_checking(self) -> Rig:
        """The same agent on a silent simulator, with its own services and no tool able to run."""
        if self._folder:
            self._folder.take_turn()
        tools = tree.real_tools(self._root)
        inert = {tree.tool_name(tool): dict for tool in tools if tree.holds_a_model(tool)}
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
        root = tree.prepared(self._root, overrides, self.stand_ins)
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
            session_service=self._session_service,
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
            return f"SIMULATED: {self.backend.describe(stage.model)}"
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
            "script": None,
            "condition": None,
            "observed": ["queue", "events", "wire"],
            "model_callbacks": [],
            "prices": {},
            **call,
        }
        return manifest  # type: ignore[no-any-return]

    @contextlib.asynccontextmanager
    async def session(self, user_id: str, session_id: str | None) -> AsyncIterator[str]:
        """Find the ADK session, or create it with a fresh copy of the state. Gives its id."""
        service, ids = self._session_service, {"app_name": self.app.name, "user_id": user_id}
        try:
            found = await self._find_or_create(ids, session_id)
        except Exception as error:
            raise LabError(f"The session service raised {type(error).__name__}: {error}") from error
        try:
            yield found
        finally:
            if isinstance(service, Sessions) and not session_id:  # nobody could ask for it again
                await service.delete_session(session_id=found, **ids)

    async def _find_or_create(self, ids: dict[str, str], session_id: str | None) -> str:
        """A session with a given id is a real user's, so shared keys keep the values they have."""
        service = self._session_service
        if session_id and await service.get_session(session_id=session_id, config=None, **ids):
            return session_id
        state = copy.deepcopy(self._state)
        shared = {key: state.pop(key) for key in list(state) if session_id and is_shared(key)}
        created = await service.create_session(session_id=session_id, state=state, **ids)
        if unset := {key: value for key, value in shared.items() if key not in created.state}:
            seed = Event(author="user", actions=EventActions(state_delta=unset))
            await service.append_event(created, seed)
        return created.id

    async def close(self) -> None:
        """Close toolsets and plugins. All copies share them, so one Runner does it, once."""
        stages, self._stages, self._closed = list(self._stages.values()), {}, True
        while self._lines:
            self._lines.pop().release()
        if stages:
            await stages[0].runner.close()
