"""Running statistics of the draws, by block size, level and constraint."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from probmech.protocol import Floats, Mask, Sums
from probmech.solvers.outcome import Table
from probmech.solvers.pool import Indices


@dataclass(frozen=True)
class Tally:
    """Block sizes are kept apart because their variances differ. Never changed in place."""

    blocks: Floats  # the sizes, ascending from 1
    columns: Indices
    levels: Floats
    draws: Floats  # (blocks, levels)
    total: Floats  # (blocks, levels, columns)
    squares: Floats
    weight: Floats  # (levels, columns)

    @classmethod
    def open(cls, blocks: Floats, columns: Indices, levels: Floats) -> Self:
        """No draws yet. Later levels must not exceed the last of `levels`."""
        shape = len(blocks), len(levels), len(columns)
        zeros = (np.zeros(part) for part in (shape[:2], shape, shape, shape[1:]))
        return cls(blocks, columns, levels, *zeros)

    def at(self, levels: Floats) -> Self:
        """A copy with just these levels; one that was never sampled has no draws."""
        rows = self.levels.searchsorted(levels)
        draws, weight = self.draws.take(rows, 1), self.weight.take(rows, 0)
        total, squares = self.total.take(rows, 1), self.squares.take(rows, 1)
        if (new := self.levels[rows] != levels).any():
            draws[:, new] = total[:, new] = squares[:, new] = weight[new] = 0
        return type(self)(self.blocks, self.columns, levels, draws, total, squares, weight)

    def after(self, levels: Floats, sizes: Floats, blocks: Floats, sums: Sums) -> Self:
        """Add one batch at each of some distinct levels."""
        new = self.at(np.array(sorted({*self.levels.tolist(), *levels.tolist()})))
        cells = self.blocks.searchsorted(blocks), new.levels.searchsorted(levels)
        new.draws[cells] += sizes
        new.total[cells] += sums.total
        new.squares[cells] += sums.squares
        new.weight[cells[1]] += sums.weight
        return new

    def only(self, keep: Mask) -> Self:
        names = "columns", "total", "squares", "weight"
        return replace(self, **{name: getattr(self, name)[..., keep] for name in names})

    def pooled(self) -> tuple[Floats, Floats, Floats]:
        """Draws (levels,), totals and squares (levels, columns), whatever the block size."""
        return self.draws.sum(0), self.total.sum(0), self.squares.sum(0)

    def scatter(self) -> tuple[Floats, Floats]:
        """Squares about the mean, and the draws that were free to add to them.

        Their ratio estimates the variance per draw, for each block size and level.
        """
        block, draws = self.blocks[:, None, None], self.draws[..., None]
        spread = self.squares - self.total**2 * (block / np.maximum(draws, 1))
        return np.maximum(spread, 0), np.maximum(draws - block, 0)

    def table(self) -> Table:
        """The conditional means at the sampled levels, with standard errors."""
        sampled = self.at(self.levels[self.draws.any(0)])
        draws, total, _ = sampled.pooled()
        spread, free = (part.sum(0) for part in sampled.scatter())
        weight = np.where(sampled.weight > 0, sampled.weight, np.nan)
        error = np.sqrt(spread * draws[:, None] / np.where(free > 0, free, np.nan)) / weight
        counts = np.broadcast_to(draws[:, None], total.shape)
        return Table(sampled.levels, self.columns, total / weight, error, counts)
