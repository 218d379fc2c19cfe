"""`livelab compare`."""

import contextlib
import json
import re
import shutil
import signal
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from livelab.errors import printable

if TYPE_CHECKING:  # the rest of livelab loads only when the command runs, so that --help is quick
    from livelab import Comparison, Script

_FILE = click.Path(dir_okay=False, path_type=Path)
_CONDITIONS = ("snr_db", "noise", "phone", "echo_db", "delay_ms", "loss")
_WORDS = {"none": None, "off": None, "on": True, "true": True, "false": False}


def _fields(specs: tuple[str, ...], option: str) -> dict[str, list[Any]]:
    fields: dict[str, list[Any]] = {}
    for spec in specs:
        name, _, text = (part.strip() for part in spec.partition("="))
        if not text:
            raise click.BadParameter(f"{spec!r} is not FIELD=VALUE,VALUE.", param_hint=option)
        try:
            values = json.loads(f"[{text}]")
        except ValueError:
            if re.search(", " if name == "instruction" else r"\d,0\d", text):
                raise click.BadParameter(
                    f"{spec!r} has a comma that may be part of a value. Put each text in double "
                    "quotes, and write numbers without commas.",
                    param_hint=option,
                ) from None
            values = [word.strip() for word in text.split(",")]  # bare words, such as Puck,Kore
        fields.setdefault(name, []).extend(values)
    return fields


def _conditions(specs: tuple[str, ...]) -> dict[str, list[Any]]:
    def meant(value: Any) -> Any:
        with contextlib.suppress(TypeError, ValueError):
            return json.loads(value)  # a number among bare words, as in off,10
        return _WORDS.get(str(value).lower(), value)

    fields = _fields(specs, "--condition")
    if unknown := fields.keys() - _CONDITIONS:
        advice = f"{min(unknown)!r} is not one of {', '.join(_CONDITIONS)}."
        raise click.BadParameter(advice, param_hint="--condition")
    return {name: list(map(meant, values)) for name, values in fields.items()}


def _scripts(paths: tuple[str, ...], texts: tuple[str, ...]) -> Script | dict[str, Script]:
    """A script for each caller. One file, or none, gives a plain Script and so exact verdicts."""
    import livelab as ll

    found = {path: ll.scripts(path) for path in paths}
    scripts = {name: script for own in found.values() for name, script in own.items()}
    if len(scripts) < sum(map(len, found.values())):  # two paths hold the same name
        scripts = {
            f"{path}: {n}": script for path, own in found.items() for n, script in own.items()
        }
    if not paths:
        scripts = {"": ll.Script() if texts else ll.Script().play(ll.samples.hesitant)}
    for text in texts:
        scripts = {name: script.wait_for_reply().type(text) for name, script in scripts.items()}
    plain = len(scripts) == 1 and all(Path(path).is_file() for path in paths)
    return scripts.popitem()[1] if plain else scripts


def _show(comparison: Comparison) -> None:
    import pandas as pd

    def echo(frame: pd.DataFrame, **options: Any) -> None:
        shown = frame.astype(object).map(lambda value: "NA" if pd.isna(value) else value)
        width = shutil.get_terminal_size((100, 0)).columns
        click.echo(printable(shown.to_string(line_width=width, **options)))

    click.echo(comparison.recordings[0].trace.manifest["label"])
    echo(pd.DataFrame(comparison.table).round(6).astype(object).T)
    if len(comparison) > 1 and comparison.sessions["script"].nunique() > 1:
        click.echo(
            printable(f"\nAgainst {next(iter(comparison))}, with 95% intervals over scripts:")
        )
        rows = pd.DataFrame(comparison.differences()).round(6)
        rows = rows[
            (rows["difference"] != 0) | rows["metric"].isin(["response_ms", "cut_off_rate"])
        ]
        echo(rows[["variant", "metric", "difference", "low", "high", "verdict"]], index=False)


