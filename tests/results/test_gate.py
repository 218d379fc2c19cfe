"""`assert_no_worse_than`: what it catches, and what it lets pass."""

import asyncio

import pytest
from calls import agent, run, simulated, vad
from google.adk.agents import Agent
from google.adk.tools import FunctionTool
from traces import Builder, tone

import livelab as ll

SCRIPT = ll.Script().type("Book a table").wait_for_reply().type("Ask the sommelier")
CONFIG = vad(silence_duration_ms=1200)


def host(name="book_table", seconds=0.0, helpers=("sommelier",)):
    async def tool():
        """Books a table."""
        await asyncio.sleep(seconds)
        return {"booked": True}

    tool.__name__ = name
    return agent(tools=[FunctionTool(tool)], sub_agents=[Agent(name=n) for n in helpers])


@pytest.fixture(scope="module")
def baseline(tmp_path_factory):
    return run(SCRIPT, CONFIG, host()).save(tmp_path_factory.mktemp("gate") / "baseline.zip")


def complaint(result, baseline, **options):
    with pytest.raises(AssertionError) as raised:
        result.assert_no_worse_than(baseline, **options)
    return str(raised.value)


def test_it_stays_quiet_over_50_unchanged_runs(baseline):
    with simulated(host()) as lab:
        for recording in lab.compare(SCRIPT, {"same": CONFIG}, repeats=50).recordings:
            recording.assert_no_worse_than(baseline)


def test_a_dropped_setting_is_shown_as_a_diff(baseline):
    said = complaint(run(SCRIPT, vad(), host()), baseline)
    assert "- realtimeInputConfig.automaticActivityDetection.silenceDurationMs: 1200\n" in said
    assert "SIMULATED" in said


def test_a_renamed_tool(baseline):
    said = complaint(run(SCRIPT, CONFIG, host("book_a_table")), baseline)
    assert '+ tools.functionDeclarations.name: "book_a_table"' in said
    assert "tool calls changed:\n  - book_table({})" in said


def test_a_slower_tool_unless_its_margin_allows_it(baseline):
    slower = run(SCRIPT, CONFIG, host(seconds=0.5))
    assert "tool_ms of book_table rose from" in complaint(slower, baseline, response_ms=1000)
    slower.assert_no_worse_than(baseline, tool_ms=1000, response_ms=1000)
    ll.load(baseline).assert_no_worse_than(slower)


def test_a_lost_transfer_also_where_the_setup_is_the_same(baseline):
    lost = run(SCRIPT, CONFIG, host(), replies={"sommelier": "Have the red."})
    said = complaint(lost, baseline)
    assert "agents that replied changed:\n  - guide, sommelier\n  + guide" in said
    assert "setup" not in said
    lost.assert_no_worse_than(baseline, ignore=["tools", "agents"])


def test_a_study_names_the_caller_and_a_known_finding_passes():
    scripts = {name: ll.Script().play(ll.samples.clips[name]) for name in ("hello", "hesitant")}
    with simulated() as lab:
        before, after = (
            lab.compare(scripts, {"ours": vad(silence_duration_ms=ms)}) for ms in (1500, 300)
        )
    said = complaint(after, before, ignore="setup")
    assert "[ours, hesitant] New warning cut-off" in said and "hello" not in said
    after.assert_no_worse_than(after)
    assert "[ours, hello] This is in the baseline" in complaint(after["ours", "hesitant"], after)
    with pytest.raises(ll.LabError, match="Save it again"):
        after.assert_no_worse_than(after.save("bare.zip", media=False))
    with pytest.raises(ll.LabError, match="latency=1 is no margin"):
        after.assert_no_worse_than(after, latency=1)


def test_where_runs_vary_it_takes_more_than_the_margin_and_the_interval():
    def calls(*delays_s):
        made = [Builder() for _ in delays_s]
        for call, delay_s in zip(made, delays_s, strict=True):
            call.typed(1, "Hello").reply(1 + delay_s, tone(0.2), "Hi").complete(4)
        return ll.Comparison({"ours": [call.recording() for call in made]})

    before = calls(0.5, 1.5, 0.7, 1.3, 1.0)
    calls(0.6, 1.9, 0.8, 1.6, 1.1).assert_no_worse_than(before)
    assert "The 95% interval is +" in complaint(calls(2.0, 2.1, 1.9, 2.2, 2.0), before)
    assert "too few to rule out chance" in complaint(calls(2.0), calls(1.0))


def test_one_run_is_matched_to_one_and_no_match_at_all_is_no_pass():
    with simulated(host()) as lab:
        first, second = (lab.compare({name: SCRIPT}, {"v": CONFIG}, repeats=2) for name in "ab")
        lab.run(SCRIPT, CONFIG).assert_no_worse_than(first["v", "a"])
        assert "setup changed" in complaint(lab.run(SCRIPT, vad()), first["v", "a"])
    with pytest.raises(ll.LabError, match="nothing to compare"):
        second.assert_no_worse_than(first, ignore="runs")


def test_a_replay_of_a_simulated_call_can_be_held_to_it(baseline):
    original = ll.load(baseline)
    with ll.Lab(host(), backend=ll.Replay(original, call_tools=True)) as lab:
        again = lab.run(ll.Script().replay(original), CONFIG)
    assert again.simulated
    again.assert_no_worse_than(original)
