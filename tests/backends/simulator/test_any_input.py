"""Whatever a client sends, the core answers or refuses it as the service would."""

from backends.simulator.driver import HELLO, MODELS, Client, blob, tool, vad
from hypothesis import given, settings
from hypothesis import strategies as st

from livelab.backends.simulator.guessing import arguments, named_tool

_KEYS = """
setup model realtimeInput clientContent toolResponse contextUpdate audio video text data mimeType
mediaChunks turns parts role turnComplete inlineData functionResponses id tools
functionDeclarations name parameters systemInstruction generationConfig responseModalities
mediaResolution maxOutputTokens sessionResumption handle contextWindowCompression triggerTokens
slidingWindow realtimeInputConfig automaticActivityDetection silenceDurationMs
"""
KEYS = _KEYS.split()
_SCHEMA_KEYS = """
type properties required items enum anyOf $ref $defs minimum agent_name
"""
SCHEMA_KEYS = _SCHEMA_KEYS.split()
WORDS = ("weather", "audio/pcm", "image/png", "AAAA", "object", "array", "integer", "\ud800")


def json_with(keys):
    atoms = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5)
    return st.recursive(
        atoms | st.sampled_from([*WORDS, *keys[:3]]),
        lambda inner: (
            st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(keys), inner, max_size=3)
        ),
        max_leaves=8,
    )


JUNK = json_with(KEYS)
BODIES = st.dictionaries(st.sampled_from(KEYS), JUNK, max_size=2)
SPEECH = blob(HELLO[:12000].tobytes(), "audio/pcm")
VALID = st.one_of(
    st.sampled_from([0.0, 0.04, 0.6, 1.0, 5.0, 130.0]).map(lambda s: lambda c: c.wait(s)),
    (st.text() | st.sampled_from(WORDS)).map(lambda text: lambda c: c.type(text, 0.8)),
    st.tuples(JUNK, st.sampled_from([None, "SILENT", "INTERRUPT"])).map(
        lambda pair: lambda c: c.calls and c.respond(pair[0], scheduling=pair[1])
    ),
    st.tuples(st.binary(), st.integers(0, 500_000)).map(
        lambda pair: lambda c: c.realtime(audio=blob(pair[0], f"audio/pcm;rate={pair[1]}"))
    ),
    st.sampled_from(
        [
            lambda c: c.type("weather", 1.1),
            lambda c: c.realtime(audio=SPEECH),
            lambda c: c.realtime(audio_stream_end=True),
            lambda c: c.realtime(activity_start={}, audio=SPEECH),
            lambda c: c.realtime(activity_end={}),
            lambda c: c.show(),
        ]
    ),
)
FRAMES = st.binary() | JUNK | st.dictionaries(st.sampled_from(KEYS[:6]), BODIES, max_size=1)
repeatable = settings(derandomize=True, deadline=None, database=None, max_examples=150)


def assert_survived(client):
    client.wait(60)
    assert client.close is None or client.close[1], client.connection.hangup


@repeatable
@given(st.sampled_from(MODELS), st.booleans(), st.lists(VALID, max_size=12), FRAMES)
def test_any_conversation_and_then_any_frame(model, manual, steps, frame):
    client = Client(model, tool() | vad(disabled=manual), call_tools=True)
    for step in steps:
        step(client)
    assert_survived(client.send(frame))


@repeatable
@given(st.sampled_from(MODELS), BODIES)
def test_any_setup(model, setup):
    assert_survived(Client(model, setup, call_tools=True).show().type("weather"))


@repeatable
@given(json_with(SCHEMA_KEYS), st.text())
def test_any_schema(schema, words):
    assert isinstance(arguments(schema, words), dict)
    assert named_tool("ring", {"transfer_to_agent": schema, "ring": schema})
