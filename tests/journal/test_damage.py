"""A recording that has lost something opens as far as it can, and says so."""

import pickle
import shutil
import zipfile
from pathlib import Path

import pytest
from calls import picture, run, vad
from hypothesis import example, given, settings
from hypothesis import strategies as st
from traces import MANIFEST

import livelab as ll
from livelab.journal import Journal
from livelab.journal.records import TemporaryFolder
from livelab.journal.secrets import Secrets

FILES = ["manifest.json", "journal.jsonl", "mic.pcm", "speaker.pcm", "camera.mjpeg"]


@pytest.fixture(scope="module")
def failing(tmp_path_factory):
    """The zip of a call in which the user is cut off, which only its audio shows."""
    call = run(ll.Script().show(picture()).play(ll.samples.hesitant), vad(silence_duration_ms=200))
    with pytest.raises(AssertionError, match="cut-off"):
        call.assert_healthy()
    return call.save(tmp_path_factory.mktemp("damage") / "call.zip")


@pytest.fixture
def folder(failing):
    shutil.unpack_archive(failing, "run")
    return Path("run")


def cut(path, share):
    """Keep this share of a file, and lose at least two bytes. None deletes it."""
    data = path.read_bytes()
    path.unlink()
    if share is not None:
        path.write_bytes(data[: int(share * (len(data) - 2))])


@settings(derandomize=True, database=None, deadline=None, max_examples=30)
@given(st.sampled_from(FILES), st.none() | st.floats(0, 1), st.booleans())
@example("journal.jsonl", 0, False)
@example("journal.jsonl", None, True)
@example("journal.jsonl", 1, False)
@example("mic.pcm", 0.1, True)
@example("mic.pcm", None, False)
def test_no_cut_to_any_file_turns_a_failure_into_a_pass(failing, name, share, zip_again):
    temporary = TemporaryFolder()
    shutil.unpack_archive(failing, path := temporary.path / "run")
    cut(path / name, share)
    if zip_again:
        path = shutil.make_archive(path, "zip", path)
    if name == "manifest.json":
        with pytest.raises(ll.LabError, match=r"manifest\.json"):
            ll.load(path)
        return
    opened = ll.load(path)
    assert name in " ".join(opened.trace.damage)
    with pytest.raises(AssertionError, match="recording-damaged"):
        opened.assert_healthy()


def test_a_short_media_file_says_how_much_is_there(folder):
    whole = ll.load(folder).trace.media("mic")
    (folder / "mic.pcm").write_bytes(whole[:1000])
    trace = ll.load(folder).trace
    assert trace.damage == [f"mic.pcm is cut short: it has 1,000 of its {len(whole):,} bytes."]
    assert (trace.media_bytes["mic"], trace.media("mic")) == (1000, whole[:1000])


def test_a_line_lost_from_the_middle_is_noticed(folder):
    lines = (folder / "journal.jsonl").read_bytes().splitlines(keepends=True)
    (folder / "journal.jsonl").write_bytes(b"".join(lines[:20] + lines[21:]))
    [damage] = ll.load(folder).trace.damage
    assert f"has {len(lines) - 2} lines, where {len(lines) - 1} were written" in damage


def test_an_editors_line_endings_are_no_damage(folder):
    whole = ll.load(folder).trace
    text = (folder / "journal.jsonl").read_text().strip()
    (folder / "journal.jsonl").write_text(text, encoding="utf-8-sig", newline="\r\n")
    opened = ll.load(folder).trace
    assert (opened.damage, opened.records) == ([], whole.records)


@pytest.mark.parametrize("name", ["journal.jsonl", "mic.pcm"])
def test_every_copy_of_a_damaged_recording_stays_damaged(folder, name):
    cut(folder / name, 0.5)
    damaged = ll.load(folder)
    copies = [ll.load(damaged.save("a.zip")), pickle.loads(pickle.dumps(damaged))]
    copies.append(ll.load(damaged.save("b.zip", media=False, words=False)))
    assert damaged.trace.damage
    assert all(copy.trace.damage == damaged.trace.damage for copy in copies)


def test_media_cut_after_opening_is_not_saved_as_whole(folder):
    held = ll.load(folder)
    cut(folder / "mic.pcm", 0.5)
    with pytest.raises(ll.LabError, match=r"mic\.pcm has been moved, deleted or cut short"):
        held.save("copy.zip")


def test_a_running_call_is_whole_to_its_own_process_and_unfinished_to_a_reader():
    journal = Journal(MANIFEST, float, Path("runs"), Secrets())
    journal.packet("mic", "queued", 4, journal.store("mic", bytes(4)))
    journal.flush()
    assert journal.trace().damage == []
    [damage] = ll.load(journal.folder).trace.damage
    assert "the call is still running" in damage
    journal.close()
    assert ll.load(journal.folder).trace.damage == []


def test_a_flipped_bit_in_a_zip_is_refused(failing):
    with zipfile.ZipFile(failing) as archive:
        at = archive.getinfo("mic.pcm").header_offset + 1000
    data = bytearray(failing.read_bytes())
    data[at] ^= 1
    Path("flipped.zip").write_bytes(data)
    with pytest.raises(ll.LabError, match=r"mic\.pcm"):
        ll.load("flipped.zip")
