"""Faults in what the user heard."""

import numpy as np
from numpy.typing import NDArray

from livelab.analysis.conversation import Conversation
from livelab.analysis.findings.rule import Finding, Found, Rule, require
from livelab.analysis.tracks import delivered, interruptions, split

STALE_MS = 300  # a client that flushes at once still plays for one round trip
ECHO_RATE = 8000
ECHO_WINDOW_S = 1.0
ECHO_LAGS_S = (0.02, 0.6)
ECHO_CORRELATION = 0.5


def _excerpt(call: Conversation, who: str, start_s: float, stop_s: float) -> NDArray[np.float64]:
    pcm, rate = call.audio(who, start_s, stop_s)
    step = rate // ECHO_RATE
    return pcm[: len(pcm) // step * step].reshape(-1, step) @ np.ones(step)


def echo(call: Conversation) -> Found:
    if not call.of("interrupted"):
        return
    require(call, "mic")
    soonest_s, latest_s = ECHO_LAGS_S
    for t_s in filter(None, (turn.interrupted_s for turn in call.user_turns if call.user_speech)):
        heard = _excerpt(call, "user", t_s - ECHO_WINDOW_S, t_s)
        played = _excerpt(call, "agent", t_s - ECHO_WINDOW_S - latest_s, t_s - soonest_s)
        size, lags = 12_800, len(played) - len(heard)  # a quick size that holds `played`
        product = np.fft.irfft(np.fft.rfft(played, size) * np.fft.rfft(heard, size).conj())[:lags]
        energy = np.concatenate([[0], np.cumsum(played**2)])
        scale = np.sqrt((energy[len(heard) : -1] - energy[:lags]) * (heard @ heard))
        correlation = np.abs(product) / (scale + 1)
        if (best := correlation.max()) >= ECHO_CORRELATION:
            lag_ms = (latest_s - correlation.argmax() / ECHO_RATE) * 1000
            yield Finding(
                "warning",
                t_s,
                f"The agent interrupted itself at {t_s:.1f} s: the microphone carried its reply "
                f"{lag_ms:.0f} ms late (correlation {best:.2f}).",
                "Use headphones, or getUserMedia({audio: {echoCancellation: true}}). Failing that: "
                'll.vary(activity_handling=["NO_INTERRUPTION"]).',
            )


def played_after_interrupt(call: Conversation) -> Found:
    packets, track = delivered(call.trace), call.speaker
    told = [(count, t_s) for count, t_s in interruptions(call.trace) if count]
    # Each interruption answers for the audio that was delivered since the one before.
    ends = [int(packets[count - 1]["offset"] + packets[count - 1]["bytes"]) for count, _ in told]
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
    for reply in call.replies:
        excused = reply.written or reply.calls or reply.interrupted_s or reply.offset is not None
        if reply.words_s is not None and reply.completed_s is not None and not excused:
            yield Finding(
                "warning",
                reply.words_s,
                f"The reply at {reply.words_s:.1f} s has a transcript and no audio, yet its turn "
                f"ended normally at {reply.completed_s:.1f} s. The user heard nothing.",
                "Show event.output_transcription.text, or ask again. On Vertex AI, "
                "thinking_budget=0 is reported to cause it: thinking_config=None.",
            )


RULES = [
    Rule("echo", echo),
    Rule("played-after-interrupt", played_after_interrupt),
    Rule("reply-without-audio", reply_without_audio),
]
