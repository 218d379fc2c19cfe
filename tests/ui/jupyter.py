"""Drives real JupyterLab in a Chromium that can reach only loopback."""

import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import nbformat
from playwright.sync_api import expect
from wavs import wav_bytes

# Every wait is for a condition; this only bounds it on a loaded machine.
PATIENCE_S = float(os.environ.get("LIVELAB_TEST_PATIENCE_S", 60))
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
PLAIN_HOST = "plain.test"  # loopback under a name that the browser does not treat as secure
expect.set_options(timeout=PATIENCE_S * 1000)


def until(condition, what="the condition"):
    """Wait for `condition()` to be true, and return its value."""
    deadline = time.monotonic() + PATIENCE_S
    while not (value := condition()):
        assert time.monotonic() < deadline, f"Timed out waiting for {what}"
        time.sleep(0.1)
    return value


def chromium_flags(microphone, *, allow=True):
    """Flags for fake devices, with the WAV `microphone` on a loop, and an answer to prompts."""
    return [
        f"--host-resolver-rules=MAP {PLAIN_HOST} 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        "--no-proxy-server",
        "--disable-gpu",
        "--use-fake-ui-for-media-stream" if allow else "--deny-permission-prompts",
        "--use-fake-device-for-media-stream",
        f"--use-file-for-fake-audio-capture={microphone}",
    ]


def write_microphone(path):
    """Write a spoken question, then enough silence for a reply to play out."""
    import numpy as np

    from livelab import media, samples

    second = np.zeros(media.MIC_RATE, np.int16)
    pcm = np.concatenate([second, media.read_audio(samples.question), *[second] * 6])
    path.write_bytes(wav_bytes(pcm, media.MIC_RATE))
    return path


def new_page(browser, *, width=1400, height=1000):
    """A page in a context of its own."""
    context = browser.new_context(viewport={"width": width, "height": height})
    context.set_default_timeout(PATIENCE_S * 1000)
    return context.new_page()


@dataclass
class Server:
    url: str
    token: str
    root: Path


