"""What a notebook shows: HTML with no script, voice or face, and of bounded size."""

import json
import re
from base64 import b64encode
from collections.abc import Hashable, Iterator, Mapping, Sequence
from importlib.resources import files
from typing import Any, NamedTuple

import jinja2
import numpy as np
import pandas as pd
from markupsafe import Markup

from livelab.analysis import Analysis, comparison, differences, stream
from livelab.analysis.findings import SEVERITIES
from livelab.journal.records import badge_of
from livelab.views import lanes, plots, studies
from livelab.views.figure import Plot
from livelab.views.names import Names
from livelab.views.timing import plot_timing
from livelab.wording import clip, count

MAX_ROWS = 120
MAX_FINDINGS = 30  # of one code
MAX_VARIANTS = 8  # that get a waveform and a transcript
MANY_VARIANTS = 5  # from this many, what they all share is said once
# The columns of a comparison's table, with their headings and formats.
_FIGURES = {
    "runs": ("runs", ",.0f"),
    "failed": ("failed", ",.0f"),
    "turns": ("turns", ""),
    "stalled_turns": ("stalled, not counted", ""),
    "cut_off_rate": ("cut off", ".0%"),  # first, so that a narrow screen never shows only the next
    "response_ms": ("response (ms)", ",.0f"),
    "interruptions": ("interrupted", ""),
    "false_interruptions": ("falsely interrupted", ""),
    "wer": ("word errors", ".0%"),
    "mic_packets": ("mic packets", ",.0f"),
    "camera_frames": ("camera frames", ",.0f"),
    "speaker_packets": ("reply packets", ",.0f"),
    "tokens": ("tokens", ",.0f"),
    "findings": ("findings", ""),
}
_COLUMNS = {
    "turns": "t_s user agent response_ms server_ms tool_wait_ms adk_ms client_ms "
    "cut_off stop_ms interrupted prompt_tokens",
    "tools": "t_s name args status duration_ms response",
    "counters": "stream hop count bytes seconds longest_gap_s missing_bytes",
    "connections": "opened_s closed_s code reason go_away_s resumed",
    "settings": "field asked sent verdict observed",
}


class Table(NamedTuple):
    """A frame as text. `numbers` says which columns align to the right."""

    head: list[str]
    numbers: list[bool]
    rows: list[list[str]]
    total: int
    same: str = ""  # the columns that were left out because every row has the same value


def recording_html(analysis: Analysis) -> str:
    """One call: its findings, waveform, transcript, events and tables."""
    events = pd.DataFrame(stream.rows(analysis.trace), columns=stream.Row._fields)
    events = events[["t_s", "kind", "author", "summary"]]
    return render("recording.html", runs=[analysis], events=events)


def comparison_html(analyses: Sequence[Analysis]) -> str:
    """Variants side by side: findings, figures, waveforms, transcripts and counters."""
    return render("comparison.html", runs=analyses)


def check_html(analysis: Analysis) -> str:
    """What became of each setting, under the findings."""
    return render("check.html", runs=[analysis])


def render(template: str, **values: Any) -> str:
    """Fills a template. A lone surrogate, which JSON allows and UTF-8 does not, becomes `?`."""
    return "".join(pieces(template, **values)).encode(errors="replace").decode()


def pieces(template: str, runs: Sequence[Analysis], **values: Any) -> Iterator[str]:
    """Fills a template bit by bit, so that a large page need never be held whole."""
    return templates.get_template(template).generate(values, runs=runs, names=Names(runs))


def cell(value: Any, form: str = "") -> str:
    """A value as a table shows it."""
    if isinstance(value, dict | list):
        value = json.dumps(value, ensure_ascii=False, default=str)
    elif pd.isna(value):
        return "–"
    elif isinstance(value, int | float) and not isinstance(value, bool):
        if not form and abs(value) < 1000:  # four digits, and no exponent for a tiny cost
            return np.format_float_positional(value, 4, fractional=False, trim="-")
        return format(value, form or ",.0f")
    return clip(value, 400)


def table(frame: pd.DataFrame, forms: Mapping[str, str] = {}, limit: int = MAX_ROWS) -> Table:
    """The first rows of a frame."""
    head = [str(name) for name in frame.columns]
    numbers = [dtype.kind in "iuf" for dtype in frame.dtypes]
    row_forms = [forms.get(n, ",.2f" if n.endswith(("_s", "seconds")) else "") for n in head]
    rows = frame.head(limit).to_dict("split")["data"]
    return Table(
        head, numbers, [list(map(cell, row, row_forms, strict=True)) for row in rows], len(frame)
    )


def own_table(analysis: Analysis, name: str) -> Table:
    """The main columns of one of a recording's tables."""
    frame = getattr(analysis, name)
    if name == "settings":
        frame = frame.assign(field=frame["field"].mask(frame["added"], frame["field"] + " (added)"))
    return table(frame[_COLUMNS[name].split()], {"code": "d"})


