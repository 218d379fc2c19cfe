"""Refusals, limits, resumption and faults, on the core alone."""

import tracemalloc

import numpy as np
import pytest
from backends.simulator.driver import (
    HELLO,
    HESITANT,
    LIVE_25,
    LIVE_31,
    LIVE_38,
    PATHS,
    THINKING,
    TRANSCRIPTS,
    VERTEX_25,
    Client,
    call_state,
    thinking,
    tool,
    vad,
)

from livelab import service
from livelab.backends.simulator import Fault, Simulator

VERTEX_38 = "projects/p/locations/us/publishers/google/models/" + LIVE_38
COMPRESSED = {"contextWindowCompression": {"slidingWindow": {}}}
VOICE = {"speechConfig": {"voiceConfig": {"prebuiltVoiceConfig": {"voiceName": "alloy"}}}}


def generation(**fields):
    return {"generationConfig": fields}


def resuming(client, setup=TRANSCRIPTS, handle=None):
    resumption = {"sessionResumption": {"handle": handle or client.handle}}
    return Client(LIVE_25, setup | resumption, client.state, client.now_s)


@pytest.mark.parametrize(
    ("model", "description"),
    [
        (LIVE_38, "profile 3.8,"),
        ("models/" + LIVE_31, "profile 3.1,"),
        ("gemini-2.5-flash-native-audio-preview-12-2025", "profile 2.5 native audio,"),
        (VERTEX_25, "profile 2.5 native audio on Vertex,"),
        ("gemini-4-live", "profile 3.8 (the nearest)"),
        (THINKING, "profile 3.8 extended thinking,"),
        ("gemini-2.0-flash-live-001", "profile 2.5 native audio (the nearest)"),
        ("gemini-3.5-flash", "not a live model"),
    ],
)
def test_every_live_name_has_a_profile(model, description):
    assert Simulator(speech=False).label(model, None).startswith(f"SIMULATED: {description}")


@pytest.mark.parametrize("name", service.CLOSES)
def test_each_close_is_known_by_its_reason(name):
    assert Client(faults=Fault(name)).close == (service.CLOSES[name].code, name)


@pytest.mark.parametrize(
    ("model", "setup", "close"),
    [
        ("gemini-3.5-flash", {}, (1008, "unknown_model")),
        (VERTEX_38.replace("/us/", "/global/"), {}, (1008, "vertex_location")),
        (LIVE_25, generation(responseModalities=["TEXT"]), (1007, "modality")),
        (LIVE_38, generation(responseModalities=["AUDIO", "TEXT"]), (1007, "two_modalities")),
        (VERTEX_38, generation(responseModalities=["TEXT"]), (1007, "modality_vertex")),
        (LIVE_25, generation(**VOICE), (1007, "voice")),
        (VERTEX_38, generation(**VOICE), (1007, "voice_vertex")),
        (LIVE_31, generation(enableAffectiveDialog=True), (1007, "invalid_argument")),
        (VERTEX_38, generation(enableAffectiveDialog=True), (1007, "affective_vertex")),
        (LIVE_25, generation(enableAffectiveDialog=True), None),
        (LIVE_38, generation(thinkingConfig={"thinking_level": "LOW"}), (1007, "thinking_level")),
        ("gemini-4-live", generation(thinkingConfig={"thinking_level": "LOW"}), None),
        ("gemini-4-live", thinking(thinking_budget=0), (1007, "thinking_budget")),
        (THINKING, {}, (1007, "thinking_required")),
        (THINKING, thinking(thinking_budget=100), (1007, "thinking_required")),
        (THINKING, thinking(thinking_level="MINIMAL"), (1007, "thinking_minimal")),
        (
            THINKING,
            thinking(thinking_level="LOW") | tool(behavior="BLOCKING"),
            (1007, "blocking_tool"),
        ),
        ("gemini-2.0-flash-live-001", {}, (1008, "unknown_model")),
        (VERTEX_38.replace(LIVE_38, LIVE_25), {}, (1008, "vertex_model")),
        (VERTEX_38.replace(LIVE_38, THINKING), {}, (1008, "vertex_model")),
        (LIVE_38, {"proactivity": {"proactiveAudio": False}}, (1007, "invalid_argument")),
        (LIVE_25, {"proactivity": {"proactiveAudio": False}}, None),
        (LIVE_25, {"tools": [{"codeExecution": {}}]}, (1007, "code_execution")),
        (LIVE_38, {"sessionResumption": {"handle": "stale"}}, (1008, "bad_handle")),
        (LIVE_38, vad(silence_duration_ms=-1), (1007, "invalid_argument")),
    ],
)
def test_setups_that_the_service_refuses(model, setup, close):
    client = Client(model, setup)
    assert client.close == close
    assert bool(client.frames) == (close is None)


def test_proactivity_is_unknown_to_v1beta():
    path = PATHS["gemini-api"].replace("v1alpha", "v1beta")
    assert Client(LIVE_25, {"proactivity": {}}, path=path).close == (1007, "unknown_field")


