"""What a caller would complain of, its cause, and the near miss that stays quiet."""

import asyncio

import numpy as np
import pytest
from calls import (
    BLOCKING,
    MODEL,
    OLD,
    TYPED,
    agent,
    alarms,
    codes,
    only,
    picture,
    run,
    simulated,
    so_far,
    vad,
)
from google.adk.agents import Agent, RunConfig
from traces import Builder, events_only, tone, wire_only

import livelab as ll
from livelab.media import read_audio

HELLO = ll.Script().play(ll.samples.hello)
LONG = {".*": "word " * 20}
PARTS = ["server_ms", "tool_wait_ms", "adk_ms", "client_ms"]
CALL = {"id": "1", "name": "look_up"}


def faulty(kind, *at, script=TYPED, config=None, root=None, replies=None, **fields):
    return run(script, config, root, replies=replies, faults=[ll.Fault(kind, *at, **fields)])


def test_dead_air_from_a_slow_server():
    result = faulty("slow_reply", seconds=14)
    assert "14.5 s in the server" in only(result, "dead-air").message
    (gap,) = result.analysis.gaps
    assert (gap.kind, gap.end_s - gap.t_s) == ("silence", pytest.approx(14.5, abs=0.1))
    assert (
        alarms(faulty("slow_reply", seconds=2, script=HELLO, config=vad(silence_duration_ms=1500)))
        == []
    )


def with_a_tool(tool_s, filler=False):
    call = Builder().typed(1, "Hi")
    if filler:
        call.reply(1.2, tone(0.4), "One moment")
    call.event(1.5, content={"parts": [{"functionCall": CALL}]})
    call.record(1.6, "tool", phase="start", **CALL).record(
        1.6 + tool_s, "tool", phase="end", **CALL
    )
    call.event(1.6 + tool_s, content={"parts": [{"functionResponse": CALL}]})
    return call.reply(2 + tool_s, tone(1), "Done").complete(3 + tool_s).recording()


@pytest.mark.parametrize("filler", [False, True])
def test_dead_air_from_a_slow_tool(filler):
    finding = only(with_a_tool(8, filler), "dead-air")
    assert "8.0 s in tools" in finding.message and "look_up" in finding.message
    assert alarms(with_a_tool(1.5, filler)) == []


def test_the_response_time_splits_among_those_who_took_it():
    assert list(with_a_tool(8).turns[PARTS].iloc[0]) == [900, 8000, 100, 0]
    call = Builder(speaker="reported").typed(1, "Hi")
    call.media(1.5, "speaker", ["received"], tone(1).tobytes(), 24000, 99)
    call.packet(1.7, "speaker", "yielded", 48000, offset=0, envelope=99)
    call.packet(2.0, "speaker", "played", 48000, offset=0)
    assert list(call.recording().turns[PARTS].iloc[0]) == [500, 0, 200, 300]


def test_the_parts_add_up_in_every_view_of_a_real_call():
    async def look_up() -> dict:
        await asyncio.sleep(0.2)
        return {}

    replies = {
        "Hi": ll.ToolCall("look_up"),
        "Bill": ll.ToolCall("transfer_to_agent", {"agent_name": "b"}),
    }
    script = HELLO.wait_for_reply().type("Hi").wait_for_reply().type("Bill").pause(5)
    whole = run(script, None, agent(tools=[look_up], sub_agents=[Agent(name="b")]), replies=replies)
    for call in (whole, wire_only(whole), events_only(whole)):
        assert list(call.turns[PARTS].sum(axis=1)) == list(call.turns.response_ms)
        assert call.turns.adk_ms.isna().all() == (call is not whole)
        assert call.turns.tool_wait_ms[1] >= 200
    assert whole.turns.adk_ms[2] >= 1000


def test_a_thinking_models_filler_is_not_its_answer():
    call = Builder().typed(1, "Hi").reply(1.5, tone(1), "Let me think.")
    call.event(2.5, turnComplete=True, interactionStatus="IN_PROGRESS")
    thinking = call.record(9, "source", stream="mic").recording()
    assert not thinking.turns.answered[0] and thinking.turns[
        ["response_ms", "end_reason"]
    ].isna().all(axis=None)
    assert "still thinking" in only(thinking, "no-reply").message
    done = call.reply(4, tone(1), "Four.").complete(5).recording()
    assert (done.turns.response_ms[0], done.turns.end_reason[0], alarms(done)) == (
        3000,
        "complete",
        [],
    )


