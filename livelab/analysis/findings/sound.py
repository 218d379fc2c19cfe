"""Faults in what the user heard."""

import numpy as np
from numpy.typing import NDArray

from livelab.analysis import Analysis
from livelab.analysis.findings.rule import Finding, Found, Rule
from livelab.media import SPEAKER_BYTES_PER_S

STALE_MS = 300  # a client that flushes at once still plays for one round trip
ECHO_RATE = 8000
ECHO_WINDOW_S = 1.0
ECHO_LAGS_S = (0.02, 0.6)
ECHO_CORRELATION = 0.5


def _excerpt(analysis: Analysis, who: str, start_s: float, stop_s: float) -> NDArray[np.float64]:
    pcm, rate = analysis.audio(who, start_s, stop_s)
    step = rate // ECHO_RATE
    return pcm[: len(pcm) // step * step].reshape(-1, step) @ np.ones(step)


def echo(analysis: Analysis) -> Found:
    if not analysis.user_speech:
        return
    soonest_s, latest_s = ECHO_LAGS_S
    for t_s in analysis.turns.interrupted_s.dropna():
        heard = _excerpt(analysis, "user", t_s - ECHO_WINDOW_S, t_s)
        played = _excerpt(analysis, "agent", t_s - ECHO_WINDOW_S - latest_s, t_s - soonest_s)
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


def played_after_interrupt(analysis: Analysis) -> Found:
    trace = analysis.trace
    played, yielded = trace.packets("speaker", "played"), trace.packets("speaker", "yielded")
    if not len(played):
        return
    rate = SPEAKER_BYTES_PER_S
    ends_s = played["t_s"] + played["bytes"] / rate
    counted = 0  # the stream's bytes that an earlier interruption has answered for
    for event in trace.of("event"):
        if not event.data.get("interrupted"):
            continue
        if not (before := np.searchsorted(yielded["seq"], event.seq)):
            continue
        boundary = int(yielded["offset"][before - 1] + yielded["bytes"][before - 1])
        old = slice(*np.searchsorted(played["offset"], [counted, boundary]))
        counted = boundary
        last_s = np.minimum(
            ends_s[old], played["t_s"][old] + (boundary - played["offset"][old]) / rate
        )
        stale_ms = 1000 * (last_s - np.maximum(played["t_s"][old], event.t_s)).clip(0).sum()
        if stale_ms > STALE_MS:
            yield Finding(
                "warning",
                event.t_s,
                f"The client played {stale_ms:.0f} ms of the old reply after `interrupted` at "
                f"{event.t_s:.1f} s, so the agent talked over the user.",
                "Empty the playback queue at once: if (event.interrupted) player.clear().",
            )


def reply_without_audio(analysis: Analysis) -> Found:
    if analysis.trace.manifest["config"].get("response_modalities") == ["TEXT"]:
        return
    audio = analysis.trace.packets("speaker", "yielded")["seq"]
    since, said_s, excused = -1, None, False
    for event in analysis.trace.of("event"):
        parts = event.data.get("content", {}).get("parts", [])
        excused |= bool(event.data.get("interrupted")) or any("functionCall" in p for p in parts)
        if said_s is None and "outputTranscription" in event.data:
            said_s = event.t_s
        if not event.data.get("turnComplete"):
            continue
        first, last = np.searchsorted(audio, [since, event.seq])
        if said_s is not None and first == last and not excused:
            yield Finding(
                "warning",
                said_s,
                f"The reply at {said_s:.1f} s has a transcript and no audio, yet its turn ended "
                f"normally at {event.t_s:.1f} s. The user heard nothing.",
                "Show event.output_transcription.text, or ask again. On Vertex AI, "
                "thinking_budget=0 is reported to cause it: thinking_config=None.",
            )
        since, said_s, excused = event.seq, None, False


RULES = [
    Rule("echo", echo),
    Rule("played-after-interrupt", played_after_interrupt),
    Rule("reply-without-audio", reply_without_audio),
]
