"""The records of a call, and their files."""

from livelab.journal.records import Manifest, Packets, Record, Trace
from livelab.journal.writer import Journal

__all__ = ["Journal", "Manifest", "Packets", "Record", "Trace"]
