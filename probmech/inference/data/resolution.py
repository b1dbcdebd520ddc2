"""The step to which numbers were rounded when they were recorded."""

import math

import numpy as np

from probmech.protocol import Floats, Mask

FINEST, UNROUNDED = 1e-6, 1e-5  # shares of the range: the least step sought, and the fallback
FLOAT32 = 2e-7  # the relative error of a number that has been kept in 32 bits
MIN_VALUES, MIN_ODDS = 3, 256  # distinct numbers, and the odds against their sharing a factor
NARROW = 1e-3  # of the range; so narrow a cell stands for a density, wherever it is centred
OFF_STEP = 0.05  # of a step; thirds that were written with two decimals are nearer


def resolution_of(recorded: Floats, span: float) -> float:
    """The coarsest step of which every number is a multiple, such as 0.01, 0.25 or 5.

    Examples
    --------
    >>> resolution_of(np.array([1.25, 3.1, 0.07]), span=30)
    0.01
    >>> resolution_of(np.array([5, 10, 10, 15, 20]), span=30)
    5.0
    """
    values = np.unique(recorded)
    span = span or 1.0
    for places in range(
        -min(math.floor(math.log10(span)), 0), -math.floor(math.log10(FINEST * span)) + 1
    ):
        scaled = values * 10.0**places
        if (abs(scaled - scaled.round()) <= np.minimum(FLOAT32 * abs(scaled), 0.01)).all():
            return _common_factor(scaled.round().astype(np.int64)) / 10**places
    return UNROUNDED * span


def _common_factor(distinct: np.ndarray) -> int:
    """The greatest one, unless so few numbers could share it by chance."""
    common, count = int(np.gcd.reduce(distinct)), int(np.count_nonzero(distinct))
    return common if count >= MIN_VALUES and common >= MIN_ODDS ** (1 / count) else 1


def off_step(recorded: Floats, resolution: float) -> Mask:
    """Which rows are no whole number of steps from the first. Midpoints of bins all are."""
    steps = (recorded - recorded[0]) / resolution
    slack = OFF_STEP + 2 * FLOAT32 * abs(recorded).max() / resolution
    return (abs(steps - steps.round()) > slack).reshape(len(recorded), -1).any(1)


def rounded(values: Floats, resolution: float) -> Floats:
    return (values / resolution).round() * resolution


def tidied(values: Floats, resolution: float) -> Floats:
    """`values`, with those that are multiples but for float32's error made exact ones."""
    exact = rounded(values, resolution)
    return np.where(abs(values - exact) <= FLOAT32 * abs(values), exact, values)
