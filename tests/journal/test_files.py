"""Recordings on disk: nothing is lost, and a stranger's file is only data."""

import asyncio
import copy
import gc
import json
import os
import pickle
import shutil
import stat
import sys
import threading
import zipfile
from pathlib import Path

import numpy as np
import psutil
import pytest
from calls import TYPED, agent, picture, run
from hypothesis import given, settings
from hypothesis import strategies as st
from scripted_server import SETUP_COMPLETE, scripted_server
from traces import MANIFEST, Builder

import livelab as ll
from livelab import clock
from livelab.journal import Journal, files, reading
from livelab.journal.records import HOPS_UP, TemporaryFolder
from livelab.journal.secrets import Secrets

TABLES = "events wire transcript turns counters connections tools frames settings findings"
posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX")


@pytest.fixture(scope="module")
def recording():
    def look_up(city: str):
        return {"sky": "cloudless"}

    replies = {"Oslo": ll.ToolCall("look_up", {"city": "Trondheim"}), "": "Splendid."}
    script = ll.Script().show(picture()).play(ll.samples.hello).wait_for_reply().type("Oslo 天气")
    return run(script, root=agent(tools=[look_up]), replies=replies)


def members(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def parsed(path):
    return {n: json.loads(d) if n.endswith(".json") else d for n, d in members(path).items()}


def zipped(contents):
    with zipfile.ZipFile("stranger.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in contents.items():
            archive.writestr(name, data)
    return "stranger.zip"


def test_a_saved_recording_opens_whole(recording):
    opened = ll.load(recording.save("我的 calls/one.zip"))
    for table in TABLES.split():
        assert getattr(opened, table).equals(getattr(recording, table)), table
    for who in ("user", "agent"):
        np.testing.assert_array_equal(opened.audio(who)[0], recording.audio(who)[0])
    assert (opened.frame(0), opened.simulated) == (recording.frame(0), True)


SECRET_KEYS = st.sampled_from(["http_options", "headers", "sessionResumption", "handle", "apiKey"])
# Whatever a tool or a peer might give, and more: not all of it is JSON.
VALUE = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False)
    | st.text(st.characters())
    | st.binary(),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.tuples(inner)
        | st.dictionaries(SECRET_KEYS | st.text() | st.integers(), inner, max_size=3)
    ),
    max_leaves=5,
)
RECORD = st.tuples(st.text(), st.dictionaries(SECRET_KEYS | st.text(), VALUE, max_size=3))
PACKET = st.tuples(st.sampled_from(["mic", "camera"]), st.sampled_from(HOPS_UP), st.binary())


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(st.lists(st.tuples(st.floats(0, 100), RECORD | PACKET | st.none()), max_size=12))
def test_any_journal_round_trips_as_a_folder_and_as_a_zip(recording, steps):
    scratch, now = TemporaryFolder(), [0.0]
    journal = Journal(recording.trace.manifest, lambda: now[0], scratch.path, Secrets())
    for wait_s, step in steps:
        now[0] += wait_s
        if step is None:
            journal.flush()
        elif len(step) == 2:
            journal.record(*step)
        else:
            journal.packet(*step[:2], len(step[2]), journal.store(step[0], step[2]))
    journal.close()
    written = journal.trace()
    for path in (journal.folder, files.save([written], scratch.path / "saved.zip")):
        [read], _ = reading.load(path)
        assert (read.manifest, read.records) == (written.manifest, written.records)
        assert read.damage == written.damage == []
        assert read.columns.keys() == written.columns.keys()
        for (stream, hop), rows in written.columns.items():
            np.testing.assert_array_equal(read.packets(stream, hop), rows)
            assert read.media(stream) == written.media(stream)


@pytest.mark.parametrize("result", ["x" * 17_000_000, "天" * 3_000_000], ids=["17 MB", "CJK"])
def test_a_huge_and_repetitive_record_opens(result):
    call = Builder().event(1, customMetadata={"result": result}).recording()
    opened = ll.load(call.save("huge.zip")).trace
    assert (opened.records == call.trace.records, opened.damage) == (True, [])


