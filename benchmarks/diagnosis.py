"""How often a planted fault is flagged, with the right cause, and how often a good call is blamed.

Each seed makes four calls through real ADK: a healthy one, the same with one fault, the same with a
second fault later on, and another healthy one with barge-ins, a transfer and a quiet reconnect.
"""

import asyncio
import logging
import os
import warnings
from collections import Counter
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from random import Random
from typing import NamedTuple

import numpy as np
from google.adk.agents import Agent

import livelab as ll
from benchmarks.calls import Row
from livelab.media import MIC_RATE, SPEAKER_BYTES_PER_S, Pcm, read_audio
from livelab.service import CLOSES
from livelab.speech import speech_spans

MODELS = (
    *("gemini-3.8-live", "gemini-3.8-live-extended-thinking", "gemini-3.1-flash-live-preview"),
    *("gemini-2.5-flash-native-audio-latest", "gemini-live-2.5-flash-native-audio"),
)
# On this model ADK never runs a tool, so a call with one is not healthy to begin with.
NO_TOOLS = "gemini-2.5-flash-native-audio-latest"
RECONNECT = {"reply-lost", "context-lost"}
CLOSED = {*RECONNECT, "call-failed", "reconnect-loop", "session-limit"}
# The codes that name each fault. Any other warning is a false cause.
CAUSES = {
    "slow_reply": {"dead-air"},
    "jitter": {"reply-gaps", "dead-air"},
    "reply_gaps": {"reply-gaps"},
    "no_audio": {"reply-without-audio"},
    "faint_reply": {"reply-without-audio"},
    "no_reply": {"no-reply", "unanswered-speech"},
    "no_turn_complete": {"no-reply"},
    "no_transcripts": {"transcripts-missing"},
    "partial_transcript": {"transcript-partial"},
    "refused_reply": {"reply-refused"},
    "repeat_reply": {"reply-repeated"},
    "repeat_tool_call": {"tool-repeated"},
    "wrong_arguments": {"tool-arguments"},
    "unseen_frame": {"frame-unseen"},
    "late_turn_end": {"dead-air"},
    "no_voice_activity": set[str](),
    "drop": RECONNECT,
    "go_away": RECONNECT,
    "stall": {"server-silent"},
    "close": CLOSED,
    "ignore_setting": {"setting-no-effect"},
}
AT_A_TIME = ("drop", "go_away", "stall", "close")
# A fault after one of these would not be reached, or not in the turn that it is meant for.
LAST = ("stall", "close", "ignore_setting")
OF_TOOLS = ("repeat_tool_call", "wrong_arguments")
SPOKEN = ("late_turn_end", "no_voice_activity", "ignore_setting")
ANSWER = "The museum opens at nine, the guided tour starts at ten, and the cafe closes at five."
REPLIES = {
    # A simulator that does not transcribe gives the length of what it heard.
    r"Look|\[2\.\d s": ll.ToolCall("look_up", {"city": "Oslo"}, then=ANSWER),
    "Billing": ll.ToolCall("transfer_to_agent", {"agent_name": "billing"}),
    ".*": ANSWER,
}


class Verdict(NamedTuple):
    """How one call was judged. `fault` is the one that it adds, or empty for a healthy call."""

    seed: int
    group: str
    fault: str
    noticeable: bool
    flagged: bool
    right: bool
    false: list[str]  # the warnings that no planted fault accounts for


async def look_up(city: str) -> dict[str, str]:
    """Look a city up."""
    await asyncio.sleep(0.01)
    return {"city": city}


@cache
def voices() -> list[Pcm]:
    """Short sentences: the samples, and human speech if a folder of it is named."""
    folder = os.environ.get("LIVELAB_REFERENCE_DIR")
    human = sorted(Path(folder).glob("speech/[ch]*.wav")) if folder else []
    clips = map(read_audio, (ll.samples.hello, ll.samples.interruption, *human))
    # A breath before the sentence would be a turn of its own, and take the fault meant for that.
    return [pcm[round(max(0, speech_spans(pcm)[0][0] - 0.1) * MIC_RATE) :] for pcm in clips]


