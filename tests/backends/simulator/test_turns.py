"""Turn-taking, pacing and tokens, on the core alone."""

from concurrent.futures import Future

import numpy as np
import pytest
from backends.simulator.driver import (
    HELLO,
    HESITANT,
    LIVE_25,
    LIVE_31,
    LIVE_38,
    MODELS,
    TRANSCRIPTS,
    VERTEX_25,
    Client,
    blob,
    vad,
)

from livelab import service
from livelab.media import resample
from livelab.speech import hum

REPLY = ["reply", "generationComplete", "turnComplete"]
LONG = {"story": "Once upon a time there was a very long story. " * 5}


@pytest.mark.parametrize("model", MODELS)
def test_a_reply_is_paced_and_completes_when_it_would_have_been_played(model):
    profile = service.profile_for(model)
    client = Client(model, replies={"hi": "Good morning to you. How are you today?"}).type("hi")
    assert client.order == REPLY
    assert client.said == "Good morning to you. How are you today?"
    assert b"".join(client.chunks) == hum(client.said).tobytes()
    assert [len(c) for c in client.chunks[:2]] == [profile.first_chunk_bytes, profile.chunk_bytes]
    length_s, first_s = len(b"".join(client.chunks)) / 48000, client.times("audio")[0]
    assert first_s == pytest.approx(0.2 + profile.typed_delay_s, abs=0.01)
    assert client.times("audio")[-1] - first_s == pytest.approx(length_s / profile.pace, abs=0.1)
    assert client.times("turnComplete") == [pytest.approx(first_s + length_s)]


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(("silence_ms", "turns"), [(300, 3), (None, 2), (1500, 1)])
def test_the_silence_setting_decides_the_turns_and_each_one_shows(model, silence_ms, turns):
    client = Client(model, TRANSCRIPTS | vad(silence_duration_ms=silence_ms)).play(HESITANT).wait()
    assert client.order.count("inputTranscription") == turns
    assert len(client.times("turnComplete")) == turns
    assert len(client.times("interrupted")) == turns - 1


def test_silence_is_counted_in_audio_time_and_stream_end_closes_the_turn():
    client = Client().play(HELLO, silence_s=0).wait(60)
    assert client.order == ["ACTIVITY_START"]
    client.realtime(audio_stream_end=True).wait()
    assert client.order == ["ACTIVITY_START", "inputTranscription", "ACTIVITY_END", *REPLY]


def test_low_sensitivities_start_and_end_later():
    usual = Client().play(HELLO)
    start = Client(setup=vad(start_of_speech_sensitivity="START_SENSITIVITY_LOW")).play(HELLO)
    end = Client(setup=vad(end_of_speech_sensitivity="END_SENSITIVITY_LOW")).play(HELLO)
    assert start.times("ACTIVITY_START")[0] > usual.times("ACTIVITY_START")[0]
    assert end.times("ACTIVITY_END")[0] > usual.times("ACTIVITY_END")[0]


def heard_audio(setup, pcm):
    """Plays to a simulator whose hearing never ends; gives it and what it was asked to hear."""
    jobs = []
    client = Client(setup=setup, speech=True, offload=lambda job: jobs.append(job) or Future())
    return client.play(pcm), [job.args[0] for job in jobs]


def test_prefix_padding_is_how_much_is_heard_from_before_the_detection():
    pcm = np.concatenate([np.zeros(16000, np.int16), HELLO])
    lengths = [len(heard_audio(vad(prefix_padding_ms=ms), pcm)[1][0]) for ms in (0, 640)]
    assert lengths[1] - lengths[0] == 0.64 * 16000


def test_variants_hear_the_same_phrases_and_start_before_the_turn_ends():
    _, short = heard_audio(vad(silence_duration_ms=300), HESITANT)
    client, long = heard_audio(vad(silence_duration_ms=60_000), HESITANT)
    assert client.order == ["ACTIVITY_START"]
    assert len(long) == 3
    assert short[0].tobytes() == long[0].tobytes()
    assert short[-1].tobytes() in long[-1].tobytes()


def test_other_rates_are_resampled():
    client = Client().play(resample(HESITANT, 16000, 48000), rate=48000)
    assert len(client.heard) == 2


def test_speech_interrupts_unless_that_is_turned_off():
    client = Client(replies=LONG).type("story", 1).play(HELLO).wait()
    assert client.order[-7:] == [
        *("interrupted", "turnComplete", "inputTranscription", "ACTIVITY_END", *REPLY)
    ]
    assert client.times("interrupted")[0] - client.times("ACTIVITY_START")[0] == pytest.approx(0.04)
    assert len(client.times("generationComplete")) == 1
    patient = {"realtimeInputConfig": {"activityHandling": "NO_INTERRUPTION"}}
    client = Client(setup=patient, replies=LONG).type("story", 1).play(HELLO).wait(30)
    assert "interrupted" not in client.order
    assert client.said.startswith(LONG["story"].strip() + "You said: [")


@pytest.mark.parametrize(("model", "cut"), [(LIVE_38, 1), (LIVE_31, 1), (LIVE_25, 0)])
def test_text_in_the_middle_of_a_reply(model, cut):
    client = Client(model, replies=LONG).type("story", 2).type("stop", 30)
    assert len(client.times("interrupted")) == cut
    assert client.said.endswith("You said: stop")


def test_manual_activity():
    client = Client(setup=vad(disabled=True)).play(HELLO).realtime(activity_end={}).wait()
    assert client.order == []
    client.realtime(activity_start={}).play(HESITANT).realtime(activity_start={}).wait()
    assert client.order == []
    assert client.realtime(activity_end={}).wait().order == ["inputTranscription", *REPLY]
    assert client.realtime(activity_start={}).realtime(activity_end={}).close[1] == "precondition"
    assert Client().realtime(activity_start={}).close == (1007, "activity_signal")


