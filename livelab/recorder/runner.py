"""`record()`: the calls of a Runner in the user's own server."""

import asyncio
import contextlib
import copy
import logging
from collections.abc import AsyncGenerator, AsyncIterator
from pathlib import Path
from typing import Any

from google.adk.agents import LiveRequest, LiveRequestQueue, RunConfig
from google.adk.events import Event
from google.adk.models import Gemini
from google.adk.plugins import BasePlugin
from google.adk.runners import Runner

from livelab import clock
from livelab.agents import tree
from livelab.arguments import PathLike, as_path, expect, expect_switches
from livelab.backends import Backend, GeminiBackend
from livelab.backends.gemini import configured
from livelab.backends.simulator.loopback import reaches_the_listener
from livelab.errors import InputError, LabError
from livelab.journal.unattended import UnattendedJournal
from livelab.recorder import endings
from livelab.recorder.app import TappedApp
from livelab.recorder.recorder import Recorder
from livelab.recorder.tools import ToolPlugin
from livelab.service import Platform
from livelab.variants import Variant
from livelab.wire import Json

_log = logging.getLogger("livelab")


def record[R: Runner](
    runner: R,
    *,
    runs_dir: PathLike = "livelab-runs",
    backend: Backend | None = None,
    media: bool = True,
    words: bool = True,
) -> R:
    """Gives a Runner to use in place of yours, whose every `run_live()` leaves a recording.

    It only observes. A call runs on your loop, from your queue, and yields the same Events. If
    recording fails, the call goes on, and one line is logged.

    Args:
        runner: Your Runner, which is not changed. The new one shares its services and plugins.
        runs_dir: Where each call gets a folder.
        backend: What answers in place of Gemini, such as `Simulator()`.
        media: False keeps audio and camera frames off the disk.
        words: False keeps transcripts, instructions and tools' data off the disk.

    Example:
        >>> runner = ll.record(Runner(app=app, session_service=sessions))
    """
    expect("runner", runner, Runner, "an ADK Runner")
    expect("backend", backend, Backend | None, "None or a backend, such as ll.Simulator()")
    expect_switches(media=media, words=words)
    models = (getattr(node, "model", None) for node, _ in tree.walk(runner.agent))
    if not backend and any(map(reaches_the_listener, models)):
        raise InputError(
            "This Runner's agent talks to a simulator or a replay, and would be recorded as "
            "Gemini. Give that as backend=, or give a Runner of the original agent."
        )
    omitted = [name for name, kept in (("media", media), ("words", words)) if not kept]
    calls = _RecordedCalls(runner, as_path(runs_dir, "runs_dir").absolute(), backend, omitted)
    calls.runner.run_live = calls.run_live  # type: ignore[method-assign]
    return calls.runner


class _AsConfigured(GeminiBackend):
    """Refuses no model, since a server may have credentials that the environment does not show."""

    def platform_of(self, model: Gemini) -> Platform:
        with_a_key = configured({**(model.client_kwargs or {}), "api_key": "any"})
        return with_a_key if with_a_key and not model.model.startswith("projects/") else "vertex"


