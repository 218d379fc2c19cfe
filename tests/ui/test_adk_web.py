"""`livelab record -- adk web`, with a call from ADK's own page."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

from playwright.sync_api import expect

import livelab as ll


def test_a_spoken_call_in_adk_web_is_recorded(page, agent_folder, tmp_path):
    agent_folder("agents/guide")
    record = [sys.executable, "-m", "livelab", "record", "--simulator", "--no-speech", "--"]
    adk_web = [sys.executable, "-m", "google.adk.cli", "web", "--port=0", "--no-reload", "agents"]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    env = os.environ | {"HOME": str(tmp_path)}
    with subprocess.Popen([*record, *adk_web], env=env, text=True, **pipes) as process:
        try:
            banners = (re.search(r"running on (http://127\S+)", line) for line in process.stdout)
            page.goto(f"{next(filter(None, banners))[1]}/dev-ui/?app=guide")
            page.get_by_role("button", name="No Thanks").click()  # to telemetry
            page.locator("button", has_text=re.compile(r"^\s*call\s*$")).click()
            expect(page.get_by_text("You said:").first).to_be_visible(timeout=60_000)
            page.locator("button", has_text="call_end").click()
        finally:
            process.send_signal(signal.SIGINT)
            output = process.communicate(timeout=60)[0]
    assert "recorded 1 call." in output
    (recording,) = map(ll.load, Path("livelab-runs").iterdir())
    assert recording.turns.spoken[0] and recording.turns.agent[0].startswith("You said:")
    assert recording.audio("user")[0].any() and recording.audio("agent")[0].any()
    assert recording.error is None and recording.trace.damage == []
