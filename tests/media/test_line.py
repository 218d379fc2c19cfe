"""Each fault of a line, measured against its definition."""

import numpy as np
import pytest

from livelab.media.line import Condition, Line

RATE = 16000


def carried(pcm, speech_rms=1000, seed=0, **condition):
    line, data = Line(Condition(**condition), speech_rms, seed, None), pcm.astype("<i2").tobytes()
    packets = [line.carry(data[at : at + 1280]) for at in range(0, len(data), 1280)]
    return np.frombuffer(b"".join(packets), np.int16).astype(float)


def tone(hz, seconds=1, level=8000):
    return level * np.sin(2 * np.pi * hz * np.arange(seconds * RATE) / RATE)


def db(signal, reference):
    return 20 * np.log10((signal.std() + 1e-9) / reference.std())


@pytest.mark.parametrize("snr_db", [0, 10, 30])
@pytest.mark.parametrize("noise", [None, tone(700, level=50).astype(np.int16)])
def test_noise_lies_so_far_below_the_speech(snr_db, noise):
    speech = tone(300, 8, 2000).round()
    added = carried(speech, speech.std(), snr_db=snr_db, noise=noise) - speech
    assert db(speech, added) == pytest.approx(snr_db, abs=0.2)
    if noise is not None:
        assert np.abs(np.fft.rfft(added)).argmax() / 8 == 700


@pytest.mark.parametrize("hz", [100, 400, 1000, 3200, 4500, 7000])
def test_the_phone_passes_only_its_band(hz):
    gain_db = db(carried(tone(hz), phone=True)[1000:], tone(hz))
    assert abs(gain_db) < 0.5 if 300 < hz < 3400 else gain_db < -40


@pytest.mark.parametrize("level", [2000, 20000])
def test_the_phone_has_mu_laws_noise_at_any_level(level):
    power = np.abs(np.fft.rfft(carried(tone(1013, 2, level), phone=True)[RATE:])) ** 2
    assert 33 < 10 * np.log10(power[1013] / (power.sum() - power[1013])) < 41


def test_delay_moves_every_sample_by_just_that_much():
    speech = tone(440).round()
    assert carried(speech, delay_ms=130).tolist() == [0] * 2080 + speech[:-2080].tolist()


def test_loss_silences_that_share_of_whole_packets():
    packets = carried(np.full(RATE * 200, 1000), loss=0.1).reshape(-1, 640)
    assert set(packets.mean(axis=1)) == {0, 1000}
    assert np.mean(packets[:, 0] == 0) == pytest.approx(0.1, abs=0.015)


def test_the_seed_alone_decides_the_noise_and_the_loss():
    first, again, other = (carried(tone(440), seed=s, snr_db=10, loss=0.3) for s in (1, 1, 2))
    assert np.array_equal(first, again) and not np.array_equal(first, other)
