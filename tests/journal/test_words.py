"""With words=False no word is kept, wherever in a call it was put."""

import enum
import json
import zipfile
from pathlib import Path

import pytest
from calls import TYPED, against, agent, run
from google.adk.agents import Agent, LiveRequest, RunConfig
from google.adk.tools import ToolContext
from google.genai import types
from hypothesis import given, settings
from hypothesis import strategies as st
from scripted_server import SETUP_COMPLETE, TURN_COMPLETE, said
from traces import MANIFEST

import livelab as ll
from livelab.journal import Journal
from livelab.journal.secrets import Secrets
from livelab.journal.words import WordFilter
from livelab.service import CLOSES, close_name

MARK = "zebra"
Animal = enum.Enum("Animal", {"ONE": f"{MARK}-enum"}, type=str)


def saved(result, **options):
    with zipfile.ZipFile(result.save("saved.zip", **options)) as archive:
        return b"".join(map(archive.read, archive.namelist())).decode(errors="replace").lower()


@pytest.fixture(scope="module")
def call():
    """A call through real ADK, with a marked word in each place that a user or a model fills."""

    def look_up(kind: Animal, tool_context: ToolContext, city: str = "zebra-default"):
        """Finds a zebra-description."""
        tool_context.state["zebra-state"] = "zebra-value"
        return {"zebra-key": ["zebra-result"], "pin": 73917391}

    def fail():
        raise RuntimeError("zebra-error")

    async def play(peer):
        await peer.send(SETUP_COMPLETE)
        await peer.until("text")
        calls = [
            {"id": "zebra-id", "name": "look_up", "args": {"kind": "zebra-enum"}},
            {"id": "2", "name": "fail"},
            {"id": "3", "name": "zebra_made_up", "args": {"zebra-argument": 1}},
        ]
        await peer.send({"toolCall": {"functionCalls": calls}})
        await peer.until("tool_response")
        await peer.send({"serverContent": {"inputTranscription": {"text": "zebra-heard"}}})
        # genai raises on a frame with no field that it knows, so the unknown one has company.
        await peer.send({"zebra-field": 1, **said("zebra-said")}, TURN_COMPLETE)
        await peer.ws.close(1008, "Cannot answer zebra-reason")

    model = agent().model
    root = Agent(name="guide", model=model, instruction="zebra-instruction", tools=[look_up, fail])
    config = RunConfig(custom_metadata={"zebra-metadata": 1})
    return against(play, ll.Script().type("zebra-typed").pause(5), config, root)


def test_no_word_of_a_real_call_survives(call):
    places = "enum default description state value key result error id argument heard field said"
    whole, bare = saved(call), saved(call, words=False)
    for place in (*places.split(), "reason", "instruction", "metadata", "typed"):
        assert f"{MARK}-{place}" in whole
    assert MARK not in bare
    assert "73917391" in whole and "73917391" not in bare


def test_timings_settings_and_tools_survive(call):
    bare = ll.load(call.save("bare.zip", words=False))
    assert bare.trace.damage == []
    assert bare.counters.equals(call.counters)
    assert bare.tools.name.tolist() == ["look_up", "fail", "[omitted] #1"]
    assert bare.tools.status.equals(call.tools.status)
    assert bare.settings.verdict.equals(call.settings.verdict)
    assert (bare.error.code, bare.connections.closed_by[0]) == (1008, "server")


def places_in(value, path=()):
    """The path to each value inside a JSON value."""
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield (*path, key)
            yield from places_in(item, (*path, key))


# A phrase, since a lone word may be the name of an agent, a tool or a model, and those stay.
PHRASE = st.sampled_from([f"a {MARK}", f"{MARK.upper()} TWO", f"audio/pcm; {MARK}", f"5s {MARK}"])
KEY = PHRASE | st.sampled_from([MARK, "text", "args", "parts", "response", "name", "id", "reason"])
MARKED = st.recursive(
    PHRASE, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEY, inner), max_leaves=3
)


@settings(derandomize=True, database=None, deadline=None, max_examples=15)
@given(MARKED)
def test_no_word_survives_in_place_of_any_value_of_any_record(call, marked):
    words = WordFilter()
    for record in call.trace.records:
        for *path, last in places_in(record.data):
            holder = data = json.loads(json.dumps(record.data))
            for key in path:
                holder = holder[key]
            holder[last] = marked
            assert MARK not in str(words.record(record.kind, data)).lower(), (record.kind, path)


def test_a_journal_keeps_words_off_the_disk_from_the_start():
    names = {"name": f"{MARK}=1", "script": MARK, "condition": MARK, "omitted": ["words"]}
    manifest = MANIFEST | names | {"overrides": {"instruction": MARK}}
    journal = Journal(manifest, float, Path("runs"), Secrets())
    expected = {"args": {MARK: 1}, "says": MARK, "state": {MARK: 1}}
    journal.record("expect", {"tool": "book", "within_ms": 900, **expected})
    journal.record("clip", {"speech": [[0.0, 1.5]], "offset": 0, "text": MARK})
    journal.close()
    for path in Path("runs").rglob("*"):
        assert MARK not in path.name + (path.read_text() if path.is_file() else "")
    expect, clip = (record.data for record in ll.load(journal.folder).trace.records)
    assert (expect["tool"], expect["within_ms"], clip["speech"]) == ("book", 900, [[0.0, 1.5]])


def test_names_stay_only_if_they_are_plain_settings(sim_lab):
    variants = ll.vary(instruction=[f"{MARK} one", f"{MARK} two"]) | {f"{MARK}s": None}
    variants |= ll.vary(seed=1, voice_name="Kore")
    assert MARK not in saved(sim_lab().compare(TYPED, variants, progress=False), words=False)
    numbered = [f"[omitted] #{number}" for number in (1, 2, 3)]
    assert list(ll.load("saved.zip")) == [*numbered, "seed=1, voice_name=Kore"]


@pytest.mark.parametrize(
    ("reason", "kept"),
    [
        (CLOSES["bad_key"].reason, CLOSES["bad_key"].reason),
        (f"{MARK}: API key not valid, {MARK}", "[omitted] API key not valid [omitted]"),
        (f"Permission '{MARK}' denied", "Permission '[omitted]' denied"),
        ('Unknown name "proactivity" at', 'Unknown name "proactivity" [omitted]'),
        (f'Unknown name "{MARK}"', 'Unknown name "[omitted]"'),
    ],
)
def test_a_close_reason_keeps_the_services_own_words(reason, kept):
    assert WordFilter().record("close", {"reason": reason}) == {"reason": kept}


def test_every_known_close_is_still_known():
    values = {"model": MARK, "version": MARK, "location": MARK, "value": "proactivity"}
    for close in CLOSES.values():
        reason = close.reason.format(**values)
        kept = WordFilter().record("close", {"reason": reason})["reason"]
        assert (close_name(kept), MARK in kept) == (close_name(reason), False), kept


def test_a_refused_setup_is_still_explained():
    refused = run(TYPED, ll.vary(voice_name=MARK))
    assert MARK not in saved(refused, words=False)
    [before], [after] = (
        result.findings.query("code == 'setup-rejected'").fix
        for result in (refused, ll.load("saved.zip"))
    )
    assert after == before


def test_a_blobs_type_keeps_only_a_known_format():
    blobs = [types.Blob(data=bytes(320), mime_type=f"audio/{kind}") for kind in ("webm", MARK)]
    script = ll.Script().send(LiveRequest(blob=blobs[0])).send(LiveRequest(blob=blobs[1]))
    bare = saved(run(script), words=False)
    assert "audio/webm" in bare and MARK not in bare
