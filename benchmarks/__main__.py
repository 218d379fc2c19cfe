"""Runs the benchmarks and prints Markdown tables: `python -m benchmarks [TOPIC]... [--quick]`."""

import subprocess
import sys
from importlib import import_module

import click

TOPICS = (
    "everyday",
    "simulator",
    "study",
    "speech",
    "analysis",
    "diagnosis",
    "views",
    "overhead",
    "record",
    "bridge",
    "console",
)


@click.command()
@click.argument("topics", nargs=-1, type=click.Choice(TOPICS))
@click.option("--quick", is_flag=True, help="Shorter calls and fewer rounds.")
def main(topics: tuple[str, ...], quick: bool) -> None:
    """Measure the given topics, or all, each in a process of its own."""
    if len(topics) != 1:
        for topic in topics or TOPICS:
            command = [sys.executable, "-m", "benchmarks", topic, *["--quick"] * quick]
            subprocess.run(command, check=True)
        return
    rows = import_module(f"benchmarks.{topics[0]}").measure(quick)
    click.echo(f"\n| {topics[0]} | Measured | Target |\n|---|---|---|")
    for row in rows:
        click.echo(f"| {' | '.join(row)} |")


if __name__ == "__main__":
    main()
