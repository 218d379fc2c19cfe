"""Turn metrics against audio with known boundaries, and orders of messages hard to provoke."""

import gc
import weakref

import numpy as np
import pandas as pd
import pytest
from traces import Builder, tone

from livelab import Comparison, LabError, load, samples
from livelab.media import read_audio


def room(seconds, *clips, noise=0):
    """A microphone's audio, with a second of unbroken speech starting at each of these times."""
    speech = read_audio(samples.hesitant)[1600:17600]
    pcm = np.random.default_rng(0).normal(0, noise, round(seconds * 16000)).astype("<i2")
    for start_s in clips:
        pcm[round(start_s * 16000) :][:16000] += speech
    return pcm


def ms(value):
    return pytest.approx(value, abs=50)


def words(frame):
    return [None if pd.isna(text) else text for text in frame]


def usage(prompt, audio_in, response):
    return {
        "promptTokenCount": prompt,
        "promptTokensDetails": [{"modality": "AUDIO", "tokenCount": audio_in}],
        "candidatesTokenCount": response,
        "candidatesTokensDetails": [{"modality": "AUDIO", "tokenCount": response}],
    }


def barge_in(noise=0, **manifest):
    """Speech at 1-2 s and 5-6 s. The first reply opens with 0.3 s of silence."""
    late = np.random.default_rng(2).uniform(0, 0.06, 250)
    call = Builder(**manifest).mic(0, room(10, 1, 5, noise=noise), late=lambda index: late[index])
    call.heard(2.8, "one").reply(3.2, np.append(np.zeros(7200, "<i2"), tone(4)), "First")
    call.complete(5.25, interrupted=True)
    return call.heard(6.8, "two").reply(7.1, tone(1), "Second").complete(8.1)


@pytest.mark.parametrize("noise", [0, 60])
def test_response_and_stop_times_are_measured_on_the_audio(noise):
    turns = barge_in(noise).recording().turns
    assert list(turns.t_s) == pytest.approx([1, 5], abs=0.05)
    assert list(turns.response_ms) == ms([1500, 1100])
    assert turns.stop_ms[0] == ms(250) and pd.isna(turns.stop_ms[1])
    assert list(turns.interrupted) == [True, False]
    assert list(turns.cut_off) == [False, False]


def test_a_client_that_plays_late_and_stops_late_is_measured_by_its_reports():
    call = barge_in(speaker="reported")
    call.packet(3.4, "speaker", "played", 2 * 57600, offset=0)
    call.packet(5.8, "speaker", "discarded", 2 * 45600, offset=2 * 57600)
    turns = call.recording().turns
    assert (turns.response_ms[0], turns.stop_ms[0]) == ms((1700, 800))
    assert pd.isna(turns.response_ms[1]) and turns.audio_s[1] == pytest.approx(1)


@pytest.mark.parametrize(("pause_s", "cut_off"), [(1.0, True), (1.9, True), (2.1, False)])
def test_speech_that_resumes_within_two_seconds_was_cut_off(pause_s, cut_off):
    call = Builder().mic(0, room(8, 1, 2 + pause_s)).heard(2.8, "a table").reply(2.9, tone(3))
    call.complete(2.2 + pause_s, interrupted=True).heard(3.8 + pause_s, "for four")
    turns = call.reply(6.5, tone(1)).recording().turns
    assert list(turns.cut_off) == [cut_off, False]
    assert turns.pause_ms[0] == ms(pause_s * 1000) if cut_off else pd.isna(turns.pause_ms[0])


def test_answering_a_short_reply_at_once_is_no_cut_off():
    call = Builder().mic(0, room(7, 1, 3.5)).heard(2.5, "a").reply(2.8, tone(0.4)).complete(3.2)
    assert not call.heard(5, "b").reply(5.5, tone(1)).recording().turns.cut_off.any()


def test_speech_that_got_nothing_is_unanswered_and_joins_no_later_turn():
    call = Builder().mic(0, room(10, 1, 6)).heard(7.8, "hello").reply(8, tone(1)).recording()
    assert list(call.turns.t_s) == pytest.approx([6], abs=0.05)
    assert call.analysis.unanswered == [pytest.approx((1, 2), abs=0.05)]


