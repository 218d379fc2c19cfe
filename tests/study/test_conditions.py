"""Bad lines, through real ADK."""

import numpy as np
import pytest
from calls import agent, simulated, vad, would_open

import livelab as ll
from livelab import speech
from livelab.media import read_audio, resample
from livelab.media.line import ECHO_LAG_S

HELLO = ll.Script().play(ll.samples.hello)
LONG = {".": "This reply goes on for long enough to be interrupted."}


def under(script, config=None, replies=None, **values):
    with simulated(replies=replies) as lab:
        runs = lab.compare(script, {"only": config}, conditions=ll.conditions(**values))
    return [would_open(run) for run in runs.recordings]


def microphone(run):
    return np.frombuffer(run.trace.media("mic"), np.int16).astype(float)


def test_conditions_are_a_product_in_which_none_is_off():
    made = ll.conditions(snr_db=[None, 0], noise=[None, ll.samples.hello], loss=[0, None])
    assert list(made) == ["clean", "snr_db=0", "snr_db=0, noise=hello.wav"]


@pytest.mark.parametrize(
    ("values", "says"),
    [
        ({"loss": 5}, "from 0 to 1"),
        ({"snr_db": ["10"]}, "snr_db must be"),
        ({"snr_db": float("nan")}, "snr_db must be"),
        ({"echo_db": 20}, "from -100 to 0"),
        ({"phone": "yes"}, "True or False"),
        ({"delay_ms": []}, "no empty list"),
        ({"delay_ms": range(10**10)}, "1 to 1000"),
        ({"noise": ll.samples.hello}, "Give snr_db"),
        ({"noise": "cafe.wav", "snr_db": 10}, "no file 'cafe.wav'"),
    ],
)
def test_a_wrong_condition_is_refused(values, says):
    with pytest.raises(ll.LabError, match=says):
        ll.conditions(**values)


def test_conditions_that_could_change_nothing_are_refused():
    with pytest.raises(ll.LabError, match="no script plays audio"):
        under(ll.Script().type("Hi"), snr_db=10)


def test_noise_is_set_against_the_speech_and_does_not_move_it():
    clean, noisy = under(HELLO, snr_db=[None, 0])
    assert noisy.analysis.user_speech == clean.analysis.user_speech != []
    pcm, ((start_s, _), *_, (_, end_s)) = (
        read_audio(ll.samples.hello),
        clean.analysis.user_speech * 2,
    )
    assert speech.speech_spans(clean.audio("user")[0])[-1][1] == pytest.approx(end_s, abs=0.02)
    spoken = clean.audio("user")[0][round(start_s * 16000) : round(end_s * 16000)]
    added = microphone(noisy)[: len(pcm)] - pcm
    assert 20 * np.log10(spoken.std() / added.std()) == pytest.approx(0, abs=1)


def test_a_clip_meets_the_same_noise_in_every_variant_whenever_it_comes():
    script, silences = HELLO.wait_for_reply().play(ll.samples.hello), [300, 1000]
    with simulated() as lab:
        lines = ll.conditions(snr_db=10, loss=0.1)
        runs = lab.compare(script, ll.vary(silence_duration_ms=silences), conditions=lines)
    starts = [run.trace.of("clip")[1].data["offset"] for run in runs.recordings]
    heard = {
        run.trace.media("mic", at, 32000) for run, at in zip(runs.recordings, starts, strict=True)
    }
    assert (len(set(starts)), len(heard)) == (2, 1)


@pytest.mark.parametrize("config", [None, vad(disabled=True)], ids=["automatic", "manual"])
def test_delay_adds_to_the_wait_and_loses_no_speech(config):
    clean, late = under(HELLO, config, delay_ms=[None, 640])
    assert (late.turns.response_ms - clean.turns.response_ms).tolist() == pytest.approx(
        [640], abs=41
    )
    assert late.turns.user.tolist() == clean.turns.user.tolist()
    assert late.findings.empty


def test_echo_is_what_was_really_played_and_stops_with_it():
    script = HELLO.wait_for_speech(then=0.5).type("Stop").wait_for_reply()
    (run,) = under(
        script, vad(start_of_speech_sensitivity="START_SENSITIVITY_LOW"), LONG, echo_db=-20
    )
    assert run.counters.query("hop == 'discarded'")["bytes"].sum() > 0
    heard, lag = run.audio("user")[0], round(ECHO_LAG_S * 16000)
    played = np.pad(resample(run.audio("agent")[0], 24000, 16000), (lag, 0))[: len(heard)]
    after = round(run.analysis.user_speech[-1][1] * 16000) + 16000
    heard, expected = heard[after:], played[after:] / 10
    assert (heard - expected).std() < expected.std() / 10


def test_an_agent_that_answers_its_own_echo_is_given_up_on_and_was_falsely_interrupted():
    with ll.Lab(agent(), backend=ll.Simulator(speech=False, replies=LONG)) as lab:
        runs = lab.compare(HELLO, {"only": None}, conditions=ll.conditions(echo_db=[None, -10]))
    clean, echo = runs.sessions.to_dict("records")
    assert (clean["false_interruptions"], echo["interruptions"], echo["cut_offs"]) == (0, 0, 0)
    assert echo["false_interruptions"] >= 1 and runs.recordings[1].duration_s < 30
    assert "echo" in set(runs.recordings[1].findings.code)


def test_a_short_sound_is_a_false_interruption_unless_its_text_says_otherwise():
    pcm = read_audio(ll.samples.interruption)
    start = round(speech.speech_spans(pcm)[0][0] * 16000)
    short, waiting = np.pad(pcm[start : start + 6400], 3200), HELLO.wait_for_speech(then=0.5)
    scripts = {
        "sentence": waiting.play(pcm, 16000),
        "short": waiting.play(short, 16000),
        "mm-hm": waiting.play(short, 16000, text="Mm-hm."),
        "wait": waiting.play(short, 16000, text="Wait!"),
        "typed": waiting.type("Stop"),
    }
    with simulated(replies=LONG) as lab:
        runs = lab.compare(scripts, {"only": None}).sessions
    assert runs.false_interruptions.tolist() == [0, 1, 1, 0, 0]
    assert runs.interruptions.tolist() == [1, 0, 0, 1, 1]
    assert runs.wer.isna().all()  # a simulator that hums has not misheard anything


@pytest.mark.skipif(not speech.voice_installed(), reason="needs the voice extra")
def test_the_word_error_rate_counts_words_and_not_their_case_or_punctuation():
    texts = {"true": "HELLO -- can you hear me", "one off": "Hello, can you see me?", "none": None}
    scripts = {name: ll.Script().play(ll.samples.hello, text=text) for name, text in texts.items()}
    with ll.Lab(agent(), backend=ll.Simulator(replies={".": "Yes."})) as lab:
        runs = lab.compare(scripts, {"only": None})
    assert runs.sessions.wer.fillna(-1).tolist() == [0, 0.2, -1]
    bare = ll.load(runs.save("bare.zip", words=False))
    assert bare.sessions.wer.isna().all() and "see me" not in repr(bare.recordings[1].trace.records)
