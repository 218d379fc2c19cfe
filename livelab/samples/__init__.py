"""Bundled clips and agents.

The clips are synthetic: Piper's LJ Speech voice, at 16 kHz.

Attributes:
    hello: "Hello, can you hear me?"
    question: "What can you tell me about the old town?"
    weather: "Can you get the weather in Paris?", which names the guide's tool.
    interruption: "Wait, stop for a moment."
    hesitant: "I would like to book a table ... for four people ... tomorrow evening", with
        pauses of 1.0 and 0.55 s. Silences of 300, 800 and 1500 ms make it 3, 2 and 1 turns.
    clips: Every clip's path, by name.
    guide: The folder of an agent with a `get_weather` tool and a sub-agent.
    scanner: The folder of an agent that watches the camera for hand gestures.
"""

from pathlib import Path

_HERE = Path(__file__).parent

hello = _HERE / "audio" / "hello.wav"
question = _HERE / "audio" / "question.wav"
weather = _HERE / "audio" / "weather.wav"
interruption = _HERE / "audio" / "interruption.wav"
hesitant = _HERE / "audio" / "hesitant.wav"
clips = {clip.stem: clip for clip in (hello, question, weather, interruption, hesitant)}

guide = _HERE / "agents" / "guide"
scanner = _HERE / "agents" / "scanner"
