import base64
import json
import os
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from bridge.clients import admitted, command, connect, eventually, hosted, read, serve
from click.testing import CliRunner
from scripted_server import SETUP_COMPLETE, scripted_server

import livelab as ll
from livelab import clock
from livelab.cli import main
from livelab.media import read_audio


def script(url):
    """A typed turn that calls a tool, then a spoken one; its Events without ids and times."""

    def steady(value):
        if isinstance(value, list):
            return [steady(item) for item in value]
        if not isinstance(value, dict):
            return value
        varying = ("id", "invocationId", "timestamp", "newHandle", "liveSessionId")
        return {key: "*" if key in varying else steady(item) for key, item in value.items()}

    with connect(f"{url}/run_live?app_name=guide&user_id=ada&session_id=1") as client:
        client.send(json.dumps({"content": {"parts": [{"text": "Get the weather in Paris"}]}}))
        events = read(client)
        while "inlineData" not in str(events):
            events += read(client)
        pcm = read_audio(ll.samples.hello).tobytes() + bytes(48_000)
        blob = {"mimeType": "audio/pcm;rate=16000", "data": base64.b64encode(pcm).decode()}
        client.send(json.dumps({"blob": blob}))
        return steady(events + read(client))


def test_one_script_sees_the_same_events_here_and_on_api_server(monkeypatch):
    simulator = clock.run(ll.Simulator(speech=False, call_tools=True).listen())
    Path("ca.pem").write_bytes(simulator.ca_pem)
    monkeypatch.setenv("SSL_CERT_FILE", "ca.pem")
    monkeypatch.setenv("GOOGLE_GEMINI_BASE_URL", simulator.base_url)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    arguments = ("api_server", ll.samples.guide.parent, "--port", 0, "--auto_create_session")
    try:
        with (
            command(
                *("-m", "google.adk.cli", *arguments, "--no_use_local_storage", "--no-reload"),
                until=r"running on http://127.0.0.1:(\d+)",
            ) as peer,
            hosted(ll.create_app(ll.samples.guide)) as url,
            ThreadPoolExecutor() as pool,
        ):
            theirs, ours = pool.map(script, [peer.url, url])
    finally:
        clock.run(simulator.close())
    assert ours == theirs
    for field in ("functionCall", "functionResponse", "inputTranscription", "inlineData"):
        assert field in str(ours)


def test_a_session_in_sqlite_and_its_recording_outlive_the_server(model):
    variant = next(iter(ll.vary(silence_duration_ms=[1234]).values()))
    Path("config.json").write_text(variant.config.model_dump_json(exclude_unset=True), "utf-8-sig")
    uri = "sqlite:///sessions.db"
    with serve(ll.samples.guide, "--session-service-uri", uri, "--config", "config.json") as first:
        client = connect(f"{first.url}/ws/ada/1")
        client.send("My code word is heliotrope")
        read(client)
    assert first.returncode == 0 and "Recording every call" in first.output
    assert "1234" in str(model.peers[0].setup)
    lines = [json.loads(line) for line in first.output.splitlines() if line.startswith("{")]
    assert [line["event"] for line in lines] == ["open", "close"]
    take = ll.load(lines[0]["recording"])
    assert take.trace.end and list(take.transcript.text) == ["My code word is heliotrope", "Hello"]

    with hosted(ll.create_app(ll.samples.guide, session_service=uri)) as url:
        for session in (1, 2):
            with connect(f"{url}/ws/ada/{session}") as client:
                client.send("What was it?")
                read(client)
    assert ["heliotrope" in str(peer.frames) for peer in model.peers] == [True, True, False]


def test_the_simulator_a_token_and_no_recording_with_no_key():
    env = {**os.environ, "GOOGLE_API_KEY": "", "LIVELAB_TOKEN": "planted-token-123"}
    flags = ("--simulator", "--no-speech", "--no-record", "--opening-prompt", "Hi")
    with serve(ll.samples.guide, *flags, env=env) as server:
        assert not admitted(f"{server.url}/ws/ada/1")
        with connect(f"{server.url}/ws/ada/1?token=planted-token-123") as client:
            assert read(client, "outputTranscription")[0]["simulated"]
    assert "SIMULATED" in server.output and "Not recording" in server.output
    assert "planted-token-123" not in server.output and "Traceback" not in server.output
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("arguments", "config", "says"),
    [
        (["--host", "0.0.0.0"], b"", "LIVELAB_TOKEN"),
        (["--config", "c.json"], b'{"silence": 1}', "silence: Extra inputs"),
        (["--config", "c.json"], b'{"http_options": {"headers": "planted"}}', "http_options"),
        (["--config", "c.json"], b"\xff\xfe{", "RunConfig from c.json"),
        (["--config", "absent.json"], b"", "RunConfig from absent.json"),
        (["--no-record", "--runs-dir", "runs"], b"", "Give one"),
        (["--no-speech"], b"", "Add --simulator"),
        (["--keepalive", " "], b"", "words"),
        (["--max-calls", "0"], b"", "above 0"),
        ([], b"", "Choose another port"),
    ],
)
def test_a_wrong_command_gets_a_sentence(arguments, config, says, monkeypatch):
    monkeypatch.delenv("LIVELAB_TOKEN", raising=False)
    Path("c.json").write_bytes(config)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        result = CliRunner().invoke(
            main, ["serve", str(ll.samples.guide), "--port", port, *arguments]
        )
    assert result.exit_code == 2 and says in result.output and "planted" not in result.output


def test_sigterm_ends_the_server_even_while_a_tool_blocks(agent_folder):
    source = """
        import time, livelab.cli.serve
        livelab.cli.serve.EXIT_GRACE_S = 1
        def block():
            open("began", "w").close()
            time.sleep(600)
        root_agent = Agent(name="guide", model="gemini-3.8-live", tools=[block])
    """

    async def play(peer):
        await peer.send(
            SETUP_COMPLETE, {"toolCall": {"functionCalls": [{"id": "1", "name": "block"}]}}
        )

    with scripted_server(play), serve(agent_folder("blocker", source=source)) as server:
        connect(f"{server.url}/ws/ada/1")
        eventually(Path("began").exists)
    assert server.returncode == 1
