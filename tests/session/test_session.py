"""What Sessions and Scripts send."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from calls import TYPED, picture, vad
from google.adk.events import Event

import livelab as ll
from livelab import media, speech

HELLO = media.read_audio(ll.samples.hello)


def count(recording, stream, hop):
    return recording.counters.set_index(["stream", "hop"])["count"][stream, hop]


def test_a_clip_is_answered_and_events_are_adks_own(sim_lab):
    with sim_lab(replies={"": "Yes."}).open() as session:
        session.wait_for_reply(timeout=0)
        session.send_audio(ll.samples.hello)
        session.wait_for_reply()
        session.wait_for_reply(timeout=0)
        assert session.recording.turns.agent.tolist() == ["Yes."]
    events = list(session.events())
    assert {type(event) for event in events} == {Event}
    assert len(events) == len(session.recording.events)
    assert session.recording.trace.media("mic").startswith(HELLO.tobytes())


def test_a_wait_that_runs_out_leaves_the_session_alive(sim_lab):
    with sim_lab(faults=ll.Fault("no_reply", nth=1), replies={"": "Yes."}).open() as session:
        session.send_text("One")
        with pytest.raises(TimeoutError, match=r"0\.1 s"):
            session.wait_for_reply(timeout=0.1)
        session.send_text("Two")
        session.wait_for_reply()
    assert session.recording.transcript.text.tolist()[-1] == "Yes."


def test_sends_from_many_threads_all_arrive(sim_lab):
    with sim_lab(replies={"": ""}).open() as session, ThreadPoolExecutor(4) as threads:
        list(threads.map(session.send_text, map(str, range(20))))
        session.wait_for_reply()
    assert count(session.recording, "text", "sent") == 20


@pytest.mark.parametrize(
    ("method", "argument", "cause"),
    [
        ("send_text", b"Hi", "must be a string"),
        ("send_text", " ", "words in it"),
        ("send_audio", "missing.wav", "missing.wav"),
        ("send_audio", np.zeros(100, np.int16), "rate"),
        ("send_image", b"not a picture", "13 bytes"),
    ],
)
def test_bad_input_raises_at_the_call(sim_lab, method, argument, cause):
    lab = sim_lab()
    with lab.open() as session:
        with pytest.raises(ll.LabError, match=cause):
            getattr(session, method)(argument)
        assert lab.sessions == [session]


def test_video_is_capped_at_a_frame_a_second_and_the_excess_counted(sim_lab):
    recording = sim_lab().run(
        ll.Script().camera(picture(), fps=4).pause(19.9).camera(None).pause(3)
    )
    hops = [count(recording, "camera", hop) for hop in ("captured", "dropped", "sent")]
    assert hops == [80, 59, 21]
    assert recording.frames.t_s.max() < 20


def test_a_script_is_immutable():
    start = ll.Script().type("One")
    assert (len(start.type("Two").steps), len(start.steps)) == (2, 1)


def test_clips_go_whole_at_speaking_pace_with_silence_between(sim_lab):
    script = ll.Script().play(HELLO, 16000).pause(2).play(HELLO, 16000)
    trace = sim_lab().run(script).trace
    packets, sent = trace.packets("mic", "sent"), trace.media("mic")
    assert set(packets["bytes"]) == {1280}
    np.testing.assert_allclose(np.diff(packets["t_s"]), 0.04, atol=1e-5)
    before, between, after = sent.split(HELLO.tobytes())
    assert not any(before + between + after)
    assert len(between) / 32000 == pytest.approx(2, abs=0.04)


def test_under_manual_vad_each_clip_is_bracketed(sim_lab):
    script = ll.Script().play(ll.samples.hesitant).wait_for_reply().play(ll.samples.hello)
    recording = sim_lab().run(script, vad(disabled=True))
    kinds = recording.wire.query("direction == 'sent'").kind
    signals = [kind for kind in kinds if kind.startswith("activity")]
    assert len(signals) == 4
    assert signals[0] == signals[2] != signals[1] == signals[3]
    assert len(recording.turns) == 2


@pytest.mark.skipif(not speech.voice_installed(), reason="needs the voice extra")
def test_what_a_script_says_is_heard(make_lab):
    recording = make_lab(backend=ll.Simulator(speech=True)).run(ll.Script().say("Good morning."))
    assert "good morning" in recording.turns.user[0].lower()


def test_a_script_ends_though_no_reply_comes(sim_lab):
    recording = sim_lab(faults=ll.Fault("no_reply")).run(TYPED.wait_for_speech().wait_for_reply())
    assert 15 <= recording.duration_s < 60


def test_a_replay_sends_the_same_audio_frames_and_text(sim_lab):
    lab = sim_lab()
    script = ll.Script().show(picture()).play(ll.samples.hesitant).wait_for_reply().type("Thanks")
    take = lab.run(script)
    again = lab.run(ll.Script().replay(ll.load(take.save("take.zip"))))
    assert again.turns.user.tolist() == take.turns.user.tolist()
    assert again.frame(0) == take.frame(0)
    assert again.trace.media("mic").strip(b"\0") == take.trace.media("mic").strip(b"\0")
    assert len(lab.run(ll.Script().replay(take), vad(disabled=True)).turns) > 1


def test_a_replay_of_typing_keeps_its_rhythm(sim_lab):
    take = sim_lab().run(TYPED.pause(7).type("More"))
    again = sim_lab().run(ll.Script().replay(take))
    assert np.diff(again.turns.t_s).tolist() == pytest.approx([7], abs=0.01)


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        (lambda script: script.pause(-1), "-1"),
        (lambda script: script.pause(float("nan")), "nan"),
        (lambda script: script.camera(picture(), fps=0), "fps"),
        (lambda script: script.replay(None), "NoneType"),
        (lambda script: script.type(""), "words"),
    ],
)
def test_a_bad_step_is_refused_as_it_is_written(step, cause):
    with pytest.raises(ll.LabError, match=cause):
        step(ll.Script())


def test_unread_events_are_bounded_and_their_loss_is_told(sim_lab):
    lab = sim_lab(replies={"": "word " * 300})
    lab.run(TYPED)
    [session] = lab._sessions
    with pytest.warns(UserWarning, match="lay unread too long"):
        kept = list(session.events())
    assert any(event.turn_complete for event in kept)
    assert len(kept) < len(session.recording.events)


DARK, LIGHT = (np.full((48, 64, 3), level, np.uint8) for level in (50, 200))


@pytest.mark.parametrize(
    "script",
    [
        ll.Script().camera(LIGHT),
        ll.Script().camera(DARK).pause(3.9).camera(LIGHT),
        *(ll.Script().camera(DARK).pause(seconds).show(LIGHT) for seconds in (2, 2.5, 4.3)),
    ],
)
def test_a_question_is_asked_of_the_picture_before_it(sim_lab, script):
    seen = []
    lab = sim_lab(replies=lambda words, frame: seen.append(frame) or "A picture")
    recording = lab.run(script.type("What is this?").pause(3))
    assert seen == [media.read_image(LIGHT)]
    assert not len(recording.trace.packets("camera", "dropped"))
    assert recording.frames.t_s.iloc[-1] > recording.turns.t_s[0] + 1, "the camera goes on"


def test_what_still_waited_behind_a_clip_counts_as_dropped(sim_lab):
    with sim_lab().open() as session:
        session.send_audio(np.zeros(16000 * 600, np.int16), rate=16000)
        session.send_text("Too late")
    counters = session.recording.counters.set_index(["stream", "hop"])["bytes"]
    assert counters["text"].to_dict() == {"captured": 8, "dropped": 8, "queued": 0, "sent": 0}
