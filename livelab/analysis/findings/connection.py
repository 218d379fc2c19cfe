"""Faults of the connection to the model, and of the machine that held it."""

import re

from livelab import service
from livelab.analysis import Analysis
from livelab.analysis.findings.rule import Finding, Found, Rule
from livelab.analysis.rejection import QUOTA, closed_badly, explain, rejection
from livelab.journal.records import Record

COMPRESS = (
    "RunConfig(context_window_compression=types.ContextWindowCompressionConfig("
    "sliding_window=types.SlidingWindow()))"
)
RESUME = "RunConfig(session_resumption=types.SessionResumptionConfig())"
# Closes that answer something the client sent.
CLOSE_FIXES = {
    "activity_signal": "Send no activity signals, or turn detection off: ll.vary(disabled=[True]).",
    "media_chunks": "ADK picks this format from the model's name. Use the model's real name.",
    "precondition": "Send audio between activity_start() and activity_end().",
    "context_full": COMPRESS,
}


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


def _limit(analysis: Analysis) -> tuple[float, float, float | None] | None:
    """The uncompressed session's start and limit, and when its video began."""
    connections = analysis.connections
    if connections.empty or not analysis.setup or "contextWindowCompression" in analysis.setup:
        return None
    start_s = max(connections.opened_s[~connections.resumed], default=0.0)
    frames = analysis.trace.packets("camera", "sent")["t_s"]
    if len(frames) > 1:  # one still is not video
        return start_s, service.VIDEO_LIMIT_S, float(frames[0])
    return start_s, service.AUDIO_LIMIT_S, None


def _ended_at_limit(analysis: Analysis) -> Record | None:
    limit, close = _limit(analysis), _last_close(analysis)
    if not limit or not close or close.t_s - limit[0] < 0.9 * limit[1]:
        return None
    # What the service says at the limit is unknown, so any close that names no other cause counts.
    name = service.close_name(close.data["reason"])
    return close if name in (None, "session_limit", "context_full", "deadline") else None


def session_limit(analysis: Analysis) -> Found:
    trace = analysis.trace
    if not (limit := _limit(analysis)):
        return
    start_s, limit_s, video_s = limit
    lasts = (
        f"Without compression a session lasts about {service.VIDEO_LIMIT_S / 60:.0f} minutes with "
        f"video, and {service.AUDIO_LIMIT_S / 60:.0f} with audio alone."
    )
    if close := _ended_at_limit(analysis):
        message = f"The session {_told(close)} when {close.t_s - start_s:.0f} s old. {lasts}"
        yield Finding("error", close.t_s, message, COMPRESS)
    elif video_s is not None:
        yield Finding("warning", video_s, f"Video began at {video_s:.1f} s. {lasts}", COMPRESS)
    elif trace.duration_s - start_s > 0.8 * limit_s:
        message = f"The session is {trace.duration_s - start_s:.0f} s old. {lasts}"
        yield Finding("warning", start_s + 0.8 * limit_s, message, COMPRESS)
    elif trace.manifest["source"] == "check":
        yield Finding("note", 0.0, lasts, COMPRESS)


def context_lost(analysis: Analysis) -> Found:
    connections, turns = analysis.connections.to_dict("records"), analysis.turns
    asked = "sessionResumption" in (analysis.setup or {})
    fix = "No handle had arrived yet. Send what the model must know again." if asked else RESUME
    setups = sum("setup" in record.data["frame"] for record in analysis.trace.of("sent"))
    for old, new in zip(connections, connections[1:setups], strict=False):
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


def reconnect_loop(analysis: Analysis) -> Found:
    trace = analysis.trace
    closes = [close for close in trace.of("close") if close.data["by"] != "client"]
    rapid = [a for a, b in zip(closes, closes[3:], strict=False) if b.t_s - a.t_s < 10]
    stopped = trace.end is not None and trace.end.data["cause"] == "reconnect-loop"
    if closes and (rapid or stopped) and not rejection(trace):
        first, last = (rapid or closes[-1:])[0], closes[-1]
        quota = re.search(QUOTA, last.data["reason"], re.IGNORECASE)
        yield Finding(
            "error",
            first.t_s,
            f"{sum(close.seq >= first.seq for close in closes)} connection(s) were lost from "
            f"{first.t_s:.1f} s to {last.t_s:.1f} s. The last {_told(last)} and while ADK holds a "
            f"handle it reconnects at once, for ever.{' The lab stopped it.' if stopped else ''}",
            explain(last.data["reason"]).fix
            if quota
            else "Mend the cause of the close. In a server, stop run_live() after a few "
            "reconnects, as livelab's bridge does.",
        )


def _sent_before(analysis: Analysis, t_s: float) -> str:
    wire = analysis.wire
    sent = wire[(wire.direction == "sent") & (wire.t_s <= t_s)].tail(3)
    return ", ".join(f"{kind} at {at:.2f} s" for kind, at in zip(sent.kind, sent.t_s, strict=True))


def call_failed(analysis: Analysis) -> Found:
    trace = analysis.trace
    for event in trace.of("event"):
        if code := event.data.get("errorCode"):
            said = event.data.get("errorMessage", "")
            message = f"An event at {event.t_s:.1f} s has error_code {code}. {said}".strip()
            fix = "Check event.error_code in your run_live() loop: nothing is raised for it."
            yield Finding("error", event.t_s, message, fix)
    if rejection(trace) or any(reconnect_loop(analysis)):
        return
    fatal = _last_close(analysis)
    links = trace.of("open", "close")
    for opened, close in zip(links, links[1:], strict=False):
        if close.kind != "close" or not closed_badly(close):
            continue
        message = (
            f"The connection {_told(close)} at {close.t_s:.1f} s, {close.t_s - opened.t_s:.1f} s "
            f"after it opened. Last sent: {_sent_before(analysis, close.t_s)}."
        )
        if close is not links[-1]:
            fix = "None is needed, unless it recurs: check the network."
            yield Finding(
                "note", close.t_s, f"{message} ADK resumed; audio in flight was lost.", fix
            )
        elif close is fatal and not _ended_at_limit(analysis):
            known = explain(close.data["reason"])
            retried = close.data["code"] in (1006, 1011)
            other = (
                RESUME if retried else "Look at those frames in recording.wire, and at the reason."
            )
            fix = CLOSE_FIXES.get(service.close_name(close.data["reason"]) or "")
            yield Finding(
                "error", close.t_s, message, fix or (known.fix if known.meaning else other)
            )
    if trace.end and trace.error and not (fatal and closed_badly(fatal)):
        message = f"The call ended at {trace.end.t_s:.1f} s: {trace.error}"
        fix = (
            "Mend what the message names. recording.events and recording.wire show what led to it."
        )
        yield Finding("error", trace.end.t_s, message, fix)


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
    Rule("call-failed", call_failed),
    Rule("lab-behind", lab_behind),
]
