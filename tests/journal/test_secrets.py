"""No planted secret reaches a file, a view, an error or a log."""

import logging
import zipfile
from pathlib import Path

import pytest
from calls import MODEL, TYPED, agent
from google.adk.agents import RunConfig
from google.adk.models import Gemini
from google.genai import types
from google.oauth2.credentials import Credentials
from scripted_server import SETUP_COMPLETE, TURN_COMPLETE, handle, said, scripted_server

import livelab as ll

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
