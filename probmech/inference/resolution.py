"""The step to which numbers were rounded when they were recorded."""

import math

import numpy as np

from probmech.protocol import Floats

FINEST, UNROUNDED = 1e-6, 1e-5  # shares of the range: the least step sought, and the fallback
FLOAT32 = 2e-7  # the relative error of a number that has been kept in 32 bits
ENOUGH_VALUES = 12  # distinct ones, which are not all multiples of 2 or 5 by chance


def resolution_of(recorded: Floats, span: float) -> float:
    """The coarsest step of which every number is a multiple, such as 0.01, 0.25 or 5.

    Examples
    --------
    >>> resolution_of(np.array([1.25, 3.1, 0.07]), span=30)
    0.01
    """
    values = np.unique(recorded)
    span = span or 1.0
    for places in range(
        -min(math.floor(math.log10(span)), 0), -math.floor(math.log10(FINEST * span)) + 1
    ):
        scaled = values * 10.0**places
        if (abs(scaled - scaled.round()) <= np.minimum(FLOAT32 * abs(scaled), 0.01)).all():
            common = np.gcd.reduce(scaled.round().astype(np.int64))
            return (int(common) if len(values) >= ENOUGH_VALUES else 1) / 10**places
    return UNROUNDED * span


def rounded(values: Floats, resolution: float) -> Floats:
    return (values / resolution).round() * resolution


def tidied(values: Floats, resolution: float) -> Floats:
    """`values`, with those that are multiples but for float32's error made exact ones."""
    exact = rounded(values, resolution)
    return np.where(abs(values - exact) <= FLOAT32 * abs(values), exact, values)
