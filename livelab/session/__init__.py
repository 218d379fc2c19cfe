"""A call that the lab drives: pacing its input, refusing bad input, and seeing that it ends."""

from livelab.session.call import Call
from livelab.session.options import CallOptions, LabOptions
from livelab.session.runners import Runners
from livelab.session.session import Session

__all__ = ["Call", "CallOptions", "LabOptions", "Runners", "Session"]
