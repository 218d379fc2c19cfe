"""Tables whose columns have the same types whether they are full, empty or unknown."""

from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

SIMULATED = "SIMULATED: from livelab's simulator, not from Gemini"


class SimulatedTable(pd.DataFrame):
    """A DataFrame that says where it came from when it, or a selection of it, is displayed."""

    @property
    def _constructor(self) -> type["SimulatedTable"]:
        return SimulatedTable

    def __repr__(self) -> str:
        return f"{SIMULATED}\n{pd.DataFrame(self)!r}"

    def _repr_html_(self) -> str | None:
        html = pd.DataFrame(self)._repr_html_()  # type: ignore[operator]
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
