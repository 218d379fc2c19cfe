"""A wrong argument is named where it is given."""

import io
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from calls import TYPED, agent, picture, run

import livelab as ll

ONE = ll.vary(seed=1)


@pytest.fixture(scope="module")
def take():
    return run(TYPED.show(picture()))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("setup_timeout_s", None),
        ("user_id", 5),
        ("state", [1]),
        ("tools", [print]),
        ("runs_dir", False),
        ("model", 3.8),
        ("session_service", {}),
        ("memory_service", "memory://"),
    ],
)
def test_a_labs_option(name, value):
    with pytest.raises(ll.LabError, match=f"^{name} must be"):
        ll.Lab(agent(), **{name: value})


@pytest.mark.parametrize(
    ("call", "says"),
    [
        (lambda lab, take: take.save("."), "is a folder"),
        (lambda lab, take: take.to_html(""), "is a folder"),
        (lambda lab, take: take.to_wav("new/"), "is a folder"),
        (lambda lab, take: take.save(io.BytesIO()), "a string or a Path"),
        (lambda lab, take: take.frame(0.0), "no frame 0.0"),
        (lambda lab, take: ll.load(take), "a string or a Path"),
        (lambda lab, take: ll.load("~nobody-at-all/a.zip"), "No such file"),
        (lambda lab, take: ll.Comparison({"a": "a.zip"}), "a Recording"),
        (lambda lab, take: ll.Comparison({"a": None}), "a Recording"),
        (lambda lab, take: ll.Script("Hello"), "added by its methods"),
        (lambda lab, take: TYPED.camera(picture(), fps=None), "fps"),
        (lambda lab, take: lab.compare(TYPED, ONE, max_sessions="4"), "max_sessions"),
        (lambda lab, take: lab.compare(TYPED, ONE, executor=ThreadPoolExecutor), "executor"),
        (lambda lab, take: next(lab.open().events("1")), "timeout"),
        (lambda lab, take: lab.open().wait_for_reply("1"), "timeout"),
    ],
)
def test_a_calls_argument(sim_lab, take, call, says):
    with pytest.raises(ll.LabError, match=says):
        call(sim_lab(runs_dir=None), take)
    assert list(Path().iterdir()) == []


def test_what_is_natural_to_pass_works(sim_lab, take):
    lab = sim_lab(replies={"": "Yes."})
    assert len(lab.compare(TYPED, ONE, repeats=np.int64(2), progress=False).recordings) == 2
    assert take.with_prices(audio_in=np.int64(7)).prices.audio_in == 7
    assert list(ll.load(ll.Comparison({300: take, 800: take}).save("a.zip"))) == ["300", "800"]
    with lab.open() as session:
        session.send_text("Hi")
        session.wait_for_reply(timeout=None)
    assert session.recording.transcript.text.tolist() == ["Hi", "Yes."]
