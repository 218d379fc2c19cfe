import tracemalloc
import wave

import numpy as np
import pytest
from traces import Builder, tone
from wavs import wav_bytes

from livelab import LabError, load
from livelab.media import resample


def ramp(seconds):
    """No two samples near each other are equal, and none is 0, so any slip shows."""
    return (np.arange(round(seconds * 16000)) % 30011 + 1).astype("<i2")


def sounding(pcm, rate):
    edges = np.flatnonzero(np.diff(pcm != 0, prepend=False, append=False)) / rate
    return edges.tolist()


@pytest.mark.parametrize("jitter_s", [0.0, 0.02, 0.1, 0.2])
def test_jitter_leaves_the_users_audio_whole(jitter_s):
    spoken, late = ramp(20), np.random.default_rng(1).uniform(0, jitter_s, 500)
    pcm, rate = Builder().mic(1.0, spoken, late=lambda i: late[i]).recording().audio("user")
    assert np.array_equal(np.trim_zeros(pcm), spoken)
    assert sounding(pcm, rate)[0] == pytest.approx(1.0, abs=0.05)


def test_packets_held_up_and_then_delivered_together_leave_no_gap():
    held = Builder().mic(0.0, ramp(10), late=lambda index: 1.5 * (index == 100))
    assert np.array_equal(np.trim_zeros(held.recording().audio("user")[0]), ramp(10))


@pytest.mark.parametrize("gap_s", [0.04, 0.3, 5.0])
def test_a_gap_is_kept(gap_s):
    call = Builder().mic(0.5, ramp(4)).mic(4.5 + gap_s, ramp(4)).recording()
    assert sounding(*call.audio("user")) == pytest.approx([0.5, 4.5, 4.5 + gap_s, 8.5 + gap_s])


@pytest.mark.parametrize("packet_s", [0.04, 3.0])
def test_a_burst_starts_when_it_was_sent_and_moves_nothing_before_it(packet_s):
    call = Builder().mic(0.0, ramp(1))
    for piece in np.split(ramp(3), round(3 / packet_s)):
        call.media(10.0, "mic", ["queued"], piece.tobytes(), 16000)
    assert sounding(*call.recording().audio("user")) == pytest.approx([0, 1, 10, 13])


def test_audio_at_another_declared_rate_keeps_its_length_and_pitch():
    call = Builder().mic(0, tone(2, 48000, 440), 48000).mic(2, tone(2, 8000, 440), 8000)
    pcm, rate = call.recording().audio("user")
    assert (len(pcm), rate) == (4 * 16000, 16000)
    for half in np.split(pcm, 2):
        assert np.abs(np.fft.rfft(half)).argmax() / 2 == 440


def test_without_reports_the_agent_plays_at_its_pace_and_stops_when_interrupted():
    voice = np.full(4 * 24000, 999, "<i2")
    call = Builder().reply(1.0, voice).complete(2.5, interrupted=True).reply(3.0, voice[:24000])
    assert sounding(*call.recording().audio("agent")) == pytest.approx([1, 2.5, 3, 4])


def test_with_reports_the_agent_is_what_was_played_when_it_was_played():
    first, second = ramp(3)[:48000], ramp(3)[5000:29000]
    call = Builder(speaker="reported").reply(1.0, first).complete(2.0, True).reply(3.0, second)
    offset = 0
    for t_s, hop, samples in [
        (1.200, "played", 7200),  # not the sizes of the chunks
        (1.507, "played", 16800),  # reported 7 ms off
        (2.200, "discarded", 24000),
        (3.300, "played", 12000),
        (4.000, "played", 12000),  # after 200 ms with nothing to play
    ]:
        call.packet(t_s, "speaker", hop, 2 * samples, offset=offset)
        offset += 2 * samples
    pcm, rate = call.recording().audio("agent")
    assert sounding(pcm, rate) == pytest.approx([1.2, 2.2, 3.3, 3.8, 4.0, 4.5])
    assert np.array_equal(pcm[pcm != 0], np.concatenate([first[:24000], second]))


def test_the_wav_has_the_user_left_and_the_agent_right():
    call = Builder().mic(0.0, tone(1, 16000)).reply(2.0, tone(1)).recording()
    with wave.open(str(call.to_wav("call.wav"))) as file:
        assert (file.getnchannels(), file.getframerate()) == (2, 24000)
        left, right = np.frombuffer(file.readframes(10**6), "<i2").reshape(-1, 2).T
    assert left[:24000].std() > 5000 and not left[25000:].any()
    assert np.array_equal(right, np.concatenate([np.zeros(48000), tone(1)]))


def test_missing_audio_is_refused_and_never_passed_off_as_silence():
    call = Builder().mic(0.0, ramp(1)).recording()
    with pytest.raises(LabError, match="'user' or 'agent'"):
        call.audio("model")
    with pytest.raises(LabError, match="media=False"):
        load(call.save("bare.zip", media=False)).audio("user")


def test_audio_that_would_fill_memory_is_refused():
    call = Builder().packet(1.0, "mic", "queued", 4_000_000_000, offset=0, rate=1000)
    with pytest.raises(LabError, match="the limit is"):
        call.recording().audio("user")


def test_frames_are_listed_and_read_back():
    call = Builder().media(1.0, "camera", ["queued"], b"one").media(2.0, "camera", ["queued"], b"2")
    call = call.recording()
    assert call.frames.to_dict("list") == {"t_s": [1.0, 2.0], "bytes": [3, 1]}
    assert [call.frame(0), call.frame(-1)] == [b"one", b"2"]
    with pytest.raises(LabError, match="has 2"):
        call.frame(2)


def test_the_wav_has_no_seams_between_its_blocks():
    spoken = tone(70, 16000, hz=217)
    call = Builder().mic(0.0, spoken, packet_s=1).recording()
    with wave.open(str(call.to_wav("call.wav"))) as file:
        left = np.frombuffer(file.readframes(10**7), "<i2")[::2]
    whole = resample(spoken, 16000, 24000)
    assert len(left) == len(whole)
    np.testing.assert_allclose(left[100:-100], whole[100:-100], atol=2)


def test_a_call_is_never_held_in_memory_whole():
    def peak_bytes(seconds):
        call = Builder().mic(0.0, np.zeros(seconds * 16000, "<i2"), packet_s=1).recording()
        tracemalloc.start()
        assert list(call.findings.code) == ["mic-silent"]
        call.plot()
        call.to_wav("call.wav")
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return peak

    peak_bytes(5)  # imports are not part of it
    assert peak_bytes(1200) < 1.5 * peak_bytes(100)


def test_faults_in_the_audio_are_found_beyond_its_first_block():
    floats = (tone(1, 16000, hz=217) / 32768).astype("<f4").view("<i2")
    header = np.frombuffer(wav_bytes(tone(1, 16000), 16000), "<i2")
    pcm = np.concatenate([np.zeros(60 * 16000, "<i2"), floats, header])
    findings = Builder().mic(0.0, pcm, packet_s=1).recording().findings
    assert findings[["code", "t_s"]].to_numpy().tolist() == [
        ["audio-format", 61],
        ["audio-format", 63],
    ]
