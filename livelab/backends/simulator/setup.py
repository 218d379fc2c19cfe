"""Reads a client's setup frame into settings, or refuses it as the service would."""

import re
from collections.abc import Collection
from typing import Any

from livelab import service
from livelab.backends.simulator.faults import refusal
from livelab.backends.simulator.prompt import declarations, text_of
from livelab.service import Platform
from livelab.wire import Json, camel


class Setup:
    """What one connection asked for, with the service's defaults filled in.

    Raises:
        Hangup: The service refuses this setup.
    """

    def __init__(self, frame: Json, path: str, ignored: Collection[str] = ()) -> None:
        self.platform: Platform = "vertex" if "aiplatform" in path else "gemini-api"
        self.vertex = self.platform == "vertex"
        self.model = service.model_id(frame["model"])
        version = found[1] if (found := re.search(r"\.(v\w+)\.", path)) else "v1alpha"
        location = found[1] if (found := re.search(r"locations/([^/]+)", frame["model"])) else "us"
        profile = service.profile_for(self.model, self.platform)
        if not profile or location == "global" or not service.serves(self.platform, self.model):
            close = "vertex_model" if self.vertex else "unknown_model"
            close = "vertex_location" if location == "global" else close
            raise refusal(close, model=self.model, version=version, location=location)
        if "proactivity" in frame and version == "v1beta":
            raise refusal("unknown_field", value="proactivity")
        self.profile = profile
        frame = _without(frame, {camel(name) for name in ignored})

        self._read_generation(frame.get("generationConfig", {}))
        self._read_activity(frame.get("realtimeInputConfig", {}))
        self.instruction = text_of(frame.get("systemInstruction", {}))
        self._declare(frame.get("tools", []))
        self.refuses = service.refused_by(self.model, self.platform)
        self._refuse_features(frame)

        self.input_transcripts = "inputAudioTranscription" in frame or profile.transcripts_unasked
        self.output_transcripts = "outputAudioTranscription" in frame or profile.transcripts_unasked
        self.voice_activity = profile.voice_activity or bool(frame.get("explicitVadSignal"))
        self.history_first = bool(
            frame.get("historyConfig", {}).get("initialHistoryInClientContent")
        )
        resumption = frame.get("sessionResumption", {})
        self.handles = "sessionResumption" in frame or profile.handles_unasked
        self.handle = str(resumption.get("handle", ""))
        self.transparent = bool(resumption.get("transparent"))
        compression = frame.get("contextWindowCompression", {})
        self.compresses = "contextWindowCompression" in frame
        trigger = _count(compression, "triggerTokens", service.DEFAULT_TRIGGER_TOKENS)
        self.trigger_tokens = min(trigger, service.CONTEXT_TOKENS)
        target = _count(compression.get("slidingWindow", {}), "targetTokens", trigger // 2)
        self.target_tokens = min(target, self.trigger_tokens)

    def update(self, change: Json) -> None:
        """Takes a contextUpdate, which replaces the instruction or the tools."""
        if self.profile.version < 3:
            raise refusal("invalid_argument")
        if "systemInstruction" in change:
            self.instruction = text_of(change["systemInstruction"])
        if "tools" in change:
            self._declare(change["tools"].get("tools", []))

    def _declare(self, tools: list[Json]) -> None:
        if any("codeExecution" in tool for tool in tools):
            raise refusal("code_execution")
        self.tools, declared = tools, declarations(tools)
        self._behaviors = {name: d.get("behavior") for name, d in declared.items()}
        self.tools_text = str(declared) if declared else ""

    def blocks(self, tool: str) -> bool:
        """Whether the model waits for this tool's result."""
        if self.profile.tools == "non-blocking":
            return bool(self._behaviors.get(tool) == "BLOCKING")
        return self.profile.tools == "blocking-only" or self._behaviors.get(tool) != "NON_BLOCKING"

    def _read_generation(self, config: Json) -> None:
        modalities = [str(name) for name in config.get("responseModalities") or ["AUDIO"]]
        half_cascade = self.profile.version < 3 and "native-audio" not in self.model
        self.text_only = half_cascade and modalities == ["TEXT"]
        newer_vertex = self.vertex and self.profile.version >= 3
        if modalities != ["AUDIO"] and not self.text_only:
            if newer_vertex:
                raise refusal("modality_vertex")
            raise refusal("two_modalities" if modalities[1:] else "modality", value=modalities[0])
        voice = config.get("speechConfig", {}).get("voiceConfig", {})
        self.voice: str | None = voice.get("prebuiltVoiceConfig", {}).get("voiceName")
        if self.voice is not None and self.voice.capitalize() not in service.VOICES:
            close = "voice_vertex" if newer_vertex else "voice"
            raise refusal(close, value=self.voice, model=self.model)
        self.frame_tokens = service.FRAME_TOKENS_AT.get(
            config.get("mediaResolution", ""), self.profile.frame_tokens
        )
        self.max_output_tokens = _count(config, "maxOutputTokens", 65_536)

    def _read_activity(self, config: Json) -> None:
        detection = config.get("automaticActivityDetection", {})
        self.manual = bool(detection.get("disabled"))
        self.silence_ms = _count(detection, "silenceDurationMs", service.DEFAULT_SILENCE_MS)
        self.padding_ms = _count(detection, "prefixPaddingMs", service.DEFAULT_PREFIX_PADDING_MS)
        start = detection.get("startOfSpeechSensitivity")
        self.slow_start = start == "START_SENSITIVITY_LOW" or (
            self.vertex and start != "START_SENSITIVITY_HIGH"
        )
        self.slow_end = detection.get("endOfSpeechSensitivity") == "END_SENSITIVITY_LOW"
        self.interruptible = config.get("activityHandling") != "NO_INTERRUPTION"
        coverage = config.get("turnCoverage")
        self.covers_silence = coverage == "TURN_INCLUDES_ALL_INPUT"
        self.covers_all_video = coverage != "TURN_INCLUDES_ONLY_ACTIVITY" and (
            coverage not in (None, "TURN_COVERAGE_UNSPECIFIED") or self.profile.covers_all_video
        )

    def _refuse_features(self, frame: Json) -> None:
        config = frame.get("generationConfig", {})
        thinking = config.get("thinkingConfig", {})
        level, budget = str(thinking.get("thinkingLevel", "")), thinking.get("thinkingBudget")
        affective = config.get("enableAffectiveDialog")
        proactivity_off = frame.get("proactivity", {}).get("proactiveAudio") is False
        asked = {
            "affective": affective,
            "affective_vertex": affective,
            "proactivity_off": proactivity_off,
            "thinking_level": level,
            "thinking_required": not level,
            "thinking_minimal": level.upper() == "MINIMAL",
            "thinking_budget": budget is not None,
            "blocking_tool": "BLOCKING" in self._behaviors.values(),
        }
        for name in filter(asked.get, self.refuses):
            raise refusal(name if name in service.CLOSES else "invalid_argument")
        # On Vertex AI, 3.8 accepts a request not to think, and then sends transcripts but no audio.
        unthinking = budget == 0 or asked["thinking_minimal"]
        self.mute = self.vertex and self.model == "gemini-3.8-live" and unthinking


def duration(seconds: float) -> str:
    """A length of time as the protocol writes it."""
    return f"{seconds:.3f}".removesuffix(".000") + "s"


def _count(config: Json, key: str, default: int) -> int:
    value = int(config.get(key, default))
    if not 0 <= value < 2**31:
        raise refusal("invalid_argument")
    return value


def _without(value: Any, keys: Collection[str]) -> Any:
    """Drops nulls, which mean "unset", and the given keys."""
    if not isinstance(value, dict):
        return value
    return {k: _without(v, keys) for k, v in value.items() if k not in keys and v is not None}
