"""`livelab simulate`: the simulator on a loopback port, for any client."""

import contextlib
import os
import shlex
import signal
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from livelab.arguments import as_path

if TYPE_CHECKING:
    from livelab.backends import Simulator


def simulator_options[F: Callable[..., Any]](command: F) -> F:
    """Adds the options that `chosen_simulator` takes."""
    fault = "Something that goes wrong in each call, such as drop,at=5 or go_away,at=10."
    for option in (
        click.option("--no-speech", is_flag=True, help="Hum, with no speech models."),
        click.option("--call-tool", multiple=True, metavar="NAME", help="A tool it may call."),
        click.option("--fault", multiple=True, metavar="FAULT", help=fault),
    ):
        command = option(command)
    return command


def chosen_simulator(wanted: bool, **options: Any) -> Simulator | None:
    """The simulator for a command that has `--simulator`, or None without that flag."""
    if not wanted and any(options.values()):
        raise click.UsageError(
            "--fault, --call-tool and --no-speech are the simulator's. Add --simulator."
        )
    return _prepared(**options) if wanted else None


def _prepared(no_speech: bool, call_tool: tuple[str, ...], fault: tuple[str, ...]) -> Simulator:
    """The simulator that the command line asks for."""
    from livelab.backends import Fault, Simulator

    faults = [Fault.parse(text) for text in fault]
    simulator = Simulator(speech=False if no_speech else None, call_tools=call_tool, faults=faults)
    simulator.prepare()
    return simulator


@click.command()
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="By default, any free one.")
@click.option("--runs-dir", type=click.Path(file_okay=False), help="Record each call there.")
@simulator_options
def simulate(port: int, runs_dir: Path | None, **options: Any) -> None:
    """Serve a simulated Live API, and print the variables that point a client at it."""
    import asyncio

    from livelab.relay import relaying

    simulator = _prepared(**options)

    async def run() -> None:
        stopping, loop = asyncio.Event(), asyncio.get_running_loop()
        signal.signal(signal.SIGTERM, lambda *_: loop.call_soon_threadsafe(stopping.set))
        async with relaying(simulator, runs_dir and as_path(runs_dir), port) as relay:
            click.echo("# SIMULATED Live API, not Gemini. Paste this into the client's shell:")
            for name, value in relay.variables.items():
                click.echo(_assignment(name, value))
            sound = "hears and speaks" if simulator.speech else "hums"
            click.echo(f"# It {sound}. Ctrl+C stops it.")
            await stopping.wait()

    with contextlib.suppress(KeyboardInterrupt):
        asyncio.run(run())


def _assignment(name: str, value: str) -> str:
    if os.name == "nt":
        return "$env:{} = '{}'".format(name, value.replace("'", "''"))
    return f"export {name}={shlex.quote(value)}"
