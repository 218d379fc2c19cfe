"""Each setting as it was asked for, as ADK sent it, and as the traffic showed it."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from livelab.analysis.conversation import ON_BY_DEFAULT, Conversation
from livelab.analysis.effects import Effect, effect
from livelab.analysis.rejection import rejection
from livelab.journal.records import Trace
from livelab.wire import Json, member

# Fields that never reach the setup frame. Any other is looked for there, under its own name.
IGNORED = {
    "streaming_mode": "run_live() always streams both ways",
    "http_options": "a live connection takes these from Gemini(client_kwargs=...) only",
    "labels": "ADK attaches them to run_async() requests only",
    "service_tier": "it applies to the interactions API only",
    "max_llm_calls": "live turns are not counted against it",
    "save_input_blobs_as_artifacts": "it applies to run_async() messages only",
}
LOCAL = {
    "save_live_blob": "ADK saves audio and video to the artifact service",
    "save_live_audio": "an old name for save_live_blob",
    "enable_live_context_updates": "decides whether ADK sends a changed instruction mid-call",
    "tool_thread_pool_config": "ADK runs tools in threads",
    "custom_metadata": "ADK copies it onto events",
    "telemetry": "configures ADK's OpenTelemetry output",
    "get_session_config": "limits the session history that ADK loads",
    "include_thoughts_from_other_agents": "shapes the history that ADK builds",
}
SETTING_COLUMNS = {
    **dict.fromkeys(("field", "asked", "sent", "verdict", "observed"), "object"),
    "added": "bool",
    "contradicted_s": "float64",
}


class Setting(NamedTuple):
    """A row of the table `settings`."""

    field: str
    asked: Any
    sent: Any
    verdict: str | None
    observed: str
    added: bool
    contradicted_s: float | None


def settings(call: Conversation) -> list[Setting]:
    """A row for each field that was set or sent. Nested fields have dotted paths."""
    trace = call.trace
    refused, sent = rejection(trace), call.config if call.setup else {}
    rows = []
    for field, asked, got, verdict in _compare(call, sent):
        if refused and refused.field and f".{refused.field}." in f".{field}.":
            verdict, seen = "rejected", Effect(refused.meaning)
        elif verdict in ("ignored", "local"):
            seen = Effect((IGNORED | LOCAL)[field])
        elif verdict == "dropped":
            instead = "absent from" if got is None else "replaced in"
            seen = Effect(f"{instead} the setup frame for {trace.manifest['model']}")
        elif not sent:
            why = "no setup was sent" if call.tapped else "the wire cannot be seen"
            seen = Effect(f"not checked: {why}")
        elif refused and not call.replies:
            seen = Effect("not exercised: the setup was not accepted")
        elif trace.manifest["source"] == "check":
            seen = Effect("not exercised: a check sends only the setup")
        else:
            seen = effect(call, field, got)
        added = field.partition(".")[0] in trace.manifest["added"]
        rows.append(Setting(field, asked, got, verdict, seen.text, added, seen.contradicted_s))
    return rows


def _compare(call: Conversation, setup: Json) -> Iterator[tuple[str, Any, Any, str | None]]:
    """Each field, its value as asked and as sent, and the verdict."""
    trace = call.trace
    config = {**trace.manifest["config"], **trace.manifest["overrides"]}
    carried = _carried(call, setup)
    for name in dict.fromkeys([*config, *setup]):
        asked, sent = config.get(name), setup.get(name)
        if name in ("system_instruction", "tools") or (name == "model" and asked is None):
            continue  # the agent's own, which Recording.setup shows
        if name in carried:
            if asked:
                got = carried[name]
                yield name, asked, got, ("sent" if got else "dropped") if setup else None
        elif sent is not None:
            wanted, got = dict(_leaves(name, asked)), dict(_leaves(name, sent))
            for field in dict.fromkeys([*wanted, *got]):
                if wanted.get(field) == {} and field not in got:
                    continue  # ADK filled it in
                same = field not in wanted or _same(wanted[field], got.get(field), trace)
                yield field, wanted.get(field), got.get(field), "sent" if same else "dropped"
        elif asked is None:
            if name in ON_BY_DEFAULT:
                yield name, None, None, "sent" if setup else None
        elif name in IGNORED or name in LOCAL:
            yield name, asked, None, "ignored" if name in IGNORED else "local"
        elif setup:
            yield name, asked, None, "dropped"
        else:
            yield from ((field, value, None, None) for field, value in _leaves(name, asked))


def _carried(call: Conversation, setup: Json) -> Json:
    """What was sent for the fields that travel under another name or shape."""
    turns = next((history.data["turns"] for history in call.of("history")), None)
    instruction = member(setup.get("system_instruction"), "parts", list) or [{}]
    return {
        "model": setup.get("model"),
        "instruction": instruction[0].get("text", "sent") if setup else None,
        "support_cfc": next((t for t in setup.get("tools", []) if "code_execution" in t), None),
        # The history follows the setup that announces it, so it may not have gone yet.
        "model_input_context": (turns or "as history") if "history_config" in setup else None,
    }


def _leaves(path: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict) and any(item is not None for item in value.values()):
        for key, item in value.items():
            yield from _leaves(f"{path}.{key}", item)
    elif value is not None:
        yield path, {} if isinstance(value, dict) else value


def _same(asked: Any, sent: Any, trace: Trace) -> bool:
    """Whether a value survived. Only plain ones are compared, since genai reshapes the rest."""
    if sent is None:
        return False
    if isinstance(asked, list | dict) or (isinstance(asked, str) and trace.manifest["omitted"]):
        return True
    return bool(asked == sent) or str(asked).lower() == str(sent).lower()
