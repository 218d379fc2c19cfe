"""What is known of the Gemini Live service, as data.

The simulator acts on these facts and the findings explain with them. docs/simulator.md says
which are observed, documented, reported or assumed.
"""

import re
from dataclasses import dataclass, replace
from typing import Literal

Platform = Literal["gemini-api", "vertex"]

VIDEO_LIMIT_S = 120.0
AUDIO_LIMIT_S = 900.0
CONTEXT_TOKENS = 131_072
DEFAULT_TRIGGER_TOKENS = CONTEXT_TOKENS * 4 // 5
DEFAULT_SILENCE_MS = 800
DEFAULT_PREFIX_PADDING_MS = 300
AUDIO_TOKENS_PER_S = 25
FRAME_TOKENS = 258
FRAME_TOKENS_AT = {"MEDIA_RESOLUTION_LOW": 64, "MEDIA_RESOLUTION_MEDIUM": 256}

SETUP_DELAY_S = 0.1
INTERRUPT_DELAY_S = 0.04
DELAY_S_PER_CONTEXT_TOKEN = 7e-6

VOICES = (
    *("Achernar", "Achird", "Algenib", "Algieba", "Alnilam", "Aoede", "Autonoe", "Callirrhoe"),
    *("Charon", "Despina", "Enceladus", "Erinome", "Fenrir", "Gacrux", "Iapetus", "Kore"),
    *("Laomedeia", "Leda", "Orus", "Puck", "Pulcherrima", "Rasalgethi", "Sadachbia"),
    *("Sadaltager", "Schedar", "Sulafat", "Umbriel", "Vindemiatrix", "Zephyr", "Zubenelgenubi"),
)


@dataclass(frozen=True)
class Close:
    """A way in which the service closes a connection. `reason` may have `{fields}`."""

    code: int
    reason: str

    @property
    def prefix(self) -> str:
        """The first fixed words of the reason, which survive its cut at 123 bytes."""
        return next(p for p in re.split(r"\{\w+\}", self.reason) if len(p) > 10)[:60].rstrip(".")


CLOSES = {
    "bad_key": Close(1007, "API key not valid. Please pass a valid API key."),
    "no_key": Close(
        1008,
        "Method doesn't allow unregistered callers (callers without established identity). "
        "Please use API Key or other form of API c",
    ),
    "unknown_model": Close(
        1008,
        "models/{model} is not found for API version {version}, or is not supported for "
        "bidiGenerateContent. Call ModelService",
    ),
    "vertex_location": Close(
        1008,
        "Publisher Model `projects/simulated/locations/{location}/publishers/google/models/"
        "{model}` was not found",
    ),
    "modality": Close(
        1007,
        "The requested combination of response modalities ({value}) is not supported by the model",
    ),
    "modality_legacy": Close(1007, "Cannot extract voices from a non-audio request."),
    "modality_vertex": Close(1007, "Unsupported modality for Vertex Live API"),
    "two_modalities": Close(
        1007,
        "At most one response modality can be specified in the setup request. To enable "
        "simultaneous transcription and audio output,",
    ),
    "activity_signal": Close(
        1007,
        "Explicit activity control is not supported when automatic activity detection is enabled.",
    ),
    "voice": Close(
        1007, "Requested voice api_name '{value}' is not available for model models/{model}"
    ),
    "voice_vertex": Close(
        1007, "No matching speaker voice found for name: {value} and language: None"
    ),
    "unknown_field": Close(
        1007,
        "Invalid JSON payload received. Unknown name \"{value}\" at 'setup': Cannot find field.",
    ),
    "media_chunks": Close(
        1007, "realtime_input.media_chunks is deprecated. Use audio, video, or text instead."
    ),
    "invalid_argument": Close(1007, "Request contains an invalid argument."),
    "affective_vertex": Close(1007, "Affective dialog is not yet supported on Beyond backend"),
    "thinking_level": Close(1007, "Thinking level is not supported for this model"),
    "code_execution": Close(1007, "Code Execution tool is not supported for this model"),
    "precondition": Close(1007, "Precondition check failed."),
    "bad_handle": Close(1008, "BidiGenerateContent session not found"),
    "go_away_ignored": Close(
        1008,
        "Connection aborted because the client failed to close the connection after receiving a "
        "GoAway signal once the session durat",
    ),
    "deadline": Close(1011, "Deadline expired before operation could complete."),
    "unavailable": Close(1011, "The service is currently unavailable."),
    "quota": Close(
        1011, "You exceeded your current quota, please check your plan and billing details."
    ),
    "exhausted": Close(1011, "Resource has been exhausted (e.g. check quota)."),
    # What the service sends at these two limits is unknown. ADK retries neither code.
    "session_limit": Close(1008, "The session reached its maximum duration."),
    "context_full": Close(1007, "The session's context window is full."),
}


def close_name(reason: str) -> str | None:
    """The key in `CLOSES` of a close reason. One code covers many causes, so the words decide."""
    if reason.startswith("Publisher Model"):
        return "vertex_location"
    return next((name for name, close in CLOSES.items() if close.prefix in reason), None)


def out_of_quota(reason: str) -> bool:
    """Whether a close reason says that the quota is used up."""
    return close_name(reason) in ("quota", "exhausted")


@dataclass(frozen=True)
class Lifetime:
    """When a connection gets its GoAway, the time left that it states, and how it then ends."""

    go_away_s: float
    stated_s: float
    close_s: float
    close: str


LIFETIMES: dict[Platform, Lifetime] = {
    "gemini-api": Lifetime(540.0, 50.0, 590.0, "go_away_ignored"),
    "vertex": Lifetime(542.0, 30.0, 602.0, "unavailable"),
}


