"""`Script.expect`, through real ADK."""

import pytest
from calls import agent, run
from google.adk.agents import Agent
from google.adk.tools import ToolContext

import livelab as ll


def book(people: int, tool_context: ToolContext):
    """Books a table."""
    tool_context.state["order"] = {"people": people, "paid": False}
    return {"booked": people}


REPLIES = {
    "table": ll.ToolCall("book", {"people": 4}, then="Booked for four."),
    "wine": ll.ToolCall("transfer_to_agent", {"agent_name": "sommelier"}),
}
ASKED = ll.Script(state={"guest": "Ada"}).type("Hello").wait_for_reply().type("A table, please")


def call(script):
    return run(
        script, root=agent(tools=[book], sub_agents=[Agent(name="sommelier")]), replies=REPLIES
    )


def misses(recording):
    return recording.findings.message[recording.findings.code == "expectation-failed"].tolist()


def test_what_came_as_expected_is_healthy():
    script = ASKED.expect(
        tool="book", args={"people": 4}, says="booked for (four|4)", agent="guide"
    )
    script = script.expect(state={"order": {"people": 4}, "guest": "Ada"}, within_ms=5000)
    script = script.expect(interrupted=False).type("And the wine?").expect(agent="sommelier")
    recording = call(script)
    assert len(recording.trace.of("expect")) == 4
    recording.assert_healthy()


def test_a_miss_shows_the_turn_what_was_expected_and_what_came_also_once_saved():
    script = ASKED.expect(tool="book", args={"people": 2}, says="You said", agent="sommelier")
    recording = call(script.expect(state={"order": {"paid": True}}, within_ms=1, interrupted=True))
    took_ms = recording.turns.response_ms[1]
    assert [m.removeprefix('Turn 1 ("A table, please"): expected ') for m in misses(recording)] == [
        'a call of book({"people": 2}), and got book({"people": 4}).',
        'words that match "You said", and got "Booked for four.".',
        "a reply from sommelier, and got one from guide.",
        'the state {"order": {"paid": true}}, and got {"order": {"people": 4, "paid": false}}.',
        f"a reply within 1 ms, and got one after {took_ms:,.0f} ms.",
        "an interruption, and got none.",
    ]
    assert misses(ll.load(recording.save("call.zip"))) == misses(recording)
    bare = ll.load(recording.save("bare.zip", words=False))
    assert "You said" not in repr(bare.trace.records) and "paid" not in repr(bare.trace.records)
    with pytest.raises(AssertionError, match=r"not checked: .*expectation-failed"):
        bare.assert_healthy()


def test_an_earlier_turns_tool_does_not_meet_a_later_expectation():
    (miss,) = misses(call(ASKED.wait_for_reply().type("Thanks").expect(tool="book")))
    assert miss == 'Turn 2 ("Thanks"): expected a call of book(…), and got no tool call.'


def test_a_spoken_barge_in_is_an_interruption_with_a_reply_of_its_own():
    script = ll.Script().play(ll.samples.hello).wait_for_speech(then=0.2)
    script = script.play(ll.samples.interruption).expect(interrupted=True, within_ms=3000)
    assert misses(call(script.expect(within_ms=100)))[0].startswith("Turn 1")
    assert misses(call(script)) == []


def test_a_call_that_ends_early_does_not_pass_unchecked(sim_lab):
    script = ll.Script().type("Hello").pause(30).expect(says="Hello").type("Bye").expect(says="Bye")
    (miss,) = misses(sim_lab(max_seconds=10).run(script))
    assert miss.startswith("The call ended before") and "Bye" in miss


@pytest.mark.parametrize(
    "wanted", [{}, {"args": {"a": 1}}, {"says": "("}, {"tool": book}, {"state": {"a": {1}}}]
)
def test_an_expectation_that_cannot_be_checked_is_refused(wanted):
    with pytest.raises(ll.LabError):
        ll.Script().expect(**wanted)
