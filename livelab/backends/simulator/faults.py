"""Faults that a user asks the simulator for, and the exception that ends a connection."""

import difflib
import re
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

from livelab.errors import InputError
from livelab.service import CLOSES

POINTS = ("setup", "connected", "turn", "tool_call", "reply", "turn_complete")
CONNECTION_KINDS = ("drop", "go_away", "stall", "close", *CLOSES)
TURN_KINDS = (
    *("slow_reply", "jitter", "no_audio", "no_reply", "no_turn_complete", "no_transcripts"),
    *("refused_reply", "repeat_reply", "reply_gaps", "faint_reply", "partial_transcript"),
    *("unseen_frame", "late_turn_end", "no_voice_activity", "repeat_tool_call", "wrong_arguments"),
)
IGNORABLE = (
    *("silence_duration_ms", "prefix_padding_ms", "start_of_speech_sensitivity"),
    *("end_of_speech_sensitivity", "automatic_activity_detection", "activity_handling"),
    *("turn_coverage", "realtime_input_config", "context_window_compression", "trigger_tokens"),
    *("target_tokens", "session_resumption", "input_audio_transcription", "speech_config"),
    *("output_audio_transcription", "history_config", "media_resolution", "max_output_tokens"),
)
DROPPED = 1006  # never sent: what a client reports when a connection just ends


@dataclass(frozen=True)
class Fault:
    """Something that goes wrong on request, as in `Fault("drop", at=30)`.

    Attributes:
        kind: A fault of the connection: `drop`, `go_away`, `stall`, `close`, or one of the
            service's own closes, such as `quota`, `bad_key` or `vertex_location`. A fault of a
            turn, such as `slow_reply`, `no_audio` or `refused_reply`: docs/simulator.md lists
            them. Or `ignore_setting`.
        at: Seconds into the call. A connection fault happens once, then; a turn fault holds from
            then on. A connection fault also takes a point, and happens whenever that is reached:
            `setup`, `connected`, `turn`, `tool_call`, `reply` or `turn_complete`. By default the
            service's closes come at `setup`, and the others at `connected`.
        nth: Only the nth time that the point is reached, or only in the nth user turn. From 1.
        seconds: The delay of `slow_reply` or `late_turn_end`, a hole of `reply_gaps`, the most that
            `jitter` holds a chunk back, or the time between a `go_away` and its close.
        code: The code of `close`.
        reason: The reason of `close`, or the turnCompleteReason of `refused_reply`.
        setting: The RunConfig field that `ignore_setting` ignores.
    """

    kind: str
    at: float | str | None = None
    _: KW_ONLY
    nth: int | None = None
    seconds: float | None = None
    code: int = 1011
    reason: str | None = None
    setting: str | None = None

    def __post_init__(self) -> None:
        _choose("fault", self.kind, (*CONNECTION_KINDS, *TURN_KINDS, "ignore_setting"))
        if self.kind == "ignore_setting":
            _choose("setting to ignore", self.setting, IGNORABLE)
            if (self.at, self.nth) != (None, None):
                raise InputError("A setting is ignored for a whole call. Leave out at= and nth=.")
        if self.kind in CONNECTION_KINDS and self.at is None:
            object.__setattr__(self, "at", "setup" if self.kind in CLOSES else "connected")
        if self.kind in CONNECTION_KINDS and isinstance(self.at, str):
            _choose("point", self.at, POINTS)
        else:
            _check_seconds("at", self.at)
            if self.kind in CONNECTION_KINDS and self.nth is not None:
                raise InputError(f"A fault at {self.at} s happens once. Leave out nth=.")
        _check_seconds("seconds", self.seconds)
        if self.nth is not None and not (isinstance(self.nth, int) and self.nth >= 1):
            raise InputError(f"nth={self.nth!r} is not a count. Give 1 for the first.")
        if self.code not in (*range(1000, 1004), *range(1006, 1015), *range(3000, 5000)):
            raise InputError(f"{self.code!r} is not a WebSocket close code. Try 1008 or 1011.")

    @classmethod
    def parse(cls, text: str) -> Self:
        """Reads a fault as a command line gives it, such as `drop,at=5` or `slow_reply,nth=2`."""
        kind, *options = re.split(r",\s*(?=\w+=)", text.strip())
        fields: dict[str, Any] = {}
        for name, value in (option.split("=", 1) for option in options):
            _choose("fault option", name, ("at", "nth", "seconds", "code", "reason", "setting"))
            number = name != "reason" and re.fullmatch(r"\d*\.?\d{1,9}", value)
            fields[name] = value if not number else float(value) if "." in value else int(value)
        return cls(kind, **fields)

    def seconds_or(self, default: float) -> float:
        """`seconds`, if it was given."""
        return default if self.seconds is None else self.seconds


def _choose(what: str, value: object, known: Sequence[str]) -> None:
    if value not in known:
        nearest = difflib.get_close_matches(str(value), known, n=1)
        advice = f"Did you mean {nearest[0]!r}?" if nearest else f"Use one of: {', '.join(known)}."
        raise InputError(f"{value!r} is not a {what} that the simulator knows. {advice}")


def _check_seconds(name: str, value: object) -> None:
    if value is not None and not (isinstance(value, int | float) and 0 <= value <= 86_400):
        raise InputError(f"{name}={value!r} is not a time. Give seconds, from 0 to 86400.")


class Hangup(Exception):
    """Raised anywhere in the core to end the connection with a close code and reason."""

    def __init__(self, code: int, reason: str = "") -> None:
        super().__init__(code, reason)
        self.code = code
        self.reason = str(reason).encode(errors="replace")[:123].decode(errors="ignore")


def refusal(name: str, **fields: object) -> Hangup:
    """The service's own close of that name."""
    fields = {"model": "", "version": "v1alpha", "location": "us", "value": "x", **fields}
    return Hangup(CLOSES[name].code, CLOSES[name].reason.format(**fields))
