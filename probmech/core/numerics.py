"""Small numerical helpers that several layers share."""

import numpy as np

ROUNDING = 1e-6  # relative; values this close are one value computed in two ways


def spaced(length: int, count: int) -> np.ndarray:
    return np.arange(count) * length // count


def power_of_two_below(limit: float) -> int:
    return 1 << max(int(limit).bit_length() - 1, 0)
