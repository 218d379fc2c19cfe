"""What users configure of the simulator."""

from collections.abc import Collection, Iterable
from typing import Any, get_args

from livelab.backends.simulator.faults import Fault
from livelab.backends.simulator.guessing import TRANSFER
from livelab.backends.simulator.replies import Replies, checked_replies
from livelab.errors import InputError
from livelab.service import Platform
from livelab.speech import voice_installed


class AllowedTools:
    """The real tools that a backend may make the agent run: some by name, or True for all."""

    def __init__(self, call_tools: Iterable[str] | bool) -> None:
        self.call_tools: tuple[str, ...] | bool = call_tools is True or _all_of(
            str, call_tools or (), "call_tools", "tool names, or True"
        )

    def may_call(self, tool: str, stand_ins: Collection[str] = ()) -> bool:
        """Whether the tool is harmless, has a stand-in, or is allowed by `call_tools`."""
        if tool == TRANSFER or tool in stand_ins:
            return True
        return self.call_tools if isinstance(self.call_tools, bool) else tool in self.call_tools


class SimulatorOptions(AllowedTools):
    """The arguments of `Simulator`, checked."""

    def __init__(
        self,
        *,
        replies: Replies | None = None,
        call_tools: Iterable[str] | bool = (),
        faults: Iterable[Fault] | Fault = (),
        speech: bool | None = None,
        platform: Platform | None = None,
    ) -> None:
        if platform not in (None, *get_args(Platform)):
            raise InputError(f"platform={platform!r} is unknown. Use 'gemini-api' or 'vertex'.")
        self.replies = checked_replies(replies)
        super().__init__(call_tools)
        self.faults = _all_of(Fault, faults, "faults", "a list like [Fault('drop', at=30)]")
        self.speech = voice_installed() if speech is None else bool(speech)
        self.platform = platform

    def __repr__(self) -> str:
        # A model's own repr could show its key.
        options = vars(self) | {"replies": getattr(self.replies, "model", self.replies)}
        shown = (f"{k}={v!r}" for k, v in options.items() if v or k == "speech")
        return f"Simulator({', '.join(shown)})"


def _all_of[T](kind: type[T], given: object, name: str, advice: str) -> tuple[T, ...]:
    items: tuple[Any, ...] = (given,)
    if isinstance(given, Iterable) and not isinstance(given, str):
        items = tuple(given)
    if not all(isinstance(item, kind) for item in items):
        raise InputError(f"{name}={given!r} is not usable. Give {advice}.")
    return items