def test_no_value_makes_recording_raise():
    class Unprintable:
        def __repr__(self):
            raise RuntimeError

    deep, circle = [], []
    for _ in range(5000):
        deep = [deep]
    circle += [circle, circle]
    journal = Journal(MANIFEST, float, Path("runs"), Secrets())
    for value in (deep, circle, np.float32(0.5), Unprintable(), 10**5000):
        journal.record("expect", {"args": {"x": value}})
    journal.close()
    opened = ll.load(journal.folder).trace
    assert [r.data["args"]["x"] for r in opened.records[1:]] == [["[nested too deeply]"] * 2, 0.5]
    assert opened.damage == ["A record of the kind expect could not be written."]


def test_prices_are_saved_and_only_real_ones_open():
    contents = members(Builder(prices={"audio_in": 9.5}).recording().save("call.zip"))
    assert ll.load("call.zip").trace.manifest["prices"] == {"audio_in": 9.5}
    contents["manifest.json"] = contents["manifest.json"].replace(b"9.5", b"-1")
    with pytest.raises(ll.LabError, match=r"prices\.audio_in"):
        ll.load(zipped(contents))


@posix
@pytest.mark.parametrize("method", ["save", "to_html", "to_wav"])
def test_a_written_file_is_private_also_over_another(recording, method):
    Path("old").touch()
    Path("old").chmod(0o644)
    for name in ("new", "old"):
        assert stat.S_IMODE(getattr(recording, method)(name).stat().st_mode) == 0o600


def test_a_long_journal_keeps_every_packet_while_it_is_read(recording):
    journal, seen = Journal(recording.trace.manifest, float, Path("runs"), Secrets()), []
    for number in range(25_000):
        journal.packet("mic", "sent", number)
        if number % 11_000 == 0:
            journal.flush()
            seen.append(journal.trace())
    journal.close()
    traces = [*seen, journal.trace(), ll.load(journal.folder).trace]
    for trace, count in zip(traces, (1, 11_001, 22_001, 25_000, 25_000), strict=True):
        assert trace.packets("mic", "sent")["bytes"].tolist() == list(range(count))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda r: pickle.loads(pickle.dumps(r))])
def test_a_copy_outlives_its_original(recording, duplicate):
    kept = duplicate(ll.load(recording.save("call.zip")))
    gc.collect()
    np.testing.assert_array_equal(kept.audio("user")[0], recording.audio("user")[0])
    assert parsed(kept.save("again.zip")) == parsed("call.zip")


def test_media_that_has_gone_is_never_taken_for_silence(recording):
    shutil.unpack_archive(recording.save("call.zip"), "run")
    held, whole = ll.load("run"), members("call.zip")
    Path("run/mic.pcm").unlink()
    for use in (lambda: held.audio("user"), lambda: held.save("call.zip")):
        with pytest.raises(ll.LabError, match=r"mic\.pcm has been moved, deleted"):
            use()
    assert members("call.zip") == whole
    opened = ll.load("run")
    assert opened.transcript.text.equals(recording.transcript.text)
    with pytest.raises(ll.LabError, match="media files are damaged"):
        opened.audio("user")


@pytest.mark.parametrize("several", [False, True])
def test_a_file_opens_unzipped_and_zipped_again(recording, several):
    saved = ll.Comparison({"a": recording, "b": recording}) if several else recording
    shutil.unpack_archive(saved.save("call.zip"), "above/my call")
    again = shutil.make_archive("again", "zip", "above")
    for path in ("above/my call", "above", again):
        assert parsed(ll.load(path).save("read.zip")) == parsed("call.zip")


def test_a_runs_own_file_opens_it_and_a_folder_of_runs_names_one(recording):
    for name in ("runs/monday", "runs/tuesday"):
        shutil.unpack_archive(recording.save("call.zip"), name)
    assert ll.load("runs/monday/journal.jsonl").turns.equals(recording.turns)
    with pytest.raises(ll.LabError, match=r"2 runs.*such as tuesday"):
        ll.load("runs")


def test_a_bug_report_has_no_media(recording):
    bare = members(recording.save("bare.zip", media=False, words=False))
    assert bare.keys() == {"manifest.json", "journal.jsonl"}
    assert ll.load("bare.zip").counters.equals(recording.counters)


def test_prices_given_afterwards_are_saved(recording):
    assert ll.load(recording.with_prices(audio_in=9.5).save("call.zip")).prices.audio_in == 9.5


def test_a_copy_without_media_is_not_judged_faster(recording):
    bare = ll.load(recording.save("bare.zip", media=False))
    found = ll.Comparison({"whole": recording, "bare": bare}).differences().set_index("metric")
    assert found.verdict["response_ms"] == "not measured"


