"""Keeps finished runs on disk and only their figures in memory, so that a study stays small."""

import functools
import pickle
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from livelab.analysis import Analysis
from livelab.analysis.findings import Finding
from livelab.journal.records import Packets, Record, Trace
from livelab.results import Recording


class Outcome(NamedTuple):
    """A finished run, with what a comparison's table needs of it. It can be pickled."""

    trace: Trace
    summary: dict[str, float]
    found: list[Finding]


def outcome_of(trace: Trace) -> Outcome:
    """Analyses a run."""
    analysis = Analysis(trace)
    return Outcome(trace, analysis.summary, analysis.found)


def shelve(outcome: Outcome) -> Recording:
    """The run as a Recording that reads its records back only if more of it is asked for."""
    whole = trace = outcome.trace
    if whole.temporary:  # nobody else can write to that folder, so a pickle there is safe to load
        path = whole.temporary.path / "records.pickle"
        path.write_bytes(pickle.dumps((whole.records, whole.columns)))
        trace = replace(whole, records=_Records(path), columns=_Columns(path))
        vars(trace).update(end=whole.end, duration_s=whole.duration_s)
    recording = Recording(trace)
    vars(recording.analysis).update(summary=outcome.summary, found=outcome.found)
    return recording


@functools.lru_cache(4)
def _read(path: Path) -> tuple[list[Record], dict[tuple[str, str], Packets]]:
    records, columns = pickle.loads(path.read_bytes())
    return records, columns


class _Records(Sequence[Record]):
    def __init__(self, path: Path) -> None:
        self._path = path

    def __getitem__(self, index: Any) -> Any:
        return _read(self._path)[0][index]

    def __iter__(self) -> Iterator[Record]:
        return iter(_read(self._path)[0])

    def __len__(self) -> int:
        return len(_read(self._path)[0])

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


class _Columns(Mapping[tuple[str, str], Packets]):
    def __init__(self, path: Path) -> None:
        self._path = path

    def __getitem__(self, key: tuple[str, str]) -> Any:
        return _read(self._path)[1][key]

    def __iter__(self) -> Iterator[tuple[str, str]]:
        return iter(_read(self._path)[1])

    def __len__(self) -> int:
        return len(_read(self._path)[1])

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)
