import warnings

import numpy as np
import pytest
from matplotlib.text import Text

import livelab as ll
from livelab import views
from livelab.views import lanes, studies


def texts(plot):
    return [text.get_text() for text in plot.findobj(Text)]


def test_marks_lie_where_the_tables_say(recording):
    (axes,) = recording.plot().axes
    marks = {line.get_label(): list(line.get_xdata()) for line in axes.lines}
    assert marks["interruption"] == recording.turns["interrupted_s"].dropna().tolist() != []
    assert marks["tool call"] == recording.tools["t_s"].tolist() != []
    assert marks["camera frame"] == pytest.approx(recording.frames["t_s"].tolist(), abs=0.05)
    (turns,) = (lines for lines in axes.collections if lines.get_label() == "turn")
    assert [line[0, 0] for line in turns.get_segments()] == recording.turns["t_s"].tolist()


def test_each_waveform_is_loud_where_its_side_spoke(recording):
    analysis, tracks = recording.analysis, recording.plot().axes[0].collections[:2]
    for track, spans in zip(tracks, (analysis.user_speech, analysis.agent_speech), strict=True):
        t_s, y = track.get_paths()[0].vertices.T
        loud = t_s[abs(y - y.mean()) > 0.03]
        assert (loud.min(), loud.max()) == pytest.approx((spans[0][0], spans[-1][1]), abs=0.25)


def test_every_plot_says_simulated(comparison):
    for plot in (
        comparison.plot(),
        comparison.plot_timing(),
        comparison.plot_tradeoff(),
        comparison.plot_tokens(),
    ):
        assert {"SIMULATED", *comparison} <= set(texts(plot))


def test_a_lane_gives_latency_with_its_cut_off_rate(comparison):
    scores = [text for text in texts(comparison.plot()) if " ms" in text]
    assert [score.split(" · ")[-1] for score in scores] == ["67% cut off", "0% cut off"]


def test_the_tradeoff_and_the_tokens_are_the_tables(comparison):
    points = [line.get_xydata()[0].tolist() for line in comparison.plot_tradeoff().axes[0].lines]
    assert points == comparison.table[["response_ms", "cut_off_rate"]].to_numpy().tolist()
    lines = [line.get_ydata().tolist() for line in comparison.plot_tokens().axes[0].lines]
    assert lines == [run.turns["prompt_tokens"].tolist() for run in comparison.recordings]


def test_a_variant_that_died_is_never_the_best(comparison, died):
    fine = comparison.recordings[0]
    runs = ll.Comparison({"fine": fine, "dead": [died, died], "shaky": [fine, died]})
    plot = runs.plot_tradeoff()
    rates = {rate for line in plot.axes[0].lines for rate in line.get_ydata()}
    assert rates and min(rates) > 0.6
    assert {"fine", "FAILED: dead", "1 of 2 FAILED: shaky"} <= set(texts(plot))
    assert "Not drawn: 2 failed runs" in " ".join(texts(runs.plot()))


def test_every_one_of_24_variants_is_named_and_has_its_own_symbol(comparison, long_names):
    many = ll.Comparison(dict.fromkeys(long_names, comparison.recordings[0]))
    legend = many.plot_tokens().axes[0].get_legend()
    assert len({text.get_text() for text in legend.get_texts()}) == 24
    assert len({(key.get_marker(), key.get_color()) for key in legend.legend_handles}) == 24


def test_variants_at_one_point_are_numbered_as_a_range(comparison):
    quick, slow = comparison.recordings
    runs = ll.Comparison(dict(zip("abcde", [quick, quick, quick, slow, quick], strict=True)))
    assert [text.get_text() for text in runs.plot_tradeoff().axes[0].texts] == ["1–3, 5", "4"]


def test_the_numbers_of_points_that_are_close_do_not_cover_each_other(comparison):
    plot = comparison.plot_tradeoff()
    axes = plot.add_axes((0, 0, 0.5, 0.5), xlim=(0, 40), ylim=(-1, 1))
    studies._number_points(axes, np.array([[20, 0], [21.2, 0], [22.4, 0]]), np.arange(10, 13))
    plot.draw_without_rendering()
    boxes = [Text.get_window_extent(text) for text in axes.texts]
    assert [box.count_overlaps(boxes) for box in boxes] == [1, 1, 1]


def test_a_worst_run_is_headed_by_what_picks_it_out(comparison):
    runs = ll.Comparison({"a": comparison.recordings})
    for plot in (runs.plot_tradeoff(), runs.plot_conditions()):
        assert {"Worst repeat", "repeat 0"} <= set(texts(plot))


def test_marks_that_are_close_do_not_cover_each_other(recording, monkeypatch):
    marks = [lanes.Mark(kind, 1.0, 1.0) for kind in ("cut-off", "interruption", "reconnect")]
    monkeypatch.setattr(lanes, "marks", lambda *_: marks)
    points = [
        tuple(point) for line in recording.plot().axes[0].lines for point in line.get_xydata()
    ]
    assert len(set(points)) == 3 and {t_s for t_s, _ in points} == {1.0}


def bars_ms(plot):
    return np.array([[bar.get_width() for bar in part] for part in plot.axes[0].containers]).T


def test_a_turns_bar_is_its_parts_and_adds_up_to_its_response_time(recording):
    timed, drawn = recording.turns.dropna(subset="response_ms"), bars_ms(recording.plot_timing())
    assert drawn == pytest.approx(
        timed[["server_ms", "tool_wait_ms", "adk_ms", "client_ms"]].values
    )
    assert len(drawn) > 1 and drawn.sum(axis=1) == pytest.approx(timed["response_ms"].values)


def test_a_variants_bar_is_its_mean_and_a_failed_one_has_none(comparison, recording, died):
    runs = ll.Comparison({"both": [recording, *comparison.recordings], "dead": died})
    plot = runs.plot_timing()
    mean_ms = runs.turns.query("variant == 'both'")["response_ms"].mean()
    assert bars_ms(plot).sum(axis=1) == pytest.approx([mean_ms, 0])
    assert "1 of 1 FAILED" in texts(plot)


def test_silences_and_holes_are_marked_where_the_agent_was_not_heard(halting):
    boxes = {
        marks.get_label(): [path.get_extents().intervalx for path in marks.get_paths()]
        for marks in halting.plot().axes[0].collections
    }
    heard = halting.analysis.agent_speech
    assert boxes["silence"][0] == pytest.approx([halting.turns["t_s"][0], heard[0][0]], abs=0.1)
    assert boxes["hole"][0] == pytest.approx([heard[0][1], heard[1][0]], abs=0.1)


def test_a_plot_says_which_runs_it_leaves_out(recording):
    many = ll.Comparison({name: [recording, recording] for name in "abc"})
    shown = " ".join(texts(views.plot_comparison(many.analyses, limit=2)))
    assert "The first 2 of 3 variants. One run of each variant." in shown


def test_dollars_and_any_script_draw_without_a_warning(awkward, recording):
    for result in (awkward, ll.Comparison({"_$5 or $ 你好 \U0010fffd": [recording] * 2})):
        for plot in (
            result.plot(),
            result.plot_timing(),
            result.plot_tradeoff(),
            result.plot_tokens(),
        ):
            with warnings.catch_warnings(action="error"):
                assert plot.png(dpi=30).startswith(b"\x89PNG")
            assert any("$5 or $" in text.replace("\n", " ") for text in texts(plot))
