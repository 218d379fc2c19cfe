"""95% confidence intervals that hold for small samples, since each inverts a permutation test."""

from collections.abc import Sequence
from statistics import NormalDist

import numpy as np
from numpy.typing import ArrayLike, NDArray

CONFIDENCE = 0.95
RESAMPLES = 10_000
FEWEST_VALUES = 6  # five fall on one side of the truth by chance one time in sixteen
_MANY_VALUES = 200  # from here the normal approximation is as good, and far quicker


def interval(base: NDArray[np.float64], other: NDArray[np.float64]) -> tuple[float, float]:
    """A confidence interval for the difference of two means, or NaN if the samples are too few.

    It holds every shift that a permutation test would accept, so unlike a bootstrap it keeps its
    confidence at any size. Each reshuffle swaps some sessions between the sides, and changes its
    vote at the shift by which those that it swaps differ.
    """
    values = np.concatenate([base, other])
    is_other = np.arange(len(values)) >= len(base)
    shuffled = np.random.default_rng(0).permuted(np.tile(is_other, (RESAMPLES, 1)), axis=1)
    moves = is_other.astype(float) - shuffled
    return _middle(moves @ values, np.abs(moves).sum(axis=1) / 2)


def mean_interval(sample: ArrayLike, unseen: Sequence[float] | None = None) -> tuple[float, float]:
    """A confidence interval for a mean, such as that of paired differences, or NaN for too few.

    It inverts the test that flips the values' signs, which comes to taking the means of random
    subsets of them.

    Args:
        sample: The values, one for each independent unit.
        unseen: Values to add for what is too rare to be sure of meeting. Without them, ten callers
            who were not cut off would prove that nobody ever is. By default there is one on each
            side, three times as far from the median as the furthest that was seen. In simulation
            that is what it takes to keep the confidence for a long tail, such as a log-normal's.
    """
    values = np.asarray(sample, float)
    if len(values) < FEWEST_VALUES:
        return np.nan, np.nan
    if unseen is None:
        unseen = [3 * end - 2 * np.median(values) for end in (values.min(), values.max())]
    values = np.append(values, unseen)
    if len(values) >= _MANY_VALUES:
        reach = NormalDist().inv_cdf((1 + CONFIDENCE) / 2) * values.std(ddof=1) / len(values) ** 0.5
        return round(float(values.mean() - reach), 9), round(float(values.mean() + reach), 9)
    subsets = np.random.default_rng(0).integers(2, size=(RESAMPLES, len(values))).astype(float)
    return _middle(subsets @ values, subsets.sum(axis=1))


def _middle(sums: NDArray[np.float64], counts: NDArray[np.float64]) -> tuple[float, float]:
    shifts = np.sort(sums[counts > 0] / counts[counts > 0]).round(9)
    # A reshuffle that changes nothing accepts every shift, and uses up part of each tail.
    tail = int(RESAMPLES * (1 - CONFIDENCE) / 2) - (RESAMPLES - len(shifts))
    return (float(shifts[tail]), float(shifts[-1 - tail])) if tail >= 0 else (np.nan, np.nan)
