"""What a Recording and a Comparison both do with their runs."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from livelab.analysis import Analysis
from livelab.arguments import PathLike, as_path, expect_switches
from livelab.errors import Unhealthy
from livelab.journal import files
from livelab.journal.records import badge_of

if TYPE_CHECKING:
    from IPython.display import HTML
    from matplotlib.figure import Figure


class Runs:
    """One or more analysed runs, to save, replay and check."""

    analyses: list[Analysis]
    _is_comparison = False

    @property
    def simulated(self) -> bool:
        """Whether the answers are the simulator's."""
        return self.analyses[0].trace.simulated

    @property
    def _badge(self) -> str:
        return badge_of(*(analysis.trace for analysis in self.analyses))

    def save(self, path: PathLike, *, media: bool = True, words: bool = True) -> Path:
        """Writes one zip file, which `load` opens.

        Args:
            path: Where to write. A file there is replaced only once the new one is whole.
            media: False leaves out audio and camera frames.
            words: False leaves out transcripts, instructions and tools' data.
        """
        expect_switches(media=media, words=words)
        traces = [analysis.trace for analysis in self.analyses]
        return files.save(traces, path, media=media, words=words, comparison=self._is_comparison)

    def to_html(self, path: PathLike, *, media: bool = True) -> Path:
        """Writes the replay as one page that needs no kernel and no network."""
        from livelab import views

        expect_switches(media=media)
        with files.write_atomically(path) as draft:
            views.write_report(self.analyses, draft, media)
        return as_path(path)

    def replay(self, *, media: bool = True) -> HTML:
        """The replay, for a notebook. With `media`, a saved notebook holds the voice and frames."""
        from IPython.display import HTML

        from livelab import views

        expect_switches(media=media)
        html = HTML()  # type: ignore[no-untyped-call]
        # Set afterwards: the constructor would try the page as a file name, and warn of its frame.
        html.data = views.replay_html(self.analyses, media=media)
        return html

    def plot_timing(self) -> Figure:
        """Plots where the response time went: to the server, tools, ADK or the client.

        A call has a bar for each turn, and a Comparison one for each variant's mean.
        """
        from livelab import views

        return views.plot_timing(self.analyses)

    def plot_tokens(self) -> Figure:
        """Plots the size of the context, turn by turn."""
        from livelab import views

        return views.plot_tokens(self.analyses)

    def assert_healthy(self, ignore: str | Iterable[str] = ()) -> None:
        """Asserts that no run has an error or a warning among its findings, or ended badly.

        Args:
            ignore: Codes of findings to let pass.

        Raises:
            Unhealthy: An AssertionError that lists each finding with its fix.

        Example:
            >>> lab.run(script, config).assert_healthy(ignore=["cut-off"])
        """
        __tracebackhide__ = True  # pytest then points at the caller
        ignored = {ignore} if isinstance(ignore, str) else set(ignore or ())
        lines = []
        for analysis in self.analyses:
            manifest, found = analysis.trace.manifest, analysis.findings
            run = ""
            if self._is_comparison:
                names = filter(None, (manifest["name"], manifest["script"], manifest["condition"]))
                run = f"[{', '.join(names)}, repeat {manifest['repeat']}] "
            for row in found[found["severity"] != "note"].to_dict("records"):
                if row["code"] not in ignored:
                    when = f" at {row['t_s']:.1f} s" if (row["t_s"] or 0) > 0 else ""
                    lines.append(f"{run}{row['severity']} {row['code']}{when}: {row['message']}")
                    lines.append(f"    Fix: {row['fix']}")
            if analysis.trace.error and not (found["severity"] == "error").any():
                lines.append(f"{run}error: {analysis.trace.error}")
        if lines:
            heading = f"Not healthy ({self._badge}):" if self._badge else "Not healthy:"
            raise Unhealthy("\n".join([heading, *lines]))

    def assert_no_worse_than(
        self, baseline: Runs | PathLike, *, ignore: str | Iterable[str] = (), **margins: float
    ) -> None:
        """Asserts that nothing got worse since a baseline, run by the same scripts and variants.

        It fails on a new finding, a changed setup, other tool calls or agents, or a metric that
        is worse by more than its margin and, where runs vary by chance, its interval.

        Args:
            baseline: A Recording, a Comparison, or the path of a saved one.
            ignore: Codes of findings to let pass, and any of `setup`, `tools`, `agents`, `runs`.
            **margins: How much worse a metric may be, in its own unit.

        Raises:
            Unhealthy: An AssertionError that says what changed, and in which runs.

        Example:
            >>> lab.run(script).assert_no_worse_than("baseline.zip", response_ms=200)
        """
        __tracebackhide__ = True
        from livelab.analysis.regressions import regressions
        from livelab.journal import reading

        if isinstance(baseline, Runs):
            before = baseline.analyses
        else:
            before = list(map(Analysis, reading.load(as_path(baseline, "baseline"))[0]))
        ignored = {ignore} if isinstance(ignore, str) else set(ignore or ())
        if problems := regressions(self.analyses, before, ignored, margins):
            heading = "Worse than the baseline" + (f" ({self._badge}):" if self._badge else ":")
            advice = "If this is intended, save these runs as the new baseline."
            raise Unhealthy("\n".join([heading, *problems, advice]))
