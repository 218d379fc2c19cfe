"""`livelab report`: a saved recording as a page to open or share."""

from pathlib import Path

import click


@click.command()
@click.argument("recording", type=click.Path(path_type=Path))
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    help="The page to write. By default, the recording's name with .html, in this folder.",
)
@click.option("--no-media", is_flag=True, help="Leave out the voices and camera frames.")
def report(recording: Path, output: Path | None, no_media: bool) -> None:
    """Write the replay of RECORDING, a saved file or a run's folder, as one HTML file."""
    from livelab.arguments import as_path
    from livelab.errors import InputError
    from livelab.results import load

    source = as_path(recording).resolve()
    output = output or Path(f"{source.name if source.is_dir() else source.stem}.html")
    if as_path(output).resolve() == source:
        raise InputError(f"The page would replace the recording, {source}. Give another --output.")
    click.echo(load(source).to_html(output, media=not no_media))
