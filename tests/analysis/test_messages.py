"""One call reads alike whole, from its wire alone, and from ADK's events alone."""

import pandas as pd
import pytest
from calls import BLOCKING, MODEL, OLD, TYPED, agent, alarms, run
from google.adk.agents import Agent, RunConfig
from google.adk.events import Event
from google.adk.models import LlmResponse
from hypothesis import given, settings
from hypothesis import strategies as st
from traces import Builder, events_only, wire_only

import livelab as ll

LONG = "This is a long reply that goes on for quite some time before it comes to its end."
REPLIES = {
    "Talk": LONG,
    "Weather": ll.ToolCall("look_up", {"city": "Oslo"}, then="It is clear."),
    "Book": ll.ToolCall("transfer_to_agent", {"agent_name": "clerk"}),
    ".*": "Very well.",
}
EXACT = {
    "turns": "user agent spoken interrupted cut_off answered tool_calls author total_tokens",
    "transcript": "speaker text interrupted author turn",
    "tools": "name args response status turn author",
}


def look_up(city: str) -> dict:
    """Look a city up."""
    return {"sky": "clear"}


def assert_views_agree(whole):
    for view in (wire_only(whole), events_only(whole)):
        for name, columns in EXACT.items():
            ours, theirs = (getattr(call, name)[columns.split()] for call in (view, whole))
            pd.testing.assert_frame_equal(ours, theirs)
        for column in ("response_ms", "stop_ms", "pause_ms"):
            # Tools take real time, which is all that differs.
            expected = pytest.approx(list(whole.turns[column]), abs=50, nan_ok=True)
            assert list(view.turns[column]) == expected
    assert list(wire_only(whole).findings.code) == list(whole.findings.code)


@pytest.mark.parametrize("model", [MODEL, BLOCKING, OLD])
def test_speech_barge_in_tools_a_reconnect_and_a_transfer(model):
    script = ll.Script().pause(1).play(ll.samples.hesitant).wait_for_reply()
    script = script.type("Talk").wait_for_speech(then=0.5).play(ll.samples.interruption)
    script = script.wait_for_reply().type("Weather").wait_for_reply().pause(3)
    script = script.type("Book").pause(6).play(ll.samples.hello)
    root = agent(model, tools=[look_up], sub_agents=[Agent(name="clerk")])
    faults = [ll.Fault("go_away", at="turn_complete", nth=4)]
    whole = run(script, None, root, replies=REPLIES, faults=faults)
    assert (len(whole.turns), len(whole.tools), len(whole.connections)) == (7, 2, 3)
    assert (whole.turns.author.iloc[-1], whole.turns.interrupted.sum()) == ("clerk", 2)
    assert_views_agree(whole)
    assert list(events_only(whole).findings.code) == ["not-checked", "cut-off"]


@pytest.mark.parametrize("model", [MODEL, OLD])
def test_manual_signals_and_a_reply_that_a_drop_cut_short(model):
    script = ll.Script().pause(1).type("Talk").pause(5).play(ll.samples.hello)
    (config,) = ll.vary(RunConfig(session_resumption={}), disabled=[True]).values()
    faults = [ll.Fault("drop", at="reply", nth=1)]
    whole = run(script, config, agent(model), replies=REPLIES, faults=faults)
    assert list(whole.turns.completed_s.notna()) == [False, True]
    assert_views_agree(whole)


def test_a_relays_recording_reads_its_settings_from_the_setup():
    (config,) = ll.vary(silence_duration_ms=[300]).values()
    relayed = wire_only(run(ll.Script().pause(1).play(ll.samples.hesitant), config))
    assert [a.split("; ")[1] for a in alarms(relayed)] == ["silence_duration_ms is 300."] * 2
    unobserved = relayed.counters.query("hop not in ('sent', 'received')")
    assert relayed.events.empty and unobserved["count"].isna().all()


def test_a_callback_that_answers_in_the_models_place_is_the_reply():
    def refuse(callback_context, llm_request):
        return LlmResponse(content={"role": "model", "parts": [{"text": "Not here."}]})

    call = run(TYPED.pause(6), None, agent(before_model_callback=refuse))
    assert (list(call.turns.agent), alarms(call)) == (["Not here."], [])


def test_a_streaming_tools_messages_are_not_the_agents_words():
    async def look_up(city: str):
        """Look a city up."""
        yield Event(message="Searching...")
        yield {"sky": "clear"}

    script = ll.Script().type("Weather").pause(6)
    whole = run(script, None, agent(tools=[look_up]), replies=REPLIES)
    assert "Searching..." in list(whole.events.summary)
    for call in (whole, events_only(whole)):
        assert set(call.transcript.text) == {"Weather", "It is clear."}


KEYS = """serverContent modelTurn parts text toolCall functionCalls id name args usageMetadata type
promptTokenCount promptTokensDetails turnComplete inputTranscription outputTranscription interrupted
toolCallCancellation ids voiceActivity clientContent turns role realtimeInput toolResponse
functionResponses turnCompleteReason goAway"""
keys = st.sampled_from(KEYS.split())
values = st.recursive(
    st.sampled_from([None, True, 3, "a", "model"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(keys, inner, max_size=4),
)


@settings(max_examples=100, deadline=None, derandomize=True, database=None)
@given(st.lists(st.tuples(st.sampled_from(["sent", "received"]), st.dictionaries(keys, values))))
def test_any_frames_on_the_wire_can_be_read(frames):
    call = Builder(observed=["wire"]).record(0, "open")
    for t_s, (direction, frame) in enumerate(frames):
        call.record(5 * t_s, direction, frame=frame, bytes=9)
    call = call.recording()
    assert call.turns.t_s.is_monotonic_increasing and call.findings.t_s.notna().all()
