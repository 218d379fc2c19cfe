"""Faults in what the user heard."""

from bisect import bisect_left

import numpy as np

from livelab.analysis.conversation import Conversation
from livelab.analysis.echo import LONGEST_LAG_S
from livelab.analysis.findings.rule import Finding, Found, Rule, require
from livelab.analysis.tracks import delivered, interruptions, joined, seconds, split, within
from livelab.wording import count

STALE_MS = 300  # a client that flushes at once still plays for one round trip


def echo(call: Conversation) -> Found:
    """An echo matters once the server takes it for the user: it interrupts, or answers it."""
    signs = call.of("interrupted", "speech_start", "inputTranscription")
    if signs:
        require(call, "mic")
    # Looking for echoes is costly, so it is done only if a sign is left for one to explain.
    audible = joined([(a, b + LONGEST_LAG_S + 0.5) for a, b in call.agent_speech], 0)
    stray_s = [
        sign.t_s
        for sign in signs
        if within(audible, sign.t_s) and not within(call.user_speech, sign.t_s - 0.1)
    ]
    harmful = [
        each
        for each in (call.echoes if stray_s else [])
        if bisect_left(stray_s, each.start_s) < bisect_left(stray_s, each.end_s + 0.5)
    ]
    if harmful:
        yield Finding(
            "warning",
            harmful[0].start_s,
            f"The microphone carried the agent's reply {harmful[0].lag_s * 1000:.0f} ms late, and "
            f"the server took that for the user {count(len(harmful), 'time')}.",
            "Use headphones, or getUserMedia({audio: {echoCancellation: true}}). Failing that: "
            'll.vary(activity_handling=["NO_INTERRUPTION"]).',
        )


def played_after_interrupt(call: Conversation) -> Found:
    packets, track = delivered(call.trace), call.speaker
    told = [(n, t_s) for n, t_s in interruptions(call.trace) if n]
    # Each interruption answers for the audio that was delivered since the one before.
    ends = [int(packets[n - 1]["offset"] + packets[n - 1]["bytes"]) for n, _ in told]
    for (_, t_s), old in zip(told, split(track.pieces, [0, *ends]), strict=False):
        stale_ms = 1000 * (track.end_s[old] - np.maximum(track.start_s[old], t_s)).clip(0).sum()
        if stale_ms > STALE_MS:
            yield Finding(
                "warning",
                t_s,
                f"The client played {stale_ms:.0f} ms of the old reply after `interrupted` at "
                f"{t_s:.1f} s, so the agent talked over the user.",
                "Empty the playback queue at once: if (event.interrupted) player.clear().",
            )


def reply_without_audio(call: Conversation) -> Found:
    if call.config.get("response_modalities") == ["TEXT"]:
        return
    starts = [turn.t_s for turn in call.user_turns] + [call.trace.duration_s]
    for reply in call.replies:
        played_s = float(seconds(call.speaker.pieces[reply.pieces], "speaker").sum())
        audible_s = reply.audible[1] - reply.audible[0] if reply.audible else 0.0
        ended = reply.completed_s and not (reply.written or reply.calls or reply.interrupted_s)
        if played_s >= 0.5 and audible_s < played_s / 10 and (reply.completed_s or played_s >= 2):
            what = f"has {played_s:.1f} s of audio that is too faint to hear, under -50 dBFS"
            fix = "The server sent it so. Show the transcript, ask again, or try another voice."
        elif ended and reply.words and reply.audio_s < 0.05 and not reply.reason:
            what = "has a transcript and no audio, yet its turn ended normally"
            fix = (
                "Show event.output_transcription.text, or ask again. On Vertex AI, "
                "thinking_budget=0 is reported to cause it: thinking_config=None."
            )
        else:
            continue
        at = bisect_left(starts, reply.t_s, hi=len(starts) - 1)
        message = f"The reply at {reply.t_s:.1f} s {what}."
        yield Finding(
            "warning", reply.t_s, message, fix, explains=[(starts[max(0, at - 1)], starts[at])]
        )


RULES = [
    Rule("echo", echo),
    Rule("played-after-interrupt", played_after_interrupt),
    Rule("reply-without-audio", reply_without_audio),
]
