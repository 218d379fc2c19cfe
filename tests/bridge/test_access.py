import json
import logging
import socket
from contextlib import ExitStack

import pytest
from fastapi import APIRouter, Depends, FastAPI, HTTPException, WebSocketException
from fastapi.requests import HTTPConnection
from fastapi.testclient import TestClient
from google.adk.tools.base_toolset import BaseToolset
from starlette.middleware.gzip import GZipMiddleware
from starlette.websockets import WebSocketDisconnect

import livelab as ll
from bridge.clients import (
    admitted,
    agent,
    bridge,
    connect,
    ending,
    eventually,
    hosted,
    logged,
    read,
)
from livelab.bridge import Limits, create_app

ENDPOINTS = ["/ws/ada/1?", "/run_live?user_id=ada&session_id=1&"]
TOKEN = "planted-token-123"
pytestmark = pytest.mark.usefixtures("model")


def as_host(url, name, **options):
    """Whether a client that calls the server by this name is admitted."""
    port = int(url.rpartition(":")[2])
    with socket.create_connection(("127.0.0.1", port)) as sock:
        return admitted(f"ws://{name}:{port}/ws/ada/1", sock=sock, **options)


def test_foreign_origins_and_hosts_are_refused(caplog):
    with bridge(allowed_origins=["http://localhost:5173/"], allowed_hosts=["Live.test"]) as url:
        for path in ENDPOINTS:
            for origin in ("https://other.test", "null", "http://127.0.0.1:1", ""):
                assert not admitted(url + path, origin=origin)
        assert admitted(url + "/ws/ada/1", origin=url.replace("ws:", "http:"))
        assert admitted(url + "/ws/ada/1", origin="http://localhost:5173")
        assert not as_host(
            url, "other.test", origin=url.replace("ws://127.0.0.1", "http://other.test")
        )
        assert not as_host(url, "127.0.0.1.other.test")
        assert all(as_host(url, name) for name in ("localhost", "[::1]", "live.test"))
    assert "--allow-origin" in logged(caplog, "refused")[0]["message"]
    assert len(logged(caplog, "open")) == 5


def test_the_token_is_required_and_never_logged_or_recorded(caplog, tmp_path):
    caplog.set_level(logging.DEBUG, "uvicorn.error")
    with bridge(token=TOKEN, runs_dir="runs", log_transcripts=True) as url:
        for path in ENDPOINTS:
            assert not admitted(url + path)
            assert not admitted(f"{url}{path}token={TOKEN}x")
            assert not admitted(f"{url}{path}token=%C3%A9")
            assert admitted(url + path, additional_headers={"Authorization": f"Bearer {TOKEN}"})
        with connect(f"{url}/ws/ada/1?token={TOKEN}") as client:
            caplog.set_level(logging.INFO, "uvicorn.error")  # DEBUG shows the frames themselves
            client.send(f'{{"type": "{TOKEN}"}}')
            client.send(f"My token is {TOKEN}")
            assert TOKEN not in str(read(client))
    assert "token=[redacted]" in caplog.text
    assert TOKEN not in caplog.text
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert files and not any(TOKEN.encode() in path.read_bytes() for path in files)


@pytest.mark.parametrize(
    ("options", "served"),
    [({}, False), ({"token": TOKEN}, True), ({"dependencies": [Depends(lambda: None)]}, True)],
)
def test_another_address_needs_a_guard(options, served):
    # The test client calls the app in this process, and only labels the scope with this address.
    client = TestClient(create_app(agent(), **options))
    try:
        with client.websocket_connect(f"ws://192.0.2.1/ws/ada/1?token={TOKEN}") as call:
            assert call.receive_json()["type"] == "config" and served
    except WebSocketDisconnect:
        assert not served


def signed_in(connection: HTTPConnection, user_id: str, login: str = ""):
    if not login:
        raise HTTPException(401)
    if connection.app.state.users.get(login) != user_id:
        raise WebSocketException(1008)


def mounted(live, guard):
    app = FastAPI(dependencies=guard)
    app.mount("/live", live)
    return app


def mounted_in_middleware(live, guard):
    return mounted(GZipMiddleware(live), guard)


def mounted_two_deep(live, guard):
    middle = FastAPI()
    middle.mount("", live)
    middle.state.users = {"secret": "ada"}
    return mounted(middle, guard)


def included(live, guard):
    app = FastAPI()
    app.include_router(live.router, prefix="/live", dependencies=guard)
    return app


@pytest.mark.parametrize("add", [mounted, mounted_in_middleware, mounted_two_deep, included])
def test_in_a_users_app_it_sits_behind_their_dependencies(add, model, tmp_path):
    app = add(create_app(agent()), [Depends(signed_in)])
    app.state.users = {"secret": "ada", "other": "bob"}
    with hosted(app) as url:
        for path in ENDPOINTS:
            assert not admitted(f"{url}/live{path}")
            assert not admitted(f"{url}/live{path}login=other")
        assert not admitted(f"{url}/live/ws/ada/1?login=secret", origin="https://other.test")
        assert not model.peers
        for path in ENDPOINTS:
            with connect(f"{url}/live{path}login=secret") as client:
                client.send("Hi" if "ws" in path else '{"content": {"parts": [{"text": "Hi"}]}}')
                assert "Hello" in str(read(client))
    assert not list(tmp_path.iterdir()), "it records only when asked"


