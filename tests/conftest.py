import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from calls import agent
from scripted_server import scripted_server

import livelab as ll

# Some hub mirrors ask for a timeout of years, and httpcore2 2.19 cannot connect under one of over
# 24 days. The hub's client reads this when it is first imported.
if int(os.environ.get("HF_HUB_ETAG_TIMEOUT", 0)) > 3600:
    os.environ["HF_HUB_ETAG_TIMEOUT"] = "3600"


@pytest.fixture(scope="session", autouse=True)
def never_google():
    """Whatever a test forgets, the Gemini backend has only a dummy key and a loopback address."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("GOOGLE_", "GEMINI_")):
                patch.delenv(name)
        patch.setenv("GOOGLE_API_KEY", "dummy")
        patch.setenv("CLOUDSDK_CONFIG", os.devnull)  # so that no default credentials are found
        patch.setenv("GOOGLE_GENAI_USE_ENTERPRISE", "0")
        patch.setenv("GOOGLE_GEMINI_BASE_URL", "https://127.0.0.1:9")
        patch.setenv("GOOGLE_VERTEX_BASE_URL", "https://127.0.0.1:9")
        yield


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def reference():
    """The folder of other projects' captures and speech, which is not part of this one."""
    if not os.environ.get("LIVELAB_REFERENCE_DIR"):
        pytest.skip("LIVELAB_REFERENCE_DIR does not name a folder of reference captures and speech")
    return Path(os.environ["LIVELAB_REFERENCE_DIR"])


@pytest.fixture
def make_lab():
    """Makes Labs, by default of a plain agent on Gemini's code path, and closes them."""
    labs = []

    def make(root=None, **options):
        labs.append(ll.Lab(root or agent(), **options))
        return labs[-1]

    yield make
    for lab in labs:
        lab.close()


@pytest.fixture
def sim_lab(make_lab):
    """Makes Labs on a humming simulator that may call any tool."""

    def make(root=None, faults=(), replies=None, **options):
        backend = ll.Simulator(speech=False, call_tools=True, faults=faults, replies=replies)
        return make_lab(root, backend=backend, **options)

    return make


@pytest.fixture
def program():
    """Starts Python on some code, after making a `lab` on Gemini's code path."""
    started = []
    preamble = (
        "import sys, time\nimport livelab as ll\nfrom google.adk.agents import Agent\n"
        "agent = Agent(name='guide', model='gemini-3.8-live')\nlab = ll.Lab(agent)\n"
    )

    def start(code):
        command = [sys.executable, "-u", "-c", preamble + textwrap.dedent(code)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        started.append(subprocess.Popen(command, **pipes))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


@pytest.fixture
def agent_folder():
    """Writes an agent folder, as `adk web` loads it."""

    def write(path, instruction="Be brief.", source=None):
        folder = Path(path).absolute()
        folder.mkdir(parents=True)
        (folder / "__init__.py").write_text("from . import agent\n")
        plain = f"root_agent = Agent(name='guide', model='gemini-3.8-live', {instruction=})"
        code = f"from google.adk.agents import Agent\n{textwrap.dedent(source or plain)}\n"
        (folder / "agent.py").write_text(code)
        return folder

    return write


@pytest.fixture
def model():
    """A loopback server in Gemini's place, which answers every typed turn."""
    with scripted_server() as server:
        yield server
