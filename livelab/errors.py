"""The errors that the lab raises."""

import re

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """Text with its control characters spelled out, since a terminal would obey them."""
    return _CONTROL.sub(lambda found: repr(found[0])[1:-1], text)


class LabError(Exception):
    """The base of every error that the lab raises. Its message may quote a server or a model."""

    def __str__(self) -> str:
        return printable(super().__str__())


class InputError(LabError, ValueError):
    """Input that the lab refuses. A session that it was meant for lives on."""


class NoBackend(LabError):
    """There is no key, and the simulator was not asked for."""

    def _render_traceback_(self) -> list[str]:
        """IPython shows this in place of the traceback, which would only bury the advice."""
        return [f"LabError: {self}"]


class LabTimeout(LabError, TimeoutError):
    """A bounded wait ran out."""


class Unhealthy(LabError, AssertionError):
    """A run that was asserted to be healthy has findings."""


class SessionError(LabError):
    """Why a session ended badly; the value of `Recording.error`.

    Attributes:
        code: The WebSocket close code, if the connection's close was the cause.
        reason: The close reason, or the text of the exception.
        cause: The kind of ending, as in the journal's `end` record.
    """

    def __init__(
        self, message: str, code: int | None = None, reason: str = "", cause: str = "error"
    ) -> None:
        super().__init__(message)
        self.code = code
        self.reason = reason
        self.cause = cause
