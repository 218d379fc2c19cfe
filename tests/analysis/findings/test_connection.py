import time

import pytest
from calls import MODEL, OLD, TYPED, agent, alarms, blob, codes, only, picture, run, so_far
from google.adk.agents import Agent, LiveRequest, RunConfig
from google.adk.events import Event

import livelab as ll
from livelab import clock

TWO_TURNS = TYPED.wait_for_reply().pause(5).type("Again")


def test_session_limit_warns_once_video_starts():
    script = ll.Script().pause(1).camera([picture()]).play(ll.samples.hello)
    finding = only(run(script, RunConfig()), "session-limit")
    assert (finding.severity, finding.t_s) == ("warning", pytest.approx(1, abs=0.3))
    assert "context_window_compression" in finding.fix
    assert alarms(run(script)) == []
    assert alarms(run(ll.Script().show(picture()).play(ll.samples.hello), RunConfig())) == []


def test_session_limit_dates_video_from_its_first_frame_across_a_transfer():
    root = agent(sub_agents=[Agent(name="billing")])
    script = ll.Script().pause(1).camera([picture()]).pause(3).type("Billing").wait_for_reply()
    result = run(script, RunConfig(), root)
    assert len(result.connections) == 2
    assert only(result, "session-limit").t_s == pytest.approx(1, abs=0.3)


def test_session_limit_is_an_error_where_it_ended_the_call():
    script = ll.Script().camera([picture()]).play(ll.samples.hello).pause(130)
    finding = only(run(script, RunConfig()), "session-limit")
    assert (finding.severity, finding.t_s) == ("error", pytest.approx(120, abs=2))


def test_session_limit_without_video_outlasts_a_resumption():
    result = run(
        TYPED.send(blob(bytes(640), "audio/pcm;rate=16000")).pause(920),
        RunConfig(session_resumption={}),
    )
    assert only(result, "session-limit").t_s == pytest.approx(900, abs=2)
    assert alarms(so_far(result, 700)) == []


def test_context_lost_at_a_go_away():
    faults = [ll.Fault("go_away", at=5)]
    finding = only(run(TWO_TURNS, RunConfig(), agent(OLD), faults=faults), "context-lost")
    assert "GoAway at 5." in finding.message and "1 earlier turn." in finding.message
    assert "session_resumption" in finding.fix
    assert alarms(run(TWO_TURNS, None, agent(OLD), faults=faults)) == []


def test_context_lost_at_a_drop():
    faults = [ll.Fault("drop", at=5)]
    result = run(TWO_TURNS, RunConfig(), agent(OLD), faults=faults)
    assert "dropped at 5." in only(result, "context-lost").message
    resumed = run(TWO_TURNS, None, agent(OLD), faults=faults)
    assert only(resumed, "call-failed").severity == "note"
    assert "context-lost" not in codes(resumed)


def test_reconnect_loop():
    faults = [ll.Fault("drop", at=5), ll.Fault("drop", at="connected")]
    assert "The lab stopped it" in only(run(TWO_TURNS, faults=faults), "reconnect-loop").message
    now_and_then = [ll.Fault("drop", at=at) for at in (5, 20, 35, 50)]
    assert alarms(run(TYPED.pause(60), faults=now_and_then)) == []


def test_reconnect_loop_on_quota():
    finding = only(run(TWO_TURNS, faults=[ll.Fault("quota", at=5)]), "reconnect-loop")
    assert "exceeded your current quota" in finding.message and "quota" in finding.fix


def test_call_failed_on_a_close():
    fault = ll.Fault("close", at=5, code=1008, reason="Operation is not implemented.")
    finding = only(run(TWO_TURNS, faults=[fault]), "call-failed")
    assert finding.severity == "error"
    for evidence in ("1008", "not implemented", "s after it opened", "text at 0."):
        assert evidence in finding.message


def test_call_failed_explains_an_activity_signal():
    script = TYPED.wait_for_reply().send(LiveRequest(activity_start={})).pause(1)
    assert "activity signals" in only(run(script), "call-failed").fix


def test_call_failed_on_an_error_event():
    class Guarded(Agent):
        async def _run_live_impl(self, ctx):
            async for event in super()._run_live_impl(ctx):
                yield event
                if event.turn_complete:
                    yield Event(author=self.name, error_code="SAFETY", error_message="Blocked.")

    result = run(TYPED.pause(3), None, Guarded(name="guide", model=MODEL))
    assert "SAFETY. Blocked." in only(result, "call-failed").message


def test_call_failed_on_an_exception():
    def fail(callback_context, llm_response):
        raise RuntimeError("the guard broke")

    result = run(TYPED, None, agent(after_model_callback=fail))
    assert "the guard broke" in only(result, "call-failed").message


def test_lab_behind():
    with ll.Lab(agent(), backend=ll.Simulator(speech=False), runs_dir=None).open() as session:
        session.send_text("Hi")
        next(session.events(timeout=20))
        clock.call(time.sleep, 0.5)
        session.wait_for_reply()
    assert only(session.stop(), "lab-behind").severity == "warning"
    assert "lab-behind" not in codes(run(TYPED))
