"""One call into one journal. A recorder starts nothing, refuses nothing and ends nothing."""

from livelab.recorder.app import TappedApp
from livelab.recorder.recorder import Recorder

__all__ = ["Recorder", "TappedApp"]
