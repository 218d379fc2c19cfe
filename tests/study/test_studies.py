"""Many scripts and conditions: tables, verdicts, the choice, workers and the command."""

import copy
import os
import shutil
import signal
import threading
from pathlib import Path
from unittest.mock import Mock

import pytest
from calls import TYPED, agent, simulated
from click.testing import CliRunner
from matplotlib.text import Text
from scripted_server import scripted_server
from traces import Builder, tone

import livelab as ll
from livelab.cli import main
from livelab.study import shelf, sweep

SCRIPTS = {name: ll.Script().play(ll.samples.clips[name]) for name in ("hello", "hesitant")}
VARIANTS = ll.vary(silence_duration_ms=[300, 1500])
QUICK, PATIENT = VARIANTS
LINES = ll.conditions(snr_db=[None, 20])


@pytest.fixture(scope="module")
def study():
    with simulated() as lab:
        return lab.compare(SCRIPTS, VARIANTS, conditions=LINES)


def made(delays_s):
    """A deterministic study, from {(variant, script, condition): the reply's delay or None}."""
    runs = []
    for (name, script, condition), delay_s in delays_s.items():
        call = Builder(name=name, script=script, condition=condition, deterministic=True)
        call.typed(1, "Hello").reply(1 + (delay_s or 0.1), tone(0.2), "Hi").complete(9)
        if delay_s is None:
            call.record(20, "end", cause="closed", message="Closed.", code=1011, reason="Gone.")
        runs.append(call.recording())
    return ll.Comparison(runs)


def response(comparison):
    return comparison.differences().set_index("metric").loc["response_ms"]


def test_each_run_can_be_found_in_tables_and_by_key_also_once_saved(study):
    for runs in (study, ll.load(study.save("study.zip")), copy.deepcopy(study)):
        assert runs.sessions.equals(study.sessions) and runs.table.runs.tolist() == [4, 4]
        one = runs[QUICK, "hesitant", "snr_db=20"]
        assert one is runs.recordings[3] is runs[QUICK, "hesitant", "snr_db=20", 0]
        assert runs[QUICK, "snr_db=20"] is runs.recordings[1]
        turns = runs.turns.query(
            "variant == @QUICK and script == 'hesitant' and condition != 'clean'"
        )
        assert turns.t_s.tolist() == one.turns.t_s.tolist()
    assert set(study.transcript_differences().script) == {"hesitant"}
    assert len(study.plot_tokens().axes[0].lines) == 8
    assert "hesitant" in study._repr_html_() and study.to_html("study.html").exists()
    with pytest.raises(AssertionError, match="hesitant, snr_db=20, repeat 0"):
        study.assert_healthy()
    bare = ll.load(study.save("bare.zip", words=False)).sessions
    assert set(bare.condition) == set(LINES) and len(set(bare.script) - set(SCRIPTS)) == 2


def test_a_table_reads_no_run_back_from_disk(study):
    shelf._read.cache_clear()
    assert len(study.table) + len(study.sessions) + len(study.worst()) == 18
    assert shelf._read.cache_info().misses == 0


def test_two_clips_give_no_verdict_however_many_conditions(study):
    assert set(study.differences().verdict) <= {"cannot tell yet", "not measured"}
    many = {(v, s, str(c)): d for v, d in (("a", 1), ("b", 2)) for s in "xy" for c in range(6)}
    assert response(made(many)).verdict == "cannot tell yet"


def test_pairing_sees_a_small_change_among_very_different_callers():
    delays_s = {("a", str(n), "clean"): 1 + n for n in range(6)}
    delays_s |= {("b", str(n), "clean"): 1.05 + n * 1.01 for n in range(6)}
    # A case that failed on one side leaves both, or it would count as a difference.
    row = response(made(delays_s | {("a", "0", "bad"): 6, ("b", "0", "bad"): None}))
    assert (row.verdict, row.scripts, row.difference) == ("higher", 6, 75)
    assert 25 < row.low < 60 and 90 < row.high < 125


def test_the_best_is_the_quickest_within_the_limits(study):
    assert study.best() is VARIANTS[QUICK]
    assert study.best(cut_off_rate=0.05) is study.best("tokens") is VARIANTS[PATIENT]
    reopened = ll.load(study.save("study.zip"))
    assert reopened.best(cut_off_rate=0.05).python() == VARIANTS[PATIENT].python()
    with pytest.raises(ll.LabError, match=r"nearest is 'silence_duration_ms=1500': response_ms is"):
        study.best(cut_off_rate=0, response_ms=1000)
    with pytest.raises(ll.LabError, match="wer was not measured"):
        study.best(wer=0.1)
    with pytest.raises(ll.LabError, match="no figure 'latency'"):
        study.best(latency=1)


def test_a_variant_with_a_failed_run_is_never_the_best():
    runs = made({("a", "x", "c"): 0.5, ("a", "y", "c"): None, ("b", "x", "c"): 2})
    with pytest.raises(ll.LabError, match="nearest is 'b'"):
        runs.best(response_ms=1000)
    assert runs.recordings[runs.worst("response_ms").index[0]] is runs["a", "y"]


