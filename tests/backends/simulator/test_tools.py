"""Replies and tool calls, on the core alone."""

import pickle

import pytest
from backends.simulator.driver import (
    HELLO,
    LIVE_25,
    LIVE_31,
    LIVE_38,
    THINKING,
    TRANSCRIPTS,
    VERTEX_25,
    Client,
    thinking,
    tool,
)

from livelab.backends.simulator import Fault, Simulator, ToolCall
from livelab.backends.simulator.guessing import arguments, named_tool
from livelab.errors import InputError

ASK = "What is the weather in Paris?"
ENDS = ["generationComplete", "turnComplete"]


def asked(model, wait_s=1.1, **fields):
    return Client(model, TRANSCRIPTS | tool(**fields), call_tools=True).type(ASK, wait_s)


@pytest.mark.parametrize(
    ("model", "behavior", "blocks"),
    [
        (LIVE_38, None, False),
        (LIVE_38, "BLOCKING", True),
        (LIVE_31, "NON_BLOCKING", True),
        (LIVE_25, None, True),
        (LIVE_25, "NON_BLOCKING", False),
        (VERTEX_25, None, False),
    ],
)
def test_whether_a_call_holds_its_turn_open(model, behavior, blocks):
    client = asked(model, behavior=behavior).respond({"sky": "clear"}).wait()
    assert client.order == ["toolCall", *([] if blocks else ENDS), "reply", *ENDS]
    assert client.calls[0]["args"] == {"city": "Paris"}
    assert client.said == "get_weather returned: sky: clear"


def test_a_2_5_turn_stays_open_until_its_call_has_a_result():
    assert asked(LIVE_25, 60).order == ["toolCall"]


@pytest.mark.parametrize(("model", "turns"), [(LIVE_31, 1), (LIVE_38, 2), (VERTEX_25, 2)])
def test_several_calls_at_once_get_one_answer(model, turns):
    calls = [ToolCall("a", {}, then="First."), ToolCall("b", {}), ToolCall("email", {})]
    client = Client(model, replies={"go": calls}, call_tools=["a", "b"]).type("go")
    results = [{"id": call["id"], "response": {"n": 1}} for call in client.calls]
    client.send({"toolResponse": {"functionResponses": results}}).wait()
    assert [call["name"] for call in client.values("toolCall")[0]["functionCalls"]] == ["a", "b"]
    assert client.said.startswith("I would have called email")
    assert client.said.endswith("First. b returned: n: 1")
    assert len(client.times("turnComplete")) == turns


def test_a_thinking_model_fills_the_time_and_is_idle_only_after_its_answer():
    setup = tool() | thinking(thinking_level="LOW")
    client = Client(THINKING, setup, call_tools=True).type(ASK).respond("rain").wait()
    ends = [*ENDS, "interactionStatus"]
    assert client.order == ["reply", *ends, "toolCall", "reply", *ends]
    assert client.values("interactionStatus") == ["IN_PROGRESS", "IDLE"]
    assert client.type(ASK).respond("rain", scheduling="SILENT").close == (1007, "scheduling")


def test_an_interruption_cancels_a_blocking_call_and_its_late_result_is_ignored():
    client = asked(LIVE_31).play(HELLO).wait().respond({"sky": "clear"}).wait()
    assert client.order[:4] == ["toolCall", "toolCallCancellation", "interrupted", "turnComplete"]
    assert client.values("toolCallCancellation") == [{"ids": [client.calls[0]["id"]]}]
    assert "clear" not in client.said
    assert "clear" in asked(LIVE_38).play(HELLO).respond({"sky": "clear"}).wait().said


@pytest.mark.parametrize(
    ("scheduling", "said", "cut"), [("SILENT", 0, 0), ("WHEN_IDLE", 1, 0), ("INTERRUPT", 1, 1)]
)
def test_scheduling(scheduling, said, cut):
    client = asked(LIVE_38).type("Anything else?", 1).respond("rain", scheduling=scheduling).wait()
    assert (client.said.count("rain"), len(client.times("interrupted"))) == (said, cut)


def test_a_result_waits_for_the_user_to_finish():
    client = asked(LIVE_38).play(HELLO[:12000], 0).respond("rain").play(HELLO[12000:]).wait()
    assert client.times("audio")[0] > client.times("ACTIVITY_END")[0]
    assert "rain" in client.said


def test_a_tool_that_streams_faster_than_speech_builds_no_backlog():
    client = asked(LIVE_38)
    for number in range(100):
        client.respond(number).wait(0.1)
    assert client.wait().said.endswith("returned: 99")
    assert client.said.count("returned") < 10


@pytest.mark.parametrize("replies", [None, {"weather": ToolCall("get_weather")}])
@pytest.mark.parametrize("call_tools", [(), False, "get", ["get_weather_report"]])
def test_a_tool_is_never_called_without_leave(replies, call_tools):
    client = Client(setup=tool(), replies=replies, call_tools=call_tools).type(ASK)
    assert not client.calls
    assert "would have called get_weather" in client.said