def test_reply_gaps_name_the_hop_that_ran_late():
    result = faulty("reply_gaps", replies=LONG)
    assert "in the server or the network" in only(result, "reply-gaps").message
    assert {gap.kind for gap in result.analysis.gaps} == {"hole"}
    assert alarms(faulty("jitter", replies=LONG, seconds=0.05)) == []
    call = Builder(speaker="reported").typed(1, "Hi").reply(1.5, tone(2), "Yes").complete(4.5)
    call.packet(1.5, "speaker", "played", 48000, offset=0)
    call.packet(3.3, "speaker", "played", 48000, offset=48000)
    assert "went: 0.8 s in the client." in only(call.recording(), "reply-gaps").message


@pytest.mark.parametrize("kind", ["go_away", "drop"])
def test_reply_lost(kind):
    result = faulty(kind, 1.2, script=TYPED.pause(10), replies=LONG)
    assert f"after {result.turns.audio_s[0]:.1f} s of audio" in only(result, "reply-lost").message
    assert (codes(result), result.turns.end_reason[0]) == ({"reply-lost"}, "disconnected")
    assert alarms(faulty(kind, 5, script=TYPED.pause(10), replies=LONG)) == []  # all had arrived
    assert "got no reply" in only(faulty(kind, 0.3, script=TYPED.pause(5)), "reply-lost").message


def test_a_close_that_ends_the_call_mid_reply_is_one_finding():
    result = faulty("close", 1.2, script=TYPED.pause(10), replies=LONG, code=1008, reason="Bye.")
    assert only(result, "call-failed").message.count("stopped after") == 1


