"""The pandas side of every table: fixed column types, text that stays text, and the run's badge."""

import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pandas.plotting import PlotAccessor

from livelab.journal.records import BADGES, Trace, badge_of
from livelab.wording import clip

# A terminal obeys control characters. Each is shown as one symbol, so that columns stay aligned.
_VISIBLE = {code: 0x2400 + code for code in range(32) if chr(code) != "\n"}
_VISIBLE |= dict.fromkeys(range(127, 160), 0xFFFD)
_NO_MATHS = 'class="tex2jax_ignore mathjax_ignore"'  # or Jupyter typesets what is between two $
_FORMULA = re.compile(r"\s*[=+\-@]")


def _as_prose(value: Any) -> str:
    """Marks a cell as text, and its line breaks, in characters that pandas passes on unchanged."""
    lines = [clip(line, 600) for line in str(value).strip().splitlines()]
    if len(lines) > 8:  # such as a traceback, whose end says the most
        lines[2:-4] = ["…"]
    return "\u200e" + "\u2028".join(lines)


def _no_exponents(frame: pd.DataFrame) -> AbstractContextManager[None]:
    """pandas gives a whole column exponents if one value, such as a cost, would round to 0."""
    digits = pd.get_option("display.precision")
    sizes = frame.select_dtypes("float").abs()
    tiny = ((sizes > 0) & (sizes < 10**-digits)).any(axis=None)
    if not tiny or pd.get_option("display.float_format"):
        return nullcontext()

    def decimal(value: float) -> str:
        if 0 < abs(value) < 10**-digits:
            return np.format_float_positional(round(value, 12), 2, fractional=False, trim="-")
        return np.format_float_positional(value, digits, trim="0")

    return pd.option_context("display.float_format", decimal)


def _no_formula(value: Any) -> Any:
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value


def _for_spreadsheets(frame: pd.DataFrame) -> pd.DataFrame:
    """A copy with a quote before each cell or label that a spreadsheet would run as a formula."""
    frame = frame.rename(index=_no_formula, columns=_no_formula)
    for position, (_, column) in enumerate(frame.items()):
        if column.dtype.kind == "O":
            frame.isetitem(position, column.astype(object).map(_no_formula).to_numpy())
    return frame


def _export(method: str, *, spreadsheet: bool = False) -> Callable[..., Any]:
    """pandas' method of this name, with the badge as one more column, such as `simulated`."""

    def export(self: _Labelled, *args: Any, **kwargs: Any) -> Any:
        data = self._plain()
        if spreadsheet:
            data = _for_spreadsheets(pd.DataFrame(data))
        if self._badge:
            name = self._badge.lower()
            data = pd.DataFrame(data).copy()
            data.insert(data.shape[1], name, True, allow_duplicates=True)
            for option in ("columns", "header"):  # these list what is written
                if pd.api.types.is_list_like(kwargs.get(option)):
                    kwargs[option] = [*kwargs[option], name]
        return getattr(data, method)(*args, **kwargs)

    export.__doc__ = getattr(pd.DataFrame, method).__doc__
    return export


def _written(text: str, buf: Any) -> str | None:
    """Follows pandas: text is returned, unless `buf` is a file or a path to write it to."""
    if buf is None:
        return text
    if hasattr(buf, "write"):
        buf.write(text)
    else:
        Path(buf).expanduser().write_text(text, "utf-8")
    return None


class _Plots(PlotAccessor):
    """pandas' own plots, with the badge on their figure."""

    badge = ""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        drawn = super().__call__(*args, **kwargs)
        figure = getattr(np.ravel(drawn)[0], "figure", None)  # only matplotlib's axes have one
        if figure and self.badge:
            figure.text(0.01, 0.99, self.badge, va="top", backgroundcolor="#ffe45c")
        return drawn


