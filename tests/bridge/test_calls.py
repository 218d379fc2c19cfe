import asyncio
import base64
import json
import re
import socket
import threading
from pathlib import Path

import numpy as np
import pytest
from fastapi.openapi.models import OAuth2, OAuthFlows
from google.adk.agents import RunConfig
from google.adk.apps import App
from google.adk.auth import AuthConfig, AuthCredential, OAuth2Auth
from google.adk.events import Event, EventActions
from google.adk.plugins import BasePlugin
from google.genai import types
from scripted_server import SETUP_COMPLETE, TURN_COMPLETE, audio, scripted_server

import livelab as ll
from bridge.clients import WAIT_S, agent, bridge, connect, ending, eventually, hosted, logged, read
from livelab.agents.serving import event_frames
from livelab.bridge import Limits, create_app
from livelab.bridge.frames import MAX_FRAME_BYTES
from livelab.media import read_audio, read_image

PACKET = b"\x01" + bytes(1280)
REPLY = b"\x00\x10\x00\xf0" * 2400  # what the scripted server says


def blobs(frames):
    parts = [
        p for f in frames if isinstance(f, dict) for p in f.get("content", {}).get("parts", ())
    ]
    return [part["inlineData"] for part in parts if "inlineData" in part]


def recording():
    (folder,) = Path("runs").iterdir()
    return ll.load(folder)


def count(take, stream, hop, column="count"):
    return take.counters.set_index(["stream", "hop"]).loc[(stream, hop), column]


def test_the_documented_client_holds_a_spoken_interrupted_call(capsys, monkeypatch):
    page = (Path(__file__).parents[2] / "docs" / "bridge.md").read_text()
    client = {}
    exec(re.search(r"### A client.*?```python\n(.*?)```", page, re.S)[1], client)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    played = bytearray()

    async def play(pcm):
        await asyncio.sleep(len(pcm) / 48000)
        played.extend(pcm)

    async def microphone():
        def silence_until(condition):
            while not condition():
                yield bytes(1280)

        def clip(path):
            pcm = read_audio(path).tobytes()
            return (pcm[at : at + 1280] for at in range(0, len(pcm), 1280))

        def answered_twice():
            return said.append(capsys.readouterr().out) or "Stopped" in "".join(said)

        loop = asyncio.get_running_loop()
        due = loop.time()
        for part in (
            clip(ll.samples.hello),
            silence_until(lambda: played),
            clip(ll.samples.interruption),
            silence_until(answered_twice),
        ):
            for pcm in part:
                due += len(pcm) / 32000
                await asyncio.sleep(due - loop.time())
                yield pcm

    said, replies = [], iter(["This answer goes on and on. " * 8, "Stopped."])
    simulator = ll.Simulator(speech=False, replies=lambda *_: next(replies))
    with bridge(backend=simulator, runs_dir="runs") as url:
        asyncio.run(asyncio.wait_for(client["talk"](f"{url}/ws/ada/1", microphone(), play), WAIT_S))

    take = recording()
    assert take.error is None and take.simulated
    assert list(take.turns.interrupted) == [True, False]
    assert "".join(said).count("user:") == 2 and "error:" not in "".join(said)
    assert 0 < count(take, "speaker", "played", "bytes") <= len(played)
    assert count(take, "speaker", "discarded", "seconds") > 1
    assert count(take, "mic", "captured", "bytes") == count(take, "mic", "queued", "bytes") > 64000


def test_audio_comes_in_its_event_or_as_binary_before_it(model):
    with bridge(video_fps=0.5) as url:
        with connect(f"{url}/ws/ada/1") as client:
            client.send("Hi")
            plain = read(client)
        with connect(f"{url}/ws/ada/2?audio=binary") as client:
            client.send('{"type": "text", "text": "Hi"}')
            binary = read(client)
    assert (
        plain[0].items() >= {"type": "config", "video_fps": 0.5, "frame_interval_ms": 2000}.items()
    )
    assert [base64.urlsafe_b64decode(blob["data"]) for blob in blobs(plain)] == [REPLY]
    assert "null" not in json.dumps(plain)
    at = binary.index(b"\x01" + REPLY)
    assert blobs(binary) == blobs([binary[at + 1]]) == [{"mimeType": "audio/pcm;rate=24000"}]
    assert len(binary) == len(plain) + 1


def test_an_event_keeps_other_media_and_loses_credentials():
    secret = OAuth2Auth(client_id="id", client_secret="planted-secret")
    asked = AuthConfig(
        auth_scheme=OAuth2(flows=OAuthFlows()),
        raw_auth_credential=AuthCredential(auth_type="oauth2", oauth2=secret),
    )
    parts = [types.Part.from_bytes(data=b"abc", mime_type=m) for m in ("video/mp4", "audio/pcm")]
    event = Event(
        content=types.Content(parts=parts),
        actions=EventActions(requested_auth_configs={"1": asked}),
    )
    pcm, text = event_frames(event, binary=True)
    assert pcm == [b"abc"]
    assert [blob.get("data") for blob in blobs([json.loads(text)])] == ["YWJj", None]
    assert "clientId" in text and "planted-secret" not in text


