"""The relay, between raw clients and loopback servers."""

import asyncio
import contextlib
import json
import os
import ssl
from pathlib import Path

import aiohttp
import pytest
import trustme
from aiohttp import web
from calls import MODEL, alarms, would_open
from google import genai
from google.oauth2.credentials import Credentials
from scripted_server import SETUP_COMPLETE, TURN_COMPLETE, audio, handle, scripted_server
from websockets.asyncio.client import connect
from websockets.exceptions import ConnectionClosed

import livelab as ll
from livelab.relay import relaying
from livelab.relay.forwarding import google_url

KEY = "k3y-of-the-program"
SETUP = {"model": f"models/{MODEL}"}


def through_relay(client, simulator=None, runs_dir="runs"):
    """Runs `client(variables)`, and gives its result and the recordings."""

    async def main():
        async with relaying(simulator, Path(runs_dir)) as relay:
            return await client(relay.variables)

    result = asyncio.run(main())
    return result, [would_open(ll.load(path)) for path in sorted(Path("runs").glob("*"))]


def trust(variables):
    return ssl.create_default_context(cafile=variables["SSL_CERT_FILE"])


@contextlib.asynccontextmanager
async def calling(variables, setup=SETUP, query="", headers=None):
    url = variables["GOOGLE_GEMINI_BASE_URL"].replace("https", "wss") + "/ws/live" + query
    headers = {"x-goog-api-key": KEY} if headers is None else headers
    async with connect(url, ssl=trust(variables), additional_headers=headers, proxy=None) as ws:
        await ws.send(json.dumps({"setup": setup}))
        yield ws


async def until_closed(variables, **options):
    async with calling(variables, **options) as ws:
        with contextlib.suppress(ConnectionClosed):
            async for _ in ws:
                pass
    return ws.close_code, ws.close_reason


@contextlib.asynccontextmanager
async def http_server(handler, monkeypatch):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path("upstream.pem")
    runner = web.ServerRunner(web.Server(handler))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
    monkeypatch.setenv("SSL_CERT_FILE", "upstream.pem")
    monkeypatch.setenv("GOOGLE_GEMINI_BASE_URL", f"https://127.0.0.1:{runner.addresses[0][1]}/gate")
    try:
        async with relaying(None, Path("runs")) as relay:
            yield relay.variables
    finally:
        await runner.cleanup()


def test_frames_pass_unchanged_and_their_media_is_kept():
    up = ['{"realtime_input": {"audio":{"mime_type":"audio/pcm","data":"AAEC_w=="}}}', b"\xff"]
    down, got = [json.dumps(audio(bytes(2 << 20))).encode(), "not JSON"], []

    async def play(peer):
        got.extend([await peer.ws.recv(), await peer.ws.recv()])
        await peer.ws.send(down[0])
        await peer.ws.send(down[1])

    async def client(variables):
        async with calling(variables) as ws:
            ws.protocol.max_size = None
            await ws.send(up[0])
            await ws.send(up[1])
            await (await ws.ping())
            frames = [await ws.recv(), await ws.recv()]
            await ws.close(4001, "bye")
        return frames, ws.close_code

    with scripted_server(play) as server:
        result, (recording,) = through_relay(client)
    assert (got, result) == (up, (down, 4001))
    assert (server.peers[0].ws.close_code, server.peers[0].ws.close_reason) == (4001, "bye")
    assert recording.trace.media("mic") == b"\0\1\2\xff"
    assert recording.trace.media("speaker") == bytes(2 << 20)


@pytest.mark.parametrize(
    ("code", "reason", "cause"),
    [(1000, "", "finished"), (1008, "Nö", "closed"), (1006, "", "closed")],
)
def test_the_servers_close_passes_unchanged_and_is_the_ending(code, reason, cause):
    async def play(peer):
        await peer.send(SETUP_COMPLETE)
        await (
            asyncio.sleep(0, peer.ws.transport.close())
            if code == 1006
            else peer.ws.close(code, reason)
        )

    with scripted_server(play):
        close, (recording,) = through_relay(until_closed)
    assert close == (code, reason)
    assert recording.connections.code.tolist() == [code]
    assert recording.trace.end.data["cause"] == cause
    assert bool(alarms(recording)) == (code != 1000)


def test_a_program_that_just_leaves_has_hung_up(model):
    async def client(variables):
        async with calling(variables) as ws:
            await ws.recv()
            ws.transport.abort()
        await asyncio.to_thread(model.peers[0].closed.wait, 30)

    _, (recording,) = through_relay(client)
    assert model.peers[0].ws.close_code == 1006
    assert recording.trace.end.data["cause"] == "stopped" and alarms(recording) == []


@pytest.mark.parametrize(
    "where",
    [
        {"query": f"?key={KEY}", "headers": {}},
        {"query": f"?access_token={KEY}", "headers": {}},
        {"headers": {"x-goog-api-key": KEY}},
        {"headers": {"Authorization": f"Token {KEY}"}},
    ],
)
def test_a_key_is_forwarded_and_never_written(where, capfd, caplog):
    async def play(peer):
        await peer.ws.close(1008, f"Bad key {KEY}")

    with scripted_server(play) as server:
        through_relay(lambda variables: until_closed(variables, **where))
    request = server.peers[0].ws.request
    assert KEY in f"{request.path} {request.headers}"
    written = "".join(path.read_text() for path in Path("runs").glob("*/*"))
    assert "Bad key" in written and KEY not in written + caplog.text + "".join(capfd.readouterr())


