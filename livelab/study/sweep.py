"""Runs a script under many variants: on the lab's loop, or on an executor."""

import asyncio
import contextlib
import itertools
import sys
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tqdm import tqdm

from livelab import clock
from livelab.agents import tree
from livelab.arguments import Whole
from livelab.backends import Backend
from livelab.errors import InputError
from livelab.journal import Trace
from livelab.script import Script
from livelab.script.steps import perform
from livelab.service import out_of_quota
from livelab.session import Call, CallOptions, LabOptions, Runners
from livelab.variants import Variant

FREE_SESSIONS = 10
MAX_RUNS = 10_000
QUOTA_BACKOFF_S = (2.0, 8.0, 30.0, 65.0)  # the last outlasts a limit that is counted by the minute
type OnCall = Callable[[Call], object]
type OnDone = Callable[[int, Trace], object]  # takes a job's number and its trace


@dataclass(frozen=True)
class Job:
    """One run of a script."""

    script: Script
    variant: Variant
    options: CallOptions = CallOptions(source="script")  # noqa: RUF009  it is frozen
    realtime: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.script, Script):
            kind = type(self.script).__name__
            raise InputError(f"Expected a Script, not a {kind}. Try Script().play(audio).")

    async def run(self, runners: Runners, on_call: OnCall | None = None) -> Trace:
        """Runs it on the lab's loop. However this is left, the call has ended."""
        backend, call = runners.backend, None
        virtual = backend.virtual_clock and not self.realtime
        options = replace(self.options, virtual=virtual, keep=backend.billed, speaker="modelled")

        def pace() -> clock.Pace:
            return call.pace() if call else clock.Pace.WAIT

        async with clock.virtual_time(pace) if virtual else contextlib.nullcontext():
            call = Call(runners, self.variant, options)
            try:
                if on_call:
                    on_call(call)
                await perform(self.script.steps, call)
            finally:
                await call.stop()
        return call.journal.trace()

    async def run_patiently(self, runners: Runners, on_call: OnCall | None = None) -> Trace:
        """Runs it, and tries again, later each time, while a billed backend's quota is used up."""
        for delay_s in QUOTA_BACKOFF_S if runners.backend.billed else ():
            trace = await self.run(runners, on_call)
            # A run that got as far as a tool is not repeated: the tool would run twice.
            if not (trace.error and out_of_quota(trace.error.reason)) or trace.of("tool"):
                return trace
            await asyncio.sleep(delay_s)
        return await self.run(runners, on_call)


def plan(
    script: Script, variants: Mapping[str, Variant], repeats: int, realtime: bool
) -> list[Job]:
    """The runs of a comparison, interleaved so that a slow minute hits every variant alike."""
    if not isinstance(repeats, Whole) or not 0 < repeats * len(variants) <= MAX_RUNS:
        raise InputError(
            f"repeats must be a whole number for 1 to {MAX_RUNS} runs, not {repeats!r}."
        )
    options = CallOptions(source="script", isolated=True)
    return [
        Job(script, variant, replace(options, name=name, repeat=repeat), realtime)
        for repeat in range(repeats)
        for name, variant in variants.items()
    ]


def announce(runners: Runners, jobs: Sequence[Job], max_sessions: int | None) -> None:
    """Refuses a sweep that is larger than was allowed, and names the real tools that it may run."""
    backend = runners.backend
    limit = FREE_SESSIONS if max_sessions is None and backend.billed else max_sessions
    if limit is not None and len(jobs) > limit:
        raise InputError(
            f"This would open {len(jobs)} sessions, and the limit is {limit}. On Gemini each is "
            f"billed. To go ahead, pass max_sessions={len(jobs)}."
        )
    runners.prepare()
    for job in jobs:
        runners.tapped(job.variant)
    names = sorted({tree.tool_name(tool) for tool in tree.real_tools(runners.tapped().root)})
    if real := [name for name in names if backend.may_call(name)]:
        print(
            f"These {len(jobs)} sessions may run real tools: {', '.join(real)}. "
            "Lab(tools={name: function}) stands in for one.",
            file=sys.stderr,
        )


def progress_bar(backend: Backend, total: int, show: bool) -> tqdm[Any]:
    """A bar for a terminal or a cell, never for a log. It is text, so a saved notebook is tidy."""
    in_a_cell = type(sys.stdout).__module__.startswith("ipykernel")  # where stderr is red
    stream = sys.stdout if in_a_cell else sys.stderr
    show = show and (in_a_cell or stream.isatty())
    label = f"{backend.tag} runs" if backend.tag else "Runs"
    return tqdm(total=total, desc=label, unit="run", disable=not show, file=stream, ncols=72)


async def run_here(
    runners: Runners, jobs: Sequence[Job], concurrency: int, on_call: OnCall, on_done: OnDone
) -> None:
    """Runs the jobs on the lab's loop."""
    waiting = iter(enumerate(jobs))

    async def work() -> None:
        for number, job in waiting:
            on_done(number, await job.run_patiently(runners, on_call))

    try:
        async with asyncio.TaskGroup() as workers:
            for _ in range(concurrency):
                workers.create_task(work())
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None


def run_on(
    executor: Executor, runners: Runners, jobs: Sequence[Job], concurrency: int, on_done: OnDone
) -> None:
    """Runs the jobs on an executor. If calls are billed, at most `concurrency` are out at once."""
    options = runners.options
    own_services = options.session_service or options.artifact_service or options.memory_service
    if runners.folder is None or own_services:
        raise InputError(
            "With executor=, each worker builds its own Lab. Give this one an agent folder, "
            'as in Lab("path/to/agent"), and leave its services in memory.'
        )
    waiting, limit = iter(enumerate(jobs)), concurrency if runners.backend.billed else len(jobs)
    running: dict[Future[Trace], int] = {}
    try:
        while True:
            for number, job in itertools.islice(waiting, limit - len(running)):
                running[executor.submit(_work, runners.folder.path, options, job)] = number
            if not running:
                return
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                on_done(running.pop(future), future.result())
    finally:
        for future in running:
            future.cancel()


def _work(agent: Path, options: LabOptions, job: Job) -> Trace:
    """One job in a worker, which loads the agent and finds any key in its own environment."""
    runners = Runners(agent, options)
    try:
        runners.prepare()
        return clock.run(job.run_patiently(runners))
    finally:
        clock.run(runners.close())
