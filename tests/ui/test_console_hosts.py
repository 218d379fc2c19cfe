"""The console where its host goes away, hides it, or withholds something."""

import json
import os
import subprocess

import httpx
import nbformat
import pytest
from playwright.sync_api import expect
from websockets.sync.client import connect

from livelab import load
from ui.console_page import SETUP, SPY, Panel, wait_for_devices
from ui.jupyter import (
    CHROMIUM,
    PATIENCE_S,
    PLAIN_HOST,
    Notebook,
    chromium_flags,
    end_kernels,
    new_page,
    serve,
    until,
)

SENT, PLAYED = 3, 2
TALK = f"{SETUP}\ncall = lab.talk(camera=True)\ncall"
CHECK = "from livelab.console import DeviceCheck\nDeviceCheck()"


@pytest.fixture(autouse=True)
def spy(page):
    page.add_init_script(SPY)


@pytest.fixture
def wary_page(playwright, microphone):
    """A page whose user refuses every prompt."""
    flags = chromium_flags(microphone, allow=False)
    with playwright.chromium.launch(executable_path=CHROMIUM, args=flags) as browser:
        yield new_page(browser)


@pytest.fixture
def strict_host(tmp_path):
    """A server that forbids its pages the camera, as VS Code does."""
    with serve(tmp_path, headers={"Permissions-Policy": "camera=()"}) as server:
        yield server


def restart_kernel(nb):
    nb.page.evaluate("panel.sessionContext.restartKernel()")


def test_a_lost_page_a_closed_notebook_and_a_restart_each_end_the_call(notebook, page):
    nb = notebook(TALK)
    page.evaluate(
        """async () => {
            const plugin = "@jupyter-widgets/jupyterlab-manager:saveWidgetState";
            await jupyterapp.commands.execute(plugin);
        }"""
    )
    panel = Panel(nb.run(0)).start()
    panel.type("a private remark")
    expect(panel.said("agent").first).to_be_visible()
    secret = nb.eval("call._page._link._secret")
    nb.command("docmanager:save")
    until(lambda: "CameraStreamModel" in nb.path.read_text(), "the saved widget state")
    saved = nb.path.read_text()
    assert secret not in saved
    assert "private remark" not in saved
    models = json.loads(saved)["metadata"]["widgets"].popitem()[1]["state"].values()
    assert not any(model.get("buffers") for model in models)

    page.reload()
    nb.wait_for_kernel()
    nb.until("not lab.sessions")
    expect(panel.button("Start")).to_be_enabled()
    assert page.evaluate("tracks.length") == 0

    panel.start()
    wait_for_devices(page, "audio", "video")
    page.evaluate("panel.context.save().then(() => panel.close())")
    wait_for_devices(page)
    nb.command("docmanager:open", path=nb.path.name)
    nb.wait_for_kernel()
    nb.until("not lab.sessions")
    expect(panel.button("Start")).to_be_enabled()
    wait_for_devices(page)

    panel.start()
    wait_for_devices(page, "audio", "video")
    restart_kernel(nb)
    wait_for_devices(page)
    expect(panel.status).to_have_text("ended")
    errors = []
    page.on("pageerror", lambda error: "Cannot send" in str(error) and errors.append(error))
    nb.wait_for_kernel()
    panel.button("Start").click()
    expect(panel.notices).to_contain_text("The kernel has restarted")
    expect(panel.button("Start")).to_be_enabled()
    wait_for_devices(page)
    assert not errors

    # With no saved state and a new kernel, a reopened notebook has only the hint.
    hint = panel.output.get_by_text("No buttons above?")
    expect(hint).to_be_hidden()
    page.evaluate("panel.context.save().then(() => panel.close())")
    lesson = nbformat.read(nb.path, 4)
    del lesson.metadata["widgets"]
    nbformat.write(lesson, nb.path)
    nb.command("docmanager:open", path=nb.path.name)
    expect(hint).to_be_visible()


def test_in_notebook_7_a_refused_microphone_is_explained_and_then_granted(strict_host, wary_page):
    page = wary_page
    nb = Notebook(page, strict_host, TALK, CHECK, app="notebook")
    panel, check = Panel(nb.run(0)).start(), Panel(nb.run(1))
    expect(panel.notices).to_contain_text("microphone was denied")
    expect(panel.notices).to_contain_text("type or send a clip")
    expect(panel.notices).to_contain_text("This host gives notebook outputs no camera")
    check.button("Test my devices").click()
    expect(check.output).to_contain_text("Microphone: failed Permission to use the microphone")
    assert "jupyter-server-proxy" not in panel.notices.text_content()

    page.context.grant_permissions(["microphone"])
    panel.button("Start").click()
    expect(panel.said("agent").first).to_be_visible()
    assert "microphone" not in panel.notices.text_content()


