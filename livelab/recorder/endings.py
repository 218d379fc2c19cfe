"""The data of the `end` record, worded alike whoever ran the call."""

import asyncio
from typing import Any

from websockets.exceptions import ConnectionClosed

from livelab.wire import Json


def ending(cause: str, message: str = "") -> Json:
    """An ending with this cause. A message makes it an error."""
    return {"cause": cause, "message": message, "code": None, "reason": message}


def closed(code: int, reason: str, cause: str = "closed", preface: str = "") -> Json:
    """The ending of a call that did not outlive this close."""
    message = f"{preface}The connection closed with code {code}: {reason or 'no reason given'}"
    return {"cause": cause, "message": message, "code": code, "reason": reason}


def raised(error: BaseException, cause: str = "error", preface: str = "") -> Json:
    """The ending of a call that an exception stopped."""
    return ending(cause, f"{preface}{type(error).__name__}: {error}")


def setup_timeout(seconds: float) -> Json:
    """The ending of a call whose setup got no answer in this time."""
    return ending("setup-timeout", f"The server did not answer the setup within {seconds:g} s.")


def sender_died(sender: asyncio.Task[Any]) -> Json | None:
    """The ending of a call if this task of ADK's, which is done, failed of itself."""
    error = None if sender.cancelled() else sender.exception()
    if error is None or isinstance(error, ConnectionClosed):
        return None
    return raised(error, "sender-died", "ADK's sender died, and nothing more could be sent. ")
