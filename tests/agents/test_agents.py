"""The agents that a Lab takes, and the backends that it points them at."""

import json
import os
import ssl
import sys

import pytest
from calls import MODEL, TYPED, agent
from google import genai
from google.adk.agents import Agent, RunConfig
from google.adk.apps import App
from google.adk.models import Gemini
from google.adk.plugins import BasePlugin
from google.adk.sessions import InMemorySessionService
from google.adk.tools import AgentTool, ToolContext
from google.genai import types
from scripted_server import scripted_server

import livelab as ll
from livelab import clock


class OwnGemini(Gemini):
    pass


def instruction(recording):
    return json.dumps(recording.setup["systemInstruction"])


@pytest.fixture
def own_environment():
    before = dict(os.environ)
    yield
    os.environ.clear()
    os.environ.update(before)


@pytest.mark.parametrize(
    ("vertex", "path"), [(False, "GenerativeService"), (True, "LlmBidiService")]
)
def test_the_gemini_backend_is_tapped_on_both_platforms(make_lab, vertex, path):
    with scripted_server(vertex=vertex) as server:
        recording = make_lab().run(TYPED)
    request = server.peers[0].ws.request
    assert path in request.path
    assert request.headers["x-goog-api-key"] == "dummy"
    assert recording.transcript.text.tolist() == ["Hi", "Hello"]
    assert recording.setup["model"].endswith(MODEL)
    assert (recording.simulated, len(recording.wire)) == (False, 6)
    assert "custom base URL" in repr(recording)


@pytest.mark.parametrize("enterprise", ["0", "1"])
def test_with_nothing_configured_a_session_fails_at_once(make_lab, monkeypatch, enterprise):
    monkeypatch.delenv("GOOGLE_API_KEY")
    monkeypatch.setenv("GOOGLE_GENAI_USE_ENTERPRISE", enterprise)
    with pytest.raises(ll.LabError, match=r"GOOGLE_API_KEY.*Simulator\(\)"):
        make_lab().open()


def test_the_simulator_ignores_the_environments_backend(sim_lab, monkeypatch):
    with scripted_server() as server:
        monkeypatch.setenv("https_proxy", server.url)
        recording = sim_lab().run(TYPED)
    assert (recording.error, recording.simulated, server.peers) == (None, True, [])


def test_the_tap_joins_a_models_own_client_arguments(make_lab):
    with scripted_server() as server:
        trust = ssl.create_default_context(cafile=os.environ["SSL_CERT_FILE"])
        options = {"headers": {"x-team": "blue"}, "async_client_args": {"ssl": trust}}
        model = Gemini(model=MODEL, client_kwargs={"api_key": "own-key", "http_options": options})
        recording = make_lab(agent(model)).run(TYPED)
    headers = server.peers[0].ws.request.headers
    assert (headers["x-goog-api-key"], headers["x-team"]) == ("own-key", "blue")
    assert recording.setup is not None
    assert options["async_client_args"] == {"ssl": trust}


@pytest.mark.parametrize(
    ("make_model", "name"),
    [
        (lambda: OwnGemini(model=MODEL), "OwnGemini"),
        (lambda: Gemini(model=MODEL, client=genai.Client()), "prebuilt client"),
    ],
)
def test_other_models_run_untapped_and_never_on_the_simulator(make_lab, sim_lab, make_model, name):
    with scripted_server():
        root = agent(make_model())
        recording = make_lab(root).run(TYPED)
        with pytest.raises(ll.LabError, match=f"'guide'.*{name}"):
            sim_lab(root).run(TYPED)
    assert recording.transcript.text.tolist() == ["Hi", "Hello"]
    assert "untapped" in repr(recording)
    assert recording.setup is None


def test_an_agent_tool_on_another_model_is_refused_until_it_has_a_stand_in(sim_lab):
    class Hosted(Gemini):
        """A model that the lab cannot point at the simulator."""

    expert = AgentTool(Agent(name="expert", model=Hosted(model="gemini-3.5-flash")))
    root = agent(sub_agents=[Agent(name="desk", tools=[expert])])
    with pytest.raises(ll.LabError, match="'expert', whose model is a Hosted, would reach"):
        sim_lab(root).run(TYPED)
    assert sim_lab(root, tools={"expert": lambda request: "Yes"}).run(TYPED).error is None


def test_check_reaches_no_backend(make_lab):
    with scripted_server() as server:
        check = make_lab().check(RunConfig(enable_affective_dialog=True))
    assert "setting-dropped" in set(check.findings.code)
    assert server.peers == []


def test_a_stand_in_runs_under_the_real_tools_declaration(sim_lab):
    ran = []

    def send_email(to: str):
        """Sends an email."""
        ran.append("real")

    root, replies = agent(tools=[send_email]), {"Hi": ll.ToolCall("send_email", {"to": "Ada"})}
    stand_in = {"send_email": lambda **arguments: ran.append(arguments)}
    lab = sim_lab(root, replies=replies, tools=stand_in)
    assert lab.run(TYPED).setup["tools"] == sim_lab(root).check().setup["tools"]
    assert ran == [{"to": "Ada"}]
    with pytest.raises(ll.LabError, match=r"'send_mail'.*send_email"):
        sim_lab(root, tools={"send_mail": print}).run(TYPED)


