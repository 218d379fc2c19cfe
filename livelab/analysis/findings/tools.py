"""Faults of tools and of transfers between agents."""

import json
from bisect import bisect_left

import numpy as np

from livelab.analysis.conversation import Conversation
from livelab.analysis.findings.rule import Finding, Found, Rule, overdue, replies_s, require
from livelab.analysis.rejection import rejection
from livelab.service import profile_for
from livelab.wire import member

TOOL_PATIENCE_S = 5.0


def tool_unanswered(call: Conversation) -> Found:
    require(call, "wire")
    trace = call.trace
    later = {id_ for event in trace.of("event") for id_ in event.data.get("longRunningToolIds", [])}
    profile = profile_for(trace.manifest["model"])
    for tool in call.tool_runs:
        if not tool.request or tool.answered_s or tool.cancelled_s or tool.id in later:
            continue
        waited_s = trace.duration_s - tool.t_s
        late, unseen = waited_s >= TOOL_PATIENCE_S, tool.seen is False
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
        yield Finding("error" if grave else "note", tool.t_s, f"{message} {why}", fix)


def tool_raised(call: Conversation) -> Found:
    for tool in call.tool_runs:
        if tool.status == "error" and (t_s := tool.ended_s) is not None:
            went = " ADK made that a reply to the model, and the call went on."
            yield Finding(
                "error",
                t_s,
                f"{tool.name} raised at {t_s:.1f} s.{went if tool.answered_s else ''}\n"
                + (tool.traceback or "").strip(),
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
            )


def _history_sent(call: Conversation, since_s: float) -> str:
    for history in call.of("history"):
        if history.t_s >= since_s:
            turns, complete = history.data["turns"], bool(history.data.get("turnComplete"))
            return (
                f" It was sent {len(turns)} turn(s) of history, the last from "
                f"{turns[-1].get('role')}, with turnComplete={complete}."
            )
    return " It was sent no history." if call.tapped else ""


def transfer_silent(call: Conversation) -> Found:
    trace, replies = call.trace, replies_s(call)
    asks = [*(turn.t_s for turn in call.user_turns), np.inf]
    for tool in call.tool_runs:
        if tool.name != "transfer_to_agent" or not tool.ended_s or rejection(trace):
            continue
        agent, t_s = member(tool.args, "agent_name", str) or "the next agent", tool.ended_s
        ready_s = t_s + 1  # ADK waits that long before it connects the new agent
        next_s = asks[bisect_left(asks, ready_s)]
        silent = replies[np.searchsorted(replies, ready_s)] >= next_s
        if silent and next_s - ready_s >= 5 and overdue(trace, ready_s):
            yield Finding(
                "warning",
                t_s,
                f"After the transfer at {t_s:.1f} s, {agent} said nothing for "
                f"{min(next_s, trace.duration_s) - t_s:.1f} s.{_history_sent(call, t_s)}",
                f"Add to the instruction of {agent}: \"When you take over, answer the user's last "
                'request at once."',
            )


RULES = [
    Rule("tool-unanswered", tool_unanswered),
    Rule("tool-raised", tool_raised),
    Rule("tool-cancel-ignored", tool_cancel_ignored),
    Rule("tool-repeated", tool_repeated),
    Rule("tool-blocked-audio", tool_blocked_audio),
    Rule("transfer-silent", transfer_silent),
]
