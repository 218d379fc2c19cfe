"""The records of a call, and their files."""

from livelab.journal.records import Json, Manifest, Packets, Record, Trace

__all__ = ["Json", "Manifest", "Packets", "Record", "Trace"]
