"""What the lab leans on in its libraries, beyond what they document. Each says what to mend."""

import asyncio
import inspect
from importlib import import_module, resources

import pytest
from calls import MODEL, agent
from google.adk.agents import LiveRequestQueue, RunConfig
from google.adk.events import Event
from google.adk.models import Gemini
from google.adk.runners import InMemoryRunner
from google.adk.sessions import InMemorySessionService
from google.adk.tools.function_tool import FunctionTool
from google.genai import types
from scripted_server import SETUP_COMPLETE, TURN_COMPLETE, handle, scripted_server
from websockets.asyncio.client import ClientConnection

from livelab import clock
from livelab.session import startup
from livelab.session.watchdog import RETRIED_CODES


def bare_adk(root, play, queue=None):
    """Runs ADK with nothing of the lab's, until `play` closes the connection. Gives the server."""
    runner = InMemoryRunner(root)
    runner.auto_create_session = True

    async def run():
        arguments = {"live_request_queue": queue or LiveRequestQueue(), "run_config": RunConfig()}
        async for _ in runner.run_live(user_id="user", session_id="1", **arguments):
            pass

    with scripted_server(play) as server:
        try:
            clock.run(run())
        except Exception as error:
            server.error = error
    return server


@pytest.mark.parametrize("model", [MODEL, "gemini-2.5-flash-native-audio-preview-12-2025"])
def test_genai_opens_our_connection_class_and_adk_sends_from_one_task(model):
    frames, takers = [], set()

    class Spy(ClientConnection):
        async def send(self, message):
            frames.append(message)
            await super().send(message)

    class Queue(LiveRequestQueue):
        async def get(self):
            takers.add(asyncio.current_task())
            return await super().get()

    async def play(peer):
        await peer.send(SETUP_COMPLETE)
        await peer.until("image/jpeg")
        await peer.ws.close()

    queue, options = Queue(), types.HttpOptions(async_client_args={"create_connection": Spy})
    for mime_type in ("audio/pcm;rate=16000", "image/jpeg"):
        queue.send_realtime(types.Blob(data=b"\xff" * 10, mime_type=mime_type))
    bare_adk(agent(Gemini(model=model, client_kwargs={"http_options": options})), play, queue)
    assert len(frames) == 3, "genai no longer forwards async_client_args: see recorder/tap.py"
    assert len(takers) == 1, "ADK no longer sends from one task: see WatchedQueue"


@pytest.mark.parametrize("code", [1000, 1001, 1006, 1007, 1008, 1011])
def test_which_closes_adk_retries(code):
    async def play(peer):
        await peer.send(SETUP_COMPLETE, handle("handle-one"))
        await (await peer.ws.ping())
        if peer.number:
            await peer.ws.close(1008)
        elif code == 1006:
            peer.ws.transport.abort()
        else:
            await peer.ws.close(code)

    retried = len(bare_adk(agent(), play).peers) > 1
    assert retried == (code in RETRIED_CODES), "ADK retries other codes: see session/watchdog.py"


def test_adk_gives_each_tool_call_a_task():
    tasks = set()

    async def work():
        tasks.add(asyncio.current_task())

    async def play(peer):
        await peer.send(SETUP_COMPLETE)
        for number in "12":
            await peer.send({"toolCall": {"functionCalls": [{"id": number, "name": "work"}]}})
            await peer.until("tool_response")
        await peer.send(TURN_COMPLETE)
        await peer.ws.close()

    bare_adk(agent(tools=[work]), play)
    assert len(tasks) == 2, "A tool's end is no longer its task's end: see recorder/tools.py"


def test_the_in_memory_service_stores_an_event_without_yielding():
    """Or `sessions.InMemory` must stop hiding the stored events from it meanwhile."""
    service = InMemorySessionService()
    session = clock.run(service.create_session(app_name="guide", user_id="user"))
    with pytest.raises(StopIteration):
        service.append_event(session, Event(author="user")).send(None)


def test_a_clone_has_its_own_sub_agents():
    root = agent(sub_agents=[agent().clone({"name": "desk"})])
    assert root.clone().sub_agents[0] is not root.sub_agents[0], (
        "Agent.clone() is now shallow, so agents/copying.py would change the user's agent"
    )


def test_the_private_methods_that_a_stand_in_overrides():
    advice = "FunctionTool has changed: see StandIn in agents/stand_ins.py"
    for name, parameters in (
        ("_get_declaration", ["self"]),
        ("_prepare_invocation_args", ["self", "args", "tool_context"]),
    ):
        assert hasattr(FunctionTool, name), advice
        assert list(inspect.signature(getattr(FunctionTool, name)).parameters) == parameters, advice


URI_MODULES = ("google.adk.cli.service_registry", "google.adk.cli.utils.service_factory")


@pytest.mark.parametrize("module", [*startup._LATE_IMPORTS, *URI_MODULES, "livelab.agents.serving"])
def test_the_private_modules_that_the_lab_imports(module):
    try:
        import_module(module)
    except ImportError as error:
        pytest.fail(f"Mend session/startup.py, agents/sessions.py or serving.py: {error}")


@pytest.mark.parametrize("name", ["widget_manager", "signal"])
def test_anywidget_gives_a_view_what_the_console_uses(name):
    source = (resources.files("anywidget") / "nbextension/index.js").read_text(encoding="utf-8")
    assert name in source, f"anywidget no longer gives views {name}: see console/static/types.d.ts"
