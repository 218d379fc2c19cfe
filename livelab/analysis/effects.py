"""What the traffic showed of a setting that was sent."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from livelab import service
from livelab.analysis.conversation import Conversation
from livelab.analysis.messages import Kind
from livelab.analysis.tokens import tokens
from livelab.analysis.tracks import within
from livelab.analysis.turns import Turn, describe_cut_off
from livelab.wire import member
from livelab.wording import count

# The server and the lab place the edges of speech differently, so a near miss proves nothing.
SILENCE_TOLERANCE_MS = 300


class Effect(NamedTuple):
    """What was seen, and when the traffic went against the setting, if it did."""

    text: str
    contradicted_s: float | None = None


def effect(call: Conversation, field: str, sent: Any) -> Effect:
    """What became of one field, given by its dotted path."""
    for name in reversed(field.split(".")):
        if name in OBSERVERS:
            return OBSERVERS[name](call, sent)
    return _unexercised("no frame shows its effect; compare variants to judge it")


def _unexercised(reason: str) -> Effect:
    return Effect(f"not exercised: {reason}")


def _spoken(call: Conversation) -> list[Turn]:
    return [turn for turn in call.user_turns if turn.input.spoken]


def _context_sizes(call: Conversation) -> list[tuple[Turn, int]]:
    """Each turn that reported the size of its context, with that size in tokens."""
    usage = ((turn, [u for reply in turn.replies for u in reply.usage]) for turn in call.user_turns)
    sizes = ((turn, tokens(reports, None).get("prompt_tokens")) for turn, reports in usage)
    return [(turn, int(size)) for turn, size in sizes if size is not None]


def _silence(call: Conversation, _: object) -> Effect:
    if call.detection.get("disabled"):
        return _unexercised("automatic detection is off")
    if not (spoken := _spoken(call)) or not call.has_media:
        return _unexercised("no spoken turn" if call.has_media else "the audio was left out")
    cut = [turn for turn in spoken if turn.cut_off]
    # A client that ends its stream ends the turn, whatever the silence.
    flushes = [message.t_s for message in call.of("audioStreamEnd")]
    for turn in cut:
        if (pause_ms := turn.pause_ms) is None:
            continue
        t_s, pause = describe_cut_off(turn)
        flushed = any(t_s - 0.2 <= at_s < t_s + pause_ms / 1000 + 0.2 for at_s in flushes)
        if pause_ms < call.silence_ms - SILENCE_TOLERANCE_MS and not flushed:
            return Effect(f"{pause} ended the turn at {t_s:.1f} s", t_s)
    waits = [turn.response_ms for turn in spoken if turn.response_ms is not None]
    soonest = f"; the soonest reply came {min(waits):.0f} ms after speech" if waits else ""
    return Effect(f"{count(len(spoken), 'spoken turn')}, {len(cut)} cut off{soonest}")


def _detection(call: Conversation, _: object) -> Effect:
    if not (spoken := _spoken(call)):
        return _unexercised("no spoken turn")
    interrupted = sum(bool(turn.interruptions) for turn in call.user_turns)
    return Effect(f"{count(len(spoken), 'spoken turn')}, {interrupted} interrupted")


def _manual(call: Conversation, disabled: bool) -> Effect:
    if not disabled:
        return _detection(call, disabled)
    starts, ends = len(call.of("activityStart")), len(call.of("activityEnd"))
    if not starts + ends:
        return _unexercised("no activity signal was sent")
    return Effect(f"{count(starts, 'activity start')} and {count(ends, 'end')} were sent")


def _barge_in(call: Conversation, handling: str) -> Effect:
    pairs = pairwise(call.user_turns)
    if times := [a.interrupted_s for a, b in pairs if a.interrupted_s and b.input.spoken]:
        text = (
            f"speech interrupted the agent {count(len(times), 'time')}, first at {times[0]:.1f} s"
        )
        return Effect(text, times[0] if handling == "NO_INTERRUPTION" else None)
    over = sum(within(call.agent_speech, start_s) for start_s, _ in call.user_speech)
    if not over:
        return _unexercised("nobody spoke over the agent")
    return Effect(
        f"the user spoke over the agent {count(over, 'time')}, and no reply was interrupted"
    )


def _compression(call: Conversation, _: object) -> Effect:
    asked = member(call.config, "context_window_compression", dict).get("trigger_tokens")
    trigger = int(asked or service.DEFAULT_TRIGGER_TOKENS)
    if not (reported := _context_sizes(call)):
        return _unexercised("no token count was reported")
    sizes, t_s = np.array([size for _, size in reported]), [turn.t_s for turn, _ in reported]
    # A fresh session, as after a transfer, also starts with fewer tokens.
    fresh = [each.opened_s for each in call.model_connections if not each.resumed]
    same_session = np.diff(np.searchsorted(fresh, [t.replies[-1].t_s for t, _ in reported])) == 0
    falls = np.flatnonzero((np.diff(sizes) < 0) & same_session)
    over = np.flatnonzero(sizes > trigger)
    if len(over) >= 3 and not (falls >= over[0]).any():
        return Effect(
            f"prompt tokens passed {trigger:,} at {t_s[over[0]]:.1f} s and rose to "
            f"{sizes.max():,} over {len(over)} turns without falling",
            t_s[over[0]],
        )
    if len(falls):
        i = falls[0]
        return Effect(
            f"prompt tokens fell from {sizes[i]:,} to {sizes[i + 1]:,} at {t_s[i + 1]:.1f} s"
        )
    if len(over):
        return _unexercised(f"too few turns since prompt tokens passed {trigger:,}")
    return _unexercised(f"prompt tokens peaked at {sizes.max():,}; the trigger is {trigger:,}")


def _resumption(call: Conversation, _: object) -> Effect:
    if resumed := sum(each.resumed for each in call.model_connections):
        return Effect(f"{count(resumed, 'connection')} opened with a handle")
    handles = sum(each.handles for each in call.model_connections)
    return _unexercised(f"{count(handles, 'handle')} arrived, and none was used to reconnect")


def _arrivals(name: str, *kinds: Kind) -> Callable[[Conversation, Any], Effect]:
    """An observer that counts the messages that a setting turns on."""

    def observe(call: Conversation, sent: object) -> Effect:
        arrived = len(call.of(*kinds))
        if sent is None:
            return Effect(
                f"off, yet {count(arrived, 'message')} had {name}"
                if arrived
                else "off; none arrived"
            )
        if not arrived and not (call.replies if name == "outputTranscription" else _spoken(call)):
            return _unexercised("nothing was said")
        return Effect(f"{count(arrived, 'message')} had {name}")

    return observe


def _modalities(call: Conversation, sent: list[str]) -> Effect:
    if audio := call.of("audio"):
        text = f"{sum(reply.audio_s for reply in call.replies):.1f} s of audio arrived"
        return Effect(text, audio[0].t_s if sent == ["TEXT"] else None)
    if any(reply.has_output for reply in call.replies):
        return Effect("replies had no audio")
    return _unexercised("no reply")


def _coverage(call: Conversation, _: object) -> Effect:
    if not (sizes := [size for _, size in _context_sizes(call)]):
        return _unexercised("no token count was reported")
    frames = len(call.trace.packets("camera", "sent"))
    return Effect(f"prompt tokens reached {max(sizes):,}, with {count(frames, 'frame')} sent")


OBSERVERS: dict[str, Callable[[Conversation, Any], Effect]] = {
    "silence_duration_ms": _silence,
    "disabled": _manual,
    "automatic_activity_detection": _detection,
    "activity_handling": _barge_in,
    "turn_coverage": _coverage,
    "media_resolution": _coverage,
    "context_window_compression": _compression,
    "session_resumption": _resumption,
    "input_audio_transcription": _arrivals("inputTranscription", "inputTranscription"),
    "output_audio_transcription": _arrivals("outputTranscription", "outputTranscription"),
    "explicit_vad_signal": _arrivals("voiceActivity", "speech_start", "speech_end"),
    "response_modalities": _modalities,
}
