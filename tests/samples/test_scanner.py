import io
import json
import os
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from google.adk.events import Event
from google.genai import types
from PIL import Image

import livelab as ll
from livelab.media import read_image
from livelab.samples import gestures
from livelab.samples.lock import Lock, ScannerPanel


@pytest.fixture
def lab():
    backend = ll.Simulator(replies=gestures.reply, call_tools=gestures.TOOLS, speech=False)
    with ll.Lab(ll.samples.scanner, backend=backend, runs_dir=None) as lab:
        yield lab


def called(name, invocation="first", **args):
    part = types.Part.from_function_call(name=name, args=args)
    return Event(author="scanner", invocation_id=invocation, content=types.ModelContent([part]))


@pytest.mark.parametrize("name", gestures.GESTURES)
def test_a_card_is_read_from_its_pixels_even_when_shrunk(name):
    small = io.BytesIO()
    Image.open(io.BytesIO(gestures.card(name))).resize((320, 240)).save(small, "JPEG", quality=40)
    assert gestures.read_gesture(small.getvalue()) == name


def test_other_pictures_show_no_hand():
    yellow = read_image(Image.new("RGB", (64, 48), (255, 200, 70)))
    for frame in (None, b"junk", gestures.card(5)[:2000], yellow):
        assert gestures.read_gesture(frame) == "no hand"
    with pytest.raises(ll.LabError, match="no card 6"):
        gestures.card(6)


def test_cards_become_tool_calls_and_the_rude_one_ends_the_call(lab):
    script = ll.Script().type(gestures.OPENING_PROMPT).wait_for_reply()
    for name in (3, "no hand", 1, "horns", "rude", 4):
        script = script.show(gestures.card(name)).type(gestures.SCAN_PROMPT).wait_for_reply()
    take = lab.run(script)
    assert list(zip(take.tools["name"], take.tools["args"], strict=True)) == [
        ("report_digit", {"count": 3}),
        ("report_digit", {"count": 1}),
        ("trigger_heavy_metal_mode", {}),
        ("trigger_system_error", {}),
    ]
    said = take.transcript.query("speaker == 'agent'")["text"].tolist()
    assert said == ["Scanner Online.", "3.", "Waiting.", "1.", "Rock on."]
    assert (take.error, take.connections["code"].tolist()) == (None, [1000])


@pytest.mark.parametrize(
    ("code", "digits", "entered"),
    [
        ((3, 1, 4), [3, 1, 4], (3, 1, 4)),
        ((3, 1, 4), [3, 3, 1.0, 1, 4, 2], (3, 1, 4)),
        ((3, 1, 4), [3, 1, 2, 4], ()),
        ((3, 1, 4), [3, 1, 3], (3,)),
        ((3, 1, 4), [3, "<b>", None, [1], 9], (3,)),
        ((1, 2, 1, 3), [1, 2, 1, 2, 1, 3], (1, 2, 1, 3)),
    ],
)
def test_the_lock_opens_only_to_its_code(code, digits, entered):
    lock = Lock(code)
    for digit in digits:
        lock.on_event(called("report_digit", count=digit))
    assert lock.entered == entered
    assert ("OPEN" in lock.widget.value) == (entered == code)


def test_a_system_error_jams_the_lock_until_the_next_call():
    lock = Lock([2])
    for event in (called("trigger_system_error"), called("report_digit", count=2)):
        lock.on_event(event)
    assert lock.state == "system error"
    lock.on_event(called("report_digit", "second", count=2))
    assert lock.state == "open"


@pytest.mark.parametrize("code", [(), (3, 3), (0, 1), "314"])
def test_a_code_that_no_hand_can_show_is_refused(code):
    with pytest.raises(ll.LabError, match="digits from 1 to 5"):
        Lock(code)


def test_on_gemini_the_panel_has_the_camera_and_no_cards():
    with ll.Lab(ll.samples.scanner, runs_dir=None) as lab:
        panel = ScannerPanel(lab)
    assert [button.description for button in panel.widget.children[2].children] == ["Scan now"]
    assert panel.widget.children[-2].camera


def test_adk_run_talks_to_a_text_model(tmp_path):
    paths = []

    class TextModel(BaseHTTPRequestHandler):
        def do_POST(self):
            paths.append(self.path)
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            result = request["contents"][-1]["parts"][0].get("functionResponse")
            call = {"functionCall": {"name": "report_digit", "args": {"count": 3}}}
            part = {"text": f"Saw {result['response']}"} if result else call
            reply = {"candidates": [{"content": {"role": "model", "parts": [part]}}]}
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(reply).encode())

    folder = shutil.copytree(ll.samples.scanner, tmp_path / "agents/scanner")
    with HTTPServer(("127.0.0.1", 0), TextModel) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        run = subprocess.run(
            [sys.executable, "-m", "google.adk.cli", "run", folder, "--no_use_local_storage"],
            input="scan: three fingers\nexit\n",
            env={**os.environ, "GOOGLE_GEMINI_BASE_URL": url, "HOME": str(tmp_path)},
            capture_output=True,
            text=True,
        )
        server.shutdown()
    assert "Saw {'digit': 3}" in run.stdout, run.stdout + run.stderr
    assert {path.rpartition("/")[2] for path in paths} == {"gemini-3.5-flash:generateContent"}
