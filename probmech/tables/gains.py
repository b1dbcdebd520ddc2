"""From a table of payoffs to the values of constraints. Gains are formed before any weighting."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from probmech.protocol import Floats
from probmech.tables.counts import log_sum
from probmech.tables.payoff_table import PayoffTable


class Gain(NamedTuple):
    """One constraint's values, in rows that are (state, own kind), by the table's count vectors."""

    states: np.ndarray  # (row,)
    log_weights: Floats  # (row,), given the constraint's type
    values: Floats  # (row, *vectors)
    errors: Floats


class Contrast(NamedTuple):
    """A constraint's value: the own actions' payoffs times `coefficients`, plus `offset`."""

    coefficients: Floats  # (type, own action)
    own_type: int | None  # None averages over the types
    offset: float


class TableGains:
    """Each contrast's gain, made on demand, since together they are as large as the table."""

    def __init__(
        self,
        table: PayoffTable,
        role: int | None,
        seat: int,
        contrasts: Sequence[Contrast],
        rounding: float,
    ) -> None:
        self.table, self._contrasts, self._rounding = table, contrasts, rounding
        logs = table.world.log_states[:, None]
        self._logs = logs if role is None else logs + table.world.log_kinds[role]
        self._types = (
            np.zeros(logs.shape, int) if role is None else table.world.types[role][..., seat]
        )

    def __len__(self) -> int:
        return len(self._contrasts)

    def __iter__(self) -> Iterator[Gain]:
        return (self.in_rows(k, self.rows(k)) for k in range(len(self)))

    def rows(self, number: int) -> tuple[np.ndarray, ...]:
        """The (state, own kind) pairs in which a contrast's type occurs."""
        own_type = self._contrasts[number].own_type
        return ((self._logs > -np.inf) & (own_type is None or self._types == own_type)).nonzero()

    def in_rows(self, number: int, rows: tuple[np.ndarray, ...]) -> Gain:
        (coefficients, _, offset), types = self._contrasts[number], self._types[rows]
        shape = len(types), *self.table.values.shape[3:]
        values, sizes, errors = np.zeros((3, *shape))
        for own_type in np.unique(types):
            some = types == own_type
            at, own = tuple(index[some] for index in rows), coefficients[own_type]
            used = np.flatnonzero(own)
            # Where the coefficients add up to 0, a payment that all actions share drops out.
            origin = self.table.values[*at, used[0]] if len(used) > 1 else 0.0
            for action in used:
                term = own[action] * (self.table.values[*at, action] - origin)
                values[some] += term
                sizes[some] += abs(term)
                errors[some] += abs(own[action]) * self.table.errors[*at, action]
        is_mixed = sizes != abs(values)
        values += offset
        errors += self._rounding * np.where(is_mixed, sizes + abs(offset), abs(values))
        errors = np.where(values == 0, 0, errors + 1e-15 * abs(offset))  # a tie is exact
        logs = self._logs[rows]
        return Gain(rows[0], logs - log_sum(logs) if len(logs) else logs, values, errors)
