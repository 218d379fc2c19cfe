import io
import os
import struct
import wave

import av
import numpy as np
import pytest
from wavs import wav_bytes

from livelab import media, samples, speech
from livelab.errors import InputError

with wave.open(str(samples.hesitant)) as wav:
    CLEAN = np.frombuffer(wav.readframes(wav.getnframes()), np.int16)
EMPTY = np.zeros_like(CLEAN)


def encode(container, codec, rate, channels=(CLEAN,), **options):
    layout = {1: "mono", 2: "stereo", 6: "5.1"}[len(channels)]
    frame = av.AudioFrame.from_ndarray(np.stack(channels), format="s16p", layout=layout)
    frame.sample_rate, frame.pts = 16000, 0
    file = io.BytesIO()
    with av.open(file, "w", format=container, options=options) as output:
        stream = output.add_stream(codec, rate=rate, layout=layout)
        output.mux(stream.encode(frame) + stream.encode(None))
    return file.getvalue()


def assert_same_speech(pcm):
    assert (pcm.dtype, pcm.ndim) == (np.int16, 1)
    assert len(pcm) == pytest.approx(len(CLEAN), abs=1600)
    assert pcm.std() == pytest.approx(CLEAN.std(), rel=0.15)
    np.testing.assert_allclose(speech.speech_spans(pcm), speech.speech_spans(CLEAN), atol=0.05)


FILES = {
    "phone.M4A": ("ipod", "aac", 44100),
    "我的 录音.mp3": ("mp3", "libmp3lame", 48000, (CLEAN, CLEAN)),
    "lossless.flac": ("flac", "flac", 48000),
    "note.opus": ("ogg", "libopus", 48000),
    "telephone.wav": ("wav", "pcm_mulaw", 8000),
    "24 bit.WAV": ("wav", "pcm_s24le", 96000),
    "float.wav": ("wav", "pcm_f32le", 22050),
    "mac.aiff": ("aiff", "pcm_s16be", 44100),
    "left only.wav": ("wav", "pcm_s16le", 44100, (CLEAN, EMPTY)),
    "right only.m4a": ("ipod", "aac", 48000, (EMPTY, CLEAN)),
    "centre only.flac": ("flac", "flac", 16000, (EMPTY, EMPTY, CLEAN, EMPTY, EMPTY, EMPTY)),
    "misnamed.wav": ("mp3", "libmp3lame", 16000),
    "concat 100%d": ("wav", "pcm_s16le", 16000),
}


@pytest.mark.parametrize("name", FILES)
def test_a_file_gives_the_same_speech_as_a_clean_wav(name, tmp_path):
    (tmp_path / name).write_bytes(encode(*FILES[name]))
    assert_same_speech(media.read_audio(tmp_path / name))


def test_a_browsers_webm_has_no_duration_and_is_read_whole():
    webm = encode("webm", "libopus", 48000, live="1")
    with av.open(io.BytesIO(webm)) as container:
        assert container.duration is None
    assert_same_speech(media.read_audio(webm))


def test_a_title_that_is_not_utf_8_does_not_matter():
    wav, title = wav_bytes(CLEAN, 16000), "录音\0\0".encode("gbk")
    info = b"INFOINAM" + struct.pack("<I", len(title)) + title
    tagged = wav[:36] + b"LIST" + struct.pack("<I", len(info)) + info + wav[36:]
    np.testing.assert_array_equal(media.read_audio(tagged), CLEAN)


def test_a_clean_wav_is_read_exactly_from_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("USERPROFILE", str(tmp_path))
    (tmp_path / "a.wav").write_bytes(wav_bytes(CLEAN, 16000))
    np.testing.assert_array_equal(media.read_audio("~/a.wav"), CLEAN)


@pytest.mark.parametrize(
    "array",
    [
        CLEAN,
        CLEAN / 32768,
        (CLEAN / 32768).astype(np.float32)[:, None],
        CLEAN.astype(">i2"),
        CLEAN.astype(np.int64),
        CLEAN.astype(np.int32) << 16,
        np.stack([CLEAN, CLEAN]),
        np.stack([EMPTY, CLEAN / 32768], axis=1),
    ],
    ids=lambda array: f"{array.dtype}{array.shape}",
)
def test_an_array_gives_the_same_samples(array):
    np.testing.assert_array_equal(media.read_audio(array, 16000), CLEAN)


