"""`livelab simulate`: the simulator on a loopback port, for any client."""

import contextlib
import os
import shlex
import signal
import tempfile
from pathlib import Path

import click


@click.command()
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="By default, any free one.")
@click.option("--no-speech", is_flag=True, help="Hum, with no speech models.")
@click.option("--call-tool", multiple=True, metavar="NAME", help="A real tool that it may call.")
def simulate(port: int, no_speech: bool, call_tool: tuple[str, ...]) -> None:
    """Serve a simulated Live API, and print the variables that point a client at it."""
    import asyncio

    from livelab.backends import Simulator
    from livelab.errors import LabError

    simulator = Simulator(speech=False if no_speech else None, call_tools=call_tool)
    simulator.prepare()

    async def run(certificate: Path) -> None:
        try:
            server = await simulator.listen(port)
        except OSError as error:
            raise LabError(
                f"Port {port} is not free ({error.strerror}). Leave out --port."
            ) from None
        certificate.write_bytes(server.ca_pem)
        variables = {
            "GOOGLE_API_KEY": "simulated",
            "GOOGLE_GENAI_USE_ENTERPRISE": "0",
            "GOOGLE_GEMINI_BASE_URL": server.base_url,
            "GOOGLE_VERTEX_BASE_URL": server.base_url,
            "SSL_CERT_FILE": str(certificate),
            "no_proxy": "127.0.0.1,localhost",
        }
        stopping, loop = asyncio.Event(), asyncio.get_running_loop()
        signal.signal(signal.SIGTERM, lambda *_: loop.call_soon_threadsafe(stopping.set))
        click.echo("# SIMULATED Live API, not Gemini. Paste this into the client's shell:")
        for name, value in variables.items():
            click.echo(_assignment(name, value))
        click.echo(f"# It {'hears and speaks' if simulator.speech else 'hums'}. Ctrl+C stops it.")
        try:
            await stopping.wait()
        finally:
            await server.close()

    with tempfile.TemporaryDirectory() as folder, contextlib.suppress(KeyboardInterrupt):
        asyncio.run(run(Path(folder, "livelab-simulator.pem")))


def _assignment(name: str, value: str) -> str:
    if os.name == "nt":
        return "$env:{} = '{}'".format(name, value.replace("'", "''"))
    return f"export {name}={shlex.quote(value)}"
