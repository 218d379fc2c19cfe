import io
import json
import re
from base64 import b64decode
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from google.adk.agents import Agent, RunConfig
from PIL import Image

import livelab as ll
from livelab import media, views
from livelab.cli.report import report
from livelab.views import lanes, pages, replay
from livelab.views.names import Names


class Page(HTMLParser):
    """A page's tags, the text that a reader sees, and its table rows."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.words, self.rows = [], [], []
        self.feed(html)
        self.text = " ".join("".join(self.words).split())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))
        self.rows += [[]] * (tag == "tr")

    def handle_data(self, data):
        if not self.cdata_elem:
            self.words.append(data)
        if self.lasttag in ("td", "th") and data.strip():
            self.rows[-1].append(data)


def report_of(result):
    return result.to_html("report.html").read_text("utf-8")


def sound_of(html):
    return b64decode(re.search(r'class="sound">(.*?)</script>', html)[1])


def data_of(html):
    return json.loads(re.search(r'id="data">(.*?)</script>', html)[1])


def test_a_recording_shows_its_label_words_events_and_counters(recording):
    page = Page(recording._repr_html_())
    assert page.text.startswith("SIMULATED")
    assert "The speaker is modelled" in page.text
    assert "The lab added context_window_compression, session_resumption" in page.text
    assert all(text in page.text for text in recording.transcript["text"])
    sent = recording.counters.query("stream == 'mic' and hop == 'sent'").iloc[0]
    assert ["mic", "sent", str(sent["count"]), f"{sent['bytes']:,}"] in [r[:4] for r in page.rows]
    folded = [int(row[3].split()[0]) for row in page.rows if row[1:2] == ["audio"]]
    assert sum(folded) == (recording.events["kind"] == "audio").sum() > len(folded)


def test_static_views_hold_no_script_voice_or_face(recording, comparison):
    for result in (recording, comparison):
        html = result._repr_html_()
        assert not {tag for tag, _ in Page(html).tags} & {"script", "audio", "iframe"}
        (plot,) = re.findall(r"[\w+/]{200,}={0,2}", html)
        assert Image.open(io.BytesIO(b64decode(plot))).width == 1650


def test_a_comparison_has_findings_first_and_latency_beside_cut_offs(comparison):
    page = Page(comparison._repr_html_())
    assert page.text.index("Warning: cut-off") < page.text.index("response (ms)")
    head, short, long = page.rows[:3]
    assert head[:4] == ["variant", "turns", "cut off", "response (ms)"]
    assert short[:3] == ["silence_duration_ms=300", "3", "67%"]
    assert long[:4] == [*long[:1], "1", "0%", f"{comparison.table['response_ms'].iloc[1]:,.0f}"]
    counters = next(row for row in page.rows if "mic sent" in row)
    sent = page.rows[page.rows.index(counters) + 1][counters.index("mic sent")]
    assert sent == str(comparison.counters.loc["mic", "sent"].iloc[0])


def test_named_variants_show_only_the_fields_that_differ(comparison):
    named = ll.Comparison(dict(zip(("quick", "patient"), comparison.recordings, strict=True)))
    head, quick, patient = Page(named._repr_html_()).rows[:3]
    assert head[:3] == ["variant", "silence_duration_ms", "turns"]
    assert (quick[:2], patient[:2]) == (["quick", "300"], ["patient", "1,500"])


def test_many_variants_show_only_what_differs(comparison, long_names):
    runs = comparison.recordings * 12
    page = Page(ll.Comparison(dict(zip(long_names, runs, strict=True)))._repr_html_())
    head, *rows = page.rows[:25]
    assert head[:3] == ["variant", "silence_duration_ms", "turns"]  # which the names do not say
    assert [row[0] for row in rows[:3]] == ["HIGH · 0", "LOW · 0", "HIGH · 100"]
    assert len({row[0] for row in rows}) == 24
    assert "All have instruction=Answer in one short sentence" in page.text
    assert page.text.count("and 11 more like it") == 2

    page = Page(ll.Comparison(dict.fromkeys("abcde", runs[0]))._repr_html_())
    assert page.rows[0] == ["variant", "cut off", "response (ms)"]
    assert "The same in all: turns 3;" in page.text


@pytest.mark.parametrize(
    ("full", "short"),
    [
        (["a=1, b=2", "a=1, b=3"], ["a=1, b=2", "a=1, b=3"]),
        (["long " * 20 + "one", "long " * 20 + "other"], ["one", "other"]),
        (["x" * 200 + "1", "x" * 200 + "2"], [f"{n}. {'x' * 149}…" for n in (1, 2)]),
    ],
)
def test_short_names_stay_apart(recording, full, short):
    runs = ll.Comparison(dict.fromkeys(full, recording)).analyses
    assert list(Names(runs).variants.values()) == short


def test_a_tiny_cost_has_no_exponent():
    values = (3e-06, 0.012345, 2.5, 3, 12345.6)
    assert list(map(pages.cell, values)) == ["0.000003", "0.01235", "2.5", "3", "12,346"]


def test_a_table_shows_a_tiny_cost_with_no_exponent_at_any_precision(recording):
    turns = recording.turns[:2].assign(cost_usd=[3e-07, 0.0025])[["response_ms", "cost_usd"]]
    for digits in (2, 6):
        with pd.option_context("display.precision", digits):
            for shown in (repr(turns), turns._repr_html_(), repr(turns.cost_usd)):
                assert "0.0000003" in shown and "0.0025" in shown


def test_a_score_says_which_turns_it_counts(comparison):
    trace = comparison.recordings[0].trace
    *before, end = trace.records
    last_s = comparison.recordings[0].turns["audible_s"].iloc[-1]
    stall = replace(end, t_s=last_s, kind="stall", data={"seconds": 0.2})
    stalled = ll.Recording(replace(trace, records=[*before, stall, end]))
    assert lanes.score(stalled.analysis).startswith("3 turns (1 stalled, not counted)")
    assert "100% cut off (2 of 2 spoken)" in lanes.score(stalled.analysis)


def test_a_check_shows_a_dropped_setting(lab):
    page = Page(lab.check(RunConfig(enable_affective_dialog=True))._repr_html_())
    assert "Warning: setting-dropped" in page.text
    assert ["enable_affective_dialog", "True", "–", "dropped"] in [row[:4] for row in page.rows]


def test_a_printed_check_gives_each_field_in_full(lab):
    (variant,) = ll.vary(silence_duration_ms=[500]).values()
    printed = repr(lab.check(variant))
    assert "realtime_input_config.automatic_activity_detection.silence_duration_ms" in printed
    assert printed.startswith("SIMULATED") and printed.endswith("No findings.")


def test_a_call_that_never_connected_shows_its_error_in_every_view(recording):
    backend = ll.Simulator(speech=False, faults=[ll.Fault("quota")])
    with ll.Lab(Agent(name="guide", model="gemini-3.8-live"), backend=backend) as lab:
        failed = lab.run(ll.Script().type("hello"))
    both = ll.Comparison({"failed": failed, "fine": recording})
    for result in (failed, both, ll.Comparison({"a": failed, "b": failed})):
        for html in (result._repr_html_(), report_of(result)):
            assert failed.error.reason[:40] in Page(html).text


def test_a_traceback_shows_its_last_line():
    def lookup() -> str:
        """Fails."""
        raise ValueError("no such table")

    agent = Agent(name="guide", model="gemini-3.8-live", tools=[lookup])
    with ll.Lab(agent, backend=ll.Simulator(speech=False, call_tools=True)) as lab:
        html = lab.run(ll.Script().type("lookup"))._repr_html_()
    assert "<summary><code>ValueError: no such table" in html


@pytest.mark.parametrize(
    ("backend", "badge"), [("simulator", "SIMULATED"), ("replay", "REPLAYED"), ("gemini", "")]
)
def test_every_view_has_the_badge_of_its_backend(recording, backend, badge):
    manifest = recording.trace.manifest | {"backend": backend, "label": "a label"}
    result = ll.Comparison({"a": ll.Recording(replace(recording.trace, manifest=manifest))})
    shown = [Page(html).text for html in (result._repr_html_(), result.replay(media=False).data)]
    shown += [repr(result), " ".join(text.get_text() for text in result.plot_tokens().texts)]
    for text in shown:
        assert set(re.findall("SIMULATED|REPLAYED", text)) == {badge} - {""}


def test_a_run_that_has_no_lane_in_the_replay_still_counts(lab, died, monkeypatch):
    monkeypatch.setattr(replay, "MAX_RUNS", 2)
    fine = lab.run(ll.Script().type("hello"))
    many = ll.Comparison({"a": fine, "b": fine, "last": died})
    page = Page(views.replay_html(many.analyses, media=False))
    page = Page(next(attributes["srcdoc"] for tag, attributes in page.tags if tag == "iframe"))
    assert "“last” failed" in page.text and "No findings" not in page.text
    assert {attributes.get("data-run") for _, attributes in page.tags} == {None, "0", "1"}


def test_text_stays_text(awkward, awkward_text):
    failed = awkward.recordings[1]
    page = report_of(awkward)
    for html in (
        awkward._repr_html_(),
        failed._repr_html_(),
        views.check_html(failed.analysis),
        page,
    ):
        parsed = Page(html.encode().decode())
        assert awkward_text in parsed.text
        assert not [tag for tag in parsed.tags if tag[1].get("id") == "planted"]
    assert "</script>" in str(data_of(page)["runs"][0]["marks"])


def test_views_are_bounded_and_say_what_they_leave_out(comparison, recording, monkeypatch):
    monkeypatch.setitem(pages.templates.globals, "MAX_VARIANTS", 2)
    many = ll.Comparison(dict(enumerate([recording, *comparison.recordings] * 2)))
    page = Page(many._repr_html_())
    assert "1 more left out: see comparison[name]" in page.text
    assert sum(tag[1].get("class") == "name" for tag in page.tags) == 2
    table = pages.table(recording.wire)
    assert len(table.rows) == pages.MAX_ROWS < table.total == len(recording.wire)

    for name, limit in {"MAX_AUDIO_S": 2, "MAX_FRAMES": 1, "MAX_ROWS": 7}.items():
        monkeypatch.setattr(replay, name, limit)
    html, frames = report_of(recording), len(recording.frames)
    left_out = f"sound after 2 s; {frames - 1} of {frames} frames; events after the first 7."
    assert left_out in Page(html).text
    sound = media.read_audio(sound_of(html))
    assert len(sound) / media.MIC_RATE == pytest.approx(2, abs=0.2)


@pytest.mark.parametrize("is_long", [False, True])
def test_the_replays_sound_is_both_sides_on_the_calls_axis(recording, monkeypatch, is_long):
    monkeypatch.setattr(replay, "BLOCK_S", 3)
    monkeypatch.setattr(replay, "MAX_AUDIO_S", recording.duration_s * (1.5 if is_long else 3))
    html = report_of(recording)
    assert ("sound above 4 kHz" in html) == is_long
    sound = media.read_audio(sound_of(html))
    for who in ("user", "agent"):
        pcm = media.resample(*recording.audio(who), media.MIC_RATE)
        length = min(len(pcm), len(sound))
        ours, theirs = sound[:length].astype(float), pcm[:length].astype(float)
        assert np.dot(ours, theirs) / np.dot(theirs, theirs) == pytest.approx(1, abs=0.2)


def test_a_file_saved_without_media_or_words_still_shows(comparison):
    bare = ll.load(comparison.save("bare.zip", media=False, words=False))
    for result in (bare, bare.recordings[0]):
        for html in (result._repr_html_(), report_of(result)):
            assert "Saved without media or words" in Page(html).text


def test_the_report_command_writes_the_page(recording):
    recording.save("call.zip")
    assert CliRunner().invoke(report, ["call.zip"]).output == "call.html\n"
    assert len(data_of(Path("call.html").read_text("utf-8"))["images"]) == 2
    CliRunner().invoke(report, ["call.zip", "-o", "quiet.html", "--no-media"])
    quiet = Path("quiet.html").read_text("utf-8")
    assert (data_of(quiet)["images"], sound_of(quiet)) == ({}, b"")
    refused = CliRunner().invoke(report, ["call.zip", "-o", "call.zip"])
    assert "would replace the recording" in str(refused.exception)
    assert ll.load("call.zip").duration_s == recording.duration_s