def test_eight_bit_samples_are_centred():
    unsigned = np.array([128, 0, 255], np.uint8)
    assert media.read_audio(unsigned, 16000).tolist() == [0, -32768, 32512]


def test_the_result_is_not_a_view_of_the_callers_array():
    buffer = CLEAN.copy()
    assert not np.shares_memory(media.read_audio(buffer, 16000), buffer)


def test_raw_pcm_needs_its_rate(tmp_path):
    raw = media.resample(CLEAN, 16000, 24000)
    (tmp_path / "a.PCM").write_bytes(raw.tobytes())
    for source in (raw, raw.tobytes(), tmp_path / "a.PCM"):
        assert_same_speech(media.read_audio(source, 24000))
        with pytest.raises(InputError, match="rate="):
            media.read_audio(source)


def test_a_files_own_rate_wins():
    assert_same_speech(media.read_audio(encode("wav", "pcm_s16le", 44100), rate=16000))


def test_resampling_keeps_pitch_and_length():
    tone = (8000 * np.sin(2 * np.pi * 440 * np.arange(144000) / 48000)).astype(np.int16)
    pcm = media.resample(tone, 48000, 16000)
    assert len(pcm) == 48000
    assert np.abs(np.fft.rfft(pcm)).argmax() == 3 * 440


def test_sides_of_opposite_phase_do_not_cancel():
    np.testing.assert_array_equal(media.read_audio(np.column_stack([CLEAN, -CLEAN]), 16000), CLEAN)


@pytest.mark.parametrize("container", ["aiff", "caf", "au", "w64"])
def test_a_files_own_rate_counts_even_if_one_is_given(container):
    file = io.BytesIO()
    with av.open(file, "w", container) as output:
        codec = "pcm_s16le" if container == "w64" else "pcm_s16be"
        stream = output.add_stream(codec, 48000, layout="mono")
        frame = av.AudioFrame.from_ndarray(np.ones((1, 48000), np.int16), "s16", "mono")
        frame.sample_rate = 48000
        output.mux([*stream.encode(frame), *stream.encode(None)])
    assert len(media.read_audio(file.getvalue(), rate=16000)) == 16000


@pytest.mark.parametrize(
    "content",
    [
        None,
        b"",
        b"not audio",
        wav_bytes(CLEAN[:0], 16000),
        encode("ipod", "aac", 16000)[:900],
    ],
    ids=["missing", "empty", "text", "header only", "cut short"],
)
def test_a_bad_file_is_named(content, tmp_path):
    if content is not None:
        (tmp_path / "take 2.m4a").write_bytes(content)
    with pytest.raises(InputError, match=r"take 2\.m4a"):
        media.read_audio(tmp_path / "take 2.m4a")


@pytest.mark.parametrize(
    ("source", "rate", "message"),
    [
        (CLEAN.astype(float), 16000, "from -1 to 1"),
        (np.array([0, np.nan]), 16000, "nan"),
        (np.array([0, 70000]), 16000, "70000"),
        (np.zeros((20, 20)), 16000, r"\(20, 20\)"),
        (CLEAN[:0], 16000, "no audio"),
        (CLEAN, 16, "is 16"),
        (CLEAN, "16000", "is '16000'"),
        (b"abc", 16000, "even number"),
        (None, 16000, "NoneType"),
        (".", None, "no file"),
        ("a\0b", None, "no file"),
        (np.broadcast_to(np.int16(0), 16000 * 4 * 3600), 16000, "3 hours"),
    ],
    ids=lambda value: value if isinstance(value, str) and value.isprintable() else "",
)
def test_bad_input_says_what_is_wrong(source, rate, message):
    with pytest.raises(InputError, match=message):
        media.read_audio(source, rate)


