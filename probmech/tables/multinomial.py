"""Means over count vectors, where each agent falls into a cell independently."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag
from scipy.sparse import csr_array

from probmech.core.numerics import MIN_LOG_SCALE
from probmech.protocol import Floats, Mask
from probmech.tables.counts import Counts, log_orders
from probmech.tables.gains import TableGains

TERMS_AT_ONCE, LEVELS_AT_ONCE = 2**14, 64  # BLAS threads spin after each of many small products
FEW_TERMS = 2**11  # not worth looking for equal ones
MAX_JOINED = 2**12  # values, zeros included
UNDERFLOWING = 1e-200  # a sum this small may have lost its terms


def joint_counts(counts: Sequence[Counts], numbers: np.ndarray) -> tuple[Counts, Floats]:
    """The count vectors of all groups side by side, for numbered entries; and their log orders."""
    places = np.unravel_index(numbers, [*map(len, counts), 1])
    each = [own[place] for own, place in zip(counts, places, strict=False)]
    orders = np.zeros(len(numbers))
    for own in each if len(numbers) else ():
        orders += log_orders(own)
    return np.hstack([np.zeros((len(numbers), 0), np.int32), *each]), orders


class Terms(NamedTuple):
    """The arguments of a `MultinomialSum`."""

    states: np.ndarray
    counts: Counts
    log_factors: Floats
    values: Floats
    errors: Floats


def sums_of(each: Sequence[Terms]) -> list[MultinomialSum]:
    """Sums whose columns are those of `each`, in order. Small ones are joined, to save calls."""
    if not 0 < sum(len(own.states) for own in each) * len(each) <= MAX_JOINED:
        return [MultinomialSum(*own) for own in each]
    states, counts, log_factors, values, errors = zip(*each, strict=True)
    joined = np.concatenate(states), np.concatenate(counts), np.concatenate(log_factors)
    return [MultinomialSum(*joined, block_diag(*values), block_diag(*errors))]


def _runs(values: Floats, errors: Floats) -> tuple[np.ndarray, Mask]:
    """An order that brings equal rows together, and which rows in it differ from the one before."""
    mixture = np.random.default_rng(0).random(values.shape[1:])
    order = np.argsort(values @ mixture, kind="stable")
    is_new = np.arange(len(order)) == 0
    for column in (*values.T, *errors.T):
        ordered = column.take(order)
        is_new[1:] |= ordered[1:] != ordered[:-1]
    return order, is_new


class _Block(NamedTuple):
    """Some terms. Each run of them shares one row of the values and errors."""

    counts: csr_array
    log_factors: Floats  # (term, 1)
    runs: csr_array | None  # (run, term), or None if each term is one
    rows: slice


class MultinomialSum:
    """A sum over terms of `exp(log_factor) * product(q[state, cell] ** count) * values`.

    `values` and `errors` have a column for each constraint. Most payoffs depend on a summary, such
    as the highest bid, so the weights of terms with equal rows are added up first.
    """

    def __init__(
        self,
        states: np.ndarray,
        counts: Counts,
        log_factors: Floats,
        values: Floats,
        errors: Floats,
    ) -> None:
        is_new = np.ones(len(values), bool)
        if len(values) > FEW_TERMS and values.shape[1] > 1:
            order, differs = _runs(values, errors)
            if differs.mean() < 0.5:
                states, counts, log_factors = states[order], counts[order], log_factors[order]
                values, errors, is_new = values[order[differs]], errors[order[differs]], differs
        self._log_factors, self._values, self._errors = log_factors, values, errors
        self._row = is_new.cumsum() - 1
        self._smallest = UNDERFLOWING * np.maximum(errors.max(0, initial=0), 1)
        self._states = int(states.max(initial=0)) + 1
        # A sparse product never multiplies a count of 0 by the logarithm of an impossible cell.
        terms, cells = counts.nonzero()
        self._counts = csr_array(
            (counts[terms, cells] * 1.0, (terms, states[terms] * counts.shape[1] + cells)),
            shape=(len(counts), self._states * counts.shape[1]),
        )
        self._blocks = [*map(self._block, range(0, len(counts), TERMS_AT_ONCE))]
        self.size = values.size + counts.size

    def _block(self, start: int) -> _Block:
        some = slice(start, start + TERMS_AT_ONCE)
        row = self._row[some]
        counts = self._counts if len(row) == len(self._row) else self._counts[some]
        runs = None
        if len(self._values) < len(self._row):
            runs = csr_array((np.ones(len(row)), (row - row[0], np.arange(len(row)))))
        return _Block(counts, self._log_factors[some, None], runs, slice(row[0], row[-1] + 1))

    def __call__(self, log_cells: Floats) -> tuple[Floats, Floats]:
        """Sums and errors over (level, constraint), from `log_cells` over (level, state, cell)."""
        if len(log_cells) > LEVELS_AT_ONCE:
            parts = np.array_split(log_cells, -(-len(log_cells) // LEVELS_AT_ONCE))
            total, error = np.concatenate([self(part) for part in parts], axis=1)
            return total, error
        logs = np.ascontiguousarray(log_cells[:, : self._states].reshape(len(log_cells), -1).T)
        total, error = np.zeros((2, len(log_cells), self._values.shape[1]))
        for counts, log_factors, runs, rows in self._blocks:
            weights = counts @ logs
            weights += log_factors
            # Numbers near the end of the floats are slow, and `UNDERFLOWING` catches their loss.
            np.exp(np.maximum(weights, MIN_LOG_SCALE, out=weights), out=weights)
            if runs is not None:
                weights = runs @ weights
            total += weights.T @ self._values[rows]
            error += weights.T @ self._errors[rows]
        tiny = (error > 0) & (error < self._smallest)
        for column in np.flatnonzero(tiny.any(0)).tolist():
            at = tiny[:, column]
            total[at, column], error[at, column] = self._rescaled(column, logs[:, at])
        return total, error

    def _rescaled(self, column: int, logs: Floats) -> tuple[Floats, Floats]:
        """One constraint, with weights relative to the largest among its terms that are not 0."""
        terms = np.flatnonzero(self._errors[self._row, column])
        weights = self._counts[terms] @ logs + self._log_factors[terms, None]
        scale = np.maximum(weights.max(0), -1e300)
        weights = np.exp(weights - scale) * np.exp(np.maximum(scale, MIN_LOG_SCALE))
        rows = self._row[terms]
        return self._values[rows, column] @ weights, self._errors[rows, column] @ weights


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