def test_speech_is_measured_alike_across_the_blocks_of_a_long_call():
    call = Builder().mic(0, room(70, 31.5, 63, noise=30)).heard(33, "a").reply(34, tone(1))
    call = call.complete(35).heard(64.8, "b").reply(65, tone(1)).recording()
    assert np.ravel(call.analysis.user_speech) == pytest.approx([31.5, 32.5, 63, 64], abs=0.05)
    assert list(call.turns.response_ms) == ms([1500, 1000])


def test_a_burst_is_timed_from_when_it_was_sent():
    call = Builder().media(0.5, "mic", ["queued"], room(3, 1).tobytes(), 16000)
    turns = call.heard(0.9, "hello").reply(1.2, tone(1)).recording().turns
    assert turns.response_ms[0] == ms(700)


def test_a_transcript_that_trails_into_the_reply_stays_with_its_turn():
    call = Builder().mic(0, room(9, 1, 5.5)).heard(1.6, "Wh", False).heard(2.0, "at ti", False)
    call.reply(3, tone(1), "Noon").heard(3.1, "me?", False).heard(3.4, "What time?").complete(4)
    call.reply(7.5, tone(1), "Bye").heard(7.6, "Thanks", False).heard(7.9, "Thanks").complete(8.5)
    call = call.recording()
    assert words(call.turns.user) == ["What time?", "Thanks"]
    assert words(call.transcript.text) == ["What time?", "Noon", "Thanks", "Bye"]


def test_speech_transcribed_during_an_uninterruptible_reply_is_the_next_turn():
    call = Builder().mic(0, room(10, 1, 4.5)).heard(2.8, "one").reply(3, tone(5), "First")
    call.heard(6.3, "two").complete(8).reply(8.5, tone(1), "Second").complete(9.5)
    turns = call.recording().turns
    assert (words(turns.user), words(turns.agent)) == (["one", "two"], ["First", "Second"])
    assert (turns.stop_ms[0], turns.response_ms[1]) == ms((3500, 3000))
    assert not turns.interrupted.any()


def test_finished_fragments_are_joined_and_a_revision_replaces_its_drafts():
    call = Builder().heard(1, "Hello,").heard(1.2, " you").reply(2, tone(1)).complete(3)
    call.heard(4, "wreck a", False).heard(4.2, " nice", False).heard(4.5, "recognise")
    assert words(call.recording().turns.user) == ["Hello, you", "recognise"]


def test_typed_turns_are_answered_in_order_and_an_ignored_one_shifts_nothing():
    call = Builder().typed(1, "a").typed(1.1, "b")
    call.reply(2, tone(1), "A").complete(3).reply(3.5, tone(1), "B").complete(4.5)
    call.typed(6, "ignored").typed(9, "c", partial=True).typed(10, "d").reply(11, tone(1), "CD")
    turns = call.recording().turns
    assert words(turns.user) == ["a", "b", "ignored", "c d"]
    assert words(turns.agent) == ["A", "B", None, "CD"]
    assert list(turns.answered) == [True, True, False, True]
    assert list(turns.response_ms.dropna()) == ms([1000, 2400, 1000])
    assert pd.isna(turns.completed_s[3])


def test_an_interrupted_that_follows_a_finished_turn_answers_nothing():
    call = Builder().typed(1, "a").reply(2, tone(1), "A").complete(3)
    call.typed(5, "b").complete(5.05, interrupted=True).reply(6, tone(1), "B").complete(7)
    turns = call.recording().turns
    assert (words(turns.agent), list(turns.interrupted)) == (["A", "B"], [False, False])


def test_an_activity_may_begin_before_the_connection_opens():
    call = Builder().mic(0, room(5, 1)).record(0.1, "queued", activityStart={}).record(0.3, "open")
    turns = call.record(2.1, "queued", activityEnd={}).reply(3, tone(1)).recording().turns
    assert list(turns.response_ms) == ms([1000])


