"""What each side sent, as one sequence that reads alike wherever the recorder listened.

The model's side comes from the wire, or from ADK's events if the wire was not seen. The user's side
comes from ADK's queue, or from the wire if there was no queue. A peer may send anything, so frames
are read with `member`.
"""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Literal

import numpy as np

from livelab.journal.records import Record, Trace
from livelab.wire import Json, member

type Kind = Literal[
    # From the client. `typed` may have `partial` and `prompt` in its data.
    "connect", "history", "typed", "activityStart", "activityEnd", "audioStreamEnd", "result",
    # From the server, about the user.
    "speech_start", "speech_end", "inputTranscription",
    # The model's reply. `audio` stands for a run of packets.
    "audio", "outputTranscription", "text", "thought", "call", "cancel", "usageMetadata",
    "interrupted", "generationComplete", "turnComplete",
]  # fmt: skip

TRANSFER = "transfer_to_agent"  # ADK's tool
SIGNALS: tuple[Kind, ...] = ("activityStart", "activityEnd", "audioStreamEnd")
_ACTIVITY: dict[str, Kind] = {"ACTIVITY_START": "speech_start", "ACTIVITY_END": "speech_end"}
type _Content = tuple[Kind, str, Json]


@dataclass(slots=True, eq=False)
class Message:
    """One thing that a side sent. `seq` is its place in the call, and `agent` the active one."""

    seq: float
    t_s: float
    kind: Kind
    text: str = ""
    data: Json = field(default_factory=dict)
    agent: str = ""


def messages(trace: Trace, from_wire: bool) -> list[Message]:
    """The call's messages in order."""
    found = [Message(record.seq, record.t_s, "connect") for record in trace.of("open")]
    sent = list(sent_messages(trace.of("sent"), "words" in trace.manifest["omitted"]))
    if "queue" in trace.manifest["observed"]:
        sent = [*_queued(trace), *(m for m in sent if m.kind in ("history", "result"))]
    if from_wire:
        frames = ((r, r.data["frame"]) for r in trace.of("received"))
        found += [*sent, *(_at(r, c) for r, frame in frames for c in _from_model(frame))]
        # A callback that blocks a turn answers in the model's place, in one event.
        blocked = [r for r in trace.of("event") if {"content", "turnComplete"} <= r.data.keys()]
        found += _yielded(blocked)
    else:
        found += [*(m for m in sent if m.kind != "result"), *_yielded(trace.of("event"))]
    found.sort(key=lambda message: message.seq)
    found += _audio(trace, from_wire, [message.seq for message in found])
    found.sort(key=lambda message: message.seq)
    changes = _agents(trace, found, from_wire)
    for message in found:
        # Audio is placed up to one step before the event that names its author.
        at = bisect_right(changes, message.seq + 0.5, key=lambda change: change[0])
        message.agent = changes[at - 1][1] if at else trace.manifest["agent"]
    return found


def _at(record: Record, content: _Content) -> Message:
    return Message(record.seq, record.t_s, *content)


def _words(content: object) -> str:
    return " ".join(member(part, "text", str) for part in member(content, "parts", list))


def _signals(record: Record, body: Json) -> Iterator[Message]:
    return (_at(record, (key, "", {})) for key in SIGNALS if body.get(key) not in (None, False))


def _queued(trace: Trace) -> Iterator[Message]:
    prompt = None
    for record in trace.of("queued", "prompt"):
        request = record.data
        yield from _signals(record, request)
        parts = request.get("content", {}).get("parts", [])
        if record.kind == "prompt":
            prompt = request["why"]
        elif parts and not any("functionResponse" in part for part in parts):
            data = {"partial": request.get("partial"), "prompt": prompt}
            yield _at(record, ("typed", _words(request["content"]), data))
            prompt = None


def sent_messages(records: Iterable[Record], wordless: bool = False) -> Iterator[Message]:
    """What a client's frames hold. With `wordless`, their words were left out of the recording."""
    history_is_next = trigger_is_next = False
    for record in records:
        frame = record.data["frame"]
        realtime = member(frame, "realtimeInput", dict)
        content = member(frame, "clientContent", dict)
        turns, text = member(content, "turns", list), member(realtime, "text", str)
        yield from _signals(record, realtime)
        for result in member(frame.get("toolResponse"), "functionResponses", list):
            yield _at(record, ("result", "", result if isinstance(result, dict) else {}))
        # ADK follows history with a full stop, which makes a 3.x model answer it.
        if text and not (trigger_is_next and (text == "." or wordless)):
            yield _at(record, ("typed", text, {}))
        trigger_is_next = False
        # What ADK retells to an agent after a transfer ends with a user's turn too.
        retold = len(turns) > 1 and _words(turns[-1]).startswith("For context:")
        if turns and (history_is_next or retold or member(turns[-1], "role", str) == "model"):
            trigger_is_next = bool(content.get("turnComplete"))
            yield _at(record, ("history", " ".join(map(_words, turns)), content))
        elif turns or content.get("turnComplete"):
            partial = {"partial": not content.get("turnComplete")}
            yield _at(record, ("typed", _words(turns[-1]) if turns else "", partial))
        history = member(frame.get("setup"), "historyConfig", dict)
        history_is_next = bool(history.get("initialHistoryInClientContent"))


