"""Find the thresholds at which a function of one number jumps."""

from collections.abc import Callable

import numpy as np

from probmech.protocol import Floats

CLOSENESS = 1e-8  # to which a jump is located, as a share of the range scanned
PARTS = 31  # into which a cell is cut in each round


def find_jumps(values_at: Callable[[Floats], Floats], points: Floats, most: int) -> list[Floats]:
    """For each of up to `most` jumps, three points: just before it, at it, and just after it.

    `values_at(points)` gives curves, one a row, on common random numbers. The middle point is the
    roundest number there, which is as a rule the threshold itself.
    """
    values = values_at(points)
    oddity, rounding = _oddities(values, points), 1e-9 * np.ptp(values, axis=1).max()
    gap, found = gap_of(points), []
    for cell in np.argsort(-oddity, kind="stable")[:most]:
        left, right, size = points[cell], points[cell + 1], oddity[cell]
        # A bend or a steep slope fades as the cell shrinks. A jump does not.
        while right - left > gap and size > max(oddity[cell] / 3, rounding):
            finer = np.linspace(left, right, PARTS + 1)
            inner = _oddities(values_at(finer), finer)
            left, right, size = *finer[inner.argmax() :][:2], inner.max()
        if right - left <= gap and size > rounding:
            middle = _roundest(left, right)
            found.append(np.clip([middle - gap, middle, middle + gap], points[0], points[-1]))
    return found


def gap_of(points: Floats) -> float:
    """How far "just before" and "just after" lie from a jump among these ascending points."""
    return max(CLOSENESS * (points[-1] - points[0]), 1e-12 * abs(points).max())


def _oddities(values: Floats, points: Floats) -> Floats:
    """For each cell, the most that a curve moves beyond what the slopes around it explain."""
    widths = np.diff(points)
    slopes = np.diff(values) / widths
    padded = np.pad(slopes, [(0, 0), (2, 2)], mode="reflect")
    around = np.median(np.lib.stride_tricks.sliding_window_view(padded, 5, axis=1), -1)
    return abs(slopes - around).max(0) * widths


def _roundest(left: float, right: float) -> float:
    candidates = (round(float(left + right) / 2, decimals) for decimals in range(-15, 300))
    return next((number for number in candidates if left <= number <= right), left)
