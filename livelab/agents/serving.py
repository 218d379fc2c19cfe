"""Events as ADK's own servers send them, which it has no public call for."""

from google.adk.auth.auth_credential import _redact_credential_secrets
from google.adk.events import Event
from google.adk.events._internal_metadata import public_event
from pydantic_core import to_json

from livelab.agents.events import sounds


def event_frames(event: Event, *, binary: bool) -> tuple[list[bytes], str]:
    """An Event as `adk api_server` sends it, without the secrets of tools' credentials.

    With `binary`, its audio comes first, as bytes, and is left out of the JSON.
    """
    audio = {n: blob.data for n, blob in sounds(event).items() if blob.data} if binary else {}
    without = {"content": {"parts": {index: {"inline_data": {"data"}} for index in audio}}}
    fields = public_event(event).model_dump(
        mode="json", by_alias=True, exclude_none=True, exclude=without if audio else None
    )
    return list(audio.values()), to_json(_redact_credential_secrets(fields)).decode()