def test_server_silent():
    result = faulty("stall", 0.5, script=HELLO.pause(6).play(ll.samples.question).pause(6))
    finding = only(result, "server-silent")
    assert "no frame of any kind" in finding.message and "sensitivity" not in finding.fix.lower()
    assert "server-silent" in codes(so_far(result, 6))
    faint = ll.Script().play(read_audio(ll.samples.hello) // 40, 16000).pause(6)
    assert only(faulty("stall", 0.5, script=faint), "unanswered-speech")


def test_a_caller_who_asks_again_was_not_answered():
    script = HELLO.pause(4).play(ll.samples.hello)
    finding = only(faulty("no_reply", script=script, nth=1), "unanswered-speech")
    assert "transcribed" in finding.message and "SENSITIVITY" not in finding.fix


def test_speech_that_interrupted_a_reply_was_noticed():
    call = connected().mic(0, np.pad(read_audio(ll.samples.hello), (2 * 16000, 8 * 16000)))
    call.record(2.3, "received", frame={"serverContent": {"interrupted": True}}, bytes=9)
    finding = only(call.recording(), "unanswered-speech")
    assert "did notice" in finding.message and "SENSITIVITY" not in finding.fix


def test_an_unanswered_question_is_a_turn_of_its_own():
    result = faulty(
        "no_reply", script=HELLO.pause(5).play(ll.samples.hello), root=agent(OLD), nth=1
    )
    assert list(result.turns.answered) == [False, True]


def test_a_reconnect_in_a_sentence_is_no_cut_off():
    assert "cut-off" not in codes(
        faulty("go_away", 1.2, script=ll.Script().play(ll.samples.question))
    )


def test_reply_refused_quotes_the_server():
    result = faulty("refused_reply", script=HELLO.pause(6))
    assert "RESPONSE_REJECTED" in only(result, "reply-refused").message
    assert list(result.turns.end_reason) == ["RESPONSE_REJECTED"]
    patient = faulty(
        "refused_reply", script=TYPED.pause(1).type("More"), nth=1, reason="NEED_MORE_INPUT"
    )
    assert alarms(patient) == []


def test_reply_repeated():
    assert (
        "No input came"
        in only(faulty("repeat_reply", script=TYPED.pause(8)), "reply-repeated").message
    )
    assert alarms(run(TYPED.wait_for_reply().type("Hi"))) == []


def test_a_faint_reply_is_judged_on_what_is_audible():
    assert (
        "too faint"
        in only(faulty("faint_reply", script=TYPED.pause(6)), "reply-without-audio").message
    )
    assert (
        alarms(Builder().typed(1, "Hi").reply(2, tone(2) // 20, "Yes").complete(4).recording())
        == []
    )


def test_frame_unseen():
    script = ll.Script().camera([picture()]).pause(3).type("What is this?")
    assert "coverage takes only" in only(run(script, None, agent(OLD)), "frame-unseen").message
    assert "Neither" in only(faulty("unseen_frame", script=script), "frame-unseen").message
    assert alarms(run(script)) == []


@pytest.mark.parametrize("contents", ["none", "default"])
def test_history_lost(contents):
    root = agent(sub_agents=[Agent(name="billing", include_contents=contents)])
    script = ll.Script().type("My locker is twelve.").wait_for_reply().type("billing please")
    result = run(script.pause(6), None, root)
    if contents == "none":
        assert "My locker is twelve." in only(result, "history-lost").message
    else:
        assert (len(result.connections), alarms(result)) == (2, [])


@pytest.mark.parametrize(
    ("text", "partial"), [("Yes it is", True), ("word " * 20, False), ("博物馆九点开门" * 4, False)]
)
def test_transcript_partial(text, partial):
    call = Builder().typed(1, "Hi").reply(2, tone(15), text).complete(17).recording()
    assert codes(call) == ({"transcript-partial"} if partial else set())


def test_tool_arguments():
    def book(guests: int) -> dict:
        """Book a table."""
        return {}

    def call(**args):
        return run(TYPED, None, agent(tools=[book]), replies={"Hi": ll.ToolCall("book", args)})

    wrong = call(people=2)
    for view in (wrong, wire_only(wrong)):
        message = only(view, "tool-arguments").message
        assert "book(people)" in message and "takes (guests)" in message
        assert list(view.tools.status) == ["error"]
    assert alarms(call(guests=2)) == []


def test_callback_blind():
    def guarded(model):
        return agent(model, before_model_callback=lambda callback_context, llm_request: None)

    off = RunConfig(input_audio_transcription=None)
    assert "guide" in only(run(HELLO, off, guarded(OLD)), "callback-blind").message
    assert "callback-blind" in codes(simulated(guarded(OLD)).check(off))
    assert (
        alarms(run(HELLO, None, guarded(OLD))) == alarms(run(HELLO, off, guarded(BLOCKING))) == []
    )


@pytest.mark.parametrize("model", [MODEL, BLOCKING])
def test_a_late_end_of_turn_is_a_cut_off_in_the_real_pause(model):
    script = ll.Script().play(ll.samples.hesitant)
    result = faulty(
        "late_turn_end",
        script=script,
        config=vad(silence_duration_ms=800),
        root=agent(model),
        seconds=0.8,
    )
    assert only(result, "cut-off") and result.turns.pause_ms[0] == pytest.approx(1000, abs=80)


def test_a_silence_of_zero_is_not_the_default():
    result = run(ll.Script().play(ll.samples.hesitant), vad(silence_duration_ms=0))
    assert {a.split("; ")[1] for a in alarms(result)} == {"silence_duration_ms is 0."}


def connected():
    call = Builder().record(0, "open").record(0, "sent", frame={"setup": {"model": "m"}}, bytes=9)
    return call.record(0.1, "received", frame={"setupComplete": {}}, bytes=9)


@pytest.mark.parametrize(("code", "fix"), [(1011, "pings"), (1009, "size limit")])
def test_a_client_that_closes_with_an_error_did_not_hang_up(code, fix):
    call = connected().record(5, "close", code=code, reason="why", by="client")
    finding = only(call.record(5, "end", cause="error", message="1006").recording(), "call-failed")
    assert f'by the client with code {code}, "why"' in finding.message and fix in finding.fix


def test_a_failed_reconnect_is_not_blamed_on_a_missing_handle():
    call = connected().record(
        1, "received", frame={"sessionResumptionUpdate": {"newHandle": "h"}}, bytes=9
    )
    call.record(5, "close", code=1006, reason="", by=None)
    ended = call.record(6, "end", cause="error", message="Connection refused").recording()
    assert "reconnecting failed (Connection refused)" in only(ended, "context-lost").message


def test_two_bunched_frames_show_no_rate():
    call = Builder(source="console")
    for t_s, hop in [(1, "captured"), (1, "queued"), (1.1, "captured"), (1.1, "dropped")]:
        call.packet(t_s, "camera", hop, 0)
    assert "video-too-fast" not in codes(call.recording())