def test_a_handle_links_connections_and_the_call_ends_at_its_last_close():
    async def play(peer):
        await peer.send(SETUP_COMPLETE, handle(f"handle-{peer.number}"), TURN_COMPLETE)

    async def client(variables):
        for resumption in ({}, {}, {"handle": "handle-0"}):
            async with calling(variables, SETUP | {"session_resumption": resumption}) as ws:
                for _ in range(3):
                    await ws.recv()
        await asyncio.sleep(0.2)

    with scripted_server(play):
        _, recordings = through_relay(client)
    assert sorted(r.connections.resumed.tolist() for r in recordings) == [[False], [False, True]]
    assert all(r.trace.end.t_s - r.connections.closed_s.max() < 0.1 for r in recordings)


def test_an_upstream_that_is_not_trusted_gets_nothing(model):
    trustme.CA().cert_pem.write_to_path("other.pem")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SSL_CERT_FILE", "other.pem")
        (code, reason), (recording,) = through_relay(until_closed)
    assert code == 1014 and "Certificate" in reason
    assert model.peers == [] and "Certificate" in str(recording.error)


def test_a_call_goes_on_where_nothing_can_be_written(model, caplog):
    async def client(variables):
        async with calling(variables) as ws:
            return json.loads(await ws.recv())

    Path("file").touch()
    assert through_relay(client, runs_dir="file") == (SETUP_COMPLETE, [])
    assert caplog.text.count("goes on unrecorded") == 1


def test_other_requests_pass_unrecorded_and_other_roots_stay_trusted(monkeypatch):
    async def handler(request):
        seen = [request.method, request.raw_path, request.headers["x-goog-api-key"]]
        return web.json_response([*seen, len(await request.content.read())], status=418)

    async def main():
        async with http_server(handler, monkeypatch) as variables, aiohttp.ClientSession() as http:
            options = {"headers": {"x-goog-api-key": KEY}, "ssl": trust(variables)}
            answers = []
            for place in (variables, os.environ):  # through the relay, and past it
                url = place["GOOGLE_GEMINI_BASE_URL"] + "/v1/a:b?c=%26"
                answer = await http.post(url, data=bytes(500_000), **options)
                answers.append((answer.status, await answer.json()))
            return answers

    assert asyncio.run(main()) == [(418, ["POST", "/gate/v1/a:b?c=%26", KEY, 500_000])] * 2
    assert not Path("runs").exists()


def test_neither_a_redirect_nor_a_host_header_leads_elsewhere(monkeypatch):
    async def redirect(request):
        return web.Response(status=307, headers={"Location": elsewhere})

    async def main():
        nonlocal elsewhere
        listener = await asyncio.start_server(lambda *_: reached.append(1), "127.0.0.1", 0)
        host = f"127.0.0.1:{listener.sockets[0].getsockname()[1]}"
        elsewhere = f"http://{host}/"
        async with http_server(redirect, monkeypatch) as variables, aiohttp.ClientSession() as http:
            url, options = variables["GOOGLE_GEMINI_BASE_URL"], {"allow_redirects": False}
            answer = await http.get(url, headers={"Host": host}, ssl=trust(variables), **options)
            close = await until_closed(variables)
        listener.close()
        return answer.status, close[0]

    elsewhere, reached = "", []
    assert (asyncio.run(main()), reached) == ((307, 1014), [])


@pytest.mark.parametrize(
    ("location", "host"),
    [
        ("global", "aiplatform"),
        ("eu", "aiplatform.eu.rep"),
        ("europe-west4", "europe-west4-aiplatform"),
        ("a.example#", "aiplatform"),
    ],
)
def test_the_url_of_vertex_follows_the_models_location(location, host):
    model = f"projects/p/locations/{location}/publishers/google/models/{MODEL}"
    assert google_url("vertex", model) == f"https://{host}.googleapis.com"


def test_a_vertex_client_keeps_the_project_of_its_environment(monkeypatch):
    async def client(variables):
        own = {"GOOGLE_CLOUD_PROJECT": "shop-prod-7", "GOOGLE_CLOUD_LOCATION": "europe-west4"}
        with monkeypatch.context() as patch:
            for name, value in (variables | own).items():
                patch.setenv(name, value)
            live = genai.Client(vertexai=True, credentials=Credentials(KEY)).aio.live
        async with live.connect(model=MODEL) as session:
            await session.send_realtime_input(text="Hi")
            return [message async for message in session.receive()]

    with scripted_server(vertex=True) as server:
        _, (recording,) = through_relay(client)
    assert server.peers[0].setup["model"].startswith("projects/shop-prod-7/locations/europe-west4/")
    assert server.peers[0].ws.request.path.startswith("/ws/google.cloud.aiplatform")
    assert recording.trace.manifest["platform"] == "vertex"
    assert recording.transcript.text.tolist() == ["Hi", "Hello"]
    assert not any(b"shop-prod" in path.read_bytes() for path in Path("runs").glob("*/*"))
