"""A session always ends, and says why."""

import asyncio
import os
import signal
import socket
import threading

import numpy as np
import pytest
from calls import TYPED, agent, blob
from google.adk.agents import LiveRequest, RunConfig
from google.genai import types
from scripted_server import SETUP_COMPLETE, TURN_COMPLETE, audio, handle, said, scripted_server

import livelab as ll

STALL_S = 10  # how long websockets waits for a close that its full queue keeps it from reading
BURST = [audio(bytes(4800))] * 200
TALKING = ll.Script().play(np.zeros(16000 * 30, np.int16), rate=16000)


def ended(session):
    for _ in session.events():
        pass
    return session.recording


def test_stop_closes_the_connection_and_can_be_repeated(make_lab):
    with scripted_server() as server:
        lab = make_lab()
        session = lab.open()
        session.send_text("Hi")
        session.wait_for_reply()
        assert lab.sessions == [session]
        recording = session.stop()
        assert server.peers[0].closed.wait(30)
    assert server.peers[0].ws.close_code == 1000
    assert (recording.error, lab.sessions, session.stop()) == (None, [], recording)
    with pytest.raises(ll.LabError, match="has ended"):
        session.send_text("Still there?")


def test_a_server_error_stands_beside_all_that_came_before_it(make_lab):
    async def play(peer):
        await peer.send(SETUP_COMPLETE)
        await peer.until("text")
        await peer.send(said("Half a"), audio(b"\x01\x10" * 2400))
        await peer.ws.close(1007, "Request contains an invalid argument.")

    with scripted_server(play):
        recording = make_lab().run(TYPED)
    error = recording.error
    assert (error.code, error.reason) == (1007, "Request contains an invalid argument.")
    assert recording.transcript.text.tolist() == ["Hi", "Half a"]
    assert recording.trace.media("speaker") == b"\x01\x10" * 2400


def test_a_wait_raises_the_error_that_ended_the_session(make_lab):
    async def play(peer):
        await peer.send(SETUP_COMPLETE)
        await peer.until("text")
        await peer.ws.close(1008, "Policy")

    with scripted_server(play), make_lab().open() as session:
        session.send_text("Hi")
        with pytest.raises(ll.LabError, match="1008: Policy"):
            session.wait_for_reply()


def test_a_server_that_cannot_be_reached_is_the_recordings_error(make_lab):
    with scripted_server() as server:
        pass
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GOOGLE_GEMINI_BASE_URL", server.url)
        assert "Connect call failed" in str(make_lab().run(TYPED).error)


@pytest.mark.parametrize(
    "request_",
    [
        LiveRequest(content=types.Content(parts=[])),
        LiveRequest(content=types.Content(parts=[types.Part()])),
        LiveRequest(content=types.UserContent(types.Part(function_response={"name": "f"}))),
        blob(None, "audio/pcm"),
        "Hello",
    ],
)
def test_what_would_kill_the_sender_is_refused_and_the_session_lives(sim_lab, request_):
    with sim_lab(replies={"": "Yes."}).open(RunConfig(save_live_blob=True)) as session:
        with pytest.raises(ll.LabError):
            session.send(request_)
        session.send_text("Hi")
        session.wait_for_reply()
    assert session.recording.transcript.text.tolist() == ["Hi", "Yes."]


def test_a_sender_that_dies_anyway_ends_the_session(make_lab):
    with scripted_server() as server:
        session = make_lab().open()
        unchecked = LiveRequest(content=types.Content(role="user", parts=[]))
        session.call.loop.call_soon_threadsafe(session.call.recorder.queue.send, unchecked)
        assert ended(session).error.cause == "sender-died"
        assert server.peers[0].closed.wait(30)


def test_a_go_away_in_a_burst_of_audio_does_not_stall(make_lab):
    async def play(peer):
        await peer.send(SETUP_COMPLETE)
        if peer.number == 0:
            await peer.send(handle("handle-one"), {"goAway": {"timeLeft": "5s"}}, *BURST)
        else:
            await peer.ws.close(1008, "Enough")

    with scripted_server(play):
        connections = ended(make_lab().open()).connections
    assert connections.resumed.tolist() == [False, True]
    assert connections.opened_s[1] - connections.go_away_s[0] < STALL_S / 2


def test_stop_does_not_wait_for_a_server_that_has_gone_deaf(make_lab):
    async def play(peer):
        await peer.send(SETUP_COMPLETE, *BURST)
        peer.ws.transport.pause_reading()

    with scripted_server(play):
        session = make_lab().open()
        next(session.events())
        asked_s = session.call.journal.now_s()
        recording = session.stop()
    assert recording.error is None
    assert recording.connections.closed_s[0] - asked_s < STALL_S / 2
    assert "call-failed" not in set(recording.findings.code)