def summary_table(analyses: Sequence[Analysis], names: Names) -> Table:
    """A row per variant, less the columns that say nothing."""
    frame, fields = comparison.table(analyses), comparison.differing_fields(analyses)
    columns: dict[Hashable, Any] = {"variant": pd.Series(names.variants)}
    said = pd.DataFrame(list(fields.values()), frame.index, dtype=object)
    said = said.map(lambda value: "unset" if value is None else clip(cell(value), 80))
    for field in said.columns:
        if all(re.search(rf"\b{re.escape(field.rpartition('.')[2])}=", name) for name in fields):
            del said[field]  # the names say it
    if len(said.columns) > 2:  # a column for each would push the figures out of sight
        lines = [
            ", ".join(f"{k}={clip(own[k], 80)}" for k in said.columns if own[k] is not None)
            for own in fields.values()
        ]
        said = pd.DataFrame({"settings": lines}, frame.index)
    columns |= dict(said.items())
    zeros = ("failed", "stalled_turns", "false_interruptions", "mic_packets", "camera_frames")
    dull = dict.fromkeys(zeros, 0) | {"runs": 1, "findings": ""}
    for name, (heading, _) in _FIGURES.items():
        unmeasured = name in ("false_interruptions", "wer") and frame[name].isna().all()
        if not (unmeasured or (frame[name] == dull.get(name)).all()):
            columns[heading] = frame[name]
    keep = ["cut off", "response (ms)", "failed"]  # these are never to be missed
    return _differing(pd.DataFrame(columns), dict(_FIGURES.values()), keep)


def counters_table(analyses: Sequence[Analysis], names: Names) -> Table:
    """A row per variant, with a column for each stream and hop that anything passed."""
    frame = pd.DataFrame(comparison.counters(analyses)).rename(columns=names.variants)
    frame = frame[frame.any(axis=1)].T
    frame.columns = [" ".join(place) for place in frame.columns]
    return _differing(frame.reset_index(names="variant"))


def _differing(
    frame: pd.DataFrame, forms: Mapping[str, str] = {}, keep: Sequence[str] = ()
) -> Table:
    """A table of variants. With many, a column that is the same for all becomes a phrase."""
    same = [name for name in frame if name not in keep and frame[name].nunique(dropna=False) == 1]
    same = same if len(frame) >= MANY_VARIANTS else []
    phrases = (f"{n} {cell(frame[n].iloc[0], forms.get(n, ''))}" for n in map(str, same))
    return table(frame.drop(columns=same), forms)._replace(same="; ".join(phrases))


def differences_table(analyses: Sequence[Analysis], names: Names) -> Table:
    """How each variant differs from the first, with intervals where there are any."""
    frame = differences.differences(analyses).drop(columns=["sessions", "baseline_sessions"])
    pair = frame["metric"].isin(["response_ms", "cut_off_rate"])
    frame = frame[pair | (frame["verdict"] != "same")].replace({"variant": names.variants})
    # A response time is never the last row shown, which would part it from its cut-off rate.
    parted = len(frame) > MAX_ROWS and frame["metric"].iloc[MAX_ROWS - 1] == "response_ms"
    limit = MAX_ROWS + 1 if parted else MAX_ROWS
    return table(frame.dropna(axis=1, how="all"), limit=limit)


def words_table(analyses: Sequence[Analysis], names: Names) -> Table:
    """Where each variant's words differ from the first's."""
    return table(differences.transcripts(analyses).replace({"variant": names.variants}), limit=40)


def findings(analyses: Sequence[Analysis]) -> list[list[dict[str, Any]]]:
    """Findings in groups of one code, the gravest first. `run` is an index into `analyses`."""
    groups: dict[tuple[int, str], list[dict[str, Any]]] = {}
    for number, analysis in enumerate(analyses):
        for row in analysis.findings.to_dict("records"):
            key = SEVERITIES.index(row["severity"]), row["code"]
            groups.setdefault(key, []).append({"run": number} | {str(k): v for k, v in row.items()})
    return [groups[key] for key in sorted(groups)]


def picture(plot: Plot) -> str:
    """A plot as a data URL, sharp on a dense screen."""
    return f"data:image/png;base64,{b64encode(plot.png(dpi=150)).decode()}"


def asset(name: str) -> Markup:
    """One of our own style sheets or scripts."""
    return Markup((files("livelab.views") / "assets" / name).read_text("utf-8"))


templates = jinja2.Environment(
    loader=jinja2.PackageLoader("livelab.views", "assets"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
templates.filters.update(clip=clip, count=count, picture=picture, score=lanes.score)
templates.globals.update(
    asset=asset,
    badge=lambda runs: badge_of(*(run.trace for run in runs)),
    differences_table=differences_table,
    findings=findings,
    own_table=own_table,
    summary_table=summary_table,
    table=table,
    counters_table=counters_table,
    words_table=words_table,
    first_runs=lanes.first_runs,
    outcomes=lanes.outcomes,
    plot_timing=plot_timing,
    plots=plots,
    studies=studies,
    cases=comparison.by_case,
    MANY_VARIANTS=MANY_VARIANTS,
    MAX_FINDINGS=MAX_FINDINGS,
    MAX_ROWS=MAX_ROWS,
    MAX_VARIANTS=MAX_VARIANTS,
)
