"""Two things done as ADK's own servers do them, which it has no public call for."""

from pathlib import Path

from google.adk.auth.auth_credential import _redact_credential_secrets
from google.adk.events import Event
from google.adk.events._internal_metadata import public_event
from google.adk.sessions import BaseSessionService
from pydantic_core import to_json

from livelab.adk.events import sounds
from livelab.errors import InputError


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


def session_service_from(uri: str, agents_dir: Path | None) -> BaseSessionService:
    """The service that `adk web --session_service_uri` makes, custom schemes included."""
    from google.adk.cli.service_registry import load_services_module
    from google.adk.cli.utils.service_factory import create_session_service_from_options

    if agents_dir:
        load_services_module(str(agents_dir))
    try:
        return create_session_service_from_options(
            base_dir=agents_dir or ".", session_service_uri=uri
        )
    except ImportError as error:
        raise InputError(f"The session service needs a package: {error}") from None
    except ValueError:
        # ADK's message and its causes can quote the URI, password and all.
        raise InputError(
            "ADK cannot open the session service's URI. Give one such as sqlite:///sessions.db "
            "or postgresql+asyncpg://user:password@host/db, and install its driver."
        ) from None
