"""The console, the machine check and the report, in one session of Firefox."""

import io
import os

import numpy as np
import pytest
from PIL import Image

from livelab import load
from ui.console_page import SETUP
from ui.firefox import FIREFOX, PULSEAUDIO, firefox
from ui.jupyter import Notebook, end_kernels, until


@pytest.fixture
def page(jupyter, tmp_path_factory):
    if not (FIREFOX and PULSEAUDIO):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Firefox or PulseAudio is missing")
    with firefox(tmp_path_factory.mktemp("firefox")) as page:
        yield page
    end_kernels(jupyter)


def test_a_call_its_report_and_the_machine_check_work_in_firefox(page, jupyter):
    check = "from livelab.console import DeviceCheck\nDeviceCheck()"
    nb = Notebook(page, jupyter, f"{SETUP}\ncall = lab.talk(camera=True)\ncall", check)
    nb.execute(0)
    page.press("Start")
    until(lambda: page.texts(".ll-status") == ["live"], "the call")
    nb.eval(after="call.send_text('Hello')")
    nb.until("hops(call.recording, 'speaker')['played'] > 24_000")
    nb.until(
        "hops(call.recording, 'camera')['sent'] and hops(call.recording, 'mic')['sent'] > 64e3"
    )
    until(lambda: page.texts(".ll-transcript .ll-agent"), "the transcript")
    page.press("Stop")
    take = load(nb.eval("call.stop().trace.folder.resolve()"))
    assert (take.error, page.texts(".ll-notices p")) == (None, [])
    last_second = np.frombuffer(take.trace.media("mic"), np.int16)[-16_000:]
    assert np.abs(np.fft.rfft(last_second)).argmax() == pytest.approx(1000, abs=10)  # Hz
    assert Image.open(io.BytesIO(take.frame(0))).size == (640, 480)

    nb.execute(1)
    page.press("Test my devices")
    verdicts = until(lambda: (found := page.texts(".ll-results b"))[3:] and found, "the check")
    assert verdicts == ["Proxy: OK", "Microphone: OK", "Camera: OK", "Speaker: OK"]

    page.goto(take.to_html("report.html").absolute().as_uri())
    assert "SIMULATED" in page.texts("body")[0]
    page.press("Play")
    page.wait_for_function("Number(document.querySelector('#slider').value) > 0.5")
    page.wait_for_function("document.querySelector('audio').currentTime > 0.5")
