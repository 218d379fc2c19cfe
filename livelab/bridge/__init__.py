"""The WebSocket that carries media between a client and a call."""

from livelab.bridge.app import create_app
from livelab.bridge.connection import Limits

__all__ = ["Limits", "create_app"]
