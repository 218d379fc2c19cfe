"""Faults of turn-taking: who was cut off, and who was never answered."""

from bisect import bisect_left

import numpy as np

from livelab import service
from livelab.analysis import Analysis
from livelab.analysis.effects import cut_offs, describe_pause
from livelab.analysis.findings.rule import Finding, Found, Rule, overdue, replies_s
from livelab.analysis.rejection import rejection
from livelab.analysis.tracks import within
from livelab.wire import Json

ASK_AGAIN = (
    "Time the wait out and send the turn again: queue.send_content(content). If it recurs, "
    "raise or remove max_output_tokens, and try another model."
)


def _detection(analysis: Analysis) -> Json:
    realtime = analysis.trace.manifest["config"].get("realtime_input_config") or {}
    return realtime.get("automatic_activity_detection") or {}


def _silence_ms(analysis: Analysis) -> int:
    return _detection(analysis).get("silence_duration_ms") or service.DEFAULT_SILENCE_MS


def _signals_s(analysis: Analysis, key: str) -> list[float]:
    return [r.t_s for r in analysis.trace.of("queued") if r.data.get(key, False) is not False]


def cut_off(analysis: Analysis) -> Found:
    if not (cuts := cut_offs(analysis)):
        return
    default = "" if _detection(analysis).get("silence_duration_ms") else " by default"
    silence_ms = _silence_ms(analysis)
    longer_ms = int(max(silence_ms, *(pause_ms for _, pause_ms in cuts)) // 100 + 3) * 100
    for t_s, pause_ms in cuts:
        yield Finding(
            "warning",
            t_s,
            f"The turn was ended in {describe_pause(pause_ms)} at {t_s:.1f} s, and the user went "
            f"on; silence_duration_ms is {silence_ms}{default}.",
            f"Wait longer, and reply later: ll.vary(silence_duration_ms=[{longer_ms}]).",
        )


def activity_signals_missing(analysis: Analysis) -> Found:
    if not _detection(analysis).get("disabled") or not (speech := analysis.user_speech):
        return
    starts, ends = _signals_s(analysis, "activityStart"), _signals_s(analysis, "activityEnd")
    fix = (
        "Call queue.send_activity_start() before speech and queue.send_activity_end() after it, "
        "or leave automatic detection on."
    )
    if not starts:
        missing = "activity_start" if ends else "activity_start or activity_end"
        if analysis.trace.end or overdue(analysis.trace, speech[0][0]):
            yield Finding(
                "error",
                speech[0][0],
                f"Automatic detection is off, and speech at {speech[0][0]:.1f} s came with no "
                f"{missing}, so it was ignored.",
                fix,
            )
    elif not ends or ends[-1] < starts[-1]:
        end_s = max(speech[-1][1], starts[-1])
        if overdue(analysis.trace, end_s):
            yield Finding(
                "error",
                end_s,
                f"The activity_start at {starts[-1]:.1f} s has no activity_end, though speech "
                f"ended by {end_s:.1f} s. The model waits on.",
                fix,
            )


def unanswered_speech(analysis: Analysis) -> Found:
    trace, speech = analysis.trace, analysis.user_speech
    if not speech or rejection(trace) or any(activity_signals_missing(analysis)):
        return
    silence_s = _silence_ms(analysis) / 1000
    starts = [start_s for start_s, _ in speech] + [np.inf]
    typed = [*analysis.turns.t_s[~analysis.turns.spoken], np.inf]
    mic = np.append(trace.packets("mic", "queued")["t_s"], np.inf)
    flushes = [*_signals_s(analysis, "audioStreamEnd"), np.inf]
    heard = [r.t_s for r in trace.of("event") if "inputTranscription" in r.data] + [np.inf]
    first_s = None
    for start_s, end_s in analysis.unanswered:
        first_s = start_s if first_s is None else first_s
        next_s = starts[bisect_left(starts, end_s)]
        if next_s - end_s < max(2.0, silence_s):
            continue  # the same utterance goes on
        t_s, first_s = first_s, None
        said = f"Speech from {t_s:.1f} s to {end_s:.1f} s"
        after_s = end_s + silence_s
        if not overdue(trace, after_s) or typed[bisect_left(typed, t_s)] < after_s + 2:
            continue  # a typed turn may take its place
        stopped = mic[np.searchsorted(mic, after_s - 0.1)] > after_s + 1
        if _detection(analysis).get("disabled"):
            why, fix = "got no reply", "Speak only between activity_start() and activity_end()."
        elif stopped and flushes[bisect_left(flushes, t_s)] > after_s + 2:
            why = "got no reply: the audio just stopped, and detection counts silence in audio time"
            fix = (
                "Keep sending silence, or call queue.send_audio_stream_end() when the audio stops."
            )
        elif heard[bisect_left(heard, t_s)] < next_s:
            why = "was transcribed and got no reply"
            fix = "Check whether the instruction or proactive audio lets the model stay silent."
        else:
            why = "got no transcript and no reply"
            fix = 'Try ll.vary(start_of_speech_sensitivity=["START_SENSITIVITY_HIGH"]).'
        # A word said while the agent talks on is no question.
        aside = within(analysis.agent_speech, end_s)
        yield Finding("note" if aside else "warning", t_s, f"{said} {why}.", fix)


def _last_words(analysis: Analysis, t_s: float) -> str:
    """The last thing that each side sent by then, media and bookkeeping aside if possible."""
    wire = analysis.wire.iloc[: analysis.wire.t_s.searchsorted(t_s, "right")]
    sides = wire[~((wire.direction == "sent") & wire.kind.isin(["audio", "video"]))]
    last = sides.groupby("direction", observed=True).tail(1).to_dict("records")
    return "".join(
        f" Last {row['direction']}: {row['kind']} at {row['t_s']:.1f} s." for row in last
    )


def no_reply(analysis: Analysis) -> Found:
    trace = analysis.trace
    if rejection(trace):
        return
    turns, replies = analysis.turns.to_dict("records"), replies_s(analysis)
    # A turn that stopped at a tool is for the rules about tools.
    waiting = set(analysis.tools.turn[analysis.tools.answered_s.isna()].dropna())
    waiting |= {n for n, turn in enumerate(turns) if turn["tool_calls"] and not turn["audio_s"]}
    nexts = [turn["t_s"] for turn in turns[1:]] + [np.inf]
    for number, (turn, next_s) in enumerate(zip(turns, nexts, strict=False)):
        complete = not np.isnan(turn["completed_s"])
        if turn["interrupted"] or turn["prompt"] == "keepalive":
            continue
        # One reply may serve two inputs, so any output at all counts as an answer.
        silent = replies[np.searchsorted(replies, turn["t_s"])] >= next_s
        if not turn["answered"] and not turn["spoken"] and silent:
            t_s, what = turn["t_s"], f"The turn typed at {turn['t_s']:.1f} s was never answered."
            due = complete and trace.end
        elif turn["answered"] and not complete and number not in waiting:
            last_s = replies[np.searchsorted(replies, next_s) - 1]
            t_s, due = max(last_s, turn["reply_s"] + turn["audio_s"]), False
            what = f"The reply that began at {turn['reply_s']:.1f} s never got its turn_complete."
        else:
            continue
        if due or (next_s - t_s >= 5 and overdue(trace, t_s)):
            until_s = min(next_s - 1e-6, trace.duration_s)
            yield Finding("warning", t_s, what + _last_words(analysis, until_s), ASK_AGAIN)


def result_unanswered(analysis: Analysis) -> Found:
    trace, replies = analysis.trace, replies_s(analysis)
    asks = np.append(analysis.turns.t_s, np.inf)
    quiet = {
        part["functionResponse"].get("id")
        for event in trace.of("event")
        for part in event.data.get("content", {}).get("parts", [])
        if "functionResponse" in part
        and (
            event.data.get("actions", {}).get("transferToAgent")
            or part["functionResponse"].get("scheduling") == "SILENT"
            or part["functionResponse"].get("name") == "task_completed"
        )
    }
    tools = analysis.tools
    for tool in tools[tools.answered_s.notna() & tools.cancelled_s.isna()].to_dict("records"):
        t_s = tool["answered_s"]
        next_s = asks[np.searchsorted(asks, t_s)]
        silent = replies[np.searchsorted(replies, t_s)] >= next_s
        if silent and next_s - t_s >= 5 and overdue(trace, t_s) and tool["id"] not in quiet:
            what = f"The result of {tool['name']}, sent at {t_s:.1f} s, was never answered."
            until_s = min(next_s - 1e-6, trace.duration_s)
            yield Finding("warning", t_s, what + _last_words(analysis, until_s), ASK_AGAIN)


def transcripts_missing(analysis: Analysis) -> Found:
    trace, turns = analysis.trace, analysis.turns
    done = turns[turns.answered & turns.completed_s.notna() & ~turns.interrupted]
    for side, owed in (("input", done[done.spoken]), ("output", done[done.audio_s > 0])):
        if trace.manifest["config"].get(f"{side}_audio_transcription", {}) is None:
            continue
        seen = [r.t_s for r in trace.of("event") if f"{side}Transcription" in r.data]
        missed = owed.t_s[owed.t_s > max(seen, default=-1)]
        # One turn may lack its transcript, and a running call's may still be on its way.
        if len(missed) >= (3 if seen else 1) and (trace.end or overdue(trace, missed.iloc[0])):
            yield Finding(
                "warning",
                missed.iloc[0],
                f"{side}_audio_transcription is on, but {len(missed)} answered turn(s) from "
                f"{missed.iloc[0]:.1f} s brought no {side} transcript.",
                f"The server sent none: try another model. Read them from "
                f"event.{side}_transcription.text and .finished; {side}_audio_transcription is "
                "only the config's name.",
            )


RULES = [
    Rule("cut-off", cut_off),
    Rule("activity-signals-missing", activity_signals_missing),
    Rule("unanswered-speech", unanswered_speech),
    Rule("no-reply", no_reply),
    Rule("no-reply", result_unanswered),
    Rule("transcripts-missing", transcripts_missing),
]
