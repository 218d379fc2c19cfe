"""Decides what the simulated model says or calls: by the user's `replies`, or by default rules."""

import inspect
import json
import re
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from google.adk.models import BaseLlm

from livelab.backends.simulator import guessing, text_model
from livelab.backends.simulator.faults import Hangup
from livelab.backends.simulator.guessing import brief
from livelab.backends.simulator.prompt import Prompt
from livelab.errors import InputError
from livelab.wire import from_base64

TRIGGER = "."  # what ADK sends to make a model speak after it has been given history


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


type Answer = str | ToolCall | Sequence[ToolCall]
type Replies = Mapping[str, Answer] | Callable[[str, bytes | None], Answer | None] | BaseLlm
_ANSWERS = "text, a ToolCall or a list of them"


@dataclass(frozen=True)
class Reply:
    """What to say, then which tools to call at once, and how long a text model took to decide."""

    text: str
    calls: Sequence[ToolCall] = ()
    model_s: float = 0.0


def checked_replies(replies: Replies | None) -> Replies:
    """Refuses now what would otherwise fail in the middle of a call."""
    if isinstance(replies, BaseLlm):
        return replies
    if callable(replies) and not (inspect.iscoroutinefunction(replies) or inspect.isclass(replies)):
        return replies
    if not isinstance(replies, Mapping | None):
        raise InputError(  # Its repr could show a key.
            "replies must be {pattern: answer}, a plain function of (words, frame), or an ADK "
            f"model such as LiteLlm(...), not this {type(replies).__name__}."
        )
    for pattern, answer in (replies or {}).items():
        try:
            re.search(pattern, "", re.IGNORECASE)
        except (re.error, TypeError, ValueError) as error:
            raise InputError(f"The reply pattern {pattern!r} is not usable: {error}.") from error
        if _as_reply(answer) is None:
            raise InputError(
                f"The reply to {pattern!r} is {answer!r}. Give {_ANSWERS}, or '' for silence."
            )
    return dict(replies or {})


def decide(replies: Replies, prompt: Prompt, may_call: Callable[[str], bool]) -> Reply:
    """The reply to a prompt. A call that `may_call` forbids is spoken of, and never made.

    It blocks while the user's function or model runs.
    """
    reply = _choose(replies, prompt)
    said, calls = [reply.text], []
    for call in reply.calls:
        if not may_call(call.name):
            said.append(
                f"I would have called {call.name}, but it has no stand-in and is not allowed."
            )
        elif call.args is None:
            args = guessing.arguments(prompt.schemas.get(call.name), prompt.words)
            calls.append(replace(call, args=args))
        else:
            calls.append(replace(call, args=dict(call.args)))
    return Reply(" ".join(said).strip(), calls, reply.model_s)


def read_out(call: ToolCall, response: object) -> str:
    """What to say of a tool's result, where no text model decides."""
    plain = re.sub(r'[]["{}]', "", json.dumps(response, ensure_ascii=False))
    return f"{call.name} returned: {brief(plain) or 'nothing'}" if call.then is None else call.then


def _choose(replies: Replies, prompt: Prompt) -> Reply:
    if isinstance(replies, BaseLlm):
        started_s = time.perf_counter()
        text, calls = text_model.ask(replies, prompt)
        return Reply(text, [ToolCall(*call) for call in calls], time.perf_counter() - started_s)
    if prompt.results is not None:
        return Reply(_in_schema(prompt, prompt.results, prompt.results))
    if (answer := _scripted(replies, prompt)) is not None:
        if not (reply := _as_reply(answer)):
            raise Hangup(1008, f"A replies function must give None or {_ANSWERS}, not {answer!r}")
        # A text agent is often handed the user's words. A call meant for another is not for it.
        if prompt.live or all(call.name in prompt.schemas for call in reply.calls):
            return reply
    if named := guessing.named_tool(prompt.words, prompt.schemas):
        return Reply("", [ToolCall(*named)])
    return Reply(_in_schema(prompt, _small_talk(prompt), prompt.words))


def _scripted(replies: Mapping[str, Answer] | Callable[..., object], prompt: Prompt) -> object:
    if isinstance(replies, Mapping):
        return next((a for p, a in replies.items() if re.search(p, prompt.words, re.I)), None)
    images = prompt.user_parts("inlineData")
    try:
        return replies(prompt.words, from_base64(images[-1]["data"]) if images else None)
    except BaseException as error:  # a future cannot carry StopIteration, nor a loop SystemExit
        raise Hangup(1008, f"The simulator's replies function raised {error!r}") from error


def _as_reply(answer: object) -> Reply | None:
    if isinstance(answer, str):
        return Reply(answer)
    calls: list[Any] = list(answer) if isinstance(answer, list | tuple) else [answer]
    return Reply("", calls) if all(isinstance(call, ToolCall) for call in calls) else None


def _small_talk(prompt: Prompt) -> str:
    """The default reply. Recalling the user's first words shows what the context still holds."""
    if prompt.words in ("", TRIGGER):
        return "Hello. How can I help?"
    if re.search(r"\bwhat did i (first )?say\b", prompt.words, re.IGNORECASE):
        earlier = [text for text in prompt.user_parts("text") if text != TRIGGER][:-1]
        return f"You first said: {brief(earlier[0])}" if earlier else "I do not remember."
    searches = any("googleSearch" in tool for tool in prompt.tools)
    notice = "Nothing is searched in the simulator. " if searches else ""
    return f"{notice}You said: {brief(prompt.words)}"


def _in_schema(prompt: Prompt, text: str, words: str) -> str:
    """The text, or JSON made from the words if the agent has an output schema."""
    return json.dumps(guessing.arguments(prompt.schema, words)) if prompt.schema else text
