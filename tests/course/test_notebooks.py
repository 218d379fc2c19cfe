"""Each lesson passes Run All with no key and no microphone, and what it says is true."""

import json
import re
from itertools import chain
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient
from scripted_server import scripted_server

from livelab import speech

LESSONS = sorted((Path(__file__).parents[2] / "notebooks").glob("*.ipynb"))
SWITCH = re.compile(r"^backend = ll\.Simulator\(.*\)  # None uses Gemini$", re.MULTILINE)

# What each lesson's text claims, checked in its kernel once the folded answers have run.
CLAIMS = {
    "01": """
assert recording.turns.cut_off.tolist() == recording.turns.interrupted.tolist() == [True, False]
assert comparison.table.cut_offs.tolist() == [1, 0]
assert comparison.table.response_ms.is_monotonic_increasing
hop = barge_in.counters.query("stream == 'speaker'").set_index("hop")["bytes"]
assert hop["yielded"] - hop["played"] == hop["discarded"] > 0
""",
    "02": """
assert comparison.table.turns.tolist() == [3, 2, 1]
assert comparison.table.response_ms.is_monotonic_increasing
assert comparison.table.tokens.is_monotonic_decreasing
assert lab.check(config).settings.verdict.tolist()[:3] == ["sent", "dropped", "ignored"]
assert finer.table.cut_off_rate.tolist() == [0.5, 0, 0]
""",
    "03": """
assert len(events) > 30
endings = events.query("kind in ['interrupted', 'turn_complete']").kind.tolist()
assert endings == ["interrupted", "turn_complete", "turn_complete"]
assert audio_bytes > 48_000
""",
    "04": """
assert handling.table.turns.tolist() == [2, 2]
stopping, finishing = handling.table.stop_ms
assert 100 < stopping < 250 < finishing
assert forgetful.findings.code.tolist() == ["played-after-interrupt"]
assert deciders.table.turns.tolist() == [3, 1, 1]
assert deciders.table.response_ms.idxmin() == "manual"
assert lab.recordings[-2].turns.cut_off[0]
assert attempt.table[["cut_offs", "interruptions"]].values.tolist() == [[0, 0]]
""",
    "05": """
assert video.table.turns.tolist() == [3, 5]
assert video["plain"].connections.closed_s.round().tolist() == [120]
assert video["plain"].connections.go_away_s.isna().all()
assert [take.error for take in (video["compressed"], *long.recordings)] == [None] * 3
assert ["Ada" in take.turns.agent.iloc[-1] for take in long.recordings] == [False, True]
assert [take.connections.resumed[1] for take in long.recordings] == [False, True]
assert lab.recordings[-2].connections.closed_s.round().tolist() == [540, 900]
assert (recording.error, recording.turns.agent.count()) == (None, 2)
assert recording.connections.closed_by.tolist() == ["client", "client"]
""",
    "06": """
assert refused.tools.empty
assert slow.turns.response_ms[0] > slow.turns.tool_ms[0] >= 1000
assert watched.tools.args.tolist() == [{"count": 3}] and watched.tools.t_s[0] > 5
assert (attempt.error, attempt.turns.agent.count()) == (None, 2)
assert "failed with an internal error" in str(attempt.tools.response[0])
assert set(attempt.findings.severity) & {"warning", "error"}
""",
    "07": """
assert [number for number, call in calls.items() if call.error] == [3]
assert [" ".join(call.findings.query("code != 'lab-behind'").code) for call in calls.values()] == [
    "video-stalled", "video-too-fast", "session-limit", "played-after-interrupt", "blob-dropped", ""
]
assert captions == [] and "output_transcription" in set(mute.events.kind)
assert set(lab.recordings[-2].findings.code) == {"video-too-fast", "session-limit", "cut-off"}
""",
    "08": """
assert (clip_only.error, clip_only.transcript.empty) == (None, True)
assert "unanswered-speech" in set(clip_only.findings.code)
assert open_mic.transcript.speaker.tolist() == ["user", "agent"]
served = ll.variants.read_config(folder / "config.json")
assert ll.Lab(folder, backend=backend).check(served).setup == json.loads(snapshot.read_text())
""",
    "09": """
means = study.sessions.groupby("condition", sort=False)[["response_ms", "cut_off_rate"]].mean()
clean, _, slow = means.to_numpy()
assert 280 < slow[0] - clean[0] < 360 and slow[1] == clean[1]
assert chosen is variants["silence_duration_ms=1200"] and len(study.recordings) == 54
assert study.sessions.query("cut_offs > 0").script.nunique() == 4
assert differences.verdict.tolist() == ["higher", "cannot tell yet"] * 2
assert worst.turns.cut_off.any()
assert "silenceDurationMs: 1200" in complaint and "rose from" not in complaint
""",
    "10": """
assert len(calls) == 3 and "tool-blocked-audio" in calls.findings[0]
assert bad.turns.user.tolist() == [questions["cy"]]
assert "tool-blocked-audio" in set(bad.findings.code) & set(again.findings.code)
assert mended.turns.agent.tolist() == bad.turns.agent.tolist() == ["It was delivered."]
assert mended.turns.response_ms[0] < again.turns.response_ms[0]
assert mended.error is None and "tool-blocked-audio" not in set(mended.findings.code)
""",
}
PLANNED_FAILURES = {"05": 2, "07": 1}  # calls that run into the session limit
# The verdicts of lesson 8's two tests on the chosen config, and then on those of its answer.
VERDICTS = ["PASSED", "PASSED", "FAILED", "FAILED", "FAILED", "PASSED", "PASSED", "FAILED"]

