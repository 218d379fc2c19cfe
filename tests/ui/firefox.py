"""Drives a stock Firefox over WebDriver BiDi. Playwright cannot drive the ESR release."""

import itertools
import json
import os
import re
import shutil
import subprocess
from contextlib import contextmanager

from websockets.sync.client import connect

from ui.jupyter import PATIENCE_S, until

FIREFOX = shutil.which("firefox-esr") or shutil.which("firefox")
PULSEAUDIO = shutil.which("pulseaudio")
PREFERENCES = {
    # No name resolves, so only 127.0.0.1 can be reached.
    "network.dns.disabled": True,
    "network.trr.mode": 5,
    "network.proxy.type": 0,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "dom.push.connection.enabled": False,
    # A tone for a microphone and changing colours for a camera, with no prompt.
    "media.navigator.streams.fake": True,
    "media.navigator.permission.disabled": True,
}


class FirefoxPage:
    """A tab, with those of Playwright's methods that `Notebook` uses."""

    def __init__(self, socket):
        self._socket, self._ids = socket, itertools.count()
        self.send("session.new", capabilities={})
        # In the first tab the address bar has the focus, and JupyterLab then has no current widget.
        self.context = self.send("browsingContext.create", type="tab")["context"]

    def send(self, method, **params):
        id = next(self._ids)
        self._socket.send(json.dumps({"id": id, "method": method, "params": params}))
        while (reply := json.loads(self._socket.recv(2 * PATIENCE_S))).get("id") != id:
            pass
        assert reply["type"] == "success", reply
        return reply["result"]

    def goto(self, url):
        self.send("browsingContext.navigate", context=self.context, url=url, wait="complete")

    def evaluate(self, source, argument=None):
        """An expression's value or a function's result, through JSON. It counts as a gesture."""
        call = f"(f => typeof f === 'function' ? f({json.dumps(argument)}) : f)({source})"
        reply = self.send(
            "script.evaluate",
            expression=f"Promise.resolve({call}).then(value => JSON.stringify(value ?? null))",
            target={"context": self.context},
            awaitPromise=True,
            userActivation=True,
        )
        assert reply["type"] == "success", reply["exceptionDetails"]["text"]
        return json.loads(reply["result"]["value"])

    def wait_for_function(self, source, polling=None):
        until(lambda: self.evaluate(source), source)

    def texts(self, selector):
        return self.evaluate(
            "s => [...document.querySelectorAll(s)].map(e => e.textContent)", selector
        )

    def press(self, name):
        find = f"[...document.querySelectorAll('button')].find(b => b.textContent === {name!r})"
        self.wait_for_function(f"{find}?.disabled === false")
        self.evaluate(f"{find}.click()")


@contextmanager
def running(command, log, env):
    with log.open("w") as out:
        process = subprocess.Popen(command, stdout=out, stderr=out, env=os.environ | env)
    try:
        yield
    finally:
        process.terminate()
        process.wait()


@contextmanager
def firefox(home):
    """A headless Firefox that keeps its files in this folder.

    It runs no audio at all without an output device, so a private PulseAudio gives it one.
    """
    settings = (
        f"user_pref({name!r}, {json.dumps(value)});\n" for name, value in PREFERENCES.items()
    )
    (home / "user.js").write_text("".join(settings))
    sound, log = home / "pulse", home / "firefox.log"
    env = {"HOME": str(home), "XDG_RUNTIME_DIR": str(home), "PULSE_SERVER": f"unix:{sound}.socket"}
    pulseaudio = [
        *(PULSEAUDIO, "-n", "--exit-idle-time=-1", "--disable-shm"),
        "--load=module-null-sink rate=44100 norewinds=1",
        f"--load=module-native-protocol-unix auth-anonymous=1 socket={sound}.socket",
    ]
    command = [FIREFOX, "--headless", "--profile", home, "--remote-debugging-port=0"]
    with running(pulseaudio, sound.with_suffix(".log"), env), running(command, log, env):
        url = until(lambda: re.search(r"ws://\S+", log.read_text()), "Firefox")[0]
        with connect(f"{url}/session", proxy=None, max_size=None) as socket:
            yield FirefoxPage(socket)
