"""Why a setup was refused, by the client library or the server, and which field to change."""

from typing import NamedTuple

from livelab.journal.records import Trace
from livelab.service import explain


class Rejection(NamedTuple):
    """A refused setup: when, what was said, and its cause. `field` is empty if none is at fault."""

    t_s: float
    evidence: str
    field: str
    meaning: str
    fix: str


def rejection(trace: Trace) -> Rejection | None:
    """Why the call ended before its last setup was accepted, if it did."""
    if not trace.end or trace.end.data["cause"] not in ("closed", "setup-timeout", "error"):
        return None
    opened = max((record.seq for record in trace.of("open")), default=-1)
    since = [record for record in trace.records if record.seq > opened]
    if any("setupComplete" in record.data.get("frame", ()) for record in since):
        return None
    if opened < 0 and trace.of("event"):  # an untapped model that did answer
        return None
    close = next((r for r in since if r.kind == "close" and r.data["by"] == "server"), None)
    if close:
        said = close.data["reason"]
        evidence = f'The server refused the setup with close code {close.data["code"]}: "{said}"'
    else:
        said = trace.end.data["message"]
        evidence = f"The call failed before its setup was accepted: {said}"
    cause = explain(said, trace.manifest["platform"])
    fix = cause.fix
    if not (close or cause.meaning) and trace.end.data["cause"] == "error":
        fix = "Check the network, and the agent's callbacks and toolsets."
    return Rejection((close or trace.end).t_s, evidence, cause.field, cause.meaning, fix)
