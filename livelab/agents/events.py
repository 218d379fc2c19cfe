"""The audio in ADK's Events."""

from google.adk.events import Event
from google.genai import types


def sounds(event: Event) -> dict[int, types.Blob]:
    """An Event's audio blobs, by the number of their part."""
    return {
        number: blob
        for number, part in enumerate((event.content and event.content.parts) or ())
        if (blob := part.inline_data) and (blob.mime_type or "").startswith("audio/")
    }
