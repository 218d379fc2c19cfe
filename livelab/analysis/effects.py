"""What the traffic showed of a setting that was sent."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from livelab import service
from livelab.analysis import Analysis
from livelab.analysis.tracks import within
from livelab.wire import member

# The server and the lab place the edges of speech differently, so a near miss proves nothing.
SILENCE_TOLERANCE_MS = 300


class Effect(NamedTuple):
    """What was seen, and when the traffic went against the setting, if it did."""

    text: str
    contradicted_s: float | None = None


def effect(analysis: Analysis, field: str, sent: Any) -> Effect:
    """What became of one field, given by its dotted path."""
    for name in reversed(field.split(".")):
        if name in OBSERVERS:
            return OBSERVERS[name](analysis, sent)
    return _unexercised("no frame shows its effect; compare variants to judge it")


def _unexercised(reason: str) -> Effect:
    return Effect(f"not exercised: {reason}")


def _sent(analysis: Analysis, key: str) -> Any:
    return (analysis.setup or {})[key]


def cut_offs(analysis: Analysis) -> list[tuple[float, float]]:
    """When each cut-off came, and its pause in ms: 0 if too short to show between spans."""
    turns = analysis.turns
    cut = turns.cut_off.fillna(False)
    t_s = turns.speech_end_s.fillna(turns.t_s.shift(-1)).fillna(turns.t_s)
    return list(zip(t_s[cut], turns.pause_ms[cut].fillna(0), strict=True))


def describe_pause(pause_ms: float) -> str:
    """A pause from `cut_offs`, in words."""
    return f"a {pause_ms:.0f} ms pause" if pause_ms else "a gap between words"


def _silence(analysis: Analysis, silence_ms: int) -> Effect:
    if _sent(analysis, "realtimeInputConfig")["automaticActivityDetection"].get("disabled"):
        return _unexercised("automatic detection is off")
    spoken = analysis.turns[analysis.turns.spoken]
    if spoken.empty or not analysis.has_media:
        return _unexercised("no spoken turn" if analysis.has_media else "the audio was left out")
    # A client that ends its stream ends the turn, whatever the silence.
    flushes = [r.t_s for r in analysis.trace.of("queued") if r.data.get("audioStreamEnd")]
    for t_s, pause_ms in cut_offs(analysis):
        flushed = any(t_s - 0.2 <= at_s < t_s + pause_ms / 1000 + 0.2 for at_s in flushes)
        if pause_ms < silence_ms - SILENCE_TOLERANCE_MS and not flushed:
            return Effect(f"{describe_pause(pause_ms)} ended the turn at {t_s:.1f} s", t_s)
    waits = spoken.response_ms.dropna()
    soonest = f"; the soonest reply came {waits.min():.0f} ms after speech" if len(waits) else ""
    return Effect(f"{len(spoken)} spoken turn(s), {spoken.cut_off.sum()} cut off{soonest}")


def _detection(analysis: Analysis, _: object) -> Effect:
    turns = analysis.turns
    if not turns.spoken.any():
        return _unexercised("no spoken turn")
    return Effect(f"{turns.spoken.sum()} spoken turn(s), {turns.interrupted.sum()} interrupted")


def _manual(analysis: Analysis, disabled: bool) -> Effect:
    if not disabled:
        return _detection(analysis, disabled)
    queued = analysis.trace.of("queued")
    starts, ends = (sum(k in r.data for r in queued) for k in ("activityStart", "activityEnd"))
    if not starts + ends:
        return _unexercised("no activity signal was sent")
    return Effect(f"{starts} activity start(s) and {ends} end(s) were sent")


def _barge_in(analysis: Analysis, handling: str) -> Effect:
    turns = analysis.turns
    by_speech = turns.interrupted & turns.spoken.shift(-1, fill_value=False)
    times = turns.interrupted_s[by_speech].tolist()
    if times:
        text = f"speech interrupted {len(times)} reply(s), the first at {times[0]:.1f} s"
        return Effect(text, times[0] if handling == "NO_INTERRUPTION" else None)
    over = sum(within(analysis.agent_speech, start_s) for start_s, _ in analysis.user_speech)
    if not over:
        return _unexercised("nobody spoke over the agent")
    return Effect(f"the user spoke over the agent {over} time(s), and no reply was interrupted")


def _compression(analysis: Analysis, _: object) -> Effect:
    asked = _sent(analysis, "contextWindowCompression").get("triggerTokens")
    trigger = int(asked or service.DEFAULT_TRIGGER_TOKENS)
    turns = analysis.turns.dropna(subset="prompt_tokens")
    if turns.empty:
        return _unexercised("no token count was reported")
    tokens, t_s = turns.prompt_tokens.to_numpy(int), turns.t_s.to_numpy(float)
    # A fresh session, as after a transfer, also starts with fewer tokens.
    fresh = analysis.connections.opened_s[~analysis.connections.resumed].to_numpy(float)
    same_session = np.diff(np.searchsorted(fresh, turns.completed_s.fillna(np.inf))) == 0
    falls = np.flatnonzero((np.diff(tokens) < 0) & same_session)
    over = np.flatnonzero(tokens > trigger)
    if len(over) >= 3 and not (falls >= over[0]).any():
        return Effect(
            f"prompt tokens passed {trigger:,} at {t_s[over[0]]:.1f} s and rose to "
            f"{tokens.max():,} over {len(over)} turns without falling",
            t_s[over[0]],
        )
    if len(falls):
        i = falls[0]
        return Effect(
            f"prompt tokens fell from {tokens[i]:,} to {tokens[i + 1]:,} at {t_s[i + 1]:.1f} s"
        )
    if len(over):
        return _unexercised(f"too few turns since prompt tokens passed {trigger:,}")
    return _unexercised(f"prompt tokens peaked at {tokens.max():,}; the trigger is {trigger:,}")


def _resumption(analysis: Analysis, _: object) -> Effect:
    if resumed := analysis.connections.resumed.sum():
        return Effect(f"{resumed} connection(s) opened with a handle")
    updates = (
        r.data["frame"].get("sessionResumptionUpdate") for r in analysis.trace.of("received")
    )
    handles = sum(bool(member(update, "newHandle", str)) for update in updates)
    return _unexercised(f"{handles} handle(s) arrived, and none was used to reconnect")


def _arrivals(key: str, cause: str) -> Callable[[Analysis, Any], Effect]:
    """An observer that counts the events that have a field."""

    def observe(analysis: Analysis, sent: object) -> Effect:
        count = sum(key in record.data for record in analysis.trace.of("event"))
        if sent is None:
            return Effect(f"off, yet {count} event(s) had {key}" if count else "off; none arrived")
        turns = analysis.turns
        if not count and not turns[cause].any():
            return _unexercised(f"no turn was {cause}")
        return Effect(f"{count} event(s) had {key}")

    return observe


def _modalities(analysis: Analysis, sent: list[str]) -> Effect:
    audio = analysis.trace.packets("speaker", "received")
    if len(audio):
        text = f"{analysis.turns.audio_s.sum():.1f} s of audio arrived"
        return Effect(text, float(audio["t_s"][0]) if sent == ["TEXT"] else None)
    if analysis.turns.answered.any():
        return Effect("replies had no audio")
    return _unexercised("no reply")


def _coverage(analysis: Analysis, _: object) -> Effect:
    tokens = analysis.turns.prompt_tokens.dropna()
    if tokens.empty:
        return _unexercised("no token count was reported")
    frames = len(analysis.trace.packets("camera", "sent"))
    return Effect(f"prompt tokens reached {tokens.max():,}, with {frames} frame(s) sent")


OBSERVERS: dict[str, Callable[[Analysis, Any], Effect]] = {
    "silence_duration_ms": _silence,
    "disabled": _manual,
    "automatic_activity_detection": _detection,
    "activity_handling": _barge_in,
    "turn_coverage": _coverage,
    "media_resolution": _coverage,
    "context_window_compression": _compression,
    "session_resumption": _resumption,
    "input_audio_transcription": _arrivals("inputTranscription", "spoken"),
    "output_audio_transcription": _arrivals("outputTranscription", "answered"),
    "explicit_vad_signal": _arrivals("voiceActivity", "spoken"),
    "response_modalities": _modalities,
}
