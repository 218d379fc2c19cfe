"""Refuses, at the call, the requests that would kill ADK's sender without a word."""

from google.adk.agents.live_request_queue import LiveRequest

from livelab.errors import InputError

MAX_TEXT_CHARS = 1_000_000
MAX_BLOB_BYTES = 20 << 20


def check_text(text: object) -> None:
    """Raise unless this is text that can be a turn."""
    if not isinstance(text, str) or not text.strip():
        raise InputError(f"A typed turn must be a string with words in it, not {text!r:.80}.")
    if len(text) > MAX_TEXT_CHARS:
        raise InputError(f"The text has {len(text):,} characters; the limit is {MAX_TEXT_CHARS:,}.")


def check_prompts(*prompts: object) -> None:
    """Raise unless each is text that can be a turn, or None."""
    for prompt in prompts:
        if prompt is not None:
            check_text(prompt)


def check_request(request: object) -> None:
    """Raise unless ADK can send this request."""
    if not isinstance(request, LiveRequest):
        raise InputError(
            f"send() takes a LiveRequest, not a {type(request).__name__}. Text goes as content, "
            "never as a blob: use send_text()."
        )
    blob, content = request.blob, request.content
    if blob is not None:
        data = getattr(blob, "data", None)
        if not isinstance(data, bytes) or not data:
            raise InputError("The Blob has no data. Give it bytes; for text, use send_text().")
        if len(data) > MAX_BLOB_BYTES:
            raise InputError(f"The Blob has {len(data):,} bytes; the limit is {MAX_BLOB_BYTES:,}.")
    if content is None:
        return
    parts = content.parts or []
    if not parts or not all(part.model_dump(exclude_none=True) for part in parts):
        raise InputError("The Content is empty. Give it parts, each with something in it.")
    if any(part.function_call for part in parts):
        raise InputError(
            "A user's Content cannot hold a function call; only the model makes those."
        )
    if any(part.function_response and not part.function_response.id for part in parts):
        raise InputError("The function response has no id. Give it the id of the call it answers.")
