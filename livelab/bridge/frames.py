"""What a client sends: media behind a type byte, plain text, and JSON control frames."""

from typing import Annotated, Any, Literal

from google.adk.agents import LiveRequest
from pydantic import Base64Bytes, BaseModel, Field, TypeAdapter, ValidationError

from livelab.agents.sessions import is_shared
from livelab.errors import InputError
from livelab.session import Call

PCM = b"\x01"
JPEG = b"\x02"
MAX_FRAME_BYTES = 2 * 2**20


class _Text(BaseModel):
    type: Literal["text"]
    text: str


class _Image(BaseModel):
    type: Literal["image"]
    data: Base64Bytes = Field(min_length=1)
    mime_type: Literal["image/jpeg"] = Field(default="image/jpeg", alias="mimeType")


class _Signal(BaseModel):
    type: Literal["activity_start", "activity_end", "audio_stream_end", "camera_off"]


class _Report(BaseModel, strict=True):
    type: Literal["played", "discarded"]
    bytes: int = Field(ge=0, lt=2**31)
    ago_ms: float = Field(default=0.0, ge=0, le=3_600_000)


_CONTROL: TypeAdapter[BaseModel] = TypeAdapter(
    Annotated[_Text | _Image | _Signal | _Report, Field(discriminator="type")]
)


def parse_frame(data: bytes | str, *, bare_pcm: bool = False) -> bytes | dict[str, Any]:
    """Check a frame of `/ws`. Gives media with its type byte, or a control frame's fields.

    With `bare_pcm`, a binary frame is all audio and has no type byte.

    Raises:
        InputError: The frame is malformed or too long.
    """
    _check_size(data)
    if isinstance(data, bytes) and bare_pcm:
        return PCM + data
    if isinstance(data, bytes):
        if len(data) < 2 or data[:1] not in (PCM, JPEG):
            raise InputError(
                f"A binary frame of {len(data)} bytes starts with {data[:1]!r}. "
                "Send a type byte, 1 for 16 kHz PCM or 2 for JPEG, and then the payload. "
                "For a client that sends bare PCM, serve with --bidi-demo or bidi_demo=True."
            )
        return data
    if not data.lstrip().startswith("{"):
        return {"type": "text", "text": data}
    try:
        frame = _CONTROL.validate_json(data)
    except ValidationError as error:
        raise InputError(
            f"Text that starts with {{ is a control frame, and this one is malformed "
            f'({first_fault(error)}). To say it to the agent, send {{"type": "text", "text": ...}}.'
        ) from None
    return JPEG + frame.data if isinstance(frame, _Image) else frame.model_dump()


def apply_frame(call: Call, frame: bytes | dict[str, Any]) -> None:
    """Do to the call what a parsed frame asks.

    Raises:
        InputError: The call refuses the frame's content, and lives on.
    """
    uplink, playback = call.uplink, call.recorder.playback
    match frame:
        case bytes() if frame[:1] == PCM:
            uplink.send_pcm(frame[1:])
        case bytes():
            uplink.camera.send_live(frame[1:])
        case {"type": "played"}:
            playback.played(frame["bytes"], frame.get("ago_ms", 0) / 1000)
        case {"type": "discarded"}:
            playback.discarded(frame["bytes"])
        case {"type": "text"}:
            uplink.send_text(frame["text"])
        case {"type": "activity_start"}:
            uplink.activity_start()
        case {"type": "activity_end"}:
            uplink.activity_end()
        case {"type": "audio_stream_end"}:
            uplink.microphone_off()
        case {"type": "camera_off"}:
            uplink.camera_off()


def parse_request(data: bytes | str) -> LiveRequest:
    """Read a frame of `/run_live`.

    Raises:
        InputError: The frame is malformed or too long, or would set state beyond its session.
    """
    _check_size(data)
    try:
        request = LiveRequest.model_validate_json(data)
    except ValidationError as error:
        raise InputError(
            f"A frame is not a LiveRequest ({first_fault(error)}). Send JSON such as "
            '{"content": {"parts": [{"text": "Hello"}]}}, or use /ws for plain text and binary.'
        ) from None
    if key := next(filter(is_shared, request.state_delta or ()), None):
        raise InputError(
            f"A client may set only its own session's state, and {key!r:.100} outlives that. "
            "Set it from a tool."
        )
    return request


def first_fault(error: ValidationError) -> str:
    """Where the first fault is and what is wrong there, in a short line."""
    fault = error.errors()[0]
    where = ".".join(map(str, fault["loc"]))
    return (f"{where[:100]}: " if where else "") + fault["msg"][:250]


def _check_size(data: bytes | str) -> None:
    if len(data) > MAX_FRAME_BYTES:
        raise InputError(
            f"A frame of {len(data):,} bytes is over the limit of {MAX_FRAME_BYTES:,}. "
            "Send audio in packets of 20-100 ms, and images of at most 1024 px."
        )
