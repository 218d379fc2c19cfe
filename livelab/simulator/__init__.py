"""A stand-in for the Gemini Live service: an I/O-free core and a thin socket shell."""

from livelab.simulator.faults import Fault
from livelab.simulator.options import Simulator
from livelab.simulator.replies import ToolCall
from livelab.simulator.server import CALL_HEADER, Line, Server, listen

__all__ = ["CALL_HEADER", "Fault", "Line", "Server", "Simulator", "ToolCall", "listen"]
