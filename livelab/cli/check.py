"""`livelab check`: whether this machine is ready."""

import click


@click.command()
def check() -> None:
    """Check this machine, and fetch the speech models. Exits with 1 if a check fails."""
    from livelab import preflight

    report = preflight.check()
    click.echo(report)
    if not report.ok:
        raise SystemExit(1)