def ask(script: ll.Script, random: Random, spoken: bool, tool: bool = False) -> ll.Script:
    """Adds a question. A spoken one is at a random level, in room noise or none."""
    if not spoken:
        return script.type("Look it up" if tool else "When do you open?")
    pcm = read_audio(ll.samples.question) if tool else random.choice(voices())
    noise = np.random.default_rng(random.getrandbits(32)).normal(
        0, random.choice([0, 30]), len(pcm)
    )
    return script.play(
        (pcm / pcm.max() * random.uniform(6000, 20_000) + noise).astype(np.int16), MIC_RATE
    )


def plant(kind: str, turn: int, earlier: ll.Recording, random: Random) -> ll.Fault:
    """A fault in this turn, counted from 0, or at a random moment from its start to the next's."""
    if kind in AT_A_TIME:
        starts = earlier.turns.t_s
        at = random.uniform(*starts.iloc[min(turn, len(starts) - 2) :][:2])
        return ll.Fault(random.choice(["close", *CLOSES]) if kind == "close" else kind, at)
    if kind == "ignore_setting":
        return ll.Fault(kind, setting="silence_duration_ms")
    if kind == "no_transcripts":  # one missing transcript is no fault
        return ll.Fault(kind)
    seconds = random.uniform(0.6, 1.5) if kind == "reply_gaps" else random.uniform(3.5, 6)
    return ll.Fault(kind, nth=turn + 1, seconds=seconds)


def call(model: str, script: ll.Script, faults: list[ll.Fault], silence_ms: int) -> ll.Recording:
    """One call, with the settings that the lab would add and every frame in its turns."""
    fields = {"silence_duration_ms": [silence_ms], "turn_coverage": ["TURN_INCLUDES_ALL_INPUT"]}
    if "thinking" in model:
        fields["thinking_level"] = ["LOW"]
    (variant,) = ll.vary(ll.default_config(), **fields).values()
    agent = Agent(name="guide", model=model, tools=[look_up], sub_agents=[Agent(name="billing")])
    replies = {".*": ANSWER} if model == NO_TOOLS else REPLIES
    backend = ll.Simulator(speech=False, call_tools=True, replies=replies, faults=faults)
    with ll.Lab(agent, backend=backend, runs_dir=None) as lab:
        return lab.run(script, variant)


def alarms(recording: ll.Recording) -> Counter[str]:
    """The codes of its errors and warnings, less those that are about this machine's load."""
    found = recording.findings.query("severity != 'note'")
    return Counter(code for code in found.code if code not in ("lab-behind", "tool-blocked-audio"))


def played_s(recording: ll.Recording) -> float:
    """How much of the agent the caller heard, from the packets and not from the analysis."""
    return float(recording.trace.packets("speaker", "played")["bytes"].sum() / SPEAKER_BYTES_PER_S)


