"""Short ways to make a call through real ADK and to read its findings."""

import io
from dataclasses import replace

import numpy as np
from google.adk.agents import Agent, LiveRequest, RunConfig
from google.genai import types
from PIL import Image
from scripted_server import scripted_server

import livelab as ll
from livelab.analysis import Analysis
from livelab.journal.shapes import check_shape
from livelab.journal.words import without_words

MODEL = "gemini-3.8-live"
BLOCKING = "gemini-3.1-flash-live-preview"  # keeps a turn open for a tool, and cancels it
OLD = "gemini-live-2.5-flash-native-audio"
TYPED = ll.Script().type("Hi")


def agent(model=MODEL, **fields):
    return Agent(name="guide", model=model, instruction="Be brief.", **fields)


def simulated(root=None, **simulator):
    backend = ll.Simulator(speech=False, call_tools=True, **simulator)
    return ll.Lab(root or agent(), backend=backend, runs_dir=None)


def run(script, config=None, root=None, **simulator):
    with simulated(root, **simulator) as lab:
        return would_open(lab.run(script, config))


def against(play, script, config=None, root=None, vertex=False):
    """Run on the Gemini backend, in real time, with `play` as the service."""
    with scripted_server(play, vertex), ll.Lab(root or agent(), runs_dir=None) as lab:
        return would_open(lab.run(script, config))


def would_open(recording):
    """Whatever a call records must pass the checks that `load` makes."""
    for trace in (recording.trace, *without_words([recording.trace])):
        check_shape("config", trace.manifest["config"])
        for record in trace.records:
            check_shape(record.kind, record.data)
    return recording


def vad(handling=None, **detection):
    return RunConfig(
        realtime_input_config=types.RealtimeInputConfig(
            automatic_activity_detection=types.AutomaticActivityDetection(**detection),
            activity_handling=handling,
        )
    )


def blob(data, mime_type):
    return LiveRequest(blob=types.Blob(data=data, mime_type=mime_type))


def paced(data, mime_type, bytes_per_s, script=None):
    """A raw client that sends these bytes in 100 ms packets."""
    script, size = script or ll.Script(), bytes_per_s // 10
    for at in range(0, len(data), size):
        script = script.send(blob(data[at : at + size], mime_type)).pause(0.1)
    return script


def picture(brightest=255, format="JPEG", size=(64, 48)):
    pixels = np.random.default_rng(0).integers(0, brightest + 1, (*size[::-1], 3), np.uint8)
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, format)
    return file.getvalue()


def codes(result):
    return set(result.findings.code)


def alarms(result):
    """The errors and warnings, as text that explains a failed assertion."""
    table = result.findings[result.findings.severity != "note"]
    return [f"{row.code}: {row.message}" for row in table.itertuples()]


def only(result, code, beside=()):
    """The one finding with this code. No other error or warning may come with it unasked."""
    table = result.findings
    assert [a for a in alarms(result) if not a.startswith((code, *beside))] == []
    (finding,) = table[table.code == code].itertuples()
    assert finding.message and finding.fix and "nan" not in finding.message.split()
    return finding


def so_far(recording, t_s):
    """The call as the console saw it at that moment."""
    trace = recording.trace
    records = [r for r in trace.records if r.t_s <= t_s and r.kind != "end"]
    columns = {key: packets[packets["t_s"] <= t_s] for key, packets in trace.columns.items()}
    return Analysis(replace(trace, records=records, columns=columns))


def left_open(recording, seconds=30):
    """The call as if the user had waited that much longer before hanging up."""
    *records, end = recording.trace.records
    assert end.kind == "end"
    return Analysis(
        replace(recording.trace, records=[*records, replace(end, t_s=end.t_s + seconds)])
    )
