from dataclasses import replace

import numpy as np
import pytest
from google.adk.agents import Agent

import livelab as ll


def get_weather(city: str) -> dict:
    """Gives the weather."""
    return {"sky": "sunny"}


@pytest.fixture(scope="session")
def lab():
    agent = Agent(name="guide", model="gemini-3.8-live", tools=[get_weather])
    simulator = ll.Simulator(speech=False, call_tools=True)
    with ll.Lab(agent, backend=simulator, runs_dir=None) as lab:
        yield lab


@pytest.fixture(scope="session")
def recording(lab):
    """Speech, a barge-in and a typed tool call, with a camera that sees red, then blue."""
    colours = [np.full((48, 64, 3), rgb, np.uint8) for rgb in ((200, 0, 0), (0, 0, 200))]
    script = ll.Script().camera(colours).play(ll.samples.question).wait_for_speech(then=0.5)
    return lab.run(script.play(ll.samples.interruption).wait_for_reply().type("get_weather"))


@pytest.fixture(scope="session")
def comparison(lab):
    variants = ll.vary(silence_duration_ms=[300, 1500])
    return lab.compare(ll.Script().play(ll.samples.hesitant), variants, progress=False)


@pytest.fixture(scope="session")
def halting():
    """A reply that comes late, and then in pieces."""
    faults = [ll.Fault("slow_reply", seconds=6), ll.Fault("reply_gaps")]
    simulator = ll.Simulator(speech=False, faults=faults, replies={".*": "Yes, do go on. " * 3})
    with ll.Lab(
        Agent(name="guide", model="gemini-3.8-live"), backend=simulator, runs_dir=None
    ) as lab:
        return lab.run(ll.Script().type("hello"))


@pytest.fixture(scope="session")
def long_names():
    """24 names as `vary` makes them, which differ only after their first 80 characters."""
    return [
        "instruction=Answer in one short sentence, end_of_speech_sensitivity="
        f"END_SENSITIVITY_{level}, prefix_padding_ms={padding_ms}"
        for padding_ms in range(0, 1200, 100)
        for level in ("HIGH", "LOW")
    ]


@pytest.fixture(scope="session")
def died(comparison):
    """A call that was answered quickly, with no cut-off, and then failed."""
    trace = comparison.recordings[1].trace
    ending = {"cause": "closed", "message": "The server closed it.", "code": 1011, "reason": ""}
    records = [replace(r, data=r.data | ending) if r.kind == "end" else r for r in trace.records]
    return ll.Recording(replace(trace, records=records))


@pytest.fixture(scope="session")
def awkward_text():
    return "</script><img id=planted src=x>\"'{{7*7}} $5 or $\\frac{ 你好 <!--"


@pytest.fixture(scope="session")
def awkward(recording, awkward_text):
    """Two runs with markup in the manifest, the words, a tool's name and the error."""

    def planted(value):
        if isinstance(value, dict):
            texts = {k: awkward_text for k in ("text", "name", "author", "reason") if k in value}
            return {key: planted(item) for key, item in value.items()} | texts
        return list(map(planted, value)) if isinstance(value, list) else value

    *records, end = (replace(r, data=planted(r.data)) for r in recording.trace.records)
    ending = {"cause": "closed", "message": awkward_text + "\ud800", "code": 1011, "reason": ""}
    manifest = recording.trace.manifest | dict.fromkeys(("agent", "model", "label"), awkward_text)
    manifest |= {"added": [awkward_text], "overrides": {awkward_text: awkward_text}}
    trace = replace(recording.trace, manifest=manifest, records=[*records, end])
    failed = replace(trace, records=[*records, replace(end, data=ending)])
    failed = replace(failed, manifest=manifest | {"overrides": {}})
    runs = {awkward_text: ll.Recording(trace), "_" + awkward_text: ll.Recording(failed)}
    return ll.Comparison(runs)