def test_every_frame_reaches_the_model_and_the_recording(model):
    manual = next(iter(ll.vary(disabled=[True]).values()))
    jpeg = b"\x02" + read_image(np.full((48, 64, 3), 128, np.uint8))
    with bridge(manual, runs_dir="runs") as url, connect(f"{url}/ws/ada/1") as client:
        assert read(client, "config")[0]["manual_vad"]
        start, end, off = (
            json.dumps({"type": name}) for name in ("activity_start", "activity_end", "camera_off")
        )
        for frame in (start, PACKET, PACKET, end, jpeg, jpeg, jpeg, off, "Hi"):
            client.send(frame)
        assert "error" not in str(read(client))
    sent = [next(iter(next(iter(frame.values())))) for frame in model.peers[0].frames[1:]]
    assert sent == ["activityStart", "audio", "audio", "activityEnd", "video", "text"]
    assert count(recording(), "camera", "dropped") == 2


@pytest.mark.parametrize(
    ("path", "bad", "good"),
    [
        (
            "/ws/ada/1",
            [b"", b"\x07x", b"\x01odd", "{", '{"type": "nope"}', "", '{"type": "played"}'],
            "Hi",
        ),
        (
            "/run_live?user_id=ada&session_id=1",
            [b"\x01x", "Hi", '{"blob": {"mimeType": "audio/pcm"}}', '{"content": {}}', "[]"],
            '{"content": {"parts": [{"text": "Hi"}]}}',
        ),
    ],
)
def test_a_malformed_frame_gets_an_error_and_the_call_goes_on(model, caplog, path, bad, good):
    bad = [*bad, *bad, b"\x01" * (MAX_FRAME_BYTES + 1)]
    with bridge() as url, connect(url + path) as client:
        for frame in (*bad, good):
            client.send(frame)
        frames = read(client)
    assert [frame.get("type") for frame in frames].count("error") == len(bad)
    assert blobs(frames)
    assert len(logged(caplog, "error")) == 10
    assert [line["bad_frames"] for line in logged(caplog, "close")] == [len(bad)]


def test_a_client_that_drops_ends_its_model_connection_and_no_other(model, caplog):
    with bridge(runs_dir="runs") as url, connect(f"{url}/ws/bob/1") as other:
        other.send("Hi")
        read(other)
        with connect(f"{url}/ws/ada/1") as client:
            client.send("Hi")
            read(client)
            client.socket.shutdown(socket.SHUT_RDWR)
        assert model.peers[1].closed.wait(WAIT_S)
        other.send("Still there?")
        assert blobs(read(other))
    assert model.peers[0].closed.wait(WAIT_S)
    opened, closed = logged(caplog, "open"), logged(caplog, "close")
    assert [line["user_id"] for line in opened + closed] == ["bob", "ada", "ada", "bob"]
    assert ll.load(opened[1]["recording"]).trace.end.data["cause"] == "stopped"
    assert not logged(caplog, "transcript") and "Hello" not in caplog.text


def test_stopping_the_server_ends_its_calls(model, caplog):
    with bridge(runs_dir="runs") as url:
        client = connect(f"{url}/ws/ada/1")
        client.send("Hi")
        read(client)
    assert ending(client)[0] == 1012
    assert logged(caplog, "close")[0]["reason"] == "server-stopping"
    assert model.peers[0].closed.wait(WAIT_S) and recording().trace.end


def test_the_models_error_reaches_the_client_without_the_key(monkeypatch, caplog):
    async def refuse(peer):
        await peer.ws.close(1007, "API key planted-key-123 not valid.")

    monkeypatch.setenv("GOOGLE_API_KEY", "planted-key-123")
    with scripted_server(refuse), bridge() as url, connect(f"{url}/ws/ada/1") as client:
        code, _, message = ending(client)
    assert code == 1011 and "not valid" in message
    assert [line["message"] for line in logged(caplog, "error")] == [message]
    assert "planted-key-123" not in message + str(logged(caplog, "close"))


def test_an_event_with_an_error_code_is_also_an_error_frame():
    async def play(peer):
        await peer.send(SETUP_COMPLETE, TURN_COMPLETE)

    class Flag(BasePlugin):
        async def on_event_callback(self, *, invocation_context, event):
            return event.model_copy(update={"error_code": "SAFETY", "error_message": "Blocked."})

    app = App(name="guide", root_agent=agent(), plugins=[Flag("flag")])
    with scripted_server(play), hosted(create_app(app)) as url, connect(f"{url}/ws/a/1") as client:
        assert "SAFETY: Blocked." in read(client, "error")[-1]["message"]