def _from_model(message: Json) -> Iterator[_Content]:
    """What a server's frame or an ADK Event holds. The two differ mostly in how they nest."""
    if not (body := message | member(message, "serverContent", dict)):
        return  # some models send an empty frame before each piece of audio
    if usage := member(body, "usageMetadata", dict):
        yield "usageMetadata", "", usage
    content = body.get("modelTurn") or body.get("content")
    for part in member(content, "parts", list):
        if call := member(part, "functionCall", dict):
            yield "call", "", call
        elif result := member(part, "functionResponse", dict):
            yield "result", "", result
        # A streaming tool's messages have the role "user", and are no words of the model's.
        elif (text := member(part, "text", str)) and member(content, "role", str) != "user":
            yield "thought" if part.get("thought") else "text", text, {}
    for call in member(body.get("toolCall"), "functionCalls", list):
        yield "call", "", call if isinstance(call, dict) else {}
    for call_id in member(body.get("toolCallCancellation"), "ids", list):
        yield "cancel", "", {"id": call_id}
    for side in ("inputTranscription", "outputTranscription"):
        if text := member(body.get(side), "text", str):
            yield side, text, body[side]
    for ending in ("interrupted", "generationComplete", "turnComplete"):
        if body.get(ending):
            yield ending, "", body
    for key in ("type", "voiceActivityType"):
        if kind := _ACTIVITY.get(member(body.get("voiceActivity"), key, str)):
            yield kind, "", {}


def _yielded(events: list[Record]) -> Iterator[Message]:
    """ADK follows the partial pieces of a text with their sum, which is left out here."""
    drafts: dict[Kind, list[Message]] = {}
    for record in events:
        for message in (_at(record, content) for content in _from_model(record.data)):
            pieces = drafts.setdefault(message.kind, [])
            if message.text and (
                record.data.get("partial") or message.data.get("finished") is False
            ):
                pieces.append(message)
            elif message.text and pieces:
                drafts[message.kind] = []
                # After a reconnect the sum leaves out the pieces from before it.
                if not "".join(piece.text for piece in pieces).endswith(message.text):
                    for piece in pieces:  # the sum is a revision
                        piece.text, message.text = message.text, ""
                continue
            yield message


def _audio(trace: Trace, from_wire: bool, others: list[float]) -> Iterator[Message]:
    """A message for each run of the model's audio packets that no other message divides."""
    packets = trace.packets("speaker", "received" if from_wire else "yielded")
    # Audio that shared a frame or an Event goes just before whatever else was in it.
    holders = np.array([-1, *(r.seq for r in trace.of("received" if from_wire else "event"))])
    holder = holders[np.searchsorted(holders, packets["seq"]) - 1]
    seq = np.where(packets["envelope"] > 0, packets["seq"], holder - 0.5)
    for first, stop in pairwise(sorted({0, *np.searchsorted(seq, others).tolist(), len(seq)})):
        data = {"offset": int(packets["offset"][first]), "last_s": float(packets["t_s"][stop - 1])}
        yield Message(float(seq[first]), float(packets["t_s"][first]), "audio", "", data)


def _agents(trace: Trace, found: list[Message], from_wire: bool) -> list[tuple[float, str]]:
    """The `seq` from which each agent was on the line."""
    events = [(r.seq, r.data.get("author", "user")) for r in trace.of("event")]
    authors: list[tuple[float, str]] = [(seq, name) for seq, name in events if name != "user"]
    if not from_wire:
        return authors
    # Each agent has its own connection. Its events name it, or else the transfer to it does.
    changes, agent = [], trace.manifest["agent"]
    for message in found:
        if message.kind == "call" and message.data.get("name") == TRANSFER:
            agent = member(message.data.get("args"), "agent_name", str) or agent
        elif message.kind == "connect":
            later = bisect_right(authors, (message.seq, ""))
            agent = authors[later][1] if later < len(authors) else agent
            changes.append((message.seq, agent))
    return changes
