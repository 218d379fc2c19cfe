"""No planted secret reaches a file, a view, an error or a log."""

import logging
import zipfile
from pathlib import Path

import pytest
from calls import MODEL, TYPED, agent, run
from google.adk.agents import RunConfig
from google.adk.models import Gemini
from google.genai import types
from google.oauth2.credentials import Credentials
from scripted_server import SETUP_COMPLETE, TURN_COMPLETE, handle, said, scripted_server

import livelab as ll
from livelab.journal.secrets import Secrets

TABLES = "events wire transcript turns counters connections tools settings findings"


@pytest.mark.parametrize("vertex", [False, True])
def test_planted_secrets_are_found_nowhere(make_lab, monkeypatch, caplog, vertex):
    caplog.set_level(logging.DEBUG)
    caplog.set_level(logging.WARNING, "websockets.server")  # the other side's own log
    monkeypatch.setenv("GOOGLE_API_KEY", "PLANTED-key")
    own = {"http_options": {"headers": {"x-gateway": "PLANTED-model-header"}}}
    if vertex:
        own |= {"credentials": Credentials("PLANTED-token"), "project": "PLANTED-project"}
        own |= {"location": "us-central1", "vertexai": True}
    credential = "PLANTED-token for PLANTED-project" if vertex else "PLANTED-key"
    config = RunConfig(
        http_options=types.HttpOptions(headers={"Authorization": "Bearer PLANTED-config-header"}),
        session_resumption=types.SessionResumptionConfig(handle="PLANTED-old-handle"),
    )

    def look_up():
        raise RuntimeError(f"Could not use {credential}")

    async def play(peer):
        await peer.send(SETUP_COMPLETE)
        if peer.number:
            await peer.ws.close(1008, f"Refused {credential} and PLANTED-new-handle")
        await peer.until("text")
        await peer.send({"toolCall": {"functionCalls": [{"id": "1", "name": "look_up"}]}})
        await peer.until("tool_response")
        await peer.send(said("Sorry"), TURN_COMPLETE, handle("PLANTED-new-handle"), {"goAway": {}})

    with scripted_server(play, vertex) as server:
        lab = make_lab(agent(Gemini(model=MODEL, client_kwargs=own), tools=[look_up]))
        comparison = lab.compare(TYPED.pause(60), ll.vary(config))
    wire = str(server.peers[1].ws.request.headers) + str(server.peers[1].setup)
    assert all(f"PLANTED-{name}" in wire for name in ("model-header", "new-handle"))
    [recording] = comparison.recordings
    assert recording.error.reason.startswith("Refused [redacted]")

    texts = {name: getattr(recording, name).to_csv() for name in TABLES.split()}
    texts |= {"log": caplog.text, "setup": str(recording.setup), "error": repr(recording.error)}
    texts |= {"python": ll.vary(config)["default"].python(), "table": comparison.table.to_csv()}
    for result in (recording, comparison, lab.check(config)):
        texts[type(result).__name__] = repr(result) + result._repr_html_()
    recording.to_html("report.html")
    zipfile.ZipFile(comparison.save("saved.zip")).extractall("unzipped")
    files = [path for path in Path().rglob("*") if path.is_file()]
    assert len(files) >= 7
    texts |= {str(path): path.read_text(errors="replace") for path in files}
    leaks = {
        name: [line[:300] for line in text.splitlines() if "PLANTED" in line]
        for name, text in texts.items()
        if "PLANTED" in text
    }
    assert leaks == {}


def test_ordinary_header_values_garble_nothing(make_lab):
    headers = {"X-Team": "billing", "X-Provider": "gemini", "X-Caller": "web client"}
    config = RunConfig(http_options=types.HttpOptions(headers=headers))
    with scripted_server():
        call = make_lab().run(ll.Script().type("A billing question from the web client"), config)
    assert call.transcript.text[0] == "A billing question from the web client"
    assert (call.trace.manifest["model"], call.connections.closed_by[0]) == (MODEL, "client")


@pytest.mark.parametrize(
    ("name", "value", "credential"),
    [
        ("Authorization", "Bearer open-sesame", "open-sesame"),
        ("Proxy-Authorization", "Basic dXNlcjpwdw==", "dXNlcjpwdw=="),
        ("x-goog-api-key", "swordfish", "swordfish"),
        ("Cookie", "theme=dark; sid=abc.123.def", "abc.123.def"),
        ("X-Gateway", "gw_4f9a0c1e77b2d6a8e3", "gw_4f9a0c1e77b2d6a8e3"),
        ("X-Tenant", "123e4567-e89b-12d3-a456-426614174000", None),
    ],
)
def test_a_header_is_a_credential_by_its_name_or_its_look(name, value, credential):
    secrets = Secrets()
    secrets.add_headers({name: value, "X-Team": "customer-support-billing"})
    scrubbed = secrets.scrub(
        {"reason": f"Refused {credential or value} for customer-support-billing"}
    )
    assert scrubbed == {"reason": "Refused [redacted] for customer-support-billing"}


def test_a_project_with_an_ordinary_name_garbles_neither_speech_nor_the_labs_fields():
    secrets = Secrets()
    secrets.add("server", "gemini-live")
    whole = {"by": "server", "model": "gemini-live-2.5", "serverContent": {"text": "my server"}}
    assert secrets.scrub(whole) == whole
    assert secrets.scrub({"reason": "server denied", "args": {"model": "gemini-live"}}) == {
        "reason": "[redacted] denied",
        "args": {"model": "[redacted]"},
    }


def test_words_that_end_like_a_project_are_kept():
    assert run(ll.Script().type("Open projects/garden")).turns.user[0] == "Open projects/garden"


def test_a_tools_result_neither_ends_the_call_nor_shows_the_key(monkeypatch):
    monkeypatch.setenv("GOOGLE_API_KEY", "PLANTED-key")

    def look_up():
        return {"http_options": {"headers": ["Accept: text/plain"]}, "PLANTED-key": 1}

    call = run(TYPED, root=agent(tools=[look_up]), replies={"Hi": ll.ToolCall("look_up")})
    assert call.error is None
    assert call.tools.response[0] == {"http_options": {"headers": "[redacted]"}, "[redacted]": 1}
