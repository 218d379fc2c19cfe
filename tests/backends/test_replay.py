"""Recorded calls, run again through real ADK against their own frames."""

import asyncio
import base64
import json
import pickle
import shutil
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from calls import BLOCKING, MODEL, OLD, TYPED, agent, picture, run, vad
from captures import read_capture
from google.adk.agents import Agent, RunConfig
from google.genai import types

import livelab as ll
from livelab.backends import GeminiBackend
from livelab.journal import Journal
from livelab.journal.secrets import Secrets
from livelab.recorder.app import new_manifest
from livelab.recorder.wire import WireLog

SPOKEN = ll.Script().play(ll.samples.hello).wait_for_reply()
TWO_TURNS = SPOKEN.pause(0.2).type("What is the weather?")


def get_weather() -> dict:
    """Tells the weather."""
    return {"sky": "clear"}


def again(recording, root=None, config=None, script=None, call_tools=True, **options):
    backend = ll.Replay(recording, call_tools=call_tools)
    with ll.Lab(root or agent(), backend=backend, **options) as lab:
        return lab.run(script or ll.Script().replay(recording), config)


def wire_only(recording):
    """The call as a relay would have seen it."""
    trace = recording.trace
    kinds = ("open", "close", "sent", "received", "end")
    columns = {key: rows for key, rows in trace.columns.items() if key[1] in ("sent", "received")}
    for stream in ("mic", "camera"):
        if sent := len(trace.packets(stream, "sent")):
            columns[stream, "sent"] = rows = columns[stream, "sent"].copy()
            rows["offset"] = trace.packets(stream, "queued")["offset"][:sent]
    manifest = trace.manifest | {"observed": ["wire"], "config": {}, "speaker": None}
    return ll.Recording(
        replace(trace, manifest=manifest, records=trace.of(*kinds), columns=columns)
    )


def frames(recording):
    """What the server sent and when, but for audio, and who closed each connection."""
    trace = recording.trace
    closes = [r for r in trace.of("close") if r.data["by"] != "client"]
    return [
        (r.data["connection"], r.data.get("frame") or r.data.get("code"), r.t_s)
        for r in trace.of("received") + closes
    ]


def assert_same(replayed, original):
    assert [each[:2] for each in frames(replayed)] == [each[:2] for each in frames(original)]
    assert replayed.trace.media("speaker") == original.trace.media("speaker")
    assert list(replayed.transcript.text) == list(original.transcript.text)
    assert str(replayed.error) == str(original.error)


def findings(recording):
    table = recording.findings.query("code not in ['lab-behind', 'tool-blocked-audio']")  # of load
    return sorted(zip(table.code, table.severity, strict=True))


@pytest.mark.parametrize(
    "fault",
    [
        ll.Fault("drop", at=1),
        ll.Fault("drop", at="reply", nth=1),
        ll.Fault("drop"),
        ll.Fault("go_away", at=4),
        ll.Fault("stall", at="turn"),
        ll.Fault("stall", at="setup"),
        ll.Fault("close", at="reply", code=1008),
        ll.Fault("quota", at="turn"),
        ll.Fault("bad_key"),
        ll.Fault("slow_reply", seconds=6),
        ll.Fault("jitter", seconds=1.5),
        *map(ll.Fault, ["no_audio", "no_reply", "no_turn_complete", "no_transcripts"]),
        ll.Fault("repeat_tool_call"),
    ],
    ids=lambda fault: f"{fault.kind}-{fault.at}",
)
def test_a_bad_call_gives_the_same_findings(fault):
    root = agent(tools=[get_weather])
    original = run(TWO_TURNS, root=root, faults=fault)
    replayed = again(original, root)
    assert findings(replayed) == findings(original)
    assert_same(replayed, original)


@pytest.mark.parametrize("model", [MODEL, OLD])
def test_transfers_tools_and_frames_replay_from_the_wire_alone(model):
    root = agent(model, tools=[get_weather], sub_agents=[Agent(name="billing", model=model)])
    script = TWO_TURNS.wait_for_reply().show(picture()).type("Billing, please").wait_for_reply()
    original = run(script.play(ll.samples.hello), root=root)
    assert list(original.tools.name) == ["get_weather", "transfer_to_agent"]
    replayed = again(wire_only(original), root)
    assert_same(replayed, original)
    assert replayed.frame(0) == original.frame(0)
    assert replayed.trace.manifest["clock"] == "virtual"
    assert replayed.trace.manifest["label"].startswith("REPLAYED: ")
    assert "SIMULATED" in replayed.trace.manifest["label"]


