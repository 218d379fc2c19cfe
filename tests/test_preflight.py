import json
from importlib import metadata
from pathlib import Path

import pytest
from click.testing import CliRunner

import livelab as ll
from livelab import speech
from livelab.cli import main


@pytest.fixture(autouse=True)
def without_the_voice_extra(monkeypatch):
    monkeypatch.setattr(speech, "voice_installed", lambda: False)


@pytest.mark.parametrize(
    ("env", "status", "says"),
    [
        ({}, "note", "set GOOGLE_API_KEY"),
        ({"GOOGLE_API_KEY": "planted-key"}, "ok", "The Gemini API"),
        ({"GOOGLE_GENAI_USE_ENTERPRISE": "1"}, "failed", "GOOGLE_CLOUD_PROJECT"),
        (
            {"GOOGLE_GENAI_USE_ENTERPRISE": "1", "GOOGLE_CLOUD_PROJECT": "planted-project"},
            "note",
            "Vertex AI is configured, but GOOGLE_VERTEX_BASE_URL",
        ),
    ],
)
def test_it_names_the_backend_and_never_its_secrets(env, status, says, monkeypatch):
    monkeypatch.setattr("livelab.preflight._simulator", lambda: ("ok", ""))  # the only connection
    monkeypatch.delenv("GOOGLE_API_KEY")
    monkeypatch.delenv("GOOGLE_GEMINI_BASE_URL")
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    report = ll.check()
    assert report.results["Backend"][0] == status and says in report.results["Backend"][1]
    assert report.ok == (status != "failed")
    assert "planted" not in repr(report) + report._repr_html_()


@pytest.mark.parametrize(
    ("location", "status"), [("", "failed"), ("global", "failed"), ("us", "ok")]
)
def test_default_credentials_stand_for_a_project_but_not_a_location(location, status, monkeypatch):
    monkeypatch.setattr("livelab.preflight._simulator", lambda: ("ok", ""))  # the only connection
    Path("application_default_credentials.json").touch()
    monkeypatch.delenv("GOOGLE_API_KEY")
    monkeypatch.delenv("GOOGLE_VERTEX_BASE_URL")
    monkeypatch.setenv("CLOUDSDK_CONFIG", ".")
    monkeypatch.setenv("GOOGLE_GENAI_USE_ENTERPRISE", "1")
    monkeypatch.setenv("GOOGLE_CLOUD_LOCATION", location)
    found, text = ll.check().results["Backend"]
    assert (found, "location global" in text) == (status, status == "failed")


def test_a_sound_machine_passes_without_calling_the_backend(model):
    result = CliRunner().invoke(main, ["check"])
    assert result.exit_code == 0, result.output
    assert f"google-adk {metadata.version('google-adk')}" in result.output
    assert "was answered" in result.output and "--extra voice" in result.output
    assert not model.peers and not list(Path().iterdir())


def test_every_failure_is_reported_with_a_way_forward(monkeypatch, tmp_path):
    def cannot_download():
        raise ll.LabError("Could not download <b>\nwith planted-key. Use speech=False.")

    monkeypatch.setattr(speech, "voice_installed", lambda: True)
    monkeypatch.setattr(speech, "load_models", cannot_download)
    monkeypatch.setattr(ll.samples, "hello", None)
    monkeypatch.setenv("GOOGLE_API_KEY", "planted-key")
    monkeypatch.setenv("JUPYTER_CONFIG_PATH", str(tmp_path))
    off = {"ServerApp": {"jpserver_extensions": {"jupyter_server_proxy": False}}}
    Path("jupyter_server_config.json").write_text(json.dumps(off))

    result = CliRunner().invoke(main, ["check"])
    assert result.exit_code == 1
    _, _, simulator, models, proxy = result.output.splitlines()
    assert all(line.startswith("failed") for line in (simulator, models, proxy))
    assert "None" in simulator
    assert "speech=False" in models and "planted-key" not in models
    assert "extension enable" in proxy
    assert "download &lt;b&gt;" in ll.check()._repr_html_()


def test_in_a_cell_it_shows_the_table_and_the_device_check(monkeypatch):
    from livelab.console import DeviceCheck

    shown = []
    monkeypatch.setattr("IPython.display.display", lambda value, **_: shown.append(value))
    ll.check()._ipython_display_()
    table, devices = shown
    devices.close()
    assert "Speech models" in table["text/html"] and isinstance(devices, DeviceCheck)
