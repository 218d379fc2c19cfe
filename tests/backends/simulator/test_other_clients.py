"""`livelab simulate`, met by clients that know nothing of the lab."""

import asyncio
import base64
import json
import os
import re
import shlex
import socket
import ssl
import subprocess
import sys
import urllib.request
from pathlib import Path

import httpx
import pytest
from backends.simulator.driver import HELLO, LIVE_38, PATHS
from websockets.asyncio.client import connect as connect_async
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from livelab.backends.simulator import Simulator
from livelab.backends.simulator.server import CALL_HEADER
from livelab.speech import hum

SPEECH = HELLO.tobytes() + bytes(40_000)
HEARD = "[1.2 s of speech]"
SIMULATE = [sys.executable, "-m", "livelab", "simulate", "--no-speech"]
KEY = {"x-goog-api-key": "dummy"}
GENAI_CLIENT = """
import asyncio, json, sys
from google import genai

async def main():
    config = {"response_modalities": ["AUDIO"]}
    async with genai.Client().aio.live.connect(model="gemini-3.8-live", config=config) as session:
        audio = {"data": sys.stdin.buffer.read(), "mime_type": "audio/pcm;rate=16000"}
        await session.send_realtime_input(audio=audio)
        messages = [message async for message in session.receive()]
    contents = [m.server_content for m in messages if m.server_content]
    heard = [c.input_transcription.text for c in contents if c.input_transcription]
    print(json.dumps([heard, sum(len(m.data or b"") for m in messages)]))

asyncio.run(main())
"""

pytestmark = pytest.mark.skipif(os.name == "nt", reason="reads the variables as a POSIX shell's")


@pytest.fixture(scope="module")
def runs_dir(tmp_path_factory):
    return tmp_path_factory.mktemp("runs")


@pytest.fixture(scope="module")
def printed(runs_dir):
    """The variables that a running `livelab simulate` printed."""
    command = [*SIMULATE, "--runs-dir", runs_dir]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert "SIMULATED" in process.stdout.readline()
            variables = {}
            while (line := process.stdout.readline()).startswith("export "):
                name, _, value = shlex.split(line)[1].partition("=")
                variables[name] = value
            assert variables["GOOGLE_GEMINI_BASE_URL"].startswith("https://127.0.0.1:")
            yield variables
        finally:
            process.terminate()
    assert process.returncode == 0
    assert not Path(variables["SSL_CERT_FILE"]).exists()


def open_socket(printed, headers=KEY):
    url = printed["GOOGLE_GEMINI_BASE_URL"].replace("https", "wss") + PATHS["gemini-api"]
    context = ssl.create_default_context(cafile=printed["SSL_CERT_FILE"])
    return connect(url, ssl=context, additional_headers=headers, proxy=None)


def test_a_plain_genai_client_holds_a_spoken_conversation(printed):
    command, env = [sys.executable, "-c", GENAI_CLIENT], os.environ | printed
    output = subprocess.run(command, input=SPEECH, env=env, stdout=subprocess.PIPE, check=True)
    assert json.loads(output.stdout) == [[HEARD], hum(f"You said: {HEARD}").nbytes]


def test_adk_web_holds_a_typed_and_a_spoken_conversation(printed, tmp_path):
    (tmp_path / "agents" / "guide").mkdir(parents=True)
    (tmp_path / "agents" / "guide" / "agent.py").write_text(
        f"from google.adk.agents import Agent\nroot_agent = Agent(name='guide', model='{LIVE_38}')"
    )
    command = [sys.executable, "-m", "google.adk.cli", "web", "--port=0", "--no-reload", "agents"]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    env = os.environ | printed | {"HOME": str(tmp_path)}
    with subprocess.Popen(command, env=env, text=True, **pipes) as adk:
        try:
            banners = (re.search(r"running on http://(127\S+)", line) for line in adk.stdout)
            host = next(filter(None, banners))[1]
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            with direct.open(f"http://{host}/apps/guide/users/u/sessions", data=b"") as response:
                query = f"app_name=guide&user_id=u&session_id={json.load(response)['id']}"
            with direct.open(f"http://{host}/apps/guide/users/u/sessions", data=b"") as response:
                ids = {"appName": "guide", "userId": "u", "sessionId": json.load(response)["id"]}
            typed = ids | {"newMessage": {"role": "user", "parts": [{"text": "Hi"}]}}
            request = urllib.request.Request(
                f"http://{host}/run",
                json.dumps(typed).encode(),
                {"Content-Type": "application/json"},
            )
            with direct.open(request) as response:
                assert json.load(response)[-1]["content"]["parts"] == [{"text": "You said: Hi"}]
            with connect(f"ws://{host}/run_live?{query}", proxy=None) as browser:
                blob = {"mime_type": "audio/pcm", "data": base64.b64encode(SPEECH).decode()}
                browser.send(json.dumps({"blob": blob}))
                events = [{}]
                while not events[-1].get("turnComplete"):
                    events.append(json.loads(browser.recv(timeout=60)))
        finally:
            adk.kill()
    final = {k: e[k]["text"] for e in events for k in e if k.endswith("Transcription")}
    assert final == {"inputTranscription": HEARD, "outputTranscription": f"You said: {HEARD}"}
    parts = [part for event in events for part in event.get("content", {}).get("parts", [])]
    audio = b"".join(base64.urlsafe_b64decode(part["inlineData"]["data"]) for part in parts)
    assert audio == hum(f"You said: {HEARD}").tobytes()


