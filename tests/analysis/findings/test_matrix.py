"""A slice of the benchmark `diagnosis`: planted faults get their cause, and good calls nothing."""

import pytest

from benchmarks.diagnosis import CAUSES, calls_of
from livelab.backends.simulator.faults import TURN_KINDS


@pytest.mark.parametrize("seed", [4, 17, 40, 1015, 2043])
def test_each_call_of_a_seed_is_judged_rightly(seed):
    for verdict, recording in calls_of(seed):
        assert not verdict.false, recording.findings.message.tolist()
        assert verdict.right or not verdict.noticeable, verdict


def test_the_matrix_has_every_fault_of_a_turn():
    assert set(TURN_KINDS) <= set(CAUSES)
