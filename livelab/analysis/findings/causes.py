"""The second step of the diagnosis: the cause of each symptom, from the records around it."""

from math import inf

import numpy as np

from livelab.analysis.connections import ModelConnection
from livelab.analysis.conversation import Conversation
from livelab.analysis.dialogue import Reply
from livelab.analysis.findings.rule import Finding, Severity, client_name, last_frames
from livelab.analysis.messages import TRANSFER
from livelab.analysis.symptoms import PATIENCE_S, Ask, Symptom, hole_spans
from livelab.analysis.timing import hops_s, shares
from livelab.analysis.tracks import Span, joined
from livelab.analysis.turns import CUT_OFF_S
from livelab.wire import member
from livelab.wording import count

CLEAR_PEAK = 2900  # -21 dBFS; speech this loud is known to be detected on both platforms
ASK_AGAIN = "Time the wait out and send the turn again: queue.send_content(content)."
PART_NAMES = {
    "server": "the server or the network",
    "tools": "tools",
    "adk": "ADK's process",
    "client": "the client",
}
SPEED_UP = {
    "server": "Compare another model, less thinking or a smaller context with lab.compare().",
    "tools": "Make the tool faster, or have the agent say what it is doing while the tool runs.",
    "adk": "Look for a slow callback, plugin, session service or reader of run_live().",
    "client": "Look at the client's link to your server, and at how it queues audio.",
}


def complaint(symptom: Symptom) -> str:
    """The symptom as a sentence."""
    ask, reply, length_s = symptom.ask, symptom.reply, symptom.end_s - symptom.start_s
    if ask:
        after = {
            "speech": "speech that ended",
            "text": "a turn typed",
            "filler": "the agent paused",
        }
        outcome = "before the reply" if reply else "and got no reply"
        when = f"After {after[ask.kind]} at {ask.end_s:.1f} s"
        return f"{when}, the caller heard nothing for {length_s:.1f} s {outcome}."
    assert reply is not None
    began = f"The reply that began at {reply.t_s:.1f} s"
    if symptom.kind == "unfinished":
        return f"{began} stopped after {reply.audio_s:.1f} s of audio, with no turn_complete."
    if symptom.kind == "holes":
        return f"{began} had {count(len(symptom.holes), 'hole')} as it was played."
    return f"The agent said the same thing at {symptom.start_s:.1f} s and {symptom.end_s:.1f} s."


def diagnose(call: Conversation, symptom: Symptom) -> Finding | None:
    """The finding for a symptom, or None if the records show that the caller lost nothing."""
    ask, reply = symptom.ask, symptom.reply
    if ask and reply:
        return _dead_air(call, symptom, ask)
    if ask:
        causes = (_not_listening, _still_working, _server_silent, _lost_in_reconnect, _after_tool)
        found = (cause(call, symptom, ask) for cause in causes)
        return next(filter(None, found), None) or _passed_over(call, symptom, ask)
    assert reply is not None
    if symptom.kind == "unfinished":
        return _unfinished(call, symptom, reply)
    return _holes(call, symptom) if symptom.kind == "holes" else _repeated(call, symptom)


def _warning(code: str, symptom: Symptom, evidence: str, fix: str) -> Finding:
    t_s = symptom.ask.start_s if symptom.ask else symptom.start_s
    return Finding("warning", t_s, f"{complaint(symptom)} {evidence}".strip(), fix, code)


def _where(call: Conversation, seconds: dict[str, float]) -> tuple[str, str]:
    """Who took the time, in words, and the advice for whoever took most."""
    names = PART_NAMES if call.tapped else PART_NAMES | {"server": "the server, the network or ADK"}
    ranked = sorted(seconds, key=lambda part: -seconds[part])
    parts = [f"{seconds[part]:.1f} s in {names[part]}" for part in ranked if seconds[part] >= 0.05]
    return f"Where the time went: {', '.join(parts)}.", SPEED_UP[ranked[0]]


def _dead_air(call: Conversation, symptom: Symptom, ask: Ask) -> Finding:
    seconds = shares(call, (symptom.start_s, symptom.end_s), ask.turn, symptom.reply)
    evidence, fix = _where(call, seconds)
    if seconds["tools"] >= 0.5 and ask.turn:
        evidence += f" It called {', '.join(dict.fromkeys(str(t.name) for t in ask.turn.tools))}."
    return _warning("dead-air", symptom, evidence, fix)


