"""Sends the client's side of real captures to the simulator, and compares what comes back."""

import numpy as np
import pytest
from backends.simulator.driver import HELLO, LIVE_25, PATHS, TRANSCRIPTS, Client, blob, order
from captures import read_capture

from livelab import service
from livelab.backends.simulator import Fault, ToolCall
from livelab.wire import camel_keys

# Real frames carry these too. The simulator does not think.
UNSIMULATED = {"usageMetadata.thoughtsTokenCount"}


def model_of(steps):
    return steps[0][1].get("setup", {}).get("model", "")


@pytest.fixture(scope="module")
def captures(reference):
    paths = [p for p in sorted((reference / "captures").glob("*/*.*")) if p.suffix != ".md"]
    return {f"{path.parent.name}/{path.name}": read_capture(path) for path in paths}


@pytest.fixture(scope="module")
def replays(captures):
    profiled = {n: s for n, s in captures.items() if service.is_profiled(model_of(s))}
    return {name: (steps, replay(steps)) for name, steps in profiled.items()}


def received(steps):
    return [frame for direction, frame in steps if direction == "received"]


def script_for(steps):
    """Replies and faults that give the same kind of answer to each user turn as the capture."""
    turns = []
    for direction, frame in steps:
        frame = camel_keys(frame)
        typed = frame.get("clientContent", {}).get("turnComplete") or "text" in frame.get(
            "realtimeInput", {}
        )
        if typed or (direction == "received" and not turns and order([frame]) == ["reply"]):
            turns.append([])
        if direction == "received" and turns:
            turns[-1].append(frame)
    calls = [c for f in received(steps) for c in f.get("toolCall", {}).get("functionCalls", [])]
    answers = [ToolCall(call["name"], call["args"]) for call in calls]
    mute = [n for n, frames in enumerate(turns, 1) if "inlineData" not in str(frames)]
    return {
        "replies": lambda words, frame: answers.pop(0) if answers else "Here is a short answer.",
        "faults": [Fault("no_audio", nth=n) for n in mute],
        "call_tools": True,
    }


def replay(steps):
    """Sends each frame once the simulator has got as far as the service had."""
    client = Client(None, path=PATHS[service.platform_for(model_of(steps))], **script_for(steps))
    speech = np.concatenate([HELLO, np.zeros(90_000, np.int16)])
    for index, (direction, frame) in enumerate(steps):
        if direction != "sent":
            continue
        # A call that crossed the text which cancels it had been made before that text arrived.
        crossed = order(received(steps[index + 1 : index + 3])) == [
            "toolCall",
            "toolCallCancellation",
        ]
        reached = len(order(received(steps[:index]))) + crossed
        while len(order(client.frames)) < reached and client.now_s < 60:
            client.wait(0.05)
        frame = camel_keys(frame)
        audio = frame.get("realtimeInput", {}).get("audio")
        if audio and len(audio["data"]) < 100:  # the capture's 100 ms packets were blanked
            frame["realtimeInput"]["audio"] = blob(speech[:1600].tobytes(), audio["mimeType"])
            speech = speech[1600:]
        for result in frame.get("toolResponse", {}).get("functionResponses", []):
            result["id"] = client.calls[-1]["id"]
        client.send(frame)
    # One clip stops 0.88 s after its speech. The detector's lag makes the simulator need 0.95 s.
    return client.play(HELLO[:0], silence_s=0.08).wait(20)


def key_paths(value, prefix=""):
    if isinstance(value, list):
        return {path for item in value for path in key_paths(item, prefix)}
    if not isinstance(value, dict) or prefix.endswith(".args."):
        return set()
    nested = (key_paths(item, f"{prefix}{key}.") | {prefix + key} for key, item in value.items())
    return set().union(*nested) or {prefix + "{}"}


def test_the_order_of_frames(replays):
    assert len(replays) >= 20
    for name, (steps, client) in replays.items():
        real, simulated = order(received(steps)), order(client.frames)
        if steps[-1][0] == "sent":  # the recorder stopped before the tool's result was answered
            simulated = simulated[: len(real)]
        assert simulated == real, name


def test_the_shape_of_frames(replays):
    real, simulated = {}, {}
    for steps, client in replays.values():
        profile = service.profile_for(model_of(steps)).name
        real.setdefault(profile, set()).update(key_paths(received(steps)))
        simulated.setdefault(profile, set()).update(key_paths(client.frames))
    assert len(real) == 5
    for profile in real:
        assert simulated[profile] == real[profile] - UNSIMULATED, profile


def test_a_refusal(replays):
    refused = [
        (steps[-1][1], client) for steps, client in replays.values() if steps[-1][0] == "close"
    ]
    ((close, client),) = refused
    assert client.connection.hangup.code == close["code"]
    assert client.connection.hangup.reason == close["reason"]


def test_speech_over_a_reply_that_is_still_playing(captures):
    (steps,) = (steps for name, steps in captures.items() if "barge_in_over_live_speech" in name)
    client = Client(LIVE_25, TRANSCRIPTS).type("Tell me a long story", 2.5).play(HELLO).wait()
    assert client.order == order(received(steps))
