"""A loopback relay between any program and the Live API, which records the calls that pass."""

from livelab.relay.serving import relaying

__all__ = ["relaying"]