@dataclass(frozen=True)
class Prices:
    """US dollars per million tokens, as listed on `PRICES_DATE`."""

    text_in: float
    audio_in: float
    image_in: float
    text_out: float
    audio_out: float


PRICES_DATE = "2026-10-18"


@dataclass(frozen=True, kw_only=True)
class Profile:
    """How one family of models behaves on the wire."""

    name: str
    version: float
    models: str  # a pattern for the names that the evidence is about
    prices: Prices
    overhead_tokens: dict[str, int]  # billed on every turn, by modality

    spoken_delay_s: float  # from the end of a spoken turn to the first audio
    typed_delay_s: float
    result_delay_s: float  # from a tool's result
    pace: float  # seconds of audio sent per second
    first_chunk_bytes: int
    chunk_bytes: int
    audio_mime: str = "audio/pcm;rate=24000"
    names_role: bool = False

    transcripts_unasked: bool = False
    transcript_with_audio: bool = False  # in one frame
    transcript_by_word: bool = False  # the user's
    transcript_finished: bool = False
    handles_unasked: bool = False
    voice_activity: bool = False
    preamble: Literal["empty", "thought"] | None = None
    empty_frames: bool = False

    text_interrupts: bool = False
    takes_media_chunks: bool = False
    covers_all_video: bool = False  # the default turn coverage
    silent_history: bool = False  # honours initialHistoryInClientContent
    refuses: tuple[str, ...] = ()

    call_id: str
    tools: Literal["blocking", "blocking-only", "non-blocking"] = "blocking"  # when unstated
    tool_wait_s: float | None = None  # how long a blocking call keeps its turn open; None: for ever


_NATIVE_AUDIO = Profile(
    name="2.5 native audio",
    version=2.5,
    models=r"gemini-2\.5-flash-native-audio(-.+)?",
    prices=Prices(0.50, 3.00, 3.00, 2.00, 12.00),
    overhead_tokens={"TEXT": 400},
    spoken_delay_s=1.0,
    typed_delay_s=1.0,
    result_delay_s=1.04,
    pace=3.0,
    first_chunk_bytes=1920,
    chunk_bytes=1920,
    transcript_by_word=True,
    preamble="thought",
    takes_media_chunks=True,
    call_id="function-call-{digits}",
    # Captures keep the turn open for the result, but ADK runs a 2.5 model's call only once the
    # turn completes. A short wait suits both.
    tool_wait_s=0.25,
)
_NATIVE_AUDIO_VERTEX = replace(
    _NATIVE_AUDIO,
    name="2.5 native audio on Vertex",
    models=r"gemini-live-2\.5-flash-native-audio",
    overhead_tokens={"TEXT": 7},
    first_chunk_bytes=11_114,
    chunk_bytes=11_520,
    audio_mime="audio/pcm",
    names_role=True,
    transcript_by_word=False,
    transcript_finished=True,
    preamble=None,
    call_id="{uuid}",
    tool_wait_s=0.0,
)
_LIVE_3_1 = Profile(
    name="3.1",
    version=3.1,
    models=r"gemini-3\.1-flash-live-preview",
    prices=Prices(0.75, 3.00, 1.00, 4.50, 12.00),
    overhead_tokens={"TEXT": 128},
    spoken_delay_s=0.9,
    typed_delay_s=0.7,
    result_delay_s=0.7,
    pace=3.0,
    first_chunk_bytes=2,
    chunk_bytes=9600,
    transcripts_unasked=True,
    transcript_with_audio=True,
    handles_unasked=True,
    preamble="empty",
    text_interrupts=True,
    covers_all_video=True,
    silent_history=True,
    refuses=("affective_dialog",),
    call_id="fc_{digits}",
    tools="blocking-only",
)
_LIVE_3_8 = replace(
    _LIVE_3_1,
    name="3.8",
    version=3.8,
    models=r"gemini-3\.8-live",
    overhead_tokens={"TEXT": 310, "AUDIO": 222},
    spoken_delay_s=0.8,
    typed_delay_s=0.52,
    result_delay_s=0.39,
    pace=5.0,
    names_role=True,
    voice_activity=True,
    empty_frames=True,
    refuses=("affective_dialog", "thinking_level", "proactivity_off"),
    tools="non-blocking",
)


def model_id(model: str) -> str:
    """A model's name without its `models/` or `projects/.../` path."""
    return model.rpartition("/")[2]


def platform_for(model: str) -> Platform:
    """The platform that a model's name belongs to."""
    on_vertex = model_id(model).startswith("gemini-live-2") or "publishers/" in model
    return "vertex" if on_vertex else "gemini-api"


def profile_for(model: str, platform: Platform | None = None) -> Profile | None:
    """The model's profile, or the nearest one. None if the name is not a live model's."""
    name = model_id(model)
    if not re.match(r"gemini.*-(live|native-audio)(-|$)", name):
        return None
    numbered = re.search(r"-(\d{1,2}(\.\d+)?)(-|$)", name)
    version = float(numbered[1]) if numbered else float("inf")
    # The same line that ADK draws, since it picks its own wire format from the name.
    if version >= 3 and "-live" in name:
        return _LIVE_3_1 if version < 3.5 else _LIVE_3_8
    on_vertex = (platform or platform_for(model)) == "vertex"
    return _NATIVE_AUDIO_VERTEX if on_vertex else _NATIVE_AUDIO


def is_profiled(model: str, platform: Platform | None = None) -> bool:
    """Whether `profile_for` gives this very model's profile, and not only the nearest."""
    profile = profile_for(model, platform)
    return profile is not None and re.fullmatch(profile.models, model_id(model)) is not None
