"""Fetching and loading whisper-tiny and a Piper voice, which need the `voice` extra."""

import json
import os
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from livelab.errors import LabError
from livelab.speech.cache import SharedResults
from livelab.speech.silero import Floats

if TYPE_CHECKING:
    from piper_tts import PiperVoice

_WHISPER = "openai/whisper-tiny"
_WHISPER_FILES = ("config.json", "generation_config.json", "tokenizer.json", "model.safetensors")
_PIPER = "rhasspy/piper-voices"
_VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
_PIPER_FILES = (f"{_VOICE}.json", _VOICE)
ADD_VOICE = (
    "In a checkout, add it with `uv sync --extra voice`, "
    "or on Python 3.14 with `pip install '.[voice]'`"
)
_WITHOUT = "or use Simulator(speech=False), which needs no models"


@dataclass(frozen=True)
class Models:
    """A `ctranslate2.models.Whisper`, its encoding of 30 s of silence, and a Piper voice."""

    whisper: Any
    silence: Floats
    piper: PiperVoice


_loaded: SharedResults[Models] = SharedResults(1)


def voice_installed() -> bool:
    """Whether the packages of the `voice` extra are installed."""
    return all(map(find_spec, ("ctranslate2", "huggingface_hub", "piper_tts", "safetensors")))


def models_cached() -> bool:
    """Whether the models would load with no network."""
    return (
        voice_installed()
        and all(_cached(_PIPER, name) for name in _PIPER_FILES)
        and (_converted().is_dir() or all(_cached(_WHISPER, name) for name in _WHISPER_FILES))
    )


def load_models() -> Models:
    """Loads the models once per process. The first time on a machine, it downloads 217 MB.

    Raises:
        LabError: The `voice` extra is missing, or the download or the loading failed.
    """
    return _loaded.get(None, _load)


def _load() -> Models:
    if not voice_installed():
        raise LabError(f"Hearing and speaking need the voice extra. {ADD_VOICE}, {_WITHOUT}.")
    # The one thing set in the host's process: onnxruntime reports to Microsoft by default, and
    # this variable is the only switch that works before its first report.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import ctranslate2
    import onnxruntime  # type: ignore[import-untyped]
    from piper_tts import PiperConfig, PiperVoice

    from livelab.speech.conversion import convert_whisper

    onnxruntime.disable_telemetry_events()  # Windows ignores the variable
    threads = min(4, os.cpu_count() or 1)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.enable_cpu_mem_arena = False  # an arena keeps the longest sentence's memory for good
    # Idle threads that spin would take the cores from a live call.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    config, voice = (_fetch(_PIPER, name) for name in _PIPER_FILES)
    folder = _converted()
    sources = [] if folder.is_dir() else [_fetch(_WHISPER, name) for name in _WHISPER_FILES]
    try:
        if sources:
            convert_whisper(*sources, folder=folder)
        # One thread for each utterance. With more, OpenMP's idle threads spin, and hearing crawls
        # on a busy machine.
        whisper = ctranslate2.models.Whisper(
            str(folder), compute_type="int8", inter_threads=threads, intra_threads=1
        )
        silence = np.full((1, 80, 3000), -0.7, np.float32)  # the floor of a spectrum of speech
        return Models(
            whisper,
            np.array(whisper.encode(ctranslate2.StorageView.from_array(silence))),
            PiperVoice(
                onnxruntime.InferenceSession(voice, options, ["CPUExecutionProvider"]),
                PiperConfig.from_dict(json.loads(config.read_bytes())),
            ),
        )
    except Exception as error:  # the three libraries' errors share no narrower base
        raise LabError(
            f"Could not load the speech models: {error}. Free some disk space or delete their "
            f"folders under {folder.parent} to fetch them again, {_WITHOUT}."
        ) from error


def _converted() -> Path:
    """Beside the hub's own cache, so that copying one folder prepares a machine with no network."""
    from huggingface_hub import constants

    return Path(constants.HF_HOME) / "livelab-whisper-tiny-int8"


def _cached(repo: str, name: str) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    path = try_to_load_from_cache(repo, name)
    return Path(path) if isinstance(path, str) else None


def _fetch(repo: str, name: str) -> Path:
    from huggingface_hub import hf_hub_download

    try:
        return _cached(repo, name) or Path(hf_hub_download(repo, name))
    except Exception as error:  # the hub passes on its HTTP client's errors as they are
        raise LabError(
            f"Could not download {name} of {repo} from Hugging Face: {error.__cause__ or error}\n"
            f"Check the network and try again, {_WITHOUT}."
        ) from error
