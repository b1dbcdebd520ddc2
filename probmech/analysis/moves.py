"""Random steps through a space, for a search that uses no gradients."""

from typing import Any

import numpy as np

from probmech.game.spaces import Interval, Rankings, Space

DIGITS = 4  # of an interval's length, to which proposals are rounded so that labels stay short


def anywhere(space: Space, rng: np.random.Generator, count: int) -> np.ndarray:
    """Members from all over the space. An interval's ends are often the worst, so they feature."""
    if isinstance(space, Rankings):
        return rng.permuted(np.tile(np.arange(space.n), (count, 1)), axis=1)
    if isinstance(space, Interval):
        shares = rng.uniform(-0.1, 1.1, (count, *space.shape))
        return snapped(space, space.low + (space.high - space.low) * shares)
    return rng.choice(space.values, count)


def nearby(space: Space, rng: np.random.Generator, members: np.ndarray) -> np.ndarray:
    """A step from each member. Steps come in all sizes, to cross jumps and to refine."""
    count = len(members)
    if isinstance(space, Rankings):
        # Move one item to another place, mostly near the top, where mechanisms look first.
        places = np.tile(np.arange(space.n, dtype=float), (count, 1))
        source, target = (space.n * rng.random((2, count)) ** 2).astype(int)
        target = np.where(target == source, (source + 1) % space.n, target)
        places[np.arange(count), source] = target + np.sign(target - source) / 2
        return np.take_along_axis(members, places.argsort(1), 1)
    if isinstance(space, Interval):
        sizes = (space.high - space.low) * 10 ** rng.uniform(-2.5, -0.5, members.shape)
        return snapped(space, members + sizes * rng.normal(size=members.shape))
    flat = space.values.reshape(space.size, -1) * 1.0
    orders = (abs(flat - member.ravel()).sum(1).argsort() for member in members)
    ranks = np.minimum(space.size ** rng.random(count) ** 2, space.size - 1).astype(int)
    return space.values[[order[rank] for order, rank in zip(orders, ranks, strict=True)]]


def carried(space: Space, actions: np.ndarray, old: np.ndarray, new: np.ndarray) -> np.ndarray:
    """The deviations that are to the `new` desired actions as `actions` are to the `old` ones."""
    if isinstance(space, Rankings):
        return np.take_along_axis(new, np.take_along_axis(old.argsort(1), actions, 1), 1)
    return snapped(space, actions + new - old) if isinstance(space, Interval) else actions


def snapped(space: Interval, points: Any) -> np.ndarray:
    decimals = DIGITS - int(np.floor(np.log10(np.min(space.high - space.low))))
    return np.clip(np.round(points, decimals), space.low, space.high)
