"""`scripts`, on folders as people keep them and eval sets as ADK writes them."""

import json
import shutil
import zipfile
from pathlib import Path

import av
import pytest
from calls import TYPED, run
from google.adk.evaluation.eval_case import EvalCase, SessionInput
from google.adk.evaluation.evaluation_generator import EvaluationGenerator
from google.adk.evaluation.local_eval_sets_manager import LocalEvalSetsManager
from google.adk.events import Event
from google.genai import types

import livelab as ll
from livelab.media import read_audio

WORDS = "I’d like a café au lait, s’il vous plaît."


def clip(name, words=None):
    path = Path("callers", name)
    path.parent.mkdir(parents=True, exist_ok=True)
    codec = {".wav": "pcm_s16le", ".flac": "flac", ".m4a": "aac"}[path.suffix.lower()]
    frame = av.AudioFrame.from_ndarray(read_audio(ll.samples.hello)[None], "s16", "mono")
    frame.sample_rate = 16000
    with av.open(path, "w") as file:
        stream = file.add_stream(codec, 16000, layout="mono")
        file.mux([*stream.encode(frame), *stream.encode(None)])
    if words is not None:
        path.with_suffix(".txt").write_bytes(words)


def texts(path):
    return {name: script.steps[0].keywords.get("text") for name, script in ll.scripts(path).items()}


def test_a_folder_as_people_keep_it():
    for name in ("Ada 1.5.WAV", "bo.flac", "bo.m4a", "march/cy.m4a", ".trash/old.wav"):
        clip(name, b" Hello,\r\nthere\r\n" if "Ada" in name else b"" if "cy" in name else None)
    for name in (".DS_Store", "._bo.flac", "notes.txt", "Thumbs.db", "README.md", "consent.pdf"):
        Path("callers", name).write_bytes(b"\0\1")
    zipfile.ZipFile("callers/photos.zip", "w").close()
    typed = run(TYPED)
    typed.save("callers/take.zip")
    ll.Comparison([typed]).save("callers/baseline.zip")
    expected = {"Ada 1.5": "Hello, there", "bo.flac": None, "bo.m4a": None, "march/cy": None}
    assert texts("callers") == expected | {"take": None}
    assert texts("callers/Ada 1.5.WAV") == {"Ada 1.5": "Hello, there"}
    assert run(ll.scripts("callers")["take"]).turns.user.tolist() == ["Hi"]
    with pytest.raises(ll.LabError, match="not one call's recording"):
        ll.scripts("callers/baseline.zip")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
def test_the_words_are_the_same_in_any_encoding(encoding):
    clip("ada.wav", WORDS.encode(encoding))
    assert texts("callers") == {"ada": WORDS}


@pytest.mark.parametrize("words", ["Où est la gare ? Très bien.", "Não, obrigado", "It costs £5"])
def test_a_few_words_in_the_windows_encoding_are_read_right(words):
    clip("ada.wav", words.encode("cp1252"))
    assert texts("callers") == {"ada": words}


def test_every_bad_clip_is_named_at_once():
    clip("good.wav")
    Path("callers/empty.wav").touch()
    Path("callers/broken.mp3").write_text("not audio")
    Path("callers/half.zip").write_bytes(b"PK\3\4")
    with pytest.raises(ll.LabError, match=r"broken\.mp3.*\n.*empty\.wav.*\n.*half\.zip"):
        ll.scripts("callers")
    shutil.rmtree("callers")
    with pytest.raises(ll.LabError, match="no file 'callers'"):
        ll.scripts("callers")
    with pytest.raises(ll.LabError, match="no audio file"):
        ll.scripts(".")


@pytest.fixture
def eval_set():
    """Written by ADK's own code, from sessions in which the model asked for a city's weather."""
    manager = LocalEvalSetsManager(".")
    manager.create_eval_set("guide", "weather")
    for city in ("Paris", "Rome"):
        call = types.Part.from_function_call(name="get_weather", args={"city": city})
        said = [("user", types.UserContent("Get the weather in Paris"))]
        said += [("guide", types.ModelContent(call)), ("guide", types.ModelContent("Sunny."))]
        events = [Event(invocation_id="1", author=who, content=content) for who, content in said]
        case = EvalCase(
            eval_id=city,
            conversation=EvaluationGenerator.convert_events_to_eval_invocations(events),
            session_input=SessionInput(app_name="guide", user_id="u", state={"units": "C"}),
            final_session_state={"units": "C"},
        )
        manager.add_eval_case("guide", "weather", case)
    return Path("guide/weather.evalset.json")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_eval_sets_tool_calls_and_state_are_expectations(eval_set, sim_lab, encoding):
    eval_set.write_text(eval_set.read_text("utf-8"), encoding)
    runs = sim_lab(ll.samples.guide).compare(ll.scripts(eval_set), {"only": None})
    (miss,) = runs.findings.query("severity == 'error'").itertuples()
    assert (miss.script, miss.code) == ("Rome", "expectation-failed")
    assert '"Rome"}), and got get_weather({"city": "Paris"})' in miss.message


def test_an_eval_set_that_is_no_script_is_refused_by_its_case(eval_set):
    data = json.loads(eval_set.read_text("utf-8"))
    data["eval_cases"][1]["conversation"] = []
    for text, says in ((json.dumps(data), "case 'Rome'"), ("{", "as an eval set"), ("{}", "Field")):
        eval_set.write_text(text)
        with pytest.raises(ll.LabError, match=says):
            ll.scripts(eval_set)