def test_turns_go_on_after_a_transfer_to_a_model_that_marks_no_speech():
    call = Builder().event(1, voiceActivity={"voiceActivityType": "ACTIVITY_START"}).heard(2, "one")
    call.event(2, voiceActivity={"voiceActivityType": "ACTIVITY_END"}).reply(3, tone(1), "First")
    call.complete(4).record(5, "open").heard(7, "two").reply(8, tone(1), "Second", "clerk")
    turns = call.recording().turns
    assert (words(turns.user), words(turns.agent)) == (["one", "two"], ["First", "Second"])


def test_a_file_without_media_or_words_keeps_its_turns_and_admits_what_it_lacks():
    call = barge_in().recording()
    deaf, mute = load(call.save("a.zip", media=False)), load(call.save("b.zip", words=False))
    assert words(deaf.turns.user) == ["one", "two"]
    assert deaf.turns[["response_ms", "stop_ms", "cut_off"]].isna().all(axis=None)
    assert mute.turns[["user", "agent"]].isna().all(axis=None)
    assert list(mute.transcript.speaker) == ["user", "agent", "user", "agent"]
    assert mute.turns.response_ms.equals(call.turns.response_ms)


def test_only_the_turn_that_another_calls_stall_touched_is_marked():
    call = barge_in().record(3.0, "stall", seconds=0.5, tool=None)
    call.record(7.0, "stall", seconds=0.5, tool="own_tool")
    assert list(call.recording().turns.stalled) == [True, False]


def test_tokens_add_up_over_a_tool_turn_and_are_priced_by_modality():
    called = {"parts": [{"functionCall": {"id": "1", "name": "look"}}]}
    result = {"parts": [{"functionResponse": {"id": "1", "name": "look", "response": {}}}]}
    call = Builder().typed(1, "a").event(2, content=called).complete(2, usage=usage(1000, 200, 0))
    call.event(3, content=result).reply(4, tone(1)).complete(5, usage=usage(1100, 200, 50))
    call = call.typed(6, "b").reply(7, tone(1)).complete(8).recording()
    paid, unknown = call.turns.to_dict("records")
    assert (paid["prompt_tokens"], paid["total_tokens"]) == (1100, 2150)
    assert (paid["text_in_tokens"], paid["audio_in_tokens"]) == (1700, 400)
    assert paid["cost_usd"] == pytest.approx((1700 * 0.75 + 400 * 3 + 50 * 12) / 1e6)
    assert pd.isna(unknown["prompt_tokens"]) and pd.isna(unknown["cost_usd"])
    cheaper = call.with_prices(text_in=0).turns.cost_usd[0]
    assert cheaper == pytest.approx((400 * 3 + 50 * 12) / 1e6)
    assert Comparison({"a": call.with_prices(text_in=0)}).table.cost_usd["a"] == cheaper
    with pytest.raises(LabError, match="audio_in"):
        call.with_prices(audio=1)


def test_a_model_without_listed_prices_has_no_cost():
    call = Builder(model="mine").typed(1, "a").complete(2, usage=usage(10, 5, 5)).recording()
    assert call.prices is None and pd.isna(call.turns.cost_usd[0])
    with pytest.raises(LabError, match="Give all"):
        call.with_prices(text_in=1)


def test_parallel_tools_count_their_time_once():
    call = Builder().typed(1, "a")
    for name, start_s, end_s in [("x", 2.0, 2.5), ("y", 2.0, 2.8)]:
        call.event(2, content={"parts": [{"functionCall": {"id": name, "name": name}}]})
        call.record(start_s, "tool", phase="start", id=name, name=name)
        call.record(end_s, "tool", phase="end", id=name, name=name)
    call = call.recording()
    assert (call.turns.tool_calls[0], call.turns.tool_ms[0]) == (2, 800)
    assert list(call.tools.duration_ms) == [500, 800]


def test_an_analysis_is_freed_without_the_collector():
    """A console makes several a second, each with the whole call's packets."""
    analysis = Builder().typed(1, "Hi").reply(2, tone(0.2), "Yes").complete(3).recording().analysis
    assert len(analysis.turns) == 1 and analysis.findings.empty
    gc.disable()
    try:
        alive = weakref.ref(analysis)
        del analysis
        assert alive() is None
    finally:
        gc.enable()