def test_plain_http_says_why_it_has_no_microphone_and_plays_replies_until_its_kernel_dies(
    notebook, page
):
    nb = notebook(TALK, "import os; os._exit(1)", host=PLAIN_HOST)
    panel = Panel(nb.run(0)).start()
    expect(panel.notices).to_contain_text("no microphone to a plain HTTP page")
    panel.type("Hello")
    page.wait_for_function("soundsHeard > 2")
    until(lambda: panel.counter("speaker", PLAYED) > 0, "a report of playback")
    nb.run(1, wait=False)
    expect(panel.notices).to_contain_text("connection to the kernel was lost")


def test_without_the_proxy_the_comm_carries_the_call(page, tmp_path):
    with serve(tmp_path, proxy=False) as server:
        nb = Notebook(page, server, TALK)
        panel = Panel(nb.run(0)).start()
        expect(panel.notices).to_contain_text("stalls while a cell runs")
        page.wait_for_function("soundsHeard > 2")
        until(lambda: panel.counter("speaker", PLAYED) > 0, "a report of playback")
        nb.eval(after="import livelab.console.link as link")
        nb.eval(after="link.SILENCE_S = 2; time.sleep(3.5); link.SILENCE_S = 60")
        panel.wait_for_more("mic", SENT, 10)  # the page was not taken for lost meanwhile
        panel.stop()
        for stream in ("mic", "camera"):
            hops = nb.eval(f"hops(call.stop(), '{stream}')")
            assert hops["captured"] - hops["dropped"] == hops["sent"] > 0

        panel.start()
        nb.eval(after="link.SILENCE_S = 2")
        for worker in page.workers:  # the page falls silent without a word
            worker.evaluate("(post => { self.postMessage = m => m.comm || post(m) })(postMessage)")
        expect(panel.status).to_have_text("ended")  # polling the kernel would delay this
        wait_for_devices(page)

        assert nb.eval("lab.sessions", after="link.SILENCE_S = 60") == []
        panel.start()
        wait_for_devices(page, "audio", "video")
        restart_kernel(nb)
        wait_for_devices(page)


def test_a_hidden_tab_sends_fresh_frames_and_whole_audio(playwright, jupyter, microphone, tmp_path):
    # A page stays visible while Playwright is attached, so this browser outlives the attachment.
    flags = [*chromium_flags(microphone), "--headless", "--remote-debugging-port=0"]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags.append("--no-sandbox")  # or Chromium refuses to start
    flags += [f"--user-data-dir={tmp_path}", "about:blank"]
    port_file = tmp_path / "DevToolsActivePort"
    process = subprocess.Popen([CHROMIUM, *flags], stderr=subprocess.DEVNULL)
    try:
        port = until(lambda: port_file.exists() and port_file.read_text().split(), "Chromium")[0]
        with playwright.chromium.connect_over_cdp(f"http://127.0.0.1:{port}") as browser:
            page = browser.contexts[0].pages[0]
            page.set_default_timeout(PATIENCE_S * 1000)
            nb = Notebook(page, jupyter, TALK)
            Panel(nb.run(0)).start()
            folder = nb.eval("call.recording.trace.folder.resolve()")
        with httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False) as devtools:
            (tab,) = (target for target in devtools.get("/json").json() if target["type"] == "page")
            devtools.put("/json/new?about:blank")
        with connect(tab["webSocketDebuggerUrl"], proxy=None) as socket:

            def hidden():
                ask = {"method": "Runtime.evaluate", "params": {"expression": "document.hidden"}}
                socket.send(json.dumps({"id": 1, **ask}))
                return json.loads(socket.recv())["result"]["result"]["value"]

            def queued(stream):
                packets = load(folder).trace.packets(stream, "queued")
                return packets[packets["t_s"] > hidden_s]

            until(hidden, "a hidden tab")
            hidden_s = load(folder).trace.duration_s
            until(lambda: len(queued("camera")) >= 7, "frames from the hidden tab")
            assert hidden()
        frames, mic, trace = queued("camera"), queued("mic"), load(folder).trace
        pictures = {trace.media("camera", int(f["offset"]), int(f["bytes"])) for f in frames}
        assert len(pictures) == len(frames)
        # A second of audio for each frame: neither is throttled while the other runs.
        assert mic["bytes"].sum() / 32_000 == pytest.approx(len(frames), abs=2)
    finally:
        process.terminate()
        process.wait()
        end_kernels(jupyter)
