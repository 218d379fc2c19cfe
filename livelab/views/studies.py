"""The plots that choose between variants. Each has a row per variant, which names its worst run."""

import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.transforms import Bbox

from livelab.analysis import Analysis, comparison, differences, grouped
from livelab.analysis.intervals import FEWEST_VALUES, mean_interval
from livelab.views.figure import INK, RULE, SOFT, Plot, literal, new_plot
from livelab.views.names import Names
from livelab.views.plots import COLORS, new_axes
from livelab.wording import count

_MOST_ROWS, _MOST_COLUMNS = 64, 24
_NAME_WIDTH = 44  # characters
_BAR = "#9cc3dc"
_LIFTS_PT = (6, -6, 19, -19, 32, -32, 45, -45)  # from a point to its label, the best first
_SHARES = ("cut_off_rate", "wer", "failed")


def plot_tradeoff(analyses: Sequence[Analysis]) -> Plot:
    """Each variant's response time against its cut-off rate. Lower left is better.

    A variant whose runs all failed has no point, since a call that dies early looks quick.
    """
    names, table = Names(analyses), comparison.table(analyses)
    dead = table["failed"] == table["runs"]
    known = table[~dead].dropna(subset=["response_ms", "cut_off_rate"])
    bars = {
        name: _intervals(runs) for name, runs in grouped(analyses).items() if name in known.index
    }
    notes = {"failed in every run": dead.sum(), "had no spoken turn": (~dead).sum() - len(known)}
    note = " ".join(f"{count(n, 'variant')} {what}." for what, n in notes.items() if n)
    drawn = any(np.isfinite(bar).any() for bar in bars.values())
    unit = "scripts" if "script" in comparison.keys_in_use(analyses) else "repeats"
    note += (
        f" Bars: 95% intervals over {unit}."
        if drawn
        else f" Intervals need {FEWEST_VALUES} {unit}."
    )
    labels, heading, worst = _rows(analyses, names, "cut_off_rate")
    key_in = 0.5 + _width_in(labels) + _width_in([heading, *worst])
    height_in = max(4.2, 1.3 + len(labels) * _row_in(labels))
    plot = new_plot(analyses, 7 + key_in, height_in, f"{note} {_left_out(len(table))} {names.note}")
    axes = new_axes(plot, left_in=0.9, bottom_in=0.65, right_in=key_in + 0.3)
    points = known[["response_ms", "cut_off_rate"]].to_numpy(float)
    for (x, y), (across, up) in zip(points, bars.values(), strict=True):
        axes.hlines(y, across[0], across[1], _BAR, linewidth=1.2)
        axes.vlines(x, max(up[0], 0), min(up[1], 1), _BAR, linewidth=1.2)
        axes.plot([x], [y], "o", color=COLORS["user"], markersize=7, markeredgecolor="white")
    left_ms, right_ms = axes.get_xlim()
    left_ms, right_ms = left_ms - 50, right_ms + 50
    top = np.nanmax([0.1, *points[:, 1], *(min(up[1], 1) for _, up in bars.values())])
    axes.set(xlabel="Response time (ms)", ylabel="Turns cut off")
    axes.set(xlim=(left_ms, right_ms), ylim=(-0.06 * top, 1.08 * top))
    axes.yaxis.set_major_formatter("{x:.0%}")
    axes.grid(color=RULE, linewidth=0.5)
    numbers = table.index.get_indexer(known.index) + 1
    _number_points(axes, points, numbers)
    for row, label in enumerate(labels):
        y_in = height_in - 0.75 - (row + 0.5) * _row_in(labels)
        _write(plot, 7.0, y_in, str(row + 1), weight="bold")
        _write(plot, 7.35, y_in, label)
        _write(plot, 7.35 + _width_in(labels), y_in, worst[row], SOFT)
    _write(plot, 7.35 + _width_in(labels), height_in - 0.6, heading, weight="bold")
    return plot


def plot_conditions(analyses: Sequence[Analysis], metric: str) -> Plot:
    """A grid of one figure's mean, with a row per variant and a column per condition."""
    comparison.check_figures(analyses, metric)
    names, runs = Names(analyses), comparison.sessions(analyses).fillna({"condition": "clean"})
    runs = runs.assign(value=runs[metric].astype(float).mask(runs["failed"]))
    every = list(runs["condition"].unique())
    labels, heading, worst = _rows(analyses, names, metric)
    rows, columns = list(names.variants)[:_MOST_ROWS], every[:_MOST_COLUMNS]
    cells = runs.groupby(["variant", "condition"])
    means = cells["value"].mean().unstack().reindex(rows, columns=columns).to_numpy(float)
    failed = cells["failed"].sum().unstack().reindex(rows, columns=columns).to_numpy(float)
    heads = [literal(name, 9)["s"].replace(", ", "\n") for name in columns]
    column_in = max(1.0, _width_in(heads))
    left_in, row_in = _width_in(labels) + 0.2, max(0.3, _row_in(labels))
    grid_in = max(2.5, column_in * len(heads))
    bottom_in = 0.3 + 0.17 * max(head.count("\n") + 1 for head in heads)
    height_in = bottom_in + 0.8 + row_in * len(labels)
    note = _left_out(len(names.variants), len(every))
    width_in = max(7.0, left_in + grid_in + 0.4 + _width_in([heading, *worst]))
    plot = new_plot(analyses, width_in, height_in, f"{note} {names.note}")
    axes = new_axes(plot, left_in, bottom_in, width_in - left_in - grid_in)
    known = means[np.isfinite(means)] if np.isfinite(means).any() else np.zeros(1)
    spread = np.ptp(known) or 1.0  # the darkest blue is left unused, so that black text reads
    axes.imshow((means - known.min()) / spread, "Blues", aspect="auto", vmin=0, vmax=1.7)
    axes.set(yticks=[], xticks=[], ylim=(len(labels) - 0.5, -0.5 - 0.38 / row_in))
    axes.spines[:].set_visible(False)
    form = ".0%" if metric in _SHARES else ",.0f" if known.max() >= 100 else ".2g"
    for (row, column), value in np.ndenumerate(means):
        text = "–" if np.isnan(value) else format(value, form)
        text += f"\n{failed[row, column]:.0f} FAILED" if failed[row, column] > 0 else ""
        axes.text(
            column, row, text, size=7.5 if "\n" in text else 10, ha="center", va="center", c=INK
        )
    for column, head in enumerate(heads):
        axes.text(
            column, len(labels) - 0.3, **literal(head, 9) | {"s": head}, ha="center", va="top"
        )
    for row, label in enumerate(labels):
        y_in = height_in - 0.8 - (row + 0.5) * row_in
        _write(plot, 0.15, y_in, label)
        _write(plot, left_in + grid_in + 0.15, y_in, worst[row], SOFT)
    _write(plot, left_in, height_in - 0.62, f"Mean {metric}", weight="bold")
    _write(plot, left_in + grid_in + 0.15, height_in - 0.62, heading, weight="bold")
    return plot


