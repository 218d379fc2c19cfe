"""Files of format 1, saved by earlier releases, open whole. Their calls were not with Gemini."""

from pathlib import Path

import pytest

import livelab as ll

TABLES = "events wire transcript turns counters connections tools frames settings findings"


@pytest.fixture(scope="module")
def varied():
    """By name, five calls that 0.2.0 saved as two comparisons, with media=False."""
    paths = sorted(Path(__file__).parent.glob("version-1-*.zip"))
    return {run.name: run for path in paths for run in ll.load(path).recordings}


def test_the_version_1_file_always_opens():
    opened = ll.load(Path(__file__).with_name("version-1.zip"))
    assert (opened.trace.manifest["format"], opened.trace.damage) == (2, [])
    words = ["[1.2 s of speech]", "Hi.", "Weather?", "get_weather returned: sky: clear"]
    assert opened.transcript.text.tolist() == words
    assert opened.tools.name.tolist() == ["get_weather"]
    assert (opened.error.code, opened.simulated) == (1008, True)
    assert opened.frame(0).startswith(b"\xff\xd8")
    assert all(opened.audio(who)[0].any() for who in ("user", "agent"))
    assert all(len(getattr(opened, table)) for table in TABLES.split())
    assert "SIMULATED" in opened.to_html("report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(("name", "count"), [("reconnects", 3), ("transfer", 2)])
def test_each_connection_gets_its_own_open_setup_and_close(varied, name, count):
    trace = varied[name].trace
    setups = [record for record in trace.of("sent") if "setup" in record.data["frame"]]
    for records in (trace.of("open"), setups, trace.of("close")):
        assert [record.data["connection"] for record in records] == list(range(count))


def test_what_a_call_lacked_is_still_known(varied):
    assert varied["transfer"].trace.manifest["observed"] == ["queue", "events", "wire"]
    assert varied["untapped"].trace.manifest["observed"] == ["queue", "events"]
    assert varied["nowords"].trace.manifest["omitted"] == ["media", "words"]
    assert [name for name, run in varied.items() if run.trace.damage] == ["unfinished"]


def test_saving_in_todays_format_changes_nothing(varied):
    for old in varied.values():
        new = ll.load(old.save("again.zip"))
        for part in ("manifest", "records", "damage"):
            assert getattr(new.trace, part) == getattr(old.trace, part)
