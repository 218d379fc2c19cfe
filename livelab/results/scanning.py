"""`scan()`: a row for each call in a folder, with a cache so that a second look is quick."""

import contextlib
import hashlib
import json
import time
from collections.abc import Iterator
from math import isnan
from pathlib import Path
from typing import TYPE_CHECKING, Any

import platformdirs

from livelab.analysis import Analysis
from livelab.analysis.findings import findings
from livelab.arguments import PathLike, as_path
from livelab.errors import InputError, LabError
from livelab.journal import files, reading
from livelab.journal.records import Trace, badge_of
from livelab.progress import progress_bar
from livelab.wire import Json

if TYPE_CHECKING:
    from pandas import DataFrame

UNREADABLE = "unreadable"
COLUMNS = {
    "path": "str",
    "started": "str",
    "duration_s": "float64",
    "turns": "Int64",
    "response_ms": "float64",
    "longest_wait_s": "float64",
    "end": "str",
    "findings": "str",
    "backend": "str",
    "run": "int64",
}
_SETTLED_S = 2.0  # a file system's clock may be this coarse, and so hide a second change


def _stamp(path: Path) -> list[Any]:
    """What differs after any change to a file, even one that puts its modified time back."""
    found = path.stat()
    return [path.name, found.st_size, found.st_ino, found.st_mtime_ns, found.st_ctime_ns]


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()


# Taken as the code is loaded, since a running kernel may outlive an upgrade.
_SOURCES = sorted(Path(__file__).parents[1].rglob("*.*"))
_CODE = _digest([_stamp(path) for path in _SOURCES if path.suffix in (".py", ".toml", ".npz")])


def scan(folder: PathLike, *, progress: bool = True) -> DataFrame:
    """A row for each call in a folder and below it, the worst first.

    The columns are `path`, `started`, `duration_s`, `turns`, `response_ms`, `longest_wait_s`,
    `end`, `findings`, `backend` and `run`. `findings` lists the codes of the errors and warnings.
    A call that cannot be opened has the finding `unreadable`, and `end` says why. In a saved
    comparison, `run` is the call's place in its `recordings`.

    Example:
        >>> calls = scan("livelab-runs")
        >>> load(calls.path[0]).findings
    """
    import pandas as pd

    from livelab.analysis.table import Table, table

    calls = scanned(folder, progress)
    codes = (dict.fromkeys(found["code"] for found in alarms(call)) for call in calls)
    rows = [call | {"findings": ", ".join(own)} for call, own in zip(calls, codes, strict=True)]
    frame = table(rows, COLUMNS)
    frame["started"] = pd.to_datetime(frame["started"], utc=True, format="ISO8601", errors="coerce")
    result, badges = Table(frame), {call["badge"] for call in calls if "badge" in call}
    result._badge = badges.pop() if len(badges) == 1 else ""  # in a mixture, `backend` tells
    return result


def alarms(call: Json) -> list[Json]:
    """A scanned call's errors and warnings."""
    return [found for found in call["findings"] if found["severity"] != "note"]


def scanned(folder: PathLike, progress: bool = True) -> list[Json]:
    """The calls of `scan`, each with the `code`, `severity` and `t_s` of all its findings.

    These hold nobody's words, and so can be cached apart from the recordings.
    """
    root = as_path(folder)
    if not root.exists():
        raise InputError(f"There is no {root}. Give a folder of recordings, such as livelab-runs.")
    cache = platformdirs.user_cache_path("livelab") / "scans" / _digest(root.resolve())
    known: Json = {}
    with contextlib.suppress(OSError, ValueError):
        known = json.loads(cache.read_bytes())
    kept, calls, paths = {}, [], sorted(_recordings(root))
    try:
        for path in progress_bar("Scanning", "call", progress, paths):
            try:
                stamps = [_stamp(f) for f in (sorted(path.iterdir()) if path.is_dir() else [path])]
                settled = time.time() - max(stamp[-1] for stamp in stamps) / 1e9 > _SETTLED_S
                key = _digest((_CODE, stamps))
                rows = known.get(key) or [_row(trace) for trace in reading.load(path)[0]]
                if settled:
                    kept[key] = rows
            except Exception as error:  # whatever is wrong with one call, the others matter
                why = error if isinstance(error, LabError) else repr(error)
                found = {"code": UNREADABLE, "severity": "error", "t_s": 0.0}
                rows = [{"end": f"{UNREADABLE}: {why}", "findings": [found]}]
            calls += [{"path": str(path), "run": n, **row} for n, row in enumerate(rows)]
    except KeyboardInterrupt:
        kept |= known  # since those that were not reached may still hold
        raise
    finally:
        with contextlib.suppress(LabError):  # with no cache, a scan is only slower
            if kept != known:
                with files.write_atomically(cache) as draft:
                    draft.write_text(json.dumps(kept))
    return sorted(calls, key=_badness, reverse=True)


def _recordings(path: Path) -> Iterator[Path]:
    """Runs' folders and saved files."""
    if path.is_file():
        yield path
    for folder, below, names in path.walk():
        if {files.MANIFEST, files.JOURNAL} & {*names}:
            yield folder
        below[:] = [name for name in below if not name.startswith(".")]
        yield from (folder / name for name in names if name.lower().endswith(".zip"))


def _badness(call: Json) -> tuple[int, int, float]:
    severities = [found["severity"] for found in call["findings"]]
    return severities.count("error"), severities.count("warning"), call.get("longest_wait_s") or 0


def _row(trace: Trace) -> Json:
    call = Analysis(trace)
    response_ms = call.summary["response_ms"]
    return {
        "started": trace.manifest["started"],
        "duration_s": trace.duration_s,
        "turns": call.summary["turns"],
        "response_ms": None if isnan(response_ms) else response_ms,
        "longest_wait_s": max(_waits_s(call), default=None),
        "end": trace.end.data["cause"] if trace.end else "unfinished",
        "findings": [
            {"code": found.code, "severity": found.severity, "t_s": float(found.t_s)}
            for found in findings(call)
        ],
        "backend": trace.manifest["backend"],
        "badge": badge_of(trace),
    }


def _waits_s(call: Analysis) -> Iterator[float]:
    """How long the user waited each time: for the reply, or else until anyone spoke or the end."""
    turns = [turn for turn in call.user_turns if not turn.input.prompt]
    yield from (turn.response_ms / 1000 for turn in turns if turn.response_ms is not None)
    unanswered_s = [turn.asked_s for turn in turns if turn.asked_s and not turn.outputs]
    starts_s = [turn.t_s for turn in turns] + [s for s, _ in call.user_speech + call.agent_speech]
    for asked_s in unanswered_s + [end_s for _, end_s in call.unanswered]:
        yield min([call.trace.duration_s, *(s for s in starts_s if s > asked_s)]) - asked_s