def test_a_variant_that_missed_an_expectation_is_never_the_best():
    with simulated(agent()) as lab:
        runs = lab.compare(ll.Script().type("Hi").expect(says="Goodbye"), VARIANTS)
    with pytest.raises(ll.LabError, match="expectation-failed is 1"):
        runs.best()


def test_the_plots_show_the_tables_and_name_the_worst_runs(study):
    rates = study.sessions.groupby(["variant", "condition"], sort=False).cut_off_rate.mean()
    cells = [text.get_text() for text in study.plot_conditions().axes[0].texts]
    assert cells == [*(f"{rate:.0%}" for rate in rates), *LINES]
    for plot in (study.plot_tradeoff(), study.plot_conditions()):
        assert {"SIMULATED", *VARIANTS, "hesitant · clean"} <= {
            t.get_text() for t in plot.findobj(Text)
        }


def test_workers_give_the_serial_results_for_an_agent_that_no_module_has(study):
    with simulated(agent(before_agent_callback=lambda callback_context: None)) as lab:
        spread = lab.compare(SCRIPTS, VARIANTS, conditions=LINES, workers=2)
    assert spread.sessions.equals(study.sessions)
    for there, here in zip(spread.recordings, study.recordings, strict=True):
        assert there.wire.equals(here.wire) and there.trace.media("mic") == here.trace.media("mic")


def test_what_cannot_reach_a_worker_is_named():
    lock = threading.Lock()
    root = agent(before_agent_callback=lambda callback_context: lock and None)
    with simulated(root) as lab, pytest.raises(ll.LabError, match=r"sent to a worker.*lock"):
        lab.compare(TYPED, VARIANTS, workers=2)


def test_scripts_and_conditions_count_towards_geminis_limit(make_lab):
    with scripted_server() as server, pytest.raises(ll.LabError, match="max_sessions=16"):
        make_lab().compare(SCRIPTS, VARIANTS, conditions=LINES, repeats=2)
    assert server.peers == []


def command(*arguments):
    start = ["compare", str(ll.samples.guide), "--simulator", "--no-speech"]
    return CliRunner().invoke(main, [*start, *map(str, arguments)])


def test_the_command_takes_callers_conditions_a_model_and_a_baseline():
    Path("callers").mkdir()
    shutil.copy(ll.samples.hello, "callers")
    study = ["--audio", "callers", "--audio", ll.samples.question, "--condition", "snr_db=off,20"]
    first = command(*study, "--save", "base.zip")
    assert (first.exit_code, first.stderr) == (0, "")
    runs = ll.load("base.zip").sessions[["script", "condition", "turns"]].values.tolist()
    assert runs == [[name, line, 1] for name in ("hello", "question") for line in LINES]
    assert command(*study, "--baseline", "base.zip").exit_code == 0
    other = command(*study, "--baseline", "base.zip", "--model", "gemini-3.1-flash-live-preview")
    assert other.exit_code == 1 and '+ model: "models/gemini-3.1' in other.output


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        (["--condition", "snr=10"], "not one of snr_db"),
        (["--baseline", "missing.zip"], "missing.zip"),
        (["--margin", "response_ms=1"], "needs --baseline"),
    ],
)
def test_the_command_refuses_bad_input_before_anything_runs(arguments, says):
    result = command(*arguments, "--save", "out.zip")
    assert (result.exit_code, says in result.output, Path("out.zip").exists()) == (2, True, False)


def test_the_command_keeps_what_finished_before_an_error(monkeypatch):
    outcomes = [sweep.outcome_of]
    monkeypatch.setattr(sweep, "outcome_of", lambda trace: outcomes.pop()(trace))
    result = command("--text", "Hi", "--vary", "seed=1,2", "--save", "out.zip")
    assert result.exit_code == 1 and "out.partial.zip" in result.stderr
    assert list(ll.load("out.partial.zip")) == ["seed=1"]


def test_the_command_keeps_what_finished_before_sigterm(monkeypatch):
    def shelve_and_terminate(outcome):
        if outcome.trace.manifest["name"] == "seed=1":
            os.kill(os.getpid(), signal.SIGTERM)
        return shelf.shelve(outcome)

    monkeypatch.setattr(sweep, "shelve", shelve_and_terminate)
    result = command("--text", "Hi", "--vary", "seed=0,1,2,3,4,5,6,7,8,9", "--save", "out.zip")
    assert result.exit_code == 1 and "seed=0" in list(ll.load("out.partial.zip"))
    assert signal.getsignal(signal.SIGTERM) is not signal.default_int_handler


def test_the_command_saves_though_its_output_is_closed(monkeypatch):
    monkeypatch.setattr("click.echo", Mock(side_effect=OSError("The pipe is closed.")))
    command("--text", "Hi", "--save", "out.zip")
    assert len(ll.load("out.zip")) == 1