def _not_listening(call: Conversation, symptom: Symptom, ask: Ask) -> Finding | None:
    """Speech whose end the client never let the server hear."""
    if ask.kind != "speech" or (ask.turn and ask.turn.input.end_s) or not call.has_media:
        return None
    if call.detection.get("disabled"):
        evidence = "Automatic detection is off, and the speech lay outside the activity signals."
        fix = "Speak only between activity_start() and activity_end()."
        return _warning("unanswered-speech", symptom, evidence, fix)
    audio = call.microphone.during(ask.end_s, symptom.end_s)
    flushed = any(ask.start_s <= m.t_s <= symptom.end_s for m in call.of("audioStreamEnd"))
    silence_s = call.silence_ms / 1000
    had_time = symptom.end_s - ask.end_s > silence_s + 0.2  # to send that much silence
    if flushed or not had_time or (audio.end_s - audio.start_s).sum() >= silence_s:
        return None
    evidence = "The audio just stopped, and the server counts silence in audio time."
    fix = "Keep sending silence, or call queue.send_audio_stream_end() when the audio stops."
    return _warning("unanswered-speech", symptom, evidence, fix)


def _still_working(call: Conversation, symptom: Symptom, ask: Ask) -> Finding | None:
    """An answer that was on its way, in a tool or in the client, when the wait ended."""
    tools, replies = (ask.turn.tools, ask.turn.replies) if ask.turn else ([], [])
    if any(
        tool.t_s < symptom.end_s < min(tool.returned_s + 1, tool.cancelled_s or inf)
        for tool in tools
    ):
        return _dead_air(call, symptom, ask)
    for reply in replies:
        unplayed = reply.audio_s and reply.pieces.start == reply.pieces.stop
        if unplayed and ask.end_s < reply.t_s < symptom.end_s - 1:
            evidence = f"A reply came at {reply.t_s:.1f} s, and the client reported playing none."
            return _warning("dead-air", symptom, evidence, SPEED_UP["client"])
    return None


def _utterances(call: Conversation) -> list[Span]:
    """The user's speech, joined across the pauses of one who has not finished."""
    return joined(call.user_speech, CUT_OFF_S)


def _server_silent(call: Conversation, symptom: Symptom, ask: Ask | None) -> Finding | None:
    """A connection that stayed open and never sent another frame, though it had reason to."""
    connection = call.connection_at(symptom.start_s + 2)
    if not (call.tapped and connection and connection.ready_s):
        return None
    closed_s = connection.closed_s or call.trace.duration_s
    times = [
        np.array([r.t_s for r in call.trace.of("received")]),
        call.trace.packets("speaker", "received")["t_s"],
    ]
    last_s = max(float(t[at - 1]) for t in times if (at := t.searchsorted(closed_s, "right")))
    texts = sum(last_s <= m.t_s < closed_s for m in call.of("typed", "result"))
    # Speech that the server stopped its reply for has had an answer of a kind.
    noticed_s = max((m.t_s for m in call.of("interrupted") if m.t_s <= last_s), default=-inf)
    speech = [(a, b) for a, b in _utterances(call) if noticed_s < a < closed_s - 3 and b > last_s]
    clear = any(np.ptp(call.audio("user", *span)[0].astype(int)) > CLEAR_PEAK for span in speech)
    # One typed turn with no answer may only have been passed over, which a second would show.
    mid_reply = not ask and symptom.reply is not None and not symptom.reply.generated_s
    if (
        last_s > symptom.end_s - 2
        or closed_s < symptom.start_s + 2
        or not (clear or texts > 1 or mid_reply)
    ):
        return None
    message = (
        f"The server sent no frame of any kind for {closed_s - last_s:.1f} s from {last_s:.1f} s, "
        f"though the connection stayed open and was sent {count(len(speech), 'utterance')} "
        f"and {count(texts, 'other input')}. {complaint(symptom)}"
    )
    fix = "Watch for a server that sends nothing after input, and close the call and reconnect."
    return Finding("warning", last_s, message, fix, "server-silent")


def _lost(call: Conversation, symptom: Symptom, old: ModelConnection) -> Finding:
    closed_s, final = old.closed_s or 0.0, old is call.model_connections[-1]
    what = f"A GoAway came at {old.go_away_s:.1f} s, and the" if old.go_away_s else "The"
    then = "" if final else f" Then {client_name(call)} reconnected, and the model did not go on."
    message = f"{what} connection {old.ending} at {closed_s:.1f} s.{then} {complaint(symptom)}"
    fix = "After a reconnect, send the open question again, or ask the model to go on."
    severity: Severity = "error" if final and call.trace.end else "warning"
    return Finding(severity, closed_s, message, fix, "reply-lost")


def _lost_in_reconnect(call: Conversation, symptom: Symptom, ask: Ask) -> Finding | None:
    if ask.turn and ask.turn.end_reason == "complete" and not ask.turn.tools:
        return None
    old = call.lost_between(ask.turn.t_s if ask.turn else ask.start_s, symptom.end_s)
    return _lost(call, symptom, old) if old else None


