"""What is known of the Gemini Live service, as data.

The simulator acts on these facts and the findings explain with them. docs/simulator.md says
which are observed, documented, reported or assumed.
"""

import re
from dataclasses import dataclass, replace
from typing import Literal

from livelab.service.closes import CLOSES as CLOSES
from livelab.service.closes import close_name as close_name
from livelab.service.closes import explain as explain
from livelab.service.closes import out_of_quota as out_of_quota

Platform = Literal["gemini-api", "vertex"]

VIDEO_LIMIT_S = 120.0
AUDIO_LIMIT_S = 900.0
CONTEXT_TOKENS = 131_072
DEFAULT_TRIGGER_TOKENS = CONTEXT_TOKENS * 4 // 5
DEFAULT_SILENCE_MS = 800
DEFAULT_PREFIX_PADDING_MS = 300
AUDIO_TOKENS_PER_S = 25
# A typed question sees only frames that are this old. The service is known to miss a frame of a
# few milliseconds, and to see one of 1.5 s.
FRAME_DELAY_S = 1.2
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

# A connection's age in seconds at its GoAway, the seconds that the GoAway says are left, its age
# when it is closed, and the name of that close.
LIFETIMES = {
    "gemini-api": (540.0, 50.0, 590.0, "go_away_ignored"),
    "vertex": (542.0, 30.0, 602.0, "unavailable"),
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
    frame_tokens: int = 258  # at the default media resolution

    thinking_s: float = 0.0  # the silence between a filler, if it says one, and its answer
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

    call_id: str
    tools: Literal["blocking", "blocking-only", "non-blocking"] = "blocking"  # when unstated
    calls_hold_turn: bool = True  # a turn stays open until its blocking calls have results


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
    calls_hold_turn=False,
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
    frame_tokens=272,
    tools="non-blocking",
)
_EXTENDED_THINKING = replace(
    _LIVE_3_8,
    name="3.8 extended thinking",
    models=r"gemini-3\.8-live-extended-thinking",
    overhead_tokens={"TEXT": 2750, "AUDIO": 222},
    thinking_s=1.5,
    call_id="call_{digits}_fc_0_0",
)

# The live names that a platform is known not to serve: shut down, or the other platform's own.
_NOT_SERVED = {
    "gemini-api": r"gemini-(2\.0|live-2\.5)-",
    "vertex": r"gemini-(2\.0-|2\.5-flash-native|live-2\.5-flash-preview$|3\.1-|3\.8-live-extended)",
}
# The settings that each model is known to refuse. Most are named for their close.
_REFUSED = {
    ("gemini-api", "gemini-3.1-flash-live-preview"): "affective",
    ("gemini-api", "gemini-3.8-live"): "affective proactivity_off thinking_level",
    ("gemini-api", "gemini-3.8-live-extended-thinking"): (
        "affective proactivity_off thinking_required thinking_minimal blocking_tool scheduling"
    ),
    ("gemini-api", "gemini-4-live"): "affective thinking_budget",
    ("vertex", "gemini-3.8-live"): "affective_vertex",
    ("vertex", "gemini-live-2.5-flash"): "thinking_level",
}


def model_id(model: str) -> str:
    """A model's name without its `models/` or `projects/.../` path."""
    return model.rpartition("/")[2]


def serves(platform: Platform, model: str) -> bool:
    """False if the platform is known not to serve a live model of this name."""
    return not re.match(_NOT_SERVED[platform], model_id(model))


def refused_by(model: str, platform: Platform) -> list[str]:
    """The names of the settings that this very model is known to refuse there."""
    return _REFUSED.get((platform, model_id(model)), "").split()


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
        if "extended-thinking" in name:
            return _EXTENDED_THINKING
        return _LIVE_3_1 if version < 3.5 else _LIVE_3_8
    on_vertex = (platform or platform_for(model)) == "vertex"
    return _NATIVE_AUDIO_VERTEX if on_vertex else _NATIVE_AUDIO


def is_profiled(model: str, platform: Platform | None = None) -> bool:
    """Whether `profile_for` gives this very model's profile, and not only the nearest."""
    profile = profile_for(model, platform)
    return profile is not None and re.fullmatch(profile.models, model_id(model)) is not None