def test_a_call_dies_two_minutes_after_video_starts_unless_it_is_compressed():
    client = Client().wait(29.8).show().wait(300)
    assert (client.close, client.closed_s) == ((1008, "session_limit"), pytest.approx(150))
    assert "goAway" not in client.order
    assert Client(setup=COMPRESSED).show().wait(300).close is None


def test_the_audio_limit_runs_on_across_a_resumption():
    first = Client(LIVE_25, {"sessionResumption": {}}).play(HELLO).wait(540)
    second = resuming(first).wait(600)
    assert (second.close, second.closed_s) == ((1008, "session_limit"), pytest.approx(900.2))
    assert resuming(second).frames == []


@pytest.mark.parametrize(
    ("model", "warned_s", "left", "closed_s", "code"),
    [(LIVE_38, 540, "50s", 590, 1008), (VERTEX_25, 542, "30s", 602, 1011)],
)
def test_a_connection_gets_a_go_away_and_then_a_close(model, warned_s, left, closed_s, code):
    client = Client(model, COMPRESSED).wait(700)
    assert (client.times("goAway"), client.values("goAway")) == ([warned_s], [{"timeLeft": left}])
    assert (client.closed_s, client.close[0]) == (closed_s, code)


def test_a_handle_restores_the_conversation_as_it_was():
    first = Client(LIVE_25, {"sessionResumption": {}})
    empty = first.handle
    first.type("I am Ada")
    assert resuming(first).type("What did I say?").said == "You first said: I am Ada"
    assert resuming(first, handle=empty).type("What did I say?").said == "I do not remember."
    first.state = call_state()
    assert resuming(first).close == (1008, "bad_handle")


def test_transparent_resumption_counts_the_frames_that_a_handle_covers():
    client = Client(VERTEX_25, {"sessionResumption": {"transparent": True}}).show().type("hi")
    assert client.values("sessionResumptionUpdate")[-1]["lastConsumedClientMessageIndex"] == "2"


def test_a_full_context_ends_an_uncompressed_call():
    assert Client().type("word" * 140_000).close == (1007, "context_full")


def test_a_timed_fault_happens_once_in_a_call():
    first = Client(LIVE_25, {"sessionResumption": {}}, now_s=1000, faults=Fault("drop", 5)).wait()
    assert (first.close[0], first.closed_s) == (1006, 1005)
    assert resuming(first).wait().close is None


def test_quota_stays_exceeded():
    first = Client(LIVE_25, {"sessionResumption": {}}, faults=Fault("quota", at=5)).wait()
    assert first.close == resuming(first).close == (1011, "quota")


@pytest.mark.parametrize(
    ("point", "last"),
    [
        ("setup", None),
        ("connected", "setupComplete"),
        ("turn", "setupComplete"),
        ("tool_call", "toolCall"),
        ("turn_complete", "turnComplete"),
    ],
)
def test_a_fault_at_a_point(point, last):
    fault = Fault("close", point, code=4000, reason="é" * 100)
    client = Client(setup=tool(), call_tools=True, faults=fault).type("weather")
    assert (client.connection.hangup.code, client.connection.hangup.reason) == (4000, "é" * 61)
    assert ["setupComplete", *client.order][-1] == last if last else not client.frames


def test_a_fault_in_the_second_reply():
    client = Client(faults=Fault("drop", "reply", nth=2)).type("a").type("b")
    assert client.order == ["reply", "generationComplete", "turnComplete", "reply"]
    assert client.close[0] == 1006


def test_a_go_away_on_request_is_followed_by_the_close():
    client = Client(faults=Fault("go_away", 3, seconds=2.5)).wait()
    assert (client.values("goAway"), client.closed_s) == ([{"timeLeft": "2.500s"}], 5.5)


def test_a_stalled_connection_stays_open_and_silent():
    client = Client(faults=Fault("stall", "setup")).type("hi", 1000)
    assert (client.frames, client.close) == ([], None)


@pytest.mark.parametrize(
    ("kind", "missing"),
    [
        ("no_audio", ["audio"]),
        ("no_transcripts", ["inputTranscription", "outputTranscription"]),
        ("no_turn_complete", ["turnComplete"]),
        ("no_reply", ["audio", "outputTranscription", "turnComplete"]),
    ],
)
@pytest.mark.parametrize("when", [{"nth": 2}, {"at": 10}])
def test_a_turn_with_something_missing(kind, missing, when):
    client = Client(faults=Fault(kind, **when)).play(HELLO).wait().play(HELLO).wait()
    for name in ("inputTranscription", "audio", "outputTranscription", "turnComplete"):
        assert min(client.times(name)) < 10
        assert (max(client.times(name)) < 10) == (name in missing)


def test_slow_replies_and_jitter_are_repeatable():
    usual = Client().type("a b c d e f g")
    slow = Client(faults=Fault("slow_reply", seconds=3)).type("a b c d e f g")
    assert slow.times("audio") == pytest.approx([t_s + 3 for t_s in usual.times("audio")])
    shaky, again = (Client(faults=Fault("jitter")).type("a b c d e f g") for _ in range(2))
    assert shaky.log == again.log
    assert shaky.chunks == usual.chunks
    assert shaky.times("audio")[-1] > usual.times("audio")[-1]


