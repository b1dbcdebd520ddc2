"""Means over count vectors, where each agent falls into a cell independently."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array

from probmech.core.numerics import MIN_LOG_SCALE
from probmech.protocol import Floats
from probmech.tables.counts import Counts, log_orders
from probmech.tables.gains import TableGains

WEIGHTS_AT_ONCE = 2**20
UNDERFLOWING = 1e-200  # a sum this small may have lost its terms


def joint_counts(counts: Sequence[Counts], numbers: np.ndarray) -> tuple[Counts, Floats]:
    """The count vectors of all groups side by side, for numbered entries; and their log orders."""
    places = np.unravel_index(numbers, [*map(len, counts), 1])
    each = [own[place] for own, place in zip(counts, places, strict=False)]
    orders = np.zeros(len(numbers))
    for own in each if len(numbers) else ():
        orders += log_orders(own)
    return np.hstack([np.zeros((len(numbers), 0), np.int32), *each]), orders


class MultinomialSum:
    """A sum over terms of `exp(log_factor) * product(q[state, cell] ** count) * values`.

    `values` and `errors` have a column for each constraint.
    """

    def __init__(
        self,
        states: np.ndarray,
        counts: Counts,
        log_factors: Floats,
        values: Floats,
        errors: Floats,
    ) -> None:
        self._log_factors, self._values, self._errors = log_factors, values, errors
        self._states = int(states.max(initial=0)) + 1
        # A sparse product never multiplies a count of 0 by the logarithm of an impossible cell.
        terms, cells = counts.nonzero()
        self._counts = csr_array(
            (counts[terms, cells] * 1.0, (terms, states[terms] * counts.shape[1] + cells)),
            shape=(len(counts), self._states * counts.shape[1]),
        )
        self.size = values.size + counts.size

    def __call__(self, log_cells: Floats) -> tuple[Floats, Floats]:
        """Sums and errors over (level, constraint), from `log_cells` over (level, state, cell)."""
        logs = np.ascontiguousarray(log_cells[:, : self._states].reshape(len(log_cells), -1).T)
        total, error = np.zeros((2, len(log_cells), self._values.shape[1]))
        step = WEIGHTS_AT_ONCE // len(log_cells)
        for start in range(0, len(self._values), step):
            some = slice(start, start + step)
            weights = self._counts[some] @ logs
            weights += self._log_factors[some, None]
            # Numbers near the end of the floats are slow, and `UNDERFLOWING` catches their loss.
            np.exp(np.maximum(weights, MIN_LOG_SCALE, out=weights), out=weights)
            total += weights.T @ self._values[some]
            error += weights.T @ self._errors[some]
        tiny = (error > 0) & (error < UNDERFLOWING * np.maximum(self._errors.max(0, initial=0), 1))
        for column in np.flatnonzero(tiny.any(0)).tolist():
            at = tiny[:, column]
            total[at, column], error[at, column] = self._rescaled(column, logs[:, at])
        return total, error

    def _rescaled(self, column: int, logs: Floats) -> tuple[Floats, Floats]:
        """One constraint, with weights relative to the largest among its terms that are not 0."""
        terms = np.flatnonzero(self._errors[:, column])
        weights = self._counts[terms] @ logs + self._log_factors[terms, None]
        scale = np.maximum(weights.max(0), -1e300)
        weights = np.exp(weights - scale) * np.exp(np.maximum(scale, MIN_LOG_SCALE))
        return self._values[terms, column] @ weights, self._errors[terms, column] @ weights


def expected_gains(gains: TableGains) -> MultinomialSum:
    """The means of `gains`, as a function of the probability of each group's cells."""
    table, log_states = gains.table, gains.table.world.log_states
    shape = len(log_states), math.prod(map(len, table.counts))
    values, errors = np.zeros((2, len(gains), *shape))
    for column, gain in enumerate(gains):
        shares = np.exp(gain.log_weights - log_states[gain.states])
        for state, share, value, error in zip(gain.states, shares, *gain[2:], strict=True):
            values[column, state] += share * value.ravel()
            errors[column, state] += share * error.ravel()
    states, numbers = np.nonzero(errors.any(0))
    counts, orders = joint_counts(table.counts, numbers)
    kept = slice(None) if len(states) == math.prod(shape) else states * shape[1] + numbers
    values, errors = (x.reshape(len(gains), math.prod(shape))[:, kept].T for x in (values, errors))
    return MultinomialSum(states, counts, log_states[states] + orders, values, errors)
