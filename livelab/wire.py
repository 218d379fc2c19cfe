"""The spelling of Live API frames, for the tap and the simulator alike."""

import base64
import json
import re
from functools import lru_cache
from typing import Any

Json = dict[str, Any]

# Below these keys the names are the user's own, and stay as they are.
_VERBATIM = {"args", "response", "properties", "parametersJsonSchema", "responseJsonSchema"}
MIN_RATE, MAX_RATE = 1000, 384_000
USUAL_MIME_TYPES = {"mic": "audio/pcm;rate=16000", "camera": "image/jpeg"}


@lru_cache(maxsize=1024)
def camel(name: str) -> str:
    """`mime_type` as `mimeType`."""
    return re.sub(r"_([a-z0-9])", lambda match: match[1].upper(), name)


def camel_keys(value: Any) -> Any:
    """A client's frame with every protocol key in camelCase; genai mixes both spellings."""
    if isinstance(value, dict):
        return {
            (name := camel(key)): item if name in _VERBATIM else camel_keys(item)
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [camel_keys(item) for item in value]
    return value


@lru_cache(maxsize=64)
def audio_rate(mime_type: str) -> int:
    """The sample rate that a MIME type declares, or 0 if it declares none that could be true."""
    match = re.search(r"rate=(\d{1,9})", mime_type)
    return int(match[1]) if match and MIN_RATE <= int(match[1]) <= MAX_RATE else 0


@lru_cache(maxsize=64)
def stream_of(mime_type: str | None) -> str | None:
    """The upward stream that a blob belongs to: `mic`, `camera` or none."""
    kind = (mime_type or "").partition("/")[0]
    return {"audio": "mic", "image": "camera", "video": "camera"}.get(kind)


def parsed(raw: str | bytes) -> Json:
    """A frame's JSON, or an empty object if it is no JSON object."""
    try:
        frame = json.loads(raw)
    except ValueError:
        return {}
    return frame if isinstance(frame, dict) else {}


def member(value: Any, key: str, kind: type) -> Any:
    """A member of a JSON object, or an empty one of that kind: a peer may send anything."""
    found = value.get(key) if isinstance(value, dict) else None
    return found if isinstance(found, kind) else kind()


def from_base64(text: str) -> bytes:
    """Peers use either alphabet of base64, with or without its padding."""
    return base64.b64decode(text.replace("-", "+").replace("_", "/") + "==")


def is_hang_up(by: str | None, code: int | None) -> bool:
    """Whether a close is a client's ordinary leaving: normal, going away, with no code, or gone."""
    return by == "client" and code in (1000, 1001, 1005, 1006)
