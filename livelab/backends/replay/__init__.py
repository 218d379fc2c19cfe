"""A backend that answers with a recording's own frames."""

from livelab.backends.replay.replay import Replay

__all__ = ["Replay"]
