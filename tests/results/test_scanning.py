"""`scan()` and `livelab findings`."""

import json
import os
import shutil
from pathlib import Path

import pytest
from calls import TYPED, run
from click.testing import CliRunner
from google.adk.agents import LiveRequest
from google.genai import types

import livelab as ll
from livelab.cli import main
from livelab.results import scanning


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    run(TYPED).save(folder / "good.zip")
    run(TYPED.pause(4), faults=ll.Fault("close", at=3, code=1008)).save(folder / "closed.zip")
    unanswered = ll.Script().send(LiveRequest(content=types.UserContent("Hi"))).pause(12)
    run(unanswered, faults=ll.Fault("no_reply")).save(folder / "silent.zip")
    return folder


@pytest.fixture(autouse=True)
def runs(saved, tmp_path, monkeypatch):
    monkeypatch.setattr("platformdirs.user_cache_path", lambda _: tmp_path / "cache")
    monkeypatch.setattr(scanning, "_SETTLED_S", -1)
    shutil.copytree(saved, "runs")
    shutil.unpack_archive("runs/good.zip", "runs/monday/first")


@pytest.fixture
def opened(monkeypatch):
    names, load = [], scanning.reading.load
    monkeypatch.setattr(scanning.reading, "load", lambda p: names.append(p.name) or load(p))
    return names


def by_name():
    calls = ll.scan("runs")
    return calls.set_index(calls.path.map(lambda path: Path(path).name))


def findings(*arguments):
    return CliRunner().invoke(main, ["findings", *arguments])


def test_the_worst_come_first_and_an_unreadable_call_is_a_row():
    Path("runs/cut.zip").write_bytes(Path("runs/good.zip").read_bytes()[:200])
    calls = by_name()
    assert set(calls.index[3:]) == {"good.zip", "first"}
    assert calls.findings["cut.zip"] == "unreadable" and "Cannot open" in calls.end["cut.zip"]
    assert "call-failed" in calls.findings["closed.zip"] and calls.end["closed.zip"] == "closed"
    assert calls.longest_wait_s["silent.zip"] >= 12
    good, row = ll.load("runs/good.zip"), calls.loc["good.zip"]
    assert (row.findings, row.turns, row.duration_s) == ("", 1, good.duration_s)
    assert row.response_ms == good.turns.response_ms[0] == pytest.approx(row.longest_wait_s * 1000)
    assert row.started.isoformat() == good.trace.manifest["started"]
    assert repr(calls).startswith("SIMULATED")


def test_only_what_has_changed_is_read_again(opened, monkeypatch):
    first = by_name()
    assert by_name().equals(first) and len(opened) == 4
    journal = Path("runs/monday/first/journal.jsonl")
    before = journal.stat()
    journal.write_bytes(journal.read_bytes().replace(b"{", b"?", 1))
    os.utime(journal, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert "recording-damaged" in by_name().findings["first"]
    assert opened[4:] == ["first"]
    monkeypatch.setattr(scanning, "_CODE", "a newer livelab")
    by_name()
    assert len(opened) == 9


def test_a_call_that_has_only_just_changed_is_not_cached(opened, monkeypatch):
    monkeypatch.setattr(scanning, "_SETTLED_S", 3600)
    by_name(), by_name()
    assert len(opened) == 8


def test_the_cache_holds_no_words_and_may_be_damaged_or_unwritable():
    first = by_name()
    (cache,) = Path("cache/scans").iterdir()
    assert "Hi" not in cache.read_text()
    cache.write_text(cache.read_text()[:50])
    assert by_name().equals(first)
    shutil.rmtree("cache")
    Path("cache").touch()
    assert by_name().equals(first)


def test_an_empty_folder_has_no_rows_and_a_missing_one_is_refused():
    Path("empty").mkdir()
    assert list(ll.scan("empty")) == list(scanning.COLUMNS)
    assert findings("empty").exit_code == 2
    with pytest.raises(ll.LabError, match="There is no typo"):
        ll.scan("typo")


def test_the_command_groups_a_folder_by_code():
    Path("runs/\x1b[2J.zip").touch()
    result = findings("runs")
    assert result.exit_code == 1
    assert f"error call-failed: 1 call\n  {Path('runs/closed.zip')}\n" in result.output
    assert "code 1008" in result.output and "\\x1b[2J.zip" in result.output
    assert result.output.endswith("3 of 5 calls had an error or a warning. (SIMULATED)\n")
    assert len(json.loads(findings("runs", "--json").output)) == 5


def test_the_command_gives_one_recording_in_full():
    assert findings("runs/monday/first").exit_code == 0
    result = findings("runs/closed.zip", "--json")
    assert result.exit_code == 1
    expected = ll.load("runs/closed.zip").findings.to_dict("records")
    assert json.loads(result.output)[0]["findings"] == expected
    assert expected[0]["fix"] in findings("runs/closed.zip").output


def test_the_command_says_which_run_of_a_comparison_it_means():
    good, bad = ll.load("runs/monday/first"), ll.load("runs/closed.zip")
    ll.Comparison({"before": good, "after": bad}).save("both.zip")
    assert "  both.zip, recordings[1]\n" in findings("both.zip").output
