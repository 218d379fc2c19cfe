import os
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest

from livelab import samples, speech
from livelab.errors import LabError
from livelab.media import read_audio, resample
from livelab.speech import hearing, models, speaking
from livelab.speech.cache import SharedResults

needs_voice = pytest.mark.skipif(not speech.voice_installed(), reason="needs the voice extra")


def words(text):
    return " ".join(re.findall(r"\w+", text.lower()))


def pitch_hz(pcm):
    frames = pcm[: len(pcm) // 960 * 960].reshape(-1, 960).astype(float)
    loud = frames[frames.std(axis=1) > pcm.std()]
    similarity = np.fft.irfft(np.abs(np.fft.rfft(loud, 2048)) ** 2)
    return 24000 / np.median(60 + similarity[:, 60:300].argmax(axis=1))


@pytest.fixture
def closed_hub():
    """Runs Python against a hub on loopback that refuses everything, and lists its requests."""
    requests = []

    class Refuse(BaseHTTPRequestHandler):
        def do_HEAD(self):
            requests.append(self.path)
            self.send_error(403)

        do_GET = do_HEAD

    def run(code, **env):
        env = {**os.environ, "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", **env}
        result = subprocess.run([sys.executable, "-c", code], env=env, capture_output=True)
        return (result.stdout + result.stderr).decode(), requests

    with HTTPServer(("127.0.0.1", 0), Refuse) as hub:
        threading.Thread(target=hub.serve_forever, args=(0.01,)).start()
        yield run
        hub.shutdown()


@needs_voice
def test_it_hears_what_it_speaks():
    said = "Please turn on the kitchen lights. Then close the door."
    assert words(speech.hear(resample(speech.speak(said), 24000, 16000))) == words(said)


@needs_voice
@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("hey_can_you_hear_me", "hey can you hear me"),
        ("jfk", "ask not what your country can do for you ask what you can do for your country"),
    ],
)
def test_it_hears_people(name, said, reference):
    assert words(speech.hear(read_audio(reference / f"speech/{name}.wav"))).endswith(said)


@needs_voice
def test_an_utterance_over_30_s_is_heard_to_its_end():
    clips = [read_audio(each) for each in (samples.interruption, samples.question, samples.weather)]
    pause = np.zeros(14 * 16000, np.int16)
    assert words(speech.hear(np.concatenate([clips[0], pause, clips[1], pause, clips[2]]))) == (
        "wait stop for a moment what can you tell me about the old town "
        "can you get the weather in paris"
    )


@needs_voice
def test_there_are_no_words_in_silence_noise_or_a_beep():
    beep = 8000 * np.sin(np.arange(16000) * 0.4)
    for sound in (beep[:0], beep * 0, beep, np.random.default_rng(0).normal(0, 900, 16000)):
        assert speech.hear(sound.astype(np.int16)) == ""


@needs_voice
def test_lanes_that_frame_an_utterance_differently_share_one_hearing(monkeypatch):
    heard, transcribe = [], hearing._transcribe
    monkeypatch.setattr(hearing, "_transcribe", lambda pcm: heard.append(1) or transcribe(pcm))
    hearing._heard.clear()
    room = np.pad(read_audio(samples.interruption), 24000)
    room += np.random.default_rng(0).normal(0, 80, len(room)).astype(np.int16)
    with ThreadPoolExecutor(4) as pool:
        texts = set(pool.map(speech.hear, [room[n:-n] for n in (1, 5000, 17777, 24000)]))
    assert [words(text) for text in texts] == ["wait stop for a moment"]
    assert len(heard) == 1


@needs_voice
def test_speaking_is_repeatable_and_by_the_sentence():
    whole = speech.speak("Good day. How are you?")
    speaking._spoken.clear()
    parts = [speech.speak("Good day."), speech.speak("How are you?")]
    np.testing.assert_array_equal(whole, np.concatenate(parts))
    assert abs(whole[0]) > 300


@needs_voice
def test_voices_differ_in_pitch_and_not_in_pace():
    low, high = (speech.speak("Good morning to all of you.", voice) for voice in ("Puck", "Charon"))
    assert pitch_hz(high) / pitch_hz(low) == pytest.approx(2 ** (8 / 12), rel=0.15)
    assert len(low) == pytest.approx(len(high), rel=0.25)


@needs_voice
def test_any_text_can_be_spoken():
    assert len(speech.speak("")) == 0
    assert not speech.speak("... ** 🙂").any()
    np.testing.assert_array_equal(speech.speak("[[yes]]\0\ud800"), speech.speak("yes"))


@needs_voice
def test_a_hum_lasts_about_as_long_as_the_words():
    text = "The old town is a short walk from the station."
    assert len(speech.hum(text)) == pytest.approx(len(speech.speak(text)), rel=0.25)


def test_a_hum_is_audible_at_once_and_follows_the_text():
    assert np.abs(speech.hum("Hello")[:480]).max() > 3000
    assert len(speech.hum("one two " * 5)) == 5 * len(speech.hum("one two"))
    assert len(speech.hum("请把厨房的灯打开")) / 24000 == pytest.approx(1.6, abs=0.3)
    assert len(speech.hum(" ")) == 0


def test_sentences():
    pieces = speech.sentences("It is 3.5 km. Go!\n好。走")
    assert pieces == [
        "It is 3.5 km.",
        " Go!",
        "\n好。",
        "走",
    ]
    long = "word " * 500 + "x" * 600
    assert "".join(speech.sentences(long)) == long
    assert max(len(piece.strip()) for piece in speech.sentences(long)) == 250


def test_shared_results_are_bounded_and_forget_failures():
    results = SharedResults(2)
    with pytest.raises(ValueError, match="x"):
        results.get("a", int, "x")
    assert [results.get(key, int, n) for n, key in enumerate("abacab")] == [0, 1, 0, 3, 0, 5]


def test_a_missing_extra_names_both_ways_forward(monkeypatch):
    monkeypatch.setitem(sys.modules, "piper_tts", None)
    monkeypatch.setattr(models, "_loaded", SharedResults(1))
    assert not speech.models_cached()
    with pytest.raises(LabError, match=r"--extra voice.*speech=False"):
        speech.load_models()


@needs_voice
def test_a_failed_download_names_the_way_round_it(closed_hub, tmp_path):
    code = "from livelab import speech; print(speech.models_cached()); speech.load_models()"
    output, requests = closed_hub(code, HF_HOME=str(tmp_path), HF_HUB_CACHE=str(tmp_path))
    assert output.startswith("False")
    assert re.search(r"LabError: Could not download .*403.*speech=False", output, re.DOTALL)
    assert requests


@needs_voice
def test_cached_models_are_converted_and_loaded_with_no_network(closed_hub, tmp_path):
    from huggingface_hub import constants

    for name in models._WHISPER_FILES:
        models._fetch(models._WHISPER, name)
    speech.load_models()
    output, requests = closed_hub(
        "from livelab import media, samples, speech\n"
        "print(speech.models_cached(), speech.hear(media.read_audio(samples.hello)))",
        HF_HOME=str(tmp_path / "home"),
        HF_HUB_CACHE=constants.HF_HUB_CACHE,
    )
    assert (words(output), requests) == ("true hello can you hear me", [])
    assert [path.name for path in (tmp_path / "home").iterdir()] == ["livelab-whisper-tiny-int8"]


def test_importing_loads_no_model_or_decoder():
    heavy = "{'av', 'PIL', 'onnxruntime', 'ctranslate2', 'huggingface_hub'}"
    code = f"import sys, livelab.speech; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
