"""The pandas side of every table: fixed column types, and the simulator's label."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from pandas.plotting import PlotAccessor

SIMULATED = "SIMULATED: from livelab's simulator, not from Gemini"


class _Plots(PlotAccessor):
    """pandas' own plots, with the label on their figure."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        drawn = super().__call__(*args, **kwargs)
        axes = np.ravel(drawn)[0]
        if figure := getattr(axes, "figure", None):  # another backend than matplotlib has none
            figure.text(0.01, 0.99, "SIMULATED", va="top", backgroundcolor="#ffe45c")
        return drawn


class _Simulated:
    """Makes a pandas object, and those that pandas derives from it, say where they came from."""

    def __repr__(self) -> str:
        return f"{SIMULATED}\n{self._plain()!r}"

    def to_string(self, *args: Any, **kwargs: Any) -> Any:
        text = self._plain().to_string(*args, **kwargs)
        return text and f"{SIMULATED}\n{text}"

    # pandas builds these two afresh, and not through `_constructor`.

    def describe(self, *args: Any, **kwargs: Any) -> Any:
        described = self._plain().describe(*args, **kwargs)
        return SimulatedTable(described) if described.ndim == 2 else SimulatedColumn(described)

    def value_counts(self, *args: Any, **kwargs: Any) -> Any:
        return SimulatedColumn(self._plain().value_counts(*args, **kwargs))

    @property
    def plot(self) -> Any:
        return _Plots(self._plain())

    def _plain(self) -> Any:
        return pd.DataFrame(self) if isinstance(self, pd.DataFrame) else pd.Series(self)


class SimulatedColumn(_Simulated, pd.Series):  # type: ignore[misc]
    """A column or a row of a `SimulatedTable`."""

    @property
    def _constructor(self) -> type[SimulatedColumn]:
        return SimulatedColumn

    @property
    def _constructor_expanddim(self) -> type[SimulatedTable]:
        return SimulatedTable


class SimulatedTable(_Simulated, pd.DataFrame):  # type: ignore[misc]
    """A DataFrame of the simulator's results."""

    _constructor_sliced = SimulatedColumn

    @property
    def _constructor(self) -> type[SimulatedTable]:
        return SimulatedTable

    @property
    def style(self) -> Any:
        return super().style.set_caption(SIMULATED)

    def to_html(self, *args: Any, **kwargs: Any) -> Any:
        return _headed(self._plain().to_html(*args, **kwargs))

    def _repr_html_(self) -> str | None:
        return _headed(self._plain()._repr_html_())


def _headed(html: str | None) -> str | None:
    return html and f'<p class="livelab-simulated"><b>{SIMULATED}</b></p>{html}'


def table(rows: Iterable[Mapping[str, Any]], columns: Mapping[str, str]) -> pd.DataFrame:
    """Rows as a frame with these columns and dtypes. A missing key or None becomes NA."""
    rows = list(rows)
    return pd.DataFrame(
        {
            name: pd.Series([row.get(name) for row in rows], dtype=dtype)
            for name, dtype in columns.items()
        }
    )


def labelled(frame: pd.DataFrame, simulated: bool) -> pd.DataFrame:
    """The frame, marked if it describes the simulator."""
    return SimulatedTable(frame) if simulated else frame
