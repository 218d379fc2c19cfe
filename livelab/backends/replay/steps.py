"""A recording's connections as steps: what the server sent, and the inputs that it waited for."""

import base64
import copy
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from websockets.frames import EXTERNAL_CLOSE_CODES

from livelab.analysis.messages import sent_messages
from livelab.backends.simulator.faults import DROPPED, Hangup
from livelab.journal.records import Record, Trace
from livelab.wire import Json, member

CONNECT, RESULT = "a new connection", "a result of "


@dataclass(frozen=True, slots=True, eq=False)
class Step:
    """One happening on a connection. `what` is a server's frame, its close, or an input's name."""

    seq: float
    t_s: float
    what: Json | Hangup | str


def inputs(sent: Sequence[Record]) -> Iterator[Step]:
    """The inputs in a client's frames that a replay holds it to. History and media may differ."""
    for message in sent_messages(sent):
        if message.kind == "result":
            yield Step(message.seq, message.t_s, RESULT + member(message.data, "name", str))
        elif message.kind in ("activityStart", "activityEnd"):
            yield Step(message.seq, message.t_s, message.kind)
        elif message.kind == "typed" and message.text.strip():
            yield Step(message.seq, message.t_s, f'"{message.text}"')


def connections(trace: Trace) -> list[list[Step]]:
    """The steps of each connection, in order. Audio has its place in the media file, not data."""
    steps, sent = defaultdict[int, list[Step]](list), defaultdict[int, list[Record]](list)
    packets = trace.packets("speaker", "received")
    records = trace.of("sent", "received", "close")
    starts = np.searchsorted(packets["seq"], [record.seq for record in records]).tolist()
    speaking = 0  # packets do not name their connection, so they go with the last frame's
    for record, first, stop in zip(records, starts, [*starts[1:], None], strict=False):
        number, data, sounds = record.data.get("connection", 0), record.data, packets[first:stop]
        if record.kind == "received":
            speaking, frame = number, copy.deepcopy(data["frame"])
            shared = sounds["offset"][sounds["envelope"] == 0].tolist()
            for blob in _blobs(frame):
                is_sound = shared and member(blob, "mimeType", str).startswith("audio/")
                blob["offset"] = shared.pop(0) if is_sound else -1
            # Some clients send before the setup is complete, but ADK waits for it.
            seq = -1 if "setupComplete" in frame else record.seq
            steps[number].append(Step(seq, record.t_s, frame))
        elif record.kind == "sent":
            if not sent[number]:
                steps[number].append(Step(-2, record.t_s, CONNECT))
            sent[number].append(record)
        elif data["by"] != "client":
            sendable = data["code"] in EXTERNAL_CLOSE_CODES or 3000 <= data["code"] < 5000
            code = DROPPED if data["by"] is None else data["code"] if sendable else 1000
            steps[number].append(Step(record.seq, record.t_s, Hangup(code, data["reason"])))
        steps[speaking] += map(_lone_sound, sounds[sounds["envelope"] > 0].tolist())
    return [
        sorted([*steps[number], *inputs(sent[number])], key=lambda step: step.seq)
        for number in sorted(sent)
    ]


def with_audio(frame: Json, trace: Trace) -> Json:
    """A step's frame as the server sent it."""
    frame = copy.deepcopy(frame)
    for blob in _blobs(frame):
        pcm = trace.media("speaker", blob.pop("offset"), blob.pop("bytes"))
        blob["data"] = base64.b64encode(pcm).decode()
    return frame


def _lone_sound(packet: tuple[Any, ...]) -> Step:
    seq, t_s, size, offset, rate, _ = packet
    blob = {"mimeType": f"audio/pcm;rate={rate or 24000}", "offset": offset, "bytes": size}
    return Step(seq, t_s, {"serverContent": {"modelTurn": {"parts": [{"inlineData": blob}]}}})


def _blobs(frame: Json) -> list[Json]:
    parts = member(member(frame.get("serverContent"), "modelTurn", dict), "parts", list)
    blobs = (member(part, "inlineData", dict) for part in parts)
    return [blob for blob in blobs if isinstance(blob.get("bytes"), int)]
