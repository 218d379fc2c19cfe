"""Real installs, used from outside the checkout: a wheel alone on 3.15, and git with voice."""

import json
import os
import re
import shutil
import subprocess
import time
import zipfile
from contextlib import contextmanager
from pathlib import Path

import httpx
import psutil
import pytest

import livelab as ll

ROOT = Path(__file__).parents[2]
NOTEBOOKS = sorted(path.name for path in (ROOT / "notebooks").glob("[0-9]*.ipynb"))

pytestmark = pytest.mark.timeout(900)  # with an empty cache, uv downloads every dependency


def run(*command):
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, capture_output=True, encoding="utf-8", env=env)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "Warning: " not in done.stderr  # such as Python 3.15's, of what it will drop
    return done.stdout


def install(folder, python, requirement):
    """Gives the `livelab` command of a new environment."""
    run("uv", "venv", "--python", python, folder)
    run("uv", "pip", "install", "--python", folder, requirement)
    return shutil.which("livelab", path=folder / ("Scripts" if os.name == "nt" else "bin"))


def compare(livelab):
    """Runs the main job and checks its table. Gives what was heard under the longest silence."""
    printed = run(livelab, "compare", "--save", "saved.zip")
    for word in ("SIMULATED", "turns", "300", "800", "1500"):
        assert word in printed
    takes = ll.load("saved.zip").recordings
    assert [(len(take.turns), take.error) for take in takes] == [(3, None), (2, None), (1, None)]
    return takes[-1].turns.user[0]


@pytest.fixture(scope="module", autouse=True)
def needs_uv():
    if not shutil.which("uv"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("uv is not on PATH")


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """A clone of the files as they are now, with what a student leaves beside the lessons."""
    repository, clone = tmp_path_factory.mktemp("git"), tmp_path_factory.mktemp("checkout")
    run("git", "init", "--bare", repository)
    git = ("git", "-C", ROOT, "--git-dir", repository, "--work-tree", ROOT)
    run(*git, "add", "--all")
    author = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
    run(*git, *author, "commit", "--no-gpg-sign", "--no-verify", "--message", "Snapshot")
    run("git", "clone", repository, clone)
    (clone / "notebooks/livelab-runs").mkdir()
    for name in ("livelab-runs/mic.pcm", "silence.zip", "Untitled.ipynb"):
        (clone / "notebooks" / name).write_text("private")
    return clone


@pytest.fixture(scope="module")
def wheel(checkout, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run("uv", "build", "--wheel", "--out-dir", folder, checkout)
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def from_wheel(wheel, tmp_path_factory):
    return install(tmp_path_factory.mktemp("wheel"), "3.15", f"livelab @ {wheel.as_uri()}")


@pytest.fixture
def from_git(checkout, tmp_path):
    return install(tmp_path / "venv", "3.14", f"livelab[voice] @ git+{checkout.as_uri()}")


@contextmanager
def jupyterlab(livelab, home):
    """Runs `livelab lab`. Gives a client for it, and the addresses that it listens on."""
    folders = ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR")
    env = os.environ | dict.fromkeys(folders, str(home)) | {"PYTHONPATH": ""}
    command = [livelab, "lab", "--no-browser", "--allow-root", "--port=0"]
    log = home / "log"
    with (
        log.open("w") as out,
        subprocess.Popen(command, env=env, stdin=subprocess.DEVNULL, stdout=out, stderr=out) as lab,
    ):
        try:
            while "Use Control-C" not in log.read_text():
                assert lab.poll() is None, log.read_text()
                time.sleep(0.1)
            server = json.loads(next(home.glob("jpserver-*.json")).read_text())
            headers = {"Authorization": f"token {server['token']}"}
            with httpx.Client(
                base_url=server["url"], headers=headers, trust_env=False, timeout=60
            ) as client:
                client.get("api")  # answered once it listens
                sockets = psutil.Process(server["pid"]).net_connections()
                yield client, {each.laddr.ip for each in sockets if each.status == "LISTEN"}
        finally:
            lab.terminate()


def test_the_wheel_holds_the_package_and_the_lessons_and_nothing_else(checkout, wheel):
    with zipfile.ZipFile(wheel) as archive:
        held = {name for name in archive.namelist() if ".dist-info/" not in name}
    package = set(run("git", "-C", checkout, "ls-files", "livelab").splitlines())
    assert held == package | {f"livelab/notebooks/{name}" for name in NOTEBOOKS}
    assert {"livelab/py.typed", "livelab/samples/audio/hesitant.wav"} < held
    assert {"livelab/console/static/console.js", "livelab/speech/silero/LICENSE"} < held


def test_a_wheel_compares_on_python_3_15_without_the_voice_extra(from_wheel):
    assert re.fullmatch(r"\[[\d.]+ s of speech\]", compare(from_wheel))


def test_a_git_install_compares_with_the_voice_extra(from_git):
    assert "book a table" in compare(from_git)


def test_lab_opens_the_first_notebook_on_loopback_and_keeps_edits(from_wheel, tmp_path_factory):
    folder = Path("livelab-notebooks")
    folder.mkdir()
    edited = folder / NOTEBOOKS[1]
    edited.write_text("my own work")
    with jupyterlab(from_wheel, tmp_path_factory.mktemp("jupyter")) as (client, addresses):
        page = client.get("", follow_redirects=True)
        first = client.get(f"api/contents/{NOTEBOOKS[0]}").json()
    assert page.url.path == f"/lab/tree/{NOTEBOOKS[0]}" and "JupyterLab" in page.text
    for extension in ("anywidget", "jupyter-webrtc", "jupyterlab-manager"):
        assert extension in page.text
    assert "import livelab" in str(first["content"]["cells"])
    assert addresses and addresses <= {"127.0.0.1", "::1"}
    assert sorted(path.name for path in folder.iterdir()) == NOTEBOOKS
    assert edited.read_text() == "my own work"
