"""Records in, tables out. Everything here is a function of a trace.

`tracks` lays the audio out in time, `dialogue` collects what each side said, `matching` pairs
inputs with replies, and `turns` measures them. pandas loads only when a table is first asked for.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from livelab.analysis import matching, tool_calls, tracks, traffic, turns
from livelab.analysis.dialogue import Dialogue, Reply
from livelab.analysis.summary import summarize
from livelab.analysis.tracks import Span, Times, Track
from livelab.errors import InputError
from livelab.journal.records import Trace
from livelab.media import Pcm
from livelab.service import Prices, profile_for
from livelab.speech import speech_spans
from livelab.wire import Json

if TYPE_CHECKING:
    from pandas import DataFrame


class Analysis:
    """The derivations of one trace, each made when first asked for.

    Times are seconds from the session's start. What cannot be known is NA: NaN in a float column,
    `pd.NA` in the others. docs/metrics.md defines every column.

    Args:
        trace: The call, finished or not.
        prices: Fields of `Prices` to use in place of the model's listed ones.
    """

    def __init__(self, trace: Trace, prices: Mapping[str, float] | None = None) -> None:
        self.trace = trace
        self.price_overrides = dict(prices or {})

    @cached_property
    def events(self) -> DataFrame:
        """A row per ADK event: `t_s`, `kind`, `author`, `summary`, `seq`.

        `kind` is `audio`, `text`, `thought`, `tool_call`, `tool_response`, `other`, or a value of
        `stream.EVENT_KINDS`.
        """
        return self._table(traffic.events(self.trace))

    @cached_property
    def wire(self) -> DataFrame:
        """A row per WebSocket frame: `t_s`, `direction`, `kind`, `bytes`, `seq`."""
        return self._table(traffic.wire(self.trace))

    @cached_property
    def transcript(self) -> DataFrame:
        """A row per utterance that has words.

        `t_s`, `speaker` (`user` or `agent`), `text`, `interrupted`, `author` (the agent's name,
        `user`, or `lab` for its own prompts) and `turn` (the row of `turns`).
        """
        return self._table(turns.transcript_rows(self), turns.TRANSCRIPT_COLUMNS)

    @cached_property
    def turns(self) -> DataFrame:
        """A row per user turn, spoken or typed, as the server took it.

        - Words: `user`, `agent`, `author` (the agent that answered last), `spoken`, and `prompt`
          (`opening` or `keepalive` if the text was the lab's).
        - Moments: `t_s` (the user began), `speech_end_s`, `reply_s` (first output), `audible_s`
          and `silent_s` (the agent could be heard), `interrupted_s`, `completed_s`.
        - Measures: `response_ms`, `stop_ms`, `cut_off`, `pause_ms` (of a cut-off), `interrupted`,
          `answered`, `audio_s` (generated), `tool_calls`, `tool_ms`, `stalled`.
        - Tokens: `prompt_tokens`, `cost_usd` and the rest of `tokens.TOKEN_COLUMNS`.
        """
        return self._table(turns.turn_rows(self), turns.TURN_COLUMNS)

    @cached_property
    def counters(self) -> DataFrame:
        """A row per stream and hop.

        `stream`, `hop`, `count`, `bytes`, `seconds`, `longest_gap_s`, and `missing_bytes`: what
        the hop before passed on and is not accounted for here.
        """
        return self._table(traffic.counters(self.trace, self.tapped), traffic.COUNTER_COLUMNS)

    @cached_property
    def connections(self) -> DataFrame:
        """A row per connection to the model.

        `opened_s`, `closed_s`, `code`, `reason`, `go_away_s` (when the warning came), `resumed`,
        `closed_by` (`client` or `server`; NA if it dropped) and `ready_s` (setupComplete).
        """
        return self._table(traffic.connections(self.trace), traffic.CONNECTION_COLUMNS)

    @cached_property
    def tools(self) -> DataFrame:
        """A row per tool call.

        `t_s`, `name`, `args`, `status` (`done`, `error`, `cancelled`, `running`, `not run`),
        `duration_ms`, `response`, `turn`, `id`, `author`, `seen` (ADK yielded it), `started_s`,
        `ended_s`, `answered_s` (toolResponse sent), `cancelled_s` (by the server), `traceback`.
        """
        return self._table(self.calls, tool_calls.TOOL_COLUMNS)

    @cached_property
    def frames(self) -> DataFrame:
        """A row per camera frame queued for the model: `t_s`, `bytes`. `frame(row)` gives it."""
        queued = self.trace.packets("camera", "queued")
        columns = {"t_s": "float64", "bytes": "int64"}
        return self._table([{name: packet[name] for name in columns} for packet in queued], columns)

    @cached_property
    def settings(self) -> DataFrame:
        """A row per config field that was set or sent."""
        from livelab.analysis.settings import settings

        return self._table(settings(self))

    @cached_property
    def findings(self) -> DataFrame:
        """A row per diagnosed fault."""
        from livelab.analysis.findings import findings

        return self._table(findings(self))

    @cached_property
    def summary(self) -> dict[str, float]:
        """The run in figures, NaN where it has nothing to measure. Times are medians over turns."""
        return summarize(self)

    def frame(self, row: int) -> bytes:
        """The image in this row of `frames`; empty if the media was left out."""
        packet = self.trace.packets("camera", "queued")[row]
        return self.trace.media("camera", int(packet["offset"]), int(packet["bytes"]))

    def track(self, who: str) -> Track:
        """Where one side's audio lies."""
        if who not in ("user", "agent"):
            raise InputError(f"There is no audio of {who!r}. Ask for 'user' or 'agent'.")
        return self.microphone if who == "user" else self.speaker

    def audio(self, who: str, start_s: float = 0.0, stop_s: float | None = None) -> tuple[Pcm, int]:
        """One side's samples, by default all of them, and their rate. Silent without media."""
        track = self.track(who)
        stop_s = track.length_s(self.trace) if stop_s is None else stop_s
        return track.render(self.trace, start_s, stop_s), tracks.RATES[track.stream]

    def stereo(self, stop_s: float | None = None) -> Iterator[Pcm]:
        """Blocks of 24 kHz samples shaped `(n, 2)`: the user left and the agent right."""
        if stop_s is None:
            stop_s = max(self.microphone.length_s(self.trace), self.speaker.length_s(self.trace))
        return tracks.stereo(self.trace, self.microphone, self.speaker, stop_s)

    @cached_property
    def user_speech(self) -> list[Span]:
        """The start and end of each stretch of speech in the user's audio; none without media."""
        return self.microphone.scan(self.trace, speech_spans) if self.has_media else []

    @cached_property
    def agent_speech(self) -> list[Span]:
        """The start and end of each stretch in which the agent could be heard."""
        return tracks.bridged(*self.audible, pause_s=0.2)

    @cached_property
    def unanswered(self) -> list[Span]:
        """The user's speech that got no reply and was not carried on into a turn that did."""
        return matching.unanswered(self)

    @cached_property
    def setup(self) -> Json | None:
        """The first setup that was sent, if the wire showed one."""
        frames = (record.data["frame"] for record in self.trace.records if record.kind == "sent")
        return next((frame["setup"] for frame in frames if "setup" in frame), None)

    @cached_property
    def tapped(self) -> bool:
        """Whether the wire of every agent that took part could be seen."""
        untapped = set(self.trace.manifest["untapped"])
        if not untapped:
            return True
        authors = {record.data.get("author") for record in self.trace.of("event")}
        return bool(self.trace.of("open")) and not untapped & authors

    @cached_property
    def has_media(self) -> bool:
        """Whether the audio and frames themselves are at hand."""
        return "media" not in self.trace.manifest["omitted"]

    @cached_property
    def prices(self) -> Prices | None:
        """The prices behind `cost_usd`: the model's or the nearest model's, with any overrides."""
        profile = profile_for(self.trace.manifest["model"], self.trace.manifest["platform"])
        if profile:
            return replace(profile.prices, **self.price_overrides)
        whole = self.price_overrides.keys() == Prices.__dataclass_fields__.keys()
        return Prices(**self.price_overrides) if whole else None

    # Steps that several tables share.

    @cached_property
    def microphone(self) -> Track:
        """The user's audio on the session's time axis."""
        return tracks.microphone(self.trace)

    @cached_property
    def speaker(self) -> Track:
        """The agent's audio on the session's time axis."""
        return tracks.speaker(self.trace)

    @cached_property
    def audible(self) -> tuple[Times, Times]:
        """When each of the agent's sounds starts and ends; without media, each of its packets."""
        if not self.has_media:
            return self.speaker.start_s, self.speaker.end_s
        spans = np.array(self.speaker.scan(self.trace, tracks.audible)).reshape(-1, 2)
        return spans[:, 0].copy(), spans[:, 1].copy()

    @cached_property
    def speech_sent_s(self) -> list[float]:
        """When each of `user_speech` ended, or was sent if a burst brought it sooner."""
        ends, mic = np.array([end for _, end in self.user_speech]), self.microphone
        packets = np.searchsorted(mic.end_s[:-1], ends)
        return list(np.minimum(ends, mic.pieces["t_s"][packets]).tolist())

    @cached_property
    def dialogue(self) -> Dialogue:
        """The inputs and the replies, not yet paired."""
        return Dialogue(self.trace, lambda: self.user_speech)

    @cached_property
    def matched(self) -> list[matching.Turn]:
        """Each input with its replies and its speech."""
        return matching.match(self)

    @cached_property
    def sounding(self) -> dict[Reply, tuple[float, Span | None]]:
        """For each reply, the seconds of audio that it held, and when it could be heard."""
        return turns.sounding(self)

    @cached_property
    def calls(self) -> list[dict[str, Any]]:
        """The rows of `tools`."""
        return tool_calls.tool_rows(self.trace, matching.turn_finder(self.matched))

    def _table(self, rows: Any, columns: Mapping[str, str] | None = None) -> DataFrame:
        from livelab.analysis.table import labelled, table

        return labelled(table(rows, columns) if columns else rows, self.trace)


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