each_lesson = pytest.mark.parametrize("path", LESSONS, ids=lambda path: path.stem)


def sources(lesson, kind):
    return [cell.source for cell in lesson.cells if cell.cell_type == kind]


def outputs(cells):
    return [output for cell in cells for output in cell.get("outputs", [])]


def answers(lesson):
    """The code in the folded answers to the exercise."""
    exercise = "\n".join(sources(lesson, "markdown")).partition("## Exercise")[2]
    folded = re.findall(r"<details>\s*<summary>Answer</summary>(.*?)</details>", exercise, re.S)
    return re.findall(r"```python\n(.*?)```", "".join(folded), re.S)


@pytest.fixture(scope="module", autouse=True)
def speech_models():
    """Fetched here, or their progress bars would be a lesson's output."""
    if speech.voice_installed():
        speech.load_models()


@pytest.fixture(autouse=True)
def no_startup_file_or_kernel_of_the_users(tmp_path, monkeypatch):
    for name in ("IPYTHONDIR", "JUPYTER_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path / ".jupyter"))


def test_the_lessons_are_numbered_and_take_135_minutes():
    assert [path.name[:2] for path in LESSONS] == list(CLAIMS)
    minutes = [re.search(r"About (\d+) minutes", path.read_text("utf-8"))[1] for path in LESSONS]
    assert sum(map(int, minutes[:-1])) == 135  # the last is an extra


@each_lesson
def test_a_lesson_has_its_parts_one_switch_to_gemini_and_no_saved_output(path):
    lesson = nbformat.read(path, 4)
    nbformat.validate(lesson)
    text, (top, *code) = sources(lesson, "markdown"), sources(lesson, "code")
    assert "**Aim.**" in text[0]
    assert re.search(r"## Predict|\*\*Predict\.\*\*", "\n".join(text))
    assert answers(lesson)

    assert SWITCH.search(top)
    made = re.findall(r"ll\.(?:Lab|create_app|record)\(.*", "\n".join(code))
    assert made
    assert all(re.search(r"backend=(backend|ll\.Replay|.*faults=)", line) for line in made)

    assert "widgets" not in lesson.metadata
    assert not any(cell.get("outputs") for cell in lesson.cells)


@each_lesson
def test_a_lesson_runs_cleanly_and_its_answers_are_right(path, tmp_path, monkeypatch):
    monkeypatch.delenv("GOOGLE_API_KEY")
    lesson, number = nbformat.read(path, 4), path.name[:2]
    taught = len(lesson.cells)
    lesson.cells += map(nbformat.v4.new_code_cell, [*answers(lesson), CLAIMS[number]])
    NotebookClient(lesson, store_widget_state=False).execute()

    shown = outputs(lesson.cells[:taught])
    complaints = [output.text for output in shown if output.get("name") == "stderr"]
    assert len(complaints) == PLANNED_FAILURES.get(number, 0), complaints
    assert all(text.startswith("The call (SIMULATED) failed.") for text in complaints)
    assert not re.search(r"Traceback|\w+Warning", "".join(o.get("text", "") for o in shown))
    assert "SIMULATED" in json.dumps(shown)
    pages = [output.get("data", {}).get("text/html", "") for output in shown]
    assert all(re.search("SIMULATED|REPLAYED", page) for page in pages if "<table" in page)
    assert all(run.is_dir() for run in tmp_path.glob("livelab-runs/*"))
    if number == "08":
        printed = "".join(output.get("text", "") for output in outputs(lesson.cells))
        assert re.findall(r"^(PASSED|FAILED)\s+test_", printed, re.MULTILINE) == VERDICTS


def test_on_gemini_a_refused_key_and_a_missing_one_are_explained_in_every_lesson():
    async def refuse(peer):
        await peer.ws.close(1007, "API key not valid. Please pass a valid API key.")

    def on_gemini(path):
        code = sources(nbformat.read(path, 4), "code")
        return [nbformat.v4.new_code_cell(SWITCH.sub("backend = None", cell)) for cell in code]

    refused, keyless = ([on_gemini(path) for path in LESSONS] for _ in range(2))
    forget_key = nbformat.v4.new_code_cell("import os; del os.environ['GOOGLE_API_KEY']")
    course = nbformat.v4.new_notebook(cells=[*chain(*refused), forget_key, *chain(*keyless)])
    with scripted_server(refuse):
        NotebookClient(course, allow_errors=True, store_widget_state=False).execute()

    for path, with_bad_key, with_none in zip(LESSONS, refused, keyless, strict=True):
        shown = outputs(with_bad_key)
        errors = [output for output in shown if "ename" in output]
        if path.name.startswith("09"):  # its study waits for leave to open so many sessions
            assert "max_sessions=54" in errors[0].evalue
        else:
            assert "Fix: Set GOOGLE_API_KEY" in "".join(o.get("text", "") for o in shown), path
            assert {error.ename for error in errors} <= {"Unhealthy"}, path
        if path.name.startswith("10"):  # its server is the reader's own, and is only observed
            assert "The call had no key" in json.dumps(outputs(with_none))
        else:  # Run All stops at the first error.
            (advice,) = next(o.traceback for o in outputs(with_none) if "traceback" in o)
            assert "before you start JupyterLab" in advice, path
