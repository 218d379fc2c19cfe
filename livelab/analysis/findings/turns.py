"""Faults of turn-taking: cut-offs, missing signals, refusals and transcripts."""

from math import inf

from livelab.analysis.conversation import Conversation
from livelab.analysis.findings.rule import Finding, Found, Rule, require
from livelab.analysis.tracks import covered_s, within
from livelab.analysis.turns import describe_cut_off
from livelab.wording import count

SETTLED_S = 5.0  # how long a signal or a transcript may be on its way
JUDGED_S = 5.0  # the shortest speech whose transcript is judged by its length
FEWEST_WORDS_PER_S = 0.7  # people say about 2.5


def cut_off(call: Conversation) -> Found:
    """Each turn that the server ended while the user was only pausing."""
    if not call.detection.get("disabled"):
        require(call, "mic")
    cut = [turn for turn in call.user_turns if turn.cut_off]
    default = "" if "silence_duration_ms" in call.detection else " by default"
    longest_ms = max([call.silence_ms, *(turn.pause_ms or 0 for turn in cut)])
    enough_ms = int(longest_ms // 100 + 3) * 100  # a round number, 200 to 300 ms above it
    for t_s, pause in map(describe_cut_off, cut):
        yield Finding(
            "warning",
            t_s,
            f"The turn was ended in {pause} at {t_s:.1f} s, and the user went on; "
            f"silence_duration_ms is {call.silence_ms}{default}.",
            f"Wait longer, and reply later: ll.vary(silence_duration_ms=[{enough_ms}]).",
        )


def activity_signals_missing(call: Conversation) -> Found:
    if not call.detection.get("disabled"):
        return
    require(call, "mic")
    speech, starts, ends = call.user_speech, call.of("activityStart"), call.of("activityEnd")
    if speech and not starts:
        t_s, missing = speech[0][0], "activity_start" if ends else "activity_start or activity_end"
        message = f"Automatic detection is off, and speech at {t_s:.1f} s came with no {missing}."
    elif speech and (not ends or ends[-1].seq < starts[-1].seq):
        t_s = max(speech[-1][1], starts[-1].t_s)
        message = (
            f"The activity_start at {starts[-1].t_s:.1f} s has no activity_end, though speech "
            f"ended by {t_s:.1f} s. The model waits on."
        )
    else:
        return
    if call.trace.duration_s - t_s >= SETTLED_S or (call.trace.end and not starts):
        fix = (
            "Call queue.send_activity_start() before speech and queue.send_activity_end() after "
            "it, or leave automatic detection on."
        )
        yield Finding("error", t_s, message, fix, explains=[(t_s, inf)])


def speech_talked_through(call: Conversation) -> Found:
    for start_s, end_s in call.unanswered:
        if within(call.agent_speech, end_s):
            message = (
                f"Speech from {start_s:.1f} s to {end_s:.1f} s got no reply: the agent talked on."
            )
            yield Finding(
                "note", start_s, message, "If it should interrupt, check activity_handling."
            )


def reply_refused(call: Conversation) -> Found:
    for turn, following in zip(call.user_turns, [*call.user_turns[1:], None], strict=False):
        for reply in [reply for reply in turn.replies if reply.reason]:
            t_s = reply.completed_s or reply.t_s
            yield Finding(
                # Waiting for more is a fault only if the caller was left waiting too.
                "note" if reply.reason == "NEED_MORE_INPUT" else "warning",
                t_s,
                f"The server ended the turn at {t_s:.1f} s with turnCompleteReason {reply.reason}, "
                f"after {reply.audio_s:.1f} s of audio.",
                "Check event.turn_complete_reason, and tell the user or ask again in other words.",
                explains=[(turn.t_s, following.t_s if following else call.trace.duration_s)],
            )


def transcript_partial(call: Conversation) -> Found:
    for turn in call.user_turns:
        said = (
            [("user", turn.t_s, covered_s(turn.speech), turn.input.words)] if turn.outputs else []
        )
        whole = [reply for reply in turn.replies if reply.completed_s and not reply.interrupted_s]
        said += [("agent", r.t_s, r.audio_s, r.words) for r in whole if r.audible]
        for who, t_s, spoken_s, words in said:
            if spoken_s < JUDGED_S or not (text := "".join(words).strip()):
                continue
            require(call, "words")
            # Chinese, Japanese and Thai have no spaces, and about two characters to a word.
            length = max(len(text.split()), sum(ord(letter) >= 0xE00 for letter in text) // 2)
            is_label = text.startswith("[") and text.endswith("]")  # such as [music]
            if length < FEWEST_WORDS_PER_S * spoken_s and not is_label:
                message = (
                    f"The transcript of the {who} at {t_s:.1f} s has {count(length, 'word')} for "
                    f"{spoken_s:.1f} s of speech."
                )
                fix = "Do not rely on it for history or guardrails. Transcribe the audio yourself."
                yield Finding("warning", t_s, message, fix)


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
        settled = enough and (call.trace.end or call.trace.duration_s - missed[0] > 2 * SETTLED_S)
        if settled and f"{side}_audio_transcription" in call.config:
            yield Finding(
                "warning",
                missed[0],
                f"{side}_audio_transcription is on, but {count(len(missed), 'answered turn')} from "
                f"{missed[0]:.1f} s brought no {side} transcript.",
                f"The server sent none: try another model. Read them from "
                f"event.{side}_transcription.text and .finished; {side}_audio_transcription is "
                "only the config's name.",
            )


RULES = [
    Rule("cut-off", cut_off),
    Rule("activity-signals-missing", activity_signals_missing),
    Rule("unanswered-speech", speech_talked_through),
    Rule("reply-refused", reply_refused),
    Rule("transcript-partial", transcript_partial),
    Rule("transcripts-missing", transcripts_missing),
]
