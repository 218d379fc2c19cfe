"""Where the time went while the user waited: to the server, tools, ADK or the client."""

from math import inf

import numpy as np

from livelab.analysis.conversation import Conversation
from livelab.analysis.dialogue import Reply
from livelab.analysis.messages import TRANSFER
from livelab.analysis.tracks import Span, covered_s, delivered
from livelab.analysis.turns import Turn
from livelab.journal.records import Packets


def shares(
    call: Conversation, wait: Span, turn: Turn | None, reply: Reply | None
) -> dict[str, float]:
    """The seconds of a wait that `server`, `tools`, `adk` and `client` took, which add up to it.

    Each moment goes to whoever is known to have held the turn then. The rest is the server's, with
    the network and the silence that the server waits for.
    """
    start_s, end_s = wait
    tools = turn.tools if turn else []
    running = [(tool.started_s, tool.ended_s or inf) for tool in tools if tool.started_s]
    adk = [(r.t_s - r.data["seconds"], r.t_s) for r in call.trace.of("stall")]
    client: list[Span] = []
    for tool in tools:
        adk.append((tool.t_s, tool.answered_s or tool.ended_s or tool.cancelled_s or inf))
        if tool.name == TRANSFER:  # ADK waits before it connects the next agent
            opened = (each.opened_s for each in call.model_connections if each.opened_s > tool.t_s)
            adk.append((tool.t_s, next(opened, tool.t_s)))
    if turn and turn.input.spoken:
        queued, sent = call.microphone.pieces["t_s"], call.trace.packets("mic", "sent")["t_s"]
        if (last := int(queued.searchsorted(start_s))) < len(queued):
            client.append((start_s, queued[last]))
            adk += [(queued[last], t_s) for t_s in sent[last : last + 1]]
    elif turn and turn.input.end_s == start_s:
        sent = call.trace.packets("text", "sent")["t_s"]
        adk += [(start_s, t_s) for t_s in sent[sent >= start_s - 1e-6][:1]]
    if reply and reply.offset is not None and reply.pieces.stop > reply.pieces.start:
        received_s, delivered_s, played_s = hops_s(call, reply.pieces.start)
        adk.append((received_s, delivered_s))
        client.append((delivered_s, played_s))
    # A turn that waits for a connection's setup waits for the server.
    setups = [(each.opened_s, each.ready_s or inf) for each in call.model_connections]
    taken, seconds = list[Span](), {}
    for part, spans in (("tools", running), ("server", setups), ("adk", adk), ("client", client)):
        before_s = covered_s(taken)
        taken += [(max(a, start_s), min(b, end_s)) for a, b in spans if a < end_s and b > start_s]
        seconds[part] = float(covered_s(taken) - before_s)
    seconds["server"] += end_s - start_s - sum(seconds.values())
    return seconds


def hops_s(call: Conversation, piece: int) -> tuple[float, float, float]:
    """When a piece of the speaker's track was received, was handed to the client, and played."""
    offset, played_s = call.speaker.pieces["offset"][piece], float(call.speaker.start_s[piece])

    def passed_s(packets: Packets, latest_s: float) -> float:
        at = int(np.searchsorted(packets["offset"], offset, "right"))
        return min(latest_s, float(packets["t_s"][at - 1])) if at else latest_s

    delivered_s = passed_s(delivered(call.trace), played_s)
    return passed_s(call.trace.packets("speaker", "received"), delivered_s), delivered_s, played_s
