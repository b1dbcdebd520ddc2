"""The two kinds of misreporting that Hu, Zhang and Li (2019) study."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax.typing import ArrayLike

from probmech.game.game import Game
from probmech.game.spaces import Interval, Rankings, Space
from probmech.protocol import ModelError


def _lowest(actions: Space | None) -> Any:
    if isinstance(actions, Rankings):
        raise ModelError("bad_mouther reports the lowest action, and rankings have none.")
    if isinstance(actions, Interval):
        return actions.low
    return 0 if actions is None else np.unique(actions.values, axis=0)[0]


def bad_mouther(own_type: Any, gamma: ArrayLike, *, game: Game) -> jax.Array:
    """With probability gamma, take the lowest action whatever the type; else act as desired.

    The lowest action is 0 if the game declares none. An agent that reports on several tasks
    bad-mouths on all of them or on none.

    Examples
    --------
    >>> import probmech as pb
    >>> game = pb.mechanisms.output_agreement_game(pb.worlds.HiddenState(prior=0.3))
    >>> result = pb.robustness(pb.incentive_margin(game, pb.agents.bad_mouther))
    >>> round(float(result.upper), 6)  # 15/46
    0.326087
    """
    lies = numpyro.sample("lies", dist.Bernoulli(gamma))
    return jnp.where(lies, _lowest(game.actions), game.strategy(own_type))


def biased_worker(own_type: Any, gamma: jax.Array | float, *, game: Game) -> jax.Array:
    """Overstate a wage, by a Beta(1, -1.5 ln gamma) share of the way to the highest action.

    The report is the desired one at gamma = 0 and the highest at gamma = 1. The highest action
    is 1 if the game declares none.

    Examples
    --------
    >>> import numpyro, probmech as pb
    >>> game = pb.mechanisms.bfm_game(pb.worlds.BetaWages(10), budget=2)
    >>> worker = numpyro.handlers.seed(pb.agents.biased_worker, 0)
    >>> float(worker(0.25, 0.0, game=game)), float(worker(0.25, 1.0, game=game))
    (0.25, 1.0)
    """
    if not isinstance(game.actions, Interval | None):
        raise ModelError(f"biased_worker needs an Interval of actions, got {game.actions!r}.")
    highest = 1.0 if game.actions is None else game.actions.high
    desired = game.strategy(own_type)
    # One minus Beta(1, b) is a power of a uniform, which is far quicker to draw.
    inside = jnp.logical_and(gamma > 0, gamma < 1)
    b = -1.5 * jnp.log(jnp.where(inside, gamma, 0.5))
    left = jnp.exp(
        jnp.log1p(-numpyro.sample("bias", dist.Uniform().expand(jnp.shape(desired)))) / b
    )
    between = jnp.maximum(highest - (highest - desired) * left, desired)
    return jnp.where(inside, between, jnp.where(gamma > 0, highest, desired))
