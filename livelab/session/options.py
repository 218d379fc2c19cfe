"""What users choose for all of a lab's calls, and what differs from one call to the next."""

import copy
import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self

from google.adk.artifacts import BaseArtifactService
from google.adk.memory import BaseMemoryService
from google.adk.sessions import BaseSessionService

from livelab.agents.stand_ins import StandIns
from livelab.arguments import Number, PathLike, as_path, as_seconds, expect
from livelab.backends import Backend
from livelab.errors import InputError
from livelab.journal.records import MAX_SECONDS
from livelab.session.requests import check_prompts


@dataclass(kw_only=True)
class LabOptions:
    """The options of `Lab`, whose docstring explains them. They are checked as they are given."""

    backend: Backend | None = None
    model: str | None = None
    tools: StandIns | None = None
    state: Mapping[str, Any] | None = None
    runs_dir: PathLike | None = "livelab-runs"
    user_id: str = "user"
    session_service: BaseSessionService | str | None = None
    artifact_service: BaseArtifactService | None = None
    memory_service: BaseMemoryService | None = None
    max_seconds: float | None = None
    setup_timeout_s: float = 15.0

    @classmethod
    def given_to(cls, taker: str, options: Mapping[str, Any]) -> Self:
        """The keyword arguments of the function named `taker`, as options."""
        if unknown := options.keys() - {field.name for field in dataclasses.fields(cls)}:
            raise InputError(f"{taker} has no option {min(unknown)!r}. See help({taker}).")
        return cls(**options)

    def __post_init__(self) -> None:
        for name, kind, what in (
            ("backend", Backend | None, "ll.Simulator(), or None for Gemini"),
            ("model", str | None, "a model's name"),
            ("tools", Mapping | None, "{name: function}"),
            ("state", Mapping | None, "a dict"),
            ("user_id", str, "a string"),
            ("session_service", BaseSessionService | str | None, "ADK's, or a URI"),
            ("artifact_service", BaseArtifactService | None, "one of ADK's"),
            ("memory_service", BaseMemoryService | None, "one of ADK's"),
        ):
            expect(name, getattr(self, name), kind, what)
        self.tools, self.state = dict(self.tools or {}), copy.deepcopy(dict(self.state or {}))
        for name, function in self.tools.items():
            if not callable(function):
                raise InputError(f"The stand-in for {name!r} must be a function, not {function!r}.")
        if self.runs_dir is not None:
            self.runs_dir = as_path(self.runs_dir, "runs_dir").absolute()
        self.setup_timeout_s = as_seconds("setup_timeout_s", self.setup_timeout_s)
        check_length("max_seconds", self.max_seconds)


@dataclass(frozen=True, kw_only=True)
class CallOptions:
    """How one call is run, apart from its variant.

    Attributes:
        source: What drives it.
        name, repeat, script, condition: Which run of a comparison it is.
        speaker: Whether a client reports what it plays, or the lab models a speaker.
        virtual: Whether it has a turn on the virtual clock.
        keep: Whether its recording stays in the lab's `runs_dir`.
        isolated: Whether it is compared with other calls, and so must share no state with them.
        user_id, session_id: ADK's session, if it is to outlive the call.
        state: What its session starts with, over the lab's own state.
        opening_prompt, keepalive, max_seconds: As for `Lab.open`.
    """

    source: Literal["session", "script", "console", "bridge", "check"] = "session"
    name: str = "default"
    repeat: int = 0
    script: str | None = None
    condition: str | None = None
    speaker: Literal["reported", "modelled"] | None = None
    virtual: bool = False
    keep: bool = True
    isolated: bool = False
    user_id: str | None = None
    session_id: str | None = None
    state: Mapping[str, Any] | None = None
    opening_prompt: str | None = None
    keepalive: str | None = None
    max_seconds: float | None = None

    def __post_init__(self) -> None:
        check_prompts(self.opening_prompt, self.keepalive)
        check_length("max_seconds", self.max_seconds)


def check_length(name: str, seconds: object) -> None:
    """Raise unless this is None, or a length that a call can have."""
    if seconds is not None and not (
        isinstance(seconds, Number) and 0 < float(seconds) <= MAX_SECONDS
    ):
        raise InputError(
            f"{name} must be a number above 0 and at most {MAX_SECONDS:,} (6 hours), "
            f"not {seconds!r}."
        )
