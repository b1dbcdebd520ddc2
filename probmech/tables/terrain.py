"""Where in a declared space the types, or the desired actions, really lie."""

import numpy as np

from probmech.game.policy_table import sides_of
from probmech.game.spaces import Interval, Space
from probmech.protocol import Floats

EVEN_SHARE = 0.4  # of the nodes; the rest gather about the sample
END_SHARE = 0.5  # of Chebyshev's spacing, since behaviour bends most at the ends
JITTER = 0.35  # of the spacing


class Terrain:
    """A space and a `sample` of its members, one a row. Arrays have an entry for each side."""

    def __init__(self, space: Space, sample: np.ndarray) -> None:
        self.space, self.sample = space, sample
        flat = sample.reshape(len(sample), -1) * 1.0
        if isinstance(space, Interval):
            ends = (np.broadcast_to(end, sides_of(space)) * 1.0 for end in (space.low, space.high))
            self.low, self.high = ends
        else:
            self.low, self.high = flat.min(0), flat.max(0)
        start, self.centre, end = np.quantile(flat, [0.01, 0.5, 0.99], axis=0)
        # A sample of one number has no spread. Its distance from an end hints at the scale.
        width = self.high - self.low
        to_end = np.minimum(self.centre - self.low, self.high - self.centre)
        hinted = np.clip(to_end, width / 1000, width / 10)
        self.spread = np.where(end - start > 1e-6 * width, end - start, hinted)

    def nodes(self, side: int, count: int, rng: np.random.Generator) -> Floats:
        """Ascending points from end to end. They are jittered, so no two grids err alike."""
        low, high, centre = self.low[side], self.high[side], self.centre[side]
        if low == high:
            return np.array([low])
        scale = self.spread[side] / 2
        first, last = np.arcsinh((np.array([low, high]) - centre) / scale)
        gathered = centre + scale * np.sinh(np.linspace(first, last, 257)[1:-1])
        points = np.union1d(np.linspace(low, high, 257), gathered)
        near = (np.arcsinh((points - centre) / scale) - first) / (last - first)
        shares = EVEN_SHARE * (points - low) / (high - low) + (1 - EVEN_SHARE) * near
        inner = (np.arange(1, count - 1) + rng.uniform(-JITTER, JITTER, count - 2)) / (count - 1)
        inner += END_SHARE * ((1 - np.cos(np.pi * inner)) / 2 - inner)
        return np.r_[low, np.interp(inner, shares, points), high]


def lattice(nodes: list[Floats], shape: tuple[int, ...]) -> Floats:
    """Every combination of the sides' nodes, as members of a space. The last varies fastest."""
    return np.stack(np.meshgrid(*nodes, indexing="ij"), -1).reshape(-1, *shape)


def nearest(space: Interval, points: Floats) -> np.ndarray:
    """As `space.index`, on the host."""
    steps = (points - space.low) / (space.high - space.low) * (space.grid - 1)
    at = np.clip(np.round(steps), 0, space.grid - 1).astype(int)
    return at @ space.grid ** np.arange(space.shape[0])[::-1] if space.shape else at
