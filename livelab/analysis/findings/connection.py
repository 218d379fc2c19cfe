"""Faults of the connection to the model, and of the machine that held it."""

from itertools import pairwise
from math import inf

from livelab import service
from livelab.analysis.connections import ModelConnection
from livelab.analysis.conversation import Conversation
from livelab.analysis.findings.rule import (
    Finding,
    Found,
    Rule,
    client_name,
    ended_by,
    last_frames,
    require,
)
from livelab.analysis.rejection import rejection
from livelab.journal.records import Record
from livelab.wire import member
from livelab.wording import count

COMPRESS = (
    "RunConfig(context_window_compression=types.ContextWindowCompressionConfig("
    "sliding_window=types.SlidingWindow()))"
)
RESUME = "RunConfig(session_resumption=types.SessionResumptionConfig())"
CLIENT_CLOSES = {
    1009: "A frame was over the client's size limit. Raise max_size in its async_client_args.",
    1011: "The client gave up on its pings. Check the network, and that nothing blocks its loop.",
}


def _fatal_close(call: Conversation) -> tuple[ModelConnection, float] | None:
    """The connection whose close ended the call, and when, unless a setup was refused."""
    last = call.model_connections[-1] if call.model_connections else None
    if not (call.trace.end and last and last.closed_s) or rejection(call.trace):
        return None
    return None if last.hung_up else (last, last.closed_s)


def _limit(call: Conversation) -> tuple[str, float, float] | None:
    """What limits an uncompressed session: the medium, when it began, and for how long."""
    if not call.setup or "context_window_compression" in call.config:
        return None
    fresh_s = max((c.opened_s for c in call.model_connections if not c.resumed), default=0.0)
    frames = call.trace.packets("camera", "sent")["t_s"]
    if len(frames) > 1:  # one still is not video
        return "video", max(fresh_s, frames[0]), service.VIDEO_LIMIT_S
    return "audio", fresh_s, service.AUDIO_LIMIT_S


def _ended_at_limit(call: Conversation) -> bool:
    if not (limit := _limit(call)) or not (fatal := _fatal_close(call)):
        return False
    (_, start_s, limit_s), (last, closed_s) = limit, fatal
    # What the service says at the limit is unknown, so any close that names no other cause counts.
    name = service.close_name(last.reason or "")
    due = closed_s - start_s >= 0.9 * limit_s
    return name in ("session_limit", "context_full") or (due and name in (None, "deadline"))


def session_limit(call: Conversation) -> Found:
    require(call, "wire")
    if not (limit := _limit(call)):
        return
    trace, (medium, start_s, limit_s) = call.trace, limit
    lasts = (
        f"Without compression a session lasts about {service.VIDEO_LIMIT_S / 60:.0f} minutes with "
        f"video, and {service.AUDIO_LIMIT_S / 60:.0f} with audio alone."
    )
    if _ended_at_limit(call) and (fatal := _fatal_close(call)):
        last, closed_s = fatal
        message = f"The session {last.ending} after {closed_s - start_s:.0f} s of {medium}."
        yield Finding("error", closed_s, f"{message} {lasts}", COMPRESS, explains=[(closed_s, inf)])
    elif medium == "video":
        first_s = trace.packets("camera", "sent")["t_s"][0]
        yield Finding("warning", first_s, f"Video began at {first_s:.1f} s. {lasts}", COMPRESS)
    elif trace.duration_s - start_s > 0.8 * limit_s and len(trace.packets("mic", "sent")):
        message = f"The session is {trace.duration_s - start_s:.0f} s old. {lasts}"
        yield Finding("warning", start_s + 0.8 * limit_s, message, COMPRESS)
    elif trace.manifest["source"] == "check":
        yield Finding("note", 0.0, lasts, COMPRESS)


def context_lost(call: Conversation) -> Found:
    require(call, "wire")
    asked = "session_resumption" in call.config
    fix = "No handle had arrived yet. Send what the model must know again." if asked else RESUME
    for old, new in pairwise(call.model_connections):
        if old.go_away_s and new.setup and not new.resumed:
            forgotten = sum(turn.t_s < new.opened_s for turn in call.user_turns)
            message = (
                f"After a GoAway at {old.go_away_s:.1f} s, {client_name(call)} reconnected with no "
                f"resumption handle. The model has forgotten {count(forgotten, 'earlier turn')}."
            )
            yield Finding(
                "error", new.opened_s, message, fix, explains=[(old.go_away_s, new.opened_s)]
            )
    if fatal := _ended_by_drop(call):
        last, closed_s = fatal
        why = "There was no resumption handle"
        if last.handles or last.resumed:
            why = f"There was a resumption handle, but reconnecting failed ({call.trace.error})"
            fix = "Check the network. To ride out an outage, call run_live() again after a wait."
        message = (
            f"The connection dropped at {closed_s:.1f} s. {why}, so the call ended and the model's "
            f"memory of {count(len(call.user_turns), 'turn')} went with it."
        )
        yield Finding("error", closed_s, message, fix, explains=[(closed_s, inf)])


def _ended_by_drop(call: Conversation) -> tuple[ModelConnection, float] | None:
    fatal = _fatal_close(call)
    dropped = fatal and fatal[0].closed_by is None and call.trace.error
    return fatal if dropped and not _stopped_looping(call) else None


def _stopped_looping(call: Conversation) -> bool:
    return call.trace.error is not None and call.trace.error.cause == "reconnect-loop"


