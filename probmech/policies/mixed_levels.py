"""A strategic agent's policy, averaged over a Beta population of levels.

A policy is solved once for each level, so a level cannot be drawn. Each subject's is rounded to the
middle of its cell instead, and `Cells.error` says how far that can move the population's mean.
"""

import dataclasses
import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from scipy.special import betainc

from probmech.game.game import Game
from probmech.game.policy import PolicyAgent
from probmech.game.reasoning import ByRole
from probmech.game.spaces import Finite
from probmech.protocol import Floats

SPREAD = "gamma_spread"
MIN_SPREAD = 1e-6
LEAST_LEVEL = 1e-9  # all below it share a cell
MIN_WEIGHT = 1e-3  # where each policy is dear, lighter cells at the ends join their neighbours


class Cells(NamedTuple):
    """A cell is at most `width` wide, and at most `ratio` times its distance from 0 or 1."""

    width: float
    ratio: float

    def edges(self) -> Floats:
        half = [0.5]
        while half[-1] > LEAST_LEVEL:
            half.append(max(half[-1] - self.width, half[-1] / (1 + self.ratio)))
        return np.r_[0, half[::-1], 1 - np.array(half[1:]), 1]

    def error(self, mean: Floats) -> Floats:
        return np.minimum(self.width, self.ratio * np.minimum(mean, 1 - mean)) / 2


FINE, COARSE = Cells(1 / 128, 1 / 8), Cells(1 / 32, 1 / 2)


def cells_for(game: Game) -> Cells:
    """Tables of probabilities are quick to average, and policies on an interval are not."""
    spaces = (space for own in game.role_games for space in (own.types, own.actions))
    return FINE if all(isinstance(space, Finite) for space in spaces) else COARSE


def over_levels(agent: PolicyAgent, cells: Cells) -> PolicyAgent:
    """`agent`, for subjects with the mean level gamma and the parameter `gamma_spread`."""
    edges = cells.edges()
    middles = (edges[1:] + edges[:-1]) / 2

    @functools.wraps(agent.solve, assigned=("__name__",))
    def solve(view: Any, gamma: float, **own: object) -> object:
        def at(level: float) -> Any:
            return agent.solve(view, level, **own)

        if gamma in (0, 1):
            return at(gamma)
        spread = (view.game if agent.returns_tables else view).params[SPREAD]
        concentration = 1 / np.clip(spread, MIN_SPREAD, 1 - MIN_SPREAD) ** 2 - 1
        reached = betainc(gamma * concentration, (1 - gamma) * concentration, edges)
        if cells == FINE:
            return _weighted(view, agent, at, middles, np.diff(reached))
        reached = np.where(reached < MIN_WEIGHT, 0, np.where(reached > 1 - MIN_WEIGHT, 1, reached))
        weights = np.diff(reached)
        terms = (weights[k] * _as_policy(at(middles[k])) for k in np.flatnonzero(weights))
        return functools.reduce(operator.add, terms)

    return dataclasses.replace(agent, solve=solve)


_STACKED: WeakKeyDictionary[Any, dict[PolicyAgent, tuple[Any, list[Any]]]] = WeakKeyDictionary()


def _as_policy(policy: Any) -> Any:
    return policy if isinstance(policy, ByRole) else np.asarray(policy, float)


def _weighted(
    view: Any, agent: PolicyAgent, at: Callable[[float], Any], levels: Floats, weights: Floats
) -> object:
    """The mean of the tables at `levels`, which are solved once for each view."""
    known, remarks = _STACKED.setdefault(view, {}), getattr(view, "remarks", [])
    if agent not in known:
        policies = [_as_policy(at(level)) for level in levels]
        by_role = isinstance(policies[0], ByRole)
        stacked = [*map(np.stack, zip(*policies, strict=True))] if by_role else np.stack(policies)
        known[agent] = stacked, [remark for remark in remarks if remark.is_doubt]
    stacked, doubts = known[agent]
    remarks[:] = doubts  # a doubt at any level is one about every mixture
    if isinstance(stacked, list):
        return ByRole(np.tensordot(weights, own, 1) for own in stacked)
    return np.tensordot(weights, stacked, 1)