@posix
def test_only_calls_that_cannot_be_rerun_are_kept_and_privately(sim_lab, make_lab):
    sim_lab().run(TYPED)
    sim_lab(runs_dir=None).open().stop()
    assert list(Path().iterdir()) == []
    sim_lab().open().stop()
    with scripted_server():
        make_lab().run(TYPED)
    folders = list(Path("livelab-runs").iterdir())
    assert [stat.S_IMODE(folder.stat().st_mode) for folder in folders] == [0o700] * 2
    assert all((folder / ".gitignore").read_text() == "*\n" for folder in folders)


def test_a_killed_call_opens_with_all_but_its_last_second(program):
    heard = threading.Event()

    async def play(peer):
        await peer.send(SETUP_COMPLETE)
        for _ in range(60):
            await peer.until("audio")
        child.kill()
        heard.set()

    with scripted_server(play):
        child = program("lab.run(ll.Script().play(ll.samples.hesitant))")
        child.wait()
    assert heard.is_set()
    [folder] = Path("livelab-runs").iterdir()
    with (folder / "journal.jsonl").open("a") as journal:
        journal.write('{"seq":9999,"t_s":')  # as when the kill tears a line
    opened = ll.load(folder)
    packets = len(opened.trace.packets("mic", "sent"))
    assert packets >= 60 - 25
    assert len(opened.trace.media("mic")) >= packets * 1280
    assert "its process was killed" in opened.trace.damage[0]
    assert "unfinished" in repr(opened)
    assert "unfinished" in opened._repr_html_().lower()


@posix
def test_a_full_disk_ends_the_call_and_keeps_what_was_written(program, recording):
    """The limit on a file's size fails a write just as a full disk does."""
    recording.save("big.zip")
    Path("old.zip").write_text("old")
    with scripted_server():
        child = program("""
            import resource
            big, script = ll.load("big.zip"), ll.Script().play(ll.samples.hesitant).pause(100)
            resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
            print(lab.run(script).error)
            big.save("old.zip")
        """)
        printed, raised = child.communicate()
    assert printed.startswith("Cannot write the recording: File too large.")
    [folder] = Path("livelab-runs").iterdir()
    opened = ll.load(folder)
    assert len(opened.trace.media("mic")) == 50_000
    assert "the disk was full" in opened.trace.damage[0]
    assert opened.audio("user")[0].any()
    assert "Cannot write old.zip: File too large. It was not changed." in raised
    assert Path("old.zip").read_text() == "old"
    assert sorted(path.name for path in Path().iterdir()) == ["big.zip", "livelab-runs", "old.zip"]


def test_a_runs_dir_that_cannot_be_made_is_named(sim_lab):
    Path("file").touch()
    with pytest.raises(ll.LabError, match=r"Cannot record in .*file"):
        sim_lab(runs_dir="file/runs").open()


def test_a_strangers_file_cannot_write_outside_its_folder(recording, tmp_path):
    strays = {f"{where}/mic.pcm": "x" for where in ("..", "0/../..", tmp_path)}
    opened = ll.load(zipped(members(recording.save("good.zip")) | strays))
    assert opened.trace.media("mic") == recording.trace.media("mic")
    assert not (tmp_path / "mic.pcm").exists()
    assert not (opened.trace.folder.parent / "mic.pcm").exists()


def test_no_string_in_a_strangers_file_becomes_markup():
    markup = "\"'></script></style></textarea><img src=x onerror=alert(1)>$\\frac$"
    fixed = {"kind", "stream", "hop", "source", "backend", "platform", "clock", "speaker", "role"}

    def spoil(fields):
        texts = {k: v for k, v in fields.items() if isinstance(v, str) and k not in fixed}
        return fields | {k: v + markup for k, v in texts.items()}

    contents = members(Path(__file__).with_name("version-1.zip"))
    for name in ("manifest.json", "journal.jsonl"):
        lines = contents[name].splitlines() if name.endswith("l") else [contents[name]]
        contents[name] = "".join(f"{json.dumps(json.loads(x, object_hook=spoil))}\n" for x in lines)
    one = ll.load(zipped(contents))
    for result in (one, ll.Comparison({markup: one, "other": one})):
        report = result.to_html("report.html").read_text(encoding="utf-8")
        for page in (result._repr_html_(), report, result.replay().data):
            assert "onerror" in page
            assert "<img src=x" not in page


