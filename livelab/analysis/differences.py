"""How each variant differs from a baseline, in its figures and in its words."""

from collections.abc import Iterable
from difflib import SequenceMatcher
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from livelab.analysis.comparison import Runs, finished
from livelab.analysis.table import labelled, table
from livelab.analysis.tables import grouped
from livelab.errors import InputError

CONFIDENCE = 0.95
RESAMPLES = 10_000
TOOL_SLACK_MS = 50  # for ADK's own work around a tool
# A shorter silence buys response time with cut-offs, so the first two are always shown together.
METRICS = ("response_ms", "cut_off_rate", "stop_ms", "unanswered", "tool_ms", "tokens", "cost_usd")
DIFFERENCE_COLUMNS = {
    **dict.fromkeys(("variant", "metric"), "string"),
    **dict.fromkeys(("baseline", "value", "difference", "low", "high"), "float64"),
    "verdict": "string",
    "sessions": "int64",
    "baseline_sessions": "int64",
}
TRANSCRIPT_COLUMNS = {
    "variant": "string",
    "speaker": "string",
    "t_s": "float64",
    "baseline": "string",
    "text": "string",
}


def differences(analyses: Runs, baseline: str | None = None) -> pd.DataFrame:
    """A row per other variant and metric: how it differs from the baseline, by default the first.

    `variant`, `metric`, `baseline`, `value`, `difference`, the 95% interval `low` to `high`,
    `verdict` (`lower`, `higher`, `same`, `cannot tell yet` or `not measured`), and how many
    `sessions` and `baseline_sessions` had a value. The metric `failed` is the share of failed runs,
    which stay out of the others.
    """
    groups = grouped(analyses)
    reference = groups.pop(_baseline(groups, baseline))
    theirs, rows = _samples(reference), []
    for name, runs in groups.items():
        both = [*reference, *runs]
        deterministic = all(run.trace.manifest["deterministic"] for run in both)
        noise_ms = _tool_noise_ms(both)
        for metric, ours in _samples(runs).items():
            if len(ours) or len(theirs[metric]) or metric in METRICS[:2]:
                noise = noise_ms if metric.endswith("_ms") else 0.0
                row = _difference(theirs[metric], ours, noise if deterministic else None)
                rows.append({"variant": name, "metric": metric} | row)
    return labelled(table(rows, DIFFERENCE_COLUMNS), *(run.trace for run in analyses))


def _tool_noise_ms(runs: Runs) -> float:
    """How far tools may have moved a time. They take real time, even on the virtual clock."""
    taken_ms = [time_ms for run in runs for time_ms in run.turns["tool_ms"].dropna()]
    return max(taken_ms) + TOOL_SLACK_MS if taken_ms else 0.0


def _samples(runs: Runs) -> dict[str, NDArray[np.float64]]:
    figures = pd.DataFrame([run.summary for run in finished(runs)], columns=METRICS, dtype=float)
    failed = np.array([bool(run.trace.error) for run in runs], float)
    return {metric: figures[metric].dropna().to_numpy() for metric in METRICS} | {"failed": failed}


def _difference(
    base: NDArray[np.float64], other: NDArray[np.float64], noise: float | None
) -> dict[str, Any]:
    """`noise` is the most that chance adds to a difference of deterministic runs, else None."""
    row: dict[str, Any] = {"baseline_sessions": len(base), "sessions": len(other)}
    row |= {key: v.mean() for key, v in (("baseline", base), ("value", other)) if len(v)}
    if not (len(base) and len(other)):
        return row | {"verdict": "not measured"}
    row["difference"] = low = high = round(row["value"] - row["baseline"], 9)
    exact = noise is not None and not 0 < abs(row["difference"]) <= noise
    if not exact:
        row["low"], row["high"] = low, high = interval(base, other)
    undecided = "same" if exact else "cannot tell yet"
    return row | {"verdict": "higher" if low > 0 else "lower" if high < 0 else undecided}


def interval(base: NDArray[np.float64], other: NDArray[np.float64]) -> tuple[float, float]:
    """A confidence interval for the difference of two means, or NaN if the samples are too few.

    It holds every shift that a permutation test would accept, so unlike a bootstrap it keeps its
    confidence at any size. Each reshuffle swaps some sessions between the sides, and changes its
    vote at the shift by which those that it swaps differ.
    """
    values = np.concatenate([base, other])
    is_other = np.arange(len(values)) >= len(base)
    shuffled = np.random.default_rng(0).permuted(np.tile(is_other, (RESAMPLES, 1)), axis=1)
    moves = is_other.astype(float) - shuffled
    swapped = np.abs(moves).sum(axis=1) / 2
    shifts = np.sort((moves @ values)[swapped > 0] / swapped[swapped > 0]).round(9)
    # A reshuffle that swaps nothing accepts every shift, and uses up part of each tail.
    tail = int(RESAMPLES * (1 - CONFIDENCE) / 2) - (RESAMPLES - len(shifts))
    return (float(shifts[tail]), float(shifts[-1 - tail])) if tail >= 0 else (np.nan, np.nan)


def transcripts(analyses: Runs, baseline: str | None = None) -> pd.DataFrame:
    """A row per place where a variant's first run says something other than the baseline's.

    `variant`, `speaker`, `t_s`, and the utterances of the `baseline` and of the variant (`text`),
    joined by " / ". A side that has none there is NA.
    """
    groups, rows = grouped(analyses), []
    reference = groups.pop(_baseline(groups, baseline))
    for name, runs in groups.items():
        for speaker in ("user", "agent"):
            theirs, ours = (_utterances(group, speaker) for group in (reference, runs))
            matcher = SequenceMatcher(None, list(theirs), list(ours))
            for change, a, a_stop, b, b_stop in matcher.get_opcodes():
                was, now = theirs.iloc[a:a_stop], ours.iloc[b:b_stop]
                if change != "equal":
                    texts = {"baseline": " / ".join(was) or None, "text": " / ".join(now) or None}
                    t_s = (now if len(now) else was).index[0]
                    rows.append({"variant": name, "speaker": speaker, "t_s": t_s} | texts)
    return labelled(table(rows, TRANSCRIPT_COLUMNS), *(run.trace for run in analyses))


def _utterances(runs: Runs, speaker: str) -> pd.Series[str]:
    said = (finished(runs) or runs)[0].transcript.set_index("t_s")
    return said["text"][said["speaker"] == speaker].dropna()


def _baseline(names: Iterable[str], name: str | None) -> str:
    names = list(names)
    if name is not None and name not in names:
        raise InputError(f"There is no variant {name!r} to be the baseline. Choose from {names}.")
    return names[0] if name is None else name
