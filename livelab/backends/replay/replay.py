"""A recording as a backend."""

import contextlib
from collections.abc import Collection, Iterable

from google.adk.agents import RunConfig
from pydantic import ValidationError

from livelab.analysis.conversation import ON_BY_DEFAULT
from livelab.arguments import expect
from livelab.backends.backend import Route
from livelab.backends.replay.player import Player, Progress
from livelab.backends.replay.steps import connections
from livelab.backends.simulator.loopback import LoopbackBackend, shared_server
from livelab.backends.simulator.server import LoopbackRoute, Peer
from livelab.backends.simulator.timeline import Offload
from livelab.errors import InputError
from livelab.results.recording import Recording, replayable
from livelab.service import Platform
from livelab.variants import Variant


class Replay(LoopbackBackend):
    """A backend that answers with a recording's own server frames and closes, with no key.

    Each comes at its recorded delay after the input that preceded it. When the client departs from
    the recording, the call ends and says where. A lab that is given no config uses the call's own.

    Args:
        recording: A call whose wire was seen, with its media and words.
        call_tools: The names of the real tools that it may call, or True for all. A tool that has
            a stand-in may always be called.

    Example:
        >>> Lab(agent, backend=Replay(recording)).run(Script().replay(recording))
    """

    name = "replay"
    title = "a replay"
    tag = "REPLAYED"
    deterministic = True

    def __init__(self, recording: Recording, *, call_tools: Iterable[str] | bool = ()) -> None:
        super().__init__(call_tools)
        expect("What Replay is given", recording, Recording, "one Recording, as from ll.load(path)")
        self._trace = trace = replayable(recording)
        self._steps = connections(trace)
        if not self._steps:
            raise InputError("This recording has no connection to a model, so nothing to replay.")
        self.platform, self.variant = trace.manifest["platform"], _recorded_config(recording)

    def route(self, stand_ins: Collection[str] = ()) -> Route:
        return _Route(Progress(self._trace, self._steps, lambda t: self.may_call(t, stand_ins)))

    def label(self, model: str, platform: Platform | None) -> str:
        original = self._trace.manifest
        return f"{self.tag}: the call of {original['started']} ({original['label']})"


def _recorded_config(recording: Recording) -> Variant:
    """The call's RunConfig, less its secrets and any setting that this ADK does not take."""
    manifest = recording.trace.manifest
    fields = dict(manifest["config"])
    if "queue" not in manifest["observed"]:  # no RunConfig was seen, so its setup stands for one
        fields = dict.fromkeys(ON_BY_DEFAULT) | recording.analysis.config
    fields.pop("http_options", None)
    if isinstance(resumption := fields.get("session_resumption"), dict):
        fields["session_resumption"] = {k: v for k, v in resumption.items() if k != "handle"}
    taken = {}
    for name, value in fields.items():
        with contextlib.suppress(ValidationError):
            RunConfig.model_validate({name: value})
            taken[name] = value
    return Variant(RunConfig.model_validate(taken), added=tuple(manifest["added"]))


class _Route(LoopbackRoute):
    def __init__(self, progress: Progress) -> None:
        super().__init__(shared_server().routes)
        self._progress = progress

    def peer(self, path: str, offload: Offload) -> Peer:
        return Player(self._progress)
