import pickle
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from traces import Builder, tone

from livelab import Comparison, LabError, load
from livelab.analysis import rows
from livelab.analysis.intervals import interval


def run(name, *delays_s, repeat=0, failed=False, stall=False, reply="Hi", **manifest):
    """A call of typed turns, each answered after one of these delays."""
    call = Builder(name=name, repeat=repeat, **manifest)
    for index, delay_s in enumerate(delays_s):
        call.typed(index * 5 + 1, "Hello").reply(index * 5 + 1 + delay_s, tone(0.2), reply)
        call.complete(index * 5 + 4, usage={"promptTokenCount": 100 * (index + 1)})
    if stall:
        call.record(2, "stall", seconds=0.5, tool=None)
    if failed:
        call.record(20, "end", cause="closed", message="Closed.", code=1011, reason="Gone.")
    return call.recording()


def verdict(base, other, **manifest):
    sides = {"a": base, "b": other}
    runs = {name: [run(name, delay, **manifest) for delay in sides[name]] for name in sides}
    return Comparison(runs).differences().set_index("metric").loc["response_ms"]


def test_runs_are_ordered_by_variant_and_then_repeat():
    comparison = Comparison([run(name, repeat=repeat) for repeat in (1, 0) for name in "ba"])
    order = [(r.name, r.trace.manifest["repeat"]) for r in comparison.recordings]
    assert order == [("b", 0), ("b", 1), ("a", 0), ("a", 1)]
    assert (comparison["a"], comparison["a", 1]) == tuple(comparison.recordings[2:])
    assert list(comparison) == ["b", "a"]
    with pytest.raises(KeyError, match="no run 'c'"):
        comparison["c"]


def test_the_table_shows_only_the_fields_that_differ():
    def config(silence_ms, **more):
        detection = {"silence_duration_ms": silence_ms, "prefix_padding_ms": 20}
        return {"realtime_input_config": {"automatic_activity_detection": detection}, **more}

    runs = [run("a", 1, config=config(300)), run("b", 1, config=config(800, session_resumption={}))]
    table = Comparison(runs).table
    assert list(table.columns[:3]) == ["silence_duration_ms", "session_resumption", "runs"]
    assert list(table.silence_duration_ms) == [300, 800]
    assert list(table.session_resumption.fillna("unset")) == ["unset", "on"]
    assert list(table.columns).index("cut_off_rate") == list(table.columns).index("response_ms") + 1


def test_failed_runs_are_counted_and_they_and_stalled_turns_stay_out_of_the_figures():
    a = [run("a", 2.5, 1.0, stall=True), run("a", 2.0), run("a", 0.1, failed=True)]
    comparison = Comparison({"a": a, "b": run("b", failed=True)})
    table = comparison.table
    assert (list(table.runs), list(table.failed)) == ([3, 1], [1, 1])
    assert table.response_ms["a"] == 1500 and pd.isna(table.response_ms["b"])
    assert pd.isna(table.tokens["b"]) and pd.isna(table.cut_off_rate["a"])
    verdicts = comparison.differences().set_index("metric").verdict
    assert verdicts["response_ms"] == verdicts["cut_off_rate"] == "not measured"


@pytest.mark.parametrize("sessions", [1, 2, 3])
def test_a_few_sessions_cannot_tell_however_far_apart(sessions):
    row = verdict([0.5] * sessions, [2.5] * sessions)
    assert (row.difference, row.verdict) == (2000, "cannot tell yet")
    assert pd.isna(row.low) and pd.isna(row.high)


def test_many_turns_in_one_session_are_still_one_session():
    differences = Comparison([run("a", *[0.5] * 12), run("b", *[2.5] * 12)]).differences()
    assert set(differences.verdict) == {"cannot tell yet", "not measured"}


def test_enough_sessions_tell_a_real_difference_and_not_noise():
    base = [1.0, 1.1, 0.9, 1.2, 1.0]
    real, noise = verdict(base, [0.6, 0.5, 0.7, 0.6, 0.4]), verdict(base, [1.1, 0.8, 1.0, 1.3, 0.9])
    assert real.verdict == "lower" and real.low < real.difference == -480 < real.high < 0
    assert noise.verdict == "cannot tell yet" and noise.low < 0 < noise.high


@pytest.mark.parametrize("sizes", [(4, 4), (5, 9)])
def test_the_interval_holds_the_true_difference_19_times_in_20(sizes):
    random = np.random.default_rng(0)
    skewed = [[random.lognormal(size=size) for size in sizes] for _ in range(300)]
    held = [low <= 3 <= high for low, high in (interval(a, b + 3) for a, b in skewed)]
    assert 0.92 <= np.mean(held) < 0.995


