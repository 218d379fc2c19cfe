"""Several variants' runs, side by side."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from livelab.analysis import grouped
from livelab.arguments import expect
from livelab.errors import InputError, LabError
from livelab.journal.secrets import REDACTED
from livelab.results.exports import Runs
from livelab.results.recording import Recording
from livelab.wording import clip

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

    from livelab.variants import Variant


class Comparison(Runs):
    """The runs of several variants.

    Args:
        recordings: Runs that carry their variant's name, as from `lab.compare`, or a mapping from
            names to a run or a list of runs. All are simulated, or none is.
        variants: What `best` gives for each name. By default that is rebuilt from the runs.

    Attributes:
        recordings: Every run, by variant and then repeat.

    Example:
        >>> comparison = lab.compare(script, vary(silence_duration_ms=[300, 1500]))
        >>> comparison.table
        >>> Comparison({"before": load("before.zip"), "after": lab.run(script)}).differences()
    """

    _is_comparison = True

    def __init__(
        self,
        recordings: Iterable[Recording] | Mapping[str, Recording | Iterable[Recording]],
        *,
        variants: Mapping[str, Variant] | None = None,
    ) -> None:
        if isinstance(recordings, Mapping):
            recordings = [
                _named(run, str(name), repeat)
                for name, runs in recordings.items()
                for repeat, run in enumerate(_listed(runs))
            ]
        by_analysis = {run.analysis: run for run in _listed(recordings)}
        self.analyses = [run for runs in grouped(list(by_analysis)).values() for run in runs]
        self.recordings = [by_analysis[analysis] for analysis in self.analyses]
        self._variants = dict(variants or {})
        self._runs = {
            (run.name, own["script"], own["condition"], own["repeat"]): run
            for run in self.recordings
            for own in [run.trace.manifest]
        }
        if not self._runs or len(self._runs) < len(self.recordings):
            raise InputError(
                f"A Comparison needs runs that can be told apart, and got {self.recordings}. "
                "Name them: Comparison({'before': one, 'after': another})."
            )

    @property
    def table(self) -> DataFrame:
        """A row per variant: the fields that differ, and its figures as means over its runs."""
        from livelab.analysis import comparison

        return comparison.table(self.analyses)

    @property
    def sessions(self) -> DataFrame:
        """A row per run, with the figures that `table` averages."""
        from livelab.analysis import comparison

        return comparison.sessions(self.analyses)

    @property
    def turns(self) -> DataFrame:
        """Every run's `turns`, after the columns that say which run it is."""
        return self._stacked("turns")

    @property
    def transcript(self) -> DataFrame:
        """Every run's `transcript`, after the columns that say which run it is."""
        return self._stacked("transcript")

    @property
    def findings(self) -> DataFrame:
        """Every run's `findings`, after the columns that say which run it is."""
        return self._stacked("findings")

    def _stacked(self, name: str) -> DataFrame:
        from livelab.analysis import comparison

        return comparison.stacked(self.analyses, name)

    @property
    def counters(self) -> DataFrame:
        """The count at each stream and hop, with a column per variant."""
        from livelab.analysis import comparison

        return comparison.counters(self.analyses)

    @property
    def tokens(self) -> DataFrame:
        """A row per turn of each run, with its tokens by modality and its estimated cost."""
        from livelab.analysis import comparison

        return comparison.tokens(self.analyses)

    def differences(self, baseline: str | None = None) -> DataFrame:
        """How each variant differs from the baseline, by default the first.

        Each row has a `difference`, a 95% interval from `low` to `high`, and a `verdict`: `lower`,
        `higher`, `same`, `cannot tell yet` or `not measured`. Runs of named scripts are paired, and
        the interval is over the scripts, of which it takes six. For one plain Script it takes four
        runs of each variant, or none if runs are deterministic.
        """
        from livelab.analysis import differences

        return differences.differences(self.analyses, baseline)

    def best(self, by: str = "response_ms", **at_most: float) -> Variant:
        """The variant with the lowest `by`, of those with no failed run and within each limit.

        A run that missed an expectation counts as failed.

        Args:
            by: A figure of `table`.
            **at_most: The highest acceptable values of such figures.

        Raises:
            LabError: No variant qualifies. It names the nearest.

        Example:
            >>> print(comparison.best(cut_off_rate=0.05).python())
        """
        from livelab.analysis import comparison

        name = comparison.best(self.analyses, by, at_most)
        return self._variants.get(name) or _recorded_variant(self[name])

    def worst(self, by: str = "cut_off_rate") -> DataFrame:
        """`sessions`, with failed runs and then the highest `by` first.

        Example:
            >>> comparison.recordings[comparison.worst("wer").index[0]]
        """
        from livelab.analysis import comparison

        return comparison.worst(self.analyses, by)

    def transcript_differences(self, baseline: str | None = None) -> DataFrame:
        """The places where a variant heard or said something other than the baseline did."""
        from livelab.analysis import differences

        return differences.transcripts(self.analyses, baseline)

    def with_prices(self, **dollars_per_million: float) -> Comparison:
        """The same runs, costed at other prices. See `Recording.with_prices`."""
        priced = [run.with_prices(**dollars_per_million) for run in self.recordings]
        return Comparison(priced, variants=self._variants)

    def plot(self) -> Figure:
        """Plots the variants above each other on one time axis."""
        from livelab import views

        return views.plot_comparison(self.analyses)

    def plot_tradeoff(self) -> Figure:
        """Plots each variant's response time against its cut-off rate, with intervals."""
        from livelab import views

        return views.plot_tradeoff(self.analyses)

    def plot_conditions(self, metric: str = "cut_off_rate") -> Figure:
        """Plots a figure of `sessions` for each variant and condition, and names the worst runs."""
        from livelab import views

        return views.plot_conditions(self.analyses, metric)

    def __getitem__(self, key: str | tuple[str | int, ...]) -> Recording:
        """A variant's first run. Add a script, a condition or a repeat from 0 to pick another.

        Example:
            >>> comparison["silence_duration_ms=500", "ada", "snr_db=10"]
        """
        name, *rest = key if isinstance(key, tuple) and key else (key,)
        for (variant, *own), run in self._runs.items():
            left = iter(own)  # each part must come later in it than the last
            if variant == name and all(part in left for part in rest):
                return run
        runs = [tuple(part for part in known if part is not None) for known in self._runs]
        raise NoSuchRun(f"There is no run {key!r}. The runs are {clip(runs, 1000)}.")

    def __iter__(self) -> Iterator[str]:
        """The variants' names."""
        return iter(dict.fromkeys(name for name, *_ in self._runs))

    def __len__(self) -> int:
        return len(list(iter(self)))

    def __repr__(self) -> str:
        runs = f"{len(self.recordings)} runs of {', '.join(map(repr, self))}"
        return f"<Comparison, {runs}{self._badge and ', '}{self._badge}>"

    def _repr_html_(self) -> str:
        from livelab import views

        return views.comparison_html(self.analyses)


class NoSuchRun(InputError, KeyError):
    """A lookup of a variant or a repeat that a Comparison does not have."""

    __str__ = InputError.__str__  # KeyError would show the message in quotes


def _recorded_variant(run: Recording) -> Variant:
    from google.adk.agents import RunConfig  # a saved comparison opens without loading ADK

    from livelab.variants import Variant

    manifest = run.trace.manifest
    config, overrides = manifest["config"], manifest["overrides"]
    if "words" in manifest["omitted"] or REDACTED in repr((config, overrides)):
        raise LabError(
            f"The best is {run.name!r}, but its recording leaves out words or secrets of its "
            "config. Take it by that name from your own variants."
        )
    return Variant(RunConfig.model_validate(config), overrides, tuple(manifest["added"]))


def _listed(given: Recording | Iterable[Recording]) -> list[Recording]:
    runs = list(given) if isinstance(given, Iterable) else [given]
    for run in runs:
        expect("Each run", run, Recording, "a Recording, as from lab.run(), load() or .recordings")
    return runs


def _named(run: Recording, name: str, repeat: int) -> Recording:
    manifest = run.trace.manifest.copy()
    manifest["name"], manifest["repeat"] = name, repeat
    return Recording(replace(run.trace, manifest=manifest))
