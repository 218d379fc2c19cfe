"""A text model as `replies`, and the simulator's answers to generateContent, through real ADK."""

import asyncio
import json

import numpy as np
import pytest
from backends.simulator.driver import LIVE_31, LIVE_38, VERTEX_25
from calls import agent, run
from google.adk.agents import Agent, RunConfig
from google.adk.agents.run_config import StreamingMode
from google.adk.models import BaseLlm, Gemini, LlmResponse
from google.adk.runners import InMemoryRunner
from google.adk.tools import AgentTool
from google.genai import errors, types
from pydantic import BaseModel

import livelab as ll
from livelab import clock

TEXT_MODEL = "gemini-3.5-flash"


class Canned(BaseLlm):
    """Gives its answers in order, each a list of texts and calls, and keeps the requests."""

    model: str = "canned-1"
    answers: list
    requests: list = []  # noqa: RUF012 - pydantic copies it
    wait_s: float = 0.0
    api_key: str = "planted-key"

    async def generate_content_async(self, llm_request, stream=False):
        self.requests.append(llm_request)
        await asyncio.sleep(self.wait_s)
        parts = [
            types.Part(text=part) if isinstance(part, str) else types.Part(function_call=part)
            for part in self.answers[min(len(self.requests), len(self.answers)) - 1]
        ]
        yield LlmResponse(content=types.Content(role="model", parts=parts))


def get_weather(city: str) -> dict:
    """The weather in a city."""
    return {"sky": f"clear over {city}"}


def weather_in(city):
    return {"name": "get_weather", "args": {"city": city}}


def texts(request):
    return [(c.role, part.text) for c in request.contents for part in c.parts if part.text]


def said(recording):
    return list(recording.transcript.query("speaker == 'agent'").text)


def test_the_model_gets_the_instruction_the_conversation_and_the_latest_frame():
    model = Canned(answers=[["Hello Ada."], ["A grey wall."]])
    script = ll.Script().type("I am Ada").wait_for_reply()
    script = script.show(np.full((48, 64, 3), 128, np.uint8)).pause(2).type("And this?")
    recording = run(script, replies=model)
    assert said(recording) == ["Hello Ada.", "A grey wall."]
    request = model.requests[1]
    assert "Be brief." in request.config.system_instruction
    assert texts(request) == [("user", "I am Ada"), ("model", "Hello Ada."), ("user", "And this?")]
    assert request.contents[-1].parts[0].inline_data.data.startswith(b"\xff\xd8")


def test_the_model_is_named_and_its_time_is_kept_apart():
    model = Canned(answers=[["Hello."]], wait_s=0.7)
    slow, plain = (run(ll.Script().type("Hi"), replies=r) for r in (model, {"Hi": "Hello."}))
    assert "answers by canned-1" in slow.trace.manifest["label"]
    assert not slow.trace.manifest["deterministic"]
    assert slow.turns.response_ms[0] == plain.turns.response_ms[0]
    usage = [record.data["frame"].get("usageMetadata") for record in slow.trace.of("received")]
    assert next(filter(None, usage))["repliesModelMs"] >= 700
    assert "planted-key" not in repr(ll.Simulator(replies=model))


def test_the_model_forgets_what_the_context_lost_and_what_it_never_got_to_say():
    model = Canned(answers=[["word " * 100 + "end"], ["Yes?"]])
    script = ll.Script().type("One").wait_for_speech(0.5).type("Two").pause(9).type("Three")
    run(script, replies=model)
    (_, one), (_, cut), (_, two) = texts(model.requests[1])
    assert (one, cut[:4], "end" in cut, two) == ("One", "word", False, "Two")
    model, faults = Canned(answers=[["Yes?"]]), [ll.Fault("go_away", at=5)]
    script = ll.Script().type("One").pause(9).type("Two")
    run(script, RunConfig(), agent(VERTEX_25), replies=model, faults=faults)
    assert texts(model.requests[1]) == [("user", "Two")]


@pytest.mark.parametrize("live", [LIVE_38, LIVE_31, VERTEX_25])
def test_the_model_calls_tools_at_once_and_in_a_chain(live):
    calls = [[weather_in("Oslo"), weather_in("Rome")], [weather_in("Bern")], ["All clear."]]
    model, script = Canned(answers=calls), ll.Script().type("Where to?").pause(10)
    recording = run(script, root=agent(live, tools=[get_weather]), replies=model)
    assert [args["city"] for args in recording.tools.args] == ["Oslo", "Rome", "Bern"]
    assert said(recording) == ["All clear."]
    first, _, last = model.requests
    assert first.config.tools[0].function_declarations[0].name == "get_weather"
    results = [p.function_response for c in last.contents for p in c.parts if p.function_response]
    assert [result.response["sky"][-4:] for result in results] == ["Oslo", "Rome", "Bern"]


@pytest.mark.parametrize("live", [LIVE_38, VERTEX_25])
def test_the_model_knows_of_a_call_that_is_still_running(live):
    async def book() -> dict:
        await asyncio.sleep(1)
        return {"booked": True}

    def results(request):
        parts = [p.function_response for c in request.contents for p in c.parts]
        return [(part.name, *part.response) for part in parts if part]

    model = Canned(answers=[[{"name": "book"}, weather_in("Oslo")], ["Clear."], ["Booked."]])
    root = agent(live, tools=[get_weather, book])
    run(ll.Script().type("Go").pause(6), root=root, replies=model)
    assert results(model.requests[1]) == [("book", "status"), ("get_weather", "sky")]
    assert results(model.requests[2]) == [("get_weather", "sky"), ("book", "booked")]


