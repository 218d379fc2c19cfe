"""A call as one readable stream: ADK's events, with what they hide put in line."""

import json
from bisect import bisect_right
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from livelab.analysis.tracks import seconds
from livelab.journal.records import Record, Trace
from livelab.wire import Json, member
from livelab.wording import clip, count

# Keys of an Event that name its kind, when its content does not.
EVENT_KINDS = {
    "errorCode": "error",
    "inputTranscription": "input_transcription",
    "outputTranscription": "output_transcription",
    "turnComplete": "turn_complete",
    "interrupted": "interrupted",
    "usageMetadata": "usage",
    "voiceActivity": "voice_activity",
    "liveSessionResumptionUpdate": "resumption_update",
    "groundingMetadata": "grounding",
}
# Messages of which `run_live()` shows nothing.
HIDDEN = {
    "setup": "setup",
    "setupComplete": "setup_complete",
    "contextUpdate": "context_update",
    "goAway": "go_away",
    "toolCallCancellation": "tool_call_cancellation",
    "generationComplete": "generation_complete",
    "waitingForInput": "waiting_for_input",
    "interimInputTranscription": "interim_input_transcription",
}
SIGNALS = {
    "activityStart": "activity_start",
    "activityEnd": "activity_end",
    "audioStreamEnd": "audio_stream_end",
    "stateDelta": "state_delta",
}


class Row(NamedTuple):
    """A line of the stream. `author` is the event's, or `user`, `wire` or `lab`."""

    seq: int
    t_s: float
    kind: str
    author: str
    summary: str
    detail: Json


def rows(trace: Trace, after_seq: int = -1) -> list[Row]:
    """The lines after `after_seq`, each run of audio folded into one.

    In a running call a run of audio appears once something follows it, so polling with the last
    row's `seq` gives the same lines as reading the finished call.
    """
    first = bisect_right(trace.records, after_seq, key=lambda record: record.seq)
    lines = [row for record in trace.records[first:] if (row := _line(record))]
    audio = trace.packets("speaker", "yielded")
    audio = audio[bisect_right(audio["seq"], after_seq) :]
    stops = np.searchsorted(audio["seq"], [line.seq for line in lines]).tolist()
    if trace.end:
        stops.append(len(audio))
    for start, stop in pairwise(sorted({0, *stops})):
        run = audio[start:stop]
        seq, length_s = int(run["seq"][-1]), float(seconds(run, "speaker").sum())
        summary = f"{count(len(run), 'chunk')}, {length_s:.2f} s"
        detail = {"chunks": len(run), "bytes": int(run["bytes"].sum()), "seconds": length_s}
        lines.append(Row(seq, float(run["t_s"][0]), "audio", _agent(trace, seq), summary, detail))
    return sorted(lines, key=lambda line: line.seq)


def _agent(trace: Trace, seq: int) -> str:
    """The agent that was speaking when this packet was yielded."""
    for at in reversed(range(bisect_right(trace.records, seq + 1, key=lambda r: r.seq))):
        record = trace.records[at]
        if record.kind == "event" and "content" in record.data:
            return str(record.data.get("author", ""))
    return trace.manifest["agent"]


def _line(record: Record) -> Row | None:
    kind, author, summary = _describe(record)
    if not kind or kind == "audio":
        return None
    return Row(record.seq, record.t_s, kind, author, summary.strip(), record.data)


def _describe(record: Record) -> tuple[str, str, str]:
    """A record's kind, author and summary. The kind is empty if it gets no line."""
    data = record.data
    match record.kind:
        case "event":
            kind, summary = describe_event(data)
            return kind, data.get("author", ""), summary
        case "queued":
            if parts := data.get("content", {}).get("parts"):
                return "text", "user", " ".join(part.get("text", "") for part in parts)
            signals = (kind for key, kind in SIGNALS.items() if data.get(key) not in (None, False))
            return next(signals, ""), "user", ""
        case "sent" | "received":
            message = data["frame"] | member(data["frame"], "serverContent", dict)
            key = next((key for key in HIDDEN if key in message), "")
            body = message.get(key)
            summary = _brief(body.get("model", body)) if body and isinstance(body, dict) else ""
            return HIDDEN.get(key, ""), "wire", summary
        case "open":
            return "connection_open", "wire", ""
        case "close":
            by = f"by the {data['by']}" if data.get("by") else "dropped"
            return "connection_close", "wire", f"{data.get('code')} {by} {data.get('reason') or ''}"
        case "tool":
            kind = f"tool_{data['phase']}" if data["phase"] in ("error", "cancelled") else ""
            last_line = data.get("traceback", "").strip().rpartition("\n")[2]
            return kind, "lab", f"{data['name']} {last_line}"
        case "stall":
            return "stall", "lab", f"the loop was blocked for {data['seconds'] * 1000:.0f} ms"
        case "source":
            return "source", "lab", f"{data['stream']} off"
    return record.kind, "lab", data.get("why") or data.get("message") or data.get("cause", "")


def describe_event(event: Json) -> tuple[str, str]:
    """An Event's kind, and a line about it."""
    parts = event.get("content", {}).get("parts", [])
    if calls := [part["functionCall"] for part in parts if "functionCall" in part]:
        return "tool_call", "; ".join(
            f"{c.get('name')}({_brief(c.get('args', {}))})" for c in calls
        )
    if results := [part["functionResponse"] for part in parts if "functionResponse" in part]:
        lines = (f"{result.get('name')}: {_brief(result.get('response'))}" for result in results)
        return "tool_response", "; ".join(lines)
    # ADK may hand over the text so far in the same event as an interruption.
    if (texts := [part for part in parts if "text" in part]) and not event.get("interrupted"):
        return "thought" if texts[0].get("thought") else "text", "".join(p["text"] for p in texts)
    key = next((key for key in EVENT_KINDS if event.get(key) not in (None, False)), "")
    if blobs := [part["inlineData"] for part in parts if "inlineData" in part]:
        kind = str(blobs[0].get("mimeType", "blob")).partition("/")[0]
        return kind, f"{sum(blob.get('bytes', 0) for blob in blobs):,} bytes"
    body, summary = event.get(key), ""
    if not key:
        actions = {name: value for name, value in event.get("actions", {}).items() if value}
        return "other", _brief(parts or actions or "")
    if key == "errorCode":
        summary = f"{body} {event.get('errorMessage', '')}".strip()
    elif key.endswith("Transcription"):
        summary = event[key].get("text", "") + (" [finished]" if event[key].get("finished") else "")
    elif key == "usageMetadata":
        counts = {"in": "promptTokenCount", "out": "candidatesTokenCount"}
        summary = ", ".join(
            f"{event[key][k]} tokens {w}" for w, k in counts.items() if k in event[key]
        )
    elif key == "voiceActivity":
        summary = event[key].get("voiceActivityType", "")
    elif key == "turnComplete":
        summary = event.get("turnCompleteReason") or event.get("interactionStatus", "")
    return EVENT_KINDS[key], summary


def frame_kind(frame: Json) -> str:
    """What a wire frame holds, in the protocol's words, such as `audio+outputTranscription`."""
    names: list[str] = []
    for key in frame:
        body = member(frame, key, dict) if key in ("serverContent", "realtimeInput") else {}
        for name in body or [key]:
            if name == "modelTurn":
                parts = member(body.get(name), "parts", list)
                blobs = (member(part, "inlineData", dict) for part in parts)
                names += dict.fromkeys("audio" if blob else "text" for blob in blobs)
            else:
                names.append(name)
    return "+".join(names) or "empty"


def _brief(value: object) -> str:
    return clip(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False), 200)
