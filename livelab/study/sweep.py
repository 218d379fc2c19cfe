"""Plans the runs of a comparison, and runs them on the lab's loop."""

import asyncio
import contextlib
import itertools
import sys
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from livelab import clock
from livelab.agents import tree
from livelab.agents.stand_ins import tool_name
from livelab.arguments import Whole
from livelab.errors import InputError
from livelab.journal import Trace
from livelab.media.line import Condition
from livelab.results import Recording
from livelab.script import Script
from livelab.script.steps import degrade, has_audio, perform
from livelab.service import out_of_quota
from livelab.session import Call, CallOptions, Runners
from livelab.study.shelf import outcome_of, shelve
from livelab.variants import Variant

FREE_SESSIONS = 10
MAX_RUNS = 10_000
QUOTA_BACKOFF_S = (2.0, 8.0, 30.0, 65.0)  # the last outlasts a limit that is counted by the minute
type OnCall = Callable[[Call], object]
type OnDone = Callable[[int, Recording], object]  # takes a job's number and its result


@dataclass(frozen=True)
class Job:
    """One run of a script."""

    script: Script
    variant: Variant
    options: CallOptions = CallOptions(source="script")  # noqa: RUF009  it is frozen
    realtime: bool = False
    condition: Condition = Condition()  # noqa: RUF009

    def __post_init__(self) -> None:
        if not isinstance(self.script, Script):
            kind = type(self.script).__name__
            raise InputError(f"Expected a Script, not a {kind}. Try Script().play(audio).")

    async def run(self, runners: Runners, on_call: OnCall | None = None) -> Trace:
        """Runs it on the lab's loop. However this is left, the call has ended."""
        backend, call = runners.backend, None
        virtual = backend.virtual_clock and not self.realtime
        options = replace(
            self.options,
            virtual=virtual,
            keep=backend.billed,
            speaker="modelled",
            state=self.script.state,
        )

        def pace() -> clock.Pace:
            return call.pace() if call else clock.Pace.WAIT

        async with clock.virtual_time(pace) if virtual else contextlib.nullcontext():
            call = Call(runners, self.variant, options)
            try:
                if on_call:
                    on_call(call)
                seed = zlib.crc32(ascii(options.script).encode())  # the same for every variant
                degrade(self.script.steps, call, self.condition, seed)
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
    scripts: Script | Mapping[str, Script],
    variants: Mapping[str, Variant],
    conditions: Mapping[str, Condition] | None,
    repeats: int,
    realtime: bool,
) -> list[Job]:
    """The runs of a comparison.

    Variants take turns, so that a slow minute hits all alike and each clip is analysed only once.
    """
    named = _named(scripts, Script, 'a Script, {name: Script} or scripts("a/folder")')
    lines = _named(Condition() if conditions is None else conditions, Condition, "conditions(...)")
    if conditions and not any(has_audio(script.steps) for _, script in named):
        raise InputError("Conditions act on the microphone, and no script plays audio. Add a clip.")
    each = len(named) * len(lines) * len(variants)
    if not isinstance(repeats, Whole) or not 0 < repeats * each <= MAX_RUNS:
        raise InputError(
            f"A comparison takes 1 to {MAX_RUNS} runs, and this has {each} times repeats="
            f"{repeats!r}. Give a whole number of repeats, or fewer scripts or variants."
        )
    options = partial(CallOptions, source="script", isolated=True)
    runs = itertools.product(range(repeats), named, lines, variants.items())
    return [
        Job(
            script,
            variant,
            options(name=name, repeat=repeat, script=caller, condition=line),
            realtime,
            condition,
        )
        for repeat, (caller, script), (line, condition), (name, variant) in runs
    ]


def _named[T](given: object, kind: type[T], advice: str) -> list[tuple[str | None, T]]:
    if isinstance(given, kind):
        return [(None, given)]
    if not (
        isinstance(given, Mapping) and given and all(isinstance(v, kind) for v in given.values())
    ):
        raise InputError(f"Expected {advice}, not this {type(given).__name__}.")
    return [(str(name), value) for name, value in given.items()]


def announce(runners: Runners, jobs: Sequence[Job], max_sessions: int | None) -> None:
    """Refuses a sweep that is larger than was allowed, and names the real tools that it may run."""
    runners.prepare()
    backend = runners.backend
    limit = FREE_SESSIONS if max_sessions is None and backend.billed else max_sessions
    if limit is not None and len(jobs) > limit:
        raise InputError(
            f"This would open {len(jobs)} sessions, and the limit is {limit}. On Gemini each is "
            f"billed. To go ahead, pass max_sessions={len(jobs)}."
        )
    for variant in {job.options.name: job.variant for job in jobs}.values():
        runners.tapped(variant)
    names = sorted({tool_name(tool) for tool in tree.real_tools(runners.tapped().root)})
    if real := [name for name in names if backend.may_call(name)]:
        print(
            f"These {len(jobs)} sessions may run real tools: {', '.join(real)}. "
            "Lab(tools={name: function}) stands in for one.",
            file=sys.stderr,
        )


async def run_here(
    runners: Runners, jobs: Sequence[Job], concurrency: int, on_call: OnCall, on_done: OnDone
) -> None:
    """Runs the jobs on the lab's loop."""
    waiting = iter(enumerate(jobs))

    async def work() -> None:
        for number, job in waiting:
            trace = await job.run_patiently(runners, on_call)
            # Analysing it now would hold up the calls that run beside it in real time.
            virtual = trace.manifest["clock"] == "virtual"
            on_done(number, shelve(outcome_of(trace)) if virtual else Recording(trace))

    try:
        async with asyncio.TaskGroup() as workers:
            for _ in range(concurrency):
                workers.create_task(work())
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
