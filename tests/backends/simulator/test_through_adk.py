"""Real ADK against the simulator, on the virtual clock."""

import asyncio

import numpy as np
import pytest
from backends.simulator.driver import LIVE_25, LIVE_31, LIVE_38, THINKING, VERTEX_25
from google.adk.agents import Agent, RunConfig
from google.adk.artifacts import InMemoryArtifactService
from google.adk.tools import google_search
from google.genai import types

import livelab as ll
from livelab import speech

PICTURE = np.full((48, 64, 3), 128, np.uint8)


def run(script, config=None, agent=None, model=LIVE_38, lab=(), **options):
    simulator = ll.Simulator(speech=False, **options)
    agent = agent or Agent(name="guide", model=model)
    with ll.Lab(agent, backend=simulator, model=model, **dict(lab)) as opened:
        return opened.run(script, config)


def said(recording):
    return list(recording.transcript.query("speaker == 'agent'").text)


@pytest.mark.skipif(not speech.voice_installed(), reason="needs the voice extra")
def test_a_real_speech_under_three_silence_settings(reference):
    script = ll.Script().play(reference / "speech" / "jfk.wav")
    with ll.Lab(Agent(name="guide", model=LIVE_38), backend=ll.Simulator(speech=True)) as lab:
        comparison = lab.compare(script, ll.vary(silence_duration_ms=[300, 800, 1500]))
    short, usual, long = (recording.turns for recording in comparison.recordings)
    assert (len(short) >= 4, len(usual), len(long)) == (True, 3, 1)
    for turns in (short, usual, long):
        words = " ".join(turns.user).lower()
        assert "my fellow americans" in words
        assert "what you can do for your country" in words
    assert "ask not what your country can do for you" in long.user[0].lower()


@pytest.mark.parametrize("model", [LIVE_38, LIVE_31, VERTEX_25])
def test_speech_a_tool_and_a_transfer(model):
    script = ll.Script().play(ll.samples.hello).wait_for_reply()
    script = script.type("The weather in Paris?").wait_for_reply().type("The historian, please")
    script = script.wait_for_reply().type("What did I say?")
    recording = run(script, agent=ll.samples.guide, model=model, call_tools=["get_weather"])
    assert recording.error is None
    echo, weather, greeting, recalled = said(recording)
    assert echo == "You said: [1.2 s of speech]"
    assert weather.startswith("get_weather returned: city: Paris, sky: sunny")
    assert greeting == "Hello. How can I help?"
    assert recalled == "You first said: [1.2 s of speech]"
    assert len(recording.connections) == 2
    assert recording.events.author.iloc[-1] == "historian"


def test_on_the_gemini_apis_2_5_adk_never_runs_a_blocking_call():
    script = ll.Script().type("The weather in Paris?").pause(10)
    recording = run(script, agent=ll.samples.guide, model=LIVE_25, call_tools=True)
    assert said(recording) == []
    assert "holds calls until the turn completes" in " ".join(recording.findings.message)


def test_a_script_waits_for_a_thinking_models_answer():
    def get_weather(city: str) -> dict:
        return {"city": city}

    level = {"thinking_config": {"thinking_level": "LOW"}}
    agent = Agent(name="a", tools=[get_weather], generate_content_config=level)
    script = ll.Script().type("The weather in Paris?").wait_for_reply().type("Thanks")
    recording = run(script, agent=agent, model=THINKING, call_tools=True)
    words = " ".join(said(recording))
    assert words.startswith("Let me think about that. get_weather returned: city: Paris")
    assert words.endswith("You said: Thanks")
    assert not recording.turns.interrupted.any()


