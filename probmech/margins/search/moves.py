"""Random steps through a space, for a search that uses no gradients."""

import numpy as np

from probmech.core.numerics import spaced
from probmech.game.policy_table import sides_of
from probmech.game.spaces import Interval, Rankings, Space
from probmech.protocol import Floats
from probmech.tables.terrain import Terrain

DIGITS = 5  # of the sample's spread, to which proposals are rounded so that labels stay short
SIZES = 30  # the ratio of the longest step at one scale to the shortest


def anywhere(terrain: Terrain, rng: np.random.Generator, count: int) -> np.ndarray:
    """Members from all over the space, in random order. An interval's ends are often the worst."""
    space = terrain.space
    if isinstance(space, Rankings):
        found = rng.permuted(np.tile(np.arange(space.n), (count, 1)), axis=1)
        return np.where(rng.random((count, 1)) < 0.5, found, rng.choice(terrain.sample, count))
    if not isinstance(space, Interval):
        return np.asarray(space.values)[np.resize(rng.permutation(space.size), count)]
    if not space.shape:
        return snapped(terrain, rng.permutation(terrain.nodes(0, max(count, 16), rng))[:count])
    sides = [rng.choice(terrain.nodes(side, 8, rng), count) for side in range(sides_of(space))]
    return snapped(terrain, np.stack(sides, 1))


def nearby(
    terrain: Terrain, rng: np.random.Generator, members: np.ndarray, scale: float
) -> np.ndarray:
    """A step from each member, of up to about `scale` times the spread."""
    space, count = terrain.space, len(members)
    if isinstance(space, Rankings):
        # Move one item to another place, mostly near the top, where mechanisms look first.
        places = np.tile(np.arange(space.n, dtype=float), (count, 1))
        source, target = (space.n * rng.random((2, count)) ** 2).astype(int)
        target = np.where(target == source, (source + 1) % space.n, target)
        places[np.arange(count), source] = target + np.sign(target - source) / 2
        return np.take_along_axis(members, places.argsort(1), 1)
    sizes = scale * SIZES ** -rng.random(members.shape) * rng.normal(size=members.shape)
    if isinstance(space, Interval):
        # A step along one side at a time can follow a threshold or an edge of a box.
        moving = rng.random(members.shape) < (0.7 if space.shape else 1)
        steps = terrain.spread.reshape(space.shape) * sizes
        return np.where(moving, snapped(terrain, members + steps), members)
    if not space.shape:
        ordered = np.sort(space.values)
        steps = np.sign(sizes) * np.ceil(abs(sizes) * space.size)
        return ordered.take(ordered.searchsorted(members) + steps.astype(int), mode="clip")
    flat = space.values.reshape(space.size, -1) * 1.0
    ranks = np.minimum(space.size ** rng.random(count) ** 2, space.size - 1).astype(int)
    distances = (abs(flat - member.ravel()).sum(1) for member in members)
    return space.values[[own.argpartition(k)[k] for own, k in zip(distances, ranks, strict=True)]]


def carried(terrain: Terrain, actions: np.ndarray, old: np.ndarray, new: np.ndarray) -> np.ndarray:
    """The deviations that are to the `new` desired actions as `actions` are to the `old` ones."""
    if isinstance(terrain.space, Rankings):
        return np.take_along_axis(new, np.take_along_axis(old.argsort(1), actions, 1), 1)
    return snapped(terrain, actions + new - old) if isinstance(terrain.space, Interval) else actions


def snapped(terrain: Terrain, points: Floats) -> Floats:
    decimals = DIGITS - int(np.ceil(np.log10(terrain.spread.min())))
    low, high = (end.reshape(terrain.space.shape) for end in (terrain.low, terrain.high))
    return np.clip(np.round(points, decimals), low, high)


def distance(terrain: Terrain, first: np.ndarray, second: np.ndarray) -> float:
    """As a share of the spread; among finite members, 0 or 1."""
    if isinstance(terrain.space, Interval):
        return float((abs(first - second) / terrain.spread).max())
    return float(not np.array_equal(first, second))


def few_members(space: Space, most: int) -> np.ndarray:
    """At most `most` members, the same at every call, without listing them all."""
    if space.size <= most:
        return np.asarray(space.values)
    if isinstance(space, Rankings):
        drawn = np.random.default_rng(0).permuted(np.tile(np.arange(space.n), (most, 1)), axis=1)
        return np.unique(drawn, axis=0)
    if not isinstance(space, Interval):
        return np.asarray(space.values)[spaced(space.size, most)]
    if (grid := int(most ** (1 / sides_of(space)) + 1e-9)) >= 2:
        return np.asarray(Interval(space.low, space.high, grid).values)
    shares = np.random.default_rng(0).random((most, *space.shape))
    return space.low + (space.high - space.low) * shares
