"""Faults of tools and of transfers between agents."""

import json
from math import isnan

import numpy as np
import pandas as pd

from livelab.analysis import Analysis
from livelab.analysis.findings.rule import Finding, Found, Rule, overdue, replies_s
from livelab.analysis.rejection import rejection
from livelab.service import profile_for

TOOL_PATIENCE_S = 5.0


def _called(analysis: Analysis) -> pd.DataFrame:
    """The live model's calls. The table also has the tools that ran inside an AgentTool."""
    tools = analysis.tools
    return tools[tools.seen | tools.started_s.isna()]


def tool_unanswered(analysis: Analysis) -> Found:
    trace, tools = analysis.trace, _called(analysis)
    later = {id_ for event in trace.of("event") for id_ in event.data.get("longRunningToolIds", [])}
    profile = profile_for(trace.manifest["model"])
    holds = not profile or profile.version < 3
    for tool in tools[tools.answered_s.isna() & tools.cancelled_s.isna()].to_dict("records"):
        t_s, status = tool["t_s"], tool["status"]
        waited_s = trace.duration_s - t_s
        late = waited_s >= TOOL_PATIENCE_S
        # ADK waits for its tools as it closes, so one that ran to the last moment counts too.
        running = status == "running" or tool["ended_s"] > trace.duration_s - 1
        if tool["id"] in later or not (trace.end or (late and not running)):
            continue
        if holds and not tool["seen"]:
            why = "ADK never saw it. On a 2.5 model, it holds calls until the turn completes."
            fix = 'Use a model whose calls ADK runs at once: Agent(model="gemini-3.8-live").'
        elif late and not tool["seen"]:
            why = "ADK never saw it."
            fix = "Look for a slow callback, plugin or session service, or a sub-agent on 2.5."
        elif running or not late:
            why = "The call ended before its result could be sent."
            why = f"The tool was only slow. {why}" if running and waited_s >= 1 else why
            fix = "Wait for the reply before stopping, or bound the tool with asyncio.timeout(5)."
        else:
            why = f"ADK saw it, but sent no result (its status is: {status})."
            fix = 'Return a dict, such as {"status": "done"}, and let it end before any transfer.'
        message = f"{tool['name']}, called at {t_s:.1f} s, got no response in {waited_s:.1f} s."
        hung_up = not late and (tool["seen"] or not holds or waited_s < 1)
        yield Finding("note" if hung_up else "error", t_s, f"{message} {why}", fix)


def tool_raised(analysis: Analysis) -> Found:
    tools = analysis.tools
    for record in analysis.trace.of("tool"):
        if record.data["phase"] == "error":
            unsent = tools.answered_s[tools.id == record.data.get("id")].isna().any()
            went = "" if unsent else " ADK made that a reply to the model, and the call went on."
            yield Finding(
                "error",
                record.t_s,
                f"{record.data['name']} raised at {record.t_s:.1f} s.{went}\n"
                + record.data.get("traceback", "").strip(),
                'Mend the tool, or catch the error and return {"error": "what to tell the user"}.',
            )


def tool_cancel_ignored(analysis: Analysis) -> Found:
    tools = analysis.tools
    for tool in tools[tools.ended_s > tools.cancelled_s].to_dict("records"):
        sent = "" if isnan(tool["answered_s"]) else " and sent its result"
        yield Finding(
            "warning",
            tool["cancelled_s"],
            f"The server cancelled {tool['name']} at {tool['cancelled_s']:.1f} s, but ADK ran it "
            f"for {tool['ended_s'] - tool['cancelled_s']:.1f} s more{sent}.",
            "ADK ignores toolCallCancellation. Make the tool safe to run twice, or have the agent "
            "confirm with the user before it calls one with side effects.",
        )


def tool_repeated(analysis: Analysis) -> Found:
    if "words" in analysis.trace.manifest["omitted"]:  # all arguments then look alike
        return
    tools = _called(analysis)
    inputs = np.sort([*analysis.turns.t_s, *(start_s for start_s, _ in analysis.user_speech)])
    previous: dict[str, float] = {}
    for tool in tools[tools.cancelled_s.isna()].to_dict("records"):
        key = json.dumps([tool["turn"], tool["name"], tool["args"]], sort_keys=True)
        t_s = tool["t_s"]
        first_s = previous.get(key, t_s)
        previous[key] = t_s
        # Twins in one frame, like two dice, are meant.
        if first_s < t_s and inputs.searchsorted(first_s) == inputs.searchsorted(t_s):
            yield Finding(
                "warning",
                t_s,
                f"{tool['name']} was called with the same arguments at {first_s:.1f} s and "
                f"{t_s:.1f} s, with no user input between.",
                "Make it safe to run twice, and say in its result that it is done: "
                'return {"status": "done; do not call again"}.',
            )


def tool_blocked_audio(analysis: Analysis) -> Found:
    for stall in analysis.trace.of("stall"):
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


def _history_sent(analysis: Analysis, since_s: float) -> str:
    for record in analysis.trace.of("sent"):
        content = record.data["frame"].get("clientContent", {})
        if record.t_s >= since_s and (turns := content.get("turns")):
            return (
                f" It was sent {len(turns)} turn(s) of history, the last from "
                f"{turns[-1].get('role')}, with turnComplete={bool(content.get('turnComplete'))}."
            )
    return " It was sent no history." if analysis.tapped else ""


def transfer_silent(analysis: Analysis) -> Found:
    trace, replies = analysis.trace, replies_s(analysis)
    asks = np.append(analysis.turns.t_s, np.inf)
    for event in trace.of("event"):
        if not (agent := event.data.get("actions", {}).get("transferToAgent")) or rejection(trace):
            continue
        ready_s = event.t_s + 1  # ADK waits that long before it connects the new agent
        next_s = asks[np.searchsorted(asks, ready_s)]
        silent = replies[np.searchsorted(replies, ready_s)] >= next_s
        if silent and next_s - ready_s >= 5 and overdue(trace, ready_s):
            yield Finding(
                "warning",
                event.t_s,
                f"After the transfer at {event.t_s:.1f} s, {agent} said nothing for "
                f"{min(next_s, trace.duration_s) - event.t_s:.1f} s."
                f"{_history_sent(analysis, event.t_s)}",
                f"Add to the instruction of {agent}: \"When you take over, answer the user's last "
                'request at once."',
            )


RULES = [
    Rule("tool-unanswered", tool_unanswered, wire=True),
    Rule("tool-raised", tool_raised),
    Rule("tool-cancel-ignored", tool_cancel_ignored, wire=True),
    Rule("tool-repeated", tool_repeated),
    Rule("tool-blocked-audio", tool_blocked_audio),
    Rule("transfer-silent", transfer_silent),
]
