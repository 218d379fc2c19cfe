import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session", autouse=True)
def never_google():
    """Whatever a test forgets, the Gemini backend has only a dummy key and a loopback address."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("GOOGLE_", "GEMINI_")):
                patch.delenv(name)
        patch.setenv("GOOGLE_API_KEY", "dummy")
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
