"""Faults of tools and of transfers between agents."""

import json
from bisect import bisect_left

from livelab.analysis.conversation import Conversation
from livelab.analysis.findings.rule import Finding, Found, Rule, ended_by, require
from livelab.analysis.messages import TRANSFER
from livelab.analysis.symptoms import PATIENCE_S
from livelab.wire import Json, member
from livelab.wording import clip


def tool_unanswered(call: Conversation) -> Found:
    require(call, "wire")
    trace, profile = call.trace, call.profile
    for tool in call.tool_runs if call.setup else []:
        until_s = tool.cancelled_s or trace.duration_s
        waited_s = until_s - tool.t_s
        late = waited_s >= PATIENCE_S
        # ADK may hold a call until the server cancels it, and only then run it.
        unseen = tool.seen is False or (tool.started_s or 0.0) >= until_s
        settled = not (late and unseen) if tool.cancelled_s else tool.answered_s
        if not tool.request or tool.long_running or tool.ends_task or settled:
            continue
        held = unseen and (not profile or profile.version < 3)
        # ADK waits for its tools as it closes, so one that ran to the last moment counts too.
        running = tool.status == "running" or (tool.ended_s or -1) > trace.duration_s - 1
        if not (trace.end or (late and not running)):
            continue
        if held:
            why = "ADK never saw it. On a 2.5 model, it holds calls until the turn completes."
            fix = 'Use a model whose calls ADK runs at once: Agent(model="gemini-3.8-live").'
        elif late and unseen:
            why = "ADK never saw it."
            fix = "Look for a slow callback, plugin or session service, or a sub-agent on 2.5."
        elif running or not late:
            why = "The call ended before its result could be sent."
            why = f"The tool was only slow. {why}" if tool.seen and waited_s >= 1 else why
            fix = "Wait for the reply before stopping, or bound the tool with asyncio.timeout(5)."
        else:
            why = f"ADK saw it, but sent no result (its status is: {tool.status})."
            fix = 'Return a dict, such as {"status": "done"}, and let it end before any transfer.'
        message = f"{tool.name}, called at {tool.t_s:.1f} s, got no response in {waited_s:.1f} s."
        grave = late or (held and waited_s >= 1)
        explains = [(tool.t_s - 2, until_s)] if grave else []
        yield Finding(
            "error" if grave else "note", tool.t_s, f"{message} {why}", fix, explains=explains
        )


def tool_raised(call: Conversation) -> Found:
    for tool in call.tool_runs:
        if tool.traceback is not None and (t_s := tool.ended_s) is not None:
            whose = "" if tool.author == call.trace.manifest["agent"] else f" in {tool.author!r}"
            then = ""
            if tool.answered_s:
                then = " ADK made that a reply to the model, and the call went on."
            elif ended_by(call, tool):
                then = " That ended the call."
            yield Finding(
                "error",
                t_s,
                f"{tool.name} raised{whose} at {t_s:.1f} s.{then}\n{tool.traceback.strip()}",
                'Mend the tool, or catch the error and return {"error": "what to tell the user"}.',
            )


def tool_cancel_ignored(call: Conversation) -> Found:
    for tool in call.tool_runs:
        require(call, "wire")
        if tool.cancelled_s and tool.ended_s and tool.ended_s > tool.cancelled_s:
            sent = " and sent its result" if tool.answered_s else ""
            yield Finding(
                "warning",
                tool.cancelled_s,
                f"The server cancelled {tool.name} at {tool.cancelled_s:.1f} s, but it ran for "
                f"{tool.ended_s - tool.cancelled_s:.1f} s more{sent}.",
                "ADK ignores toolCallCancellation. Make the tool safe to run twice, or have the "
                "agent confirm with the user before it calls one with side effects.",
            )


