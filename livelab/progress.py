"""The progress bar of anything that takes a while."""

import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm


def progress_bar(
    label: str, unit: str, show: bool, items: Iterable[Any] | None = None, total: int | None = None
) -> tqdm[Any]:
    """A bar for a terminal or a cell, never for a log. It is text, so a saved notebook is tidy."""
    in_a_cell = type(sys.stdout).__module__.startswith("ipykernel")  # where stderr is red
    stream = sys.stdout if in_a_cell else sys.stderr
    show = show and (in_a_cell or stream.isatty())
    return tqdm(items, label, total, unit=unit, disable=not show, file=stream, ncols=72)
