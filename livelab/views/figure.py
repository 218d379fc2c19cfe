"""A matplotlib figure that needs no pyplot, and text that it takes literally."""

import io
import textwrap
from collections.abc import Sequence
from functools import cache
from typing import Any

from matplotlib import font_manager
from matplotlib.figure import Figure

from livelab.analysis import Analysis
from livelab.journal.records import badge_of
from livelab.wording import clip

INK, SOFT, RULE = "#1b1b1b", "#555555", "#cccccc"
# matplotlib's own font, then those of Linux, macOS and Windows that have the scripts it lacks.
_FONTS = ("DejaVu Sans", "Noto Sans CJK SC", "PingFang SC", "Arial Unicode MS", "Microsoft YaHei")


class Plot(Figure):
    """A Figure that a notebook shows even if pyplot, which would teach it to, is not imported."""

    def png(self, dpi: float = 100) -> bytes:
        """The plot as a PNG file."""
        file = io.BytesIO()
        self.savefig(file, format="png", dpi=dpi)
        return file.getvalue()

    _repr_png_ = png


def new_plot(analyses: Sequence[Analysis], width_in: float, height_in: float, note: str) -> Plot:
    """An empty plot that says where its runs came from, with a note beside that."""
    plot = Plot(figsize=(width_in, height_in), facecolor="white")
    traces, y = [run.trace for run in analyses], 1 - 0.2 / height_in
    if badge := badge_of(*traces):
        box = {"boxstyle": "round,pad=0.3", "facecolor": "#ffe45c", "edgecolor": "#b89b00"}
        plot.text(0.12 / width_in, y, **literal(badge, 9), va="center", bbox=box)
    if any(trace.manifest["speaker"] == "modelled" for trace in traces):
        note = f"Modelled speaker. {note}"
    words = literal(note, 9, SOFT, limit=290)
    words["s"] = textwrap.fill(words["s"], round(15 * (width_in - 1.5)))
    plot.text(1 - 0.12 / width_in, y, **words, ha="right", va="center")
    return plot


def literal(text: str, size: float = 11, color: str = INK, limit: int = 60) -> dict[str, Any]:
    """Arguments for `text()` that draw these very characters, or a box where no font has one."""
    fonts, drawn = {_FONTS[0]: None}, ""
    for char in clip(" ".join(text.split()), limit):
        font = next((font for font in _FONTS if ord(char) in _characters(font)), None)
        drawn += char if font else "□"
        fonts[font or _FONTS[0]] = None
    plain = {"parse_math": False, "usetex": False, "fontfamily": list(fonts)}
    return {"s": drawn, "fontsize": size, "color": color, **plain}


@cache
def _characters(family: str) -> frozenset[int]:
    if family not in font_manager.get_font_names():
        return frozenset()
    path = font_manager.findfont(font_manager.FontProperties(family=[family]))
    return frozenset(font_manager.get_font(path).get_charmap())
