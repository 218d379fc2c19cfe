"""One call, and the check of one config."""

from __future__ import annotations

import math
import wave
from collections.abc import Mapping
from copy import deepcopy
from pathlib import Path
from typing import TYPE_CHECKING, Any

from livelab.analysis import Analysis
from livelab.arguments import Number, PathLike, Whole, as_path
from livelab.errors import InputError, LabError, SessionError
from livelab.journal import files
from livelab.journal.records import Trace
from livelab.media import SPEAKER_RATE, Pcm
from livelab.results.exports import Runs
from livelab.service import Prices

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame


class _Run(Runs):
    """One trace, with the tables that need no conversation."""

    def __init__(self, trace: Trace, prices: Mapping[str, float] | None = None) -> None:
        self.trace = trace
        self.analyses = [Analysis(trace, prices)]

    @property
    def analysis(self) -> Analysis:
        """The derivations behind the tables."""
        return self.analyses[0]

    @property
    def settings(self) -> DataFrame:
        """A row per config field: `field`, `asked`, `sent`, `verdict`, `observed`."""
        return self.analysis.settings.copy()

    @property
    def findings(self) -> DataFrame:
        """A row per diagnosed fault: `code`, `severity`, `t_s`, `message`, `fix`."""
        return self.analysis.findings.copy()

    @property
    def setup(self) -> dict[str, Any] | None:
        """The first setup that ADK sent, as a plain dict to snapshot. None if none was seen."""
        return deepcopy(self.analysis.setup)


class Check(_Run):
    """What `lab.check` gives: a config's `settings`, its `findings` and the `setup` it sends."""

    def __repr__(self) -> str:
        found = self.findings.to_dict("records")
        lines = [f"{row['severity']} {row['code']}: {row['message']}" for row in found]
        settings = self.settings[["field", "asked", "sent", "verdict"]].to_string(index=False)
        return "\n".join([settings, *(lines or ["No findings."])])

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

    @property
    def events(self) -> DataFrame:
        """A row per ADK event: `t_s`, `kind`, `author`, `summary`."""
        return self.analysis.events.copy()

    @property
    def wire(self) -> DataFrame:
        """A row per WebSocket frame: `t_s`, `direction`, `kind`, `bytes`."""
        return self.analysis.wire.copy()

    @property
    def transcript(self) -> DataFrame:
        """A row per utterance, spoken or typed: `t_s`, `speaker`, `text`, `interrupted`."""
        return self.analysis.transcript.copy()

    @property
    def turns(self) -> DataFrame:
        """A row per user turn: its words, response and stop time, cut-off, tools and tokens."""
        return self.analysis.turns.copy()

    @property
    def counters(self) -> DataFrame:
        """A row per stream and hop: `count`, `bytes`, `seconds`, `longest_gap_s`."""
        return self.analysis.counters.copy()

    @property
    def connections(self) -> DataFrame:
        """A row per connection to the model: when it opened, and when and why it closed."""
        return self.analysis.connections.copy()

    @property
    def tools(self) -> DataFrame:
        """A row per tool call: `t_s`, `name`, `args`, `status`, `duration_ms`, `response`."""
        return self.analysis.tools.copy()

    @property
    def frames(self) -> DataFrame:
        """A row per camera frame that was queued: `t_s`, `bytes`. `frame(row)` gives its image."""
        return self.analysis.frames.copy()

    @property
    def prices(self) -> Prices | None:
        """US dollars per million tokens behind `cost_usd`, or None if the model has none listed."""
        return self.analysis.prices

    def with_prices(self, **dollars_per_million: float) -> Recording:
        """The same call, costed at other prices.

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
        priced = Recording(self.trace, self.analysis.price_overrides | dollars_per_million)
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
                "This recording was saved with media=False, or its media files were deleted. "
                "Open a full copy of it."
            )

    def __repr__(self) -> str:
        ending = "" if self.trace.end else ", unfinished"
        if self.error:
            ending = f", failed: {self.error}"
        label = self.trace.manifest["label"]
        return f"<Recording {self.name!r}, {self.duration_s:.1f} s, {label}{ending}>"

    def _repr_html_(self) -> str:
        from livelab import views

        return views.recording_html(self.analysis)
