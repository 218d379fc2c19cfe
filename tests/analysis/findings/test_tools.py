import asyncio
import threading
import time
from dataclasses import replace

import pytest
from calls import (
    BLOCKING,
    MODEL,
    OLD,
    TYPED,
    agent,
    alarms,
    codes,
    left_open,
    only,
    run,
    simulated,
    so_far,
)
from google.adk.agents import Agent, RunConfig
from google.adk.tools import LongRunningFunctionTool
from scripted_server import SETUP_COMPLETE, said, scripted_server

import livelab as ll
from livelab.analysis import Analysis
from livelab.backends.simulator import ToolCall
from livelab.journal.records import Record

CALLS = {"Hi": ToolCall("look_up", {"city": "Oslo"})}
CALL = {"toolCall": {"functionCalls": [{"id": "1", "name": "look_up", "args": {"city": "Oslo"}}]}}


def tool(wait_s=0.0):
    async def look_up(city: str) -> dict:
        """Look a city up."""
        await asyncio.sleep(wait_s)
        return {"city": city}

    return look_up


def called(root, until):
    """A call to a server that asks for the tool and then says no more, stopped at a condition."""

    async def play(peer):
        await peer.send(SETUP_COMPLETE)
        await peer.until("text")
        await peer.send(CALL)

    with scripted_server(play), ll.Lab(root, runs_dir=None).open() as session:
        session.send_text("Hi")
        while not until(session.recording.analysis.tools).any():
            time.sleep(0.02)
    return session.stop()


def test_tool_unanswered_that_adk_never_saw():
    root = agent("gemini-2.5-flash-native-audio-latest", tools=[tool()])
    result = called(root, lambda tools: tools.t_s.notna())
    finding = only(left_open(result), "tool-unanswered", beside=["lab-behind"])
    assert finding.severity == "error" and "ADK never saw it" in finding.message
    assert "tool-unanswered" not in codes(so_far(result, result.trace.duration_s))


def test_a_held_call_is_the_cause_also_when_the_user_asks_again():
    root = agent("gemini-2.5-flash-native-audio-latest", tools=[tool()])
    result = run(TYPED.pause(6).play(ll.samples.hello), None, root, replies=CALLS)
    finding = only(result, "tool-unanswered", beside=["tool-cancel-ignored", "tool-blocked"])
    assert "holds calls" in finding.message and "heard nothing" in finding.message


def test_tool_unanswered_blames_2_5_only_on_2_5():
    async def busy(callback_context, llm_response):
        await asyncio.sleep(30)

    root = agent(tools=[tool()], after_model_callback=busy)

    async def play(peer):
        await peer.send(SETUP_COMPLETE, said("One moment"), CALL)

    with scripted_server(play), ll.Lab(root, runs_dir=None).open() as session:
        while session.recording.analysis.tools.empty:
            time.sleep(0.02)
    finding = only(left_open(session.recording), "tool-unanswered", beside=["lab-behind"])
    assert finding.message.endswith("ADK never saw it.") and "slow callback" in finding.fix


def test_tool_unanswered_spares_a_slow_or_long_running_tool():
    assert alarms(run(TYPED, None, agent(tools=[tool(0.2)]), replies=CALLS)) == []

    def look_up(city: str) -> None:
        """Start a search whose result comes later."""

    root = agent(tools=[LongRunningFunctionTool(look_up)])
    assert "tool-unanswered" not in codes(run(TYPED.pause(8), None, root, replies=CALLS))


def test_a_tool_that_still_runs_counts_only_once_the_call_ends():
    done = threading.Event()

    async def look_up(city: str) -> dict:
        """Look a city up."""
        await asyncio.to_thread(done.wait, 20)
        return {}

    with simulated(agent(tools=[look_up]), replies=CALLS).open() as session:
        session.send_text("Hi")
        while not (snapshot := session.recording).tools.status.eq("running").any():
            time.sleep(0.02)
        done.set()

    def at_30_s(kind, data):
        records = [*snapshot.trace.records, Record(10**6, 30.0, kind, data)]
        return Analysis(replace(snapshot.trace, records=records))

    assert not {"tool-unanswered", "no-reply"} & codes(at_30_s("prompt", {"why": "keepalive"}))
    ended = at_30_s("end", {"cause": "stopped"})
    assert "only slow" in only(ended, "tool-unanswered", beside=["lab-behind"]).message


