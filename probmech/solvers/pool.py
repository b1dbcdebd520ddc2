"""Several margins seen as one list of constraints, each margin with its own stream of draws."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from probmech.core import validation
from probmech.protocol import Batch, Constraints, Floats, Margin, ModelError, Sampler, Sums

Indices = NDArray[np.intp]


class Pool:
    """A constraint is named by its column: its position in the joint list."""

    def __init__(self, margins: Sequence[Margin], seed: int) -> None:
        each = [margin.constraints for margin in margins]
        counts = [len(constraints.labels) for constraints in each]
        self.margins = margins
        self.constraints = _join(each)
        self.owner = np.repeat(np.arange(len(margins)), counts)
        self._seeds = [validation.seed_sequence(seed, index) for index in range(len(margins))]
        self._samplers: dict[int, Sampler] = {}

    @property
    def notes(self) -> list[str]:
        """Read these after solving: a margin adds to them as it is evaluated."""
        return list(dict.fromkeys(note for margin in self.margins for note in margin.notes))

    @property
    def ranges(self) -> Floats:
        """The length of each constraint's bounds, never 0."""
        low, high = self.constraints.low, self.constraints.high
        return np.maximum(high - low, 1e-6 * abs(low) + 1e-300)

    def owners(self, columns: Indices) -> list[int]:
        """The margins that must be run to draw `columns`."""
        return np.bincount(self.owner[columns]).nonzero()[0].tolist()

    def sampler(self, index: int) -> Sampler:
        if index not in self._samplers:
            self._samplers[index] = self.margins[index].sampler(self._seeds[index])
        return self._samplers[index]

    def blocks(self, columns: Indices) -> list[set[int]]:
        """The block sizes that each owner of `columns` offers."""
        return [set(self.sampler(index).blocks) for index in self.owners(columns)]

    def at_once(self, columns: Indices) -> int:
        """How many draws of `columns` cost little more than one does."""
        return min(getattr(self.sampler(index), "at_once", 1) for index in self.owners(columns))

    def sums(self, batches: Sequence[Batch], columns: Indices) -> Sums:
        """Statistics of `columns`, which ascend. A margin that owns none of them is not run."""
        wanted = np.zeros(len(self.owner), bool)
        wanted[columns] = True
        pieces = []
        for index in self.owners(columns):
            own = wanted[self.owner == index]
            pieces.append(np.array(self.sampler(index).sums(batches, own), float)[..., own])
        sums = Sums(*np.concatenate(pieces, axis=-1))
        self._check(batches, columns, sums)
        return sums

    def _check(self, batches: Sequence[Batch], columns: Indices, sums: Sums) -> None:
        """Catch gross breaches of the bounds: sum((x - low) * (high - x)) is never negative."""
        low, high = self.constraints.low[columns], self.constraints.high[columns]
        _, size, block = np.array(batches).T[..., None]
        room = (low + high) * sums.total - sums.squares / block - size * low * high
        within = room >= -1e-5 * size * (low**2 + high**2)  # false for NaN as well
        if not within.all():
            batch, column = np.argwhere(~within)[0].tolist()
            raise ModelError(
                f"Draws of {self.constraints.labels[columns[column]]!r} at gamma = "
                f"{batches[batch].level:g} are NaN or outside [{low[column]:g}, {high[column]:g}]. "
                "Declare bounds that hold for every draw."
            )


def _join(each: Sequence[Constraints]) -> Constraints:
    uses = Counter(label for constraints in each for label in constraints.labels)
    labels = tuple(
        label if uses[label] == 1 else f"{label} (margin {number})"
        for number, constraints in enumerate(each, start=1)
        for label in constraints.labels
    )
    parts = {
        name: tuple(text for one in each for text in one.parts.get(name, [""] * len(one.labels)))
        for name in {name for constraints in each for name in constraints.parts}
    }
    low: Floats = np.concatenate([constraints.low for constraints in each], dtype=float)
    high: Floats = np.concatenate([constraints.high for constraints in each], dtype=float)
    if not (np.isfinite(high - low) & (low <= high)).all():
        raise ModelError("A margin's bounds must be finite, and in the order (low, high).")
    return Constraints(labels, low, high, parts)
