"""Named faults, found from the call's records alone.

Small rules find the faults that the records show outright, such as a refused setup. Each symptom
that a caller would complain of then either joins the finding that explains it, or gets its own
from `causes`.
"""

from collections import Counter, defaultdict
from math import inf

from livelab.analysis.conversation import Conversation
from livelab.analysis.findings import (
    camera,
    connection,
    expectations,
    microphone,
    setup,
    sound,
    tools,
    turns,
)
from livelab.analysis.findings.causes import complaint, diagnose
from livelab.analysis.findings.rule import Finding, Found, NotRecorded
from livelab.analysis.symptoms import Symptom, symptoms
from livelab.analysis.tracks import covered_s

__all__ = ["FINDING_COLUMNS", "SEVERITIES", "Finding", "findings"]

AREAS = (setup, connection, camera, microphone, turns, sound, tools, expectations)
RULES = [rule for area in AREAS for rule in area.RULES]
SEVERITIES = ["error", "warning", "note"]
MOST_PER_CODE = 20
FINDING_COLUMNS = {
    "code": "str",
    "severity": "str",
    "t_s": "float64",
    "message": "str",
    "fix": "str",
}
_HOW_TO_RECORD = {
    "wire": "Give each agent a model name or a plain Gemini(model=...), with no client=.",
    "media": "Check a recording that has its audio and frames.",
    "words": "Check a recording that has its words.",
}


def findings(call: Conversation) -> list[Finding]:
    """Every fault found so far, the gravest first and then by time."""
    found: list[Finding] = []
    skipped: dict[str, dict[str, None]] = defaultdict(dict)  # the codes, by what they lack
    for rule in RULES:
        try:
            for finding in rule.find(call):
                found.append(finding._replace(code=finding.code or rule.code))
        except NotRecorded as lacking:
            skipped[str(lacking)][rule.code] = None
    for symptom in symptoms(call):
        if symptom.kind == "repeat" and not call.has_words:
            skipped["words"]["reply-repeated"] = None
        elif finding := diagnose(call, symptom):
            _add(found, finding, symptom)
    if not call.has_media and len(call.microphone.pieces):
        skipped["media"] |= dict.fromkeys(("dead-air", "unanswered-speech"))
    if not call.tapped:
        skipped["wire"] |= dict.fromkeys(("server-silent", "reply-lost"))
    for lacks, codes in skipped.items():
        message = f"The recording lacks the {lacks}, so these were not checked: {', '.join(codes)}."
        fix = f'{_HOW_TO_RECORD[lacks]} Or accept that: assert_healthy(ignore="not-checked").'
        found.append(Finding("warning", 0.0, message, fix, "not-checked"))
    if damage := call.trace.damage:
        fix = "Open a whole copy, or record the call again. What is gone could not be checked."
        found.append(Finding("error", 0.0, " ".join(damage), fix, "recording-damaged"))
    found.sort(key=lambda finding: (SEVERITIES.index(finding.severity), finding.t_s))
    return [_with_agent(call, finding) for finding in _limited(found)]


def _add(found: list[Finding], diagnosed: Finding, symptom: Symptom) -> None:
    """Add a symptom's finding so that one event has one finding, which names the cause first."""
    for at, other in enumerate(found):
        if other.severity == "note" and other.t_s == diagnosed.t_s and other.code == "call-failed":
            found[at] = diagnosed  # the close was not harmless after all
            return
        if (other.code, other.t_s) == (diagnosed.code, diagnosed.t_s):
            return
        inside = [(max(a, symptom.start_s), min(b, symptom.end_s)) for a, b in other.explains]
        inside = [(a, b) for a, b in inside if a <= b]
        mostly = inside and covered_s(inside) >= (symptom.end_s - symptom.start_s) / 2
        if mostly or any(a <= diagnosed.t_s <= b == inf for a, b in other.explains):
            message = other.message
            if "the caller heard nothing" not in message:
                message += f" {complaint(symptom)}"
            severity = "warning" if other.severity == "note" else other.severity
            found[at] = other._replace(severity=severity, message=message)
            return
    found.append(diagnosed)


def _with_agent(call: Conversation, finding: Finding) -> Finding:
    """Names the sub-agent or the node that held the connection, unless the finding names one."""
    connects, connection = call.of("connect"), call.connection_at(finding.t_s)
    if not (finding.t_s and connection and finding.t_s <= (connection.closed_s or inf)):
        return finding
    agent = connects[call.model_connections.index(connection)].agent
    if agent == call.trace.manifest["agent"] or repr(agent) in finding.message:
        return finding
    first, newline, rest = finding.message.partition("\n")
    return finding._replace(message=f"{first} {agent!r} was on the line.{newline}{rest}")


def _limited(found: list[Finding]) -> Found:
    """The first findings of each code. The last of them says how many more there were."""
    totals, seen = Counter(finding.code for finding in found), Counter[str]()
    for finding in found:
        seen[finding.code] += 1
        if seen[finding.code] == MOST_PER_CODE < totals[finding.code]:
            more = totals[finding.code] - MOST_PER_CODE
            yield finding._replace(message=f"{finding.message} {more} more follow.")
        elif seen[finding.code] <= MOST_PER_CODE:
            yield finding