def test_a_mount_follows_the_apps_overrides_under_the_test_client():
    app = mounted(create_app(agent()), [Depends(signed_in)])
    app.dependency_overrides[signed_in] = lambda: None
    with TestClient(app) as client, client.websocket_connect("/live/ws/ada/1") as call:
        assert call.receive_json()["type"] == "config"


def test_a_routers_dependencies_are_never_skipped(model):
    app, router = FastAPI(), APIRouter(dependencies=[Depends(signed_in)])
    router.mount("/live", create_app(agent()))
    app.include_router(router)
    with hosted(app) as url:
        assert not admitted(f"{url}/live/ws/ada/1")
    assert not model.peers


def test_an_included_bridge_closes_its_toolsets_with_the_app():
    closed = []

    class Toolset(BaseToolset):
        async def get_tools(self, readonly_context=None):
            return []

        async def close(self):
            closed.append(True)

    with hosted(included(create_app(agent(tools=[Toolset()])), [])) as url:
        with connect(f"{url}/live/ws/ada/1") as client:
            client.send("Hi")
            read(client)
        assert not closed
    assert closed


def test_ids_that_could_be_paths_are_refused(model):
    with bridge() as url:
        for bad in ("..", "..%2F..%2Fx", "a%5Cb", "a%00", "a%0Ab", "x" * 129, ""):
            for query in (f"user_id={bad}&session_id=1", f"user_id=ada&session_id={bad}"):
                with connect(f"{url}/run_live?{query}") as client:
                    assert ending(client)[:2] == (1008, "bad-request")
        assert not model.peers
        with connect(f"{url}/ws/ada@example.com/%E4%BD%A0%20%E5%A5%BD") as client:
            client.send("Hi")
            assert "Hello" in str(read(client))


def test_calls_past_the_limit_are_turned_away_until_one_ends(caplog):
    with bridge(limits=Limits(calls=2)) as url, ExitStack() as stack:
        first, second = (stack.enter_context(connect(f"{url}/ws/ada/{n}")) for n in (1, 2))
        with connect(f"{url}/ws/ada/3") as third:
            assert ending(third)[:2] == (1013, "busy")
        again = stack.enter_context(connect(f"{url}/ws/ada/2"))
        assert ending(second)[:2] == (1008, "replaced")
        for client in (first, again):
            client.send("Hi")
            assert "Hello" in str(read(client))
        first.close()
        eventually(lambda: len(logged(caplog, "close")) == 3)
        with connect(f"{url}/ws/ada/3") as third:
            assert read(third, "config")


@pytest.mark.parametrize(
    "options",
    [
        {"video_fps": 2},
        {"video_fps": 0},
        {"video_fps": "1"},
        {"token": ""},
        {"token": 123},
        {"limits": {"calls": 1}},
        {"max_seconds": 1},
        {"runs_dir": __file__},
        {"session_service_uri": "sqlite:///sessions.db"},
        {"session_service": "sessions.db"},
        {"allowed_origins": None},
        {"allowed_origins": "https://a.test"},
        {"session_service": "nonsense://ada:planted-password@127.0.0.1:9/db"},
    ],
)
def test_bad_arguments_are_refused_without_quoting_secrets(options, caplog):
    caplog.set_level(logging.INFO)
    with pytest.raises(ll.LabError) as error:
        create_app(agent(), **options)
    assert "planted-password" not in str(error.value) + caplog.text


@pytest.mark.parametrize("value", [0, None, "3"])
def test_a_limit_is_a_number_above_zero(value):
    with pytest.raises(ll.LabError, match="The limit idle_s"):
        Limits(idle_s=value)


def test_the_text_of_an_exception_goes_to_the_log_and_not_to_the_client(model, caplog):
    def look_up_the_caller(callback_context):
        raise RuntimeError("cannot reach postgresql://shop@db/orders")

    app = create_app(agent(before_agent_callback=look_up_the_caller))
    with hosted(app) as url, connect(f"{url}/ws/ada/1") as client:
        code, _, message = ending(client)
    assert code == 1011 and "RuntimeError" in message and "orders" not in message
    (line,) = logged(caplog, "error")
    assert "orders" in line["message"] and "look_up_the_caller" in line["traceback"]


def test_shared_state_is_seeded_once_and_no_client_sets_it(model):
    seen = []

    def spend(callback_context):
        state = callback_context.state
        seen.append([state[key] for key in ("user:credits", "app:calls", "own")])
        state.update({"user:credits": seen[-1][0] - 1, "app:calls": seen[-1][1] + 1, "own": 0})

    state = {"user:credits": 3, "app:calls": 0, "own": 1}
    with hosted(create_app(agent(before_agent_callback=spend), state=state)) as url:
        for session, user in enumerate(["ada", "ada", "bob"]):
            with connect(f"{url}/run_live?user_id={user}&session_id={session}") as client:
                for key in ("app:calls", "user:credits"):
                    client.send(json.dumps({"state_delta": {key: 99}}))
                    assert key in read(client, "error")[-1]["message"]
                client.send('{"content": {"parts": [{"text": "Hi"}]}, "state_delta": {"own": 2}}')
                read(client)
    assert seen == [[3, 0, 1], [2, 1, 1], [3, 2, 1]]


def test_ids_that_adk_takes_for_one_session_replace_each_other(model):
    with bridge() as url, connect(f"{url}/ws/ada/1") as first:
        read(first, "config")
        with connect(f"{url}/ws/ada/%201"):
            assert ending(first)[:2] == (1008, "replaced")
