"""Starts the relay, and makes the environment variables that lead a program to it."""

import contextlib
import io
import os
import ssl
import tempfile
from collections.abc import AsyncIterator, Iterable
from pathlib import Path
from typing import NamedTuple

import certifi
import dotenv
import trustme
from aiohttp import web

from livelab.backends import GeminiBackend, Route, Simulator
from livelab.errors import InputError, LabError
from livelab.relay.calls import Calls
from livelab.relay.forwarding import VERTEX_PATH, Forwarder
from livelab.service import Platform

_BASE_URLS: dict[Platform, str] = {
    "gemini-api": "GOOGLE_GEMINI_BASE_URL",
    "vertex": "GOOGLE_VERTEX_BASE_URL",
}


class Relay(NamedTuple):
    """A running relay: what to set in a program's environment, and the calls that pass."""

    variables: dict[str, str]
    calls: Calls


@contextlib.asynccontextmanager
async def relaying(
    simulator: Simulator | None, runs_dir: Path | None, port: int = 0
) -> AsyncIterator[Relay]:
    """Runs a relay on 127.0.0.1, to a prepared simulator or else to where the environment says.

    Args:
        simulator: What answers in Gemini's place.
        runs_dir: Where calls are recorded. With None they only pass.
        port: The port, or 0 for any that is free.
    """
    async with contextlib.AsyncExitStack() as cleanup:
        variables, roots = {}, _trusted_roots()
        if simulator:
            server = await simulator.listen()
            cleanup.push_async_callback(server.close)
            urls, trust = dict.fromkeys(_BASE_URLS, server.base_url), server.ssl_context
            calls = Calls(simulator, runs_dir, server.stranger)
            # A program then needs no key, and looks for no credentials.
            variables = {"GOOGLE_API_KEY": "no-key-needed", "GOOGLE_GENAI_USE_ENTERPRISE": "0"}
        else:
            urls, trust = _own_base_urls(), ssl.create_default_context()
            trust.load_verify_locations(cadata=roots.decode("ascii", "ignore"))
            calls = Calls(GeminiBackend(), runs_dir, Route)

        authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        authority.issue_cert("127.0.0.1", "localhost").configure_cert(tls)
        tls.num_tickets = 0  # a ticket can stall a client that reads and writes on two threads
        # An access log would show the keys that travel in queries.
        handler = web.Server(
            Forwarder(urls, trust, calls).handle, access_log=None, auto_decompress=False
        )
        runner = web.ServerRunner(handler, shutdown_timeout=0.5)
        await runner.setup()
        cleanup.callback(calls.finish)
        cleanup.push_async_callback(runner.cleanup)
        try:
            await web.TCPSite(runner, "127.0.0.1", port, ssl_context=tls).start()
        except OSError as error:
            raise LabError(f"Port {port} is not free. Leave out --port.") from error

        url = f"https://127.0.0.1:{runner.addresses[0][1]}"
        variables |= {_BASE_URLS["gemini-api"]: url, _BASE_URLS["vertex"]: url + VERTEX_PATH}
        # Each variable replaces what the program trusted through it, so its file holds that too.
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="livelab-")))
        for name, held in (("SSL_CERT_FILE", roots), ("NODE_EXTRA_CA_CERTS", _node_roots())):
            variables[name] = str(bundle := folder / f"{name.lower()}.pem")
            bundle.write_bytes(authority.cert_pem.bytes() + held)
        unproxied = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
        variables["no_proxy"] = (
            unproxied if unproxied == "*" else f"127.0.0.1,{unproxied or 'localhost'}"
        )
        yield Relay(variables, calls)


def check_dotenv_files(command: Iterable[str]) -> None:
    """Refuses a program that may have a base URL in a `.env` file, which the relay would override.

    Its calls and its key would then go to Google, and not to where it means them to.
    """
    files = set()
    for place in filter(Path.exists, (Path(word).absolute() for word in (".", *command))):
        files |= {*place.glob("*/.env"), *(above / ".env" for above in (place, *place.parents))}
    for file in sorted(file for file in files if file.is_file() and os.access(file, os.R_OK)):
        values = dotenv.dotenv_values(stream=io.StringIO(file.read_text("utf-8-sig", "replace")))
        for name in _BASE_URLS.values():
            if values.get(name) and name not in os.environ:
                raise InputError(
                    f"{file} sets {name}, and the relay cannot tell whether the program reads that "
                    "file. Export the address to forward to, or export it empty for Google's."
                )


def _own_base_urls() -> dict[Platform, str]:
    urls = {platform: os.environ.get(name, "") for platform, name in _BASE_URLS.items()}
    for platform, url in urls.items():
        if url and not url.startswith(("https://", "http://")):
            raise InputError(f"{_BASE_URLS[platform]} must begin with https:// to be relayed to.")
    return urls


def _trusted_roots() -> bytes:
    """What a program trusts now: its own file, or else the system's roots and certifi's."""
    system = ssl.get_default_verify_paths().cafile  # which is SSL_CERT_FILE, if that is set
    own = system and os.environ.get("SSL_CERT_FILE")
    return b"\n".join(map(_read, [system] if own else [system, certifi.where()]))


def _node_roots() -> bytes:
    return _read(os.environ.get("NODE_EXTRA_CA_CERTS"))


def _read(path: str | None) -> bytes:
    return Path(path).read_bytes() if path and Path(path).is_file() else b""
