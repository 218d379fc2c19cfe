"""The `Simulator` that users configure."""

from collections.abc import Iterable
from typing import Any, TypeVar, get_args

from livelab import service
from livelab.backends.simulator.faults import Fault
from livelab.backends.simulator.replies import Replies, checked_replies
from livelab.errors import InputError
from livelab.service import Platform
from livelab.speech import load_models, voice_installed

T = TypeVar("T")


class Simulator:
    """A backend that speaks the Live API's protocol on loopback, with no key.

    It listens and answers as the model's profile says, but does not understand: by default it
    says back what it heard.

    Args:
        replies: `{pattern: answer}`, searched in order without regard to case, or a function of
            the user's words and the latest camera frame (bytes, or None). An answer is text, a
            `ToolCall`, or `""` for silence. No match, or None, gives the default reply.
        call_tools: The names of the real tools that it may call, or True for all. A tool that has
            a stand-in needs no leave.
        faults: What should go wrong.
        speech: Whether to transcribe and speak. Otherwise it marks utterances by their length and
            hums. By default it does if the `voice` extra is installed.
        platform: `"gemini-api"` or `"vertex"`. By default the model's name decides.

    Example:
        >>> Simulator(replies={"hello": "Good morning."}, faults=[Fault("drop", at=30)])
    """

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
        self.call_tools: tuple[str, ...] | bool = call_tools is True or _all_of(
            str, call_tools or (), "call_tools", "tool names, or True"
        )
        self.faults = _all_of(Fault, faults, "faults", "a list like [Fault('drop', at=30)]")
        self.speech = voice_installed() if speech is None else bool(speech)
        self.platform = platform

    def __repr__(self) -> str:
        shown = (f"{k}={v!r}" for k, v in vars(self).items() if v or k == "speech")
        return f"Simulator({', '.join(shown)})"

    @property
    def deterministic(self) -> bool:
        """Whether the same input is sure to give the same output."""
        return not callable(self.replies)

    def may_call(self, tool: str) -> bool:
        """Whether `call_tools` allows the real tool of that name."""
        return self.call_tools if isinstance(self.call_tools, bool) else tool in self.call_tools

    def prepare(self) -> None:
        """Loads the speech models if they are used, downloading them the first time."""
        if self.speech:
            load_models()

    def platform_for(self, model: str) -> Platform:
        """The platform that is simulated for a model."""
        return self.platform or service.platform_for(model)

    def describe(self, model: str) -> str:
        """Says which profile stands for a model, and whether speech is real."""
        profile = service.profile_for(model, self.platform)
        if profile is None:
            return "not a live model"
        nearest = "" if service.is_profiled(model, self.platform) else " (the nearest)"
        speech = "hearing and speaking" if self.speech else "humming, with no transcription"
        return f"profile {profile.name}{nearest}, {speech}"


def _all_of[T](kind: type[T], given: object, name: str, advice: str) -> tuple[T, ...]:
    items: tuple[Any, ...] = (given,)
    if isinstance(given, Iterable) and not isinstance(given, str):
        items = tuple(given)
    if not all(isinstance(item, kind) for item in items):
        raise InputError(f"{name}={given!r} is not usable. Give {advice}.")
    return items
