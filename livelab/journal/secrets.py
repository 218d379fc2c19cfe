"""Keeps keys, tokens, handles and project ids out of what is recorded."""

import os
import re
from collections import deque
from typing import Any

REDACTED = "[redacted]"
_VARIABLES = ("GOOGLE_API_KEY", "GEMINI_API_KEY", "GOOGLE_CLOUD_PROJECT")
_SHORTEST = 6  # no real secret is shorter, and a shorter one would eat ordinary words
_WHOLE = r"AIza[\w-]{35}|ya29\.[\w.-]+|auth_tokens/[\w-]+|(?<=Bearer )[\w.~+/=-]{16,}"
_PROJECT = r"(?<=projects/)[^/\s`'\"]+"
_IN_WORDS = re.compile(rf"{_WHOLE}|{_PROJECT}(?=/locations)")
_ELSEWHERE = re.compile(rf"{_WHOLE}|{_PROJECT}(?=/locations|/?$)")  # a close reason may be cut
_HANDLE_HOLDERS = {
    "sessionResumption": "handle",
    "session_resumption": "handle",
    "sessionResumptionUpdate": "newHandle",
    "liveSessionResumptionUpdate": "newHandle",
}


class Secrets:
    """The secrets of one call: the environment's, and those learnt as it runs."""

    def __init__(self) -> None:
        self._values: list[str] = []
        self._handles: deque[str] = deque(maxlen=16)
        self.add(*(os.environ.get(name) for name in _VARIABLES))

    def add(self, *values: object) -> None:
        """Learn secrets. Of a header such as `Bearer x`, the last word is one too."""
        found = {
            secret
            for value in values
            if isinstance(value, str)
            for secret in (value.strip(), *value.split()[-1:])
            if len(secret) >= _SHORTEST
        }
        self._values = sorted({*self._values, *found}, key=len, reverse=True)

    def scrub(self, value: Any, shapes: re.Pattern[str] = _ELSEWHERE) -> Any:
        """A copy of a string or JSON value without its secrets."""
        if isinstance(value, str):
            if len(value) < _SHORTEST:
                return value
            for secret in (*self._values, *self._handles):
                value = value.replace(secret, REDACTED)
            return shapes.sub(REDACTED, value)
        if isinstance(value, list):
            return [self.scrub(item) for item in value]
        if isinstance(value, dict):
            return {key: self._scrub_entry(key, item) for key, item in value.items()}
        return value

    def _scrub_entry(self, key: str, value: Any) -> Any:
        field = _HANDLE_HOLDERS.get(key)
        if field and isinstance(value, dict) and (handle := value.get(field)):
            if len(str(handle)) >= _SHORTEST and handle not in self._handles:
                self._handles.append(str(handle))
            value = {**value, field: REDACTED}
        elif key in ("http_options", "httpOptions") and isinstance(value, dict):
            self.add(*(value.get("headers") or {}).values())
            value = {name: item if name == "timeout" else REDACTED for name, item in value.items()}
        elif key in ("apiKeyString", "apiKey", "accessToken", "clientSecret", "refreshToken"):
            value = REDACTED  # built-in tools and ADK's auth requests carry these
        return self.scrub(value, _IN_WORDS if key == "text" else _ELSEWHERE)