def test_scripted_replies():
    replies = {r"^QUIET": "", "cold": ToolCall("get_weather", {"city": "Oslo"}, then="Wrap up.")}
    client = Client(setup=tool(), replies=replies, call_tools="get_weather")
    assert client.type("quiet please").order == ENDS
    assert client.type("Is it cold?").respond({}).wait().said == "Wrap up."
    assert client.calls[0]["args"] == {"city": "Oslo"}


@pytest.mark.parametrize(
    ("model", "gap_s", "spoken", "sees"),
    [
        (LIVE_38, 0.004, False, False),
        (LIVE_38, 1.5, False, True),
        (LIVE_38, 0, True, True),
        (LIVE_25, 1.5, False, False),
        (LIVE_25, 0, True, True),
        (LIVE_25, 5, True, False),
    ],
)
def test_replies_gets_a_frame_only_if_the_model_sees_it_and_is_billed(model, gap_s, spoken, sees):
    client = Client(model, replies=lambda words, frame: frame.decode() if frame else "blind")
    client.show(b"old").show(b"new").wait(gap_s)
    client.play(HELLO).wait() if spoken else client.type("Look")
    assert client.said == ("new" if sees else "blind")
    assert client.prompt_tokens("IMAGE") == [sees * 2 * (272 if model == LIVE_38 else 258)]


@pytest.mark.parametrize(
    ("replies", "cause"), [(lambda *_: 1 / 0, "ZeroDivisionError"), (lambda *_: 7, "not 7")]
)
def test_a_broken_replies_function_ends_the_call_and_says_why(replies, cause):
    hangup = Client(replies=replies).type("hi").connection.hangup
    assert hangup.code == 1008
    assert cause in hangup.reason


@pytest.mark.parametrize(
    ("words", "name"),
    [
        ("How's the WEATHER?", "get_weather"),
        ("The weather forecasts, please", "getWeatherForecast"),
        ("I got an email", None),
        ("send an email", "send_email"),
        ("get the agent to transfer", None),
        ("Let me talk to billing", "transfer_to_agent"),
    ],
)
def test_which_tool_the_words_name(words, name):
    schemas = dict.fromkeys(["get_weather", "getWeatherForecast", "send_email", "_"])
    schemas["transfer_to_agent"] = {"properties": {"agent_name": {"enum": ["billing_agent"]}}}
    call = named_tool(words, schemas)
    assert (call and call[0]) == name


def test_arguments_fit_the_schema():
    fields = {
        "origin": {"type": "string"},
        "destination": {"anyOf": [{"type": "string"}, {"type": "null"}]},
        "seats": {"type": "integer", "maximum": 9},
        "cabin": {"type": "string", "enum": ["economy", "business"]},
        "bags": {"type": "array", "items": {"$ref": "#/$defs/Bag"}},
    }
    bag = {"type": "object", "properties": {"kg": {"type": "number"}}, "required": ["kg"]}
    schema = {"type": "object", "required": list(fields), "$defs": {"Bag": bag}}
    schema["properties"] = fields | {"note": {"type": "string"}}
    assert arguments(schema, "Book 12 business seats from New York to Lisbon. 20.5 kg.") == {
        "origin": "New York",
        "destination": "Lisbon",
        "seats": 9,
        "cabin": "business",
        "bags": [{"kg": 20.5}],
    }


@pytest.mark.parametrize(
    ("make", "advice"),
    [
        (lambda: Simulator(platform="google"), "'vertex'"),
        (lambda: Simulator(replies=["hello"]), "pattern: answer"),
        (lambda: Simulator(replies={"(": "hello"}), r"'\('"),
        (lambda: Simulator(replies={"a": None}), "for silence"),
        (lambda: Simulator(call_tools=[print]), "tool names"),
        (lambda: Simulator(faults=["drop"]), "Fault"),
        (lambda: ToolCall("a", {"b": object()}), "JSON"),
        (lambda: Simulator(replies={"a": [ToolCall("b"), "c"]}), "list of them"),
        (lambda: Fault.parse("drop,when=5"), "'when' is not a fault option"),
        (lambda: Fault.parse("slow_reply,seconds=soon"), "'soon' is not a time"),
        (lambda: Fault.parse("drop,5"), "Did you mean 'drop'"),
        (lambda: Fault("goaway"), "Did you mean 'go_away'"),
        (lambda: Fault("drop", at="conected"), "Did you mean 'connected'"),
        (lambda: Fault("drop", at=-1), "seconds"),
        (lambda: Fault("drop", at=3, nth=2), "once"),
        (lambda: Fault("no_audio", at="reply"), "seconds"),
        (lambda: Fault("no_audio", nth=0), "1 for the first"),
        (lambda: Fault("close", code=404), "close code"),
        (lambda: Fault("ignore_setting", setting="silence_ms"), "silence_duration_ms"),
    ],
)
def test_bad_options_are_refused_with_advice(make, advice):
    with pytest.raises(InputError, match=advice):
        make()


def test_options_survive_pickling():
    simulator = Simulator(replies={"a": ToolCall("b")}, faults=Fault("quota"), speech=False)
    assert vars(pickle.loads(pickle.dumps(simulator))) == vars(simulator)
