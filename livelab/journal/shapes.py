"""The types of what the analysis reads in a record. Other keys and kinds may hold anything.

A frame that was received is whatever a server sent, so its readers use `wire.member` instead.
"""

import re
from typing import Annotated, Any, Literal, Required, TypedDict

from pydantic import Field, TypeAdapter, ValidationError

from livelab.errors import InputError
from livelab.wire import Json


def _some(**fields: Any) -> Any:
    return TypedDict("Shape", fields, total=False)  # type: ignore[operator]


def _all(**fields: Any) -> Any:
    return _some(**{name: Required[kind] for name, kind in fields.items()})


def _list(item: Any) -> Any:
    return list[item]


_CALL = _some(id=str | None, name=str | None)
_BLOB = _some(mimeType=str | None, bytes=int)
_PART = _some(text=str, functionCall=_CALL, functionResponse=_CALL, inlineData=_BLOB)
_CONTENT = _some(parts=_list(_PART))
_TOKENS = _list(_some(tokenCount=int))
_EVENT = _some(
    author=str,
    content=_CONTENT,
    inputTranscription=_some(text=str),
    outputTranscription=_some(text=str),
    voiceActivity=_some(voiceActivityType=str),
    usageMetadata=_some(
        **{f"{side}TokenCount": int for side in ("prompt", "candidates", "thoughts")},
        promptTokensDetails=_TOKENS,
        candidatesTokensDetails=_TOKENS,
    ),
    actions=Json,
    longRunningToolIds=list[str],
    turnCompleteReason=str,
    interactionStatus=str,
)
_SETUP = _some(
    generationConfig=Json,
    systemInstruction=_some(parts=list[Json]),
    tools=list[Json],
    sessionResumption=Json | None,
    contextWindowCompression=_some(triggerTokens=float | None),
    realtimeInputConfig=_some(automaticActivityDetection=Json),
)
_SENT = _some(
    setup=_SETUP,
    clientContent=_some(turns=list[Json] | None),
    realtimeInput=_some(mediaChunks=_list(_BLOB)),
    toolResponse=_some(functionResponses=_list(_CALL)),
)
_DETECTION = _some(silence_duration_ms=float)
_PRICE = Literal["text_in", "audio_in", "image_in", "text_out", "audio_out"]
_SHAPES = {
    "prices": dict[_PRICE, Annotated[float, Field(ge=0, allow_inf_nan=False)]],
    "config": _some(realtime_input_config=_some(automatic_activity_detection=_DETECTION) | None),
    "queued": _some(content=_CONTENT, blob=_BLOB),
    "sent": _all(frame=_SENT, bytes=int),
    "received": _all(frame=Json, bytes=int),
    "event": _EVENT,
    "close": _all(code=int, reason=str, by=str | None),
    "tool": _some(phase=Required[str], name=Required[str], id=str | None, traceback=str),
    "stall": _all(seconds=float, tool=str | None),
    "source": _all(stream=str),
    "prompt": _all(why=str),
    "clip": _some(
        speech=Required[list[Annotated[list[float], Field(min_length=2, max_length=2)]]],
        offset=Required[int],
        text=Required[str | None],
        delay_ms=float,
    ),
    "expect": _some(
        **dict.fromkeys(("tool", "agent"), str),
        **dict.fromkeys(("args", "state", "state_at_start"), Json),
        says=re.Pattern[str],
        within_ms=float,
    ),
    "end": _some(cause=Required[str], message=Required[str], code=int | None, reason=str | None),
}
_ADAPTERS = {kind: TypeAdapter(shape) for kind, shape in _SHAPES.items()}


def check_shape(kind: str, data: Json) -> None:
    """Raise if a record's data, or a manifest's `config` or `prices`, has a wrong type in it."""
    try:
        if adapter := _ADAPTERS.get(kind):
            adapter.validate_python(data, strict=True)
    except ValidationError as error:
        fault = error.errors()[0]
        raise InputError(f"{'.'.join(map(str, [kind, *fault['loc']]))}: {fault['msg']}.") from None