def test_3_8_on_vertex_has_no_audio_when_told_not_to_think():
    client = Client(VERTEX_38, thinking(thinking_budget=0)).type("hi")
    assert (client.said, client.chunks) == ("You said: hi", [])


def test_a_refused_reply_is_an_empty_turn_with_its_reason():
    faults = [Fault("refused_reply", nth=1), Fault("refused_reply", nth=2, reason="BLOCKLIST")]
    client = Client(faults=faults).type("a").type("b")
    assert client.values("turnCompleteReason") == ["RESPONSE_REJECTED", "BLOCKLIST"]
    assert not client.chunks


def test_a_repeated_reply_is_a_second_turn():
    client = Client(faults=Fault("repeat_reply")).type("a")
    assert (client.said, len(client.times("turnComplete"))) == ("You said: a" * 2, 2)


@pytest.mark.parametrize("model", [LIVE_38, LIVE_25])
def test_a_reply_with_gaps_leaves_holes_of_that_length_in_playback(model):
    client = Client(model, faults=Fault("reply_gaps", seconds=0.6)).type("word " * 7)
    played_s, holes = client.times("audio")[0], []
    for t_s, chunk in zip(client.times("audio"), client.chunks, strict=True):
        holes += [t_s - played_s] * (t_s > played_s + 0.01)
        played_s = max(played_s, t_s) + len(chunk) / 48000
    assert holes == pytest.approx([0.6] * 3)
    assert client.times("turnComplete") == [pytest.approx(played_s)]


def test_a_faint_reply_has_its_full_length():
    usual, faint = (Client(faults=f).type("a").chunks for f in ([], Fault("faint_reply")))
    assert list(map(len, faint)) == list(map(len, usual))
    assert 0 < abs(np.frombuffer(b"".join(faint), "<i2")).max() < 30


def test_a_partial_transcript_keeps_the_first_words_of_both_sides():
    client = Client(faults=Fault("partial_transcript")).play(HELLO).wait()
    assert (client.heard, client.said) == (["[1.2 s of"], "You said:")


def test_an_unseen_frame_is_neither_billed_nor_handed_over():
    client = Client(replies=lambda _, frame: str(frame), faults=Fault("unseen_frame", nth=1))
    client.show(b"a").wait(2).type("one").type("two")
    assert (client.said, client.prompt_tokens("IMAGE")) == ("Noneb'a'", [0, 272])


def test_wrong_arguments():
    client = Client(setup=tool(), call_tools=True, faults=Fault("wrong_arguments"))
    assert client.type("weather in Rome").calls[0]["args"] == {"the_city": "Rome"}


def test_a_turn_that_ends_late_or_with_no_voice_activity():
    usual = Client().play(HELLO).wait()
    late = Client(faults=Fault("late_turn_end", seconds=0.7)).play(HELLO).wait()
    for kind in ("ACTIVITY_END", "inputTranscription", "audio"):
        assert late.times(kind)[0] - usual.times(kind)[0] == pytest.approx(0.7)
    plain = Client(faults=Fault("no_voice_activity", nth=1)).play(HELLO).wait()
    assert plain.order == [kind for kind in usual.order if "ACTIVITY" not in kind]


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("stall", Fault("stall")),
        ("drop,at=5", Fault("drop", 5)),
        ("slow_reply, seconds=.5, nth=2", Fault("slow_reply", seconds=0.5, nth=2)),
        ("close,reason=No, sorry,at=turn", Fault("close", "turn", reason="No, sorry")),
    ],
)
def test_a_fault_from_a_command_line(text, fault):
    assert Fault.parse(text) == fault


def test_a_repeated_tool_call():
    client = Client(LIVE_31, tool(), call_tools=True, faults=Fault("repeat_tool_call"))
    first, second = client.type("weather").respond(1).wait().respond(2).wait().calls
    assert (first["args"] == second["args"], first["id"] == second["id"]) == (True, False)
    assert client.said == "get_weather returned: 2"


def test_an_ignored_setting():
    fault = Fault("ignore_setting", setting="silence_duration_ms")
    assert len(Client(setup=vad(silence_duration_ms=2000), faults=fault).play(HESITANT).heard) == 2


def test_memory_does_not_grow_with_the_call():
    client = Client(setup={"contextWindowCompression": {"triggerTokens": 5000}} | tool())

    def held_after(turns):
        for _ in range(turns):
            client.show(bytes(20_000)).play(HELLO, 1).wait(3).log.clear()
        return tracemalloc.get_traced_memory()[0]

    held_after(35)  # until every alignment of the clip is in the detector's shared cache
    tracemalloc.start()
    try:
        early, late = held_after(20), held_after(30)
    finally:
        tracemalloc.stop()
    assert client.close is None
    assert late - early < 300_000
