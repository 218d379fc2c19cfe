"""The session service in memory, and calls whose sessions are in a database."""

import asyncio
import copy
import threading
import time

import pytest
from calls import TYPED, agent, codes, only
from google.adk.agents import Agent, RunConfig
from google.adk.apps import App
from google.adk.events import Event
from google.adk.models import BaseLlm, LlmResponse
from google.adk.plugins import BasePlugin
from google.adk.sessions import InMemorySessionService
from google.adk.sessions.sqlite_session_service import SqliteSessionService
from google.adk.tools.agent_tool import AgentTool
from google.genai import types
from scripted_server import SETUP_COMPLETE, TURN_COMPLETE, answer_text, handle, scripted_server

import livelab as ll
from livelab import clock
from livelab.agents import sessions
from livelab.agents.sessions import OneWriter

IDS = {"app_name": "guide", "user_id": "user", "session_id": "1"}


class SlowToConfirm(SqliteSessionService):
    """ADK's SQLite service, with a longer gap between storing one text and telling its caller."""

    def __init__(self, text, gap_s=0.3):
        super().__init__("sessions.db")
        self.text, self.gap_s, self.stored = text, gap_s, threading.Event()

    async def append_event(self, session, event):
        told = session.model_copy(update={"events": []})
        await super().append_event(told, event)
        if texts([event]) == [self.text]:
            self.stored.set()
            await asyncio.sleep(self.gap_s)
        session.last_update_time = told.last_update_time
        session.events += told.events
        return event


def texts(events):
    return [part.text for event in events if event.content for part in event.content.parts]


def kept_by(service):
    (session,) = clock.run(service.list_sessions(app_name="guide", user_id="user")).sessions
    return clock.run(service.get_session(**{**IDS, "session_id": session.id})).events


def test_in_memory_each_event_is_kept_once_and_its_state_is_applied():
    service = sessions.InMemory()
    session = clock.run(service.create_session(**IDS))
    whole = Event(author="user", actions={"state_delta": {"user:seen": 1}})
    for event in (Event(author="user", partial=True), whole):
        clock.run(service.append_event(session, event))
    (stored,) = service.sessions["guide"]["user"]["1"].events
    assert stored is whole is session.events[0]
    assert clock.run(service.get_session(**IDS)).state == {"user:seen": 1}
    clock.run(service.append_event(session, later := Event(author="guide")))
    assert clock.run(service.get_session(**IDS)).events == [whole, later]


def test_the_model_may_finish_a_turn_while_typed_text_is_being_stored(make_lab):
    service = SlowToConfirm("Hi")

    async def play(peer):
        await peer.send(SETUP_COMPLETE)
        await asyncio.to_thread(service.stored.wait, 30)
        await peer.send(TURN_COMPLETE)
        await peer.until("text")
        await peer.ws.close(4000, "The text came")

    with scripted_server(play), make_lab(agent(), session_service=service).open() as session:
        session.send_text("Hi")
        list(session.events(30))
    assert "The text came" in str(session.recording.error)
    assert texts(kept_by(service)) == ["Hi"]


def test_a_call_goes_on_when_it_reconnects_while_typed_text_is_being_stored(make_lab):
    service, back = SlowToConfirm("Hi"), threading.Event()

    async def play(peer):
        if peer.number:
            back.set()
            return await answer_text(peer)
        await peer.send(SETUP_COMPLETE, handle("first"))
        await asyncio.to_thread(service.stored.wait, 30)
        return await peer.ws.close(1011)

    config = RunConfig(session_resumption=types.SessionResumptionConfig())
    with scripted_server(play), make_lab(agent(), session_service=service).open(config) as session:
        assert next(session.events(30)).live_session_resumption_update
        session.send_text("Hi")
        assert back.wait(30)
        session.send_text("Are you there?")
        session.wait_for_reply(30)
    assert session.recording.error is None
    assert texts(kept_by(service)) == ["Hi", "Are you there?"]


class Slow(InMemorySessionService):
    async def append_event(self, session, event):
        await asyncio.sleep(0.3)
        return await super().append_event(session, event)


class Audit(BasePlugin):
    """Takes its time over events, in a thread, as one that logs to a database does."""

    def __init__(self, seconds, wanted=lambda event: True):
        super().__init__("audit")
        self.seconds, self.wanted = seconds, wanted

    async def on_event_callback(self, *, event, **_):
        if self.seconds and self.wanted(event):
            await asyncio.to_thread(time.sleep, self.seconds)


@pytest.mark.parametrize("hook_s", [0, 0.3])
def test_stop_waits_for_events_that_are_still_to_be_stored_but_the_model_does_not(make_lab, hook_s):
    async def play(peer):
        await peer.send(SETUP_COMPLETE, *[TURN_COMPLETE] * 5)

    service, app = Slow(), App(name="guide", root_agent=agent(), plugins=[Audit(hook_s)])
    with scripted_server(play), make_lab(app, session_service=service).open() as session:
        next(session.events(30))
        for text in "abc":
            session.send_text(text)
    assert sum(bool(event.turn_complete) for event in kept_by(service)) == 5
    assert session.recording.trace.of("close")[-1].data == {
        "code": 1000,
        "reason": "",
        "by": "client",
        "connection": 0,
    }
    assert "call-failed" not in codes(session.recording)


