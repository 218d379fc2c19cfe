"""A call's tables. Each is defined here, and docs/metrics.md describes its columns."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from livelab.analysis import rows, symptoms, tracks, traffic
from livelab.analysis.connections import CONNECTION_COLUMNS
from livelab.analysis.conversation import Conversation
from livelab.analysis.findings import FINDING_COLUMNS, Finding, findings
from livelab.analysis.settings import SETTING_COLUMNS, settings
from livelab.analysis.tool_calls import TOOL_COLUMNS
from livelab.errors import InputError

if TYPE_CHECKING:
    from pandas import DataFrame


class Analysis(Conversation):
    """The tables of one call, each made when first asked for. What cannot be known is NA."""

    @cached_property
    def turns(self) -> DataFrame:
        """A row per user turn: its words, response and stop time, cut-off, tools and tokens."""
        return self._table(rows.turn_rows(self), rows.TURN_COLUMNS)

    @cached_property
    def transcript(self) -> DataFrame:
        """A row per utterance: `t_s`, `speaker`, `text`, `interrupted`, `author`, `turn`."""
        return self._table(rows.transcript_rows(self), rows.TRANSCRIPT_COLUMNS)

    @cached_property
    def tools(self) -> DataFrame:
        """A row per tool call: `t_s`, `name`, `args`, `status`, `duration_ms`, `response`."""
        return self._table(map(vars, self.tool_runs), TOOL_COLUMNS)

    @cached_property
    def found(self) -> list[Finding]:
        """The rows of `findings`."""
        return findings(self)

    @cached_property
    def findings(self) -> DataFrame:
        """A row per diagnosed fault: `code`, `severity`, `t_s`, `message`, `fix`."""
        return self._table((finding._asdict() for finding in self.found), FINDING_COLUMNS)

    @cached_property
    def settings(self) -> DataFrame:
        """A row per config field: `field`, `asked`, `sent`, `verdict`, `observed`."""
        return self._table((setting._asdict() for setting in settings(self)), SETTING_COLUMNS)

    @cached_property
    def events(self) -> DataFrame:
        """A row per ADK event: `t_s`, `kind`, `author`, `summary`, `seq`."""
        return self._table(traffic.events(self.trace))

    @cached_property
    def wire(self) -> DataFrame:
        """A row per WebSocket frame: `t_s`, `direction`, `kind`, `bytes`, `seq`."""
        return self._table(traffic.wire(self.trace))

    @cached_property
    def counters(self) -> DataFrame:
        """A row per stream and hop: `count`, `bytes`, `seconds`, and what went missing there."""
        return self._table(traffic.counters(self.trace, self.tapped), traffic.COUNTER_COLUMNS)

    @cached_property
    def connections(self) -> DataFrame:
        """A row per connection to the model: when it opened, and when and why it closed."""
        return self._table(map(vars, self.model_connections), CONNECTION_COLUMNS)

    @cached_property
    def frames(self) -> DataFrame:
        """A row per camera frame for the model: `t_s`, `bytes`. `frame(row)` gives its image."""
        columns = {"t_s": "float64", "bytes": "int64"}
        packets = tracks.submitted(self.trace, "camera")
        return self._table(({name: p[name] for name in columns} for p in packets), columns)

    @cached_property
    def gaps(self) -> list[symptoms.Gap]:
        """Each long silence and each hole in a reply: `kind`, `t_s`, `end_s`."""
        return symptoms.gaps(self)

    @cached_property
    def summary(self) -> dict[str, float]:
        """The call in figures, which comparisons average and views quote."""
        return rows.summarize(self)

    def _table(self, content: Any, columns: Mapping[str, str] | None = None) -> DataFrame:
        from livelab.analysis.table import labelled, table  # pandas is slow to load

        return labelled(table(content, columns) if columns else content, self.trace)


def grouped(analyses: Sequence[Analysis]) -> dict[str, list[Analysis]]:
    """Each variant's runs by repeat, the variants in the order in which they first appear."""
    if len({analysis.trace.simulated for analysis in analyses}) > 1:
        raise InputError(
            "Some of these runs are simulated and some are not. The simulator's timings are its "
            "own, so compare simulated runs with simulated, and real with real."
        )
    groups: dict[str, list[Analysis]] = {}
    for analysis in analyses:
        groups.setdefault(analysis.trace.manifest["name"], []).append(analysis)
    for runs in groups.values():
        runs.sort(key=lambda run: run.trace.manifest["repeat"])
    return groups
