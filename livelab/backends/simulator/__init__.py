"""A stand-in for the Gemini Live service: an I/O-free core and a thin socket shell."""

from livelab.backends.simulator.faults import Fault
from livelab.backends.simulator.options import Simulator
from livelab.backends.simulator.replies import ToolCall
from livelab.backends.simulator.server import CALL_HEADER, Line, Server, listen

__all__ = ["CALL_HEADER", "Fault", "Line", "Server", "Simulator", "ToolCall", "listen"]