def _intervals(runs: Sequence[Analysis]) -> tuple[tuple[float, float], tuple[float, float]]:
    """Of one variant's mean response time and cut-off rate."""
    figures = differences.figures(runs)

    def sample(metric: str) -> pd.Series[float]:
        values = figures[metric].dropna()
        if runs[0].trace.manifest["script"] is None:
            return values.groupby(level="repeat").mean()
        return differences.by_script(values)

    return mean_interval(sample("response_ms")), mean_interval(sample("cut_off_rate"), (0, 1))


def _rows(
    analyses: Sequence[Analysis], names: Names, metric: str
) -> tuple[list[str], str, list[str]]:
    """Each variant's name, with any failures; then a heading, and what picks out its worst run."""
    ranked, keys = comparison.worst(analyses, metric), comparison.keys_in_use(analyses)[1:]
    keys = [key for key in keys if ranked[key].nunique() > 1]
    labels, worst = [], []
    for name, short in list(names.variants.items())[:_MOST_ROWS]:
        runs = ranked[ranked["variant"] == name]
        first, failed = runs.iloc[0], int(runs["failed"].sum())
        share = "" if failed == len(runs) else f"{failed} of {len(runs)} "
        labels.append(f"{share}FAILED: {short}" if failed else short)
        parts = (f"repeat {first[key]}" if key == "repeat" else str(first[key]) for key in keys)
        worst.append(" · ".join(parts) if failed or first[metric] > 0 else "")
    wrapped = [textwrap.fill(literal(label, limit=180)["s"], _NAME_WIDTH) for label in labels]
    heading = f"Worst {' · '.join(keys)}" if any(worst) else ""
    return wrapped, heading, [literal(text)["s"] for text in worst]


def _number_points(axes: Axes, points: np.ndarray, numbers: np.ndarray) -> None:
    """Writes each variant's number where it covers least. Points that touch share one label."""
    places_pt = axes.transData.transform(points) * 72 / axes.figure.dpi
    sharers: dict[int, list[int]] = {}  # by the index of their first point
    for index, place in enumerate(places_pt):
        near = (first for first in sharers if np.hypot(*(place - places_pt[first])) < 7)
        sharers.setdefault(next(near, index), []).append(numbers[index])
    taken = [Bbox.from_bounds(x - 4, y - 4, 8, 8) for x, y in places_pt]
    for first, own in sharers.items():
        ranges = np.split(own, np.flatnonzero(np.diff(own) > 1) + 1)
        parts = [f"{part[0]}–{part[-1]}" if len(part) > 1 else str(part[0]) for part in ranges]
        lines = textwrap.wrap(", ".join(parts), 12, max_lines=8, placeholder="…")
        (x, y), width, height = places_pt[first], 6.5 * max(map(len, lines)) + 4, 11 * len(lines)
        boxes = {
            lift: Bbox.from_bounds(x - width / 2, y + lift - height * (lift < 0), width, height)
            for lift in _LIFTS_PT
        }
        lift = _LIFTS_PT[np.argmin([box.count_overlaps(taken) for box in boxes.values()])]
        taken.append(boxes[lift])
        axes.annotate(
            "\n".join(lines),
            tuple(points[first]),
            (0, lift),
            textcoords="offset points",
            arrowprops={"arrowstyle": "-", "color": SOFT, "lw": 0.6} if abs(lift) > 6 else None,
            ha="center",
            va="bottom" if lift > 0 else "top",
            size=9,
            weight="bold",
            color=INK,
        )


def _write(
    plot: Plot, x_in: float, y_in: float, text: str, color: str = INK, weight: str = "normal"
) -> None:
    style: dict[str, Any] = literal(text, 9.5, color, limit=200) | {"s": text}
    plot.text(x_in, y_in, **style, va="center", weight=weight, transform=plot.dpi_scale_trans)


def _width_in(texts: Sequence[str]) -> float:
    return 0.2 + 0.078 * max(len(line) for text in texts for line in text.split("\n"))


def _row_in(labels: Sequence[str]) -> float:
    return 0.06 + 0.17 * max(label.count("\n") + 1 for label in labels)


def _left_out(variants: int, conditions: int = 0) -> str:
    limits = {"variants": (variants, _MOST_ROWS), "conditions": (conditions, _MOST_COLUMNS)}
    return " ".join(
        f"Lists {most} of {n} {what}." for what, (n, most) in limits.items() if n > most
    )
