"""Utilities that change smoothly with the level, from a few tables for all levels."""

from collections.abc import Callable
from functools import cache, reduce
from operator import add

import numpy as np
from numpy.polynomial import chebyshev

from probmech.game.reasoning import SURE, ByRole, Utilities, Worth, standard_error

EXACT_NODES, ESTIMATED_NODES = 17, 7
MAX_HALVINGS = 4
HARMLESS = 0.01  # an error of this share of an action's shortfall changes no best response


class Interpolant:
    """Chebyshev interpolation on [0, 1], halved until its last terms are within the tables' errors.

    Where that never happens, as at a kink, each level gets a table of its own.
    """

    def __init__(self, compute: Callable[[float], Worth], exact: bool) -> None:
        self._afresh, self._at_node = compute, cache(self._compute)
        self.tables_made = 0
        count = EXACT_NODES if exact else ESTIMATED_NODES
        self._nodes = chebyshev.chebpts2(count)
        self._to_terms = np.linalg.inv(chebyshev.chebvander(self._nodes, count - 1))
        self._is_smooth = cache(self._examine)

    def _compute(self, gamma: float) -> Worth:
        self.tables_made += 1
        return self._afresh(gamma)

    def _tables(self, low: float, high: float) -> list[Worth]:
        levels = np.round(low + (high - low) * (self._nodes + 1) / 2, 15)
        return [*map(self._at_node, levels.tolist())]

    def _examine(self, low: float, high: float) -> bool:
        for tables in zip(*self._tables(low, high), strict=True):
            tail = abs(np.tensordot(self._to_terms[-2:], [own.mean for own in tables], 1)).sum(0)
            # Medians, since the wild errors of ruinous actions would excuse any misfit.
            noise = np.median([standard_error(own.gains) for own in tables], 0)
            noise = np.maximum(noise, np.median(noise, 1, keepdims=True))
            behind = np.min([own.shortfalls[0] for own in tables], 0)
            rounding = np.min([own.rounding for own in tables], 0)
            if (tail > SURE * noise + rounding + HARMLESS * behind).any():
                return False
        return True

    def __call__(self, gamma: float) -> Worth:
        for halvings in range(MAX_HALVINGS + 1):
            width = 0.5**halvings
            low = min(gamma // width * width, 1 - width)
            if self._is_smooth(low, low + width):
                terms = chebyshev.chebvander(2 * (gamma - low) / width - 1, len(self._nodes) - 1)
                weights = (terms @ self._to_terms)[0]
                tables = zip(*self._tables(low, low + width), strict=True)
                return ByRole(_weighted(weights, own) for own in tables)
        return self._compute(gamma)


def _weighted(weights: np.ndarray, tables: tuple[Utilities, ...]) -> Utilities:
    total = reduce(add, (float(weight) * own for weight, own in zip(weights, tables, strict=True)))
    roundings = np.array([own.rounding for own in tables])
    rounding = np.maximum(np.tensordot(weights, roundings, 1), 0) + roundings.min(0)
    return Utilities(total.gains, rounding, total.base)