class _RecordedCalls[R: Runner]:
    """Holds a shallow copy of the user's Runner, which so keeps its class and all its parts."""

    def __init__(
        self, runner: R, runs_dir: Path, backend: Backend | None, omitted: list[str]
    ) -> None:
        self.runner, self._original = copy.copy(runner), runner
        self._runs_dir, self._omitted = runs_dir, omitted
        self._backend = backend or _AsConfigured()
        self._app: TappedApp | None = None
        self._made_from = ""
        if backend:  # run_async() must go there too, and a refusal is better raised now
            backend.prepare()
            self.runner.agent = TappedApp(runner.app, backend, headers=backend.route().headers).root
            _put_first(self.runner, backend.plugins())
        self._given = self.runner.agent

    def _tapped(self) -> TappedApp:
        """A tapped copy of the agent, which is made again if the user has changed theirs."""
        agent = self._original.agent if self.runner.agent is self._given else self.runner.agent
        made_from = repr((agent, self._backend.platform))
        if not self._app or made_from != self._made_from:
            app = self.runner.app.model_copy(update={"root_agent": agent})
            self._app, self._made_from = TappedApp(app, self._backend), made_from
        return self._app

    async def _start(
        self, config: RunConfig | None, cleanup: contextlib.AsyncExitStack
    ) -> tuple[R, Recorder]:
        """Gives a Runner for one call, and the recorder that sees into it."""
        app, runner = self._tapped(), copy.copy(self.runner)
        if names := self._backend.named_tools:
            await tree.check_tool_names(app.root, "call_tools", names)
        runner.agent = app.root
        _put_first(runner, [ToolPlugin()])
        fields = {"source": "runner", "name": runner.app_name, "omitted": self._omitted}
        variant = Variant(config or RunConfig())
        journal = app.journal(variant, self._runs_dir, UnattendedJournal, **fields)
        route = self._backend.route(app.harmless_tools)
        cleanup.callback(route.release)
        cleanup.enter_context(clock.real_time())
        return runner, Recorder(journal, route.headers)

    async def run_live(self, *args: Any, **arguments: Any) -> AsyncGenerator[Event]:
        """Your Runner's `run_live()`, recorded."""
        runner, recorder = self.runner, None
        async with contextlib.AsyncExitStack() as cleanup:
            try:
                if isinstance(queue := arguments.get("live_request_queue"), LiveRequestQueue):
                    runner, recorder = await self._start(arguments.get("run_config"), cleanup)
            except Exception as error:
                if not self._backend.billed:  # Unrecorded, it might reach Gemini instead.
                    raise
                why = error if isinstance(error, LabError) else type(error).__name__
                _log.error("A call goes on unrecorded. livelab met this: %s", why)
            if recorder and queue:
                await cleanup.enter_async_context(_observing(recorder, queue))
                arguments["live_request_queue"] = recorder.queue
            events = type(runner).run_live(runner, *args, **arguments)
            events = recorder.watch(events) if recorder else events
            async with contextlib.aclosing(events):
                async for event in events:
                    yield event


def _put_first(runner: Runner, plugins: list[BasePlugin]) -> None:
    """Adds plugins to a shallow copy of a Runner, and not to its original. Names stay unique."""
    manager = runner.plugin_manager = copy.copy(runner.plugin_manager)
    names = {plugin.name for plugin in plugins}
    manager.plugins = [*plugins, *(own for own in manager.plugins if own.name not in names)]


@contextlib.asynccontextmanager
async def _observing(recorder: Recorder, queue: LiveRequestQueue) -> AsyncIterator[None]:
    """Moves each request from the caller's queue to the recorder's, and notes how the call ends."""

    failure: Json | None = None

    async def move() -> None:
        while True:
            recorder.send(await queue.get())

    def sender_ended(sender: asyncio.Task[Any]) -> None:
        nonlocal failure
        failure = failure or endings.sender_died(sender)

    recorder.queue.source = queue
    recorder.queue.on_sender.append(lambda sender: sender.add_done_callback(sender_ended))
    moving, ending = asyncio.create_task(move()), endings.ending("stopped")
    try:
        yield
        if not queue.closed:
            ending = endings.ending("finished")
    except Exception as error:
        ending = endings.raised(error)
        raise
    finally:
        moving.cancel()
        recorder.close(failure or recorder.taps.log.failure() or ending)
        # What ADK never took goes back in order, since the caller may run the queue again.
        if untaken := await _emptied(recorder.queue):
            for request in untaken + await _emptied(queue):
                queue.send(request)


async def _emptied(queue: LiveRequestQueue) -> list[LiveRequest]:
    """Takes all that a queue holds. It has no public size, so a marker shows where that ends."""
    queue.send(marker := LiveRequest())
    requests = []
    while (request := await LiveRequestQueue.get(queue)) is not marker:
        requests.append(request)
    return requests
