"""Runs a study's jobs in other processes: the lab's own workers, or an executor of the user's."""

import contextlib
import itertools
import multiprocessing.connection
import os
import pickle
import signal
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait

import cloudpickle

from livelab import clock
from livelab.arguments import Whole
from livelab.errors import InputError
from livelab.journal.records import TemporaryFolder
from livelab.session import Runners
from livelab.study.shelf import Outcome, outcome_of, shelve
from livelab.study.sweep import Job, OnDone

_LARGEST_BATCH = 24
_FEWEST_BATCHES = 8  # so that the workers end at about the same time


def run_elsewhere(
    runners: Runners, jobs: Sequence[Job], where: Executor | int, concurrency: int, on_done: OnDone
) -> None:
    """Runs the jobs on an executor, or on so many new processes.

    If calls are billed, at most `concurrency` are out at once.
    """
    own, billed = isinstance(where, Whole), runners.backend.billed
    lab, waiting = _packed(runners, stays_local=own), iter(_batches(jobs, billed))
    running: dict[Future[list[Outcome]], tuple[int, ...]] = {}
    with contextlib.ExitStack() as stack:
        limit = concurrency if billed else len(jobs)
        if isinstance(where, Whole):
            limit = min(limit, 2 * int(where))
            where = stack.enter_context(_processes(min(int(where), limit)))
        else:
            stack.callback(lambda: [future.cancel() for future in running])
        while True:
            for numbers in itertools.islice(waiting, limit - len(running)):
                running[where.submit(_work, lab, [jobs[n] for n in numbers])] = numbers
            if not running:
                return
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                for number, outcome in zip(running.pop(future), future.result(), strict=True):
                    on_done(number, shelve(outcome))


def _packed(runners: Runners, stays_local: bool) -> bytes:
    """What a worker builds its own Lab from. cloudpickle can carry what a notebook defines."""
    options = runners.options
    services = options.session_service, options.artifact_service, options.memory_service
    if any(services):
        raise InputError("Each worker builds its own Lab. Leave this one's services in memory.")
    if runners.folder is None and not stays_local:  # an agent's model may hold a key
        raise InputError(
            'With executor=, give the Lab an agent folder, as in Lab("path/to/agent"). '
            "For this machine's cores, workers= takes any agent."
        )
    try:
        return bytes(
            cloudpickle.dumps((runners.folder.path if runners.folder else runners.app, options))
        )
    except Exception as error:
        raise InputError(
            f"The agent or a stand-in holds something that cannot be sent to a worker: {error}. "
            "Make that inside the tool, move the agent to a folder, or use workers=1."
        ) from error


@contextlib.contextmanager
def _processes(count: int) -> Iterator[Executor]:
    """A pool that leaves Ctrl-C to this process, and leaves nothing behind however it is left."""
    from loky import ProcessPoolExecutor

    scratch = TemporaryFolder()
    lifeline, held = multiprocessing.Pipe(duplex=False)
    pool = ProcessPoolExecutor(
        count,
        initializer=_start_worker,
        initargs=(lifeline,),
        env={"TMPDIR": str(scratch.path), "OPENBLAS_NUM_THREADS": "1"},
    )
    with lifeline, held:
        try:
            yield pool
        finally:
            pool.shutdown(kill_workers=True)


def _start_worker(lifeline: multiprocessing.connection.Connection) -> None:
    """Ends this worker when the pipe closes, as it does even if the lab's process is killed."""

    def watch() -> None:
        multiprocessing.connection.wait([lifeline])
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()


def _batches(jobs: Sequence[Job], billed: bool) -> list[tuple[int, ...]]:
    """The jobs' numbers in batches. A worker that gets a clip's variants hears it only once."""
    largest = 1 if billed else min(_LARGEST_BATCH, max(1, len(jobs) // _FEWEST_BATCHES))
    alike = itertools.groupby(
        range(len(jobs)), lambda n: (jobs[n].script, jobs[n].options.condition)
    )
    return [b for _, numbers in alike for b in itertools.batched(numbers, largest, strict=False)]


def _work(lab: bytes, jobs: Sequence[Job]) -> list[Outcome]:
    """A batch in a worker, which loads the agent and finds any key in its own environment."""
    runners = Runners(*pickle.loads(lab))
    try:
        runners.prepare()
        return [outcome_of(clock.run(job.run_patiently(runners))) for job in jobs]
    finally:
        clock.run(runners.close())