def test_a_handle_works_on_another_connection_and_frames_may_be_fragmented(printed):
    setup = {"model": LIVE_38}
    with open_socket(printed) as first:
        first.send(list(json.dumps({"setup": setup})))
        assert first.recv() == b'{"setupComplete":{}}'
        handle = json.loads(first.recv())["sessionResumptionUpdate"]["newHandle"]
    with open_socket(printed) as second:
        second.send(json.dumps({"setup": setup | {"sessionResumption": {"handle": handle}}}))
        assert second.recv() == b'{"setupComplete":{}}'


@pytest.mark.parametrize(
    ("headers", "reason"),
    [({}, "unregistered callers"), (KEY | {CALL_HEADER: "gone"}, "not expecting this call")],
)
def test_a_refusal_is_a_close_after_the_upgrade(headers, reason):
    async def main():
        server = await Simulator(speech=False).listen()
        url, options = server.base_url.replace("https", "wss"), {"ssl": server.ssl_context}
        async with connect_async(url, additional_headers=headers, proxy=None, **options) as client:
            with pytest.raises(ConnectionClosed, match=reason):
                await client.recv()
        await server.close()

    asyncio.run(main())


def test_calls_are_recorded_on_request_and_node_is_told_what_to_trust(printed, runs_dir):
    before = set(runs_dir.glob("*"))
    with open_socket(printed) as client:
        client.send(json.dumps({"setup": {"model": LIVE_38}}))
        client.recv()
    assert len(set(runs_dir.glob("*")) - before) == 1
    ours = Path(printed["SSL_CERT_FILE"]).read_text().partition("-----END")[0]
    assert ours in Path(printed["NODE_EXTRA_CA_CERTS"]).read_text()


@pytest.mark.parametrize(
    ("method", "headers", "body", "says"),
    [
        ("generateContent", {}, b"{}", "unregistered callers"),
        ("generateContent", KEY, b"[not JSON", "could not read"),
        ("generateContent", KEY, b'{"contents": []}', "could not read"),
        ("countTokens", KEY, b"{}", "serves only"),
    ],
)
def test_a_bad_http_request_gets_a_reason(printed, method, headers, body, says):
    context = ssl.create_default_context(cafile=printed["SSL_CERT_FILE"])
    url = f"{printed['GOOGLE_GEMINI_BASE_URL']}/v1beta/models/gemini-3.5-flash:{method}"
    response = httpx.post(url, content=body, headers=headers, verify=context, trust_env=False)
    assert response.is_client_error
    assert says in response.json()["error"]["message"]


def test_a_port_in_use_is_explained():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        result = subprocess.run([*SIMULATE, f"--port={port}"], capture_output=True, text=True)
    assert result.returncode != 0
    assert f"Port {port} is not free" in result.stderr
    assert "Traceback" not in result.stderr


def test_closing_the_server_drops_its_connections():
    async def main():
        server = await Simulator(speech=False).listen()
        url, headers = server.base_url.replace("https", "wss"), KEY
        async with connect_async(
            url, ssl=server.ssl_context, additional_headers=headers, proxy=None
        ) as c:
            await c.send(json.dumps({"setup": {"model": LIVE_38}}))
            await c.recv()
            await server.close()
            await c.wait_closed()
            assert c.close_code == 1006

    asyncio.run(main())