@pytest.mark.parametrize(("model", "unasked"), [(LIVE_38, True), (LIVE_25, False)])
def test_transcripts_and_handles_that_were_not_asked_for(model, unasked):
    client = Client(model, {}).play(HELLO).wait()
    assert client.chunks
    assert bool(client.heard) == bool(client.said) == unasked
    assert bool(client.values("sessionResumptionUpdate")) == unasked


def test_an_explicit_vad_signal_on_vertex_gives_voice_activity():
    assert "ACTIVITY_END" in Client(VERTEX_25, {"explicitVadSignal": True}).play(HELLO).order
    assert "ACTIVITY_END" not in Client(VERTEX_25, {}).play(HELLO).order


def test_the_whole_context_is_billed_again_each_turn():
    client = Client(VERTEX_25).play(HELLO).wait().play(HELLO).wait()
    first, second = client.prompt_tokens("AUDIO")
    reply = client.values("usageMetadata")[0]["candidatesTokensDetails"]
    reply_tokens = next(d["tokenCount"] for d in reply if d["modality"] == "AUDIO")
    assert first == pytest.approx(1.2 * 25, abs=4)
    assert reply_tokens == pytest.approx(len(hum("You said: [1.2 s of speech]")) / 960, abs=1)
    assert second == pytest.approx(2 * first + reply_tokens, abs=2)


@pytest.mark.parametrize(
    ("model", "coverage", "frames", "audio_s"),
    [
        (LIVE_31, None, 3, 1.2),
        (LIVE_25, None, 2, 1.2),
        (LIVE_31, "TURN_INCLUDES_ONLY_ACTIVITY", 2, 1.2),
        (LIVE_25, "TURN_INCLUDES_AUDIO_ACTIVITY_AND_ALL_VIDEO", 3, 1.2),
        (LIVE_25, "TURN_INCLUDES_ALL_INPUT", 3, 12.2),
    ],
)
def test_turn_coverage(model, coverage, frames, audio_s):
    client = Client(model, {"realtimeInputConfig": {"turnCoverage": coverage}})
    client.show().play(HELLO[:0], 10).show().play(HELLO, 0).show().play(HELLO[:0]).wait()
    assert client.prompt_tokens("IMAGE") == [258 * frames]
    assert client.prompt_tokens("AUDIO") == [pytest.approx(25 * audio_s, abs=10)]


def test_generation_settings():
    config = {"mediaResolution": "MEDIA_RESOLUTION_LOW", "maxOutputTokens": 50}
    client = Client(setup={"generationConfig": config}, replies=LONG).show().wait(2).type("story")
    assert client.prompt_tokens("IMAGE") == [64]
    assert len(b"".join(client.chunks)) / 48000 == pytest.approx(2, abs=0.2)
    assert client.order == REPLY


def test_a_voice_changes_the_sound():
    voice = {"speechConfig": {"voice_config": {"prebuilt_voice_config": {"voice_name": "kore"}}}}
    assert Client(setup={"generationConfig": voice}).type("a").chunks != Client().type("a").chunks


def test_a_half_cascade_model_answers_in_text():
    text = {"generationConfig": {"responseModalities": ["TEXT"]}}
    client = Client("gemini-live-2.5-flash", text).type("hi")
    assert "".join(t["parts"][0]["text"] for t in client.values("modelTurn")) == "You said: hi"


def test_compression_cuts_the_oldest_turns_and_keeps_the_instruction():
    setup = {
        "systemInstruction": {"parts": [{"text": "word" * 100}]},
        "contextWindowCompression": {
            "trigger_tokens": 900,
            "sliding_window": {"target_tokens": 500},
        },
    }
    client = Client(LIVE_31, setup)
    for number in range(30):
        client.type(f"Number {number}")
    totals = [usage["promptTokenCount"] for usage in client.values("usageMetadata")]
    assert 800 < max(totals) <= 900
    assert 400 < min(totals[totals.index(max(totals)) :]) <= 510
    assert min(client.prompt_tokens("TEXT")) > 100 + 128
    assert not client.type("What did I say?").said.endswith("Number 0")


def history(*texts, complete=True):
    turns = [
        {"role": ("user", "model")[i % 2], "parts": [{"text": t}]} for i, t in enumerate(texts)
    ]
    return {"client_content": {"turns": turns, "turnComplete": complete}}


def test_initial_history_is_remembered_and_not_answered():
    client = Client(setup={"historyConfig": {"initialHistoryInClientContent": True}})
    assert client.send(history("I am Ada", "Hello", "Bye")).wait().order == []
    assert client.type("What did I say?").said == "You first said: I am Ada"
    assert Client().send(history("I am Ada", "Hello", "Bye")).wait().said == "You said: Bye"


def test_a_context_update_replaces_the_instruction_and_the_tools():
    client = Client(call_tools=True)
    update = {
        "systemInstruction": {"parts": [{"text": "word" * 1000}]},
        "tools": {"tools": [{"functionDeclarations": [{"name": "ring"}]}]},
    }
    client.send({"contextUpdate": update}).type("ring")
    assert [call["name"] for call in client.calls] == ["ring"]
    assert client.prompt_tokens("TEXT")[0] > 1310


def test_media_chunks_are_for_older_models_only():
    chunks = [blob(HELLO.tobytes() + bytes(64000), "audio/pcm;rate=16000")]
    assert Client(LIVE_25).realtime(media_chunks=chunks).wait().chunks
    assert Client(LIVE_38).realtime(media_chunks=chunks).close == (1007, "media_chunks")