def test_what_a_finished_tool_set_is_stored_though_the_user_hangs_up(sim_lab):
    paid = threading.Event()

    def pay(tool_context):
        tool_context.state["paid"] = True
        paid.set()
        return {"status": "done"}

    service, audit = InMemorySessionService(), Audit(1.2, Event.get_function_responses)
    app = App(name="guide", root_agent=agent(tools=[pay]), plugins=[audit])
    lab = sim_lab(app, session_service=service, replies={"Hi": ll.ToolCall("pay")})
    with lab.open() as session:
        session.send_text("Hi")
        assert paid.wait(30)
    assert {"paid": True} in [event.actions.state_delta for event in kept_by(service)]


@pytest.mark.parametrize("slow", ["database", "plugin"])
def test_a_script_does_not_run_ahead_of_a_tools_result(sim_lab, slow):
    async def look():
        await asyncio.sleep(0.1)
        return {"found": True}

    plugins = [Audit(0.2, Event.get_function_responses)] if slow == "plugin" else []
    app = App(name="guide", root_agent=agent(tools=[look]), plugins=plugins)
    service = "sqlite:///sessions.db" if slow == "database" else None
    recording = sim_lab(app, session_service=service, replies={"Hi": ll.ToolCall("look")}).run(
        TYPED
    )
    assert recording.tools.answered_s.notna().tolist() == [True]
    assert recording.duration_s < 30 and "tool-unanswered" not in codes(recording)


class Helper(BaseLlm):
    """An AgentTool's model, which calls its one tool twice and then answers."""

    async def generate_content_async(self, llm_request, stream=False):
        told = len(llm_request.contents)
        call = types.Part.from_function_call(name="look", args={"request": str(told)})
        yield LlmResponse(content=types.ModelContent([call] if told < 5 else "Done"))


class Redact(BasePlugin):
    async def on_event_callback(self, *, event, **_):
        if event.get_function_responses():
            part = types.Part.from_function_response(name="look", response={})
            return event.model_copy(update={"content": types.UserContent([part])})
        return None


@pytest.mark.parametrize("name", ["helper", "look"], ids=["in an AgentTool", "redacted"])
def test_a_result_that_has_come_is_not_waited_for_at_the_end(make_lab, name):
    def look(request: str):
        return {"found": True}

    async def play(peer):
        call = {"id": "1", "name": name, "args": {"request": "x"}}
        await peer.send(SETUP_COMPLETE, {"toolCall": {"functionCalls": [call]}})

    helper = AgentTool(Agent(name="helper", model=Helper(model="local"), tools=[look]))
    plugins = [Redact("redact")] if name == "look" else []
    app = App(name="guide", root_agent=agent(tools=[helper, look]), plugins=plugins)
    with scripted_server(play), make_lab(app).open() as session:
        next(event for event in session.events(30) if event.get_function_responses())
        tools = session.call.recorder.tools
        assert clock.call(lambda: tools.owed | tools.in_hand.keys()) == set()
    if name == "helper":
        assert session.recording.tools.name.tolist() == ["helper", "look", "look"]
        assert not {"tool-unanswered", "tool-repeated"} & set(codes(session.recording))


@pytest.mark.parametrize(("gap_s", "grace_s"), [(0.1, 30), (3600, 0.3)])
def test_the_next_call_of_a_session_waits_for_a_write_but_not_for_ever(gap_s, grace_s, monkeypatch):
    monkeypatch.setattr(sessions, "WRITE_GRACE_S", grace_s)
    store = SlowToConfirm("Hi", gap_s)

    async def hang_up_and_call_again():
        service = OneWriter(store)
        event = Event(content=types.UserContent("Hi"))
        write = asyncio.create_task(service.append_event(await store.create_session(**IDS), event))
        while not store.stored.is_set():  # noqa: ASYNC110  a thread would wake too late
            await asyncio.sleep(0)
        write.cancel()
        session = await asyncio.wait_for(service.get_session(**IDS), 30)
        assert write.cancelled()
        await service.append_event(session, Event(content=types.UserContent("Again")))
        return service

    service = asyncio.run(hang_up_and_call_again())
    assert texts(kept_by(service)) == ["Hi", "Again"]
    assert copy.copy(service).text == "Hi", "a plugin can reach what its own service adds"


def test_a_session_that_nobody_can_ask_for_again_is_let_go(sim_lab):
    lab = sim_lab()
    lab.run(TYPED)
    service = lab.runners.runner(ll.Variant(ll.default_config()), isolated=False).session_service
    assert clock.run(service.list_sessions(app_name="guide", user_id="user")).sessions == []


def test_a_sqlite_uri_may_start_at_home_and_its_folder_must_exist(sim_lab, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    uri = "sqlite:///~/会话 store/sessions.db"
    with pytest.raises(ll.LabError, match=r"no folder .*会话 store"):
        sim_lab(session_service=uri)
    (tmp_path / "会话 store").mkdir()
    sim_lab(session_service=uri).run(TYPED)
    assert kept_by(SqliteSessionService(str(tmp_path / "会话 store" / "sessions.db")))


def test_a_session_service_that_fails_is_not_taken_for_the_model(sim_lab):
    class Full(InMemorySessionService):
        async def create_session(self, **_):
            raise OSError("Disk quota exceeded")

    finding = only(sim_lab(session_service=Full()).run(TYPED), "setup-rejected")
    assert "session service raised OSError: Disk quota exceeded" in finding.message
    assert "database" in finding.fix
