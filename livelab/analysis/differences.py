"""How each variant differs from a baseline, in its figures and in its words."""

from collections.abc import Iterable, Iterator
from difflib import SequenceMatcher
from typing import Any

import numpy as np
import pandas as pd

from livelab.analysis.comparison import Runs, by_case, finished, keys_in_use, run_key, sessions
from livelab.analysis.intervals import interval, mean_interval
from livelab.analysis.table import labelled, table
from livelab.analysis.tables import grouped
from livelab.errors import InputError

TOOL_SLACK_MS = 50  # for ADK's own work around a tool
# A shorter silence buys response time with cut-offs, so the first two are always shown together.
METRICS = (
    *("response_ms", "cut_off_rate", "stop_ms", "unanswered", "false_interruptions", "wer"),
    *("tool_ms", "tokens", "cost_usd"),
)
# These are zero for most callers, so a small sample can miss those for whom they are not.
RARE_EVENTS = ("cut_off_rate", "unanswered", "false_interruptions", "failed")
DIFFERENCE_COLUMNS = {
    **dict.fromkeys(("variant", "metric"), "string"),
    **dict.fromkeys(("baseline", "value", "difference", "low", "high"), "float64"),
    "verdict": "string",
    "scripts": "Int64",
    "sessions": "int64",
    "baseline_sessions": "int64",
}
TRANSCRIPT_COLUMNS = {
    "speaker": "string",
    "t_s": "float64",
    "baseline": "string",
    "text": "string",
}


def differences(analyses: Runs, baseline: str | None = None) -> pd.DataFrame:
    """A row per other variant and metric: how it differs from the baseline, by default the first.

    `variant`, `metric`, `baseline`, `value`, `difference`, the 95% interval `low` to `high`,
    `verdict` (`lower`, `higher`, `same`, `cannot tell yet` or `not measured`), and how many
    `scripts`, `sessions` and `baseline_sessions` had a value. The metric `failed` is the share of
    failed runs, which stay out of the others.
    """
    groups, rows = grouped(analyses), []
    reference = groups.pop(_baseline(groups, baseline))
    theirs = figures(reference)
    for name, runs in groups.items():
        ours, both = figures(runs), [*reference, *runs]
        exact = all(run.trace.manifest["deterministic"] for run in both)
        # Named scripts are a sample of callers, unless the two sides have none in common.
        scripts = {*ours.index.unique("script")} & {*theirs.index.unique("script")} - {""}
        noise_ms = _tool_noise_ms(both) if exact and not scripts else 0.0
        for metric in ours:
            base, other = theirs[metric].dropna(), ours[metric].dropna()
            if len(base) or len(other) or metric in METRICS[:2]:
                if scripts or len(by_case(runs)) > 1:  # only cases with a value on both sides
                    base, other = _shared(base, other), _shared(other, base)
                row: dict[str, Any] = {"baseline_sessions": len(base), "sessions": len(other)}
                if not (len(base) and len(other)):
                    row |= {
                        "baseline": base.mean(),
                        "value": other.mean(),
                        "verdict": "not measured",
                    }
                elif scripts:
                    row |= _over_scripts(base, other, exact)
                else:
                    noise = noise_ms if str(metric).endswith("_ms") else 0.0
                    row |= _over_repeats(base, other, noise if exact else None)
                rows.append({"variant": name, "metric": metric} | row)
    return labelled(table(rows, DIFFERENCE_COLUMNS), *(run.trace for run in analyses))


def figures(runs: Runs) -> pd.DataFrame:
    """The metrics of one variant's runs, by script, condition and repeat."""
    frame = pd.DataFrame(sessions(runs)).fillna({"script": "", "condition": ""})
    frame = frame.set_index(["script", "condition", "repeat"])[[*METRICS, "failed"]].astype(float)
    frame.loc[frame["failed"] > 0, list(METRICS)] = np.nan
    return frame


def by_script(values: pd.Series[float]) -> pd.Series[float]:
    """A metric's mean for each script, in which each condition counts the same."""
    return values.groupby(level=["script", "condition"]).mean().groupby(level="script").mean()


