"""What was not checked is never called healthy."""

import os
import shutil

import pytest
from calls import TYPED, alarms, only, run

import livelab as ll

HESITANT = ll.Script().play(ll.samples.hesitant)


def test_a_spoken_call_without_its_media_is_not_checked():
    bare = ll.load(run(HESITANT).save("call.zip", media=False))
    assert "cut-off" in only(bare, "not-checked").message
    with pytest.raises(AssertionError, match="not-checked"):
        bare.assert_healthy()
    bare.assert_healthy(ignore="not-checked")


def test_rules_that_cannot_apply_are_not_unchecked():
    assert alarms(ll.load(run(TYPED).save("call.zip", media=False, words=False))) == []


def test_audio_that_was_cut_short_is_named_and_measures_nothing(tmp_path):
    whole = run(HESITANT)
    shutil.unpack_archive(whole.save("call.zip"), "call")
    microphone = tmp_path / "call/mic.pcm"
    os.truncate(microphone, microphone.stat().st_size // 10)
    cut = ll.load("call")
    finding = only(cut, "recording-damaged", beside=["not-checked"])
    assert finding.severity == "error" and "mic.pcm" in finding.message
    assert list(cut.turns.user) == list(whole.turns.user)
    assert cut.turns[["response_ms", "cut_off"]].isna().all(axis=None)
