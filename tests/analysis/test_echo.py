"""The agent's echo in an open microphone is not the user's speech."""

import numpy as np
import pytest
from calls import alarms, only
from traces import Builder

from livelab import samples
from livelab.media import read_audio, resample

QUESTION, AGENT, OTHER = (
    np.trim_zeros(read_audio(clip)) for clip in (samples.hello, samples.question, samples.weather)
)


def call(*sounds, interrupted_s=None):
    """A question at 1 s and a reply at 3.2 s, with these sounds added to the microphone."""
    room = np.random.default_rng(0).normal(0, 30, 9 * 16000)
    for start_s, pcm in [(1, QUESTION), *sounds]:
        room[round(start_s * 16000) :][: len(pcm)] += pcm
    built = Builder().mic(0, room.astype("<i2")).heard(2.9, "Hello")
    built.reply(3.2, resample(AGENT, 16000, 24000), "A reply")
    return built.complete(interrupted_s or 5.3, interrupted=bool(interrupted_s)).recording()


def echo_of(pcm):
    """What a room does: quieter, with a reflection."""
    return 0.2 * pcm + 0.08 * np.roll(pcm, 300)


@pytest.mark.parametrize("lag_s", [0.1, 0.75, 1.4])
def test_an_echo_that_interrupts_is_one_finding_and_no_cut_off(lag_s):
    heard = echo_of(AGENT[: round((lag_s + 0.5) * 16000)])
    result = call((3.2 + lag_s, heard), interrupted_s=3.7 + lag_s)
    assert f"{lag_s * 1000:.0f} ms late" in only(result, "echo").message
    assert list(result.turns.response_ms) == list(call().turns.response_ms)


def test_an_echo_that_the_server_ignores_is_harmless():
    result = call((3.95, echo_of(AGENT)))
    assert (alarms(result), result.analysis.user_speech) == ([], call().analysis.user_speech)


def test_speech_over_an_echo_is_kept():
    clean, echoed = (call((4.6, OTHER), *more) for more in ([], [(3.5, echo_of(AGENT))]))
    assert np.ravel(echoed.analysis.user_speech) == pytest.approx(
        np.ravel(clean.analysis.user_speech), abs=0.15
    )


def test_a_barge_in_is_no_echo():
    result = call((4.4, OTHER), interrupted_s=4.7)
    assert not result.analysis.echoes and "echo" not in set(result.findings.code)
