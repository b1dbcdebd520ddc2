"""Agents that maximise, but under wrong beliefs about the world or about each other."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from probmech.agents.common import Target, declared, locate
from probmech.agents.responses import SMOOTH_TABLES, Option, option
from probmech.core.requirements import require
from probmech.core.validation import count, number
from probmech.game import bounds
from probmech.game.game import Game
from probmech.game.keywords import Params
from probmech.game.policy import PolicyAgent, StrategicAgent
from probmech.game.reasoning import Policy, Reasoner, Worth
from probmech.protocol import Floats, ModelError

DEEPEST = 1e-9  # a hierarchy stops where the deeper thinkers are this rare


def _member(target: Target, which: str, game: Game, own_type: jax.Array) -> jax.Array:
    """The one of the game's "types" or "actions" that `target` names."""
    space = declared(game, which, "This agent")
    point = locate(target, space, game, own_type)
    message = f"This agent's belief gives some type {{value}}, which is not among the {which}."
    require(space.contains(point), message, point.max())
    return point


def _believed(true: Params, wrong: Mapping[str, Any], gamma: float) -> dict[str, Floats]:
    if unknown := sorted(set(wrong) - set(true)):
        raise ModelError(
            f"distorted_prior misjudges {unknown[0]!r}, which is not a parameter of this game. "
            f"Its parameters are {sorted(true)}."
        )
    return {
        name: (1 - gamma) * true[name] + gamma * np.asarray(bounds.evaluate(value, true))
        for name, value in wrong.items()
    }


def distorted_prior(toward: Mapping[str, Any] | Target) -> PolicyAgent:
    """Make an agent that best responds to desired play, under a prior that is gamma wrong.

    Parameters
    ----------
    toward
        What it believes at gamma = 1. With a dict of parameters, it believes them to lie a share
        gamma of the way to those values. With a type, "low" or "high", it believes that each other
        agent acts as that type with probability gamma. A value in the dict may be a function of the
        parameters. A strategy that reads a misjudged parameter keeps the true value: the agent
        knows what the others were told to do.

    Examples
    --------
    >>> import probmech as pb
    >>> pessimist = pb.agents.distorted_prior({"prior": 0.95})
    >>> expects_weak_rivals = pb.agents.distorted_prior("low")
    """

    def posing(own_type: jax.Array, *, game: Game) -> Any:
        return game.strategy(_member(toward, "types", game, own_type))  # type: ignore[arg-type]

    def distorted_prior(view: Reasoner, gamma: float) -> Policy:
        def believed_at(level: float) -> Worth:
            if isinstance(toward, Mapping):
                return view.utilities(view.desired, params=_believed(view.params, toward, level))
            return view.utilities((1 - level) * view.desired + level * view.following(posing))

        if gamma == 0:
            return view.desired
        return view.best_response(view.interpolated(distorted_prior, believed_at, gamma))

    options = tuple(toward.values()) if isinstance(toward, Mapping) else (toward,)
    return StrategicAgent(distorted_prior, options, SMOOTH_TABLES)


def _level_zero(anchor: Target) -> Callable[[Reasoner], Policy]:
    if isinstance(anchor, str) and anchor not in ("low", "high"):
        if anchor not in ("uniform", "desired"):
            raise ModelError(
                'level_zero must be "uniform", "desired", "low", "high", an action or a function '
                f"of the type, got {anchor!r}."
            )
        return lambda view: getattr(view, anchor)

    def unthinking(own_type: jax.Array, *, game: Game) -> jax.Array:
        return _member(anchor, "actions", game, own_type)

    return lambda view: view.following(unthinking)


def _share_playing(
    name: str, policy: Callable[[Reasoner], Policy], options: tuple[object, ...], tables: int
) -> PolicyAgent:
    def solve(view: Reasoner, gamma: float) -> Policy:
        if gamma == 0:
            return view.desired
        return (1 - gamma) * view.desired + gamma * view.kept(policy, lambda: policy(view))

    solve.__name__ = name
    return StrategicAgent(solve, options, tables)


def level_k(k: int | Callable[..., Any], *, level_zero: Target = "uniform") -> PolicyAgent:
    """Make a population in which a share gamma think `k` steps ahead; the rest act as desired.

    A thinker of k steps best responds to a population that thinks k - 1 steps.

    Parameters
    ----------
    k
        The number of steps, or a function of the parameters that returns it.
    level_zero
        What those who think no steps do: "uniform", "desired", "low", "high", an action, or a
        function of the type.

    Examples
    --------
    >>> import probmech as pb
    >>> expects_bids_at_value = pb.agents.level_k(1, level_zero=lambda value: value)
    """
    steps_at, start = option(count, "k", k, least=0), _level_zero(level_zero)

    def think(view: Reasoner) -> Policy:
        policy = start(view)
        for _ in range(steps_at(view.params)):
            policy = view.best_response_to(policy)
        return policy

    return _share_playing("level_k", think, (k, level_zero), 3 if callable(k) else max(k, 1))


def cognitive_hierarchy(tau: Option = 1.5, *, level_zero: Target = "uniform") -> PolicyAgent:
    """Make a population in which a share gamma think a Poisson number of steps.

    A thinker of k steps best responds to those who think fewer, in their true proportions
    (Camerer, Ho and Chong's model). The rest of the population acts as desired.

    Parameters
    ----------
    tau
        The mean number of steps, at most 100. It may be a function of the parameters.
    level_zero
        As for `level_k`.

    Examples
    --------
    >>> import probmech as pb
    >>> thinkers = pb.agents.cognitive_hierarchy(1.5)
    """
    tau_at, start = option(number, "tau", tau, 0, 100), _level_zero(level_zero)

    def think(view: Reasoner) -> Policy:
        mean, shallower, steps = tau_at(view.params), start(view), 0
        frequency = covered = np.exp(-mean)
        while covered < 1 - DEEPEST:
            steps += 1
            frequency *= mean / steps
            reply, total = view.best_response_to(shallower), covered + frequency
            shallower, covered = covered / total * shallower + frequency / total * reply, total
        return shallower

    tables = 12 + 2 * int(2 if callable(tau) else tau)
    return _share_playing("cognitive_hierarchy", think, (tau, level_zero), tables)