def test_the_agent_and_config_are_not_changed(sim_lab):
    def book():
        pass

    root, config = agent(sub_agents=[Agent(name="desk")], tools=[book]), RunConfig()
    before = repr(root), config.model_copy(deep=True)
    variants = ll.vary(config, instruction="Other", temperature=0.5, model="gemini-4-live")
    lab = sim_lab(root, tools={"book": lambda: None})
    run = lab.compare(TYPED, variants, progress=False).recordings[0]
    assert "Other" in instruction(run)
    assert run.setup["model"].endswith("gemini-4-live")
    assert run.setup["generationConfig"]["temperature"] == 0.5
    assert (repr(root), config) == before


def test_only_the_default_config_adds_fields(sim_lab):
    default, own = sim_lab().run(TYPED), sim_lab().run(TYPED, RunConfig())
    assert default.setup.keys() - own.setup.keys() == {
        "contextWindowCompression",
        "sessionResumption",
    }


def test_an_apps_plugins_and_the_users_services_are_used(sim_lab):
    class Count(BasePlugin):
        events = 0

        async def on_event_callback(self, **_):
            self.events += 1

    plugin, sessions = Count("count"), InMemorySessionService()
    app = App(name="shop", root_agent=agent(), plugins=[plugin])
    recording = sim_lab(app, session_service=sessions, user_id="ada").run(TYPED)
    assert plugin.events == len(recording.events) > 0
    assert len(clock.run(sessions.list_sessions(app_name="shop", user_id="ada")).sessions) == 1


@pytest.mark.parametrize("key", ["cart", "user:cart", "app:cart"])
def test_state_seeds_each_session_afresh(sim_lab, key):
    seen, state = [], {key: []}

    def add(tool_context: ToolContext):
        seen.append(list(tool_context.state[key]))
        tool_context.state[key].append("tea")

    lab = sim_lab(agent(tools=[add]), replies={"Hi": ll.ToolCall("add")}, state=state)
    lab.run(TYPED)
    lab.run(TYPED)
    assert (seen, state) == ([[], []], {key: []})


def test_each_lab_loads_its_folder_afresh(sim_lab, agent_folder):
    first, second = agent_folder("x/guide", "From x"), agent_folder("我的 y/guide", "From y")
    labs = [sim_lab(first), sim_lab(str(second))]
    (first / "agent.py").write_text((first / "agent.py").read_text().replace("From x", "Edited x"))
    labs.append(sim_lab(first))
    for lab, words in zip(labs, ("From x", "From y", "Edited x"), strict=True):
        assert words in instruction(lab.check())


@pytest.mark.parametrize(
    "source",
    [
        "from beside import WORDS\ninstruction = WORDS",
        "def instruction(_):\n    from .inside import WORDS\n    return WORDS",
        "def instruction(_):\n    from guide.inside import WORDS\n    return WORDS",
    ],
)
def test_each_lab_keeps_the_modules_that_its_agent_imports(sim_lab, agent_folder, source):
    source += "\nroot_agent = Agent(name='guide', model='gemini-3.8-live', instruction=instruction)"
    labs = {}
    for place in "xy":
        folder = agent_folder(f"{place}/guide", source=source)
        for file in (folder / "inside.py", folder.parent / "beside.py"):
            file.write_text(f"WORDS = 'From {place}'")
        labs[place] = sim_lab(folder)
    for place in "xyx":
        assert f"From {place}" in instruction(labs[place].run(TYPED))
    for place in "yx":
        assert f"From {place}" in instruction(labs[place].check())


def test_a_folder_named_like_a_library_does_not_replace_it(sim_lab, agent_folder):
    assert "Mine" in instruction(sim_lab(agent_folder("json", "Mine")).check())
    assert sys.modules["json"] is json


@pytest.mark.usefixtures("own_environment")
def test_a_dotenv_saved_on_windows_gives_the_key(make_lab, agent_folder):
    folder = agent_folder("guide")
    (folder / ".env").write_bytes(b'\xef\xbb\xbfGOOGLE_API_KEY="from-dotenv"\r\nSET_HERE=file\r\n')
    with scripted_server() as server:
        del os.environ["GOOGLE_API_KEY"]
        os.environ["SET_HERE"] = "cell"
        make_lab(folder).run(TYPED)
    assert server.peers[0].ws.request.headers["x-goog-api-key"] == "from-dotenv"
    assert os.environ["SET_HERE"] == "cell"


@pytest.mark.usefixtures("own_environment")
@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le"])
def test_a_dotenv_in_utf_16_is_named(agent_folder, encoding):
    folder = agent_folder("guide")
    (folder / ".env").write_text("SET_HERE=file\n", encoding=encoding)
    with pytest.raises(ll.LabError, match=r"\.env is not UTF-8"):
        ll.Lab(folder)


def test_what_is_no_agent_is_named(agent_folder):
    with pytest.raises(ll.LabError, match=r"no agent folder at .*nowhere"):
        ll.Lab("nowhere")
    with pytest.raises(ll.LabError, match=r"broken.*division by zero"):
        ll.Lab(agent_folder("broken", source="1 / 0"))
    with pytest.raises(ll.LabError, match="not a Content"):
        ll.Lab(types.Content())
    with pytest.raises(ll.LabError, match=r"Simulator\(\)"):
        ll.Lab(agent(), backend=ll.Simulator)