class _Labelled:
    """What a table and its columns share. pandas hands the badge on to all that it derives."""

    _badge = ""

    def _maker(self, kind: type[_Labelled]) -> Callable[..., Any]:
        def make(*args: Any, **kwargs: Any) -> Any:
            made = kind(*args, **kwargs)
            made._badge = self._badge
            return made

        return make

    def __finalize__(self, other: Any, *args: Any, **kwargs: Any) -> Any:
        super().__finalize__(other, *args, **kwargs)  # type: ignore[misc]
        for part in getattr(other, "input_objs", ()):  # of a concat or a merge
            self._badge = self._badge or getattr(part, "_badge", "")
        return self

    def _plain(self) -> Any:
        return pd.DataFrame(self) if isinstance(self, pd.DataFrame) else pd.Series(self)

    def _heading(self) -> str:
        return f"{self._badge}: {BADGES[self._badge]}" if self._badge else ""

    def _for_terminal(self, text: str) -> str:
        return "\n".join(filter(None, [self._heading(), text.translate(_VISIBLE)]))

    def __repr__(self) -> str:
        with _no_exponents(pd.DataFrame(self._plain())):
            return self._for_terminal(repr(self._plain()))

    def to_string(self, buf: Any = None, *args: Any, **kwargs: Any) -> Any:
        return _written(self._for_terminal(self._plain().to_string(None, *args, **kwargs)), buf)

    # pandas builds these two afresh, and not through `_constructor`.

    def describe(self, *args: Any, **kwargs: Any) -> Any:
        described = self._plain().describe(*args, **kwargs)
        return self._maker(Table if described.ndim == 2 else Column)(described)

    def value_counts(self, *args: Any, **kwargs: Any) -> Any:
        return self._maker(Column)(self._plain().value_counts(*args, **kwargs))

    @property
    def plot(self) -> Any:
        plots = _Plots(self._plain())
        plots.badge = self._badge
        return plots

    to_csv = _export("to_csv", spreadsheet=True)  # which to_clipboard calls
    to_excel = _export("to_excel", spreadsheet=True)
    to_json = _export("to_json")
    to_latex = _export("to_latex")
    to_markdown = _export("to_markdown")
    to_sql = _export("to_sql")


class Column(_Labelled, pd.Series):  # type: ignore[misc]
    """A column or a row of a `Table`."""

    _metadata = ["_name", "_badge"]  # noqa: RUF012 (what pandas pickles)
    _constructor = property(lambda self: self._maker(Column))
    _constructor_expanddim = property(lambda self: self._maker(Table))


class Table(_Labelled, pd.DataFrame):  # type: ignore[misc]
    """A DataFrame that says when it is not Gemini's live output, and keeps its text as text."""

    _metadata = ["_badge"]  # noqa: RUF012
    _constructor = property(lambda self: self._maker(Table))
    _constructor_sliced = property(lambda self: self._maker(Column))
    to_feather = _export("to_feather")
    to_parquet = _export("to_parquet")
    to_xml = _export("to_xml")

    @property
    def style(self) -> Any:
        style = super().style.format(escape="html").set_table_attributes(_NO_MATHS)
        style = style.format_index(escape="html").format_index(escape="html", axis=1)
        return style.set_caption(self._heading())

    def to_html(self, buf: Any = None, **kwargs: Any) -> Any:
        return _written(self._for_page(self._plain().to_html(**kwargs)), buf)

    def _repr_html_(self) -> str | None:
        """As pandas shows it, but text is to the left and keeps its lines."""
        if not pd.get_option("display.notebook_repr_html"):
            return None
        most, least = (pd.get_option(f"display.{end}_rows") for end in ("max", "min"))
        with _no_exponents(self._plain()):
            html = self._plain().to_html(
                formatters=[_as_prose if dtype.kind == "O" else None for dtype in self.dtypes],
                max_rows=least if most and least and len(self) > most else most,
                max_cols=pd.get_option("display.max_columns"),
                show_dimensions="truncate",
                border=0,
            )
        left = 'style="text-align: left">'
        for name, dtype in self.dtypes.items():
            if dtype.kind == "O":
                html = html.replace(f"<th>{name}</th>", f"<th {left}{name}</th>")
        return self._for_page(html.replace("<td>\u200e", f"<td {left}").replace("\u2028", "<br>"))

    def _for_page(self, html: str) -> str:
        heading = self._badge and f"<p><b>{self._heading()}</b></p>"
        return f"<div {_NO_MATHS}>{heading}{html}</div>"


def table(rows: Iterable[Mapping[str, Any]], columns: Mapping[str, str]) -> pd.DataFrame:
    """Rows as a frame with these columns and dtypes. A missing key or None becomes NA."""
    rows = list(rows)
    return pd.DataFrame(
        {
            name: pd.Series([row.get(name) for row in rows], dtype=dtype)
            for name, dtype in columns.items()
        }
    )


def labelled(frame: pd.DataFrame, *traces: Trace) -> pd.DataFrame:
    """The frame as users get it, with the badge of the runs that it describes."""
    result = Table(frame)
    result._badge = badge_of(*traces)
    return result