def tool_repeated(call: Conversation) -> Found:
    inputs = sorted([turn.t_s for turn in call.user_turns] + [s for s, _ in call.user_speech])
    previous: dict[str, float] = {}
    for tool in call.tool_runs:
        if not tool.request or tool.cancelled_s:
            continue
        key = json.dumps([tool.turn, tool.name, tool.args], sort_keys=True)
        first_s, previous[key] = previous.get(key, tool.t_s), tool.t_s
        # Twin calls in one frame, as for two dice, are meant.
        if first_s < tool.t_s and bisect_left(inputs, first_s) == bisect_left(inputs, tool.t_s):
            require(call, "words")  # without them all arguments look alike
            yield Finding(
                "warning",
                tool.t_s,
                f"{tool.name} was called with the same arguments at {first_s:.1f} s and "
                f"{tool.t_s:.1f} s, with no user input between.",
                "Make it safe to run twice, and say in its result that it is done: "
                'return {"status": "done; do not call again"}.',
                explains=[(first_s - 1, tool.returned_s + 1)],
            )


def tool_blocked_audio(call: Conversation) -> Found:
    for stall in call.trace.of("stall"):
        if tool := stall.data["tool"]:
            t_s = max(0.0, stall.t_s - stall.data["seconds"])
            yield Finding(
                "warning",
                t_s,
                f"{tool} blocked the event loop for {stall.data['seconds'] * 1000:.0f} ms at "
                f"{t_s:.1f} s. No audio moved either way meanwhile.",
                "RunConfig(tool_thread_pool_config=ToolThreadPoolConfig()), from "
                "google.adk.agents.run_config; or make the tool async, and await its I/O.",
                explains=[(t_s, stall.t_s)],
            )


def tool_arguments(call: Conversation) -> Found:
    for tool in call.tool_runs:
        connection = call.connection_at(tool.t_s)
        schema = _schema(connection.setup if connection else {}, tool.name)
        takes, given = (
            list(member(schema, "properties", dict)),
            list(member(vars(tool), "args", dict)),
        )
        refused = tool.status == "error" and tool.traceback is None
        if tool.request and takes:
            require(call, "words")
        missing = [name for name in member(schema, "required", list) if name not in given]
        unknown = takes and set(given) - set(takes) and not schema.get("additionalProperties")
        if refused or (tool.request and (missing or unknown)):
            message = f"The model called {tool.name}({', '.join(given)}) at {tool.t_s:.1f} s"
            message += f", and the tool takes ({', '.join(takes)})." if takes else "."
            if refused:
                message += f" ADK answered: {' '.join(member(tool.response, 'error', str).split())}"
            fix = "Name each parameter as the instruction does, and describe it in the docstring."
            yield Finding("warning", tool.t_s, message, fix)


def _schema(setup: Json, name: str | None) -> Json:
    for group in member(setup, "tools", list):
        for declared in member(group, "functionDeclarations", list):
            if member(declared, "name", str) == name:
                return dict(
                    member(declared, "parameters", dict)
                    or member(declared, "parametersJsonSchema", dict)
                )
    return {}


def history_lost(call: Conversation) -> Found:
    for tool in call.tool_runs:
        if tool.name != TRANSFER or tool.turn is None:
            continue
        require(call, "wire")
        new = next((each for each in call.model_connections if each.opened_s > tool.t_s), None)
        if not (new and new.ready_s and new.ready_s < call.trace.duration_s - 1) or new.resumed:
            continue
        history = next((m for m in call.of("history") if call.connection_at(m.t_s) is new), None)
        require(call, "words")
        # ADK may pass on the turn that asked for the transfer and nothing before it.
        earlier = [t for t in call.user_turns[: max(1, tool.turn)] if not t.input.prompt]
        said = [" ".join("".join(turn.input.words).split()) for turn in earlier]
        sent = " ".join(history.text.split()) if history else ""
        if earlier and not any(words and words in sent for words in said):
            quoted = clip(" / ".join(words or "(speech with no transcript)" for words in said), 200)
            yield Finding(
                "warning",
                new.opened_s,
                f"After the transfer at {tool.t_s:.1f} s, the new connection got none of what the "
                f'user had said: "{quoted}". It was sent: "{clip(sent, 200) or "no history"}".',
                "Leave the new agent's include_contents at its default, and keep transcription on: "
                "ADK passes speech on only as its transcript.",
            )


RULES = [
    Rule("tool-unanswered", tool_unanswered),
    Rule("tool-raised", tool_raised),
    Rule("tool-cancel-ignored", tool_cancel_ignored),
    Rule("tool-repeated", tool_repeated),
    Rule("tool-blocked-audio", tool_blocked_audio),
    Rule("tool-arguments", tool_arguments),
    Rule("history-lost", history_lost),
]