def record(kind, **data):
    return json.dumps({"seq": 9999, "t_s": 1, "kind": kind, "data": data}) + "\n"


@pytest.mark.parametrize(
    "frame",
    [
        {"serverContent": 5},
        {"serverContent": {"modelTurn": {"parts": [5]}}},
        {"toolCall": {"functionCalls": [5, {"id": [], "name": {}}]}},
        {"toolCallCancellation": {"ids": [[]]}},
        {"sessionResumptionUpdate": 5},
    ],
)
def test_a_frame_that_a_server_got_wrong_is_only_a_row(recording, frame):
    contents = members(recording.save("good.zip"))
    contents["journal.jsonl"] += record("received", frame=frame, bytes=9).encode()
    opened = ll.load(zipped(contents))
    assert len(opened.wire) == len(recording.wire) + 1
    assert "Splendid" in opened._repr_html_()


def packets(**changes):
    row = {"seq": 9999, "t_s": 1, "bytes": 2, "offset": -1, "rate": 16000, "envelope": 0} | changes
    return json.dumps({"stream": "mic", "hop": "sent", **{k: [v] for k, v in row.items()}}) + "\n"


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("manifest.json", '{"format": 3}', "format version 3.*Upgrade"),
        ("manifest.json", '{"format": 1}', "Field required"),
        ("manifest.json", "[]", "stranger.zip"),
        ("manifest.json", '{"format', "manifest.json is cut short"),
        ("mic.pcm", bytes(40 << 20), "would unpack"),
        ("journal.jsonl", b"\n" * (40 << 20), "would unpack"),
    ],
    ids=range(6),
)
def test_a_file_that_is_newer_or_would_fill_memory_is_refused(recording, name, data, cause):
    with pytest.raises(ll.LabError, match=cause):
        ll.load(zipped(members(recording.save("good.zip")) | {name: data}))


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (packets(t_s=1e9), "impossible"),
        (packets(bytes=4e9), "impossible"),
        (packets(rate=1), "impossible"),
        ('{"seq": 0, "t_s": 1e12, "kind": "end", "data": {}}\n', "outside the 12 hours"),
        ("[" * 100_000 + "\n", "line 1: it is no record"),
        ("\0\0\0\n", "line 1: it is no record"),
        (record("event", content={"parts": [{"text": 5}]}), "parts.0.text"),
        (record("close", code=1000), "close.reason: Field required"),
    ],
    ids=range(8),
)
def test_a_bad_line_is_named_and_the_rest_opens(recording, line, cause):
    contents = members(recording.save("good.zip"))
    contents["journal.jsonl"] = line.encode() + contents["journal.jsonl"]
    opened = ll.load(zipped(contents))
    assert cause in " ".join(opened.trace.damage)
    assert opened.trace.records == recording.trace.records
    assert opened.counters["bytes"].equals(recording.counters["bytes"])


@posix
def test_a_strangers_folder_cannot_link_to_other_files(recording):
    zipfile.ZipFile(recording.save("good.zip")).extractall("run")
    Path("run/mic.pcm").unlink()
    Path("run/mic.pcm").symlink_to(Path("good.zip").absolute())
    with pytest.raises(ll.LabError, match="is a link"):
        ll.load("run")


@pytest.mark.parametrize("size", [0, 1000])
def test_an_empty_or_cut_file_is_named(recording, size):
    os.truncate(recording.save("cut.zip"), size)
    with pytest.raises(ll.LabError, match=r"cut\.zip"):
        ll.load("cut.zip")


@posix
def test_300_sessions_leave_nothing_open(sim_lab):
    def in_use():
        gc.collect()
        tasks = len(clock.call(asyncio.all_tasks))
        return threading.active_count(), tasks, psutil.Process().num_fds()

    def sessions(count):
        for number in range(count):
            if number % 2:
                lab.run(TYPED)
            else:
                with lab.open() as session:
                    session.send_text("Hi")
                    if number % 50 == 0:
                        next(session.events())
        lab.run(TYPED)  # the simulator has then seen every close

    lab = sim_lab(replies={"": "Yes."})
    sessions(4)
    before = in_use()
    sessions(300)
    assert all(now <= then for now, then in zip(in_use(), before, strict=True))
