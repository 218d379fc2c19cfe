"""Named faults, each found by a small rule that reads only the call's records."""

from itertools import islice

import pandas as pd

from livelab.analysis import Analysis
from livelab.analysis.findings import camera, connection, microphone, setup, sound, tools, turns
from livelab.analysis.findings.rule import Finding

AREAS = (setup, connection, camera, microphone, turns, sound, tools)
RULES = [rule for area in AREAS for rule in area.RULES]
SEVERITIES = ["error", "warning", "note"]
MOST_PER_RULE = 20


def findings(analysis: Analysis) -> pd.DataFrame:
    """Every fault found so far, the gravest first and then by time."""
    blind = not analysis.tapped
    rows = []
    for rule in RULES:
        if rule.wire and blind:
            continue
        found = rule.find(analysis)
        shown = list(islice(found, MOST_PER_RULE))
        if more := sum(1 for _ in found):
            shown[-1] = shown[-1]._replace(message=f"{shown[-1].message} {more} more follow.")
        rows += [(rule.code, *finding) for finding in shown]
    if blind:
        skipped = ", ".join(dict.fromkeys(rule.code for rule in RULES if rule.wire))
        agents = ", ".join(analysis.trace.manifest["untapped"])
        message = f"The wire of {agents} cannot be seen, so these were not checked: {skipped}."
        fix = "Give the agent a model name or a plain Gemini(model=...), with no client=."
        rows.append(("not-checked", "note", 0.0, message, fix))
    rows.sort(key=lambda row: (SEVERITIES.index(row[1]), row[2]))
    return pd.DataFrame(rows, columns=["code", *Finding._fields]).astype({"t_s": float})
