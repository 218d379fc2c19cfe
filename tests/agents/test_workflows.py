"""Workflow graphs, agents inside other things, and models that are not Gemini's own."""

import asyncio

import pytest
from bridge.clients import connect, hosted, read
from calls import MODEL, TYPED, agent, alarms, only
from google.adk.agents import Agent, BaseAgent
from google.adk.live import (
    AgentSpokenOutput,
    AudioChunk,
    CascadeLive,
    GeminiSTT,
    GeminiTTS,
    LiveEgress,
    LiveIngress,
    UserTurnFinished,
)
from google.adk.models import BaseLlm, LlmResponse
from google.adk.tools import FunctionTool
from google.adk.workflow import Workflow, node
from google.genai import types

import livelab as ll

TEXT = "gemini-3.5-flash"
FINISH = {"^bye": ll.ToolCall("finish_task", {"result": "done"})}


class Local(BaseLlm):
    model: str = "local"

    async def generate_content_async(self, llm_request, stream=False):
        yield LlmResponse(content=types.ModelContent("Good day."))


def look_up() -> str:
    return "Ada likes tea"


def get_menu() -> dict:
    """Lists the drinks."""
    return {"drinks": "tea"}


def text_agent(name="briefer", model=TEXT, **fields):
    return Agent(name=name, model=model, instruction="Sum up.", **fields)


def desk(name="desk", **fields):
    return Agent(name=name, model=MODEL, mode="task", instruction="Take orders.", **fields)


def graph(*nodes, name="cafe"):
    return Workflow(name=name, edges=[("START", *nodes)])


def outputs(recording):
    """What each node gave the next, by the node's name."""
    events = [record.data for record in recording.trace.of("event")]
    return {
        event["nodeInfo"]["path"].rpartition("/")[2].partition("@")[0]: (
            event.get("output") or event["content"]["parts"][0]["text"]
        )
        for event in events
        if "outputFor" in event["nodeInfo"]
    }


def test_nested_graphs_run_from_node_to_node_with_no_key(make_lab):
    root = graph(graph(look_up, text_agent(), name="prepare"), desk(), desk("till"))
    before = repr(root)
    lab = make_lab(root, backend=ll.Simulator(speech=False, replies=FINISH))
    script = ll.Script().wait_for_speech().wait_for_reply().type("Bye").wait_for_reply()
    recording = lab.run(script.type("Thanks"))
    assert outputs(recording)["briefer"] == "You said: Ada likes tea"
    said = recording.transcript.query("speaker == 'agent'")
    assert list(said.author.unique()) == ["desk", "till"]
    assert said.text.iloc[-1] == "You said: Thanks"
    assert alarms(recording) == []
    assert repr(root) == before


def test_a_text_nodes_output_is_not_taken_for_a_reply(sim_lab):
    def keep(node_input):
        pass

    recording = sim_lab(graph(look_up, text_agent(), keep, desk())).run(TYPED)
    assert recording.transcript.text.iloc[-1] == "You said: Hi"
    assert recording.duration_s < 10


def test_variants_change_the_live_nodes_alone(sim_lab):
    lab = sim_lab(graph(look_up, text_agent(), desk()))
    variants = ll.vary(instruction=["Be kind."], model=["gemini-4-live"], temperature=[0.5])
    (run,) = lab.compare(TYPED, variants, progress=False).recordings
    assert run.error is None and run.setup["model"].endswith("gemini-4-live")
    assert "Be kind." in str(run.setup) and run.setup["generationConfig"]["temperature"] == 0.5


def test_stand_ins_replace_tools_and_nodes_in_a_run_and_in_a_check(sim_lab, make_lab):
    def charge():
        raise AssertionError("the real one ran")

    def notify():
        raise AssertionError("the real one ran")

    inner = graph(charge, FunctionTool(notify), text_agent(model=Local()), name="inner")
    root = graph(inner, desk(tools=[get_menu]))
    tools = {"notify": lambda: "sent", "get_menu": lambda: {"drinks": "none"}}
    tools |= {"charge": lambda: None, "briefer": lambda node_input: f"({node_input})"}
    recording = sim_lab(root, tools=tools).run(ll.Script().type("The menu"))
    assert outputs(recording)["briefer"] == "(sent)"
    assert recording.tools.response.iloc[-1] == {"drinks": "none"}
    assert "Take orders." in str(make_lab(root, tools=tools).check().setup)
    with pytest.raises(ll.LabError, match=r"'chrage'.*tools and nodes.*charge"):
        sim_lab(root, tools=tools | {"chrage": dict}).run(TYPED)


def test_a_function_of_yours_named_like_adks_own_still_needs_leave(make_lab):
    def finish_task(result: str):
        raise AssertionError("it ran")

    backend = ll.Simulator(speech=False, replies=FINISH)
    recording = make_lab(agent(tools=[finish_task]), backend=backend).run(ll.Script().type("Bye"))
    assert recording.tools.empty


def test_text_agents_in_workers_and_tools_reach_the_simulator(sim_lab):
    def split() -> list[str]:
        return ["one", "two"]

    root = graph(split, text_agent(parallel_worker=True), desk())
    assert outputs(sim_lab(root).run(TYPED))["briefer"] == ["You said: one", "You said: two"]
    for root in (
        agent(tools=[graph(text_agent(), name="briefer")]),
        agent(sub_agents=[text_agent(mode="single_turn")]),
    ):
        lab = sim_lab(root, replies={"^Hi": ll.ToolCall("briefer", {"request": "tea"})})
        assert "You said: tea" in str(lab.run(TYPED).tools.response[0])