@pytest.mark.parametrize("config", [None, vad(disabled=True)])
def test_a_barge_in_replays_at_its_times(config):
    script = ll.Script().play(ll.samples.question).wait_for_speech(0.3).play(ll.samples.hello)
    original = run(script, config)
    assert original.turns.interrupted.any()
    replayed = again(wire_only(original))
    assert_same(replayed, original)
    times_s = [[t_s for *_, t_s in frames(call)] for call in (replayed, original)]
    assert np.diff(times_s[0]) == pytest.approx(np.diff(times_s[1]), abs=0.05)


@pytest.mark.parametrize("seen", [lambda call: call, wire_only], ids=["whole", "wire"])
def test_the_recorded_config_is_used_unless_another_is_given(seen):
    config = RunConfig(input_audio_transcription=None)
    original = run(TWO_TURNS, config, faults=ll.Fault("drop", at="turn_complete", nth=1))
    replayed = again(seen(original))
    assert replayed.setup == original.setup
    assert findings(replayed) == findings(original)
    assert again(seen(original), config=ll.default_config()).setup != original.setup


def test_a_recorded_config_loses_only_its_secrets_and_what_adk_does_not_take():
    config = RunConfig(
        http_options=types.HttpOptions(headers={"X-Token": "a-secret-0123456789"}),
        session_resumption=types.SessionResumptionConfig(),
        max_llm_calls=7,
    )
    trace = run(TYPED, config).trace
    newer = {"session_resumption": {"handle": "[redacted]"}, "of_a_later_adk": True}
    manifest = trace.manifest | {"config": trace.manifest["config"] | newer}
    replayed = again(ll.Recording(replace(trace, manifest=manifest)))
    assert replayed.trace.manifest["config"] == {"session_resumption": {}, "max_llm_calls": 7}
    assert replayed.error is None


def test_a_recording_of_format_1_replays():
    original = ll.load(Path(__file__).parents[1] / "journal/version-1.zip")
    assert_same(again(original, agent(tools=[get_weather])), original)


def test_a_mended_tool_gets_its_answer_sooner():
    async def slow() -> dict:
        await asyncio.sleep(1)
        return {}

    slow.__name__ = "get_weather"
    original = run(TWO_TURNS, root=agent(BLOCKING, tools=[slow]))
    mended = again(original, agent(BLOCKING, tools=[get_weather]))
    gained_ms = original.turns.response_ms - mended.turns.response_ms
    assert gained_ms[0] == pytest.approx(0, abs=50) and gained_ms[1] > 500


@pytest.mark.parametrize(
    ("script", "said"),
    [
        (SPOKEN.type("Bye"), 'it has "What is the weather?"; got "Bye"'),
        (TWO_TURNS.wait_for_reply().type("More"), 'it has no more; got "More"'),
        (SPOKEN.pause(15), 'it has "What is the weather?"; got nothing in 10 s'),
        (ll.Script().pause(20), "it has more audio; got nothing in 10 s"),
    ],
)
def test_a_departure_ends_the_call_and_says_where(script, said):
    replayed = again(run(TWO_TURNS), script=script)
    assert replayed.error.reason.startswith("Left the recording at ")
    assert said in replayed.error.reason
    assert "Script().replay(recording)" in " ".join(replayed.findings.fix)


def test_a_real_tool_runs_only_with_leave():
    ran = []

    def get_weather() -> dict:
        ran.append(time.time())
        return {}

    root = agent(tools=[get_weather])
    original = run(ll.Script().type("The weather?"), root=root)
    ran.clear()
    assert "may not run get_weather" in str(again(original, root, call_tools=()).error)
    assert again(original, root, call_tools=(), tools={"get_weather": dict}).error is None
    assert not ran
    assert again(original, root, call_tools=["get_weather"]).error is None and ran