@pytest.mark.parametrize("live", ["0", "1"])
def test_the_limit_holds_whether_or_not_a_file_states_its_length(live, monkeypatch):
    monkeypatch.setattr(media.audio, "MAX_AUDIO_S", 2)
    with pytest.raises(InputError, match="longer than the limit"):
        media.read_audio(encode("webm", "libopus", 48000, live=live))


def test_a_playlist_does_not_open_the_file_that_it_names(tmp_path):
    (tmp_path / "private.wav").write_bytes(wav_bytes(CLEAN, 16000))
    playlist = tmp_path / "innocent.wav"
    playlist.write_text("ffconcat version 1.0\nfile private.wav\n")
    with av.open(str(playlist)) as unguarded:
        assert next(unguarded.decode(audio=0)).samples
    with pytest.raises(InputError, match="innocent"):
        media.read_audio(playlist)


@pytest.mark.parametrize("scheme", ["file:", "concat:"])
def test_a_url_is_not_opened(scheme):
    with pytest.raises(InputError, match="local file"):
        media.read_audio(f"{scheme}{samples.hello}")


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_refused_and_does_not_block(tmp_path):
    os.mkfifo(tmp_path / "pipe.wav")
    with pytest.raises(InputError, match=r"pipe\.wav"):
        media.read_audio(tmp_path / "pipe.wav")


@pytest.mark.parametrize(("codec", "start_s"), [("libopus", 0), ("pcm_u8", 0), ("flac", 20000)])
def test_time_that_a_recorder_left_out_is_silence(codec, start_s):
    file, second = io.BytesIO(), (8000 * np.sin(np.arange(16000) / 5)).astype(np.int16)
    with av.open(file, "w", format="matroska") as output:
        stream = output.add_stream(codec, rate=16000, layout="mono")
        frame = av.AudioFrame.from_ndarray(second[None], layout="mono")
        frame.sample_rate, packets = 16000, []
        for frame.pts in (0, 16000):
            packets += stream.encode(frame)
        for packet in packets + stream.encode(None):
            late_s = start_s + 6 * (packet.pts * packet.time_base >= 1)
            packet.pts = packet.dts = packet.pts + int(late_s / packet.time_base)
            output.mux(packet)
    pcm = media.read_audio(file.getvalue())
    assert len(pcm) / 16000 == pytest.approx(8, abs=0.05)
    assert not pcm[24000:104000].any() and pcm[-8000:].std() > 5000


def test_timestamps_that_run_late_and_catch_up_add_their_delay_once():
    file, tone = io.BytesIO(), (8000 * np.sin(np.arange(6 * 16000) / 5)).astype(np.int16)
    with av.open(file, "w", format="webm") as output:
        stream = output.add_stream("libopus", rate=16000, layout="mono")
        frame = av.AudioFrame.from_ndarray(tone[None], layout="mono")
        frame.sample_rate, frame.pts = 16000, 0
        for packet in stream.encode(frame) + stream.encode(None):
            second, within_s = divmod(float(packet.pts * packet.time_base), 1)
            late_s = max(0, 0.2 - 0.9 * within_s) * (0 < second < 6)
            packet.pts = packet.dts = packet.pts + int(late_s / packet.time_base)
            output.mux(packet)
    assert len(media.read_audio(file.getvalue())) / 16000 == pytest.approx(6.2, abs=0.05)


@pytest.mark.parametrize("filler", [bytes, np.random.default_rng(0).bytes], ids=["zeros", "noise"])
def test_an_mp3_that_is_damaged_in_the_middle_is_refused(filler):
    mp3 = encode("mp3", "libmp3lame", 44100)
    third = len(mp3) // 3
    with pytest.raises(InputError, match="Cannot read"):
        media.read_audio(mp3[:third] + filler(third) + mp3[2 * third :])


def test_mp3s_that_were_joined_or_padded_are_read_whole():
    mp3 = encode("mp3", "libmp3lame", 44100)
    assert_same_speech(media.read_audio(mp3 + bytes(4096)))
    assert len(media.read_audio(mp3 + mp3)) == pytest.approx(2 * len(CLEAN), abs=3200)
