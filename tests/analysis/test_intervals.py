"""The coverage of intervals over scripts, by simulation."""

import numpy as np
import pytest

from livelab.analysis.intervals import mean_interval

# A way to draw one value for each script, its true mean, and what the caller adds as unseen.
CALLERS = {
    "even": (lambda random, n: random.normal(400, 50, n), 400, ()),
    "a long tail": (lambda random, n: random.lognormal(size=n), np.exp(0.5), None),
    "outliers": (lambda random, n: 400 + 50 * random.standard_t(2.5, n), 400, None),
    "rare cut-offs": (lambda random, n: -0.5 * (random.random(n) < 0.1), -0.05, (-1, 1)),
    "common cut-offs": (lambda random, n: -1.0 * (random.random(n) < 0.5), -0.5, (-1, 1)),
    "a rate near zero": (lambda random, n: 1.0 * (random.random(n) < 0.05), 0.05, (0, 1)),
}


@pytest.mark.parametrize("scripts", [6, 25, 250])
@pytest.mark.parametrize("kind", CALLERS)
def test_the_interval_holds_the_truth_19_times_in_20(kind, scripts):
    (draw, truth, unseen), random = CALLERS[kind], np.random.default_rng(0)
    intervals = np.array([mean_interval(draw(random, scripts), unseen) for _ in range(300)])
    held = np.mean((intervals[:, 0] <= truth) & (truth <= intervals[:, 1]))
    assert held >= 0.92  # 95%, less two standard errors of the simulation
    assert unseen != () or held < 0.99


def test_five_scripts_give_no_interval_however_alike():
    assert np.isnan(mean_interval([1.0] * 5, (-1, 1))).all()