def test_words_before_and_after_a_call_do_not_run_together():
    model = Canned(answers=[["One moment.", weather_in("Oslo")], ["Clear."]])
    recording = run(ll.Script().type("Go"), root=agent(LIVE_31, tools=[get_weather]), replies=model)
    assert said(recording) == ["One moment. Clear."]


def test_what_is_no_model_is_refused_without_showing_its_key():
    for wrong in (Canned, Agent(name="a", model=Canned(answers=[]))):
        with pytest.raises(ll.LabError, match="replies must be") as refusal:
            ll.Simulator(replies=wrong)
        assert "planted-key" not in str(refusal.value)


def test_the_models_calls_need_leave_too(make_lab):
    backend = ll.Simulator(replies=Canned(answers=[[weather_in("Oslo")]]), speech=False)
    recording = make_lab(agent(tools=[get_weather]), backend=backend).run(ll.Script().type("Hi"))
    assert recording.tools.empty
    assert "would have called get_weather" in said(recording)[0]


def test_a_model_that_fails_ends_the_call_and_says_why():
    recording = run(ll.Script().type("Hi"), replies=Canned(answers=[]))
    assert "The replies model failed: IndexError" in recording.error.reason


@pytest.mark.parametrize(
    ("allowed", "stand_ins", "ending"),
    [
        (["expert", "clerk", "get_weather"], {}, "sky: clear over Oslo weather"),
        (["expert", "clerk"], {"get_weather": lambda city: {"sky": "made up"}}, "sky: made up"),
        (["expert", "clerk"], {}, "it has no stand-in and is not allowed."),
    ],
)
def test_agent_tools_run_on_the_simulator_under_its_rules(allowed, stand_ins, ending, make_lab):
    clerk = Agent(name="clerk", tools=[get_weather])
    expert = Agent(name="expert", model=TEXT_MODEL, tools=[AgentTool(clerk)])
    replies = {"^Ask": ll.ToolCall("expert", {"request": "Ask the clerk about Oslo weather"})}
    backend = ll.Simulator(replies=replies, call_tools=allowed, speech=False)
    lab = make_lab(agent(tools=[AgentTool(expert)]), backend=backend, tools=stand_ins)
    recording = lab.run(ll.Script().type("Ask"))
    assert said(recording)[0].endswith(ending)
    assert (expert.model, clerk.model, clerk.tools) == (TEXT_MODEL, "", [get_weather])


def test_a_stand_in_gives_no_leave_to_the_real_tool_in_a_runner_of_your_own(make_lab):
    backend, stand_ins = ll.Simulator(speech=False), {"get_weather": lambda city: {}}
    lab = make_lab(agent(TEXT_MODEL, tools=[get_weather]), backend=backend, tools=stand_ins)
    runner = InMemoryRunner(agent(lab.model(), tools=[get_weather]))
    events = asyncio.run(runner.run_debug("The weather in Oslo?", quiet=True))
    assert "would have called get_weather" in events[-1].content.parts[0].text


def chat(root, message, config=None, name=TEXT_MODEL, **options):
    """The parts of the events of one run_async() on the simulator."""
    simulator = ll.Simulator(speech=False, **options)
    simulator.prepare()
    route = simulator.route()
    root.model = simulator.connect(Gemini(model=name), route.headers)
    try:
        events = clock.run(InMemoryRunner(root).run_debug(message, run_config=config, quiet=True))
    finally:
        route.release()
    return [part for e in events if e.content and not e.partial for part in e.content.parts]


@pytest.mark.parametrize("platform", ["gemini-api", "vertex"])
@pytest.mark.parametrize("mode", [StreamingMode.NONE, StreamingMode.SSE])
def test_a_text_agent_calls_its_tool_with_no_proxy_between(platform, mode, monkeypatch):
    monkeypatch.setenv("https_proxy", "http://127.0.0.1:9")
    monkeypatch.setenv("no_proxy", "")
    root, config = Agent(name="a", tools=[get_weather]), RunConfig(streaming_mode=mode)
    parts = chat(root, "The weather in Oslo?", config, platform=platform, call_tools=True)
    assert parts[-1].text == "get_weather returned: sky: clear over Oslo"


def test_a_text_agent_follows_the_same_replies_and_rules():
    replies = {"coat": ll.ToolCall("get_weather", {"city": "Oslo"}, then="No need.")}
    root = Agent(name="a", tools=[get_weather])
    assert chat(root, "A coat?", replies=replies, call_tools=True)[-1].text == "No need."
    (refused,) = chat(root, "A coat?", replies=replies)
    assert "would have called get_weather" in refused.text
    model = Canned(answers=[[weather_in("Oslo")], ["Clear."]])
    assert chat(root, "A coat?", replies=model, call_tools=True)[-1].text == "Clear."
    assert model.requests[1].contents[-1].parts[0].function_response.name == "get_weather"


@pytest.mark.parametrize("tools", [[], [get_weather]])
def test_the_default_answer_fits_an_output_schema(tools):
    class Booking(BaseModel):
        guests: int

    parts = chat(Agent(name="a", output_schema=Booking, tools=tools), "We are 4")
    assert json.loads(parts[-1].text) == {"guests": 4}


def test_a_text_agent_transfers_once():
    root = Agent(name="desk", sub_agents=[Agent(name="billing")])
    assert chat(root, "Billing, please")[-1].text == "You said: Billing, please"


def test_a_text_agent_with_a_live_model_is_refused_as_on_gemini():
    with pytest.raises(errors.ClientError, match="Give this agent a text model"):
        chat(Agent(name="a"), "Hi", name=LIVE_38)
