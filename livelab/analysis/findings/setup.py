"""Faults in what was asked of ADK and the model."""

from math import inf

from livelab.analysis.conversation import Conversation, flat_setup
from livelab.analysis.findings.rule import Finding, Found, Rule, require
from livelab.analysis.rejection import rejection
from livelab.analysis.settings import Setting, settings

DEPRECATED = {
    "save_live_audio": "RunConfig(save_live_blob=True). The save_live_model_audio_to_session that "
    "run_live()'s docstring names does not exist.",
    "save_input_blobs_as_artifacts": "RunConfig(save_live_blob=True) saves a live call's media.",
}


def setting_faults(call: Conversation) -> Found:
    """What the settings table shows to have been dropped, ignored or contradicted."""
    contradictions = set()
    for row in settings(call):
        if row.verdict == "dropped":
            message = f"{row.field}={row.asked!r} was asked for, but is {row.observed}."
            yield Finding("note" if row.asked is False else "warning", 0.0, message, _undrop(row))
        elif row.verdict == "ignored":
            message = f"{row.field} has no effect on run_live(): {row.observed}."
            fix = f"Remove {row.field}= from this RunConfig."
            yield Finding("note", 0.0, message, fix, "setting-ignored")
        elif row.contradicted_s is not None and row.observed not in contradictions:
            contradictions.add(row.observed)
            message = f"{row.field}={row.sent!r} was sent, yet {row.observed}."
            fix = "The server did not honour it. Try other values or models with lab.compare()"
            if row.field.startswith("realtime_input_config"):
                fix += ", or end turns yourself: ll.vary(disabled=[True])"
            yield Finding("warning", row.contradicted_s, message, f"{fix}.", "setting-no-effect")
    require(call, "wire")


def _undrop(row: Setting) -> str:
    if row.sent is not None:
        return f"The agent's Gemini(...) sets {row.sent!r}, which wins. Change it there."
    if row.field.startswith(("enable_affective_dialog", "proactivity")):
        return f"Leave it unset, {row.field}=None, or use a 2.5 native-audio model."
    return f"ADK does not pass it to a live model. Leave it unset: {row.field}=None."


def setting_dropped_later(call: Conversation) -> Found:
    """The settings table reads the first setup, but a sub-agent may be on another model."""
    kept = [name for name in call.trace.manifest["config"] if name in call.config]
    for connection in call.model_connections[1:]:
        setup, t_s = flat_setup(connection.setup), connection.opened_s
        for field in [name for name in kept if setup and name not in setup]:
            kept.remove(field)
            message = f"{field} is absent from the setup for {setup.get('model')} at {t_s:.1f} s."
            fix = f"Give every agent the same model, or leave it unset: {field}=None."
            yield Finding("warning", t_s, message, fix)


def setting_deprecated(call: Conversation) -> Found:
    for field, fix in DEPRECATED.items():
        if field in call.trace.manifest["config"]:
            yield Finding("note", 0.0, f"ADK has deprecated {field}.", fix)


def setup_rejected(call: Conversation) -> Found:
    if refused := rejection(call.trace):
        since_s = max((c.closed_s or 0.0 for c in call.model_connections if c.ready_s), default=0.0)
        field = f" Change {refused.field}." if refused.field else ""
        message = f"{refused.evidence} {refused.meaning}{field}".strip()
        yield Finding("error", refused.t_s, message, refused.fix, explains=[(since_s, inf)])


def live_path_bypassed(call: Conversation) -> Found:
    for agent in call.trace.manifest["bypassed"]:
        yield Finding(
            "warning",
            0.0,
            f"Agent {agent} overrides _run_async_impl, which live mode never calls.",
            "Move that logic to `async def _run_live_impl(self, ctx)`, or to a "
            "before_agent_callback, which runs in both modes.",
        )


def callback_blind(call: Conversation) -> Found:
    manifest = call.trace.manifest
    if "input_audio_transcription" in call.config or call.of("inputTranscription"):
        return
    # Some models transcribe unasked, and then the callback does see the speech.
    profile = call.profile
    foreseen = manifest["source"] == "check" and not (profile and profile.transcripts_unasked)
    if foreseen or any(turn.input.spoken and turn.outputs for turn in call.user_turns):
        for agent in manifest["model_callbacks"]:
            yield Finding(
                "warning",
                0.0,
                f"The before_model_callback of {agent} never sees speech: ADK gives it the user's "
                "transcript, and input transcription is off.",
                "RunConfig(input_audio_transcription=types.AudioTranscriptionConfig())",
            )


RULES = [
    Rule("setting-dropped", setting_faults),
    Rule("setting-dropped", setting_dropped_later),
    Rule("setting-deprecated", setting_deprecated),
    Rule("setup-rejected", setup_rejected),
    Rule("callback-blind", callback_blind),
    Rule("live-path-bypassed", live_path_bypassed),
]
