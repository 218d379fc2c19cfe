"""How runs are worse than a baseline's, in sentences for whoever reviews the change."""

import difflib
import json
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from math import isnan, nan
from typing import Any

import numpy as np
import pandas as pd

from livelab.analysis.comparison import Runs, by_case, finished
from livelab.analysis.findings import Finding
from livelab.analysis.intervals import interval, mean_interval
from livelab.analysis.tables import Analysis, grouped
from livelab.arguments import Number
from livelab.errors import InputError
from livelab.wording import clip, count

MARGINS = {
    **dict.fromkeys(("response_ms", "stop_ms", "tool_ms"), 100.0),
    **dict.fromkeys(("cut_off_rate", "unanswered", "false_interruptions"), 0.0),
    "wer": 0.05,
    **dict.fromkeys(("tokens", "cost_usd"), nan),  # for these, a share of the baseline's value
}
_SHARE = 0.1
_MOST_DIFF_LINES = 40

type _Problems = Iterator[tuple[str, str]]  # each as what kind it is, and its text


def regressions(
    analyses: Runs, baseline: Runs, ignore: Collection[str], margins: Mapping[str, float]
) -> list[str]:
    """Each kind of problem once, with the first run that has it and how many more do."""
    check_terms(baseline, margins)
    grouped([analyses[0], baseline[0]])  # which refuses to compare simulated runs with real ones
    if len(analyses) == len(baseline) == 1:  # one against one needs no names to match
        trace, own = baseline[0].trace, analyses[0].trace.manifest
        manifest = trace.manifest.copy()
        manifest["script"], manifest["condition"] = own["script"], own["condition"]
        baseline = [Analysis(replace(trace, manifest=manifest))]
    now, before = grouped(analyses), grouped(baseline)
    if len(now) == len(before) == 1:
        before = dict(zip(now, before.values(), strict=True))
    if not any(by_case(now[name]).keys() & by_case(before.get(name, [])) for name in now):
        raise InputError(
            "No run has the variant, script and condition of one in the baseline, so there is "
            "nothing to compare. Run the baseline's scripts and variants, or save a new baseline."
        )
    problems: dict[str, list[str]] = defaultdict(list)
    for name in before | now:
        pair = now.get(name, []), before.get(name, [])
        for kind, text in _of_variant(name, *pair, MARGINS | dict(margins)):
            if kind.partition(" ")[0] not in {"lab-behind", *ignore}:  # that one is the machine's
                problems[kind].append(text)
    return [
        first + (f"\n  And likewise in {count(len(rest), 'more case')}." if rest else "")
        for first, *rest in problems.values()
    ]


def check_terms(baseline: Runs, margins: Mapping[str, float]) -> None:
    """Raises on a wrong margin, or on a baseline with so little in it that anything would pass."""
    for name, margin in margins.items():
        if name not in MARGINS or not (isinstance(margin, Number) and margin >= 0):
            raise InputError(f"{name}={margin!r} is no margin. Give 0 or more for {[*MARGINS]}.")
    for run in baseline:
        spoken = len(run.microphone.pieces) > 0
        if run.trace.damage or not run.has_words or (spoken and not run.has_media):
            raise InputError(
                "The baseline is damaged, or was saved without its words or media, so there is "
                "too little to compare with. Save it again, whole."
            )


def _of_variant(name: str, runs: Runs, base: Runs, margins: Mapping[str, float]) -> _Problems:
    exact = all(run.trace.manifest["deterministic"] for run in (*runs, *base))
    ours, theirs = by_case(runs), by_case(base)
    for case in theirs | ours:
        where = f"[{', '.join(filter(None, (name, *case)))}]"
        if case not in ours or case not in theirs:
            why = "in the baseline, and was not run" if case in theirs else "not in the baseline"
            yield f"runs {why}", f"{where} This is {why}."
            continue
        now, before = ours[case], theirs[case]
        problems = [*_setup(now[0], before[0]), *_behaviour(now, before)]
        problems += _findings(now, before, base if not exact else [])
        problems += _metrics(now, before, margins, exact) if exact else []
        yield from ((kind, f"{where} {text}") for kind, text in problems)
    if not exact:  # chance moves each case, so only all of them together can tell
        yield from (
            (kind, f"[{name}] {text}") for kind, text in _metrics(runs, base, margins, exact)
        )


def _setup(run: Analysis, base: Analysis) -> _Problems:
    for before, now in zip(_settings(base), _settings(run), strict=False):
        changes = list(difflib.unified_diff(before, now, n=0))[2:]
        if lines := [f"  {line[0]} {clip(line[1:], 2000)}" for line in changes if line[0] != "@"]:
            lines[_MOST_DIFF_LINES:] = ["  …"] if lines[_MOST_DIFF_LINES:] else []
            text = "\n".join(["The setup changed (- baseline, + now):", *lines])
            yield f"setup {text}", text
            return