def test_no_reply_to_a_tool_result():
    result = called(agent(tools=[tool()]), lambda tools: tools.answered_s.notna())
    findings = left_open(result).findings
    (message,) = findings.message[findings.code == "no-reply"]
    assert "The result of look_up" in message
    assert "no-reply" not in codes(result)


def test_tool_raised():
    def look_up(city: str) -> dict:
        """Look a city up."""
        return {"Rome": {"error": "closed"}}[city]

    root = agent(tools=[look_up])
    message = only(run(TYPED, None, root, replies=CALLS), "tool-raised").message
    assert "KeyError: 'Oslo'" in message and "in look_up" in message
    assert "made that a reply" in message
    assert (
        alarms(run(TYPED, None, root, replies={"Hi": ToolCall("look_up", {"city": "Rome"})})) == []
    )


def test_a_tool_that_exits_is_not_said_to_have_replied():
    def look_up(city: str) -> dict:
        """Look a city up."""
        raise SystemExit

    result = run(TYPED, None, agent(tools=[look_up]), replies=CALLS)
    message = only(result, "tool-raised", beside=["tool-unanswered"]).message
    assert "SystemExit" in message and "made that a reply" not in message


def test_tool_cancel_ignored():
    root = agent(BLOCKING, tools=[tool(0.6)])
    result = run(TYPED.pause(1.0).type("Never mind").pause(1), None, root, replies=CALLS)
    assert "sent its result" in only(result, "tool-cancel-ignored").message
    assert alarms(run(TYPED.pause(2.5).type("Never mind"), None, root, replies=CALLS)) == []


def test_a_repeated_call_is_not_taken_for_the_answer_to_an_ignored_turn():
    faults = [ll.Fault("no_reply", nth=1), ll.Fault("repeat_tool_call", nth=2)]
    script = ll.Script(TYPED.pause(6).steps + TYPED.pause(5).steps)
    result = run(script, None, agent(tools=[tool()]), replies=CALLS, faults=faults)
    assert list(result.tools.turn) == [1, 1]
    assert list(result.findings.sort_values("t_s").code) == ["no-reply", "tool-repeated"]


def test_tool_repeated():
    root = agent(tools=[tool()])
    result = run(TYPED.pause(5), None, root, replies=CALLS, faults=[ll.Fault("repeat_tool_call")])
    message = only(result, "tool-repeated").message
    assert all(f"{t_s:.1f} s" in message for t_s in result.analysis.tools.t_s)
    assert alarms(run(TYPED.wait_for_reply().type("Hi"), None, root, replies=CALLS)) == []


@pytest.mark.parametrize("model", [OLD])
@pytest.mark.parametrize("texts", [("Hi", "Hi"), ("Hi", "Hi", "Hi"), ("Hi", "Well?", "Hi")])
def test_queued_turns_that_ask_the_same_each_get_their_own_call(model, texts):
    script = ll.Script()
    for text in texts:
        script = script.type(text).pause(0.2)
    result = run(script.pause(12), None, agent(model, tools=[tool()]), replies=CALLS)
    assert alarms(result) == []
    assert alarms(so_far(result, result.tools.answered_s.max() + 0.1)) == []
    assert list(result.turns.tool_calls) == [text == "Hi" for text in texts]
    said = {"Hi": "look_up returned: city: Oslo", "Well?": "You said: Well?"}
    assert list(result.turns.agent) == [said[text] for text in texts]


def test_tool_blocked_audio():
    def look_up(city: str) -> dict:
        """Look a city up."""
        time.sleep(0.5)
        return {"city": city}

    root = agent(tools=[look_up])
    finding = only(run(TYPED, None, root, replies=CALLS), "tool-blocked-audio")
    assert int(finding.message.split(" ms")[0].split()[-1]) >= 450
    assert "tool_thread_pool_config" in finding.fix
    pooled = run(TYPED, RunConfig(tool_thread_pool_config={}), root, replies=CALLS)
    assert "tool-blocked-audio" not in codes(pooled)


@pytest.mark.parametrize("model", [MODEL, BLOCKING, OLD])
def test_transfer_silent(model):
    def root():
        return agent(model, sub_agents=[Agent(name="billing", instruction="Bill.")])

    transfer = {"Hi": ToolCall("transfer_to_agent", {"agent_name": "billing"})}
    script = TYPED.pause(12)
    result = run(script, None, root(), replies=transfer | {".": ""})
    message = only(result, "transfer-silent").message
    assert "billing said nothing" in message and " of history" in message
    assert alarms(run(script, None, root(), replies=transfer | {".": "Billing here."})) == []
