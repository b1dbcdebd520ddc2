"""The gain from each deviation for each type, as a search sees it: estimated, a tile at a time."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from probmech.engine.execution.sampler import child
from probmech.engine.tracing.program import Cache, Tables
from probmech.game.keywords import Params
from probmech.game.reasoning import standard_error
from probmech.game.spaces import Finite, Interval, Rankings, Space
from probmech.play import rule_actions, steps
from probmech.play.deviation_utility import Gains
from probmech.protocol import Floats
from probmech.tables.estimates import CALL_WORK, REPLICATES, Estimates, Estimator
from probmech.tables.landmarks import Landmarks
from probmech.tables.spikes import Spike, find_spikes
from probmech.tables.terrain import Terrain

TYPES, ACTIONS = 16, 64  # in a tile


class Pair(NamedTuple):
    """A type, and the best of the deviations that were tried for it."""

    gain: float
    error: float  # its standard error
    agent: int  # a position among the focal agents
    own_type: np.ndarray
    action: np.ndarray  # or the number of a rule

    @property
    def score(self) -> float:
        """The best of many estimates looks better than it is, so they are ranked with caution."""
        return self.gain - self.error


class Landscape:
    """`part` has None for the types or the actions that are open to the search."""

    def __init__(
        self,
        part: Gains,
        params: Params,
        tables: Callable[[float], Tables],
        seed: np.random.SeedSequence,
    ) -> None:
        self.part, self._tables, self.draws = part, tables, 0
        game, cache = steps.settled(part.game, params), part.cache.get("search", (), Cache)
        types, actions = rule_actions.sample_play(part.game, params, cache, child(seed, 0))
        any_type = np.zeros(1) if part.conditioning is None else part.types
        self.types = _terrain(game.types, any_type, types[:, part.focal])
        rules = np.arange(len(part.rules)) if part.rules else part.actions
        self.actions = _terrain(game.actions, rules, actions)
        self._desired = rule_actions.RuleActions(
            part.game, rule_actions.desired, params, cache, child(seed, 1)
        )
        self.has_desired = bool(part.conditioning and not part.rules)

        drawn = types[:, part.focal[0]] if any_type is None else self.types.sample
        example = _tile(self.types, drawn, TYPES)
        tiled = replace(
            part,
            types=example if part.conditioning else None,
            actions=None if part.rules else _tile(self.actions, self.actions.sample, ACTIONS),
        )
        key = "estimator", *part.focal
        shapes = params.copy(), tiled.types, tiled.actions
        self._estimator = cache.get(key, shapes, lambda: Estimator(tiled, params))
        self._inputs = self._estimator.inputs(params, tiled.types)
        self._landmarks = lambda: cache.get(
            ("landmarks", *part.focal), shapes, lambda: Landmarks(tiled, params)
        )
        self.heaviness = self._estimator.work / CALL_WORK  # of a call, beside a usual one

    def desired(self, types: np.ndarray) -> np.ndarray:
        """Over (focal agent, type, draw)."""
        return self._desired(self.part.focal, types).actions

    def estimate(
        self,
        level: float,
        types: np.ndarray,
        actions: np.ndarray,
        seed: np.random.SeedSequence,
        calls: int,
    ) -> Estimates:
        estimator, rules = self._estimator, bool(self.part.rules)
        self.draws += calls * estimator.batch * estimator.tiles(len(types), len(actions))
        request = types, None if rules else actions, seed, calls, min(calls, REPLICATES)
        found = estimator(level, self._tables(level), self._inputs, *request)
        return found._replace(gains=found.gains[..., actions]) if rules else found

    def spikes(self, level: float, types: np.ndarray, seed: np.random.SeedSequence) -> list[Spike]:
        """Of the gain, for actions on an interval or in a box."""

        def gains(types: np.ndarray, actions: Floats, calls: int) -> Floats:
            shaped = actions.reshape(-1, *self.actions.space.shape)
            return self.estimate(level, types, shaped, seed, calls).gains

        shared = level, self._tables(level), self._inputs["params"]
        landmarks = partial(self._landmarks(), shared, self.actions, seed)
        listed = not isinstance(self.types.space, Interval)
        return find_spikes(gains, landmarks, self.actions, types, listed)

    def best_pairs(
        self,
        level: float,
        types: np.ndarray,
        actions: np.ndarray,
        seed: np.random.SeedSequence,
        calls: int,
    ) -> list[Pair]:
        """One for each distinct type that can occur, the most profitable first."""
        types, actions = np.unique(types, axis=0), np.unique(actions, axis=0)
        found = self.estimate(level, types, actions, seed, calls)
        gains, errors = found.gains.mean(0), standard_error(found.gains)
        scores = np.where(found.possible[..., None], gains - errors, -np.inf)
        if self.has_desired and (desired := self.desired(types)).shape[2] == 1:
            same = np.isclose(desired, actions, rtol=1e-9, atol=0)
            scores[same.reshape(*scores.shape, -1).all(-1)] = -np.inf
        pairs = []
        for row, own_type in enumerate(types):
            agent, column = np.unravel_index(scores[:, row].argmax(), scores[:, row].shape)
            if scores[at := (agent, row, column)] > -np.inf:
                pairs.append(Pair(gains[at], errors[at], int(agent), own_type, actions[column]))
        return ranked(pairs)


def ranked(pairs: list[Pair]) -> list[Pair]:
    return sorted(pairs, key=lambda pair: -pair.score)


def _terrain(space: Space | None, listed: np.ndarray | None, drawn: np.ndarray) -> Terrain:
    if listed is not None:
        return Terrain(Finite(listed), np.asarray(listed))
    assert space
    like = (
        float
        if isinstance(space, Interval)
        else int
        if isinstance(space, Rankings)
        else space.values.dtype
    )
    return Terrain(space, drawn.reshape(-1, *space.shape).astype(like))


def _tile(terrain: Terrain, members: Floats, usual: int) -> np.ndarray:
    space = terrain.space
    count = usual if isinstance(space, Interval) else min(space.size, usual)
    return np.resize(members, (count, *space.shape)).astype(terrain.sample.dtype)
