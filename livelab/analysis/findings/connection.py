"""Faults of the connection to the model, and of the machine that held it."""

from itertools import pairwise

from livelab import service
from livelab.analysis import Analysis
from livelab.analysis.findings.rule import Finding, Found, Rule
from livelab.analysis.rejection import closed_badly, explain, rejection
from livelab.journal.records import Record

COMPRESS = (
    "RunConfig(context_window_compression=types.ContextWindowCompressionConfig("
    "sliding_window=types.SlidingWindow()))"
)
RESUME = "RunConfig(session_resumption=types.SessionResumptionConfig())"


def _told(close: Record) -> str:
    if close.data["by"] is None:
        return f"dropped (code {close.data['code']})"
    return f'was closed with code {close.data["code"]}, "{close.data["reason"]}",'


def _last_close(analysis: Analysis) -> Record | None:
    """The close that ended the call, unless the client chose it or the setup was refused."""
    trace = analysis.trace
    closes = trace.of("close")
    if not trace.end or not closes or closes[-1].data["by"] == "client" or rejection(trace):
        return None
    return closes[-1]


def _limit(analysis: Analysis) -> tuple[str, float, float] | None:
    """What limits an uncompressed session: the medium, when it began, and for how long."""
    connections = analysis.connections
    if not analysis.setup or "contextWindowCompression" in analysis.setup:
        return None
    fresh_s = max(connections.opened_s[~connections.resumed], default=0.0)
    frames = analysis.trace.packets("camera", "sent")["t_s"]
    if len(frames) > 1:  # one still is not video
        return "video", max(fresh_s, frames[0]), service.VIDEO_LIMIT_S
    return "audio", fresh_s, service.AUDIO_LIMIT_S


def _ended_at_limit(analysis: Analysis) -> Record | None:
    limit, close = _limit(analysis), _last_close(analysis)
    if not limit or not close:
        return None
    _, start_s, limit_s = limit
    # What the service says at the limit is unknown, so any close that names no other cause counts.
    name = service.close_name(close.data["reason"])
    due = close.t_s - start_s >= 0.9 * limit_s
    named = name in ("session_limit", "context_full")
    return close if named or (due and name in (None, "deadline")) else None


def session_limit(analysis: Analysis) -> Found:
    trace = analysis.trace
    if not (limit := _limit(analysis)):
        return
    medium, start_s, limit_s = limit
    lasts = (
        f"Without compression a session lasts about {service.VIDEO_LIMIT_S / 60:.0f} minutes with "
        f"video, and {service.AUDIO_LIMIT_S / 60:.0f} with audio alone."
    )
    if close := _ended_at_limit(analysis):
        message = f"The session {_told(close)} after {close.t_s - start_s:.0f} s of {medium}."
        yield Finding("error", close.t_s, f"{message} {lasts}", COMPRESS)
    elif medium == "video":
        first_s = trace.packets("camera", "sent")["t_s"][0]
        yield Finding("warning", first_s, f"Video began at {first_s:.1f} s. {lasts}", COMPRESS)
    elif trace.duration_s - start_s > 0.8 * limit_s and len(trace.packets("mic", "sent")):
        message = f"The session is {trace.duration_s - start_s:.0f} s old. {lasts}"
        yield Finding("warning", start_s + 0.8 * limit_s, message, COMPRESS)
    elif trace.manifest["source"] == "check":
        yield Finding("note", 0.0, lasts, COMPRESS)


def context_lost(analysis: Analysis) -> Found:
    connections, turns = analysis.connections.to_dict("records"), analysis.turns
    asked = "sessionResumption" in (analysis.setup or {})
    fix = "No handle had arrived yet. Send what the model must know again." if asked else RESUME
    setups = sum("setup" in record.data["frame"] for record in analysis.trace.of("sent"))
    for old, new in pairwise(connections[:setups]):
        if old["go_away_s"] <= new["opened_s"] and not new["resumed"]:
            yield Finding(
                "error",
                new["opened_s"],
                f"After a GoAway at {old['go_away_s']:.1f} s, ADK reconnected with no resumption "
                f"handle and yielded no event. The model has forgotten the "
                f"{(turns.t_s < new['opened_s']).sum()} turn(s) before it.",
                fix,
            )
    close, error = _last_close(analysis), analysis.trace.error
    if close and close.data["by"] is None and error and error.cause == "closed":
        message = (
            f"The connection dropped at {close.t_s:.1f} s with no resumption handle, so ADK could "
            f"not resume, and the model's memory of {len(turns)} turn(s) went with it."
        )
        yield Finding("error", close.t_s, message, fix)


