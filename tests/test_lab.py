"""What the Lab refuses, and what it says when a call fails."""

import itertools

import pytest
from calls import TYPED, agent, picture
from google.adk.agents import BaseAgent, RunConfig
from google.adk.tools.agent_tool import AgentTool

import livelab as ll


def test_a_refused_key_is_told_once_with_its_fix(sim_lab, capsys):
    lab = sim_lab(faults=ll.Fault("bad_key"))
    lab.run(TYPED)
    told = capsys.readouterr().err
    assert "API key not valid" in told and "GOOGLE_API_KEY" in told
    lab.compare(TYPED, ll.vary(temperature=[0, 0.5, 1]))
    told = capsys.readouterr().err
    assert told.count("API key not valid") == told.count("Fix:") == 1 and "3 calls" in told


def test_a_call_that_works_says_nothing(sim_lab, capsys):
    sim_lab().compare(TYPED, ll.vary(temperature=[0, 1]))
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize("values", [range(10**10), itertools.count()])
def test_a_vast_range_of_values_is_refused(values):
    with pytest.raises(ll.LabError, match="over 1000 variants"):
        ll.vary(silence_duration_ms=values)


def test_a_call_longer_than_the_limit_is_refused(sim_lab):
    for start in (sim_lab, sim_lab().open, sim_lab().talk):
        with pytest.raises(ll.LabError, match="6 hours"):
            start(max_seconds=10**6)


def test_an_unknown_tool_or_option_is_refused_by_name(make_lab):
    with pytest.raises(ll.LabError, match="call_tools= names 'get_wether'"):
        backend = ll.Simulator(speech=False, call_tools=["get_wether"])
        make_lab(ll.samples.guide, backend=backend).run(TYPED)
    with pytest.raises(ll.LabError, match="no option 'run_dir'"):
        make_lab(run_dir=None)


def test_a_variant_shows_no_secret():
    config = RunConfig(
        http_options={"headers": {"Authorization": "hunter2-hunter2"}},
        session_resumption={"handle": "a-private-handle"},
    )
    shown = repr(ll.vary(config, silence_duration_ms=300))
    assert "hunter2" not in shown and "private" not in shown and "300" in shown


def test_a_remote_agent_inside_a_tool_is_refused_by_name(sim_lab):
    class RemoteA2aAgent(BaseAgent):
        """Has the name of ADK's class, whose own needs a package that is not installed."""

    inner = BaseAgent(name="desk", sub_agents=[RemoteA2aAgent(name="far")])
    with pytest.raises(ll.LabError, match="remote agent 'far'"):
        sim_lab(agent(tools=[AgentTool(inner)])).run(TYPED)


def test_a_typed_question_leaves_the_model_time_to_see_a_picture(sim_lab):
    script = ll.Script().show(picture()).type("One").camera(picture()).type("Two").type("Three")
    recording = sim_lab().run(script)
    one, two, three = recording.turns.t_s
    first, second = recording.frames.t_s[:2]
    assert (one - first, two - second, three - two) == pytest.approx((1.5, 1.5, 0), abs=0.01)
