"""Detecting, hearing and speaking. Safe from any thread, with bounded caches that all share."""

from livelab.speech.detection import Detector, speech_spans
from livelab.speech.hearing import hear
from livelab.speech.models import ADD_VOICE, load_models, models_cached, voice_installed
from livelab.speech.silero import WINDOW
from livelab.speech.speaking import hum, sentences, speak

__all__ = [
    "ADD_VOICE",
    "WINDOW",
    "Detector",
    "hear",
    "hum",
    "load_models",
    "models_cached",
    "sentences",
    "speak",
    "speech_spans",
    "voice_installed",
]