@pytest.mark.parametrize(
    ("limits", "frames", "code", "reason"),
    [
        (Limits(idle_s=0.2), [], 1008, "idle"),
        (Limits(call_s=0.2), [], 1000, "max-seconds"),
        (Limits(frames_per_s=1), [PACKET] * 11, 1008, "too-fast"),
        (Limits(bytes_per_s=200), [PACKET] * 2, 1008, "too-fast"),
    ],
)
def test_limits_end_the_call_and_say_so(model, limits, frames, code, reason):
    with bridge(limits=limits) as url, connect(f"{url}/ws/ada/1") as client:
        for frame in frames:
            client.send(frame)
        assert ending(client)[:2] == (code, reason)


def test_a_client_that_stops_reading_is_closed_and_one_that_reads_is_not(caplog):
    resume = threading.Event()

    async def flood(peer):
        await peer.send(SETUP_COMPLETE)
        for _ in range(400):
            await peer.send(audio(bytes(240_000)), TURN_COMPLETE)
            await (asyncio.sleep(0) if resume.is_set() else peer.until("text"))

    with (
        scripted_server(flood) as model,
        bridge(limits=Limits(backlog_bytes=500_000)) as url,
        connect(f"{url}/ws/ada/1", max_queue=1) as client,
    ):
        for _ in range(4):  # twice the limit in all
            assert blobs(read(client))
            client.send("More")
        resume.set()
        client.send("More")
        assert eventually(lambda: logged(caplog, "close"))[0]["reason"] == "slow-client"
        assert model.peers[0].closed.wait(WAIT_S)
        assert "behind" in ending(client)[2]


def test_the_opening_prompt_and_finished_transcripts(model, caplog):
    options = {"opening_prompt": "Greet me.", "log_transcripts": True}
    with bridge(**options) as url, connect(f"{url}/ws/ada/1") as client:
        assert blobs(read(client))
    assert "Greet me." in str(model.peers[0].frames)
    assert [(t["speaker"], t["text"]) for t in logged(caplog, "transcript")] == [("agent", "Hello")]


def test_query_parameters_override_the_served_config_for_one_call(model):
    config = RunConfig(enable_affective_dialog=False, output_audio_transcription=None)
    asked = (
        "app_name=guide&modalities=TEXT&proactive_audio=true&enable_affective_dialog=true"
        "&enable_session_resumption=true&save_live_blob=false"
    )
    with bridge(config, model="gemini-2.5-flash-native-audio-latest") as url:
        for query in (asked, ""):
            with connect(f"{url}/run_live?user_id=ada&session_id={len(query)}&{query}") as client:
                client.send('{"content": {"parts": [{"text": "Hi"}]}}')
                read(client)
                client.send('{"close": true}')
                assert ending(client)[0] == 1000
        for query in ("app_name=other", "modalities=SMELL", "save_live_blob=perhaps"):
            with connect(f"{url}/run_live?user_id=ada&session_id=1&{query}") as client:
                assert query.partition("=")[0] in ending(client)[2]
    changed, served = (peer.setup for peer in model.peers)
    assert changed["generationConfig"]["responseModalities"] == ["TEXT"]
    assert changed["generationConfig"]["enableAffectiveDialog"] is True
    assert set(changed) - set(served) == {"proactivity", "sessionResumption"}
    assert served["generationConfig"]["enableAffectiveDialog"] is False
    assert "outputAudioTranscription" not in changed


def test_the_keepalive_prompts_a_quiet_call(model, monkeypatch):
    monkeypatch.setattr("livelab.session.call.KEEPALIVE_S", 0.1)
    with bridge(keepalive="Anything new?") as url, connect(f"{url}/ws/ada/1") as client:
        assert blobs(read(client))
    assert "Anything new?" in str(model.peers[0].frames)


def test_a_dropped_clients_model_connection_does_not_wait_for_a_tool():
    started, release = threading.Event(), threading.Event()

    async def look_up():
        started.set()
        await asyncio.to_thread(release.wait, WAIT_S)

    async def play(peer):
        call = {"id": "1", "name": "look_up", "args": {}}
        await peer.send(SETUP_COMPLETE, {"toolCall": {"functionCalls": [call]}})

    with scripted_server(play) as model, hosted(create_app(agent(tools=[look_up]))) as url:
        with connect(f"{url}/ws/ada/1"):
            assert started.wait(WAIT_S)
        closed = model.peers[0].closed.wait(8)  # ADK would give the tool 10 s
        release.set()
    assert closed


def test_frames_keep_their_order_whichever_way_they_go():
    words = ["one", "二", "three", "four", "五", "six"]
    with (
        scripted_server() as model,
        bridge() as url,
        connect(f"{url}/ws/a/1", max_queue=None) as client,
    ):
        client.send("first")
        eventually(lambda: model.peers and "first" in json.dumps(model.peers[0].frames))
        with client.send_context():
            for word in words:
                client.protocol.send_text(word.encode(), fin=word != "four")
                if word == "four":
                    client.protocol.send_continuation(b"", fin=True)
        eventually(lambda: "six" in json.dumps(model.peers[0].frames))
    sent = [frame["realtime_input"]["text"] for frame in model.peers[0].frames[-6:]]
    assert sent == words
