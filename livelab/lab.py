"""The Lab: an agent, a backend, and every way to run them."""

import asyncio
import sys
from collections.abc import Iterable, Mapping
from concurrent.futures import Executor
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from google.adk.models import BaseLlm, Gemini

from livelab import clock
from livelab.agents import outside, tree
from livelab.agents.loading import AgentSource
from livelab.agents.stand_ins import tool_name
from livelab.arguments import Number, Whole, expect
from livelab.backends import Route
from livelab.backends.simulator.simulator import Rehearsal
from livelab.errors import InputError
from livelab.journal import Journal, Trace
from livelab.journal.records import badge_of
from livelab.media.line import Condition
from livelab.progress import progress_bar
from livelab.results import Check, Comparison, Recording
from livelab.script import Script
from livelab.session import Call, CallOptions, LabOptions, Runners, Session
from livelab.study import sweep
from livelab.study.workers import run_elsewhere
from livelab.variants import Config, Variant, as_variant, as_variants

if TYPE_CHECKING:  # its widgets are slow to import, so it loads when it is first used
    from livelab.console import Console

OneConfig = Config | Mapping[str, Variant]


class Lab:
    """Runs an ADK agent live, through the real Runner, and records what happens.

    The agent and the configs passed in are never changed.

    Args:
        agent: An Agent, a Workflow, an App, or an agent folder as `adk web` loads it.
        backend: `Simulator()`, `Replay(recording)`, or None for the agent's models as they are.
        model: A live model to use in place of the agent's.
        tools: Functions that stand in for tools with side effects, by the tool's name.
        state: The state that each session starts with.
        runs_dir: Where calls that cannot be rerun for free are kept. None keeps nothing.
        user_id: The user that ADK's sessions belong to.
        session_service: ADK's session service or its URI; in memory by default, like the next two.
        artifact_service: ADK's artifact service.
        memory_service: ADK's memory service.
        max_seconds: When a session ends by itself. On Gemini it is 15 minutes by default.
        setup_timeout_s: How long the server may take to answer a setup.

    Attributes:
        comparison: What the latest `compare` finished, even if it was interrupted.

    Example:
        >>> lab = Lab(agent, backend=Simulator())
        >>> lab.compare(Script().play(samples.hesitant), vary(silence_duration_ms=[300, 1500]))
    """

    def __init__(self, agent: AgentSource, **options: Any) -> None:
        self.runners = Runners(agent, LabOptions.given_to("Lab", options))
        self._routes: list[Route] = []
        self.comparison: Comparison | None = None
        self._runs: dict[Path, Journal | Trace] = {}  # by folder
        self._sessions: list[Session] = []

    @property
    def recordings(self) -> list[Recording]:
        """Every run so far, in order, open ones included."""
        runs = list(self._runs.values())
        return [Recording(run.trace() if isinstance(run, Journal) else run) for run in runs]

    @property
    def sessions(self) -> list[Session]:
        """The sessions that are open."""
        return [session for session in self._sessions if not session.call.ended.is_set()]

    def _variant(self, config: OneConfig) -> Variant:
        return as_variant(config, self.runners.backend.variant)

    def _track(self, call: Call) -> Session:
        """Lists a call among the lab's sessions and recordings. For the lab's loop."""
        session = Session(call)
        self._sessions = [*self.sessions, session]
        self._runs[call.journal.folder] = call.journal
        return session

    def open(
        self,
        config: OneConfig = None,
        *,
        opening_prompt: str | None = None,
        keepalive: str | None = None,
        max_seconds: float | None = None,
    ) -> Session:
        """Start a session with no widget. It is a context manager.

        Args:
            config: The RunConfig; by default `default_config()`, or on a replay the recorded one.
            opening_prompt: Text to send first, so that the agent opens the call.
            keepalive: Text to send after 10 s without a turn, since video alone never starts one.
            max_seconds: When it ends by itself, in place of the lab's.
        """
        variant = self._variant(config)
        options = CallOptions(
            opening_prompt=opening_prompt, keepalive=keepalive, max_seconds=max_seconds
        )
        self.runners.prepare()
        return clock.call(lambda: self._track(Call(self.runners, variant, options)))

    def talk(
        self,
        config_or_variants: Config | Mapping[str, Config] = None,
        *,
        camera: bool = False,
        opening_prompt: str | None = None,
        keepalive: str | None = None,
        max_seconds: float | None = None,
    ) -> Console:
        """The console, for one config or up to six. Nothing opens until Start is pressed.

        `camera` says whether the camera starts on. The rest is as for `open`.
        """
        from livelab.console import Console

        given = config_or_variants
        named = given if isinstance(given, Mapping) else {"default": given}
        variants = as_variants(named, self.runners.backend.variant)
        options = CallOptions(
            opening_prompt=opening_prompt, keepalive=keepalive, max_seconds=max_seconds
        )
        single = not isinstance(given, Mapping)
        return Console(self.runners, self._track, variants, options, single=single, camera=camera)

    def run(self, script: Script, config: OneConfig = None, *, realtime: bool = False) -> Recording:
        """Act out a script. A failed call does not raise, but prints its cause and its fix.

        On the simulator it runs on a virtual clock, much faster than life, unless `realtime`.
        """
        job = sweep.Job(script, self._variant(config), realtime=realtime)
        self.runners.prepare()
        recording = Recording(clock.run(job.run(self.runners, self._track)))
        _tell_failures([recording])
        return recording

    def compare(
        self,
        scripts: Script | Mapping[str, Script],
        variants: Mapping[str, Config],
        *,
        conditions: Mapping[str, Condition] | None = None,
        repeats: int = 1,
        concurrency: int = 4,
        workers: int = 1,
        executor: Executor | None = None,
        max_sessions: int | None = None,
        realtime: bool = False,
        progress: bool = True,
    ) -> Comparison:
        """Run each script under each condition and variant. One that fails fails no other.

        Args:
            scripts: What to send: a Script, `{name: Script}` or `scripts(path)`.
            variants: `vary(...)` or `{name: RunConfig}`.
            conditions: The bad lines to try, from `conditions(...)`.
            repeats: How often to run each. Repeats are interleaved across variants.
            concurrency: How many real-time sessions run at once.
            workers: How many processes to run on. Each works on a copy of the agent.
            executor: A cluster to run on instead. The lab's agent must be a folder.
            max_sessions: Needed, on Gemini, to allow more than 10 sessions.
            realtime: Whether to keep the simulator off the virtual clock.
            progress: Whether to show a progress bar.
        """
        chosen, runners = as_variants(variants, self.runners.backend.variant), self.runners
        jobs = sweep.plan(scripts, chosen, conditions, repeats, realtime)
        for name, value in (("concurrency", concurrency), ("workers", workers)):
            if not isinstance(value, Whole) or value < 1:
                raise InputError(f"{name} must be a whole number from 1, not {value!r}.")
        expect("max_sessions", max_sessions, Number | None, "a number")
        if executor and (isinstance(executor, type) or not hasattr(executor, "submit")):
            raise InputError(f"executor must be a pool, as in ProcessPoolExecutor(): {executor!r}.")
        if executor and workers > 1:
            raise InputError("Give workers= for this machine's cores, or executor=, but not both.")
        sweep.announce(runners, jobs, max_sessions)
        finished: dict[int, Recording] = {}

        def on_done(number: int, recording: Recording) -> None:
            finished[number] = recording
            self._runs[recording.trace.folder] = recording.trace
            bar.update()

        try:
            label = f"{runners.backend.tag} runs" if runners.backend.tag else "Runs"
            with progress_bar(label, "run", progress, total=len(jobs)) as bar:
                if executor or workers > 1:
                    run_elsewhere(runners, jobs, executor or workers, concurrency, on_done)
                else:
                    clock.run(sweep.run_here(runners, jobs, concurrency, self._track, on_done))
        except BaseException as error:
            if finished:
                error.add_note(f"{len(finished)} finished runs are kept in lab.comparison.")
            raise
        finally:
            recordings = [finished[number] for number in sorted(finished)]
            self.comparison = Comparison(recordings, variants=chosen) if recordings else None
        assert self.comparison is not None
        _tell_failures(self.comparison.recordings)
        return self.comparison

    def check(self, config: OneConfig = None) -> Check:
        """What ADK would really send for a config, and what is wrong with it.

        The setup goes to a loopback simulator, whatever the backend; no outside host is reached.
        """
        runners = self.runners
        if runners.folder:
            runners.folder.take_turn()
        # The model calls no tool, so those that the simulator might refuse get empty stand-ins.
        tools = [
            t for t in tree.real_tools(runners.root) if outside.held_model(t) or tree.slot_of(t)
        ]
        options = LabOptions(
            backend=Rehearsal(runners.backend),
            model=runners.options.model,
            tools={**dict.fromkeys(map(tool_name, tools), dict), **runners.stand_ins},
            state=runners.options.state,
        )
        checking = Runners(runners.app, options)
        checking.prepare()
        job = sweep.Job(Script(), self._variant(config), CallOptions(source="check"))
        return Check(clock.run(job.run(checking)))

    def model(self) -> BaseLlm:
        """A plain ADK model that reaches this lab's backend, for a Runner of your own."""
        self.runners.prepare()
        backend = self.runners.backend
        self._routes.append(route := backend.route())  # that Runner has none of the stand-ins
        return backend.connect(Gemini(model=self.runners.tapped().model), route.headers)

    def close(self) -> None:
        """End the open sessions, and close the agent's toolsets and plugins."""

        async def close() -> None:
            await asyncio.gather(*(session.call.stop() for session in self.sessions))
            await self.runners.close()
            while self._routes:
                self._routes.pop().release()

        clock.run(close())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Lab of {self.runners.app.name!r} on {self.runners.backend.title}>"


def _tell_failures(recordings: Iterable[Recording]) -> None:
    """Prints each distinct failure once, since a cell may go on to show only empty tables."""
    by_cause: dict[str, list[Recording]] = {}
    for recording in recordings:
        if recording.error:
            by_cause.setdefault(str(recording.error), []).append(recording)
    for cause, (first, *others) in by_cause.items():
        errors = first.findings.query("severity == 'error'")
        fix = errors.sort_values("t_s")["fix"].iloc[-1] if len(errors) else ""
        what = f"{len(others) + 1} calls" if others else "The call"
        what += f" ({badge})" if (badge := badge_of(first.trace)) else ""
        print(f"{what} failed. {cause}" + (f"\nFix: {fix}" if fix else ""), file=sys.stderr)