def _stopped_looping(analysis: Analysis) -> bool:
    return analysis.trace.error is not None and analysis.trace.error.cause == "reconnect-loop"


def reconnect_loop(analysis: Analysis) -> Found:
    closes, stopped = analysis.trace.of("close"), _stopped_looping(analysis)
    lost = [close for close in closes if close.data["by"] != "client"]
    rapid = [a for a, b in zip(lost, lost[3:], strict=False) if b.t_s - a.t_s < 10]
    if not closes or not (stopped or rapid) or rejection(analysis.trace):
        return
    first, last = (rapid or lost or closes)[0], (lost or closes)[-1]
    cause = explain(last.data["reason"])
    yield Finding(
        "error",
        first.t_s,
        f"{sum(first.seq <= close.seq <= last.seq for close in closes)} connection(s) ended from "
        f"{first.t_s:.1f} s to {last.t_s:.1f} s. The last {_told(last)} and while ADK holds a "
        f"handle it reconnects at once, for ever.{' The lab stopped it.' if stopped else ''}",
        cause.fix
        if cause.meaning
        else "Mend the cause of the close. In a server, stop run_live() after a few reconnects, "
        "as livelab's bridge does.",
    )


def _describe(analysis: Analysis, opened: Record, close: Record) -> str:
    wire = analysis.wire
    sent = wire[(wire.direction == "sent") & (wire.seq < close.seq)].tail(3)
    last = ", ".join(f"{kind} at {t:.2f} s" for kind, t in zip(sent.kind, sent.t_s, strict=True))
    return (
        f"The connection {_told(close)} at {close.t_s:.1f} s, {close.t_s - opened.t_s:.1f} s "
        f"after it opened. Last sent: {last}."
    )


def _close_fix(close: Record) -> str:
    reason = close.data["reason"]
    if (cause := explain(reason)).meaning:
        return cause.fix
    if close.data["code"] in (1006, 1011):
        return f"ADK reconnects after this if it holds a handle: {RESUME}"
    return "Look at those frames in recording.wire, and send or set less until it stops."


def call_ended(analysis: Analysis) -> Found:
    trace, close = analysis.trace, _last_close(analysis)
    if rejection(trace) or _stopped_looping(analysis) or _ended_at_limit(analysis):
        return
    if close and closed_badly(close):
        message = _describe(analysis, trace.of("open")[-1], close)
        yield Finding("error", close.t_s, message, _close_fix(close))
    elif trace.end and trace.error:
        message = f"The call ended at {trace.end.t_s:.1f} s. {trace.error}"
        fix = "Mend what the message names. recording.events and .wire show what led to it."
        yield Finding("error", trace.end.t_s, message, fix)


def call_resumed(analysis: Analysis) -> Found:
    if any(reconnect_loop(analysis)):
        return
    for opened, close in pairwise(analysis.trace.of("open", "close")[:-1]):
        if close.kind == "close" and closed_badly(close):
            message = f"{_describe(analysis, opened, close)} ADK reconnected."
            fix = "Audio in flight was lost. If this recurs, check the network."
            yield Finding("note", close.t_s, message, fix)


def error_event(analysis: Analysis) -> Found:
    for event in analysis.trace.of("event"):
        if code := event.data.get("errorCode"):
            said = event.data.get("errorMessage", "")
            message = f"An event at {event.t_s:.1f} s has error_code {code}. {said}".strip()
            fix = "Check event.error_code in your run_live() loop: nothing is raised for it."
            yield Finding("error", event.t_s, message, fix)


def lab_behind(analysis: Analysis) -> Found:
    stalls = [stall for stall in analysis.trace.of("stall") if not stall.data["tool"]]
    if stalls:
        seconds = [stall.data["seconds"] for stall in stalls]
        first_s = max(0.0, stalls[0].t_s - seconds[0])
        yield Finding(
            "warning" if max(seconds) >= 0.4 else "note",
            first_s,
            f"The lab fell behind real time {len(stalls)} time(s) from {first_s:.1f} s, by "
            f"{max(seconds) * 1000:.0f} ms at worst. Do not trust the timings of those turns.",
            "Run fewer sessions at once (concurrency=1), close busy programs, and look for a "
            "blocking callback, or a blocking tool in another variant.",
        )


RULES = [
    Rule("session-limit", session_limit, wire=True),
    Rule("context-lost", context_lost, wire=True),
    Rule("reconnect-loop", reconnect_loop, wire=True),
    Rule("call-failed", call_ended),
    Rule("call-failed", call_resumed),
    Rule("call-failed", error_event),
    Rule("lab-behind", lab_behind),
]
