"""The lab's one loop, and its real and virtual time."""

import asyncio
import http.server
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from calls import TYPED, agent
from google.adk.apps import App
from google.adk.plugins import BasePlugin
from google.adk.sessions import InMemorySessionService
from google.adk.tools.base_toolset import BaseToolset
from google.adk.tools.function_tool import FunctionTool

import livelab as ll

CALLS = {"Hi": ll.ToolCall("work")}
TALK = ll.Script().play(ll.samples.hello).wait_for_speech(then=0.3).play(ll.samples.hello)


def test_every_lab_runs_on_the_same_private_loop(sim_lab):
    seen = []

    async def work():
        seen.append((asyncio.get_running_loop(), threading.current_thread()))

    for _ in range(2):
        sim_lab(agent(tools=[work]), replies=CALLS).run(TYPED)
    assert seen[0] == seen[1]
    assert seen[0][1] is not threading.current_thread()


def test_the_api_works_inside_a_running_loop_as_in_a_notebook(sim_lab):
    async def cell():
        return sim_lab().run(TYPED)

    with ThreadPoolExecutor(1) as thread:
        assert len(thread.submit(asyncio.run, cell()).result().turns) == 1


def test_runs_from_several_threads_take_turns_on_the_virtual_clock(sim_lab):
    lab = sim_lab()
    alone = lab.run(TALK)
    with ThreadPoolExecutor(3) as threads:
        for together in threads.map(lab.run, [TALK] * 3):
            assert together.wire.equals(alone.wire)


def test_a_script_keeps_real_time_while_a_live_call_runs(sim_lab):
    lab = sim_lab()
    with lab.open():
        during = lab.run(ll.Script().pause(0.2))
    after = lab.run(ll.Script().pause(0.2))
    assert [run.trace.manifest["clock"] for run in (during, after)] == ["real", "virtual"]


def test_a_blocking_call_from_the_labs_loop_raises(sim_lab):
    def work():
        return lab.run(TYPED)

    lab = sim_lab(agent(tools=[work]), replies=CALLS)
    findings = lab.run(TYPED).findings
    assert findings.message.str.contains("from the lab's own loop").any()


@pytest.fixture
def slow_url():
    class Slow(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            time.sleep(0.3)
            self.send_response(204)
            self.end_headers()

        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Slow) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("blocking", [False, True])
def test_a_tools_http_call_is_waited_for_and_charged(sim_lab, slow_url, blocking):
    async def work():
        if blocking:
            return httpx.get(slow_url, timeout=20, trust_env=False).status_code  # noqa: ASYNC210
        async with httpx.AsyncClient(timeout=20, trust_env=False) as client:
            return (await client.get(slow_url)).status_code

    recording = sim_lab(agent(tools=[work]), replies=CALLS).run(TYPED)
    assert recording.trace.manifest["clock"] == "virtual"
    assert "204" in str(recording.tools.response[0])
    assert recording.tools.duration_ms[0] >= 290


@pytest.mark.parametrize("where", ["callback", "plugin", "session service"])
def test_the_clock_does_not_jump_past_a_timeout_in_user_code(sim_lab, where):
    finished = []

    async def slow_io(*_, **__):
        if len(finished) < 3:
            await asyncio.wait_for(asyncio.to_thread(time.sleep, 0.05), 20)
            finished.append(where)

    class Plugin(BasePlugin):
        on_event_callback = staticmethod(slow_io)

    class Sessions(InMemorySessionService):
        async def append_event(self, session, event):
            await slow_io()
            return await super().append_event(session, event)

    root = agent(before_agent_callback=slow_io if where == "callback" else None)
    app = App(name="app", root_agent=root, plugins=[Plugin("slow")] * (where == "plugin"))
    service = Sessions() if where == "session service" else None
    recording = sim_lab(app, session_service=service).run(TYPED)
    assert (recording.error, len(recording.turns)) == (None, 1)
    assert finished


def test_a_busy_machine_changes_no_virtual_time(sim_lab):
    lab, done = sim_lab(), threading.Event()
    quiet = lab.run(TALK)

    def hog():
        while not done.is_set():
            sum(range(200_000))
            time.sleep(0.001)

    threading.Thread(target=hog).start()
    try:
        busy = lab.run(TALK)
    finally:
        done.set()
    assert busy.wire.equals(quiet.wire)
    assert busy.turns.equals(quiet.turns)


def test_virtual_and_real_time_take_the_same_turns(sim_lab):
    """A humming simulator names each turn by its length of audio, which load cannot move."""
    lab, script = sim_lab(replies={"": "Yes."}), ll.Script().play(ll.samples.hesitant)
    config = ll.vary(silence_duration_ms=800)
    virtual, real = (lab.run(script, config, realtime=flag) for flag in (False, True))
    assert real.trace.manifest["clock"] == "real"
    assert real.turns.user.tolist() == virtual.turns.user.tolist()
    assert len(real.turns) == 2


def test_the_switch_interval_is_short_only_during_a_live_call(sim_lab):
    usual, lab = sys.getswitchinterval(), sim_lab()
    with lab.open():
        with lab.open():
            pass
        assert sys.getswitchinterval() == pytest.approx(0.0005)
    assert sys.getswitchinterval() == usual


def test_a_synchronous_tool_is_blamed_in_its_lane_and_excused_in_the_others(sim_lab):
    def work():
        time.sleep(0.6)

    lab = sim_lab(agent(tools=[work]), replies=CALLS | {"": "Yes."})
    with lab.open() as guilty, lab.open() as other:
        for session, text in ((other, "One"), (guilty, "Hi")):
            session.send_text(text)
            session.wait_for_reply()
    blamed = [{r.data["tool"] for r in s.recording.trace.of("stall")} for s in (guilty, other)]
    assert "work" in blamed[0]
    assert blamed[1] == {None}
    assert "lab-behind" in set(other.recording.findings.code)


def test_only_the_labs_close_closes_toolsets(sim_lab):
    class Tools(BaseToolset):
        closed = 0

        async def get_tools(self, readonly_context=None):
            return [FunctionTool(work)]

        async def close(self):
            self.closed += 1

    def work():
        return "done"

    tools = Tools()
    lab = sim_lab(agent(tools=[tools]), replies=CALLS)
    runs = lab.compare(TYPED, ll.vary(temperature=[0, 1]), progress=False).recordings
    assert ([len(run.tools) for run in runs], tools.closed) == ([1, 1], 0)
    lab.close()
    lab.close()
    assert tools.closed == 1
    with pytest.raises(ll.LabError, match="closed"):
        lab.run(TYPED)
