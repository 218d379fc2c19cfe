"""The tables of real ADK sessions, in each model family's order of messages."""

import asyncio

import pandas as pd
import pytest
from google.adk.agents import Agent, RunConfig
from google.adk.models import Gemini
from google.genai import Client, types
from scripted_server import scripted_server

import livelab as ll
from livelab.analysis import stream
from livelab.backends.simulator import ToolCall
from livelab.media import read_audio

MODELS = [
    "gemini-3.8-live",
    "gemini-3.1-flash-live-preview",
    "gemini-2.5-flash-native-audio-preview-12-2025",
    "gemini-live-2.5-flash-native-audio",
]
every_model = pytest.mark.parametrize("model", MODELS)
# On the Gemini API's 2.5, ADK and the model wait for each other at a tool call.
with_tools = pytest.mark.parametrize("model", [*MODELS[:2], MODELS[3]])
transcription = pytest.mark.parametrize("transcribed", [True, False])
LONG = "This is a long reply that goes on for quite some time before it comes to its end."
SPEECH = read_audio(ll.samples.hesitant)[1600:17600]  # one second, with no silence at either end


async def look_up(city: str) -> dict:
    await asyncio.sleep(0.05)
    return {"sky": "clear"}


def run(model, script, config=None, agent=None, **simulator):
    agent = agent or Agent(name="guide", model=model, tools=[look_up])
    backend = ll.Simulator(speech=False, call_tools=True, **simulator)
    with ll.Lab(agent, backend=backend) as lab:
        recording = lab.run(script, config)
    assert recording.error is None
    return recording


def config(transcribed=True, **fields):
    off = {"input_audio_transcription": None, "output_audio_transcription": None}
    base = RunConfig() if transcribed else RunConfig(**off)
    return (
        next(iter(ll.vary(base, **{k: [v] for k, v in fields.items()}).values()))
        if fields
        else base
    )


def speak(script=None):
    return (script or ll.Script().pause(1)).play(SPEECH, rate=16000)


def first_audio_s(recording, after_s=0.0):
    wire = recording.wire.query("direction == 'received' and t_s > @after_s")
    return wire.t_s[wire.kind.str.contains("audio")].iloc[0]


@every_model
@transcription
def test_a_hesitant_sentence_is_three_two_or_one_turns(model, transcribed):
    for silence_ms, cut_offs in [(300, [True, True, False]), (800, [True, False]), (1500, [False])]:
        script = ll.Script().play(ll.samples.hesitant)
        call = run(model, script, config(transcribed, silence_duration_ms=silence_ms))
        turns = call.turns
        assert list(turns.cut_off) == list(turns.interrupted) == cut_offs
        assert list(turns.t_s - turns.t_s[0]) == pytest.approx(
            [0, 2.3, 3.79][: len(turns)], abs=0.05
        )
        assert turns.user.notna().all() or not transcribed
        assert turns.speech_end_s.iloc[-1] - turns.t_s[0] == pytest.approx(4.81, abs=0.05)
        assert not call.analysis.unanswered


@pytest.mark.parametrize("model", MODELS[::2])
def test_a_real_speakers_pauses_split_turns_and_leave_nothing_unanswered(model, reference):
    script = ll.Script().play(reference / "speech/jfk.wav")
    calls = [run(model, script, config(silence_duration_ms=ms)) for ms in (100, 300, 800, 1500)]
    # The crowd's noise ends abruptly, which the simulator's detector may take for one more word.
    spoken = [call.turns[call.turns.t_s < call.analysis.user_speech[-1][1]] for call in calls]
    counts = [len(turns) for turns in spoken]
    assert counts[0] >= counts[1] >= 4 and counts[2:] == [3, 1]
    for call, turns in zip(calls, spoken, strict=True):
        assert list(turns.cut_off) == [True] * (len(turns) - 1) + [False]
        assert call.turns.t_s.is_unique and not call.analysis.unanswered


