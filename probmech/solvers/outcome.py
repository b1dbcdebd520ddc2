"""What a solver found, in plain arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from probmech.protocol import Floats
from probmech.solvers.pool import Indices


class Table(NamedTuple):
    """The evidence on some constraints. The last three fields are (levels, columns)."""

    levels: Floats
    columns: Indices
    mean: Floats
    error: Floats
    draws: Floats


def merge(tables: Sequence[Table]) -> Table:
    """One table from several on different constraints, with NaN for what was not evaluated."""
    levels = np.unique(np.concatenate([[], *(table.levels for table in tables)]))
    columns = np.unique(np.concatenate([np.empty(0, np.intp), *(one.columns for one in tables)]))
    shape = len(levels), len(columns)
    mean, error, draws = np.full(shape, np.nan), np.full(shape, np.nan), np.zeros(shape)
    for table in tables:
        cells = np.ix_(levels.searchsorted(table.levels), columns.searchsorted(table.columns))
        mean[cells], error[cells], draws[cells] = table.mean, table.error, table.draws
    return Table(levels, columns, mean, error, draws)


class Ties(NamedTuple):
    """The constraints that could not be told from 0, and what follows if they hold."""

    columns: Indices
    lower_if_tied: float
    slack: float


@dataclass(frozen=True)
class Outcome:
    """See `result` for the meaning of each field."""

    lower: float
    upper: float
    status: str
    stopped: str
    table: Table
    binding: int | None = None
    ties: Ties | None = None
    history: Floats = field(default_factory=lambda: np.empty((0, 2)))  # rows of (level, draws)
    rounds: int = 0
    widening: float = 0.0

    @property
    def draws(self) -> int:
        return int(self.history[:, 1].sum())


def status_of(upper: float, *, crossed: bool, cleared: bool) -> str:
    """Name what was shown: a negative mean at or below `upper`, or none anywhere."""
    if crossed:
        return "fails_at_zero" if upper == 0 else "crossed"
    return "holds" if cleared else "undecided"
