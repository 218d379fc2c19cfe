"""What to send in a call, written down once so that every variant gets the same."""

from livelab.script.loading import scripts
from livelab.script.script import Script

__all__ = ["Script", "scripts"]