@click.command()
@click.argument("agent_dir", required=False)
@click.option(
    "--audio",
    "--scripts",
    multiple=True,
    metavar="PATH",
    help="A clip, a folder of clips or an .evalset.json. Each clip is a call. May be repeated.",
)
@click.option("--text", multiple=True, help="A turn to type, after each clip. May be repeated.")
@click.option("--vary", "specs", multiple=True, metavar="FIELD=A,B", help="Values to compare.")
@click.option("--condition", multiple=True, metavar="NAME=A,B", help="Bad lines, as snr_db=off,10.")
@click.option("--config", type=_FILE, help="A RunConfig in JSON, to start from.")
@click.option("--model", help="A live model to use in place of the agent's.")
@click.option("--simulator", is_flag=True, help="Run AGENT_DIR on the simulator, not on Gemini.")
@click.option("--no-speech", is_flag=True, help="Hum, and download no speech models.")
@click.option("--call-tool", multiple=True, metavar="NAME", help="A tool that --simulator may run.")
@click.option("--repeats", default=1, help="Runs of each variant.")
@click.option("--workers", default=1, help="Processes to run on.")
@click.option("--max-sessions", type=int, help="Allow more than 10 sessions on Gemini.")
@click.option("--save", type=_FILE, help="Save the comparison, for `livelab report` or --baseline.")
@click.option("--baseline", type=Path, help="Exit with 1 if worse than this saved comparison.")
@click.option("--margin", multiple=True, metavar="METRIC=N", help="How much worse a metric may be.")
@click.option("--check/--no-check", default=None, help="Exit with 1 if a run is unhealthy.")
@click.option("--ignore", multiple=True, metavar="CODE", help="A finding that is not a failure.")
def compare(agent_dir: str | None, **options: Any) -> None:
    """Send the same speech through several RunConfigs, and print the table.

    With no arguments, a bundled hesitant sentence goes to a bundled agent on the simulator, under
    three silence settings. With AGENT_DIR, the exit code is 1 if any run has a warning or an error,
    or with --baseline, if the runs are worse than that.
    """
    import livelab as ll
    from livelab.analysis.regressions import check_terms
    from livelab.variants import read_config

    base = read_config(options["config"]) if options["config"] else None
    fields = _fields(options["specs"], "--vary")
    if not fields and not agent_dir and not base:
        fields = {"silence_duration_ms": [300, 800, 1500]}
    variants, scripts = ll.vary(base, **fields), _scripts(options["audio"], options["text"])
    lines = _conditions(options["condition"])
    sizes = {name: options[name] for name in ("repeats", "workers", "max_sessions")}
    margins = {name: given[-1] for name, given in _fields(options["margin"], "--margin").items()}
    save, baseline = options["save"], options["baseline"] and ll.load(options["baseline"])
    if baseline:
        check_terms(baseline.analyses, margins)
        if save and save.resolve() == options["baseline"].resolve():
            raise click.UsageError("--save would replace the baseline. Give it another name.")
    elif margins:
        raise click.UsageError("--margin needs --baseline.")
    simulated = options["simulator"] or not agent_dir
    if not simulated and (options["no_speech"] or options["call_tool"]):
        raise click.UsageError("--no-speech and --call-tool need --simulator.")
    speech = False if options["no_speech"] else None
    backend = ll.Simulator(speech=speech, call_tools=options["call_tool"]) if simulated else None
    conditions = ll.conditions(**lines) if lines else None
    # A CI job that runs out of time gets SIGTERM, and should keep its runs as after Ctrl+C.
    usual = signal.signal(signal.SIGTERM, signal.default_int_handler)
    click.get_current_context().call_on_close(lambda: signal.signal(signal.SIGTERM, usual))
    with ll.Lab(agent_dir or ll.samples.guide, backend=backend, model=options["model"]) as lab:
        try:
            comparison = lab.compare(scripts, variants, conditions=conditions, **sizes)
        except BaseException:
            if lab.comparison:
                kept = lab.comparison.save((save or Path("comparison")).with_suffix(".partial.zip"))
                click.echo(
                    f"The {len(lab.comparison.recordings)} runs that finished are in {kept}.",
                    err=True,
                )
            raise
    try:
        _show(comparison)
    finally:  # the output may go to a pipe that has closed
        if save:
            comparison.save(save)
    try:
        if baseline:
            comparison.assert_no_worse_than(baseline, ignore=options["ignore"], **margins)
        if bool(agent_dir and not baseline) if options["check"] is None else options["check"]:
            comparison.assert_healthy(ignore=options["ignore"])
    except AssertionError as unhealthy:
        raise click.ClickException(str(unhealthy)) from None
