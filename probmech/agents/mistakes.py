"""Agents that do not maximise: they tremble, fall back on one action, or lean towards one."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax.typing import ArrayLike

from probmech.agents.common import Agent, Target, declared, locate, sometimes
from probmech.game.game import Game
from probmech.game.game import rational as rational
from probmech.game.spaces import Finite, Interval, Rankings
from probmech.protocol import ModelError


def trembling(own_type: Any, gamma: ArrayLike, *, game: Game) -> jax.Array:
    """With probability gamma, take a uniformly random action; else act as desired.

    Examples
    --------
    >>> import numpyro, probmech as pb
    >>> game = pb.mechanisms.second_price_game(pb.worlds.PrivateValues(3))
    >>> float(numpyro.handlers.seed(pb.agents.trembling, 0)(0.25, 0.0, game=game))
    0.25
    """
    slip = numpyro.sample("slip", declared(game, "actions", "trembling").uniform())
    return sometimes("trembles", gamma, slip, game.strategy(own_type))


def trembling_to(law: dist.Distribution | Callable[..., dist.Distribution]) -> Agent:
    """Make an agent that, with probability gamma, draws its action from `law`.

    Parameters
    ----------
    law
        A NumPyro distribution, or a function of the agent's type that returns one.

    Examples
    --------
    >>> import numpyro.distributions as dist, probmech as pb
    >>> underbidder = pb.agents.trembling_to(lambda value: dist.Uniform(0, value))
    """

    def trembling_to(own_type: Any, gamma: ArrayLike, *, game: Game, index: Any = 0) -> jax.Array:
        varies = callable(law) and not isinstance(law, dist.Distribution)
        own_law = game.call(law, own_type, index=index) if varies else law
        if not isinstance(own_law, dist.Distribution):
            raise ModelError(
                f"trembling_to needs a NumPyro distribution, got {own_law!r}. For one fixed "
                "action, use pb.agents.constant."
            )
        slip = numpyro.sample("slip", own_law)
        return sometimes("trembles", gamma, slip, game.strategy(own_type))

    return trembling_to


def constant(action: Target) -> Agent:
    """Make an agent that, with probability gamma, takes `action`.

    Parameters
    ----------
    action
        An action, "low" or "high" for an end of the action space, or a function of the type.

    Examples
    --------
    >>> import probmech as pb
    >>> copies_the_brochure = pb.agents.constant([0, 1, 2])
    """

    def constant(own_type: Any, gamma: ArrayLike, *, game: Game) -> jax.Array:
        if game.actions is None and not isinstance(action, str):
            fixed = jnp.asarray(game.call(action, own_type) if callable(action) else action)
        else:
            fixed = locate(action, declared(game, "actions", "constant"), game, own_type)
        return sometimes("defaults", gamma, fixed, game.strategy(own_type))

    return constant


def biased(toward: Target) -> Agent:
    """Make an agent that moves a share gamma of the way from the desired action to `toward`.

    Among finitely many numbers it picks one of the two neighbours at random, so that the mean is
    right. Among rows it picks the nearest. In a ranking each item moves that share of the way to
    its place in `toward`, and the items are ranked by where they arrive.

    Parameters
    ----------
    toward
        An action, "low" or "high" for an end of the action space, or a function of the type.

    Examples
    --------
    >>> import probmech as pb
    >>> game = pb.mechanisms.second_price_game(pb.worlds.PrivateValues(3))
    >>> float(pb.agents.biased("high")(0.5, 0.25, game=game))
    0.625
    """

    def biased(own_type: Any, gamma: jax.Array | float, *, game: Game) -> jax.Array:
        actions = declared(game, "actions", "biased")
        desired, target = game.strategy(own_type), locate(toward, actions, game, own_type)
        if isinstance(actions, Rankings):
            return _blend_rankings(jnp.asarray(desired), target, gamma)
        between = (1 - gamma) * desired + gamma * target
        if isinstance(actions, Interval):
            return jnp.clip(between, actions.low, actions.high)
        return _nearest_row(actions, between) if actions.shape else _round_fairly(actions, between)

    return biased


def _nearest_row(space: Finite, point: jax.Array) -> jax.Array:
    rows = jnp.asarray(space.values)
    return rows[jnp.square(rows - point).reshape(space.size, -1).sum(1).argmin()]


def _round_fairly(space: Finite, point: jax.Array) -> jax.Array:
    values = jnp.asarray(np.sort(space.values))
    below = jnp.where(values <= point, values, values[0]).max()
    above = jnp.where(values >= point, values, values[-1]).min()
    gap = jnp.where(above > below, 1.0 * above - below, jnp.inf)
    return sometimes("rounds_up", (point - below) / gap, above, below)


def _blend_rankings(start: jax.Array, end: jax.Array, share: jax.Array | float) -> jax.Array:
    places = jnp.arange(len(start))
    goal = ((start[:, None] == end) * places).sum(1)
    # Pairs are compared by whole-number gaps, so that rounding settles all equal pairs alike.
    gap_now, gap_then = places[:, None] - places, goal[:, None] - goal
    swap_at = abs(gap_now) / jnp.maximum(abs(gap_now) + abs(gap_then), 1)
    arrives = (jnp.where(share > swap_at, gap_then, gap_now) > 0).sum(1)
    return ((arrives == places[:, None]) * start).sum(1)
