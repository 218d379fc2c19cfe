"""`livelab serve`: the bridge on a port."""

import contextlib
import gc
import logging
import os
import signal
import threading
from pathlib import Path
from typing import Any

import click

from livelab.arguments import as_path
from livelab.cli.simulate import chosen_simulator, simulator_options

EXIT_GRACE_S = 15  # running tools get 10 s, and recordings a moment more


@click.command()
@click.argument("agent_dir", type=click.Path(path_type=Path))
@click.option("--simulator", is_flag=True, help="Answer from the simulator, with no key.")
@simulator_options
@click.option("--config", type=click.Path(path_type=Path), help="A RunConfig as JSON.")
@click.option("--model", help="A live model, in place of the agent's.")
@click.option("--host", default="127.0.0.1", help="Any but loopback needs LIVELAB_TOKEN set.")
@click.option("--port", type=click.IntRange(0, 65535), default=8000, show_default=True)
@click.option(
    "--runs-dir",
    type=click.Path(file_okay=False, path_type=Path),
    help="Record calls here. By default livelab-runs on loopback, and nowhere otherwise.",
)
@click.option("--no-record", is_flag=True, help="Keep no recordings.")
@click.option(
    "--session-service-uri",
    "--session_service_uri",
    "session_service",
    envvar="LIVELAB_SESSION_SERVICE_URI",
    show_envvar=True,
    help="As for adk web, such as sqlite:///sessions.db. By default, in memory.",
)
@click.option("--opening-prompt", help="Text to send as each call opens.")
@click.option("--keepalive", help="Text to send after 10 s without a turn.")
@click.option("--video-fps", default=1.0, help="The frame rate that clients follow, at most 1.")
@click.option("--allow-origin", "allowed_origins", multiple=True, help="A site that may connect.")
@click.option("--allow-host", "allowed_hosts", multiple=True, help="A name that a proxy forwards.")
@click.option("--max-calls", "calls", type=int, help="Connections at once.")
@click.option("--idle-seconds", "idle_s", type=float, help="Close a client that is quiet so long.")
@click.option("--max-seconds", "call_s", type=float, help="End a call after so long.")
@click.option("--log-transcripts", is_flag=True, help="Log what is said.")
@click.option(
    "--bidi-demo",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Serve the client of ADK's bidi-demo from this folder, its app/static.",
)
def serve(
    agent_dir: Path,
    simulator: bool,
    config: Path | None,
    host: str,
    port: int,
    runs_dir: Path | None,
    no_record: bool,
    bidi_demo: Path | None,
    **options: Any,
) -> None:
    """Serve an agent to web and phone clients over a WebSocket."""
    simulation = {name: options.pop(name) for name in ("no_speech", "call_tool", "fault")}
    backend = chosen_simulator(simulator, **simulation)
    if no_record and runs_dir:
        raise click.UsageError("--no-record and --runs-dir contradict each other. Give one.")
    if bidi_demo and not (bidi_demo / "index.html").is_file():
        raise click.UsageError(f"{bidi_demo} has no index.html. Give the demo's app/static.")

    import asyncio

    from fastapi.responses import FileResponse
    from fastapi.staticfiles import StaticFiles

    from livelab.bridge import Limits, access, connection, create_app, hosting
    from livelab.errors import InputError
    from livelab.session.startup import screen_logs
    from livelab.variants import read_config

    # Never an option, since every user of a machine can read a command line.
    token = os.environ.get("LIVELAB_TOKEN", "").strip() or None
    if not access.is_loopback(host):
        if not token:
            raise InputError(
                f"Serving on {host!r} lets others use your model, so it needs a token. "
                "Set LIVELAB_TOKEN to a long random string."
            )
        options["allowed_hosts"] = options["allowed_hosts"] or ["*"]
    elif not runs_dir and not no_record:
        runs_dir = Path("livelab-runs")
    folder = runs_dir and as_path(runs_dir).absolute()
    limits = {name: options.pop(name) for name in ("calls", "idle_s", "call_s")}
    app = create_app(
        agent_dir,
        read_config(config) if config else None,
        backend=backend,
        runs_dir=folder,
        token=token,
        limits=Limits(**{name: value for name, value in limits.items() if value is not None}),
        bidi_demo=bool(bidi_demo),
        **options,
    )
    if bidi_demo:  # its page connects to the host that it came from
        app.add_api_route("/", lambda: FileResponse(bidi_demo / "index.html"))
        app.mount("/static", StaticFiles(directory=bidi_demo))

    async def run() -> None:
        stopping = asyncio.Event()
        loop = asyncio.get_running_loop()

        def stop(*_: object) -> None:
            # A tool that blocks, on the loop or in a thread, would keep the process for ever.
            deadline = threading.Timer(0 if stopping.is_set() else EXIT_GRACE_S, os._exit, [1])
            deadline.daemon = True
            deadline.start()
            loop.call_soon_threadsafe(stopping.set)

        async with hosting.host(app, host, port) as bound:
            for number in (signal.SIGTERM, signal.SIGINT):
                signal.signal(number, stop)
            screen_logs()
            connection.logger.addHandler(logging.StreamHandler())
            connection.logger.setLevel(logging.INFO)
            connection.logger.propagate = False
            url = f"ws://[{host}]:{bound}" if ":" in host else f"ws://{host}:{bound}"
            gc.freeze()  # or each full collection stalls every call to walk ADK's modules
            click.echo(app.state.label)
            if folder:
                click.echo(
                    f"Recording every call, voice and video included, in {folder}. "
                    "Open one with livelab.load(); --no-record turns this off."
                )
            else:
                click.echo("Not recording. --runs-dir DIR keeps every call.")
            if bidi_demo:
                click.echo(f"The demo's page is at http{url.removeprefix('ws')}/")
            click.echo(f"Serving {url}/ws/USER/SESSION and {url}/run_live. Ctrl+C stops.")
            await stopping.wait()

    with contextlib.suppress(KeyboardInterrupt):
        asyncio.run(run())