def _after_tool(call: Conversation, symptom: Symptom, ask: Ask) -> Finding | None:
    tools = [t for t in (ask.turn.tools if ask.turn else []) if t.is_awaited and t.returned_s < inf]
    if not tools:
        return None
    if (tool := tools[-1]).name != TRANSFER:
        evidence = f"The result of {tool.name} was sent at {tool.returned_s:.1f} s."
        return _warning("no-reply", symptom, evidence + _last_exchange(call, symptom), ASK_AGAIN)
    agent = member(tool.args, "agent_name", str) or "the next agent"
    evidence = f"After the transfer at {tool.returned_s:.1f} s, {agent} said nothing."
    if history := next((m.data for m in call.of("history") if m.t_s >= tool.t_s), None):
        evidence += (
            f" It was sent {count(len(history['turns']), 'turn')} of history, the last from "
            f"{member(history['turns'][-1], 'role', str)}, with "
            f"turnComplete={bool(history.get('turnComplete'))}."
        )
    fix = f'Tell {agent}: "When you take over, answer the user\'s last request at once."'
    return _warning("transfer-silent", symptom, evidence, fix)


def _passed_over(call: Conversation, symptom: Symptom, ask: Ask) -> Finding:
    """No record names a cause, so this says how far the input is known to have got."""
    if ask.kind != "speech":
        thinking = "The model was still thinking. " if ask.turn and ask.turn.thinking else ""
        return _warning(
            "no-reply", symptom, thinking + _last_exchange(call, symptom).strip(), ASK_AGAIN
        )
    signs = {
        "inputTranscription": "transcribed",
        "speech_start": "detected",
        "interrupted": "stopped its reply for",
    }
    since_s = max((a for a, _ in _utterances(call) if a <= ask.start_s), default=ask.start_s)
    around = [m.kind for m in call.messages if since_s <= m.t_s <= symptom.end_s]
    if sign := next((words for kind, words in signs.items() if kind in around), None):
        evidence = f"The server did notice the speech: it {sign} it, and then gave no reply."
        fix = f"{ASK_AGAIN} An instruction or proactive audio may also let the model stay silent."
    elif "input_audio_transcription" not in call.config:
        evidence = "Input transcription is off, so nothing shows whether the server noticed it."
        fix = "Turn input_audio_transcription on, which tells unheard speech from unanswered."
    else:
        evidence = "It got no transcript, so the server may not have detected it."
        fix = 'Speak up, or try ll.vary(start_of_speech_sensitivity=["START_SENSITIVITY_HIGH"]).'
    return _warning("unanswered-speech", symptom, evidence, fix)


def _last_exchange(call: Conversation, symptom: Symptom) -> str:
    last = {way: last_frames(call.trace, way, symptom.end_s - 1e-5) for way in ("sent", "received")}
    return "".join(f" Last {way}: {frames}." for way, frames in last.items() if frames)


def _unfinished(call: Conversation, symptom: Symptom, reply: Reply) -> Finding | None:
    if old := call.lost_between(reply.t_s, min(symptom.end_s, symptom.start_s + PATIENCE_S)):
        # ADK reads nothing that follows a GoAway.
        whole = reply.generated_s and reply.generated_s <= (old.go_away_s or inf)
        # A thinking model's first reply only fills the time before its answer.
        filler = call.profile and call.profile.thinking_s and not reply.follows_up
        return None if whole and not filler else _lost(call, symptom, old)
    silent = _server_silent(call, symptom, None)
    return silent or _warning("no-reply", symptom, _last_exchange(call, symptom).strip(), ASK_AGAIN)


def _holes(call: Conversation, symptom: Symptom) -> Finding:
    seconds, spans = (
        dict.fromkeys(("server", "adk", "client"), 0.0),
        hole_spans(call, symptom.holes),
    )
    for piece, (start_s, _) in zip(symptom.holes, spans, strict=True):
        times = np.maximum([start_s, *hops_s(call, piece)], start_s)
        for part, late_s in zip(seconds, np.diff(times).tolist(), strict=True):
            seconds[part] += late_s
    evidence, fix = _where(call, seconds)
    longest = f"The longest lasted {max(end_s - start_s for start_s, end_s in spans):.1f} s."
    if fix == SPEED_UP["server"]:
        fix = "The audio arrived late. Check the network, or buffer more before playing."
    return _warning("reply-gaps", symptom, f"{longest} {evidence}", fix)


def _repeated(call: Conversation, symptom: Symptom) -> Finding:
    between = [m for m in call.of("result", "history") if symptom.start_s < m.t_s < symptom.end_s]
    sent = ", ".join(f"{m.data.get('name') or 'a'} {m.kind} at {m.t_s:.1f} s" for m in between)
    evidence = f"No input came between. The client sent: {sent or 'no text or tool result'}."
    fix = 'If a result set it off, give that scheduling="SILENT". Else try another model.'
    return _warning("reply-repeated", symptom, evidence, fix)
