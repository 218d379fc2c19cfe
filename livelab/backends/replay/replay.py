"""A recording as a backend."""

from collections.abc import Collection, Iterable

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


class Replay(LoopbackBackend):
    """A backend that answers with a recording's own server frames and closes, with no key.

    Each comes at its recorded delay after the input that preceded it. When the client departs from
    the recording, the call ends and says where.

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
        self.platform = trace.manifest["platform"]

    def route(self, stand_ins: Collection[str] = ()) -> Route:
        return _Route(Progress(self._trace, self._steps, lambda t: self.may_call(t, stand_ins)))

    def label(self, model: str, platform: Platform | None) -> str:
        original = self._trace.manifest
        return f"{self.tag}: the call of {original['started']} ({original['label']})"


class _Route(LoopbackRoute):
    def __init__(self, progress: Progress) -> None:
        super().__init__(shared_server().routes)
        self._progress = progress

    def peer(self, path: str, offload: Offload) -> Peer:
        return Player(self._progress)
