"""What holds for every sequence of records, sensible or not."""

import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st
from traces import Builder, tone

from livelab import samples
from livelab.analysis import stream
from livelab.journal.records import HOPS_DOWN, HOPS_UP, STREAMS
from livelab.media import read_audio

SPEECH = read_audio(samples.hesitant)[:24000]
TABLES = ("events", "wire", "transcript", "turns", "counters", "connections", "tools", "frames")
PLACES = [(s, hop) for s in STREAMS for hop in (HOPS_DOWN if s == "speaker" else HOPS_UP)]
EMPTY = {name: getattr(Builder().recording(), name) for name in TABLES}
CALL = {"id": "1", "name": "look"}
HAPPENINGS = [
    lambda call, t: call.typed(t, "a"),
    lambda call, t: call.typed(t, "b", partial=True),
    lambda call, t: call.heard(t, "c"),
    lambda call, t: call.heard(t, "d", False),
    lambda call, t: call.reply(t, tone(0.3), "e"),
    lambda call, t: call.reply(t, tone(0.3), author="other"),
    lambda call, t: call.complete(t),
    lambda call, t: call.event(t, interrupted=True),
    lambda call, t: call.event(t, usageMetadata={"promptTokenCount": 5}),
    lambda call, t: call.event(t, voiceActivity={"voiceActivityType": "ACTIVITY_START"}),
    lambda call, t: call.event(t, voiceActivity={"voiceActivityType": "ACTIVITY_END"}),
    lambda call, t: call.event(t, content={"parts": [{"functionCall": CALL}]}),
    lambda call, t: call.event(t, content={"parts": [{"functionResponse": CALL}]}),
    lambda call, t: call.record(t, "queued", activityStart={}),
    lambda call, t: call.record(t, "queued", activityEnd={}),
    lambda call, t: call.record(t, "tool", phase="start", **CALL),
    lambda call, t: call.record(t, "tool", phase="end", **CALL),
    lambda call, t: call.record(
        t, "received", frame={"toolCall": {"functionCalls": [CALL]}}, bytes=9
    ),
    lambda call, t: call.record(t, "received", frame={"goAway": {}}, bytes=9),
    lambda call, t: call.record(t, "open"),
    lambda call, t: call.record(t, "close", code=1006, reason="", by=None),
    lambda call, t: call.record(t, "stall", seconds=0.5, tool=None),
    lambda call, t: call.mic(t, SPEECH, packet_s=0.2),
    lambda call, t: call.packet(t, "speaker", "played", 4801),
    lambda call, t: call.packet(t, "speaker", "discarded", 3000),
]
times = st.integers(0, 80).map(lambda tenths: tenths / 10)
sizes = st.integers(0, 2**32 - 1)
quick = settings(max_examples=60, deadline=None, derandomize=True, database=None)


@quick
@given(st.lists(st.tuples(times, st.sampled_from(PLACES), sizes)))
def test_counters_reconcile(packets):
    call = Builder(speaker="modelled")
    for t_s, place, size in packets:
        call.packet(t_s, *place, size)
    counters = call.recording().counters.set_index(["stream", "hop"])
    for place in PLACES:
        passed = [size for _, at, size in packets if at == place]
        assert tuple(counters.loc[place, ["count", "bytes"]]) == (len(passed), sum(passed))
        assert pd.isna(counters.longest_gap_s[place]) == (len(passed) < 2)
    for name in STREAMS:
        size, missing = counters.bytes[name], counters.missing_bytes[name].sum()
        ends = ["played", "discarded"] if name == "speaker" else ["dropped", "sent"]
        assert size.iloc[0] == size[ends].sum() + missing


@quick
@given(
    st.sampled_from(["queued", "sent"]), st.lists(st.tuples(st.integers(1, 9999), st.booleans()))
)
def test_a_lost_packet_shows_at_the_hop_that_lost_it(lossy, packets):
    call, hops = Builder(), ["captured", "queued", "sent"]
    for index, (size, lost) in enumerate(packets):
        for hop in hops[: hops.index(lossy)] if lost else hops:
            call.packet(index, "mic", hop, size)
    missing = call.recording().counters.set_index(["stream", "hop"]).missing_bytes["mic"].dropna()
    expected = {"queued": 0, "sent": 0, lossy: sum(size for size, lost in packets if lost)}
    assert missing.to_dict() == expected


@quick
@given(st.lists(st.tuples(times, st.sampled_from(HAPPENINGS)), max_size=40))
def test_every_table_can_be_made_and_no_words_are_lost(happenings):
    builder = Builder()
    for t_s, happen in happenings:
        happen(builder, t_s)
    call = builder.recording()
    tables = {name: getattr(call, name) for name in TABLES}
    for name, empty in EMPTY.items():
        assert tables[name].dtypes.equals(empty.dtypes)
    assert tables["turns"].t_s.is_monotonic_increasing
    said = "".join(tables["transcript"].text)
    for letter, kind in [("a", 0), ("b", 1), ("e", 4)]:
        assert said.count(letter) == sum(happen is HAPPENINGS[kind] for _, happen in happenings)
    assert not (tables["turns"].stop_ms < 0).any()
    lines = stream.rows(call.trace)
    for index, line in enumerate(lines):
        assert stream.rows(call.trace, line.seq) == lines[index + 1 :]
