"""Small numerical helpers that several layers share."""

import numpy as np

ROUNDING = 1e-6  # relative; values this close are one value computed in two ways
MIN_LOG_SCALE = -600.0  # a mean on a smaller scale is raised to this one, so that it keeps its sign


def spaced(length: int, count: int) -> np.ndarray:
    return np.arange(count) * length // count


def power_of_two_below(limit: float) -> int:
    return 1 << max(int(limit).bit_length() - 1, 0)


def weight_rounding(single_precision: bool) -> float:
    """The relative error of an exact probability. A float32 constant carries its rounding in."""
    return 1.5e-7 if single_precision else 2e-12
