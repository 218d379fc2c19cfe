import numpy as np
import pytest
from calls import (
    BLOCKING,
    OLD,
    TYPED,
    agent,
    alarms,
    codes,
    only,
    paced,
    run,
    so_far,
    vad,
)
from google.adk.agents import LiveRequest, RunConfig

import livelab as ll
from livelab.media import read_audio
from livelab.speech import speech_spans

HELLO = ll.Script().play(ll.samples.hello)
START, END = LiveRequest(activity_start={}), LiveRequest(activity_end={})
LONG = {"Hi": "word " * 15}


def spoken(script=None, silence_s=0.0):
    """A raw client, which sends no silence or signal of its own."""
    pcm = read_audio(ll.samples.hello)
    pcm = np.pad(pcm[: int(speech_spans(pcm)[-1][1] * 16000)], (0, int(silence_s * 16000)))
    return paced(pcm.tobytes(), "audio/pcm;rate=16000", 32000, script)


@pytest.mark.parametrize("model", ["gemini-3.8-live", BLOCKING, OLD])
def test_cut_off_and_its_fix(model):
    script = ll.Script().play(ll.samples.hesitant)
    finding = only(run(script, None, agent(model)), "cut-off")
    assert "silence_duration_ms is 800 by default" in finding.message
    assert int(finding.message.split(" ms pause")[0].split()[-1]) == pytest.approx(1000, abs=80)
    (fixed,) = eval(finding.fix.split(": ")[1].rstrip(".")).values()
    assert alarms(run(script, fixed, agent(model))) == []


def test_cut_off_between_words():
    pcm = read_audio(ll.samples.question)
    start, end = (int(t_s * 16000) for t_s in speech_spans(pcm)[0])
    stumble = np.concatenate([pcm[: end - 1600], np.zeros(2400, np.int16), pcm[start + 1600 :]])
    findings = run(ll.Script().play(stumble, 16000), vad(silence_duration_ms=30)).findings
    assert findings.t_s.notna().all() and not findings.message.str.contains("nan ").any()
    assert findings.message[findings.code == "cut-off"].str.contains("gap between words").any()


def test_unanswered_speech_when_the_audio_just_stops():
    finding = only(run(spoken().pause(8)), "unanswered-speech")
    assert "just stopped" in finding.message and "send_audio_stream_end" in finding.fix
    assert alarms(run(spoken().send(LiveRequest(audio_stream_end=True)).pause(8))) == []
    assert alarms(run(spoken(silence_s=1.2).pause(8))) == []
    assert alarms(run(spoken().type("Forget that").pause(8))) == []


def test_unanswered_speech_that_the_model_passed_over():
    result = run(HELLO.pause(14).play(ll.samples.question), faults=[ll.Fault("no_reply", nth=1)])
    finding = only(result, "unanswered-speech")
    assert finding.t_s == pytest.approx(result.analysis.user_speech[0][0])
    assert alarms(so_far(result, 5)) == []
    assert "unanswered-speech" in codes(so_far(result, 6))


def test_no_reply_to_a_typed_turn():
    result = run(TYPED, faults=[ll.Fault("no_reply")])
    message = only(result, "no-reply").message
    assert "got no reply" in message and "Last sent: text" in message and "received" in message
    assert "got no reply" in only(run(TYPED, replies={"Hi": ""}), "no-reply").message
    assert alarms(run(TYPED.type("No, wait").pause(12))) == []


def test_no_reply_when_a_turn_never_completes():
    result = run(TYPED, faults=[ll.Fault("no_turn_complete")])
    assert "turn_complete" in only(result, "no-reply").message
    long = run(TYPED, replies={"Hi": "word " * 50})
    assert alarms(long) == alarms(so_far(long, long.trace.duration_s - 1)) == []


@pytest.mark.parametrize(
    "script, missing",
    [
        (spoken(), "no activity_start or activity_end"),
        (spoken(ll.Script().send(START)), "has no activity_end"),
    ],
)
def test_activity_signals_missing(script, missing):
    result = run(script.pause(8), vad(disabled=True))
    assert missing in only(result, "activity-signals-missing").message
    assert alarms(so_far(result, 2)) == []


def test_activity_signals_present():
    assert alarms(run(spoken(ll.Script().send(START)).send(END).pause(8), vad(disabled=True))) == []


def test_played_after_interrupt():
    def barge_in(script):
        return script.type("Hi").wait_for_speech(then=1).play(ll.samples.interruption)

    result = run(barge_in(ll.Script().ignore_interruptions()), replies=LONG)
    stale_ms = int(only(result, "played-after-interrupt").message.split()[3])
    first = result.turns.iloc[0]
    assert stale_ms == pytest.approx(1000 * (first.silent_s - first.interrupted_s), abs=200)
    assert alarms(run(barge_in(ll.Script()), replies=LONG)) == []


def test_reply_without_audio():
    result = run(TYPED.wait_for_reply().type("More"), faults=[ll.Fault("no_audio", nth=2)])
    assert only(result, "reply-without-audio").t_s == pytest.approx(result.turns.reply_s[1])


def test_transcripts_missing():
    faults = [ll.Fault("no_transcripts")]
    findings = run(HELLO, faults=faults).findings
    assert list(findings.code) == ["transcripts-missing"] * 2
    assert "event.input_transcription.text" in findings.fix[0]
    off = RunConfig(input_audio_transcription=None, output_audio_transcription=None)
    assert alarms(run(HELLO, off, faults=faults)) == []