@contextmanager
def serve(root, *, proxy=True, headers=None):
    """Run Jupyter on `root` under a JupyterHub-style base URL, with no key and no settings."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    home, token = root / ".jupyter", secrets.token_hex(16)
    settings = home / "lab/user-settings/@jupyterlab/apputils-extension"
    settings.mkdir(parents=True)
    (settings / "notification.jupyterlab-settings").write_text('{"fetchNews": "false"}')
    config = {
        "ServerApp": {
            "ip": "127.0.0.1",
            "port": port,
            "port_retries": 0,
            "base_url": "/user/student/",
            "allow_root": True,
            "local_hostnames": [PLAIN_HOST],
            "tornado_settings": {"headers": headers or {}},
            "jpserver_extensions": {"jupyter_server_proxy": proxy, "jupyter_lsp": False},
        },
        "IdentityProvider": {"token": token},
        "LabApp": {
            "expose_app_in_browser": True,
            "extension_manager": "readonly",
            "news_url": None,
            "check_for_updates_class": "jupyterlab.NeverCheckForUpdate",
        },
        "JupyterNotebookApp": {"expose_app_in_browser": True},
    }
    (home / "config.json").write_text(json.dumps(config))
    env = {
        **{name: value for name, value in os.environ.items() if not name.startswith("GOOGLE_")},
        "GOOGLE_API_KEY": "dummy",
        "GOOGLE_GEMINI_BASE_URL": "https://127.0.0.1:9",
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        **dict.fromkeys(("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "IPYTHONDIR"), str(home)),
    }
    command = [sys.executable, "-m", "jupyterlab", "--no-browser", f"--config={home}/config.json"]
    log = home / "server.log"
    with log.open("w") as out:
        process = subprocess.Popen(
            command, cwd=root, env=env, stdin=subprocess.DEVNULL, stdout=out, stderr=out
        )
    try:
        until(lambda: "is running at" in log.read_text() or process.poll() is not None, "Jupyter")
        assert process.poll() is None, log.read_text()
        yield Server(f"http://127.0.0.1:{port}/user/student/", token, root)
    finally:
        process.terminate()
        process.wait()


class Notebook:
    """A new notebook of `cells` (sources or nbformat cells), open with its kernel ready."""

    def __init__(self, page, server, *cells, app="lab", host="127.0.0.1"):
        self.page = page
        name = f"n{secrets.token_hex(4)}"
        self.path = server.root / f"{name}.ipynb"
        cells = [nbformat.v4.new_code_cell(c) if isinstance(c, str) else c for c in cells]
        kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
        nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=kernel), self.path)
        route = f"lab/workspaces/{name}/tree" if app == "lab" else "notebooks"
        base = server.url.replace("127.0.0.1", host)
        page.goto(f"{base}{route}/{self.path.name}?token={server.token}")
        self.wait_for_kernel()
        if app == "lab":
            page.evaluate("jupyterapp.shell.collapseLeft()")

    def wait_for_kernel(self):
        self.page.wait_for_function(
            """() => {
                window.panel = window.jupyterapp?.shell.currentWidget;
                const kernel = panel?.sessionContext?.session?.kernel;
                return kernel?.connectionStatus === "connected" && kernel.status === "idle";
            }""",
            polling=100,
        )

    def _await(self, function, argument):
        """Like `page.evaluate`, which would wait for a stuck kernel for ever."""
        late = f"new Promise((_, fail) => setTimeout(fail, {PATIENCE_S * 1000}, 'Timed out'))"
        return self.page.evaluate(f"x => Promise.race([({function})(x), {late}])", argument)

    def command(self, name, **args):
        """Start one of JupyterLab's commands."""
        self.page.evaluate(
            "([name, args]) => void jupyterapp.commands.execute(name, args)", [name, args]
        )

    def cell(self, index):
        """A locator for the output of a cell."""
        return self.page.locator(".jp-Notebook .jp-Cell").nth(index).locator(".jp-Cell-outputArea")

    def run(self, index, source=None, *, wait=True):
        """Run a cell, with a new source if one is given, and return a locator for its output."""
        self.execute(index, source, wait=wait)
        return self.cell(index)

    def execute(self, index, source=None, *, wait=True):
        error = self._await(
            """async ([index, source, wait]) => {
                panel.content.activeCellIndex = index;
                const {model} = panel.content.activeCell;
                if (source !== null) model.sharedModel.setSource(source);
                const done = jupyterapp.commands.execute("notebook:run-cell");
                if (!wait) return;
                await done;
                return model.outputs?.toJSON().find(o => o.traceback)?.traceback.join("\\n");
            }""",
            [index, source, wait],
        )
        assert not error, error

    def eval(self, expression="None", *, after=""):
        """The value, through JSON, of `expression` in the kernel, `after` some statements."""
        dump = f"__import__('json').dumps(({expression}), default=str).encode().hex()"
        reply = self._await(
            """async ([code, value]) => {
                const request = {code, user_expressions: {value}, store_history: false};
                const {kernel} = panel.sessionContext.session;
                const {content} = await kernel.requestExecute(request).done;
                return content.user_expressions?.value ?? content;
            }""",
            [after, dump],
        )
        assert reply["status"] == "ok", "\n".join(reply.get("traceback", [reply["status"]]))
        return json.loads(bytes.fromhex(reply["data"]["text/plain"].strip("'")))

    def until(self, expression):
        """Wait for `expression` to be true in the kernel, and return its value."""
        return until(lambda: self.eval(expression), expression)


def end_kernels(server):
    """Shut down every kernel that the server has started."""
    import httpx

    headers = {"Authorization": f"token {server.token}"}
    with httpx.Client(base_url=server.url, headers=headers, trust_env=False, timeout=60) as client:
        for session in client.get("api/sessions").json():
            client.delete(f"api/sessions/{session['id']}")
