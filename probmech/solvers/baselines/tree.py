"""The state of an adaptive-treed bandit on [0, 1]."""

import numpy as np

from probmech.protocol import Floats


class Tree:
    """Dyadic intervals, or boxes, numbered as in a heap: box b has halves 2b and 2b + 1.

    The active boxes partition [0, 1]. A draw counts for every box that contains its level.
    """

    def __init__(self, depth: int, constraints: int, delta: float, nu: float) -> None:
        boxes = 2 ** (depth + 1)
        self.depth, self.delta, self.nu = depth, delta, nu
        self.hits, self.total = np.zeros(boxes), np.zeros((boxes, constraints))
        self.score, self.radius = np.zeros(boxes), np.full(boxes, np.inf)
        self.active = np.array([1])
        self._inside = {1: self._descendants(1)}
        self._shifts = np.arange(depth, -1, -1)
        self._multiplicity = 2.0 ** np.arange(1, depth + 2)  # pays for the boxes of each depth

    def most_promising(self) -> int:
        index = self.score[self.active] + (1 + 2 * self.nu) * self.radius[self.active]
        return int(self.active[index.argmax()])

    def leaf(self, box: int, place: float) -> int:
        """The position, among the smallest boxes, of the one a share `place` into `box`."""
        span = 2 ** (self.depth + 1 - box.bit_length())
        return box * span + int(place * span) - 2**self.depth

    def learn(self, box: int, leaf: int, draw: Floats) -> None:
        path = (leaf + 2**self.depth) >> self._shifts
        self.hits[path] = hits = self.hits[path] + 1
        self.total[path] = total = self.total[path] + draw
        self.score[path] = -abs(total.min(1)) / hits
        self.radius[path] = 2 * np.sqrt(np.log(self._multiplicity * (4 / self.delta + hits)) / hits)
        self._split_if_uneven(box)

    def most_played(self) -> tuple[float, float]:
        box = int(self.active[self.hits[self.active].argmax()])
        count = 2 ** (box.bit_length() - 1)
        return box / count - 1, (box + 1) / count - 1

    def _split_if_uneven(self, box: int) -> None:
        """Halve `box` once some two boxes inside it surely differ by `nu` of its radii."""
        if self.nu * self.radius[box] > 1:  # no two scores are that far apart
            return
        score, radius = self.score[self._inside[box]], self.radius[self._inside[box]]
        if (score - radius).max() - (score + radius).min() >= self.nu * self.radius[box]:
            halves = 2 * box, 2 * box + 1
            self.active = np.append(self.active[self.active != box], halves)
            for half in halves:
                self._inside[half] = self._descendants(half)
                self._split_if_uneven(half)

    def _descendants(self, box: int) -> np.ndarray:
        below = range(self.depth + 2 - box.bit_length())
        return np.concatenate([np.arange(box << down, (box + 1) << down) for down in below])
