"""The `livelab` command."""

from typing import Any

import click

from livelab.cli import check, compare, findings, lab, record, report, serve, simulate
from livelab.errors import LabError


class _Refusal(click.ClickException):
    exit_code = 2  # 1 means that a run was unhealthy


class _Group(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except LabError as error:
            raise _Refusal(str(error)) from error


@click.group(cls=_Group)
@click.version_option(package_name="livelab")
def main() -> None:
    """Explore, teach and debug Google ADK live voice and video agents."""


for _command in (
    lab.lab,
    compare.compare,
    report.report,
    record.record,
    findings.findings,
    check.check,
    serve.serve,
    simulate.simulate,
):
    main.add_command(_command)
