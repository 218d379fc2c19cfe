"""What a lab's calls share: the loaded agent, its services, and a Runner for each variant."""

import contextlib
import copy
import os
import threading
from collections.abc import AsyncIterator
from typing import Any, cast

from google.adk.artifacts import InMemoryArtifactService
from google.adk.events import Event, EventActions
from google.adk.memory import InMemoryMemoryService
from google.adk.runners import Runner
from google.adk.sessions import BaseSessionService
from google.adk.workflow import BaseNode

from livelab import clock
from livelab.agents import tree
from livelab.agents.loading import AgentSource, Folder, as_app
from livelab.agents.sessions import (
    InMemory,
    OneWriter,
    PrivateState,
    is_shared,
    session_service_from,
)
from livelab.arguments import as_path
from livelab.backends import GeminiBackend
from livelab.errors import LabError
from livelab.recorder import TappedApp
from livelab.session.options import LabOptions
from livelab.session.startup import import_adk
from livelab.variants import Variant

_ENVIRONMENT = ("GOOGLE_", "GEMINI_", "SSL_CERT_")  # what a genai client reads as it is made
_loading = threading.Lock()  # a worker's threads load agents at once, and share their modules


class Runners:
    """An agent made ready for calls.

    Attributes:
        app, root: The user's agent as an App, and its root.
        folder: Where it was loaded from, if it was given as a folder.
        backend: What answers.
    """

    def __init__(self, agent: AgentSource, options: LabOptions) -> None:
        self.options = options
        self.backend = options.backend or GeminiBackend()
        self.stand_ins = options.tools or {}
        path = as_path(agent).resolve() if isinstance(agent, str | os.PathLike) else None
        with _loading:
            self.folder = Folder(path) if path else None
        self.app = self.folder.app if self.folder else as_app(agent)
        self.root = cast(BaseNode, self.app.root_agent)
        store = options.session_service
        if isinstance(store, str):
            store = session_service_from(store, path and path.parent)
        self._store: BaseSessionService | None = store
        self._shared_services = self._new_services(OneWriter)
        self._apps: dict[str, TappedApp] = {}
        self._prepared = self._closed = False

    def prepare(self) -> None:
        """Does now what is slow or may fail, so that no call has to on its loop. It blocks."""
        if self._closed:
            raise LabError("This lab is closed. Make a new one.")
        clock.refuse_on_loop()
        with _loading:
            import_adk()
            if self.folder:
                self.folder.take_turn()
        self.backend.prepare()
        self.tapped()
        if not self._prepared:
            for option, names in (
                ("tools", self.stand_ins),
                ("call_tools", self.backend.named_tools),
            ):
                if names:
                    clock.run(tree.check_tool_names(self.root, option, names))
            self._prepared = True

    def tapped(self, variant: Variant | None = None) -> TappedApp:
        """The app as a variant changes it. It is built once, and again if a key is set later."""
        overrides = {"model": self.options.model} if self.options.model else {}
        overrides |= variant.agent if variant else {}
        environment = [item for item in os.environ.items() if item[0].startswith(_ENVIRONMENT)]
        key = repr((overrides, environment))
        if key not in self._apps:
            self._apps[key] = TappedApp(self.app, self.backend, overrides, self.stand_ins)
        return self._apps[key]

    def runner(self, variant: Variant, isolated: bool) -> Runner:
        """A Runner for one call. An isolated call leaves nothing that a later one could find."""
        services = self._new_services(PrivateState) if isolated else self._shared_services
        return Runner(app=self.tapped(variant).app, **services)

    def _new_services(self, wrapper: type[OneWriter]) -> dict[str, Any]:
        return {
            "session_service": wrapper(self._store) if self._store else InMemory(),
            "artifact_service": self.options.artifact_service or InMemoryArtifactService(),
            "memory_service": self.options.memory_service or InMemoryMemoryService(),
        }

    @contextlib.asynccontextmanager
    async def session(
        self, runner: Runner, user_id: str, session_id: str | None, state: dict[str, Any]
    ) -> AsyncIterator[str]:
        """Finds ADK's session, or creates it with a fresh copy of the state. Gives its id."""
        service, ids = runner.session_service, {"app_name": runner.app_name, "user_id": user_id}
        try:
            found = await self._find_or_create(service, ids, session_id, copy.deepcopy(state))
        except Exception as error:
            raise LabError(f"The session service raised {type(error).__name__}: {error}") from error
        try:
            yield found
        finally:
            if not (self._store or session_id):  # nobody could ask for it again
                await service.delete_session(session_id=found, **ids)

    async def _find_or_create(
        self,
        service: BaseSessionService,
        ids: dict[str, str],
        session_id: str | None,
        state: dict[str, Any],
    ) -> str:
        """A session with a given id is a real user's, so shared keys keep the values they have."""
        if session_id and await service.get_session(session_id=session_id, config=None, **ids):
            return session_id
        shared = {key: state.pop(key) for key in list(state) if session_id and is_shared(key)}
        created = await service.create_session(session_id=session_id, state=state, **ids)
        if unset := {key: value for key, value in shared.items() if key not in created.state}:
            seed = Event(author="user", actions=EventActions(state_delta=unset))
            await service.append_event(created, seed)
        return created.id

    async def close(self) -> None:
        """Closes toolsets and plugins. All copies of the app share them, so one Runner does it."""
        apps, self._apps, self._closed = list(self._apps.values()), {}, True
        if apps:
            await Runner(app=apps[0].app, **self._shared_services).close()
