"""`lab.compare`, on the lab's loop, on executors and from the command line."""

import asyncio
import multiprocessing
import os
import pickle
import signal
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import pytest
from calls import TYPED, agent
from click.testing import CliRunner
from google.adk.agents import RunConfig
from scripted_server import answer_text, scripted_server

import livelab as ll
from livelab import service
from livelab.cli import main
from livelab.study import sweep

HESITANT = ll.Script().play(ll.samples.hesitant)
SILENCES = ll.vary(silence_duration_ms=[300, 1500])


def temperature(peer):
    return peer.setup["generationConfig"]["temperature"]


def test_one_failed_variant_fails_no_other(sim_lab):
    variants = {"bad": RunConfig(explicit_vad_signal=True), "good": RunConfig()}
    comparison = sim_lab().compare(TYPED, variants, progress=False)
    assert comparison.table.failed.tolist() == [1, 0]
    assert "explicit_vad_signal" in str(comparison["bad"].error)


def test_repeats_are_interleaved(make_lab):
    with scripted_server() as server:
        comparison = make_lab().compare(
            TYPED, ll.vary(temperature=[0, 1]), repeats=2, concurrency=1
        )
    assert [temperature(peer) for peer in server.peers] == [0, 1, 0, 1]
    assert [run.name[-1] for run in comparison.recordings] == ["0", "0", "1", "1"]


def test_a_gemini_sweep_limits_its_size_and_its_concurrency(make_lab):
    at_once = []

    async def play(peer):
        at_once.append(len(lab.sessions))
        await answer_text(peer)

    with scripted_server(play) as server:
        lab, variants = make_lab(), ll.vary(seed=range(11))
        with pytest.raises(ll.LabError, match="max_sessions=11"):
            lab.compare(TYPED, variants)
        assert server.peers == []
        lab.compare(TYPED, variants, concurrency=3, max_sessions=11)
    assert (len(at_once), max(at_once)) == (11, 3)


def test_a_gemini_sweep_backs_off_on_quota(make_lab, monkeypatch):
    monkeypatch.setattr(sweep, "QUOTA_BACKOFF_S", (0.01, 0.02, 0.04))

    async def play(peer):
        if peer.number < 2:
            await peer.ws.close(1011, service.CLOSES["quota"].reason[:120])
        await answer_text(peer)

    with scripted_server(play) as server:
        comparison = make_lab().compare(TYPED, {"only": None})
    assert (comparison["only"].error, len(server.peers)) == (None, 3)


def test_an_interrupted_sweep_keeps_what_finished(make_lab):
    async def play(peer):
        if peer.number == 2:
            os.kill(os.getpid(), signal.SIGINT)
            await asyncio.sleep(100)
        await answer_text(peer)

    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    with scripted_server(play), pytest.raises(KeyboardInterrupt, match=r"2 finished runs"):
        lab = make_lab()
        lab.compare(TYPED, ll.vary(seed=range(5)), concurrency=1)
    signal.signal(signal.SIGINT, usual)
    assert (list(lab.comparison), lab.sessions) == (["seed=0", "seed=1"], [])


def test_it_names_the_real_tools_that_it_may_run_and_shows_progress(sim_lab, capsys, monkeypatch):
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    import ipykernel  # noqa: F401 (being imported does not make this a notebook)

    def send_email():
        pass

    def look_up():
        pass

    lab = sim_lab(agent(tools=[send_email, look_up]), tools={"look_up": lambda: None})
    lab.compare(TYPED, SILENCES)
    printed = capsys.readouterr().err
    assert printed.index("real tools: send_email.") < printed.index("SIMULATED runs")
    assert "2/2" in printed


@pytest.fixture
def dask_pool():
    from distributed import Client, LocalCluster

    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_port": 0}
    cluster = LocalCluster(n_workers=1, threads_per_worker=2, **options)
    with cluster, Client(cluster) as client:
        yield client.get_executor()


@pytest.mark.parametrize("kind", ["spawn", "dask"])
def test_an_executor_gives_the_serial_results(sim_lab, request, kind):
    lab = sim_lab(ll.samples.guide)
    serial = lab.compare(HESITANT, SILENCES, repeats=2)
    if kind == "dask":
        pool = request.getfixturevalue("dask_pool")
    else:
        pool = ProcessPoolExecutor(1, multiprocessing.get_context(kind))
    with pool:
        spread = lab.compare(HESITANT, SILENCES, repeats=2, executor=pool)
    assert spread.table.equals(serial.table)
    for there, here in zip(spread.recordings, serial.recordings, strict=True):
        assert there.wire.equals(here.wire)
        assert there.trace.media("speaker") == here.trace.media("speaker")
    assert len(lab.recordings) == 8


def test_an_executor_needs_a_folder_and_is_sent_no_key(make_lab, monkeypatch):
    sent = []

    class Watched(ThreadPoolExecutor):
        def submit(self, *work):
            sent.append(pickle.dumps(work))
            return super().submit(*work)

    monkeypatch.setenv("GOOGLE_API_KEY", "planted-key")
    with scripted_server(), Watched(1) as pool:
        with pytest.raises(ll.LabError, match="agent folder"):
            make_lab().compare(TYPED, SILENCES, executor=pool)
        comparison = make_lab(ll.samples.guide).compare(TYPED, SILENCES, executor=pool)
    assert (comparison.table.failed.sum(), len(sent)) == (0, 2)
    assert b"planted-key" not in b"".join(sent)


def test_the_command_compares_the_sample_on_the_simulator():
    result = CliRunner().invoke(main, ["compare", "--no-speech", "--save", "out.zip"])
    assert result.exit_code == 0
    assert "SIMULATED" in result.stdout
    assert "response_ms" in result.stdout
    assert ll.load("out.zip").table.turns.tolist() == [3, 2, 1]


def test_the_simulators_options_never_start_a_billed_run():
    with scripted_server() as server:
        result = CliRunner().invoke(main, ["compare", str(ll.samples.guide), "--no-speech"])
    assert (result.exit_code, "need --simulator" in result.output, server.peers) == (2, True, [])


@pytest.mark.parametrize(
    ("arguments", "code", "says"),
    [
        (["--vary", "silence_duration_ms=1500"], 0, "1500"),
        (["--vary", "silence_duration_ms=300,1500"], 1, "cut-off"),
        (["--vary", "silence_duration_ms=300", "--ignore", "cut-off"], 0, "300"),
        (["--text", "Get the weather", "--call-tool", "get_weather"], 0, "real tools: get_weather"),
        (["--vary", "seed=1", "--vary", "seed=2", "--text", "Hi"], 0, "seed=1"),
        (["--vary", "voice_name=Puck, Kore", "--text", "Hi"], 0, "voice_name=Kore"),
        (["--vary", 'instruction="Be brief, and kind"', "--text", "Hi"], 0, "brief, and kind"),
        (["--vary", "instruction=Be brief, and kind"], 2, "double quotes"),
        (["--vary", "trigger_tokens=16,000"], 2, "without commas"),
        (["--vary", "silence_ms=300"], 2, "Did you mean"),
        (["--audio", "missing.m4a"], 2, "missing.m4a"),
        (["--config", "missing.json"], 2, "missing.json"),
    ],
)
def test_the_commands_exit_code_tells_the_health_of_the_runs(arguments, code, says):
    command = ["compare", str(ll.samples.guide), "--simulator", "--no-speech", *arguments]
    result = CliRunner().invoke(main, command)
    assert (result.exit_code, says in result.output) == (code, True), result.output