def test_deterministic_runs_get_a_verdict_and_no_interval():
    rows = [verdict([1.0] * 4, [other] * 4, deterministic=True) for other in (1.0, 1.5)]
    assert [row.verdict for row in rows] == ["same", "higher"]
    assert all(pd.isna(row.low) and pd.isna(row.high) for row in rows)


def test_a_difference_that_a_tools_real_time_could_make_gets_no_exact_verdict():
    def with_tool(delay_s, tool_s):
        call = Builder(deterministic=True)
        call.typed(1, "Hello")
        call.record(1.1, "tool", phase="start", id="1", name="look_up")
        call.record(1.1 + tool_s, "tool", phase="end", id="1", name="look_up")
        return call.reply(1 + delay_s + tool_s, tone(0.2), "Hi").complete(4).recording()

    runs = {"a": with_tool(1, 0.008), "noise": with_tool(1, 0.02), "slow": with_tool(1.3, 0.008)}
    verdicts = Comparison(runs).differences().set_index(["variant", "metric"]).verdict
    assert list(verdicts["noise"][["response_ms", "tool_ms"]]) == ["cannot tell yet"] * 2
    assert list(verdicts["slow"][["response_ms", "tool_ms"]]) == ["higher", "same"]


def test_a_whole_number_stays_whole_beside_a_variant_that_leaves_it_unset():
    runs = [run("a", 1), run("b", 1, config={"compression": {"trigger_tokens": 8000}})]
    assert list(map(str, Comparison(runs).table.trigger_tokens)) == ["<NA>", "8000"]


def test_what_cannot_be_compared_is_refused():
    with pytest.raises(LabError, match="simulated"):
        Comparison([run("a"), run("b", backend="simulator")])
    with pytest.raises(LabError, match="Name them"):
        Comparison([run("a"), run("a")])
    with pytest.raises(LabError, match="no variant 'c'"):
        Comparison([run("a"), run("b")]).differences("c")


def test_counters_tokens_and_transcripts_stand_side_by_side():
    comparison = Comparison([run("a", 1), run("b", 1, 1, reply="Hey")])
    assert list(comparison.counters.loc["speaker", "yielded"]) == [1, 2]
    assert comparison.counters.loc["speaker", "played"].isna().all()
    tokens = comparison.tokens[["variant", "turn", "prompt_tokens"]]
    assert tokens.to_numpy().tolist() == [["a", 0, 100], ["b", 0, 100], ["b", 1, 200]]
    changes = comparison.transcript_differences()[["speaker", "baseline", "text"]].fillna("-")
    assert changes.to_numpy().tolist() == [["user", "-", "Hello"], ["agent", "Hi", "Hey / Hey"]]


def test_a_comparison_of_one_run_is_saved_as_a_comparison():
    comparison = Comparison([run("a", 1)])
    reopened = load(comparison.save("one.zip"))
    assert isinstance(reopened, Comparison) and reopened.table.equals(comparison.table)
    assert reopened.differences().empty


@pytest.mark.parametrize("backend", ["simulator", "gemini"])
def test_every_table_of_the_simulator_says_so_and_is_a_dataframe(backend):
    both = Comparison([run(name, 1, backend=backend) for name in "ab"])
    names = "events wire transcript turns counters connections tools frames settings findings"
    tables = [getattr(both["a"], name) for name in names.split()]
    tables += [both.table, both.sessions, both.counters, both.tokens]
    tables += [both.differences(), both.transcript_differences()]
    tables += [both["a"].turns[["user"]].head(1), pickle.loads(pickle.dumps(both.table))]
    for table in tables:
        assert isinstance(table, pd.DataFrame)
        for shown in (repr(table), str(table), table._repr_html_()):
            assert shown.count("SIMULATED") == (backend == "simulator")


def test_a_run_is_summed_up_once_for_all_tables_and_views(monkeypatch):
    summarize = Mock(wraps=rows.summarize)
    monkeypatch.setattr(rows, "summarize", summarize)
    both = Comparison([run(name, 1) for name in "ab"])
    assert (len(both.table), len(both.sessions)) == (2, 2)
    assert "Differences from a" in both._repr_html_()
    assert summarize.call_count == 2


def test_changing_a_table_changes_nothing_else():
    call = run("a", 1)
    turns = call.turns
    turns["response_ms"] = 0
    assert call.turns.response_ms[0] == 1000
