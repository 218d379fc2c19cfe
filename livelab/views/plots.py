"""The plots. Margins are fixed in inches, since a layout engine would double the time to draw."""

import textwrap
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from livelab.analysis import Analysis, comparison
from livelab.views import lanes
from livelab.views.figure import INK, RULE, SOFT, Plot, literal, new_plot
from livelab.views.names import Names

COLORS = {"user": "#0067a5", "agent": "#d9770b"}
_SERIES = ("#0067a5", "#d9770b", "#1b1b1b", "#b3499a", "#56a9dd")
_SHAPES = "osD^vPX"
_MAX_SERIES = len(_SERIES) * len(_SHAPES)  # each has its own pair of colour and shape
_LEGEND_WIDTH = 38  # characters
_CROWDED = 60  # marks in a lane
# Heights within a lane, which runs from 0 up to 1.
_TRACKS = {"user": 0.54, "agent": 0.22}
_LEVELS = (0.38, 0.5, 0.26, 0.62)  # of marks; the later ones are for those that would overlap
_TOOL_LEVELS = (0.75, 0.64)
_LABELS = {"turn": 0.12, "tool call": 0.745}
_GAP_HATCHES = {"silence": "//", "hole": "xxxx"}
_BACKING = {"facecolor": "white", "alpha": 0.8, "linewidth": 0, "pad": 0.5}
_MARKERS = {"cut-off": "X", "interruption": "v", "tool call": "D", "reconnect": "o"}


def plot_comparison(
    analyses: Sequence[Analysis], limit: int = _MAX_SERIES, names: Names | None = None
) -> Plot:
    """A lane for each of the first `limit` variants, on one time axis."""
    runs, note = lanes.first_runs(analyses, limit)
    names = names or Names(analyses)
    note += f" {names.note}"
    if not all(run.has_media for run in runs):
        note += " Saved without audio."
    height_in = 1.0 + (2.0 if len(runs) == 1 else 1.3) * len(runs)
    plot = new_plot(analyses, 11, height_in, note)
    axes = new_axes(plot, left_in=0.65, bottom_in=0.6, right_in=0.15)
    span_s = lanes.duration_s(runs)
    for number, run in enumerate(runs):
        _lane(axes, run, names.of(run), -number, span_s)
    ticks = {y - number: who for number in range(len(runs)) for who, y in _TRACKS.items()}
    axes.set_yticks(list(ticks), list(ticks.values()))
    axes.set(xlim=(0, span_s), ylim=(1 - len(runs), 1))
    axes.xaxis.set_major_formatter("{x:g} s")
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)
    keys = {label: key for key, label in zip(*axes.get_legend_handles_labels(), strict=True)}
    plot.legend(
        keys.values(),
        keys,
        loc="lower center",
        ncols=9,
        fontsize=9.5,
        columnspacing=1.2,
        frameon=False,
        borderaxespad=0,
        labelcolor=INK,
    )
    return plot


def _lane(axes: Axes, run: Analysis, title: str, base: int, span_s: float) -> None:
    name = literal(title, 11 if len(title) < 50 else 8, limit=160)
    name["s"] = textwrap.fill(name["s"], 85)
    plain = len(name["fontfamily"]) == 1  # the other fonts may have no bold
    axes.text(0, base + 0.9, **name, va="center", weight="bold" if plain else None)
    axes.text(
        span_s, base + 0.9, **literal(lanes.score(run), 10, limit=120), ha="right", va="center"
    )
    step_s = max(round(span_s / 1200, 3), 0.005)
    for who, y in _TRACKS.items():
        half = 0.003 + 0.145 * lanes.peaks(run, who, step_s)
        times = (np.arange(len(half)) + 0.5) * step_s
        axes.fill_between(times, base + y - half, base + y + half, color=COLORS[who], linewidth=0)
    marks = list(lanes.marks(run, step_s))
    _draw_marks(axes, marks, base, span_s)
    for kind, y in _LABELS.items():
        _label_marks(axes, [mark for mark in marks if mark.kind == kind], base + y, span_s)


def _draw_marks(axes: Axes, all_marks: list[lanes.Mark], base: int, span_s: float) -> None:
    heights = _heights([mark for mark in all_marks if mark.kind in _MARKERS], span_s / 75)
    kinds = defaultdict(list)
    for mark in all_marks:
        kinds[mark.kind].append(mark)
    for kind, marks in kinds.items():
        starts, ends = [mark.t_s for mark in marks], [mark.end_s for mark in marks]
        if kind == "turn":
            if len(marks) < _CROWDED:
                axes.vlines(starts, base + 0.06, base + 0.8, SOFT, ":", label=kind, lw=0.9)
            else:  # so many would hide the waveform
                axes.vlines(starts, base + 0.71, base + 0.77, SOFT, label=kind, lw=0.9)
        elif kind == "response":
            axes.hlines([base + 0.38] * len(marks), starts, ends, INK, label="response time")
        elif kind in lanes.GAPS:
            spans = [(mark.t_s, mark.end_s - mark.t_s) for mark in marks]
            gaps = axes.broken_barh(spans, (base + 0.08, 0.28), hatch=_GAP_HATCHES[kind])
            gaps.set(facecolor="#b3124f11", edgecolor="#b3124f", linewidth=0.8, label=kind)
        elif kind == "frame":
            ticks = [base + 0.04] * len(marks)
            axes.plot(starts, ticks, "|", color=SOFT, markersize=6, label="camera frame")
        else:
            ys = base + np.array([heights[mark] for mark in marks])
            axes.hlines(ys, starts, ends, INK, linewidth=3)
            axes.plot(starts, ys, _MARKERS[kind], c=INK, mec="w", ms=9, label=kind)
            crowded_out = np.array(starts)[np.isnan(ys)]
            axes.vlines(crowded_out, base + 0.35, base + 0.41, INK, linewidth=0.6)


