"""Builds a trace by hand, for what is hard to provoke on time through a real session."""

from dataclasses import replace

import numpy as np

from livelab.journal.records import FORMAT
from livelab.journal.secrets import Secrets
from livelab.journal.writer import Journal
from livelab.results import Recording

MANIFEST = {
    "format": FORMAT,
    "versions": {},
    "started": "2027-01-01T00:00:00Z",
    "name": "default",
    "repeat": 0,
    "source": "session",
    "agent": "guide",
    "model": "gemini-3.8-live",
    "backend": "gemini",
    "platform": "gemini-api",
    "label": "built by a test",
    "clock": "real",
    "deterministic": False,
    "speaker": None,
    "config": {},
    "overrides": {},
    "added": [],
    "untapped": [],
    "bypassed": [],
    "script": None,
    "condition": None,
    "observed": ["queue", "events", "wire"],
    "model_callbacks": [],
    "prices": {},
    "omitted": [],
}


def tone(seconds, rate=24000, hz=220):
    return (8000 * np.cos(2 * np.pi * hz * np.arange(round(seconds * rate)) / rate)).astype("<i2")


class Builder:
    """Takes happenings in any order, each with its time, and writes them in time order."""

    def __init__(self, **manifest):
        self.manifest, self.steps = MANIFEST | manifest, []

    def record(self, t_s, kind, **data):
        self.steps.append((t_s, lambda journal: journal.record(kind, data)))
        return self

    def event(self, t_s, author="guide", **fields):
        return self.record(t_s, "event", author=author, **fields)

    def packet(self, t_s, stream, hop, size, **fields):
        self.steps.append((t_s, lambda journal: journal.packet(stream, hop, size, **fields)))
        return self

    def media(self, t_s, stream, hops, data, rate=0, envelope=0):
        def write(journal):
            offset = journal.store(stream, data)
            for hop in hops:
                journal.packet(stream, hop, len(data), offset, rate, envelope)

        self.steps.append((t_s, write))
        return self

    def mic(self, start_s, pcm, rate=16000, late=lambda index: 0.0, packet_s=0.04):
        """Sends audio as a microphone would that began at `start_s`."""
        size, t_s = round(packet_s * rate), 0.0
        for index, at in enumerate(range(0, len(pcm), size)):
            piece = pcm[at : at + size]
            t_s = max(t_s, start_s + (at + len(piece)) / rate + late(index))
            self.media(t_s, "mic", ("captured", "queued", "sent"), piece.tobytes(), rate, 99)
        return self

    def typed(self, t_s, text, **fields):
        return self.record(t_s, "queued", content={"parts": [{"text": text}]}, **fields)

    def heard(self, t_s, text, finished=True):
        return self.event(t_s, "user", inputTranscription={"text": text, "finished": finished})

    def reply(self, t_s, pcm, text=None, author="guide"):
        """Yields audio in 200 ms chunks, at four times the pace of speech."""
        blob = {"mimeType": "audio/pcm;rate=24000", "bytes": pcm[:4800].nbytes}
        self.event(t_s, author, content={"parts": [{"inlineData": blob}]})
        for index, at in enumerate(range(0, len(pcm), 4800)):
            data, hops = pcm[at : at + 4800].tobytes(), ("received", "yielded")
            self.media(t_s + index * 0.05, "speaker", hops, data, 24000, 99 * bool(index))
        if text:
            self.event(t_s, author, outputTranscription={"text": text, "finished": False})
        return self

    def complete(self, t_s, interrupted=False, usage=None):
        if interrupted:
            self.event(t_s, interrupted=True)
        if usage:
            self.event(t_s, usageMetadata=usage)
        return self.event(t_s, turnComplete=True)

    def recording(self):
        now = [0.0]
        journal = Journal(self.manifest, lambda: now[0], None, Secrets())
        for now[0], write in sorted(self.steps, key=lambda step: step[0]):
            write(journal)
        journal.close()
        return Recording(journal.trace())


def wire_only(recording):
    """The same call as a relay would have recorded it."""
    trace, columns = recording.trace, {}
    for stream in ("mic", "camera"):
        columns[stream, "sent"] = sent = trace.packets(stream, "sent").copy()
        sent["offset"] = trace.packets(stream, "queued")["offset"][: len(sent)]
    columns["speaker", "received"] = trace.packets("speaker", "received")
    records = trace.of("open", "close", "sent", "received", "end")
    unknown = {"config": {}, "added": [], "speaker": None, "model_callbacks": []}
    manifest = trace.manifest | unknown | {"observed": ["wire"], "source": "relay"}
    return Recording(replace(trace, manifest=manifest, records=records, columns=columns))


def events_only(recording):
    """The same call as if its model could not be tapped."""
    trace, wire = recording.trace, ("open", "close", "sent", "received")
    records = [record for record in trace.records if record.kind not in wire]
    columns = {place: rows for place, rows in trace.columns.items() if place[1] not in wire}
    unseen = {"observed": ["queue", "events"], "untapped": [trace.manifest["agent"]]}
    manifest = trace.manifest | unseen
    return Recording(replace(trace, manifest=manifest, records=records, columns=columns))