def calls_of(seed: int) -> Iterator[tuple[Verdict, ll.Recording]]:
    """The seed's calls. Seeds in a row go through every fault on every model."""
    random, kinds = Random(seed), list(CAUSES)
    model, planted = MODELS[seed % len(MODELS)], [kinds[seed % len(kinds)]]
    model = MODELS[-1] if model == NO_TOOLS and planted[0] in OF_TOOLS else model
    tools = model != NO_TOOLS
    spoken = planted[0] in SPOKEN or random.random() < 0.5
    if planted[0] not in LAST:
        # A transcript that never came cannot also be partial, or repeat itself.
        masked = {"partial_transcript", "repeat_reply", "no_audio", "no_transcripts"}
        barred = {*planted, "ignore_setting", "no_transcripts", *([] if spoken else SPOKEN)}
        barred |= set() if tools else set(OF_TOOLS)
        barred |= masked if planted == ["no_transcripts"] else set()
        planted.append(random.choice([kind for kind in kinds if kind not in barred]))
    turns = [random.randrange(2), 2]
    script = ll.Script().pause(0.5)
    if "unseen_frame" in planted:
        script = script.camera(np.full((48, 64, 3), 128, np.uint8)).pause(2)
    for turn in range(5):
        kind = dict(zip(turns, planted, strict=False)).get(turn, "")
        tool = kind in OF_TOOLS or (tools and not kind and random.random() < 0.3)
        script = ask(script, random, spoken, tool).wait_for_reply(25 if kind != "no_reply" else 6)
        script = script.pause(8 if kind == "repeat_reply" else random.uniform(0.3, 1.5))
    silence_ms = random.choice([500, 800, 1200])
    if "ignore_setting" in planted:
        script, silence_ms = script.play(ll.samples.hesitant).wait_for_reply(), 1500

    before = call(model, script, [], silence_ms)
    yield Verdict(seed, "healthy", "", False, False, False, list(alarms(before))), before
    faults: list[ll.Fault] = []
    for group, kind, turn in zip(("alone", "in pairs"), planted, turns, strict=False):
        faults.append(plant(kind, turn, before, random))
        after = call(model, script, faults, silence_ms)
        new = alarms(after) - alarms(before)
        allowed = set().union(*(CAUSES[kind] for kind in planted[: len(faults)]))
        allowed |= {"cut-off"} if kind == "ignore_setting" else set()
        lost = bool(after.error) or played_s(after) < played_s(before) - 0.5
        noticeable = lost if kind in AT_A_TIME else bool(CAUSES[kind])
        right, false = bool(CAUSES[kind] & set(new)), sorted(set(alarms(after)) - allowed)
        yield Verdict(seed, group, kind, noticeable, bool(new), right, false), after
        if after.error:
            break
        before = after

    script = ask(ll.Script().pause(0.5), random, spoken).wait_for_reply().pause(2)
    script = ask(script, random, spoken).wait_for_speech(then=random.uniform(0.3, 3))
    script = ask(script, random, spoken=True).wait_for_reply().pause(2)
    script = ask(script, random, spoken, tools).wait_for_reply().pause(1)
    script = script.type("Billing" if tools else "Thanks").wait_for_reply().pause(6)
    quiet = ll.Fault(
        random.choice(["drop", "go_away"]), "turn_complete", nth=2 if "thinking" in model else 1
    )
    busy = call(model, script, [quiet], silence_ms)
    yield Verdict(seed, "healthy", "", False, False, False, list(alarms(busy))), busy


def measure(quick: bool = False) -> list[Row]:
    """The matrix. LIVELAB_FIRST_SEED moves it to other seeds."""
    logging.disable(logging.ERROR)  # ADK logs each planted close
    warnings.simplefilter("ignore")
    first = int(os.environ.get("LIVELAB_FIRST_SEED", "0"))
    seeds = range(first, first + len(CAUSES) * (1 if quick else len(MODELS)))
    verdicts = [verdict for seed in seeds for verdict, _ in calls_of(seed)]
    rows: list[Row] = []

    def row(name: str, hits: list[bool], target: str) -> None:
        rows.append((name, f"{sum(hits)} of {len(hits)}", target))

    for group in ("alone", "in pairs"):
        own = [verdict for verdict in verdicts if verdict.group == group]
        row(f"noticeable faults flagged, {group}", [v.flagged for v in own if v.noticeable], "all")
        row(f"with the right cause, {group}", [v.right for v in own if v.noticeable], "98%")
        row(f"calls with a false cause, {group}", [bool(v.false) for v in own], "none")
    row("healthy calls with a warning", [bool(v.false) for v in verdicts if not v.fault], "none")
    wrong = [v for v in verdicts if v.false or (v.noticeable and not v.right)]
    return rows + [
        (f"seed {v.seed}, {v.fault or v.group}", ", ".join(v.false) or "missed", "") for v in wrong
    ]
