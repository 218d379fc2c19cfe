"""Several runs side by side. Every function takes their analyses, in any order."""

from collections import Counter
from collections.abc import Mapping, Sequence
from types import NoneType
from typing import Any

import pandas as pd

from livelab.analysis.table import labelled
from livelab.analysis.tables import Analysis, grouped
from livelab.analysis.tokens import TOKEN_COLUMNS

Runs = Sequence[Analysis]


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
    short = {path: path.rpartition(".")[2] for path in paths}
    uses = Counter(short.values())
    names = {path: short[path] if uses[short[path]] == 1 else path for path in paths}
    return {name: {names[p]: leaves.get(p) for p in paths} for name, leaves in settings.items()}


def _leaves(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    leaves: dict[str, Any] = {}
    for name, value in settings.items():
        if isinstance(value, dict) and value:
            leaves |= _leaves(value, f"{prefix}{name}.")
        else:  # some features are turned on by an empty config, and off by None
            leaves[prefix + name] = "on" if value == {} else "off" if value is None else value
    return leaves


def sessions(analyses: Runs) -> pd.DataFrame:
    """A row per run: `variant`, `repeat`, `failed` and the figures of `Analysis.summary`."""
    rows = [
        {"variant": name, "repeat": run.trace.manifest["repeat"], "failed": bool(run.trace.error)}
        | run.summary
        for name, runs in grouped(analyses).items()
        for run in runs
    ]
    return _labelled(pd.DataFrame(rows), analyses)


def table(analyses: Runs) -> pd.DataFrame:
    """A row per variant, indexed by its name.

    The fields that differ, `runs`, `failed`, the mean over its runs of each figure of
    `Analysis.summary`, and `findings` (the codes of errors and warnings). Failed runs stay out of
    the means unless there are no others.
    """
    fields, rows = differing_fields(analyses), {}
    for name, runs in grouped(analyses).items():
        figures = pd.DataFrame([run.summary for run in finished(runs) or runs]).mean()
        found = (run.findings for run in runs)
        codes = dict.fromkeys(code for f in found for code in f["code"][f["severity"] != "note"])
        rows[name] = {
            **fields[name],
            "runs": len(runs),
            "failed": len(runs) - len(finished(runs)),
            **{str(figure): _tidy(value) for figure, value in figures.items()},
            "findings": ", ".join(codes),
        }
    frame = pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="variant"))
    for field in next(iter(fields.values())):  # else one that is unset makes 8000 read 8000.0
        if all(type(own[field]) in (int, NoneType) for own in fields.values()):
            frame[field] = frame[field].astype("Int64")
    return _labelled(frame, analyses)


def counters(analyses: Runs) -> pd.DataFrame:
    """The count at each stream and hop, with a column per variant: the mean over its runs."""
    columns = {}
    for name, runs in grouped(analyses).items():
        counts = [
            run.counters.set_index(["stream", "hop"])["count"] for run in finished(runs) or runs
        ]
        columns[name] = pd.concat(counts, axis=1).astype(float).mean(axis=1).convert_dtypes()
    return _labelled(pd.DataFrame(columns), analyses)


def stacked(analyses: Runs, name: str, row: str | None = None) -> pd.DataFrame:
    """One of the runs' tables, end to end, after `variant`, `repeat` and any `row` number."""
    parts = {
        (variant, run.trace.manifest["repeat"]): getattr(run, name)
        for variant, runs in grouped(analyses).items()
        for run in runs
    }
    frame = pd.concat(parts, names=["variant", "repeat", row or "row"]).reset_index()
    return _labelled(frame if row else frame.drop(columns="row"), analyses)


def tokens(analyses: Runs) -> pd.DataFrame:
    """A row per turn of each run: `variant`, `repeat`, `turn`, `t_s` and the token columns."""
    return stacked(analyses, "turns", "turn")[["variant", "repeat", "turn", "t_s", *TOKEN_COLUMNS]]


def finished(runs: Runs) -> list[Analysis]:
    """The runs that did not fail."""
    return [run for run in runs if not run.trace.error]


def _tidy(value: float) -> float:
    return int(value) if value.is_integer() else round(value, 6)


def _labelled(frame: pd.DataFrame, analyses: Runs) -> pd.DataFrame:
    return labelled(frame, *(run.trace for run in analyses))
