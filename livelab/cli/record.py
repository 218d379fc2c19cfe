"""`livelab record`: any program's calls, through the relay."""

import contextlib
import os
import shlex
import shutil
import signal
from typing import Any

import click

from livelab.arguments import as_path
from livelab.cli.simulate import chosen_simulator, simulator_options
from livelab.errors import InputError
from livelab.wording import count


@click.command(context_settings={"allow_interspersed_args": False})
@click.option(
    "--runs-dir",
    type=click.Path(file_okay=False),
    default="livelab-runs",
    show_default=True,
    help="Where each call gets a folder.",
)
@click.option("--simulator", is_flag=True, help="Answer with the simulator, which needs no key.")
@simulator_options
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
def record(runs_dir: str, simulator: bool, command: tuple[str, ...], **options: Any) -> None:
    """Run COMMAND unchanged, record its Live API calls, and exit with its status.

    For example: livelab record -- adk web
    """
    if not (program := shutil.which(command[0])):
        raise InputError(f"There is no program {command[0]!r} to run. Check its name and PATH.")
    import asyncio

    from livelab.relay import check_dotenv_files, relaying

    backend = chosen_simulator(simulator, **options)
    if not backend:
        check_dotenv_files(command)

    async def run() -> tuple[int, int]:
        async with relaying(backend, as_path(runs_dir)) as relay:
            if backend:
                click.echo("livelab: calls are SIMULATED, and do not reach Gemini.", err=True)
            # Signals are caught before the program starts, so that none is lost meanwhile.
            signals, loop = asyncio.Queue[int](), asyncio.get_running_loop()
            for name in {"SIGINT", "SIGTERM", "SIGHUP"} & set(signal.Signals.__members__):
                signal.signal(
                    signal.Signals[name],
                    lambda number, _: loop.call_soon_threadsafe(signals.put_nowait, number),
                )
            env = os.environ | relay.variables
            try:
                child = await asyncio.create_subprocess_exec(program, *command[1:], env=env)
            except OSError as error:
                raise InputError(f"Cannot run {command[0]!r}: {error.strerror}.") from error

            async def pass_signals_on() -> None:
                while number := await signals.get():
                    # A terminal sends Ctrl+C to the program itself, and a second would be forceful.
                    if number != signal.SIGINT or not any(map(os.isatty, range(3))):
                        with contextlib.suppress(ProcessLookupError):
                            os.kill(child.pid, number)

            passing = asyncio.create_task(pass_signals_on())
            status = await child.wait()
            passing.cancel()
            return status, relay.calls.recorded

    status, calls = asyncio.run(run())
    advice = f"Next: livelab findings {shlex.quote(runs_dir)}"
    if not calls:
        advice = "A program that sets its own base URL goes past the relay."
    click.echo(f"livelab: recorded {count(calls, 'call')}. {advice}", err=True)
    raise SystemExit(status if status >= 0 else 128 - status)  # as a shell reports a signal
