"""One call, and the check of one config."""

import math
import wave
from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, cast

from livelab.analysis import Analysis
from livelab.arguments import Number, PathLike, Whole, as_path
from livelab.errors import InputError, LabError, SessionError, printable
from livelab.journal import files
from livelab.journal.records import Trace
from livelab.media import SPEAKER_RATE, Pcm
from livelab.results.exports import Runs
from livelab.service import Prices

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def _shared[T](derived: Callable[[Analysis], T]) -> T:
    """A cached property of Analysis as one of a result. Each read gives a copy, safe to change."""
    read = property(lambda run: deepcopy(derived.__get__(run.analysis)), doc=derived.__doc__)
    return cast(T, read)


class _Run(Runs):
    """One trace, with the tables that need no conversation."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.analysis = Analysis(trace)
        self.analyses = [self.analysis]

    settings = _shared(Analysis.settings)
    findings = _shared(Analysis.findings)
    setup = _shared(Analysis.setup)


class Check(_Run):
    """What `lab.check` gives: a config's `settings`, its `findings` and the `setup` it sends."""

    def __repr__(self) -> str:
        found = self.findings.to_dict("records")
        lines = [f"{row['severity']} {row['code']}: {row['message']}" for row in found]
        settings = self.settings[["field", "asked", "sent", "verdict"]].to_string(index=False)
        return printable("\n".join([settings, *(lines or ["No findings."])]))

    def _repr_html_(self) -> str:
        from livelab import views

        return views.check_html(self.analysis)


class Recording(_Run):
    """One call: its tables, audio and camera frames.

    Tables are pandas frames, made when first read; docs/metrics.md defines their columns. Times are
    seconds from the session's start, and a value that cannot be known is NA.

    Example:
        >>> recording = lab.run(Script().play(samples.hesitant))
        >>> recording.turns[["user", "response_ms", "cut_off"]]
    """

    turns = _shared(Analysis.turns)
    transcript = _shared(Analysis.transcript)
    tools = _shared(Analysis.tools)
    events = _shared(Analysis.events)
    wire = _shared(Analysis.wire)
    counters = _shared(Analysis.counters)
    connections = _shared(Analysis.connections)
    frames = _shared(Analysis.frames)
    prices = _shared(Analysis.prices)

    @property
    def name(self) -> str:
        """The name of the variant that was run."""
        return self.trace.manifest["name"]

    @property
    def error(self) -> SessionError | None:
        """Why the call ended badly, with its `code` and `reason`, or None."""
        return self.trace.error

    @property
    def duration_s(self) -> float:
        """How long the call lasted, or has lasted."""
        return self.trace.duration_s

    def with_prices(self, **dollars_per_million: float) -> Recording:
        """The same call, costed at other prices, which `save` keeps.

        Args:
            **dollars_per_million: Any of `text_in`, `audio_in`, `image_in`, `text_out` and
                `audio_out`. A model without listed prices needs all five.
        """
        names = list(Prices.__dataclass_fields__)
        for name, price in dollars_per_million.items():
            if name not in names or not isinstance(price, Number) or not 0 <= price < math.inf:
                raise InputError(
                    f"{name}={price!r} is no price. Give 0 or more for any of {names}."
                )
        manifest = self.trace.manifest.copy()
        manifest["prices"] = manifest["prices"] | {
            k: float(v) for k, v in dollars_per_million.items()
        }
        priced = Recording(replace(self.trace, manifest=manifest))
        if priced.prices is None:
            model = self.trace.manifest["model"]
            raise InputError(f"No prices are listed for {model!r}. Give all of {names}.")
        return priced

    def frame(self, row: int) -> bytes:
        """The bytes of the image in this row of `frames`."""
        self._need_media()
        count = len(self.analysis.frames)
        if not (isinstance(row, Whole) and -count <= row < count):
            raise InputError(f"There is no frame {row!r}: this call has {count}, counted from 0.")
        return self.analysis.frame(row)

    def audio(self, who: str) -> tuple[Pcm, int]:
        """One side's sound, with sample 0 at the session's start.

        Args:
            who: `"user"`, or `"agent"`: as the client reported playing it, or else as a speaker
                would that plays at once and stops on an interruption.

        Returns:
            Mono int16 samples, and their rate.

        Raises:
            LabError: The recording was saved without its media.
        """
        self._need_media()
        return self.analysis.audio(who)

    def to_wav(self, path: PathLike) -> Path:
        """Writes a 24 kHz stereo WAV file, with the user on the left and the agent on the right."""
        self._need_media()
        blocks = self.analysis.stereo()
        with (
            files.write_atomically(path) as draft,
            draft.open("wb") as file,
            wave.open(file, "wb") as wav,
        ):
            wav.setparams((2, 2, SPEAKER_RATE, 0, "NONE", ""))
            for block in blocks:
                wav.writeframes(block.tobytes())
        return as_path(path)

    def plot(self) -> Figure:
        """Plots both sides' waveforms, with turns, interruptions, tool calls and frames marked."""
        from livelab import views

        return views.plot_comparison(self.analyses)

    def _need_media(self) -> None:
        if not self.analysis.has_media:
            raise LabError(
                "This recording was saved with media=False, or its media files are damaged. "
                "Open a full copy of it."
            )

    def __repr__(self) -> str:
        ending = "" if self.trace.end else ", unfinished"
        if self.error:
            ending = f", failed: {self.error}"
        label = self.trace.manifest["label"]
        return printable(f"<Recording {self.name!r}, {self.duration_s:.1f} s, {label}{ending}>")

    def _repr_html_(self) -> str:
        from livelab import views

        return views.recording_html(self.analysis)


def replayable(recording: Recording) -> Trace:
    """A recording's trace, or an error if too little is left of it to run the call again."""
    trace = recording.trace
    if trace.damage and not recording.analysis.has_media:
        raise InputError(f"This recording is damaged. {' '.join(trace.damage)}")
    if omitted := trace.manifest["omitted"]:
        raise InputError(f"This recording was saved without its {' and '.join(omitted)}.")
    return trace
