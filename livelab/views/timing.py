"""The plot of where the time went while the user waited for an answer."""

import textwrap
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from livelab.analysis import Analysis, grouped
from livelab.views.figure import INK, RULE, Plot, literal, new_plot
from livelab.views.names import Names
from livelab.views.plots import new_axes
from livelab.wording import clip, count

MAX_BARS = 35
# Each column of `turns` that is a part of the response time: its name, colour and hatching.
_PARTS = {
    "server_ms": ("server, with the network and the silence it waits for", "#0067a5", ""),
    "tool_wait_ms": ("tools", "#d9770b", "//"),
    "adk_ms": ("ADK", "#b3499a", "xx"),
    "client_ms": ("client", "#56a9dd", ".."),
}


class Bar(NamedTuple):
    """One row of the plot. `parts_ms` follows `_PARTS`, and `remark` is written after the bar."""

    name: str
    parts_ms: list[float]
    remark: str


def plot_timing(analyses: Sequence[Analysis]) -> Plot:
    """A bar for each turn of a call, or each variant of several, split by who took the time."""
    bars, note = _variants(analyses) if analyses[1:] else _turns(analyses[0])
    names = [literal(bar.name, 10, limit=160) for bar in bars]
    for name in names:
        name["s"] = textwrap.fill(name["s"], 42)
    row_in = 0.14 + 0.17 * max([1, *(name["s"].count("\n") + 1 for name in names)])
    plot = new_plot(analyses, 11, 1.4 + row_in * max(3, len(bars)), note)
    axes = new_axes(plot, left_in=3.5, bottom_in=0.9, right_in=0.2)
    parts_ms = np.nan_to_num(np.reshape([bar.parts_ms for bar in bars], (-1, len(_PARTS))))
    rows, ends_ms = range(len(bars)), parts_ms.cumsum(axis=1)
    for (label, color, hatch), ms, end_ms in zip(
        _PARTS.values(), parts_ms.T, ends_ms.T, strict=True
    ):
        axes.barh(rows, ms, 0.7, end_ms - ms, label=label, fc=color, hatch=hatch, ec="white", lw=0)
    longest_ms = ends_ms.max(initial=100)
    for row, bar in enumerate(bars):
        beside = axes.get_yaxis_transform()
        axes.text(-0.01, row, **names[row], transform=beside, ha="right", va="center")
        axes.text(ends_ms[row, -1] + longest_ms / 80, row, **literal(bar.remark, 10), va="center")
    axes.set(xlim=(0, 1.5 * longest_ms), ylim=(max(3, len(bars)) - 0.5, -0.5), yticks=[])
    axes.set(xlabel="Response time (ms)", axisbelow=True)
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.grid(axis="x", color=RULE, linewidth=0.5)
    if bars:
        plot.legend(loc="lower right", ncols=4, frameon=False, borderaxespad=0.2, labelcolor=INK)
    return plot


def _turns(run: Analysis) -> tuple[list[Bar], str]:
    timed = run.turns.dropna(subset="response_ms")
    shown = timed.nlargest(MAX_BARS, "response_ms").sort_index()
    bars = [
        Bar(
            f"{number}: {clip(turn['user'], 36) if pd.notna(turn['user']) else '…'}",
            [turn[column] for column in _PARTS],
            f"{turn['response_ms']:,.0f} ms"
            + (", cut off" if turn["cut_off"] else "")
            + (", stalled" if turn["stalled"] else ""),
        )
        for number, turn in shown.to_dict("index").items()
    ]
    notes = ["The call failed."] if run.trace.error else []
    if untimed := len(run.turns) - len(timed):
        notes.append(f"No response time was measured for {count(untimed, 'turn')}.")
    if timed["adk_ms"].isna().any():
        notes.append("ADK's share was not seen, and is within the server's.")
    if len(timed) > len(shown):
        notes.append(f"The slowest {len(shown)} of {len(timed):,} turns.")
    return bars, " ".join(notes)


def _variants(analyses: Sequence[Analysis]) -> tuple[list[Bar], str]:
    """Means and not medians, since only those add up. Failed runs and stalled turns stay out."""
    groups, names, bars = grouped(analyses), Names(analyses), []
    for name, runs in list(groups.items())[:MAX_BARS]:
        finished = [run for run in runs if not run.trace.error]
        turns = pd.concat([run.turns for run in finished] or [runs[0].turns[:0]])
        turns = turns[turns["prompt"].isna() & ~turns["stalled"]]
        remarks = [f"{len(runs) - len(finished)} of {len(runs)} FAILED"] * (finished != runs)
        if pd.notna(response_ms := turns["response_ms"].mean()):
            remarks.append(f"{response_ms:,.0f} ms")
        if pd.notna(rate := turns["cut_off"][turns["spoken"]].mean()):
            remarks.append(f"{rate:.0%} cut off")
        parts_ms = turns.dropna(subset="response_ms")[list(_PARTS)].fillna(0).mean().tolist()
        bars.append(Bar(names.variants[name], parts_ms, ", ".join(remarks) or "not measured"))
    left_out = f"The first {len(bars)} of {len(groups)} variants. " * (len(groups) > len(bars))
    return bars, f"{left_out}Means over turns. {names.note}"
