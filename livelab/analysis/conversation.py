"""One call, worked out from its records as far as the turns. Each step is taken once, on demand."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from pydantic.alias_generators import to_snake

from livelab.analysis import echo, matching, tracks
from livelab.analysis.clips import Clip, clips
from livelab.analysis.connections import ModelConnection, connections
from livelab.analysis.dialogue import Dialogue, Reply
from livelab.analysis.messages import Kind, Message, messages
from livelab.analysis.tool_calls import ToolRun, tool_runs
from livelab.analysis.tracks import FRAME_S, Span, Times, Track
from livelab.analysis.turns import Turn
from livelab.errors import InputError
from livelab.journal.records import Trace
from livelab.media import Pcm
from livelab.service import DEFAULT_SILENCE_MS, Prices, Profile, profile_for
from livelab.speech import speech_spans
from livelab.wire import Json, member

ON_BY_DEFAULT = ("input_audio_transcription", "output_audio_transcription")  # in a RunConfig


class Conversation:
    """What was said and heard in a call, finished or not. Times are seconds from its start."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self._by_kinds: dict[tuple[Kind, ...], list[Message]] = {}

    @cached_property
    def setup(self) -> Json | None:
        """The first setup that was sent, as a plain dict to snapshot. None if none was seen."""
        return next((each.setup for each in self.model_connections if each.setup), None)

    @cached_property
    def config(self) -> Json:
        """The settings in force, by RunConfig's names: as sent, or else as asked for."""
        asked: Json = {name: {} for name in ON_BY_DEFAULT} | self.trace.manifest["config"]
        settings = flat_setup(self.setup) if self.setup else asked
        return {name: value for name, value in settings.items() if value is not None}

    @cached_property
    def detection(self) -> Json:
        """The settings of the server's voice activity detection."""
        realtime = self.config.get("realtime_input_config")
        return dict(member(realtime, "automatic_activity_detection", dict))

    @cached_property
    def silence_ms(self) -> int:
        """How long a silence ends a spoken turn."""
        given = self.detection.get("silence_duration_ms")
        return int(given) if isinstance(given, int | float) else DEFAULT_SILENCE_MS

    @cached_property
    def tapped(self) -> bool:
        """Whether the wire of every agent that took part could be seen."""
        untapped = set(self.trace.manifest["untapped"])
        authors = {record.data.get("author") for record in self.trace.of("event")}
        seen = not untapped or (bool(self.trace.of("open")) and not untapped & authors)
        return seen and "wire" in self.trace.manifest["observed"]

    @cached_property
    def has_media(self) -> bool:
        """Whether the audio and frames themselves are at hand, and whole."""
        return "media" not in self.trace.manifest["omitted"] and not tracks.cut_short(self.trace)

    @property
    def has_words(self) -> bool:
        """Whether transcripts, text and tools' data are at hand."""
        return "words" not in self.trace.manifest["omitted"]

    @cached_property
    def profile(self) -> Profile | None:
        """What is known of the call's model, or None if it is not a live model of Gemini's."""
        return profile_for(self.trace.manifest["model"], self.trace.manifest["platform"])

    @cached_property
    def prices(self) -> Prices | None:
        """US dollars per million tokens behind `cost_usd`, or None if the model has none listed."""
        manifest = self.trace.manifest
        own = {k: v for k, v in manifest["prices"].items() if k in Prices.__dataclass_fields__}
        if self.profile:
            return replace(self.profile.prices, **own)
        return Prices(**own) if len(own) == len(Prices.__dataclass_fields__) else None

    @cached_property
    def model_connections(self) -> list[ModelConnection]:
        """The connections to the model, in order."""
        return connections(self.trace)

    def connection_at(self, t_s: float) -> ModelConnection | None:
        """The latest connection that had opened by then."""
        opened = bisect_right(self.model_connections, t_s, key=lambda each: each.opened_s)
        return self.model_connections[opened - 1] if opened else None

    def lost_between(self, start_s: float, end_s: float) -> ModelConnection | None:
        """The first connection that ended then, other than by a hang-up or a transfer."""
        lost = (each for each in self.model_connections if each.go_away_s or not each.hung_up)
        return next((each for each in lost if start_s <= (each.closed_s or -1) <= end_s), None)

    @cached_property
    def messages(self) -> list[Message]:
        """What each side sent, in order."""
        return messages(self.trace, self._from_wire)

    def of(self, *kinds: Kind) -> list[Message]:
        """The messages of these kinds."""
        if kinds not in self._by_kinds:
            self._by_kinds[kinds] = [m for m in self.messages if m.kind in kinds]
        return self._by_kinds[kinds]

    @cached_property
    def replies(self) -> list[Reply]:
        """The model's replies, each with how much audio it held and when that could be heard."""
        replies = [reply for reply in self._dialogue.replies if reply.offset is not None]
        offsets = [reply.offset or 0 for reply in replies]
        delivered, track = tracks.delivered(self.trace), self.speaker
        starts, ends = self._sounds
        for reply, own, played in zip(
            replies,
            tracks.split(delivered, offsets),
            tracks.split(track.pieces, offsets),
            strict=True,
        ):
            reply.pieces = played
            reply.audio_s = float(tracks.seconds(delivered[own], "speaker").sum())
            if played.stop > played.start:
                start_s, end_s = track.start_s[played.start], track.end_s[played.stop - 1]
                a, b = ends.searchsorted(start_s + FRAME_S), starts.searchsorted(end_s - FRAME_S)
                if b > a:
                    reply.audible = float(max(start_s, starts[a])), float(min(end_s, ends[b - 1]))
        return self._dialogue.replies

    @cached_property
    def tool_runs(self) -> list[ToolRun]:
        """The tool calls, each with the number of its turn."""
        return self._matched[1]

    @cached_property
    def user_turns(self) -> list[Turn]:
        """Each input, with its speech, replies and tools."""
        return self._matched[0]

    @cached_property
    def microphone(self) -> Track:
        """The user's audio on the call's time axis."""
        return tracks.microphone(self.trace)

    @cached_property
    def speaker(self) -> Track:
        """The agent's audio on the call's time axis."""
        return tracks.speaker(self.trace)

    @cached_property
    def clips(self) -> list[Clip]:
        """The clips that a script played, if one did."""
        return clips(self.trace, self.microphone)

    @cached_property
    def user_speech(self) -> list[Span]:
        """The start and end of each stretch of the user's own speech; none without media."""
        if self.clips and self.has_media:  # its speech was found before any noise was added
            return [span for clip in self.clips for span in clip.speech]
        return self._voices[0]

    @cached_property
    def echoes(self) -> list[echo.Echo]:
        """The stretches in which the microphone carried the agent's voice."""
        return self._voices[1]

    @cached_property
    def speech_sent_s(self) -> list[float]:
        """When each of `user_speech` ended, or was sent if a burst brought it sooner."""
        ends_s, mic = np.array([end_s for _, end_s in self.user_speech]), self.microphone
        packets = np.searchsorted(mic.end_s[:-1], ends_s)
        return list(np.minimum(ends_s, mic.pieces["t_s"][packets]).tolist())

    @cached_property
    def agent_speech(self) -> list[Span]:
        """The start and end of each stretch in which the agent could be heard."""
        return tracks.bridged(*self._sounds, pause_s=0.2)

    @cached_property
    def unanswered(self) -> list[Span]:
        """The user's speech that got no reply and was not carried on into a turn that did."""
        taken = [t for t in self.user_turns if t.outputs or t.tools or t.interrupted_s is not None]
        spans = sorted(span for turn in taken for span in turn.speech)
        return [
            (start_s, end_s)
            for start_s, end_s in self.user_speech
            if not (begun := bisect_left(spans, (end_s,))) or spans[begun - 1][1] <= start_s
        ]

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

    def frame(self, row: int) -> bytes:
        """The image of this camera frame; empty if the media was left out."""
        packet = tracks.submitted(self.trace, "camera")[row]
        return self.trace.media("camera", int(packet["offset"]), int(packet["bytes"]))

    @cached_property
    def _from_wire(self) -> bool:
        return self.tapped and (self.setup is not None or not self.trace.of("event"))

    @cached_property
    def _dialogue(self) -> Dialogue:
        return Dialogue(self.messages, self.user_speech)

    @cached_property
    def _sounds(self) -> tuple[Times, Times]:
        """When each of the agent's sounds starts and ends; without media, each of its packets."""
        if not self.has_media:
            return self.speaker.start_s, self.speaker.end_s
        spans = np.array(self.speaker.scan(self.trace, tracks.audible)).reshape(-1, 2)
        return spans[:, 0].copy(), spans[:, 1].copy()

    @cached_property
    def _voices(self) -> echo.Separated:
        voices = self.microphone.scan(self.trace, speech_spans) if self.has_media else []
        return echo.separate(self.trace, self.microphone, self.speaker, voices)

    @cached_property
    def _matched(self) -> tuple[list[Turn], list[ToolRun]]:
        inputs, silence_s = self._dialogue.inputs, self.silence_ms / 1000
        sent_s = self.speech_sent_s if self.has_media else self.microphone.pieces["t_s"].tolist()
        queues = not (self.profile and self.profile.text_interrupts)
        turns = matching.match(inputs, self.replies, sent_s, self.has_media, queues)
        matching.share_speech(turns, self.user_speech, self.speech_sent_s, silence_s)
        turns.sort(key=lambda turn: turn.t_s)
        tools = tool_runs(self.trace, self.messages, self._from_wire)
        matching.share_tools(turns, tools)
        return turns, tools


def flat_setup(setup: Json) -> Json:
    """A setup frame's fields under RunConfig's names."""
    fields = _snake(setup)
    generation = member(fields, "generation_config", dict)
    return {k: v for k, v in (generation | fields).items() if k != "generation_config"}


def _snake(value: Any) -> Any:
    if isinstance(value, dict):
        return {to_snake(key): _snake(item) for key, item in value.items()}
    return [_snake(item) for item in value] if isinstance(value, list) else value
