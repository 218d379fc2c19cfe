"""Frames that the real service sent, taken through ADK and back out of the tables."""

import asyncio
import base64
import queue

import numpy as np
import pytest
from captures import read_capture
from google.adk.agents import Agent, LiveRequest
from google.genai.types import Blob
from scripted_server import scripted_server

import livelab as ll
from livelab.media import read_audio

CAPTURES = [
    "AudioInputAndOutputTranscriptions.mldev",
    "AudioInputSimple.mldev",
    "AudioInputSimple.vertex",
    "FunctionCalling.mldev",
    "FunctionCalling.vertex",
    "VideoInputSimle.mldev",
    "VideoInputSimle.vertex",
]


@pytest.mark.parametrize("name", CAPTURES)
def test_the_words_audio_and_tokens_equal_the_captures(reference, name):
    steps = read_capture(reference / f"captures/kotlin-genai/LiveTest.test{name}.websocket.log")
    frames = [frame for direction, frame in steps if direction == "received"]
    contents = [frame.get("serverContent", {}) for frame in frames]
    parts = [part for content in contents for part in content.get("modelTurn", {}).get("parts", [])]
    sound = b"".join(base64.b64decode(p["inlineData"]["data"]) for p in parts if "inlineData" in p)
    heard, said = (
        "".join(content.get(key, {}).get("text", "") for content in contents).strip()
        for key in ("inputTranscription", "outputTranscription")
    )
    calls = [call for f in frames for call in f.get("toolCall", {}).get("functionCalls", [])]
    (usage,) = (frame["usageMetadata"] for frame in frames if "usageMetadata" in frame)
    spoken, vertex = name.startswith("Audio"), name.endswith("vertex")

    async def play(peer):
        await peer.send(frames[0])
        await peer.until("audioStreamEnd" if spoken else "text")
        for frame in frames[1:]:
            await peer.send(frame)
            if "toolCall" in frame and not vertex:
                await peer.until("tool_response")

    def tool(location: str = "") -> dict:
        return {"temperature": 20}

    tool.__name__ = calls[0]["name"] if calls else "unused"
    model = steps[0][1]["setup"]["model"].rpartition("/")[2]
    with scripted_server(play, vertex), ll.Lab(Agent(name="a", model=model, tools=[tool])) as lab:
        session = lab.open()
        if spoken:
            pcm = read_audio(reference / "speech/hey_can_you_hear_me.wav").tobytes()
            session.send(LiveRequest(blob=Blob(data=pcm, mime_type="audio/pcm;rate=16000")))
            session.send(LiveRequest(audio_stream_end=True))
        else:
            session.send_text("The question")
        next(event for event in session.events(timeout=20) if event.turn_complete)
        call = session.stop()

    assert call.error is None
    (turn,) = call.turns.fillna({"user": "", "agent": ""}).to_dict("records")
    assert (turn["user"], turn["agent"]) == (heard if spoken else "The question", said)
    assert list(call.transcript.text) == [text for text in (turn["user"], said) if text]
    assert (turn["spoken"], turn["prompt_tokens"]) == (spoken, usage["promptTokenCount"])
    assert turn["response_tokens"] == usage.get(
        "responseTokenCount", usage.get("candidatesTokenCount")
    )
    assert list(call.tools.name) == [c["name"] for c in calls] and turn["tool_calls"] == len(calls)
    assert turn["audio_s"] * 48000 == pytest.approx(len(sound))
    assert call.trace.media("speaker") == sound
    # A reply's first chunk can be a single sample, after which a speaker waits for the next.
    played, captured = call.audio("agent")[0], np.frombuffer(sound, "<i2")
    assert np.array_equal(played[played != 0], captured[captured != 0])
    assert (call.wire.direction == "received").sum() >= len(frames) - 1  # but for a last handle


@pytest.mark.parametrize(
    ("name", "expected"),  # for each turn: its tool calls, interrupted, and whether it got words
    [
        ("text_that_cuts_off_a_tool_call_turn", [(1, True, False), (1, False, True)]),
        ("text_that_cuts_off_the_answer", [(1, True, False), (0, False, True)]),
        ("tool_exception_still_answers", [(1, False, True), (0, False, True)]),
        ("extended_thinking_async_tool_round", [(1, False, True)]),
    ],
)
def test_interrupted_and_split_tool_turns_go_to_the_text_that_asked(reference, name, expected):
    (path,) = (reference / "captures/pydantic-ai-transcribed").glob(f"test_{name}*")
    (_, setup), *steps = read_capture(path)
    (call, *_) = (f["toolCall"]["functionCalls"][0] for _, f in steps if "toolCall" in f)
    cues = queue.Queue()

    async def play(peer):
        for direction, frame in steps:
            if direction == "received":
                await peer.send(frame)
            elif "tool_response" in frame:
                await peer.until("tool_response")
            elif "client_content" in frame:
                cues.put("A question")
                await peer.until("text")
        cues.put(None)

    async def tool() -> dict:
        await asyncio.sleep(0.01)
        return {}

    tool.__name__ = call["name"]
    agent = Agent(name="a", model=setup["setup"]["model"].rpartition("/")[2], tools=[tool])
    completions = sum("turnComplete" in frame.get("serverContent", {}) for _, frame in steps)
    with scripted_server(play), ll.Lab(agent) as lab, lab.open() as session:
        while text := cues.get(timeout=20):
            session.send_text(text)
        completed = (event for event in session.events(timeout=20) if event.turn_complete)
        for _ in range(completions):
            next(completed)
        turns = session.stop().turns
    assert (
        list(zip(turns.tool_calls, turns.interrupted, turns.agent.notna(), strict=True)) == expected
    )
