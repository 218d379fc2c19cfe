"""Several runs side by side. Every function takes their analyses, in any order."""

from collections import Counter
from collections.abc import Mapping, Sequence
from math import inf
from types import NoneType
from typing import Any

import pandas as pd

from livelab.analysis.table import labelled
from livelab.analysis.tables import Analysis, grouped
from livelab.analysis.tokens import TOKEN_COLUMNS
from livelab.arguments import Number, expect
from livelab.errors import InputError, LabError

Runs = Sequence[Analysis]
type Case = tuple[str | None, str | None]  # a script and a condition
RUN_KEYS = ("variant", "script", "condition", "repeat")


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


def by_case(runs: Runs) -> dict[Case, list[Analysis]]:
    """The runs of each script and condition."""
    cases: dict[Case, list[Analysis]] = {}
    for run in runs:
        manifest = run.trace.manifest
        cases.setdefault((manifest["script"], manifest["condition"]), []).append(run)
    return cases


def run_key(run: Analysis) -> dict[str, Any]:
    """What tells a run from the others."""
    own = run.trace.manifest
    return dict(
        zip(RUN_KEYS, (own["name"], own["script"], own["condition"], own["repeat"]), strict=True)
    )


def keys_in_use(analyses: Runs) -> list[str]:
    """`RUN_KEYS`, less `script` or `condition` if no run has one."""
    return [key for key in RUN_KEYS if any(run_key(run)[key] is not None for run in analyses)]


def sessions(analyses: Runs) -> pd.DataFrame:
    """A row per run: `RUN_KEYS`, `failed` and the figures of `Analysis.summary`."""
    rows = [
        run_key(run) | {"failed": bool(run.trace.error)} | run.summary
        for runs in grouped(analyses).values()
        for run in runs
    ]
    frame = pd.DataFrame(rows).astype({"script": "string", "condition": "string"})
    return _labelled(frame, analyses)


def worst(analyses: Runs, by: str) -> pd.DataFrame:
    """`sessions` with the failed runs first, and then from the highest `by` down."""
    check_figures(analyses, by)
    return sessions(analyses).sort_values(["failed", by], ascending=False, kind="stable")


def best(analyses: Runs, by: str, at_most: Mapping[str, float]) -> str:
    """The name of the variant with the lowest `by`, of those in limits that missed nothing."""
    check_figures(analyses, by, *at_most)
    for name, limit in at_most.items():
        expect(name, limit, Number, "a number, its highest acceptable value")
    frame = table(analyses)
    figures = frame[list(dict.fromkeys(["failed", *at_most, by]))].astype(float)
    figures["expectation-failed"] = [
        sum(finding.code == "expectation-failed" for run in runs for finding in run.found)
        for runs in grouped(analyses).values()
    ]
    limits = pd.Series({by: inf, **at_most, "failed": 0, "expectation-failed": 0})
    # How far each is over a limit, as a share of its spread. One not measured is furthest of all.
    excess = (figures - limits).clip(lower=0)
    excess = (excess / excess.max().replace(0, 1)).fillna(inf)
    order = pd.DataFrame(
        {"failed": figures["failed"] > 0, "excess": excess.sum(axis=1), "by": figures[by]}
    )
    name = order.sort_values(["failed", "excess", "by"], kind="stable").index[0]
    if misses := [
        f"{figure} was not measured"
        if pd.isna(value)
        else f"{figure} is {value:g}, over {limits[figure]:g}"
        for figure, value in figures.loc[name].items()
        if not value <= limits[figure]
    ]:
        raise LabError(
            f"No variant is within the limits. The nearest is {name!r}: {'; '.join(misses)}. "
            "Try other variants, or loosen a limit."
        )
    return str(name)


def check_figures(analyses: Runs, *names: str) -> None:
    """Raises unless these are all figures of a run."""
    for name in names:
        if name not in (known := list(analyses[0].summary)):
            raise InputError(f"There is no figure {name!r}. Choose from {known}.")


def table(analyses: Runs) -> pd.DataFrame:
    """A row per variant, indexed by its name.

    The fields that differ, `runs`, `failed`, the mean over its runs of each figure of
    `Analysis.summary`, and `findings` (the codes of errors and warnings). Failed runs stay out of
    the means unless there are no others.
    """
    fields, rows = differing_fields(analyses), {}
    for name, runs in grouped(analyses).items():
        figures = pd.DataFrame([run.summary for run in finished(runs) or runs]).mean()
        codes = dict.fromkeys(f.code for run in runs for f in run.found if f.severity != "note")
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
    """One of the runs' tables, end to end, after the keys in use and any `row` number."""
    keys = keys_in_use(analyses)
    parts = {
        tuple(run_key(run)[key] for key in keys): getattr(run, name)
        for runs in grouped(analyses).values()
        for run in runs
    }
    frame = pd.concat(parts, names=[*keys, row or "row"]).reset_index()
    return _labelled(frame if row else frame.drop(columns="row"), analyses)


def tokens(analyses: Runs) -> pd.DataFrame:
    """A row per turn of each run: the keys in use, `turn`, `t_s` and the token columns."""
    columns = [*keys_in_use(analyses), "turn", "t_s", *TOKEN_COLUMNS]
    return stacked(analyses, "turns", "turn")[columns]


def finished(runs: Runs) -> list[Analysis]:
    """The runs that did not fail."""
    return [run for run in runs if not run.trace.error]


def _tidy(value: float) -> float:
    return int(value) if value.is_integer() else round(value, 6)


def _labelled(frame: pd.DataFrame, analyses: Runs) -> pd.DataFrame:
    return labelled(frame, *(run.trace for run in analyses))
