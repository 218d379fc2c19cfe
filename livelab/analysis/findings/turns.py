"""Faults of turn-taking: who was cut off, and who was never answered."""

from bisect import bisect_left

import numpy as np

from livelab.analysis.conversation import Conversation
from livelab.analysis.effects import describe_cut_off
from livelab.analysis.findings.rule import (
    Finding,
    Found,
    Rule,
    last_frames,
    overdue,
    replies_s,
    require,
)
from livelab.analysis.messages import Kind
from livelab.analysis.rejection import rejection
from livelab.analysis.tracks import within

ASK_AGAIN = (
    "Time the wait out and send the turn again: queue.send_content(content). If it recurs, "
    "raise or remove max_output_tokens, and try another model."
)


def _signals_s(call: Conversation, kind: Kind) -> list[float]:
    return [message.t_s for message in call.of(kind)]


def cut_off(call: Conversation) -> Found:
    if not call.detection.get("disabled"):
        require(call, "mic")
    cut = [turn for turn in call.user_turns if turn.cut_off]
    default = "" if "silence_duration_ms" in call.detection else " by default"
    longest_ms = max([call.silence_ms, *(turn.pause_ms or 0 for turn in cut)])
    for t_s, pause in map(describe_cut_off, cut):
        yield Finding(
            "warning",
            t_s,
            f"The turn was ended in {pause} at {t_s:.1f} s, and the user went on; "
            f"silence_duration_ms is {call.silence_ms}{default}.",
            "Wait longer, and reply later: "
            f"ll.vary(silence_duration_ms=[{int(longest_ms // 100 + 3) * 100}]).",
        )


def activity_signals_missing(call: Conversation) -> Found:
    if not call.detection.get("disabled"):
        return
    require(call, "mic")
    if not (speech := call.user_speech):
        return
    starts, ends = _signals_s(call, "activityStart"), _signals_s(call, "activityEnd")
    fix = (
        "Call queue.send_activity_start() before speech and queue.send_activity_end() after it, "
        "or leave automatic detection on."
    )
    if not starts:
        missing = "activity_start" if ends else "activity_start or activity_end"
        if call.trace.end or overdue(call.trace, speech[0][0]):
            yield Finding(
                "error",
                speech[0][0],
                f"Automatic detection is off, and speech at {speech[0][0]:.1f} s came with no "
                f"{missing}, so it was ignored.",
                fix,
            )
    elif not ends or ends[-1] < starts[-1]:
        end_s = max(speech[-1][1], starts[-1])
        if overdue(call.trace, end_s):
            yield Finding(
                "error",
                end_s,
                f"The activity_start at {starts[-1]:.1f} s has no activity_end, though speech "
                f"ended by {end_s:.1f} s. The model waits on.",
                fix,
            )


def unanswered_speech(call: Conversation) -> Found:
    require(call, "mic")
    trace, speech = call.trace, call.user_speech
    if not speech or rejection(trace) or any(activity_signals_missing(call)):
        return
    silence_s = call.silence_ms / 1000
    starts = [start_s for start_s, _ in speech] + [np.inf]
    typed = [*_signals_s(call, "typed"), np.inf]
    mic = np.append(call.microphone.pieces["t_s"], np.inf)
    flushes = [*_signals_s(call, "audioStreamEnd"), np.inf]
    heard = [*_signals_s(call, "inputTranscription"), np.inf]
    first_s = None
    for start_s, end_s in call.unanswered:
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
        if call.detection.get("disabled"):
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
        aside = within(call.agent_speech, end_s)
        yield Finding("note" if aside else "warning", t_s, f"{said} {why}.", fix)


def _last_words(call: Conversation, t_s: float) -> str:
    last = {kind: last_frames(call.trace, kind, t_s) for kind in ("sent", "received")}
    return "".join(f" Last {kind}: {frames}." for kind, frames in last.items() if frames)


def no_reply(call: Conversation) -> Found:
    trace, turns, replies = call.trace, call.user_turns, replies_s(call)
    if rejection(trace):
        return
    for turn, next_s in zip(turns, [*(turn.t_s for turn in turns[1:]), np.inf], strict=False):
        complete = bool(turn.replies and turn.replies[-1].completed_s)
        audio_s = sum(reply.audio_s for reply in turn.replies)
        # A turn that stopped at a tool is for the rules about tools.
        at_tool = turn.tools and not (audio_s and all(tool.answered_s for tool in turn.tools))
        if turn.interruptions or turn.input.prompt == "keepalive":
            continue
        # One reply may serve two inputs, so any output at all counts as an answer.
        silent = replies[np.searchsorted(replies, turn.t_s)] >= next_s
        if not turn.outputs and not turn.input.spoken and silent:
            t_s, what = turn.t_s, f"The turn typed at {turn.t_s:.1f} s was never answered."
            due = complete and trace.end
        elif turn.outputs and not complete and not at_tool:
            began_s, last_s = turn.outputs[0].t_s, replies[np.searchsorted(replies, next_s) - 1]
            t_s, due = max(last_s, began_s + audio_s), False
            what = f"The reply that began at {began_s:.1f} s never got its turn_complete."
        else:
            continue
        if due or (next_s - t_s >= 5 and overdue(trace, t_s)):
            yield Finding("warning", t_s, what + _last_words(call, next_s - 1e-6), ASK_AGAIN)


def result_unanswered(call: Conversation) -> Found:
    replies, asks = replies_s(call), [*(turn.t_s for turn in call.user_turns), np.inf]
    quiet = [m.data.get("id") for m in call.of("result") if m.data.get("scheduling") == "SILENT"]
    for tool in call.tool_runs:
        hands_over = tool.name in ("transfer_to_agent", "task_completed")
        if not (t_s := tool.answered_s) or tool.cancelled_s or hands_over or tool.id in quiet:
            continue
        next_s = asks[bisect_left(asks, t_s)]
        silent = replies[np.searchsorted(replies, t_s)] >= next_s
        if silent and next_s - t_s >= 5 and overdue(call.trace, t_s):
            what = f"The result of {tool.name}, sent at {t_s:.1f} s, was never answered."
            yield Finding("warning", t_s, what + _last_words(call, next_s - 1e-6), ASK_AGAIN)


def transcripts_missing(call: Conversation) -> Found:
    done = [
        t
        for t in call.user_turns
        if t.outputs and t.replies[-1].completed_s and not t.interruptions
    ]
    spoken = [turn for turn in done if turn.input.spoken]
    voiced = [turn for turn in done if any(reply.audio_s for reply in turn.replies)]
    for side, due, seen in (
        ("input", spoken, call.of("inputTranscription")),
        ("output", voiced, call.of("outputTranscription")),
    ):
        missed = [turn.t_s for turn in due if not seen or turn.t_s > seen[-1].t_s]
        # One turn may lack its transcript, and a running call's may still be on its way.
        enough = len(missed) >= (3 if seen else 1)
        settled = enough and (call.trace.end or overdue(call.trace, missed[0]))
        if settled and f"{side}_audio_transcription" in call.config:
            yield Finding(
                "warning",
                missed[0],
                f"{side}_audio_transcription is on, but {len(missed)} answered turn(s) from "
                f"{missed[0]:.1f} s brought no {side} transcript.",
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
