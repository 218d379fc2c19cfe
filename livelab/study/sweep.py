"""Runs a script under many variants: on the lab's loop, or on an executor."""

import asyncio
import contextlib
import itertools
import sys
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from dataclasses import dataclass
from typing import Any, Literal

from tqdm import tqdm

from livelab import clock
from livelab.agents import tree
from livelab.arguments import Whole
from livelab.errors import InputError
from livelab.journal import Trace
from livelab.script import Script
from livelab.service import out_of_quota
from livelab.session import Call, Rig
from livelab.session.performer import perform
from livelab.variants import Variant

FREE_SESSIONS = 10
MAX_RUNS = 10_000
QUOTA_BACKOFF_S = (2.0, 8.0, 30.0)
_Track = Callable[[Call], object]


@dataclass(frozen=True)
class Job:
    """One run of a script."""

    script: Script
    variant: Variant
    name: str = "default"
    repeat: int = 0
    realtime: bool = False
    source: Literal["script", "check"] = "script"

    def __post_init__(self) -> None:
        if not isinstance(self.script, Script):
            kind = type(self.script).__name__
            raise InputError(f"Expected a Script, not a {kind}. Try Script().play(audio).")

    async def run(self, rig: Rig, track: _Track | None = None) -> Trace:
        """Run it on the lab's loop. However this is left, the call has ended."""
        virtual, call = rig.simulated and not self.realtime, None

        def pace() -> clock.Pace:
            return call.life.pace() if call else clock.Pace.WAIT

        async with clock.virtual_time(pace) if virtual else contextlib.nullcontext():
            call = Call(
                rig,
                self.variant,
                name=self.name,
                repeat=self.repeat,
                source=self.source,
                keep=not rig.simulated,
                speaker="modelled",
                virtual=virtual,
            )
            try:
                if track:
                    track(call)
                await perform(self.script.steps, call)
            finally:
                await call.stop()
        return call.journal.trace()

    async def run_patiently(self, rig: Rig, track: _Track | None = None) -> Trace:
        """Run it, and on Gemini try again, later each time, while the quota is used up."""
        for delay_s in () if rig.simulated else QUOTA_BACKOFF_S:
            trace = await self.run(rig, track)
            # A run that got as far as a tool is not repeated: the tool would run twice.
            if not (trace.error and out_of_quota(trace.error.reason)) or trace.of("tool"):
                return trace
            await asyncio.sleep(delay_s)
        return await self.run(rig, track)


def plan(
    script: Script, variants: Mapping[str, Variant], repeats: int, realtime: bool
) -> list[Job]:
    """The runs of a comparison, interleaved so that a slow minute hits every variant alike."""
    if not isinstance(repeats, Whole) or not 0 < repeats * len(variants) <= MAX_RUNS:
        raise InputError(
            f"repeats must be a whole number for 1 to {MAX_RUNS} runs, not {repeats!r}."
        )
    return [
        Job(script, variant, name, repeat, realtime)
        for repeat in range(repeats)
        for name, variant in variants.items()
    ]


def announce(rig: Rig, jobs: Sequence[Job], max_sessions: int | None) -> None:
    """Refuse a sweep that is larger than was allowed, and name the real tools that it may run."""
    limit = max_sessions if max_sessions is not None or rig.simulated else FREE_SESSIONS
    if limit is not None and len(jobs) > limit:
        raise InputError(
            f"This would open {len(jobs)} sessions, and the limit is {limit}. On Gemini each is "
            f"billed. To go ahead, pass max_sessions={len(jobs)}."
        )
    rig.prepare()
    for job in jobs:
        rig.stage(job.variant.agent)
    names = sorted({tree.tool_name(tool) for tool in tree.real_tools(rig.stage({}).root)})
    if real := [name for name in names if not rig.backend or rig.backend.may_call(name)]:
        print(
            f"These {len(jobs)} sessions may run real tools: {', '.join(real)}. "
            "Lab(tools={name: function}) stands in for one.",
            file=sys.stderr,
        )


def progress_bar(rig: Rig, total: int, show: bool) -> tqdm[Any]:
    """A bar that counts finished runs. In a notebook it is text, so that a saved one is tidy."""
    label = "SIMULATED runs" if rig.simulated else "Runs"
    in_a_cell = type(sys.stdout).__module__.startswith("ipykernel")  # where stderr is red
    stream = sys.stdout if in_a_cell else sys.stderr
    return tqdm(total=total, desc=label, unit="run", disable=not show, file=stream, ncols=72)


async def run_here(
    rig: Rig,
    jobs: Sequence[Job],
    concurrency: int,
    track: _Track,
    finished: dict[int, Trace],
    bar: tqdm[Any],
) -> None:
    """Run the jobs on the lab's loop, putting each trace in `finished` under its job's number."""
    waiting = iter(enumerate(jobs))

    async def work() -> None:
        for number, job in waiting:
            finished[number] = await job.run_patiently(rig, track)
            bar.update()

    try:
        async with asyncio.TaskGroup() as workers:
            for _ in range(concurrency):
                workers.create_task(work())
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None


def run_on(
    executor: Executor,
    rig: Rig,
    jobs: Sequence[Job],
    concurrency: int,
    finished: dict[int, Trace],
    bar: tqdm[Any],
) -> None:
    """Run the jobs on an executor. On Gemini, at most `concurrency` are out at once."""
    recipe, waiting = rig.recipe(), iter(enumerate(jobs))
    limit = len(jobs) if rig.simulated else concurrency
    running: dict[Future[Trace], int] = {}
    try:
        while len(finished) < len(jobs):
            for number, job in itertools.islice(waiting, limit - len(running)):
                running[executor.submit(_work, recipe, job)] = number
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                finished[running.pop(future)] = future.result()
                bar.update()
    finally:
        for future in running:
            future.cancel()


def _work(recipe: dict[str, Any], job: Job) -> Trace:
    """One job in a worker, which loads the agent and finds any key in its own environment."""
    rig = Rig(**recipe)
    try:
        rig.prepare()
        return clock.run(job.run_patiently(rig))
    finally:
        clock.run(rig.close())
