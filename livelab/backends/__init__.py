"""What answers a call. Each backend says where to connect, its label and its clock."""

from livelab.backends.backend import Backend, Route
from livelab.backends.gemini import GeminiBackend
from livelab.backends.replay import Replay
from livelab.backends.simulator import Fault, Simulator, ToolCall

__all__ = ["Backend", "Fault", "GeminiBackend", "Replay", "Route", "Simulator", "ToolCall"]
