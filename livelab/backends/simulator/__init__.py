"""A stand-in for the Gemini Live service: an I/O-free core and a thin socket shell."""

from livelab.backends.simulator.faults import Fault
from livelab.backends.simulator.replies import ToolCall
from livelab.backends.simulator.simulator import Simulator

__all__ = ["Fault", "Simulator", "ToolCall"]
