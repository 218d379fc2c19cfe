"""One Runner and queue: an async core, `Call`, with a synchronous face, `Session`."""

from livelab.session.call import Call
from livelab.session.rig import Rig
from livelab.session.session import Session

__all__ = ["Call", "Rig", "Session"]
