"""Drives the simulator's core by hand: no socket, no ADK, and a clock that is a number."""

import base64
import json
from itertools import groupby

import numpy as np

from livelab import samples, service
from livelab.backends.simulator import Simulator
from livelab.backends.simulator.connection import LiveProtocol
from livelab.backends.simulator.context import CallState
from livelab.backends.simulator.timeline import at_once
from livelab.media import read_audio

LIVE_38, LIVE_31 = "gemini-3.8-live", "gemini-3.1-flash-live-preview"
LIVE_25, VERTEX_25 = "gemini-2.5-flash-native-audio-latest", "gemini-live-2.5-flash-native-audio"
THINKING = "gemini-3.8-live-extended-thinking"
MODELS = (LIVE_38, LIVE_31, LIVE_25, VERTEX_25)
PATHS = {
    "gemini-api": "/ws/google.ai.generativelanguage.v1alpha.GenerativeService.BidiGenerateContent",
    "vertex": "/ws/google.cloud.aiplatform.v1beta1.LlmBidiService/BidiGenerateContent",
}
TRANSCRIPTS = {"inputAudioTranscription": {}, "outputAudioTranscription": {}}
HELLO, HESITANT = read_audio(samples.hello), read_audio(samples.hesitant)


def call_state(**options):
    return CallState(Simulator(**{"speech": False, **options}))


def blob(data, mime):
    return {"data": base64.urlsafe_b64encode(data).decode(), "mime_type": mime}


def vad(**fields):
    return {"realtimeInputConfig": {"automatic_activity_detection": fields}}


def thinking(**fields):
    return {"generationConfig": {"thinkingConfig": fields}}


def tool(name="get_weather", **fields):
    schema = {"type": "OBJECT", "properties": {"city": {"type": "STRING"}}, "required": ["city"]}
    return {"tools": [{"functionDeclarations": [{"name": name, "parameters": schema, **fields}]}]}


def kinds(frame):
    """What a server frame carries, leaving out the empty ones and the handles."""
    content = frame.get("serverContent", {})
    for part in content.get("modelTurn", {}).get("parts", []):
        yield "thought" if part.get("thought") else "text" if "text" in part else "audio"
    yield from (k for k in content if k not in ("modelTurn", "groundingMetadata"))
    yield from (k for k in frame if k in ("setupComplete", "toolCall", "toolCallCancellation"))
    yield from ("goAway",) * ("goAway" in frame)
    if "voiceActivity" in frame:
        yield frame["voiceActivity"]["type"]


def order(frames):
    """The frames' kinds, with each run of a reply's audio and transcript as one `reply`."""
    names = (k for frame in frames for k in kinds(frame) if k != "thought")
    folded = ("reply" if k in ("audio", "outputTranscription") else k for k in names)
    return [name for name, _ in groupby(folded)]


class Client:
    def __init__(self, model=LIVE_38, setup=TRANSCRIPTS, state=None, now_s=0.0, **options):
        path = options.pop("path", None) or PATHS[service.platform_for(model or "")]
        offload = options.pop("offload", at_once)
        self.state = state or call_state(**options)
        self.connection = LiveProtocol(self.state, path, offload)
        self.now_s, self.log, self.closed_s = now_s, [], None
        if model:
            self.send({"setup": {"model": model, **setup}}).wait(0.2)

    def send(self, frame):
        data = frame if isinstance(frame, bytes | str) else json.dumps(frame)
        self.connection.receive(data, self.now_s)
        return self._collect()

    def wait(self, seconds=10.0):
        end_s = self.now_s + seconds
        while self.connection.due_s <= end_s:
            self.now_s = max(self.now_s, self.connection.due_s)
            self.connection.advance(self.now_s)
            self._collect()
        self.now_s = end_s
        return self

    def _collect(self):
        self.log += [(self.now_s, json.loads(json.dumps(f))) for f in self.connection.outbox]
        self.connection.outbox.clear()
        if self.connection.hangup and self.closed_s is None:
            self.closed_s = self.now_s
        return self

    def realtime(self, **fields):
        return self.send({"realtime_input": fields})

    def type(self, text, wait_s=10.0):
        return self.realtime(text=text).wait(wait_s)

    def play(self, pcm, silence_s=2.0, rate=16000):
        pcm = np.concatenate([pcm, np.zeros(round(silence_s * rate), np.int16)])
        for start in range(0, len(pcm), rate // 25):
            data = pcm[start : start + rate // 25].tobytes()
            self.realtime(audio=blob(data, f"audio/pcm;rate={rate}")).wait(0.04)
        return self

    def show(self, jpeg=b"picture"):
        return self.realtime(video=blob(jpeg, "image/jpeg"))

    def respond(self, response, **fields):
        result = {"id": self.calls[-1]["id"], "response": response, **fields}
        return self.send({"tool_response": {"functionResponses": [result]}})

    def times(self, kind):
        return [t_s for t_s, frame in self.log if kind in kinds(frame)]

    def values(self, key):
        found = (frame.get(key, frame.get("serverContent", {}).get(key)) for frame in self.frames)
        return [value for value in found if value is not None]

    @property
    def frames(self):
        return [frame for _, frame in self.log]

    @property
    def order(self):
        return order(self.frames)[1:]

    @property
    def said(self):
        return "".join(t.get("text", "") for t in self.values("outputTranscription"))

    @property
    def heard(self):
        return [t["text"] for t in self.values("inputTranscription")]

    @property
    def calls(self):
        return [c for frame in self.values("toolCall") for c in frame["functionCalls"]]

    @property
    def chunks(self):
        parts = (part for turn in self.values("modelTurn") for part in turn["parts"])
        return [base64.b64decode(p["inlineData"]["data"]) for p in parts if "inlineData" in p]

    @property
    def handle(self):
        return self.values("sessionResumptionUpdate")[-1]["newHandle"]

    @property
    def close(self):
        hangup = self.connection.hangup
        return hangup and (hangup.code, service.close_name(hangup.reason))

    def prompt_tokens(self, modality):
        details = (usage["promptTokensDetails"] for usage in self.values("usageMetadata"))
        return [sum(d["tokenCount"] for d in ds if d["modality"] == modality) for ds in details]
