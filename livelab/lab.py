"""The Lab: an agent, a backend, and every way to run them."""

import asyncio
from collections.abc import Mapping
from concurrent.futures import Executor
from functools import partial
from typing import TYPE_CHECKING, Any, Self

from google.adk.artifacts import BaseArtifactService
from google.adk.memory import BaseMemoryService
from google.adk.models import BaseLlm
from google.adk.sessions import BaseSessionService

from livelab import clock
from livelab.agents.loading import AgentSource
from livelab.agents.tree import StandIns
from livelab.arguments import Number, PathLike, Whole, expect
from livelab.backends.simulator import Simulator
from livelab.errors import InputError
from livelab.journal import Journal, Trace
from livelab.results import Check, Comparison, Recording
from livelab.script import Script
from livelab.session import Call, Rig, Session
from livelab.study import sweep
from livelab.variants import Config, Variant, as_variant, as_variants

if TYPE_CHECKING:
    from livelab.console import Console

OneConfig = Config | Mapping[str, Variant]


class Lab:
    """Runs an ADK agent live, through the real Runner, and records what happens.

    The agent and the configs passed in are never changed.

    Args:
        agent: An Agent, an App, or an agent folder as `adk web` loads it, `.env` included.
        backend: `Simulator()`, or None to use the agent's models as ADK would.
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

    def __init__(
        self,
        agent: AgentSource,
        *,
        backend: Simulator | None = None,
        model: str | None = None,
        tools: StandIns | None = None,
        state: dict[str, Any] | None = None,
        runs_dir: PathLike | None = "livelab-runs",
        user_id: str = "user",
        session_service: BaseSessionService | str | None = None,
        artifact_service: BaseArtifactService | None = None,
        memory_service: BaseMemoryService | None = None,
        max_seconds: float | None = None,
        setup_timeout_s: float = 15.0,
    ) -> None:
        self.rig = Rig(
            agent,
            backend=backend,
            model=model,
            tools=tools,
            state=state,
            runs_dir=runs_dir,
            user_id=user_id,
            session_service=session_service,
            artifact_service=artifact_service,
            memory_service=memory_service,
            max_seconds=max_seconds,
            setup_timeout_s=setup_timeout_s,
        )
        self.comparison: Comparison | None = None
        self._runs: list[Journal | Trace] = []
        self._sessions: list[Session] = []

    @property
    def recordings(self) -> list[Recording]:
        """Every run so far, in order, open ones included."""
        return [Recording(r.trace() if isinstance(r, Journal) else r) for r in self._runs[:]]

    @property
    def sessions(self) -> list[Session]:
        """The sessions that are open."""
        return [session for session in self._sessions if not session.call.ended.is_set()]

    def track(self, call: Call) -> Session:
        """List a call among the lab's sessions and recordings. For the lab's loop."""
        session = Session(call)
        self._sessions = [*self.sessions, session]
        self._runs.append(call.journal)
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
            config: The RunConfig; by default `default_config()`.
            opening_prompt: Text to send first, so that the agent opens the call.
            keepalive: Text to send after 10 s without a turn, since video alone never starts one.
            max_seconds: When it ends by itself, in place of the lab's.
        """
        self.rig.prepare()
        start = partial(Call, self.rig, as_variant(config), max_seconds=max_seconds)
        return clock.call(
            lambda: self.track(start(opening_prompt=opening_prompt, keepalive=keepalive))
        )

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
        return Console(
            self,
            as_variants(given if isinstance(given, Mapping) else {"default": given}),
            single=not isinstance(given, Mapping),
            camera=camera,
            opening_prompt=opening_prompt,
            keepalive=keepalive,
            max_seconds=max_seconds,
        )

    def run(self, script: Script, config: OneConfig = None, *, realtime: bool = False) -> Recording:
        """Act out a script. A failed call does not raise: its cause is in `recording.error`.

        On the simulator it runs on a virtual clock, much faster than life, unless `realtime`.
        """
        job = sweep.Job(script, as_variant(config), realtime=realtime)
        self.rig.prepare()
        return Recording(clock.run(job.run(self.rig, self.track)))

    def compare(
        self,
        script: Script,
        variants: Mapping[str, Config],
        *,
        repeats: int = 1,
        concurrency: int = 4,
        executor: Executor | None = None,
        max_sessions: int | None = None,
        realtime: bool = False,
        progress: bool = True,
    ) -> Comparison:
        """Run one script under each variant. One that fails does not fail the others.

        Args:
            script: What to send.
            variants: `vary(...)` or `{name: RunConfig}`.
            repeats: How often to run each. Repeats are interleaved across variants.
            concurrency: How many real-time sessions run at once.
            executor: A pool or cluster to run on. The lab's agent must be a folder.
            max_sessions: Needed, on Gemini, to allow more than 10 sessions.
            realtime: Whether to keep the simulator off the virtual clock.
            progress: Whether to show a progress bar.
        """
        jobs = sweep.plan(script, as_variants(variants), repeats, realtime)
        if not isinstance(concurrency, Whole) or concurrency < 1:
            raise InputError(f"concurrency must be a whole number from 1, not {concurrency!r}.")
        expect("max_sessions", max_sessions, Number | None, "a number")
        if executor and (isinstance(executor, type) or not hasattr(executor, "submit")):
            raise InputError(f"executor must be a pool, as in ProcessPoolExecutor(): {executor!r}.")
        sweep.announce(self.rig, jobs, max_sessions)
        finished: dict[int, Trace] = {}
        try:
            with sweep.progress_bar(self.rig, len(jobs), progress) as bar:
                if executor is None:
                    clock.run(
                        sweep.run_here(self.rig, jobs, concurrency, self.track, finished, bar)
                    )
                else:
                    sweep.run_on(executor, self.rig, jobs, concurrency, finished, bar)
        except KeyboardInterrupt as interrupt:
            interrupt.add_note(f"{len(finished)} finished runs are kept in lab.comparison.")
            raise
        finally:
            traces = [finished[number] for number in sorted(finished)]
            self._runs += traces if executor else []
            self.comparison = Comparison([Recording(t) for t in traces]) if traces else None
        assert self.comparison is not None
        return self.comparison

    def check(self, config: OneConfig = None) -> Check:
        """What ADK would really send for a config, and what is wrong with it.

        The setup goes to a loopback simulator, whatever the backend; no outside host is reached.
        """
        rig = self.rig.for_checking()
        rig.prepare()
        job = sweep.Job(Script(), as_variant(config), source="check")
        return Check(clock.run(job.run(rig)))

    def model(self) -> BaseLlm:
        """A plain ADK model that reaches this lab's backend, for a Runner of your own."""
        self.rig.prepare()
        return self.rig.plain_model()

    def close(self) -> None:
        """End the open sessions, and close the agent's toolsets and plugins."""

        async def close() -> None:
            await asyncio.gather(*(session.call.stop() for session in self.sessions))
            await self.rig.close()

        clock.run(close())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        backend = "the simulator" if self.rig.simulated else "Gemini"
        return f"<Lab of {self.rig.app.name!r} on {backend}>"
