"""No run of a comparison sways another."""

import random

import pytest
from calls import TYPED, agent
from google.adk.sessions import InMemorySessionService
from google.adk.tools import ToolContext
from google.genai import types

import livelab as ll
from livelab import clock

GREET = {"Hi": ll.ToolCall("greet")}


async def greet(tool_context: ToolContext):
    """Says less to a user whom it has met, by any of the ways in which ADK remembers."""
    state = tool_context.state
    met = [
        state.get("user:seen"),
        state.get("app:calls"),
        await tool_context.load_artifact("user:note"),
        (await tool_context.search_memory("Hi")).memories,
    ]
    state["user:seen"], state["app:calls"] = True, state.get("app:calls", 0) + 1
    await tool_context.save_artifact("user:note", types.Part(text="met"))
    await tool_context.add_session_to_memory()
    return {"say": "Back again." if any(met) else "Welcome. Let me tell you all about us."}


@pytest.mark.parametrize("seed", range(3))
def test_the_order_of_variants_changes_no_result(sim_lab, seed):
    lab = sim_lab(agent(tools=[greet]), replies=GREET)
    script = TYPED.wait_for_reply().play(ll.samples.hesitant)
    variants = list(ll.vary(silence_duration_ms=[300, 800, 1500]).items())
    shuffled = random.Random(seed).sample(variants, len(variants))
    first, second = (lab.compare(script, dict(order)) for order in (variants, shuffled))
    for name, _ in variants:
        assert "Welcome" in first[name].tools.response[0]["say"]
        for column in ("user", "agent", "cut_off", "prompt_tokens"):
            assert first[name].turns[column].equals(second[name].turns[column])


@pytest.mark.parametrize("service", [None, "sqlite:///sessions.db", InMemorySessionService()])
def test_a_run_sees_its_own_shared_keys_and_leaves_none(sim_lab, service):
    def count(tool_context: ToolContext):
        tool_context.state["user:n"] = tool_context.state["user:n"] + 1
        tool_context.state["app:n"] = tool_context.state.get("app:n", 0) + 1
        return [tool_context.state["user:n"], tool_context.state["app:n"]]

    replies = {"Hi": ll.ToolCall("count")}
    lab = sim_lab(
        agent(tools=[count]), replies=replies, session_service=service, state={"user:n": 5}
    )
    comparison = lab.compare(TYPED.wait_for_reply().type("Hi"), ll.vary(temperature=[0, 1]))
    for recording in comparison.recordings:
        assert [r["result"] for r in recording.tools.response] == [[6, 1], [7, 2]]
    if isinstance(service, InMemorySessionService):
        assert len(clock.run(service.list_sessions(app_name="guide")).sessions) == 2
        assert not service.app_state


def test_calls_that_are_not_compared_share_a_users_state_as_in_adk(sim_lab):
    lab = sim_lab(agent(tools=[greet]), replies=GREET)
    said = [lab.run(TYPED).tools.response[0]["say"] for _ in range(2)]
    assert said[1] == "Back again." != said[0]