def test_a_node_that_would_reach_outside_is_refused_by_name(sim_lab):
    with pytest.raises(ll.LabError, match="'briefer', whose model is a Local"):
        sim_lab(graph(graph(text_agent(model=Local()), name="inner"), desk())).run(TYPED)


def test_an_agent_that_a_function_runs_is_stopped_before_it_reaches_outside(sim_lab):
    hidden = text_agent("hidden")

    @node(rerun_on_resume=True)
    async def ask(ctx):
        return await ctx.run_node(hidden, "Hi")

    error = sim_lab(graph(ask, desk())).run(TYPED).error
    assert "Agent 'hidden', which your own code runs, would reach outside" in str(error)


def test_a_custom_agent_runs_the_copies_of_its_sub_agents(sim_lab):
    class Router(BaseAgent):
        first: Agent

        async def _run_live_impl(self, ctx):
            async for event in self.first.run_live(ctx):
                yield event

    first = agent()
    recording = sim_lab(Router(name="router", first=first, sub_agents=[first])).run(TYPED)
    assert recording.transcript.text.tolist() == ["Hi", "You said: Hi"]


def test_findings_name_the_node(sim_lab):
    def price(node_input):
        raise ValueError("no such drink")

    def get_menu() -> dict:
        raise KeyError("menu")

    failed = only(sim_lab(graph(look_up, price, desk())).run(TYPED), "call-failed")
    assert "'price'" in failed.message and "no such drink" in failed.message
    forgot = only(sim_lab(graph(look_up, agent())).run(TYPED), "call-failed")
    assert "'guide'" in forgot.message and 'mode="task"' in forgot.fix
    lab = sim_lab(
        graph(look_up, text_agent(tools=[get_menu])), replies={"tea": ll.ToolCall("get_menu")}
    )
    raised = only(lab.run(TYPED), "tool-raised").message
    assert raised.startswith("get_menu raised in 'briefer'") and "That ended the call" in raised
    lab = sim_lab(graph(desk(), desk("till", tools=[get_menu])), replies=FINISH)
    recording = lab.run(ll.Script().type("Bye").wait_for_reply().type("The menu"))
    assert "'till'" in only(recording, "tool-raised").message


def test_a_slow_reply_names_the_node_on_the_line(sim_lab):
    recording = sim_lab(graph(desk()), faults=ll.Fault("slow_reply", seconds=8)).run(TYPED)
    assert "'desk' was on the line." in " ".join(alarms(recording))


def test_the_bridge_serves_a_workflow():
    app = ll.create_app(graph(look_up, text_agent(), desk()), backend=ll.Simulator(speech=False))
    with hosted(app) as url, connect(f"{url}/ws/ada/1") as client:
        assert {event.get("author") for event in read(client)} >= {"briefer", "desk"}


class Ears(LiveIngress):
    async def __call__(self, audio):
        heard = 0
        async for blob in audio:
            if heard < 48_000 <= (heard := heard + len(blob.data)):
                yield UserTurnFinished(text="Hello")


class Voice(LiveEgress):
    async def __call__(self, text, *, cancel: asyncio.Event):
        async for words in text:
            sound = types.Blob(data=b"\x00\x10\x00\xf0" * 2400, mime_type="audio/pcm;rate=24000")
            yield AudioChunk(blob=sound)
            yield AgentSpokenOutput(text=words)


def test_a_cascade_is_recorded_from_its_events_and_refused_on_the_simulator(make_lab, sim_lab):
    root = agent(CascadeLive(Local(), stt=Ears(), tts=Voice()))
    recording = make_lab(root).run(ll.Script().play(ll.samples.hello))
    assert recording.error is None and recording.trace.manifest["untapped"] == ["guide"]
    assert recording.transcript.text.tolist() == ["Hello", "Good day."]
    assert recording.audio("agent")[0].any() and "not-checked" in set(recording.findings.code)

    root = agent(CascadeLive(TEXT, stt=GeminiSTT(), tts=GeminiTTS()))
    with pytest.raises(ll.LabError, match="'guide', whose model is a CascadeLive"):
        sim_lab(root).run(TYPED)
    assert sim_lab(root, model=MODEL).run(TYPED).error is None


@pytest.mark.parametrize(
    ("source", "root"),
    [
        ("agent = Agent(name='guide')", "guide"),
        ("b = Agent(name='b')\nboss = same = Agent(name='boss', sub_agents=[b])", "boss"),
        ("b = Agent(name='b')\nflow = Workflow(name='flow', edges=[('START', b)])", "flow"),
        ("b = Agent(name='b')\nshop = App(name='b', root_agent=b)", "b"),
    ],
)
def test_a_folders_one_root_loads_by_any_name(agent_folder, source, root):
    imports = "from google.adk.apps import App\nfrom google.adk.workflow import Workflow\n"
    assert ll.Lab(agent_folder("cafe", source=imports + source)).runners.root.name == root


@pytest.mark.parametrize(
    ("source", "said"),
    [("a, b = Agent(name='a'), Agent(name='b')", "several roots: a, b"), ("a = 1", "no Agent")],
)
def test_a_folder_with_no_one_root_says_what_it_has(agent_folder, source, said):
    with pytest.raises(ll.LabError, match=f"{said}.*root_agent"):
        ll.Lab(agent_folder("cafe", source=source))
