"""What the simulated model says or calls. It matches words, and understands none."""

import inspect
import json
import re
import textwrap
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from livelab.backends.simulator.faults import Hangup
from livelab.errors import InputError

TRANSFER = "transfer_to_agent"
TRIGGER = "."  # what ADK sends to make a model speak after it has been given history

LONGEST_ECHO = 400


@dataclass(frozen=True)
class ToolCall:
    """An answer that calls a tool.

    Attributes:
        name: The tool. It needs a stand-in or a place in `call_tools`, like any other call.
        args: Its arguments. By default they are guessed from the words, to fit its schema.
        then: What to say once it has returned. By default its result is read out.
    """

    name: str
    args: Mapping[str, Any] | None = None
    then: str | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        try:
            json.dumps(dict(self.args or {}))
            (self.name + (self.then or "")).encode()
        except (TypeError, ValueError) as error:
            raise InputError(f"{self!r} cannot be sent. Use text, and JSON values.") from error


Answer = str | ToolCall
Replies = Mapping[str, Answer] | Callable[[str, bytes | None], Answer | None]


def checked_replies(replies: Replies | None) -> Replies:
    """Refuses now what would otherwise fail in the middle of a call."""
    if callable(replies) and not inspect.iscoroutinefunction(replies):
        return replies
    if not isinstance(replies, Mapping | None):
        raise InputError(
            f"replies={replies!r} is not usable. Give {{pattern: answer}}, or a plain function "
            "of (words, frame)."
        )
    for pattern, answer in (replies or {}).items():
        try:
            re.search(pattern, "", re.IGNORECASE)
        except (re.error, TypeError, ValueError) as error:
            raise InputError(f"The reply pattern {pattern!r} is not usable: {error}.") from error
        if not isinstance(answer, Answer):
            raise InputError(
                f"The reply to {pattern!r} is {answer!r}. Give text, a ToolCall, or '' for silence."
            )
    return dict(replies or {})


def scripted(replies: Replies, words: str, frame: bytes | None) -> Answer | None:
    """The user's own answer to these words, if there is one."""
    if not callable(replies):
        return next((a for p, a in replies.items() if re.search(p, words, re.IGNORECASE)), None)
    try:
        answer = replies(words, frame)
    except BaseException as error:  # a future cannot carry StopIteration, nor a loop SystemExit
        raise Hangup(1008, f"The simulator's replies function raised {error!r}") from error
    if not isinstance(answer, Answer | None):
        raise Hangup(1008, f"A replies function must give text, a ToolCall or None, not {answer!r}")
    return answer


def small_talk(words: str, first_words: str | None, searches: bool) -> str:
    """The default reply. Recalling `first_words` shows what the context still holds."""
    if words in ("", TRIGGER):
        return "Hello. How can I help?"
    if re.search(r"\bwhat did i (first )?say\b", words, re.IGNORECASE):
        return f"You first said: {brief(first_words)}" if first_words else "I do not remember."
    notice = "Nothing is searched in the simulator. " if searches else ""
    return f"{notice}You said: {brief(words)}"


def read_out(tool: str, response: object) -> str:
    """The default reply to a tool's result."""
    plain = re.sub(r'[]["{}]', "", json.dumps(response, ensure_ascii=False))
    return f"{tool} returned: {brief(plain) or 'nothing'}"


def brief(text: str) -> str:
    """As much of a text as is worth saying back."""
    lines = textwrap.wrap(text[: 2 * LONGEST_ECHO], LONGEST_ECHO)
    return lines[0] if lines else ""
