"""Keeps keys, tokens, handles and project ids out of what is recorded."""

import os
import re
from collections import deque
from collections.abc import Mapping
from typing import Any

import numpy as np

REDACTED = "[redacted]"
_VARIABLES = ("GOOGLE_API_KEY", "GEMINI_API_KEY", "GOOGLE_CLOUD_PROJECT")
_SHORTEST = 6  # no real secret is shorter
_DEEPEST = 100  # more nesting than this could exhaust the stack of whatever reads the record

# Google's credentials are known by their form, even if the call never told us of them.
_CREDENTIAL = r"AIza[\w-]{35}|ya29\.[\w.-]+|auth_tokens/[\w-]+|(?<=Bearer )[\w.~+/=-]{16,}"
_PROJECT = r"(?<=projects/)[^/\s`'\"]+"
_IN_SPEECH = re.compile(rf"{_CREDENTIAL}|{_PROJECT}(?=/locations)")
_ELSEWHERE = re.compile(rf"{_CREDENTIAL}|{_PROJECT}(?=/locations|/?$)")  # a reason may be cut there

_CREDENTIAL_HEADER = re.compile(
    r"(auth(orization|entication)?|key|token|secret|pass(word)?|cookie|credentials?|signature"
    r"|jwt|assertion|session(-id)?|project)$",
    re.IGNORECASE,
)
# A long run of letters and digits that has both, or a UUID.
_RANDOM = re.compile(r"(?=[a-z]*\d)(?=\d*[a-z])[a-z\d]{16}|[\da-f]{8}-[\da-f-]{27}", re.IGNORECASE)
_PLAIN_WORD = re.compile(r"[A-Za-z][a-z]{0,14}")

_CREDENTIAL_FIELDS = ("apiKeyString", "apiKey", "accessToken", "clientSecret", "refreshToken")
_HANDLE_FIELDS = {
    "sessionResumption": "handle",
    "session_resumption": "handle",
    "sessionResumptionUpdate": "newHandle",
    "liveSessionResumptionUpdate": "newHandle",
}
# The lab's own fields, as paths in a manifest or a record's data. A project may well be called
# "gemini-live", and must not garble them.
_OWN_FIELDS = {
    *("source", "observed", "backend", "platform", "clock", "speaker", "omitted", "label"),
    *("agent", "model", "author", "by", "cause", "phase", "stream"),
    *("overrides.model", "frame.setup.model"),
}


class Secrets:
    """The secrets of one call: the environment's, and those learnt as it runs.

    A secret that is a plain word, such as a project called "weather", is redacted only as a whole
    word. It is left in speech and in dict keys, where it is just that word.
    """

    def __init__(self) -> None:
        self._values: list[str] = []
        self._words: set[str] = set()
        self._handles: deque[str] = deque(maxlen=16)
        self.add(*(os.environ.get(name) for name in _VARIABLES))

    def add(self, *values: object) -> None:
        """Learn secrets. Values that are not strings are passed over."""
        texts = {value.strip() for value in values if isinstance(value, str)}
        found = {text for text in texts if len(text) >= _SHORTEST}
        self._words = self._words | set(filter(_PLAIN_WORD.fullmatch, found))
        self._values = sorted({*self._values, *found} - self._words, key=len, reverse=True)

    def add_headers(self, headers: Mapping[str, object]) -> None:
        """Learn the credentials in a request's headers, by their name or their random look."""
        for name, value in headers.items():
            # The secret may be only a part of the value, as in `Bearer x` or `a=x; b=y`.
            parts = re.findall(r"[^\s;,=\"]+=*(?=[\s;,\"]|$)", str(value))
            if _CREDENTIAL_HEADER.search(str(name)):
                self.add(value, *(part for part in parts if part.lower() != "bearer"))
            else:
                self.add(*filter(_RANDOM.search, parts))

    def scrub(self, value: Any) -> Any:
        """A copy of a value without its secrets, in which all that is not JSON has become text."""
        return self._scrub(value, "", ())

    def _scrub(self, value: Any, path: str, parents: tuple[int, ...]) -> Any:
        if isinstance(value, str):
            if path in _OWN_FIELDS:
                return _ELSEWHERE.sub(REDACTED, value)
            return self._scrub_text(value, is_speech=path.endswith(".text") or path == "text")
        if value is None or isinstance(value, int | float):
            return value
        if not isinstance(value, dict | list | tuple):
            plain = value.item() if isinstance(value, np.integer | np.floating | np.bool_) else None
            return self._scrub_text(repr(value), is_speech=False) if plain is None else plain
        if len(parents) > _DEEPEST or id(value) in parents:
            return "[nested too deeply]"
        parents = (*parents, id(value))
        if not isinstance(value, dict):
            return [self._scrub(item, path, parents) for item in value]
        return {
            self._scrub_text(str(key), is_speech=True): self._scrub(
                self._hide_fields(key, item), f"{path}.{key}" if path else str(key), parents
            )
            for key, item in value.items()
        }

    def _scrub_text(self, text: str, is_speech: bool) -> str:
        if len(text) < _SHORTEST:
            return text
        for secret in (*self._values, *self._handles):
            text = text.replace(secret, REDACTED)
        for word in () if is_speech else self._words:
            text = re.sub(rf"\b{word}\b", REDACTED, text)
        return (_IN_SPEECH if is_speech else _ELSEWHERE).sub(REDACTED, text)

    def _hide_fields(self, key: object, value: Any) -> Any:
        """Redact what is secret because of where it stands, and learn it for other places."""
        if not isinstance(value, dict):
            return REDACTED if key in _CREDENTIAL_FIELDS else value
        if (field := _HANDLE_FIELDS.get(str(key))) and value.get(field):
            handle = str(value[field])
            known = handle in self._handles or _PLAIN_WORD.fullmatch(handle)
            if len(handle) >= _SHORTEST and not known:
                self._handles.append(handle)
            return {**value, field: REDACTED}
        if key in ("http_options", "httpOptions"):
            if isinstance(value.get("headers"), dict):
                self.add_headers(value["headers"])
            return {name: item if name == "timeout" else REDACTED for name, item in value.items()}
        return value