def test_a_reconnect_storm_is_broken(make_lab):
    async def play(peer):
        await peer.send(SETUP_COMPLETE, handle("handle-one"))
        await peer.ws.close(1011, "Internal error encountered.")

    with scripted_server(play) as server:
        recording = make_lab().run(TALKING)
    assert (recording.error.cause, recording.error.code) == ("reconnect-loop", 1011)
    assert len(server.peers) == 5


def test_a_close_that_races_the_microphone_is_never_retried(make_lab):
    async def play(peer):
        await peer.send(SETUP_COMPLETE, handle("handle-one"))
        await peer.until("audio")
        await peer.ws.close(1008, "Policy")

    with scripted_server(play) as server:
        lab = make_lab()
        for _ in range(20):
            session = lab.open()
            with pytest.raises(ll.LabError, match="1008: Policy"):
                while True:
                    session.send(blob(bytes(640), "audio/pcm;rate=16000"))
            assert session.stop().error.code == 1008
    assert len(server.peers) == 20


def test_a_setup_that_is_never_answered_times_out(make_lab):
    with scripted_server(lambda peer: asyncio.sleep(0)) as server:
        recording = make_lab(setup_timeout_s=0.2).run(TYPED)
        assert server.peers[0].closed.wait(30)
    assert recording.error.cause == "setup-timeout"


def test_stop_works_while_the_setup_is_unanswered(make_lab):
    asked = threading.Event()

    async def play(peer):
        asked.set()

    with scripted_server(play) as server:
        session = make_lab(setup_timeout_s=600).open()
        assert asked.wait(30)
        assert session.stop().error is None
        assert server.peers[0].closed.wait(30)


def test_stop_works_while_tls_is_unanswered(make_lab, monkeypatch):
    with scripted_server(), socket.create_server(("127.0.0.1", 0)) as mute:
        monkeypatch.setenv("GOOGLE_GEMINI_BASE_URL", f"https://127.0.0.1:{mute.getsockname()[1]}")
        mute.settimeout(30)
        session = make_lab().open()
        with mute.accept()[0] as peer:
            peer.recv(1)
            assert session.stop().error is None
    assert session.call._task.exception() is None


def test_stop_lets_a_running_tool_finish(sim_lab):
    began, finished = threading.Event(), threading.Event()

    async def book():
        began.set()
        await asyncio.sleep(1.2)
        finished.set()

    session = sim_lab(agent(tools=[book]), replies={"Hi": ll.ToolCall("book")}).open()
    session.send_text("Hi")
    assert began.wait(30)
    session.stop()
    assert finished.is_set()


@pytest.mark.parametrize("error", [SystemExit, KeyboardInterrupt])
def test_a_tool_that_exits_is_a_finding_and_the_lab_lives_on(sim_lab, error):
    def leave():
        raise error

    lab = sim_lab(agent(tools=[leave]), replies={"Hi": ll.ToolCall("leave")})
    assert lab.run(TYPED).findings.message.str.contains(error.__name__).any()
    assert lab.run(ll.Script().type("Other")).error is None


def test_a_call_on_gemini_ends_after_max_seconds(make_lab):
    with scripted_server():
        recording = ended(make_lab().open(max_seconds=0.3))
    assert (recording.error, recording.trace.end.data["cause"]) == (None, "max-seconds")


def test_a_keyboard_interrupt_ends_the_run_and_keeps_it(make_lab):
    async def play(peer):
        await peer.send(SETUP_COMPLETE)
        await peer.until("text")
        await peer.send(said("Hello"), TURN_COMPLETE)
        await peer.until("text")
        os.kill(os.getpid(), signal.SIGINT)

    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    with scripted_server(play) as server:
        lab = make_lab()
        with pytest.raises(KeyboardInterrupt):
            lab.run(TYPED.wait_for_reply().type("Again").pause(100))
        assert server.peers[0].closed.wait(30)
    signal.signal(signal.SIGINT, usual)
    assert (server.peers[0].ws.close_code, lab.sessions) == (1000, [])
    assert lab.recordings[0].transcript.text.tolist() == ["Hi", "Hello", "Again"]


def test_the_interpreters_exit_closes_the_connection_and_the_journal(program, tmp_path):
    with scripted_server() as server:
        child = program("session = lab.open(); session.send_text('Hi'); session.wait_for_reply()")
        assert (child.communicate()[1], child.returncode) == ("", 0)
        assert server.peers[0].closed.wait(30)
    assert server.peers[0].ws.close_code == 1000
    [folder] = (tmp_path / "livelab-runs").iterdir()
    assert ll.load(folder).trace.end.data["cause"] == "stopped"
