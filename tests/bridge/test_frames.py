import contextlib
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from livelab.bridge.frames import MAX_FRAME_BYTES, parse_frame, parse_request
from livelab.errors import InputError

TYPES = ["text", "activity_start", "activity_end", "audio_stream_end", "camera_off"]
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters()),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["parts", "text", "data", "mimeType"]), inner)
    ),
    max_leaves=4,
)
OBJECTS = st.fixed_dictionaries(
    {"type": st.sampled_from([*TYPES, "played", "discarded"]) | VALUES},
    optional=dict.fromkeys(["text", "bytes", "ago_ms", "content", "blob"], VALUES),
).map(json.dumps)
ANYTHING = (
    st.binary()
    | st.text(st.characters())
    | OBJECTS
    | st.builds(lambda text, end: text[:end], OBJECTS, st.integers(0, 40))
)


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(ANYTHING)
def test_any_input_is_a_sound_frame_or_an_input_error(data):
    with contextlib.suppress(InputError):
        parse_request(data)
    try:
        frame = parse_frame(data)
    except InputError as error:
        assert len(str(error).encode()) < 1500
        return
    if isinstance(frame, bytes):
        assert frame[0] in (1, 2) and frame[1:]
    elif frame["type"] in ("played", "discarded"):
        assert type(frame["bytes"]) is int and frame["bytes"] >= 0 and 0 <= frame["ago_ms"] < 1e7
    else:
        assert frame["type"] in TYPES and isinstance(frame.get("text", ""), str)


@pytest.mark.parametrize("text", ["Hello", "42", "[1, 2]", "null", '"quoted"', "你好 {x}"])
def test_text_is_a_turn_even_if_it_reads_as_json(text):
    assert parse_frame(text) == {"type": "text", "text": text}


@pytest.mark.parametrize("parse", [parse_frame, parse_request])
@pytest.mark.parametrize(
    ("data", "why"),
    [
        pytest.param('{"content":' * 50_000, "recursion limit", id="deep"),
        pytest.param(b"\x01" * (MAX_FRAME_BYTES + 1), "over the limit", id="long"),
        pytest.param(json.dumps({"type": "x" * 9999, "content": {"y" * 9999: 1}}), ".", id="echo"),
    ],
)
def test_extreme_frames_get_a_short_error(parse, data, why):
    with pytest.raises(InputError, match=why) as error:
        parse(data)
    assert len(str(error.value)) < 500