def _heights(marks: list[lanes.Mark], width_s: float) -> dict[lanes.Mark, float]:
    """The first level at which each mark covers no other. With none free, it becomes a tick."""
    heights, free_s = {}, defaultdict[float, float](float)
    for mark in sorted(marks, key=lambda mark: mark.t_s):
        levels = _TOOL_LEVELS if mark.kind == "tool call" else _LEVELS
        heights[mark] = level = next((y for y in levels if free_s[y] <= mark.t_s), np.nan)
        free_s[level] = mark.t_s + width_s
    return heights


def _label_marks(axes: Axes, marks: list[lanes.Mark], y: float, span_s: float) -> None:
    """Writes each mark's text where there is room before the next mark."""
    if len(marks) >= _CROWDED:
        return
    nexts_s = [mark.t_s for mark in marks[1:]] + [np.inf]
    for mark, next_s in zip(marks, nexts_s, strict=False):
        t_s = mark.end_s + span_s / (250 if mark.kind == "turn" else 120)
        if t_s + span_s * len(mark.text) / 140 < next_s:
            words = literal(mark.text, 9, SOFT)
            axes.text(t_s, y, **words, va="center", clip_on=True, bbox=_BACKING)


def plot_tokens(analyses: Sequence[Analysis]) -> Plot:
    """The prompt's size, turn by turn, with a line for each run. Compression shows as a fall."""
    tokens = comparison.tokens(analyses).dropna(subset="prompt_tokens")
    note = "No turn reported its tokens." if tokens.empty else ""
    names = Names(analyses)
    plot = new_plot(analyses, 10, _height_in(names), f"{note} {names.note}")
    failed = {run.trace.manifest["name"] for run in analyses if run.trace.error}
    axes = new_axes(plot, left_in=1.0, bottom_in=0.65, right_in=3.7)
    keys, numbers = {}, {name: number for number, name in enumerate(names.variants)}
    for _, run in tokens.groupby(comparison.keys_in_use(analyses), sort=False, dropna=False):
        name, size = run["variant"].iloc[0], 7 if len(run) < 40 else 2
        label = ("A run FAILED: " if name in failed else "") + names.variants[name]
        keys[label] = _series(axes, numbers[name], run["turn"], run["prompt_tokens"], size)
    axes.set(xlabel="Turn", ylabel="Prompt tokens", ylim=(0, 1.1 * axes.get_ylim()[1]))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.yaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_formatter("{x:,.0f}")
    _legend(axes, keys)
    return plot


def new_axes(plot: Plot, left_in: float, bottom_in: float, right_in: float) -> Axes:
    """Axes with these margins, and room above for the plot's note."""
    width_in, height_in = plot.get_size_inches()
    size = 1 - (left_in + right_in) / width_in, 1 - (bottom_in + 0.42) / height_in
    axes = plot.add_axes((left_in / width_in, bottom_in / height_in, *size), facecolor="white")
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color(SOFT)
    axes.tick_params(colors=SOFT, labelsize=10.5)
    for axis in (axes.xaxis, axes.yaxis):
        axis.label.set(color=INK, fontsize=11)
    return axes


def _series(axes: Axes, number: int, x: ArrayLike, y: ArrayLike, size: float) -> Line2D:
    shape, color = _SHAPES[number % len(_SHAPES)], _SERIES[number % len(_SERIES)]
    if number >= _MAX_SERIES:  # the legend has no room for it
        shape, color = ".", "#99999999"
    return axes.plot(
        np.asarray(x, float), np.asarray(y, float), marker=shape, color=color, ms=size
    )[0]


def _height_in(names: Names) -> float:
    """Enough for the legend."""
    shown = list(names.variants.values())[:_MAX_SERIES]
    return max(4, 1 + sum(0.06 + 0.17 * len(textwrap.wrap(n, _LEGEND_WIDTH)) for n in shown))


def _legend(axes: Axes, keys: dict[str, Line2D]) -> None:
    axes.grid(color=RULE, linewidth=0.5)
    names = list(keys)[:_MAX_SERIES]
    title = f"{len(keys) - len(names)} more in grey" if len(keys) > len(names) else None
    handles = [keys[name] for name in names]
    legend = axes.legend(
        handles,
        ["?"] * len(names),
        title=title,
        loc="upper left",
        bbox_to_anchor=(1, 1),
        frameon=False,
    )
    for text, name in zip(legend.get_texts(), names, strict=True):
        style = literal(name, 10, limit=180)
        text.set(text=textwrap.fill(style.pop("s"), _LEGEND_WIDTH), **style)
