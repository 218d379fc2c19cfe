"""`livelab record`, around programs that know nothing of the lab."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from calls import alarms, would_open
from click.testing import CliRunner

import livelab as ll
from livelab.cli import main

RECORD = [sys.executable, "-m", "livelab", "record"]
SIMULATED = ["--simulator", "--no-speech"]
GENAI = """
import asyncio
from google import genai

async def main():
    client, handle = genai.Client(), None
    for _ in range(2):
        config = {"session_resumption": {"handle": handle}, "output_audio_transcription": {}}
        try:
            async with client.aio.live.connect(model="gemini-3.8-live", config=config) as session:
                await session.send_realtime_input(text="Hi")
                async for message in session.receive():
                    if update := message.session_resumption_update:
                        handle = update.new_handle or handle
        except genai.errors.APIError as error:
            print(error.code)
    print((await client.aio.models.generate_content(model="gemini-3.5-flash", contents="Yo")).text)

asyncio.run(main())
"""
NODE = """
import { GoogleGenAI } from "@google/genai";
const onmessage = (message) => message.serverContent?.turnComplete && session.close();
const live = new GoogleGenAI({}).live;
const session = await live.connect({ model: "gemini-3.8-live", callbacks: { onmessage } });
session.sendRealtimeInput({ text: "Hi" });
"""

pytestmark = pytest.mark.skipif(os.name == "nt", reason="uses sh and POSIX signals")


def recordings(folder="livelab-runs"):
    return [would_open(ll.load(path)) for path in Path(folder).iterdir()]


def test_a_genai_script_with_no_key_meets_a_fault_once_in_its_call(monkeypatch):
    monkeypatch.delenv("GOOGLE_API_KEY")
    command = [*RECORD, *SIMULATED, "--fault", "drop,at=reply,nth=1", "--", sys.executable]
    done = subprocess.run([*command, "-c", GENAI], capture_output=True, text=True, check=True)
    assert done.stdout.splitlines() == ["1006", "You said: Yo"]
    assert "SIMULATED" in done.stderr and "recorded 1 call." in done.stderr
    (recording,) = recordings()
    assert recording.simulated and recording.trace.damage == []
    assert recording.connections.code.tolist() == [1006, 1000]
    assert recording.turns.agent.iloc[-1] == "You said: Hi"


def test_nodes_client_is_recorded_without_the_key_in_its_query(model, tmp_path):
    command = [*RECORD, "--runs-dir", tmp_path / "node", "node", "--input-type=module", "-e", NODE]
    key = "k3y-in-the-query"
    env = os.environ | {"GOOGLE_API_KEY": key}
    subprocess.run(command, env=env, cwd=Path(__file__).parents[2], check=True)
    assert model.peers[0].ws.request.path.endswith(f"BidiGenerateContent?key={key}")
    (recording,) = recordings("node")
    assert recording.transcript.text.tolist() == ["Hi", "Hello"]
    assert alarms(recording) == [] and not recording.simulated
    assert not any(key.encode() in path.read_bytes() for path in Path("node").glob("*/*"))


def test_a_signal_reaches_the_program_whose_status_is_ours():
    script = "trap 'exit 7' TERM; echo ready; while :; do sleep 0.1; done"
    with subprocess.Popen([*RECORD, "sh", "-c", script], stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGTERM)
    assert process.returncode == 7


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--fault", "drop", "sh"], "Add --simulator"),
        (["--simulator", "--fault", "dorp", "sh"], "Did you mean 'drop'?"),
        (["no-such-program"], "no program 'no-such-program'"),
    ],
)
def test_bad_input_is_refused_before_anything_runs(arguments, message):
    result = CliRunner().invoke(main, ["record", *arguments])
    assert result.exit_code == 2 and message in result.output


@pytest.mark.parametrize("place", [".", "guide", "agents/guide"])
def test_a_base_url_in_a_dotenv_file_is_not_overridden_in_silence(place, monkeypatch):
    Path("agents/guide").mkdir(parents=True)
    Path(place).mkdir(exist_ok=True)
    setting = b"\xef\xbb\xbfGOOGLE_GEMINI_BASE_URL=https://127.0.0.1:9\r\n# caf\xe9\r\n"
    Path(place, ".env").write_bytes(setting)
    command = [*RECORD, "touch", "agents", "ran"]
    monkeypatch.delenv("GOOGLE_GEMINI_BASE_URL")
    refused = subprocess.run(command, capture_output=True, text=True)
    assert refused.returncode == 2 and ".env sets GOOGLE_GEMINI_BASE_URL" in refused.stderr
    assert not Path("ran").exists()
    monkeypatch.setenv("GOOGLE_GEMINI_BASE_URL", "https://127.0.0.1:9")
    assert subprocess.run(command).returncode == 0 and Path("ran").exists()
