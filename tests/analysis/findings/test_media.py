import numpy as np
import pytest
from calls import OLD, TYPED, agent, alarms, blob, codes, only, paced, picture, run, simulated
from wavs import wav_bytes

import livelab as ll
from livelab.media import read_audio, resample

PCM = "audio/pcm;rate=16000"
ROOM = np.random.default_rng(0).normal(0, 30, 16000 * 3).astype(np.int16)
HELLO = ll.Script().play(ll.samples.hello)


def shown(gaps_s, script=None):
    script = script or ll.Script()
    for gap_s in gaps_s:
        script = script.show(picture()).pause(gap_s)
    return script


def test_video_stalled():
    finding = only(run(shown([1, 1, 1, 12, 1], HELLO)), "video-stalled")
    assert "for 12.0 s" in finding.message and "300 audio packets" in finding.message
    assert "for 8." in only(run(shown([1, 1, 8], HELLO)), "video-stalled").message


@pytest.mark.parametrize(
    "script",
    [
        HELLO.camera([picture()]).pause(4).camera(None).pause(10),
        HELLO.camera([picture()], fps=0.2).pause(20),
        shown([1, 1, 3, 1], HELLO),
        shown([10], HELLO),
        shown([1, 1, 1, 10], TYPED.wait_for_reply()),
    ],
    ids=["turned off", "slow", "hiccup", "one still", "no audio"],
)
def test_video_not_stalled(script):
    assert alarms(run(script)) == []


@pytest.mark.parametrize("fps", [2, 3])
def test_video_too_fast(fps):
    result = run(ll.Script().camera([picture()], fps=fps).pause(6))
    dropped = len(result.trace.packets("camera", "dropped"))
    message = only(result, "video-too-fast").message
    assert f"at {fps}.0 fps" in message and f"{dropped} dropped" in message and dropped >= 5


def test_frames_that_a_stall_bunched_are_not_blamed_on_the_rate():
    script = ll.Script()
    for gap_s in (1, 1, 1.9, 0.1, 1, 1, 1, 1):
        script = script.send(blob(picture(), "image/jpeg")).pause(gap_s)
    finding = only(run(script), "video-too-fast")
    assert finding.severity == "note" and "kept to 1 fps" in finding.message


def test_a_jittery_camera_is_not_too_fast():
    assert codes(run(shown([0.85, 1.15, 0.9, 1.1, 0.8, 1.2, 0.95]))) == set()


@pytest.mark.parametrize(
    "data, fault",
    [
        (picture(0), "black"),
        (picture(8, size=(640, 480)), "black"),
        (b"not a picture", "not decodable"),
        (picture()[:-900], "not decodable"),
        (picture(format="PNG"), "PNG labelled image/jpeg"),
    ],
    ids=["black", "covered", "junk", "cut short", "mislabelled"],
)
def test_video_blank(data, fault):
    script = shown([1]).send(blob(data, "image/jpeg")).pause(1).show(picture()).pause(1)
    message = only(run(script), "video-blank").message
    assert f"1 of 3 camera frames are {fault}" in message and message.endswith("number 2.")


def test_a_dim_room_and_a_true_png_are_not_blank():
    script = ll.Script().show(picture(60)).pause(1).send(blob(picture(format="PNG"), "image/png"))
    assert codes(run(shown([1], script.pause(1)))) == set()


@pytest.mark.parametrize("mime_type", ["video/mp4", None])
def test_blob_dropped(mime_type):
    script = ll.Script().send(blob(b"1234", mime_type)).type("Hi")
    assert f"type {mime_type}" in only(run(script), "blob-dropped").message
    assert "blob-dropped" not in codes(run(script, None, agent(OLD)))


@pytest.mark.parametrize("rate", [8000, 22050, 48000])
def test_audio_format_measures_the_rate(rate):
    data = resample(ROOM, 16000, rate).tobytes()
    finding = only(run(paced(data, PCM, 2 * rate)), "audio-format")
    assert f"16,000 Hz arrived at {rate:,}" in finding.message and f"rate={rate}" in finding.fix
    assert codes(run(paced(data, f"audio/pcm;rate={rate}", 2 * rate))) == set()


def test_audio_format_without_a_rate():
    assert only(run(paced(ROOM.tobytes(), "audio/pcm", 32000)), "audio-format").severity == "note"
    fast = paced(np.tile(ROOM, 3).tobytes(), "audio/pcm", 96000)
    assert only(run(fast), "audio-format").severity == "error"


def test_audio_format_finds_a_header_and_floats():
    header = run(paced(wav_bytes(ROOM, 16000), PCM, 32000))
    assert "WAV file's header" in only(header, "audio-format").message
    floats = run(paced((ROOM / 32768).astype("<f4").tobytes(), PCM, 64000))
    assert any("is float32" in alarm for alarm in alarms(floats))
    assert "audio/webm" in only(run(paced(b"12" * 99, "audio/webm", 32000)), "audio-format").message


def test_audio_sent_in_a_burst_has_no_wrong_rate():
    loud = np.clip(read_audio(ll.samples.question) * 20.0, -32768, 32767).astype(np.int16)
    script = ll.Script().send(blob(np.resize(loud, 16000 * 5).tobytes(), PCM))
    assert "audio-format" not in codes(run(paced(ROOM.tobytes(), PCM, 32000, script)))


@pytest.mark.parametrize(
    "pcm, silent", [(ROOM * 0, True), (ROOM // 30, False), (ROOM[:16000] * 0, False)]
)
def test_mic_silent(pcm, silent):
    with simulated().open() as session:
        for packet in np.split(pcm, 10):
            session.send(blob(packet.tobytes(), PCM))
    assert ("mic-silent" in codes(session.stop())) == silent
