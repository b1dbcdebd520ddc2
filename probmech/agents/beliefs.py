"""Agents that maximise, but under wrong beliefs about the world or about each other."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from probmech.agents.common import Target, declared, locate
from probmech.agents.responses import best_response, kept
from probmech.core.validation import count, number
from probmech.game.policy import PolicyAgent, View
from probmech.game.spaces import Finite, Space
from probmech.protocol import Floats, ModelError

DEEPEST = 1e-9  # a hierarchy stops where the deeper thinkers are this rare


def _positions(view: View, role: str, target: Target) -> np.ndarray:
    """For each listed type, the position of `target` among the game's "types" or "actions"."""
    game = view.game
    space: Space = declared(game, role, "This agent")

    def position(own_type: Any) -> jax.Array:
        point = locate(target, space, game, own_type)
        stray = isinstance(space, Finite) & ~space.contains(point)
        return jax.numpy.where(stray, -1, space.index(point))

    with jax.enable_x64(True):
        found = np.asarray(jax.vmap(position)(declared(game, "types", "This agent").values))
    if (found < 0).any():
        raise ModelError(f"{target!r} gives some type a value that is not in {space!r}.")
    return found


def _believed(view: View, wrong: Mapping[str, Any], gamma: float) -> dict[str, Any]:
    true = view.game.params
    if unknown := sorted(set(wrong) - set(true)):
        raise ModelError(
            f"distorted_prior misjudges {unknown[0]!r}, which is not a parameter of this game. "
            f"Its parameters are {sorted(true)}."
        )
    return {name: (1 - gamma) * true[name] + gamma * np.asarray(wrong[name]) for name in wrong}


def distorted_prior(toward: Mapping[str, Any] | Target) -> PolicyAgent:
    """Make an agent that best responds to desired play, under a prior that is gamma wrong.

    Parameters
    ----------
    toward
        What it believes at gamma = 1. With a dict of parameters, it believes them to lie a share
        gamma of the way to those values. With a type, "low" or "high", it believes that each other
        agent acts as that type with probability gamma.

    Examples
    --------
    >>> import probmech as pb
    >>> pessimist = pb.agents.distorted_prior({"prior": 0.95})
    >>> expects_weak_rivals = pb.agents.distorted_prior("low")
    """

    def distorted_prior(view: View, gamma: float) -> Floats:
        if isinstance(toward, Mapping):
            others, params = view.desired, _believed(view, toward, gamma)
        else:
            posing = kept(view, distorted_prior, lambda: _positions(view, "types", toward))
            others, params = (1 - gamma) * view.desired + gamma * view.desired[posing], None
        if gamma == 0:
            return view.desired
        return best_response(view, view.expected_utility(others, params=params))

    return PolicyAgent(distorted_prior)


def _level_zero(view: View, anchor: Target) -> Floats:
    if isinstance(anchor, str) and anchor not in ("low", "high"):
        if anchor not in ("uniform", "desired"):
            raise ModelError(
                'level_zero must be "uniform", "desired", "low", "high", an action or a function '
                f"of the type, got {anchor!r}."
            )
        return getattr(view, anchor)
    return 1.0 * (_positions(view, "actions", anchor)[:, None] == np.arange(view.desired.shape[1]))


def _share_playing(name: str, policy: Callable[[View], Floats]) -> PolicyAgent:
    def solve(view: View, gamma: float) -> Floats:
        return (1 - gamma) * view.desired + gamma * kept(view, policy, lambda: policy(view))

    solve.__name__ = name
    return PolicyAgent(solve)


def level_k(k: int, *, level_zero: Target = "uniform") -> PolicyAgent:
    """Make a population in which a share gamma think `k` steps ahead; the rest act as desired.

    A thinker of k steps best responds to a population that thinks k - 1 steps.

    Parameters
    ----------
    k
        The number of steps.
    level_zero
        What those who think no steps do: "uniform", "desired", "low", "high", an action, or a
        function of the type.

    Examples
    --------
    >>> import probmech as pb
    >>> expects_bids_at_value = pb.agents.level_k(1, level_zero=lambda value: value)
    """
    steps = count("k", k, least=0)

    def think(view: View) -> Floats:
        policy = _level_zero(view, level_zero)
        for _ in range(steps):
            policy = best_response(view, view.expected_utility(policy))
        return policy

    return _share_playing("level_k", think)


def cognitive_hierarchy(tau: float = 1.5, *, level_zero: Target = "uniform") -> PolicyAgent:
    """Make a population in which a share gamma think a Poisson number of steps.

    A thinker of k steps best responds to those who think fewer, in their true proportions
    (Camerer, Ho and Chong's model). The rest of the population acts as desired.

    Parameters
    ----------
    tau
        The mean number of steps, at most 100.
    level_zero
        As for `level_k`.

    Examples
    --------
    >>> import probmech as pb
    >>> thinkers = pb.agents.cognitive_hierarchy(1.5)
    """
    tau = number("tau", tau, 0, 100)

    def think(view: View) -> Floats:
        shallower, steps = _level_zero(view, level_zero), 0
        frequency = covered = np.exp(-tau)
        while covered < 1 - DEEPEST:
            steps += 1
            frequency *= tau / steps
            covered += frequency
            reply = best_response(view, view.expected_utility(shallower))
            shallower = shallower + frequency / covered * (reply - shallower)
        return shallower

    return _share_playing("cognitive_hierarchy", think)
