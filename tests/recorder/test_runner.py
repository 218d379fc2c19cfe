"""`record()`, around a Runner that its user drives."""

import asyncio
import contextlib
import errno
import json
import logging
import socket
import sys
from pathlib import Path

import pytest
import uvicorn
from calls import agent, alarms, would_open
from fastapi import FastAPI, WebSocket, WebSocketDisconnect
from google.adk.agents import Agent, LiveRequest, LiveRequestQueue, RunConfig
from google.adk.apps import App
from google.adk.plugins import BasePlugin
from google.adk.runners import InMemoryRunner
from google.adk.workflow import Workflow, node
from google.genai import errors, types
from scripted_server import SETUP_COMPLETE, TURN_COMPLETE, handle, said, scripted_server
from websockets.asyncio.client import connect

import livelab as ll
from livelab.journal import Journal
from livelab.recorder.app import TappedApp

IDS = {"user_id": "ada", "session_id": "1"}


def runner_of(root=None, plugins=()):
    runner = InMemoryRunner(app=App(name="shop", root_agent=root or agent(), plugins=list(plugins)))
    runner.auto_create_session = True
    return runner


async def talk(runner, queue=None, **arguments):
    """Types "Hi", and hangs up after the answer. Gives the Events."""
    queue, events = queue or LiveRequestQueue(), []
    queue.send_content(types.UserContent("Hi"))
    async for event in runner.run_live(live_request_queue=queue, **IDS, **arguments):
        events.append(event)
        if event.turn_complete:
            queue.close()
    return events


def recordings():
    return [would_open(ll.load(path)) for path in sorted(Path("livelab-runs").glob("*"))]


def test_the_events_and_the_frames_are_those_of_the_bare_runner(model):
    def plain(events):
        return [e.model_dump(exclude={"id", "invocation_id", "timestamp"}) for e in events]

    def process():
        filters = logging.getLogger("google_adk.google.adk.runners").filters
        return sys.getswitchinterval(), list(filters)

    async def main():
        events = await talk(ll.record(runner_of()))
        await asyncio.sleep(0)
        assert asyncio.all_tasks() == {asyncio.current_task()}
        return events

    bare, before = asyncio.run(talk(runner_of())), process()
    assert plain(asyncio.run(main())) == plain(bare)
    assert model.peers[0].frames == model.peers[1].frames
    assert process() == before
    (recording,) = recordings()
    assert recording.transcript.text.tolist() == ["Hi", "Hello"]
    assert recording.trace.end.data["cause"] == "stopped"
    assert recording.trace.damage == []


def test_a_server_as_adk_teaches_it_records_many_calls_at_once():
    def look_up():
        return {"stock": 3}

    backend = ll.Simulator(speech=False, call_tools=True, replies={"2": ll.ToolCall("look_up")})
    runner, app = ll.record(runner_of(agent(tools=[look_up])), backend=backend), FastAPI()

    @app.websocket("/ws/{user}")
    async def endpoint(websocket: WebSocket, user: str):
        await websocket.accept()
        queue = LiveRequestQueue()

        async def upstream():
            while True:
                message = await websocket.receive_text()
                queue.send_realtime(types.Blob(mime_type="audio/pcm;rate=16000", data=bytes(640)))
                queue.send_content(types.UserContent(message))

        async def downstream():
            async for event in runner.run_live(
                user_id=user, session_id=user, live_request_queue=queue
            ):
                await websocket.send_text(event.model_dump_json(exclude_none=True, by_alias=True))

        try:
            await asyncio.gather(upstream(), downstream())
        except WebSocketDisconnect:
            pass
        finally:
            queue.close()

    async def client(port, number):
        async with connect(f"ws://127.0.0.1:{port}/ws/{number}", proxy=None) as browser:
            await browser.send(f"caller {number}")
            while (
                not json.loads(await browser.recv()).get("outputTranscription", {}).get("finished")
            ):
                pass

    async def main():
        server = uvicorn.Server(uvicorn.Config(app, log_config=None))
        with socket.create_server(("127.0.0.1", 0)) as listener:
            serving = asyncio.create_task(server.serve([listener]))
            await asyncio.gather(*(client(listener.getsockname()[1], n) for n in range(4)))
            server.should_exit = True
            await serving

    asyncio.run(main())
    calls = {recording.turns.user[0]: recording for recording in recordings()}
    assert sorted(calls) == [f"caller {n}" for n in range(4)]
    assert calls["caller 1"].turns.agent[0] == "You said: caller 1"
    for words, recording in calls.items():
        assert recording.tools.name.tolist() == ["look_up"] * (words == "caller 2")
        assert recording.trace.media("mic") == bytes(640)
        assert recording.simulated and not recording.error and not recording.trace.damage


