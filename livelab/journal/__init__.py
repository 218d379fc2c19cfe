"""The records of a call, and their files."""

from livelab.journal.records import Json, Manifest, Packets, Record, Trace
from livelab.journal.writer import Journal

__all__ = ["Journal", "Json", "Manifest", "Packets", "Record", "Trace"]
