"""A client that speaks as the page of ADK's bidi-demo does."""

import base64
import json
from pathlib import Path

import httpx
import pytest
from calls import OLD, picture

import livelab as ll
from bridge.clients import bridge, connect, ending, read, serve
from livelab.bridge.frames import parse_frame
from livelab.media import read_audio

PATH = "/ws/demo-user/demo-session-k3x9"


def test_the_demos_page_is_served_and_holds_a_call(agent_folder):
    Path("static/js").mkdir(parents=True)
    Path("static/index.html").write_text('<script src="/static/js/app.js"></script>')
    Path("static/js/app.js").write_text("connect();")
    folder = agent_folder("search", source=f"agent = Agent(name='guide', model={OLD!r})")
    (folder / "__init__.py").write_text("from .agent import agent\n")
    # These samples begin with the bytes that are types to other clients.
    pcm = (b"\x01\x00" * 128 + b"\x02\x00" * 128) + read_audio(ll.samples.hello).tobytes()
    pcm += bytes(64_000)
    image = {"type": "image", "data": base64.b64encode(picture()).decode()}

    with serve(folder, "--simulator", "--no-speech", "--bidi-demo", "static") as server:
        site = server.url.replace("ws:", "http:")
        with httpx.Client(base_url=site, trust_env=False) as browser:
            assert "app.js" in browser.get("/").text
            assert browser.get("/static/js/app.js").text == "connect();"
        query = "?proactivity=true&affective_dialog=true"
        with connect(server.url + PATH + query, origin=site) as page:
            page.send(json.dumps(image | {"mimeType": "image/jpeg"}))
            page.send(json.dumps({"type": "text", "text": "Hi"}))
            events = read(page)
            for at in range(0, len(pcm), 256):  # the page sends each block of its audio worklet
                page.send(pcm[at : at + 256])
            events += read(page, "inputTranscription") + read(page)

    assert all(isinstance(event, dict) and event.get("type") != "error" for event in events)
    assert "audio/pcm" in str(events) and "You said" in str(events)
    (run,) = Path("livelab-runs").iterdir()
    recording = ll.load(run)
    assert recording.frame(0) == picture()
    assert pcm.startswith(recording.trace.media("mic")) and len(recording.turns) == 2
    assert recording.setup["proactivity"] == {"proactiveAudio": True}
    assert recording.setup["generationConfig"]["enableAffectiveDialog"]
    assert "sessionResumption" in recording.setup


def test_a_wrong_query_is_named():
    with (
        bridge(backend=ll.Simulator(speech=False), bidi_demo=True) as url,
        connect(f"{url}{PATH}?proactivity=maybe") as page,
    ):
        assert "proactivity" in ending(page)[2]


@pytest.mark.parametrize(
    ("frame", "said"),
    [
        (b"\0\0\0\0", "--bidi-demo"),
        ('{"type": "image", "data": "abcde"}', "image.data"),
        ('{"type": "image", "data": ""}', "image.data"),
        ('{"type": "image", "data": "abcd", "mimeType": "image/png"}', "image/jpeg"),
    ],
)
def test_a_frame_that_does_not_fit_is_explained(frame, said):
    with pytest.raises(ll.LabError, match=said):
        parse_frame(frame)