def test_a_real_tool_needs_leave_and_a_stand_in_does_not():
    sent = []

    def send_email(to: str) -> str:
        sent.append(("real", to))
        return "sent"

    def stand_in(to: str) -> str:
        sent.append(("stand-in", to))
        return "sent"

    agent, script = Agent(name="a", tools=[send_email]), ll.Script().type("Send an email to Ada")
    assert "would have called send_email" in said(run(script, agent=agent))[0]
    run(script, agent=agent, lab={"tools": {"send_email": stand_in}})
    assert sent == [("stand-in", "Ada")]


@pytest.mark.parametrize("model", [LIVE_38, LIVE_25])
def test_a_streaming_tool(model):
    async def watch_price():
        for price in (10, 11):
            await asyncio.sleep(0.05)
            yield f"price {price}"

    agent = Agent(name="a", tools=[watch_price])
    script = ll.Script().type("Watch the price").pause(15)
    assert "price 11" in said(run(script, agent=agent, model=model, call_tools=True))[-1]


def test_an_interruption_cancels_a_running_tool():
    async def look_up_order() -> str:
        await asyncio.sleep(0.6)
        return "shipped"

    script = ll.Script().type("Where is my order?").pause(0.9).type("Never mind")
    agent = Agent(name="a", tools=[look_up_order])
    recording = run(script, agent=agent, model=LIVE_31, call_tools=True)
    assert "toolCallCancellation" in " ".join(recording.wire.kind)
    assert said(recording) == ["You said: Never mind"]


def test_search_connects_and_is_said_not_to_happen():
    recording = run(ll.Script().type("Any news?"), agent=Agent(name="a", tools=[google_search]))
    assert said(recording) == ["Nothing is searched in the simulator. You said: Any news?"]


def test_save_live_blob_keeps_both_sides():
    artifacts = InMemoryArtifactService()
    script = ll.Script().play(ll.samples.hello)
    run(script, RunConfig(save_live_blob=True), lab={"artifact_service": artifacts})
    names = " ".join(artifacts.artifacts)
    assert "input_audio" in names
    assert "output_audio" in names


def test_the_video_limit_and_the_compression_that_lifts_it():
    script = ll.Script().camera(PICTURE).pause(150).type("Still there?")
    dead, alive = run(script, RunConfig()), run(script, ll.default_config())
    assert (dead.error.code, len(dead.connections)) == (1008, 1)
    assert dead.connections.closed_s[0] == pytest.approx(120, abs=0.5)
    assert (alive.error, said(alive)) == (None, ["You said: Still there?"])


@pytest.mark.parametrize("model", [LIVE_25, VERTEX_25])
@pytest.mark.parametrize(
    ("resumption", "answer"),
    [(None, "I do not remember."), (types.SessionResumptionConfig(), "You first said: I am Ada")],
)
def test_a_go_away_with_and_without_resumption(model, resumption, answer):
    script = ll.Script().type("I am Ada").pause(600).type("What did I say?")
    recording = run(script, RunConfig(session_resumption=resumption), model=model)
    assert list(recording.connections.resumed) == [False, resumption is not None]
    assert said(recording)[-1] == answer


def test_the_same_script_gives_the_same_frames_at_the_same_times():
    script = ll.Script().play(ll.samples.hesitant).wait_for_speech(0.5).type("Weather in Rome?")
    faults = [ll.Fault("jitter"), ll.Fault("drop", at=2)]
    first, second = (run(script, agent=ll.samples.guide, faults=faults).wire for _ in range(2))
    assert first.equals(second)


def test_a_streaming_tool_that_yields_at_once():
    async def watch_price():
        yield "price 10"

    script = ll.Script().type("Watch the price").pause(10)
    recording = run(script, agent=Agent(name="a", tools=[watch_price]), call_tools=True)
    assert "price 10" in said(recording)[-1]


def test_a_replies_function_that_runs_out_of_answers_ends_the_call():
    answers = iter(["First."])
    script = ll.Script().type("One").wait_for_reply().type("Two")
    recording = run(script, replies=lambda words, frame: next(answers))
    assert said(recording) == ["First."]
    assert "replies function raised StopIteration" in recording.error.reason
