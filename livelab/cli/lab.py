"""`livelab lab`."""

import shutil
from pathlib import Path

import click

from livelab.arguments import as_path

_PACKAGE = Path(__file__).parents[1]


def lay_out(folder: Path | None) -> Path:
    """Copy the course's notebooks into a folder, leaving any that are there. Gives the first."""
    checkout = _PACKAGE.parent / "notebooks"
    source = _PACKAGE / "notebooks" if (_PACKAGE / "notebooks").is_dir() else checkout
    if folder is None:
        folder = checkout if Path.cwd() == checkout.parent else Path("livelab-notebooks")
    folder.mkdir(parents=True, exist_ok=True)
    notebooks = sorted(source.glob("[0-9][0-9]-*.ipynb"))
    for notebook in notebooks:
        if not (folder / notebook.name).exists():
            shutil.copyfile(notebook, folder / notebook.name)
    return (folder / notebooks[0].name).absolute()


@click.command(context_settings={"ignore_unknown_options": True})
@click.option(
    "--dir",
    "folder",
    type=click.Path(file_okay=False, path_type=Path),
    help="Where the notebooks go.  [default: ./livelab-notebooks; in a checkout, ./notebooks]",
)
@click.argument("jupyter_args", nargs=-1, type=click.UNPROCESSED)
def lab(folder: Path | None, jupyter_args: tuple[str, ...]) -> None:
    """Open JupyterLab on the course's notebooks.

    Notebooks that are already there are never overwritten. Other options go to JupyterLab.
    """
    try:
        first = lay_out(folder and as_path(folder))
    except OSError as error:
        raise click.ClickException(f"Cannot lay the notebooks out: {error}") from error
    from jupyterlab.labapp import LabApp

    where = [f"--ServerApp.root_dir={first.parent}", f"--LabApp.default_url=/lab/tree/{first.name}"]
    LabApp.launch_instance([*where, *jupyter_args])  # type: ignore[no-untyped-call]