def test_the_runner_keeps_all_else_and_the_original_is_unchanged(model):
    class Plugin(BasePlugin):
        closed = 0

        async def close(self):
            self.closed += 1

    root, plugin = agent(), Plugin("mine")
    theirs = runner_of(root, [plugin])
    runner = ll.record(theirs)
    asyncio.run(talk(runner))
    root.instruction = "Be kind."
    asyncio.run(talk(runner))
    assert "Be kind." in json.dumps(model.peers[1].setup)
    assert type(runner) is InMemoryRunner and runner.session_service is theirs.session_service
    assert runner.agent is theirs.agent is root and theirs.plugin_manager.plugins == [plugin]
    asyncio.run(talk(theirs))
    assert len(recordings()) == 2
    asyncio.run(runner.close())
    assert plugin.closed == 1


def test_run_async_goes_to_the_backend_too_and_is_not_recorded():
    runner = ll.record(runner_of(agent("gemini-3.5-flash")), backend=ll.Simulator(speech=False))
    events = asyncio.run(runner.run_debug("Yo", quiet=True))
    assert events[-1].content.parts[0].text == "You said: Yo"
    assert recordings() == []


def test_an_exception_of_theirs_passes_through_and_is_the_ending(model):
    mine = KeyError("no such customer")

    def fail(callback_context):
        raise mine

    with pytest.raises(KeyError) as caught:
        asyncio.run(talk(ll.record(runner_of(agent(before_agent_callback=fail)))))
    assert caught.value is mine
    assert "KeyError: 'no such customer'" in str(recordings()[0].error)


def test_a_bad_close_passes_through_and_is_the_ending():
    async def play(peer):
        await peer.send(SETUP_COMPLETE)
        await peer.until("text")
        await peer.ws.close(1008, "Policy")

    with scripted_server(play), pytest.raises(errors.APIError):
        asyncio.run(talk(ll.record(runner_of())))
    (recording,) = recordings()
    assert (recording.error.cause, recording.error.code) == ("closed", 1008)
    assert any(alarm.startswith("call-failed") for alarm in alarms(recording))


@pytest.mark.parametrize("cause", ["stopped", "sender-died", "setup-timeout"])
def test_a_cancellation_passes_through_and_hides_no_cause(cause, monkeypatch):
    async def play(peer):
        if cause != "setup-timeout":
            await peer.send(SETUP_COMPLETE)
            await peer.until("text")
        await asyncio.sleep(0.3)
        loop.call_soon_threadsafe(task.cancel)

    async def main():
        nonlocal loop, task
        loop, queue = asyncio.get_running_loop(), LiveRequestQueue()
        task = asyncio.create_task(talk(ll.record(runner_of()), queue))
        await asyncio.sleep(0)
        if cause == "sender-died":
            queue.send_content(types.Content(role="user", parts=[]))
        await asyncio.gather(task, return_exceptions=True)

    loop = task = None
    monkeypatch.setattr("livelab.recorder.wire._LONG_SETUP_S", 0.1)
    with scripted_server(play):
        asyncio.run(main())
    assert task.cancelled() or cause == "sender-died"  # which ADK raises as it cleans up
    assert recordings()[0].trace.end.data["cause"] == cause


def test_what_adk_never_took_is_still_in_the_queue_in_order():
    async def play(peer):
        await peer.ws.close(1008, "No")

    async def main():
        queue = LiveRequestQueue()
        for number in range(3):
            queue.send(LiveRequest(state_delta={"n": number}))
        with contextlib.suppress(errors.APIError):
            await talk(ll.record(runner_of()), queue)
        queue.close()
        return [await queue.get() for _ in range(5)]

    with scripted_server(play):
        *numbered, typed, close = asyncio.run(main())
    assert [request.state_delta["n"] for request in numbered] == [0, 1, 2]
    assert typed.content.parts[0].text == "Hi" and close.close


