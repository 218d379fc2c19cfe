"""`livelab findings`: what went wrong in a recording, or in a folder of them."""

import json
from collections import defaultdict
from pathlib import Path

import click

from livelab.errors import InputError, printable
from livelab.wire import Json
from livelab.wording import count

_CALLS_SHOWN = 5


@click.command()
@click.argument("path", type=click.Path(path_type=Path))
@click.option(
    "--json", "as_json", is_flag=True, help="Print a JSON list of calls, the worst first."
)
def findings(path: Path, as_json: bool) -> None:
    """Print the findings of a recording, or of a folder by code with the worst calls first.

    Exits with 1 if there is an error or a warning.
    """
    from livelab.results.scanning import alarms, scanned

    if not (calls := scanned(path)):
        raise InputError(f"There is no recording in {path}. Give a folder such as livelab-runs.")
    bad = [call for call in calls if alarms(call)]
    if len(calls) == 1:
        calls[0]["findings"] = _in_full(calls[0])
    if as_json:
        click.echo(json.dumps(calls, indent=1))
    else:
        lines = _of_one(calls[0]) if len(calls) == 1 else _by_code(calls)
        marks = ", ".join(sorted({call.get("badge", "") for call in calls} - {""}))
        total = f"{len(bad)} of {count(len(calls), 'call')} had an error or a warning."
        click.echo(printable("\n".join([*lines, total + (f" ({marks})" if marks else "")])))
    raise SystemExit(1 if bad else 0)


def _in_full(call: Json) -> list[Json]:
    """A scanned call's findings with their messages, which only the recording has."""
    from livelab.results import load

    if "started" not in call:  # it could not be opened
        fix = "Get a whole copy of it, or move it out of this folder."
        return [call["findings"][0] | {"message": call["end"], "fix": fix}]
    found: list[Json] = load(call["path"]).analyses[call["run"]].findings.to_dict("records")  # type: ignore[assignment]
    return found


def _of_one(call: Json) -> list[str]:
    return [
        f"{found['severity']} {found['code']} at {found['t_s']:.1f} s: {found['message']}\n"
        f"    Fix: {found['fix']}"
        for found in call["findings"]
    ]


def _by_code(calls: list[Json]) -> list[str]:
    def where(call: Json) -> str:
        return f"  {call['path']}" + f", recordings[{call['run']}]" * (call["path"] in comparisons)

    comparisons = {call["path"] for call in calls if call["run"]}
    groups: defaultdict[tuple[str, str], list[Json]] = defaultdict(list)
    for call in calls:
        for key in dict.fromkeys((found["severity"], found["code"]) for found in call["findings"]):
            groups[key].append(call)
    lines = []
    for severity in ("error", "warning", "note"):
        for key in sorted(groups, key=lambda key: -len(groups[key])):
            if key[0] != severity:
                continue
            worst, *others = groups[key]
            lines += [f"{severity} {key[1]}: {count(len(groups[key]), 'call')}", where(worst)]
            own = [found for found in _in_full(worst) if (found["severity"], found["code"]) == key]
            lines += [f"    {found['message']}\n    Fix: {found['fix']}" for found in own[:1]]
            lines += map(where, others[: _CALLS_SHOWN - 1])
            if more := others[_CALLS_SHOWN - 1 :]:
                lines.append(f"  and {len(more)} more")
            lines.append("")
    return lines
