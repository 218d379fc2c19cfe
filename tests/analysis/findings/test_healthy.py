"""What must stay quiet: good calls, calls still running, and files with parts left out."""

import base64
import json
import queue
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from calls import (
    BLOCKING,
    MODEL,
    OLD,
    TYPED,
    agent,
    alarms,
    blob,
    left_open,
    picture,
    run,
    so_far,
    vad,
)
from captures import read_capture
from google.adk.agents import LiveRequest, RunConfig
from scripted_server import scripted_server
from traces import tone

import livelab as ll
from livelab.analysis import Analysis, findings
from livelab.analysis.findings import MOST_PER_CODE
from livelab.backends.simulator import ToolCall
from livelab.media import read_audio

MODELS = [MODEL, BLOCKING, OLD, "gemini-2.5-flash-native-audio-latest"]
PATIENT = vad(silence_duration_ms=1500)


def conversation(clips):
    script = ll.Script()
    for clip in clips:
        script = script.play(clip).wait_for_reply()
    return script.pause(12)


def look_up(city: str) -> dict:
    """Look a city up."""
    return {"city": city}


def busy_call(model, config=None):
    """Video, speech, a barge-in, and one tool asked for twice and with two cities."""
    script = ll.Script().type("Talk").wait_for_speech(then=0.5).camera([picture()])
    script = script.play(ll.samples.interruption).wait_for_reply()
    for text in ("Oslo", "Rome", "Oslo"):
        script = script.type(text).wait_for_reply()
    replies = {city: ToolCall("look_up", {"city": city}) for city in ("Oslo", "Rome")}
    script = script.play(ll.samples.question).wait_for_reply().camera(None).pause(12)
    return run(
        script, config, agent(model, tools=[look_up]), replies=replies | {"Talk": "la " * 30}
    )


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("config", [PATIENT, vad(disabled=True)], ids=["automatic", "manual"])
def test_the_bundled_samples(model, config):
    result = run(conversation(ll.samples.clips.values()), config, agent(model))
    assert (len(result.turns), alarms(result)) == (len(ll.samples.clips), [])


@pytest.mark.parametrize("model", MODELS)
def test_the_reference_speech(reference, model):
    result = run(conversation(sorted(reference.glob("speech/*.wav"))), PATIENT, agent(model))
    assert (len(result.turns), alarms(result)) == (3, [])


@pytest.mark.parametrize("model", MODELS[:3])
def test_a_healthy_call_at_every_moment(model):
    result = busy_call(model)
    assert (len(result.tools), result.turns.interrupted.sum(), alarms(result)) == (3, 1, [])
    for t_s in [0.05, *np.arange(0, result.trace.duration_s - 8, 1.3)]:
        assert alarms(so_far(result, t_s)) == [], t_s


@pytest.mark.parametrize("omit", [["media"], ["words"], ["media", "words"]], ids="+".join)
def test_leaving_parts_out_of_a_file_adds_no_finding(omit):
    unheard = RunConfig(input_audio_transcription=None, context_window_compression={})
    voiced = ll.vary(voice_name=["Kore"], instruction=["Rhyme."], disabled=[True])
    for result in (busy_call(OLD, unheard), busy_call(MODEL, *voiced.values())):
        result.save("call.zip", **dict.fromkeys(omit, False))
        reopened = ll.load("call.zip")
        assert alarms(result) == []
        reopened.assert_healthy(ignore="not-checked")
        assert list(reopened.settings.verdict) == list(result.settings.verdict)


def with_sound(frame):
    """Some captures have a few bytes in place of each piece of audio, so a tone stands in."""
    sound = base64.b64encode(tone(0.1).tobytes()).decode()
    return json.loads(re.sub(r'"data": "[^"]{1,200}"', f'"data": "{sound}"', json.dumps(frame)))