def test_a_closed_queue_stops_adk_from_reconnecting():
    async def play(peer):
        await peer.send(SETUP_COMPLETE, handle("handle-1"), said("Hello"), TURN_COMPLETE)

    config = RunConfig(session_resumption=types.SessionResumptionConfig())
    with scripted_server(play) as server:
        asyncio.run(talk(ll.record(runner_of()), run_config=config))
    assert len(server.peers) == 1


@pytest.mark.parametrize("backend", [None, ll.Simulator(speech=False)])
@pytest.mark.parametrize("fault", ["no folder", "full disk"])
def test_a_call_goes_on_when_it_cannot_be_written(model, fault, backend, monkeypatch, caplog):
    def full(journal, *_):
        journal.failure = OSError(errno.ENOSPC, "No space left on device")

    if fault == "no folder":
        Path("livelab-runs").touch()
    else:
        monkeypatch.setattr(Journal, "_write", full)
    events = asyncio.run(talk(ll.record(runner_of(), backend=backend)))
    assert any(event.turn_complete for event in events)
    assert [record.name for record in caplog.records].count("livelab") == 1
    assert len(model.peers) == (backend is None)


def test_a_call_goes_on_when_its_agent_cannot_be_tapped(model, monkeypatch, caplog):
    monkeypatch.setattr(TappedApp, "__init__", lambda *_: 1 / 0)
    assert asyncio.run(talk(ll.record(runner_of())))[-1].turn_complete
    assert caplog.text.count("goes on unrecorded") == 1


def test_media_and_words_can_be_kept_off_the_disk(model):
    asyncio.run(talk(ll.record(runner_of(), media=False, words=False)))
    written = b"".join(path.read_bytes() for path in Path("livelab-runs").glob("*/*"))
    assert b"Hello" not in written and b"Be brief" not in written
    assert not list(Path("livelab-runs").glob("*/*.pcm"))
    assert len(recordings()[0].turns) == 1


def test_what_is_no_runner_is_refused():
    with pytest.raises(ll.LabError, match="must be an ADK Runner, not LlmAgent"):
        ll.record(agent())


def test_a_switch_given_as_text_is_refused_and_not_taken_for_true():
    with pytest.raises(ll.LabError, match="words must be True or False, not str"):
        ll.record(runner_of(), words="false")


@pytest.mark.parametrize("live", [True, False])
def test_an_agent_that_a_function_runs_cannot_leave_the_simulator(live, model):
    @node(rerun_on_resume=True)
    async def ask(ctx):
        return await ctx.run_node(Agent(name="hidden", model="gemini-3.5-flash"), "Hi")

    root = Workflow(name="cafe", edges=[("START", ask)])
    runner = ll.record(runner_of(root), backend=ll.Simulator(speech=False))
    with pytest.raises(Exception, match="'hidden', which your own code runs, would reach outside"):
        asyncio.run(talk(runner) if live else runner.run_debug("Hi", quiet=True))


def test_a_node_may_finish_its_task_with_no_leave():
    root = Workflow(name="cafe", edges=[("START", agent(mode="task"))])
    backend = ll.Simulator(replies={"Hi": ll.ToolCall("finish_task")}, speech=False)
    asyncio.run(talk(ll.record(runner_of(root), backend=backend)))
    assert recordings()[0].tools.name.tolist() == ["finish_task"]


def test_a_name_in_call_tools_that_is_no_tools_is_refused():
    runner = ll.record(runner_of(), backend=ll.Simulator(call_tools=["typo"], speech=False))
    with pytest.raises(ll.LabError, match="call_tools= names 'typo'"):
        asyncio.run(talk(runner))


def test_the_simulator_is_never_recorded_as_gemini(sim_lab):
    simulator = ll.Simulator(speech=False)
    recorded = ll.record(runner_of(), backend=simulator)
    for runner in (recorded, runner_of(agent(sim_lab().model()))):
        with pytest.raises(ll.LabError, match="would be recorded as Gemini"):
            ll.record(runner)
    again = ll.record(recorded, backend=simulator)
    assert [plugin.name for plugin in again.plugin_manager.plugins] == ["livelab_loopback"]
