"""What a Recording and a Comparison both do with their runs."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from livelab.analysis import Analysis
from livelab.arguments import PathLike, as_path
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
        """Whether the other side was the simulator."""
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
        traces = [analysis.trace for analysis in self.analyses]
        return files.save(traces, path, media=media, words=words, comparison=self._is_comparison)

    def to_html(self, path: PathLike, *, media: bool = True) -> Path:
        """Writes the replay as one page that needs no kernel and no network."""
        from livelab import views

        with files.write_atomically(path) as draft:
            views.write_report(self.analyses, draft, media)
        return as_path(path)

    def replay(self, *, media: bool = True) -> HTML:
        """The replay, for a notebook. With `media`, a saved notebook holds the voice and frames."""
        from IPython.display import HTML

        from livelab import views

        html = HTML()  # type: ignore[no-untyped-call]
        # Set afterwards: the constructor would try the page as a file name, and warn of its frame.
        html.data = views.replay_html(self.analyses, media=media)
        return html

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
                run = f"[{manifest['name']}, repeat {manifest['repeat']}] "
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
