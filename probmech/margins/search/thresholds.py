"""Candidates beside thresholds, where a profitable region may be too narrow to hit by chance.

If the utility jumps at some action, the types who should act just on its wrong side gain from
crossing it. If the strategy jumps at some type, those beside it gain if it jumps too soon or late.
"""

from collections.abc import Iterator

import numpy as np

from probmech.game.policy_table import sides_of
from probmech.game.spaces import Interval
from probmech.margins.search import moves
from probmech.margins.search.landscape import TYPES, Landscape
from probmech.protocol import Floats
from probmech.tables.jumps import find_jumps

SCANNED, MAX_JUMPS = 512, 3  # along each side
MAX_SIDES = 8  # of a box, that are scanned
NEAREST_ROUNDS, NEAREST_TRIED = 5, 128

Candidates = tuple[list[np.ndarray], list[np.ndarray]]  # types and actions


def _line(base: np.ndarray, side: int, points: Floats) -> Floats:
    """The members that differ from `base` along one side only."""
    found = np.tile(np.ravel(base) * 1.0, (len(points), 1))
    found[:, side] = points
    return found.reshape(-1, *np.shape(base))


def _sides(space: object, rng: np.random.Generator) -> np.ndarray:
    return rng.permutation(sides_of(space) if isinstance(space, Interval) else 0)[:MAX_SIDES]


def where_the_strategy_jumps(landscape: Landscape, rng: np.random.Generator) -> Candidates:
    terrain, types, actions = landscape.types, [], []
    base = terrain.centre.reshape(terrain.space.shape)
    for side in _sides(terrain.space, rng):

        def desired(points: Floats, side: int = side) -> Floats:
            found = landscape.desired(_line(base, side, points))[:, :, 0] * 1.0
            return np.moveaxis(found, 1, -1).reshape(-1, len(points))

        for three in find_jumps(desired, terrain.nodes(side, SCANNED, rng), MAX_JUMPS):
            types += [*_line(base, side, three)]
    if types and landscape.has_desired and landscape.part.actions is None:
        actions += [*landscape.desired(np.array(types))[0, :, 0]]
    return types, actions


def where_the_utility_jumps(
    landscape: Landscape,
    level: float,
    base: np.ndarray,
    rng: np.random.Generator,
    seed: np.random.SeedSequence,
) -> Candidates:
    """In a box, the lines that are scanned pass through the action `base`."""
    terrain, types, actions = landscape.actions, [], []
    some = np.unique(moves.anywhere(landscape.types, rng, TYPES), axis=0)
    for side in _sides(terrain.space, rng):

        def gains(points: Floats, side: int = side) -> Floats:
            found = landscape.estimate(level, some, _line(base, side, points), seed, 2)
            return found.gains.mean(0).reshape(-1, len(points))

        for three in find_jumps(gains, terrain.nodes(side, SCANNED, rng), MAX_JUMPS):
            actions += [*_line(base, side, three)]
            for own_type, desired in _beside(landscape, side, three[1], rng):
                types.append(own_type)
                actions += [*_line(desired, side, three)]
    if isinstance(terrain.space, Interval) and sides_of(terrain.space) <= MAX_SIDES:
        for spike in landscape.spikes(level, some, seed):
            types.append(spike.own_type)
            actions.append(spike.top.reshape(terrain.space.shape))
    return types, actions


def _beside(
    landscape: Landscape, side: int, threshold: float, rng: np.random.Generator
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The types whose desired actions are nearest to a threshold, below and above, with those."""
    terrain = landscape.types
    if not landscape.has_desired:
        return
    everywhere = moves.anywhere(terrain, rng, NEAREST_TRIED)
    for sign in (-1, 1):
        tried, found = everywhere, None
        for zoom in range(NEAREST_ROUNDS if isinstance(terrain.space, Interval) else 1):
            desired = landscape.desired(tried)[0, :, 0]
            past = sign * (desired.reshape(len(tried), -1)[:, side] - threshold)
            if not (past > 0).any():
                break
            nearest = np.where(past > 0, past, np.inf).argmin()
            found = tried[nearest], desired[nearest]
            steps = 0.1 * 0.1**zoom * rng.uniform(-1, 1, (NEAREST_TRIED - 1, len(terrain.spread)))
            close = np.clip(found[0] + steps * terrain.spread, terrain.low, terrain.high)
            tried = np.concatenate([[found[0]], close.reshape(-1, *terrain.space.shape)])
        if found:
            yield found