@every_model
@transcription
def test_barge_in_is_timed_within_50_ms(model, transcribed):
    script = speak(speak().wait_for_speech(then=1.0))
    call = run(model, script, config(transcribed), replies={".*": LONG})
    first, second = call.turns.to_dict("records")
    queued = call.trace.packets("mic", "queued")
    sent, clip = call.trace.media("mic"), SPEECH[:8000].tobytes()
    began_s, resumed_s = (
        queued["t_s"][0] - 0.04 + at / 32000 for at in (sent.index(clip), sent.rindex(clip))
    )
    ended_s = began_s + 1
    interrupted_s = call.events.query("kind == 'interrupted'").t_s.item()
    assert first["response_ms"] == pytest.approx((first_audio_s(call) - ended_s) * 1000, abs=50)
    assert first["stop_ms"] == pytest.approx((interrupted_s - resumed_s) * 1000, abs=50)
    assert (first["interrupted"], first["cut_off"], second["interrupted"]) == (True, False, False)
    assert (call.counters.missing_bytes.dropna() == 0).all()
    if transcribed:
        assert second["agent"] == LONG
        assert list(call.transcript.speaker) == ["user", "agent"] * 2
        assert list(call.transcript.interrupted) == [False, True, False, False]


@every_model
@transcription
def test_speech_over_an_uninterruptible_reply_is_answered_after_it(model, transcribed):
    script = speak(speak().wait_for_speech(then=1.0)).pause(12)
    patient = config(transcribed, activity_handling="NO_INTERRUPTION")
    turns = run(model, script, patient, replies={".*": LONG}).turns
    assert list(turns.answered) == [True, True] and not turns.interrupted.any()
    assert turns.audible_s[1] >= turns.silent_s[0] > turns.speech_end_s[1]


@every_model
@transcription
def test_under_manual_activity_a_clip_is_one_turn(model, transcribed):
    script = ll.Script().play(ll.samples.hesitant).wait_for_reply().play(ll.samples.hello)
    call = run(model, script, config(transcribed, disabled=True))
    turns = call.turns
    assert list(turns.cut_off) == [False, False] and turns.response_ms.between(700, 1300).all()
    assert turns.speech_end_s[0] - turns.t_s[0] == pytest.approx(4.81, abs=0.05)
    assert turns.user.notna().all() or not transcribed


@with_tools
@transcription
def test_a_tool_call_and_its_answer_are_one_turn(model, transcribed):
    script = (
        speak(ll.Script().type("Weather?").wait_for_reply().pause(1)).wait_for_reply().type("Bye")
    )
    replies = {"Bye": "Goodbye.", ".*": ToolCall("look_up", {"city": "Oslo"}, then="It is clear.")}
    call = run(model, script, config(transcribed), replies=replies)
    turns, tools = call.turns, call.tools
    assert (list(turns.spoken), list(turns.tool_calls)) == ([False, True, False], [1, 1, 0])
    assert turns.response_ms.notna().all() and turns.prompt_tokens.is_monotonic_increasing
    assert list(turns.agent.fillna("")) == ["It is clear."] * 2 + ["Goodbye."] or not transcribed
    assert list(tools.turn) == [0, 1] and set(tools.status) == {"done"} and tools.seen.all()
    assert (tools.args[0], tools.response[0]) == ({"city": "Oslo"}, {"sky": "clear"})
    assert (tools.duration_ms >= 50).all() and (tools.answered_s >= tools.ended_s).all()
    usage = [r.data["usageMetadata"] for r in call.trace.of("event") if "usageMetadata" in r.data]
    assert turns.total_tokens.sum() == sum(report["totalTokenCount"] for report in usage)


@every_model
def test_a_typed_turn_during_a_reply_gets_its_own(model):
    script = ll.Script().type("One").wait_for_speech(then=0.5).type("Two").pause(10)
    turns = run(model, script, replies={"One": LONG, "Two": "Second."}).turns
    assert (list(turns.user), turns.agent[1]) == (["One", "Two"], "Second.")
    assert list(turns.interrupted) == ["-3." in model, False]


