"""Several runs side by side. Every function takes their analyses, in any order."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from difflib import SequenceMatcher
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from livelab.analysis import Analysis
from livelab.analysis import grouped as grouped
from livelab.analysis.table import labelled
from livelab.analysis.table import table as typed_table
from livelab.analysis.tokens import TOKEN_COLUMNS
from livelab.errors import InputError

Runs = Sequence[Analysis]

CONFIDENCE = 0.95
RESAMPLES = 10_000
# A shorter silence buys response time with cut-offs, so the first two are always shown together.
METRICS = ("response_ms", "cut_off_rate", "stop_ms", "unanswered", "tool_ms", "tokens", "cost_usd")
PACKETS = {
    "mic_packets": ("mic", "sent"),
    "camera_frames": ("camera", "sent"),
    "speaker_packets": ("speaker", "received"),
}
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


def differing_fields(analyses: Runs) -> dict[str, dict[str, Any]]:
    """For each variant, the settings that not all share: None where it leaves one unset.

    A field goes by its own name, or by its dotted path where two have the same name.
    """
    settings = {}
    for name, runs in grouped(analyses).items():
        manifest = runs[0].trace.manifest
        settings[name] = _leaves(manifest["config"] | manifest["overrides"])
        settings[name]["model"] = manifest["model"]
    paths = [
        path
        for path in dict.fromkeys(path for leaves in settings.values() for path in leaves)
        if len({repr(leaves.get(path)) for leaves in settings.values()}) > 1
    ]
    uses = Counter(path.rpartition(".")[2] for path in paths)
    names = {path: short if uses[short := path.rpartition(".")[2]] == 1 else path for path in paths}
    return {name: {names[p]: leaves.get(p) for p in paths} for name, leaves in settings.items()}


def _leaves(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    leaves: dict[str, Any] = {}
    for name, value in settings.items():
        if isinstance(value, dict) and value:
            leaves |= _leaves(value, f"{prefix}{name}.")
        else:  # some features are turned on by an empty config, and off by None
            leaves[prefix + name] = "on" if value == {} else "off" if value is None else value
    return leaves


def summary(analysis: Analysis) -> dict[str, float]:
    """One run in figures, NaN where it has nothing to measure. Times are medians over its turns."""
    turns = analysis.turns
    asked = turns[turns["prompt"].isna()]
    sound = asked[~asked["stalled"]]
    cut_off = sound["cut_off"][sound["spoken"]].dropna().astype(float)
    heard = analysis.has_media or not asked["spoken"].any()
    counts = analysis.counters.set_index(["stream", "hop"])["count"].astype(float).to_dict()
    return {
        "turns": len(asked),
        "response_ms": sound["response_ms"].dropna().median(),
        "cut_off_rate": cut_off.mean(),
        "cut_offs": cut_off.sum() if heard else np.nan,
        "interruptions": asked["interrupted"].sum(),
        "stop_ms": sound["stop_ms"].dropna().median(),
        "unanswered": len(analysis.unanswered) if heard else np.nan,
        "tool_ms": sound["tool_ms"].dropna().median(),
        "stalled_turns": asked["stalled"].sum(),
        **{name: counts[key] for name, key in PACKETS.items()},
        "tokens": turns["total_tokens"].astype(float).sum(min_count=1),
        "cost_usd": turns["cost_usd"].sum(min_count=1),
    }


def sessions(analyses: Runs) -> pd.DataFrame:
    """A row per run: `variant`, `repeat`, `failed` and the figures of `summary`."""
    rows = [
        {"variant": name, "repeat": run.trace.manifest["repeat"], "failed": bool(run.trace.error)}
        | summary(run)
        for name, runs in grouped(analyses).items()
        for run in runs
    ]
    return _labelled(pd.DataFrame(rows), analyses)


def table(analyses: Runs) -> pd.DataFrame:
    """A row per variant, indexed by its name.

    The fields that differ, `runs`, `failed`, the mean over its runs of each figure of `summary`,
    and `findings` (the codes of errors and warnings). Failed runs stay out of the means unless
    there are no others.
    """
    fields, rows = differing_fields(analyses), {}
    for name, runs in grouped(analyses).items():
        figures = pd.DataFrame([summary(run) for run in _finished(runs) or runs]).mean()
        found = (run.findings for run in runs)
        codes = dict.fromkeys(code for f in found for code in f["code"][f["severity"] != "note"])
        rows[name] = {
            **fields[name],
            "runs": len(runs),
            "failed": len(runs) - len(_finished(runs)),
            **{str(figure): _tidy(value) for figure, value in figures.items()},
            "findings": ", ".join(codes),
        }
    frame = pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="variant"))
    return _labelled(frame, analyses)


def counters(analyses: Runs) -> pd.DataFrame:
    """The count at each stream and hop, with a column per variant: the mean over its runs."""
    columns = {}
    for name, runs in grouped(analyses).items():
        counts = [
            run.counters.set_index(["stream", "hop"])["count"] for run in _finished(runs) or runs
        ]
        columns[name] = pd.concat(counts, axis=1).astype(float).mean(axis=1).convert_dtypes()
    return _labelled(pd.DataFrame(columns), analyses)


def tokens(analyses: Runs) -> pd.DataFrame:
    """A row per turn of each run: `variant`, `repeat`, `turn`, `t_s` and the token columns."""
    parts = {
        (name, run.trace.manifest["repeat"]): run.turns[["t_s", *TOKEN_COLUMNS]]
        for name, runs in grouped(analyses).items()
        for run in runs
    }
    return _labelled(pd.concat(parts, names=["variant", "repeat", "turn"]).reset_index(), analyses)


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
        exact = all(run.trace.manifest["deterministic"] for run in (*reference, *runs))
        for metric, ours in _samples(runs).items():
            if len(ours) or len(theirs[metric]) or metric in METRICS[:2]:
                row = {"variant": name, "metric": metric}
                rows.append(row | _difference(theirs[metric], ours, exact))
    return _labelled(typed_table(rows, DIFFERENCE_COLUMNS), analyses)


def _samples(runs: Runs) -> dict[str, NDArray[np.float64]]:
    figures = pd.DataFrame([summary(run) for run in _finished(runs)], columns=METRICS, dtype=float)
    failed = np.array([bool(run.trace.error) for run in runs], float)
    return {metric: figures[metric].dropna().to_numpy() for metric in METRICS} | {"failed": failed}


def _difference(
    base: NDArray[np.float64], other: NDArray[np.float64], exact: bool
) -> dict[str, Any]:
    row: dict[str, Any] = {"baseline_sessions": len(base), "sessions": len(other)}
    row |= {key: v.mean() for key, v in (("baseline", base), ("value", other)) if len(v)}
    if not (len(base) and len(other)):
        return row | {"verdict": "not measured"}
    row["difference"] = low = high = round(row["value"] - row["baseline"], 9)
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
    return _labelled(typed_table(rows, TRANSCRIPT_COLUMNS), analyses)


def _utterances(runs: Runs, speaker: str) -> "pd.Series[str]":
    said = (_finished(runs) or runs)[0].transcript.set_index("t_s")
    return said["text"][said["speaker"] == speaker].dropna()


def _baseline(names: Iterable[str], name: str | None) -> str:
    names = list(names)
    if name is not None and name not in names:
        raise InputError(f"There is no variant {name!r} to be the baseline. Choose from {names}.")
    return names[0] if name is None else name


def _finished(runs: Runs) -> list[Analysis]:
    return [run for run in runs if not run.trace.error]


def _tidy(value: float) -> float:
    return int(value) if value.is_integer() else round(value, 6)


def _labelled(frame: pd.DataFrame, analyses: Runs) -> pd.DataFrame:
    return labelled(frame, analyses[0].trace.simulated)