def replay(path, speech):
    """A capture's server frames through ADK, with inputs where the capture has them."""
    (_, setup), *steps = read_capture(path)
    received = [frame for direction, frame in steps if direction == "received"]
    names = {c["name"] for f in received for c in f.get("toolCall", {}).get("functionCalls", [])}
    model, cues = setup["setup"]["model"].rpartition("/")[2], queue.Queue()
    # ADK would hold a 2.5 model's blocking call for ever, so those frames play under a 3.x name.
    model = BLOCKING if names and "2.5" in model else model

    async def play(peer):
        await peer.send(received[0])
        spoke = False
        for direction, frame in steps:
            text = str(frame).replace("_", "").lower()
            if direction == "received" and frame is not received[0]:
                await peer.send(with_sound(frame))
            elif direction == "received" or (spoke and "audio/pcm" in text):
                continue
            elif "toolresponse" in text:
                # ADK also answers a call that was cancelled, so wait for this very one.
                await peer.until(re.search(r"'id': '([^']+)'", str(frame))[1])
            elif spoke := "audio/pcm" in text:
                cues.put(blob(speech.tobytes(), "audio/pcm;rate=16000"))
                cues.put(LiveRequest(audio_stream_end=True))
                await peer.until("audioStreamEnd")
            elif "'text'" in text and "'turncomplete': false" not in text:
                cues.put(LiveRequest(content={"role": "user", "parts": [{"text": "A question"}]}))
                await peer.until("text")
        cues.put(None)

    def tool(name):
        async def function() -> dict:
            return {}

        function.__name__ = name
        return function

    heard = "inputTranscription" in str(received)
    said = "outputTranscription" in str(received)
    config = RunConfig(
        input_audio_transcription={} if heard or "inputAudioTr" in str(setup) else None,
        output_audio_transcription={} if said or "outputAudioTr" in str(setup) else None,
    )
    root = agent(model, tools=[tool(name) for name in names])
    with scripted_server(play), ll.Lab(root, runs_dir=None) as lab, lab.open(config) as session:
        while request := cues.get(timeout=20):
            session.send(request)
        completed = (event for event in session.events(timeout=20) if event.turn_complete)
        for _ in range(str(received).count("'turnComplete': True")):
            next(completed)
    return left_open(session.stop())


def test_complete_captures_of_the_real_service(reference):
    speech = read_audio(reference / "speech/hey_can_you_hear_me.wav")
    incomplete = ("EXCERPT", "js-genai", "FunctionCalling.vertex", "LICENSE")
    paths = [p for p in reference.glob("captures/*/*") if not any(i in str(p) for i in incomplete)]
    found, timing = {}, ["lab-behind", "tool-cancel-ignored"]  # a replay has no timing of its own
    for path in paths:
        if "rejected_config" not in path.name:
            table = replay(path, speech).findings
            loud = table[(table.severity != "note") & ~table.code.isin(timing)]
            found |= {path.stem[:45]: list(loud.code)} if len(loud) else {}
    assert len(paths) >= 25
    assert found == {
        "test_history_seeding_parity[google-current]": ["reply-without-audio"],
        "test_text_that_cuts_off_the_answer_to_a_tool_": ["reply-without-audio"],
    }


@pytest.mark.parametrize("model", [MODEL, OLD])
def test_a_troubled_call_can_be_judged_after_any_record(model):
    script = ll.Script().camera([picture(0)], fps=2).play(ll.samples.hesitant).type("Oslo")
    faults = [ll.Fault("go_away", at=1), ll.Fault("quota", at=9)]
    replies = {"Oslo": ToolCall("look_up", {})}
    root = agent(model, tools=[look_up])
    config = vad(silence_duration_ms=300)
    trace = run(script.pause(6), config, root, faults=faults, replies=replies).trace
    seen = set()
    for count, last in enumerate(trace.records, 1):
        if last.kind != "received":
            columns = {key: rows[rows["seq"] < last.seq] for key, rows in trace.columns.items()}
            table = Analysis(
                replace(trace, records=trace.records[:count], columns=columns)
            ).findings
            assert table.t_s.notna().all() and not table.message.str.contains(r"\bnan\b").any()
            seen |= set(table.code)
    assert seen >= {"cut-off", "video-blank", "video-too-fast", "session-limit"}


def test_a_recurring_fault_is_listed_up_to_a_limit():
    script = TYPED
    for _ in range(MOST_PER_CODE + 2):
        script = script.wait_for_reply().type("Hi")
    found = run(script, faults=[ll.Fault("no_audio")]).findings
    assert len(found) == MOST_PER_CODE and found.message.iloc[-1].endswith("3 more follow.")


def test_every_code_is_documented_and_provoked_by_a_test():
    here = Path(__file__).parent
    documented = re.findall(
        r"^\| `(\w+(?:-\w+)+|echo)` \|", (here / "../../../docs/findings.md").read_text(), re.M
    )
    tests = "".join(path.read_text() for path in here.parent.rglob("test_*.py"))
    source = "".join(path.read_text() for path in Path(findings.__file__).parent.glob("*.py"))
    assert set(documented) == set(re.findall(r'"([a-z]+(?:-[a-z]+)+|echo)"', source))
    assert [code for code in documented if f'"{code}"' not in tests] == []