@with_tools
def test_a_transfer_is_part_of_the_turn_that_asked_for_it(model):
    agent = Agent(name="guide", model=model, sub_agents=[Agent(name="clerk")])
    replies = {"Book": ToolCall("transfer_to_agent", {"agent_name": "clerk"}), ".*": "Clerk here."}
    script = ll.Script().type("Book").pause(8).type("Thanks")
    call = run(model, script, agent=agent, replies=replies)
    assert list(call.turns.user) == ["Book", "Thanks"]
    assert list(call.turns.tool_calls) == [1, 0]
    assert call.turns.author[1] == "clerk" and len(call.connections) == 2
    assert set(call.events.query("kind == 'audio'").author) == {"clerk"}


@pytest.mark.parametrize("fault", ["drop", "go_away"])
def test_a_reconnect_mid_reply_ends_that_reply_and_shows_in_the_connections(fault):
    script = ll.Script().type("One").wait_for_reply().type("Two").pause(4).type("Three")
    faults = [ll.Fault(fault, at="reply", nth=2)]
    call = run(MODELS[0], script, replies={"Two": LONG, ".*": "Yes."}, faults=faults)
    turns, (old, new) = call.turns, call.connections.to_dict("records")
    assert list(turns.completed_s.notna()) == [True, False, True] and turns.agent[2] == "Yes."
    assert (old["resumed"], new["resumed"], new["code"]) == (False, True, 1000)
    assert pd.isna(old["go_away_s"]) == (old["code"] == 1006) == (fault == "drop")
    kinds = [row.kind for row in stream.rows(call.trace)]
    assert kinds.count("connection_open") == 2 and ("go_away" in kinds) == (fault == "go_away")


def test_the_stream_folds_audio_and_the_tables_list_every_frame_and_event():
    call = run(MODELS[2], speak(), replies={".*": LONG})
    count = call.counters.set_index(["stream", "hop"])["count"]
    folded = [row for row in stream.rows(call.trace) if row.kind == "audio"]
    assert (
        sum(row.detail["chunks"] for row in folded) == count["speaker", "yielded"] > 5 * len(folded)
    )
    assert {row.author for row in folded} == {"guide"}
    assert (call.events.kind == "audio").sum() == count["speaker", "yielded"]
    frames = call.wire.groupby(["direction", "kind"]).size()
    assert frames["received", "audio"] == count["speaker", "received"]
    assert frames["sent", "audio"] == count["mic", "sent"] and frames["sent", "setup"] == 1
    assert call.events.t_s.is_monotonic_increasing and call.wire.t_s.is_monotonic_increasing


def test_an_untapped_model_has_turns_and_no_wire_values():
    with scripted_server():
        client = Client(http_options=types.HttpOptions(api_version="v1alpha"))
        agent = Agent(name="guide", model=Gemini(model=MODELS[0], client=client))
        with ll.Lab(agent) as lab, lab.open() as session:
            session.send_text("Hi")
            session.wait_for_reply()
            unfinished = session.recording
    assert unfinished.turns[["user", "agent"]].to_numpy().tolist() == [["Hi", "Hello"]]
    counters = unfinished.counters.set_index("hop")
    assert counters.loc[["sent", "received", "played"], ["count", "bytes"]].isna().all(axis=None)
    assert counters.loc["yielded", "bytes"] == 9600
    assert unfinished.wire.empty and unfinished.connections.empty and unfinished.setup is None


def test_a_run_is_asserted_healthy_and_a_failure_prints_the_findings():
    script = ll.Script().play(ll.samples.hesitant)
    healthy, hasty = (run(MODELS[0], script, config(silence_duration_ms=ms)) for ms in (1500, 300))
    healthy.assert_healthy()
    hasty.assert_healthy(ignore="cut-off")
    with pytest.raises(AssertionError, match=r"(?s)SIMULATED.*cut-off at .*Fix: "):
        hasty.assert_healthy()
    with pytest.raises(AssertionError, match=r"\[b, repeat 0\] warning cut-off"):
        ll.Comparison({"a": healthy, "b": hasty}).assert_healthy()
    detection = healthy.setup["realtimeInputConfig"]["automaticActivityDetection"]
    assert detection == {"silenceDurationMs": 1500}