def reconnect_loop(call: Conversation) -> Found:
    require(call, "wire")
    closes = [(each.closed_s, each) for each in call.model_connections if each.closed_s]
    lost = [close for close in closes if close[1].closed_by != "client"]
    rapid = [a for a, b in zip(lost, lost[3:], strict=False) if b[0] - a[0] < 10]
    if not closes or not (_stopped_looping(call) or rapid) or rejection(call.trace):
        return
    (first_s, _), (last_s, last) = (rapid or lost or closes)[0], (lost or closes)[-1]
    cause = service.explain(last.reason or "", call.trace.manifest["platform"])
    stopped = " The lab stopped it." if _stopped_looping(call) else ""
    ended = sum(first_s <= t_s <= last_s for t_s, _ in closes)
    which = f"{ended} connections ended from {first_s:.1f} s to {last_s:.1f} s. The last"
    yield Finding(
        "error",
        first_s,
        f"{which if ended > 1 else f'At {last_s:.1f} s the connection'} {last.ending} and "
        f"{client_name(call)} reconnects at once, and for ever, while it holds a handle.{stopped}",
        cause.fix
        if cause.meaning
        else "Mend the cause of the close. In a server, stop run_live() after a few reconnects, "
        "as livelab's bridge does.",
        explains=[(first_s, inf if stopped else last_s)],
    )


def _describe(call: Conversation, connection: ModelConnection, closed_s: float) -> str:
    return (
        f"The connection {connection.ending} at {closed_s:.1f} s, "
        f"{closed_s - connection.opened_s:.1f} s after it opened. "
        f"Last sent: {last_frames(call.trace, 'sent', closed_s - 1e-6, 3)}."
    )


def _close_fix(call: Conversation, connection: ModelConnection) -> str:
    reason = connection.reason or ""
    if (cause := service.explain(reason, call.trace.manifest["platform"])).meaning:
        return cause.fix
    if connection.closed_by == "client" and connection.code in CLIENT_CLOSES:
        return CLIENT_CLOSES[connection.code]
    if connection.code in (1006, 1011):
        return f"ADK reconnects after this if it holds a handle: {RESUME}"
    return "Look at those frames in recording.wire, and send or set less until it stops."


def call_ended(call: Conversation) -> Found:
    trace, fatal = call.trace, _fatal_close(call)
    if rejection(trace) or _stopped_looping(call) or _ended_at_limit(call) or _ended_by_drop(call):
        return
    if fatal and fatal[0].broke:
        yield Finding(
            "error",
            fatal[1],
            _describe(call, *fatal),
            _close_fix(call, fatal[0]),
            explains=[(fatal[1], inf)],
        )
    elif trace.end and trace.error and not any(ended_by(call, tool) for tool in call.tool_runs):
        node = next((f" in {_node(event)!r}" for event in _fatal_events(call)), "")
        message = f"The call ended{node} at {trace.end.t_s:.1f} s. {trace.error}"
        fix = "Mend what the message names. recording.events and .wire show what led to it."
        if node and "supported for generateContent" in message:
            fix = 'Give a text node a text model, or make this node live with mode="task".'
        yield Finding("error", trace.end.t_s, message, fix, explains=[(trace.end.t_s, inf)])


def call_resumed(call: Conversation) -> Found:
    broken = [(each, each.closed_s or 0.0) for each in call.model_connections[:-1] if each.broke]
    if broken and not any(reconnect_loop(call)):
        for connection, closed_s in broken:
            message = (
                f"{_describe(call, connection, closed_s)} Then {client_name(call)} reconnected."
            )
            fix = "Audio in flight was lost. If this recurs, check the network."
            yield Finding("note", closed_s, message, fix)


def _fatal_events(call: Conversation) -> list[Record]:
    """The events in which a Workflow reported the exception that then ended the call."""
    return [
        event
        for event in (call.trace.of("event") if call.trace.error else [])
        if str(call.trace.error).startswith(f"{event.data.get('errorCode')}:")
    ]


def _node(event: Record) -> str:
    """The name of the node that an event came from. A path reads like `cafe@1/price@1`."""
    path = member(event.data.get("nodeInfo"), "path", str)
    return str(path.rpartition("/")[2].partition("@")[0] or event.data.get("author"))


def error_event(call: Conversation) -> Found:
    fatal = _fatal_events(call)
    for event in call.trace.of("event"):
        if (code := event.data.get("errorCode")) and event not in fatal:
            said = event.data.get("errorMessage", "")
            message = f"An event of {_node(event)!r} at {event.t_s:.1f} s has error_code {code}."
            fix = "Check event.error_code in your run_live() loop: nothing is raised for it."
            yield Finding("error", event.t_s, f"{message} {said}".strip(), fix)


def lab_behind(call: Conversation) -> Found:
    stalls = [stall for stall in call.trace.of("stall") if not stall.data["tool"]]
    if stalls:
        seconds = [stall.data["seconds"] for stall in stalls]
        first_s = max(0.0, stalls[0].t_s - seconds[0])
        yield Finding(
            "warning" if max(seconds) >= 0.4 else "note",
            first_s,
            f"The lab fell behind real time {count(len(stalls), 'time')} from {first_s:.1f} s, by "
            f"{max(seconds) * 1000:.0f} ms at worst. Do not trust the timings of those turns.",
            "Run fewer sessions at once (concurrency=1), close busy programs, and look for a "
            "blocking callback, or a blocking tool in another variant.",
            explains=[(stall.t_s - stall.data["seconds"], stall.t_s) for stall in stalls],
        )


RULES = [
    Rule("session-limit", session_limit),
    Rule("context-lost", context_lost),
    Rule("reconnect-loop", reconnect_loop),
    Rule("call-failed", call_ended),
    Rule("call-failed", call_resumed),
    Rule("call-failed", error_event),
    Rule("lab-behind", lab_behind),
]
