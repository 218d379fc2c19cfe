"""`livelab compare`."""

import json
import re
import shutil
from pathlib import Path
from typing import Any

import click

_FILE = click.Path(dir_okay=False, path_type=Path)


def _fields(specs: tuple[str, ...]) -> dict[str, list[Any]]:
    fields: dict[str, list[Any]] = {}
    for spec in specs:
        name, _, text = (part.strip() for part in spec.partition("="))
        if not text:
            raise click.BadParameter(f"{spec!r} is not FIELD=VALUE,VALUE.", param_hint="--vary")
        try:
            values = json.loads(f"[{text}]")
        except ValueError:
            if re.search(", " if name == "instruction" else r"\d,0\d", text):
                raise click.BadParameter(
                    f"{spec!r} has a comma that may be part of a value. Put each text in double "
                    "quotes, and write numbers without commas.",
                    param_hint="--vary",
                ) from None
            values = [word.strip() for word in text.split(",")]  # bare words, such as Puck,Kore
        fields.setdefault(name, []).extend(values)
    return fields


@click.command()
@click.argument("agent_dir", required=False)
@click.option("--audio", multiple=True, metavar="FILE", help="A clip to play. May be repeated.")
@click.option("--text", multiple=True, help="A turn to type, after the clips. May be repeated.")
@click.option("--vary", "specs", multiple=True, metavar="FIELD=A,B", help="Values to compare.")
@click.option("--config", type=_FILE, help="A RunConfig in JSON, to start from.")
@click.option("--simulator", is_flag=True, help="Run AGENT_DIR on the simulator, not on Gemini.")
@click.option("--no-speech", is_flag=True, help="Hum, and download no speech models.")
@click.option("--call-tool", multiple=True, metavar="NAME", help="A tool that --simulator may run.")
@click.option("--repeats", default=1, help="Runs of each variant.")
@click.option("--max-sessions", type=int, help="Allow more than 10 sessions on Gemini.")
@click.option("--save", type=_FILE, help="Save the comparison, for `livelab report`.")
@click.option("--check/--no-check", default=None, help="Exit with 1 if a run is unhealthy.")
@click.option("--ignore", multiple=True, metavar="CODE", help="A finding that is not a failure.")
def compare(agent_dir: str | None, **options: Any) -> None:
    """Send the same speech through several RunConfigs, and print the table.

    With no arguments, a bundled hesitant sentence goes to a bundled agent on the simulator, under
    three silence settings. With AGENT_DIR, the exit code is 1 if any run has a warning or an error.
    """
    import pandas as pd

    import livelab as ll
    from livelab.variants import read_config

    base = read_config(options["config"]) if options["config"] else None
    fields = _fields(options["specs"])
    if not fields and not agent_dir and not base:
        fields = {"silence_duration_ms": [300, 800, 1500]}
    variants = ll.vary(base, **fields)
    script = ll.Script()
    own = options["audio"] or options["text"]
    for clip in options["audio"] if own else [ll.samples.hesitant]:
        script = script.play(clip).wait_for_reply()
    for text in options["text"]:
        script = script.type(text).wait_for_reply()
    simulated = options["simulator"] or not agent_dir
    if not simulated and (options["no_speech"] or options["call_tool"]):
        raise click.UsageError("--no-speech and --call-tool need --simulator.")
    speech = False if options["no_speech"] else None
    backend = ll.Simulator(speech=speech, call_tools=options["call_tool"]) if simulated else None
    with ll.Lab(agent_dir or ll.samples.guide, backend=backend) as lab:
        comparison = lab.compare(
            script, variants, repeats=options["repeats"], max_sessions=options["max_sessions"]
        )
    click.echo(comparison.recordings[0].trace.manifest["label"])
    figures = pd.DataFrame(comparison.table).round(4).astype(object)
    shown = figures.map(lambda value: "NA" if pd.isna(value) else value).T
    click.echo(shown.to_string(line_width=shutil.get_terminal_size((100, 0)).columns))
    if options["save"]:
        comparison.save(options["save"])
    if bool(agent_dir) if options["check"] is None else options["check"]:
        try:
            comparison.assert_healthy(ignore=options["ignore"])
        except AssertionError as unhealthy:
            raise click.ClickException(str(unhealthy)) from None