def test_what_cannot_be_replayed_is_refused_and_the_rest_can_go_to_a_worker():
    original = run(TYPED)
    with pytest.raises(ll.LabError, match="one Recording"):
        ll.Replay("call.zip")
    with pytest.raises(ll.LabError, match="without its media"):
        ll.Replay(ll.load(original.save("call.zip", media=False)))
    shutil.unpack_archive(original.save("whole.zip"), "cut")
    Path("cut/speaker.pcm").write_bytes(b"")
    for repeat in (ll.Replay, ll.Script().replay):
        with pytest.raises(ll.LabError, match=r"damaged.*speaker\.pcm"):
            repeat(ll.load("cut"))
    backend = pickle.loads(pickle.dumps(ll.Replay(original)))
    with ll.Lab(agent(), backend=backend) as lab:
        assert_same(lab.run(TYPED), original)


def relayed(steps):
    """A capture as a relay would have recorded it. Its frames are put 20 ms apart."""
    model = steps[0][1]["setup"]["model"]
    platform = "vertex" if "publishers/" in model else "gemini-api"
    fields = {"source": "relay", "observed": ["wire"], "agent": "", "label": "a capture"}
    fields |= {"model": model.rpartition("/")[2], "platform": platform}
    now_s = 0.0
    journal = Journal(new_manifest(GeminiBackend(), **fields), lambda: now_s, None, Secrets())
    log = WireLog(journal)
    log.opened()
    for direction, frame in steps:
        now_s += 0.02
        if direction == "close":
            log.closed(0, frame["code"], frame["reason"], "server")
        else:
            getattr(log, direction)(0, json.dumps(frame))
    journal.record("end", {"cause": "finished", "message": ""})
    journal.close()
    return ll.Recording(journal.trace())


def test_every_complete_capture_of_the_real_service_replays_whole(reference, subtests):
    paths = [*reference.glob("captures/*/*.yaml"), *reference.glob("captures/*/*.log")]
    assert len(paths) >= 28
    for path in sorted(path for path in paths if "EXCERPT" not in path.name):
        with subtests.test(path.name):
            check_capture(read_capture(path))


def check_capture(steps):
    received = [frame for direction, frame in steps if direction == "received"]
    contents = [frame.get("serverContent", {}) for frame in received]
    parts = [part for content in contents for part in content.get("modelTurn", {}).get("parts", [])]
    sound = b"".join(base64.b64decode(p["inlineData"]["data"]) for p in parts if "inlineData" in p)
    calls = [call for f in received for call in f.get("toolCall", {}).get("functionCalls", [])]

    def tool(name):
        async def function() -> dict:
            return {}

        function.__name__ = name
        return function

    original = relayed(steps)
    root = agent(original.trace.manifest["model"], tools=[*map(tool, {c["name"] for c in calls})])
    replayed = again(original, root)
    if "2.5" in root.model and any("tool_response" in frame for _, frame in steps):
        # ADK holds a 2.5 model's call until its turn is complete, and these waited for the result.
        assert f"it has a result of {calls[0]['name']}; got nothing" in replayed.error.reason
        replayed = again(original, root, model=BLOCKING)

    close = next((frame for direction, frame in steps if direction == "close"), None)
    assert (replayed.error and replayed.error.reason) == (close and close["reason"])
    assert [frame for _, frame, _ in frames(replayed)] == [f for _, f, _ in frames(original)]
    # What ADK yielded, which is what a client would get.
    events = [record.data for record in replayed.trace.of("event")]
    for side in ("inputTranscription", "outputTranscription"):
        pieces = [e[side].get("text", "") for e in events if side in e and not e.get("partial")]
        words = "".join(content.get(side, {}).get("text", "") for content in contents)
        assert "".join("".join(pieces).split()) == "".join(words.split())
    assert np.sum(replayed.trace.packets("speaker", "yielded")["bytes"]) == len(sound)
    assert replayed.trace.media("speaker") == sound
    made = [p for e in events for p in e.get("content", {}).get("parts", []) if "functionCall" in p]
    assert [(p["functionCall"]["name"], p["functionCall"].get("args")) for p in made] == [
        (call["name"], call.get("args")) for call in calls
    ]
