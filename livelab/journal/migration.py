"""Turns a recording of format 1, which livelab 0.2.0 wrote, into today's format."""

from collections import deque
from dataclasses import replace

from livelab.journal.files import Closing
from livelab.journal.records import FORMAT, Record
from livelab.wire import Json

_WIRE_KINDS = ("open", "close", "sent", "received")


def from_format_1(
    manifest: Json, records: list[Record], lines: int, media_bytes: dict[str, int]
) -> tuple[Json, list[Record], Closing | None]:
    """The manifest, records and closing line that format 2 would have for the same call."""
    kinds = {record.kind for record in records}
    wire = ["wire"] if "open" in kinds or not manifest.get("untapped") else []
    added: Json = {"script": None, "condition": None, "model_callbacks": [], "prices": {}}
    manifest = manifest | added | {"format": FORMAT, "observed": ["queue", "events", *wire]}
    # Format 1 wrote the `end` record last, so a journal that has one is whole.
    closing = Closing(lines=lines, media_bytes=media_bytes, damage=[]) if "end" in kinds else None
    return manifest, _with_connections(records), closing


def _with_connections(records: list[Record]) -> list[Record]:
    """A frame belongs to the newest connection, and a close to the oldest that is still open."""
    numbered, newest, still_open = [], -1, deque[int]()
    for record in records:
        if record.kind == "open":
            newest += 1
            still_open.append(newest)
        number = still_open.popleft() if record.kind == "close" and still_open else max(newest, 0)
        connection = {"connection": number} if record.kind in _WIRE_KINDS else {}
        numbered.append(replace(record, data=record.data | connection))
    return numbered
