"""The simulator as a backend."""

from collections.abc import Collection, Mapping

from google.adk.models import BaseLlm, Gemini

from livelab import service
from livelab.backends.backend import Backend, Route
from livelab.backends.simulator.context import CallState
from livelab.backends.simulator.loopback import LoopbackBackend, shared_server
from livelab.backends.simulator.options import SimulatorOptions
from livelab.backends.simulator.server import Server, listen
from livelab.errors import NoBackend
from livelab.service import Platform
from livelab.speech import load_models


class Simulator(SimulatorOptions, LoopbackBackend):
    """A backend that speaks the Live API's protocol on loopback, with no key.

    It listens and answers as the model's profile says, but does not understand: by default it
    says back what it heard.

    Args:
        replies: `{pattern: answer}`, searched in order without regard to case, or a function of
            the user's words and the latest camera frame (bytes, or None). An answer is text, a
            `ToolCall`, a list of those, or `""` for silence. No match, or None, gives the default
            reply. Or an ADK text model, which then decides every answer.
        call_tools: The names of the real tools that it may call, or True for all. A tool that has
            a stand-in may always be called.
        faults: What should go wrong.
        speech: Whether to transcribe and speak. Otherwise it marks utterances by their length and
            hums. By default it does if the `voice` extra is installed.
        platform: `"gemini-api"` or `"vertex"`. By default the model's name decides.

    Example:
        >>> Simulator(replies={"hello": "Good morning."}, faults=[Fault("drop", at=30)])
    """

    name = "simulator"
    title = "the simulator"
    tag = "SIMULATED"

    @property
    def deterministic(self) -> bool:
        return isinstance(self.replies, Mapping)

    def prepare(self) -> None:
        """Starts listening, and loads the speech models, downloading them the first time."""
        super().prepare()
        if self.speech:
            load_models()

    def route(self, stand_ins: Collection[str] = ()) -> Route:
        return shared_server().route(CallState(self, frozenset(stand_ins)))

    async def listen(self, port: int = 0) -> Server:
        """Serves any client, on a loopback port and the running loop."""
        return await listen(port, CallState(self))

    def label(self, model: str, platform: Platform | None) -> str:
        """Says which profile stands for a model, and whether speech is real."""
        profile = service.profile_for(model, platform)
        if profile is None:
            return f"{self.tag}: not a live model"
        nearest = "" if service.is_profiled(model, platform) else " (the nearest)"
        speech = "hearing and speaking" if self.speech else "humming, with no transcription"
        answers = f", answers by {self.replies.model}" if isinstance(self.replies, BaseLlm) else ""
        return f"{self.tag}: profile {profile.name}{nearest}, {speech}{answers}"


class Rehearsal(Simulator):
    """A humming simulator that takes each model's platform and location from another backend."""

    def __init__(self, real: Backend) -> None:
        super().__init__(speech=False)
        self._real = real

    def platform_of(self, model: Gemini) -> Platform:
        try:
            return self._real.platform_of(model)
        except NoBackend:
            return super().platform_of(model)

    def location_of(self, model: Gemini) -> str:
        return self._real.location_of(model)
