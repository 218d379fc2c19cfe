"""The Recorder by itself, around a Runner that the test drives."""

import asyncio
import time

from calls import TYPED, agent, run
from google.adk.agents import LiveRequest, RunConfig
from google.adk.runners import Runner
from google.adk.sessions import InMemorySessionService
from google.genai import types

import livelab as ll
from livelab.agents.loading import as_app
from livelab.backends import GeminiBackend
from livelab.recorder import Recorder, TappedApp
from livelab.recorder.wire import WireLog


def record_one_turn():
    async def call():
        app = TappedApp(as_app(agent()), GeminiBackend())
        sessions = InMemorySessionService()
        runner = Runner(app=app.app, session_service=sessions, auto_create_session=True)
        recorder = Recorder(app.journal(ll.Variant(RunConfig()), None, source="runner"))
        recorder.send(LiveRequest(content=types.UserContent("Hi")))
        events = []
        async for event in recorder.run_live(runner, user_id="ada", session_id="1"):
            events.append(event)
            if event.turn_complete:
                recorder.queue.close()
        recorder.close({"cause": "finished", "message": ""})
        return events, ll.Recording(recorder.journal.trace())

    return asyncio.run(call())


def test_a_recorder_needs_no_session(model):
    events, recording = record_one_turn()
    assert recording.transcript.text.tolist() == ["Hi", "Hello"]
    assert len(recording.events) == len(events)
    assert recording.connections.code.tolist() == [1000]


def test_a_fault_in_recording_ends_no_call_and_is_not_hidden(model, monkeypatch, caplog):
    monkeypatch.setattr(WireLog, "received", lambda *_: 1 / 0)
    events, recording = record_one_turn()
    assert events[-1].turn_complete
    assert "ZeroDivisionError" in recording.trace.damage[0]
    assert caplog.text.count("failed to record") == 1


def test_each_connection_has_its_number():
    trace = run(TYPED.pause(4), faults=ll.Fault("drop", at=3)).trace
    numbers = [(r.kind, r.data["connection"]) for r in trace.of("open", "close")]
    assert numbers == [("open", 0), ("close", 0), ("open", 1), ("close", 1)]


def test_a_tool_that_only_waits_is_not_blamed_for_a_stall():
    async def look():
        asyncio.get_running_loop().call_soon(time.sleep, 0.4)  # some other code holds the loop
        await asyncio.sleep(0.01)
        return {}

    stalls = run(TYPED, None, agent(tools=[look]), replies={"Hi": ll.ToolCall("look")}).trace.of(
        "stall"
    )
    assert max(stalls, key=lambda stall: stall.data["seconds"]).data["tool"] is None


def test_a_tool_that_blocks_after_an_await_is_blamed():
    async def look():
        await asyncio.sleep(0.05)
        time.sleep(0.6)  # noqa: ASYNC251
        return {}

    recording = run(TYPED, None, agent(tools=[look]), replies={"Hi": ll.ToolCall("look")})
    assert "look" in [stall.data["tool"] for stall in recording.trace.of("stall")]