def _settings(run: Analysis) -> list[list[str]]:
    """As lines: the first setup, then the RunConfig, then any other agent's setup."""
    setups = [tuple(_lines(each.setup, "")) for each in run.model_connections if each.setup]
    first, *others = dict.fromkeys(setups) or [()]
    return [[*first], [*_lines(run.trace.manifest["config"], "RunConfig")], *map(list, others)]


def _lines(value: Any, path: str) -> Iterator[str]:
    if isinstance(value, dict) and (keys := sorted(value.keys() - {"handle"})):
        for key in keys:
            yield from _lines(value[key], f"{path}.{key}".lstrip("."))
    elif isinstance(value, list) and value:
        for item in value:  # with no index, so that one more tool does not renumber the rest
            yield from _lines(item, path)
    else:
        left = {} if isinstance(value, dict) else value  # a handle is new in every call
        parts: list[Any] = value.split("\n") if isinstance(value, str) else [left]
        yield from (f"{path}: {json.dumps(part, ensure_ascii=False)}" for part in parts)


def _behaviour(runs: Runs, base: Runs) -> _Problems:
    def tools(run: Analysis) -> str:
        # Gemini words its arguments differently each time, and the simulator does not.
        args = [json.dumps(t.args or {}, sort_keys=True, ensure_ascii=False) for t in run.tool_runs]
        args = args if run.trace.simulated else ["…"] * len(args)
        return ", ".join(f"{t.name}({a})" for t, a in zip(run.tool_runs, args, strict=True))

    def agents(run: Analysis) -> str:
        return ", ".join(dict.fromkeys(reply.agent for reply in run.replies if reply.has_output))

    for kind, what, describe in (
        ("tools", "tool calls", tools),
        ("agents", "agents that replied", agents),
    ):
        before = [describe(run) or "none" for run in base]
        for now in [now for run in runs if (now := describe(run) or "none") not in before][:1]:
            text = f"The {what} changed:\n  - {clip(before[0], 500)}\n  + {clip(now, 500)}"
            yield f"{kind} {text}", text


def _findings(runs: Runs, base: Runs, by_chance: Runs) -> _Problems:
    """A finding is new if it comes more often, unless it is a warning that `by_chance` have."""
    allowed = Counter[str]()
    for run in base:
        allowed |= Counter(finding.code for finding in run.found if finding.severity != "note")
    usual = {f.code for run in by_chance for f in run.found if f.severity == "warning"}
    new: dict[str, Finding] = {}
    for run in runs:
        alarms = [finding for finding in run.found if finding.severity != "note"]
        more = Counter(finding.code for finding in alarms) - allowed
        known = {finding.message for other in base for finding in other.found}
        new |= {
            f.code: f for f in sorted(alarms, key=lambda f: f.message not in known) if more[f.code]
        }
    for code, finding in new.items():
        if code not in usual:
            yield code, f"New {finding.severity} {code}: {finding.message}\n  Fix: {finding.fix}"


def _metrics(runs: Runs, base: Runs, margins: Mapping[str, float], exact: bool) -> _Problems:
    ours, theirs = _figures(runs), _figures(base)
    one_case = len(by_case([*runs, *base])) == 1
    for metric in ours.columns.intersection(theirs.columns):
        now, before = ours[metric].dropna(), theirs[metric].dropna()
        if not one_case:
            now, before = now.align(before, join="inner")
        margin = margins[metric.partition(" ")[0]]
        margin = _SHARE * before.mean() if isnan(margin) else margin
        if not round(now.mean() - before.mean(), 9) > margin:
            continue
        text = f"{metric} rose from {before.mean():,.6g} to {now.mean():,.6g}"
        text += f", by more than its margin of {margin:,.6g}."
        if not exact:
            samples = before.to_numpy(), now.to_numpy()
            low, high = interval(*samples) if one_case else mean_interval(now - before, ())
            if low <= 0:
                continue
            few = " The runs are too few to rule out chance: add repeats."
            text += few if np.isnan(low) else f" The 95% interval is {low:+,.4g} to {high:+,.4g}."
        yield metric, text


def _figures(runs: Runs) -> pd.DataFrame:
    """A row per run. Each tool has its own longest time, since a median would hide a slow one."""
    rows = {}
    for run in finished(runs):
        row = {metric: run.summary[metric] for metric in MARGINS if metric != "tool_ms"}
        for tool in sorted(run.tool_runs, key=lambda tool: tool.duration_ms or 0):
            row[f"tool_ms of {tool.name}"] = nan if tool.duration_ms is None else tool.duration_ms
        rows[repr([run.trace.manifest.get(k) for k in ("script", "condition", "repeat")])] = row
    return pd.DataFrame.from_dict(rows, orient="index", dtype=float)