def _shared(values: pd.Series[float], others: pd.Series[float]) -> pd.Series[float]:
    cases = {key[:2] for key in others.index}
    return values.loc[[key[:2] in cases for key in values.index]]


def _tool_noise_ms(runs: Runs) -> float:
    """How far tools may have moved a time. They take real time, even on the virtual clock."""
    taken_ms = [turn.tool_ms for run in runs for turn in run.user_turns if turn.tool_ms is not None]
    return max(taken_ms) + TOOL_SLACK_MS if taken_ms else 0.0


def _over_scripts(base: pd.Series[float], other: pd.Series[float], exact: bool) -> dict[str, Any]:
    before, after = by_script(base), by_script(other)
    changes = (after - before).round(9)
    low, high = mean_interval(changes, (-1, 1) if base.name in RARE_EVENTS else None)
    same = exact and not changes.any() and not np.isnan(low)
    return _row(before.mean(), after.mean(), low, high, same) | {"scripts": len(changes)}


def _over_repeats(
    base: pd.Series[float], other: pd.Series[float], noise: float | None
) -> dict[str, Any]:
    """`noise` is the most that chance adds to a difference of deterministic runs, else None."""
    before, after = (np.array(s.groupby(level="repeat").mean(), np.float64) for s in (base, other))
    change = round(after.mean() - before.mean(), 9)
    if noise is None or 0 < abs(change) <= noise:
        return _row(before.mean(), after.mean(), *interval(before, after), same=False)
    return _row(before.mean(), after.mean(), change, change, same=True) | {
        "low": None,
        "high": None,
    }


def _row(before: float, after: float, low: float, high: float, same: bool) -> dict[str, Any]:
    undecided = "same" if same else "cannot tell yet"
    verdict = "higher" if low > 0 else "lower" if high < 0 else undecided
    row = {"baseline": before, "value": after, "difference": round(after - before, 9)}
    return row | {"low": low, "high": high, "verdict": verdict}


def transcripts(analyses: Runs, baseline: str | None = None) -> pd.DataFrame:
    """A row per place where a variant's first run says something other than the baseline's.

    `variant`, any `script` and `condition`, `speaker`, `t_s`, and the utterances of the `baseline`
    and of the variant (`text`), joined by " / ". A side that has none there is NA.
    """
    groups = grouped(analyses)
    rows: list[dict[str, Any]] = []
    reference = by_case(groups.pop(_baseline(groups, baseline)))
    for cases in map(by_case, groups.values()):
        for case, runs in cases.items():
            alone = next(iter(reference.values())) if len(cases) == len(reference) == 1 else None
            if base := reference.get(case, alone):
                rows += (run_key(runs[0]) | change for change in _changed_words(base, runs))
    keys = dict.fromkeys(keys_in_use(analyses)[:-1], "string")
    return labelled(table(rows, keys | TRANSCRIPT_COLUMNS), *(run.trace for run in analyses))


def _changed_words(base: Runs, runs: Runs) -> Iterator[dict[str, Any]]:
    for speaker in ("user", "agent"):
        theirs, ours = _utterances(base, speaker), _utterances(runs, speaker)
        matcher = SequenceMatcher(None, list(theirs), list(ours))
        for change, a, a_stop, b, b_stop in matcher.get_opcodes():
            was, now = theirs.iloc[a:a_stop], ours.iloc[b:b_stop]
            if change != "equal":
                texts = {"baseline": " / ".join(was) or None, "text": " / ".join(now) or None}
                yield {"speaker": speaker, "t_s": (now if len(now) else was).index[0]} | texts


def _utterances(runs: Runs, speaker: str) -> pd.Series[str]:
    said = (finished(runs) or runs)[0].transcript.set_index("t_s")
    return said["text"][said["speaker"] == speaker].dropna()


def _baseline(names: Iterable[str], name: str | None) -> str:
    names = list(names)
    if name is not None and name not in names:
        raise InputError(f"There is no variant {name!r} to be the baseline. Choose from {names}.")
    return names[0] if name is None else name
