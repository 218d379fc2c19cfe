"""Faults in what was asked of ADK and the model."""

from livelab.analysis import Analysis
from livelab.analysis.findings.rule import Finding, Found, Rule
from livelab.analysis.rejection import rejection
from livelab.analysis.settings import IGNORED, flat_setup

DEPRECATED = {
    "save_live_audio": "RunConfig(save_live_blob=True). The save_live_model_audio_to_session that "
    "run_live()'s docstring names does not exist.",
    "save_input_blobs_as_artifacts": "RunConfig(save_live_blob=True) saves a live call's media.",
}


def setting_dropped(analysis: Analysis) -> Found:
    table = analysis.settings
    for row in table[table.verdict == "dropped"].to_dict("records"):
        field = row["field"]
        if row["sent"] is not None:
            fix = f"The agent's Gemini(...) sets {row['sent']!r}, which wins. Change it there."
        elif field.startswith(("enable_affective_dialog", "proactivity")):
            fix = (
                f"Leave it unset, {field}=None, or use a 2.5 native-audio model: "
                'll.Lab(agent, model="gemini-live-2.5-flash-native-audio").'
            )
        else:
            fix = f"ADK does not pass it to a live model. Leave it unset: {field}=None."
        message = f"{field}={row['asked']!r} was asked for, but is {row['observed']}."
        yield Finding("note" if row["asked"] is False else "warning", 0.0, message, fix)


def setting_dropped_later(analysis: Analysis) -> Found:
    """The settings table reads the first setup, but a sub-agent may be on another model."""
    sent = [record for record in analysis.trace.of("sent") if "setup" in record.data["frame"]]
    setups = [flat_setup(record.data["frame"]["setup"]) for record in sent]
    kept = [name for name in analysis.trace.manifest["config"] if setups and name in setups[0]]
    for record, setup in zip(sent, setups, strict=True):
        for field in [name for name in kept if name not in setup]:
            kept.remove(field)
            message = f"{field} is absent from the setup for {setup.get('model')}"
            fix = f"Give every agent the same model, or leave it unset: {field}=None."
            yield Finding("warning", record.t_s, f"{message} at {record.t_s:.1f} s.", fix)


def setting_ignored(analysis: Analysis) -> Found:
    table = analysis.settings
    for field in table.field[table.verdict == "ignored"]:
        message = f"{field} has no effect on run_live(): {IGNORED[field]}."
        yield Finding("note", 0.0, message, f"Remove {field}= from this RunConfig.")


def setting_no_effect(analysis: Analysis) -> Found:
    table = analysis.settings.dropna(subset="contradicted_s").drop_duplicates("observed")
    for row in table.to_dict("records"):
        yield Finding(
            "warning",
            row["contradicted_s"],
            f"{row['field']}={row['sent']!r} was sent, yet {row['observed']}.",
            "The server did not honour it. Try other values or models with lab.compare(), or end "
            "turns yourself: ll.vary(disabled=[True])."
            if row["field"].startswith("realtime_input_config")
            else "The server did not honour it. Try other values or models with lab.compare().",
        )


def setting_deprecated(analysis: Analysis) -> Found:
    for field, fix in DEPRECATED.items():
        if field in analysis.trace.manifest["config"]:
            yield Finding("note", 0.0, f"ADK has deprecated {field}.", fix)


def setup_rejected(analysis: Analysis) -> Found:
    if refused := rejection(analysis.trace):
        field = f" Change {refused.field}." if refused.field else ""
        message = f"{refused.evidence} {refused.meaning}{field}".strip()
        yield Finding("error", refused.t_s, message, refused.fix)


def live_path_bypassed(analysis: Analysis) -> Found:
    for agent in analysis.trace.manifest["bypassed"]:
        yield Finding(
            "warning",
            0.0,
            f"Agent {agent} overrides _run_async_impl, which live mode never calls.",
            "Move that logic to `async def _run_live_impl(self, ctx)`, or to a "
            "before_agent_callback, which runs in both modes.",
        )


RULES = [
    Rule("setting-dropped", setting_dropped, wire=True),
    Rule("setting-dropped", setting_dropped_later, wire=True),
    Rule("setting-ignored", setting_ignored),
    Rule("setting-no-effect", setting_no_effect, wire=True),
    Rule("setting-deprecated", setting_deprecated),
    Rule("setup-rejected", setup_rejected),
    Rule("live-path-bypassed", live_path_bypassed),
]
