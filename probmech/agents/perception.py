"""An agent that does not know its own type."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

from probmech.agents.common import declared
from probmech.game.game import Game
from probmech.game.spaces import Finite, Interval, Rankings

Level = jax.Array | float
MAX_TABULATED = 4  # longer rankings are drawn place by place, and cannot be enumerated


def misperception(own_type: Any, gamma: Level, *, game: Game) -> Any:
    """Play the desired strategy for a type that is mistaken for one's own.

    The perceived type is right at gamma = 0, and uniformly random at gamma = 1. On an `Interval`
    the error is uniform within gamma times the width, and reflected at the ends. Elsewhere a type
    at distance d has odds gamma ** d, where d counts steps between numbers, unequal entries
    between rows, and reversed pairs between rankings (the Mallows model).

    Examples
    --------
    >>> import numpyro, probmech as pb
    >>> game = pb.mechanisms.second_price_game(pb.worlds.PrivateValues(3))
    >>> bid = numpyro.handlers.seed(pb.agents.misperception, 0)(0.5, 0.1, game=game)
    >>> bool(0.4 <= bid <= 0.6)
    True
    """
    types, own_type = declared(game, "types", "misperception"), jnp.asarray(own_type)
    if isinstance(types, Interval):
        return game.strategy(_blurred(types, own_type, gamma))
    if isinstance(types, Rankings) and types.n > MAX_TABULATED:
        return game.strategy(_shuffled(own_type, gamma))
    odds = _powers(gamma, _distances(types, own_type))
    seen = numpyro.sample("perceived", dist.Categorical(odds / odds.sum()))
    return game.strategy(jnp.asarray(types.values)[seen])


def _blurred(types: Interval, own_type: jax.Array, gamma: Level) -> jax.Array:
    error = numpyro.sample("perceived", dist.Uniform(-1.0, 1.0).expand(types.shape))
    seen = own_type + gamma * (types.high - types.low) * error
    seen = jnp.maximum(seen, 2 * types.low - seen)
    return jnp.minimum(seen, 2 * types.high - seen).clip(types.low, types.high)


def _powers(gamma: Level, exponents: jax.Array) -> jax.Array:
    return jnp.where(exponents == 0, 1.0, gamma ** jnp.maximum(exponents * 1.0, 1))


def _distances(types: Finite, own_type: jax.Array) -> jax.Array:
    """The distance from `own_type` to each listed type."""
    own = types.index(own_type)
    if isinstance(types, Rankings):
        places = np.argsort(types.values)
        above = jnp.asarray(places[:, :, None] < places[:, None, :])
        return (above & ~above[own]).sum((1, 2))
    if types.shape:
        rows = jnp.asarray(types.values).reshape(types.size, -1)
        return (rows != rows[own]).sum(1)
    steps = jnp.asarray(np.argsort(np.argsort(types.values)))
    return abs(steps - steps[own])


def _shuffled(ranking: jax.Array, gamma: Level) -> jax.Array:
    """Mallows by insertion: each item in turn jumps over d of those before it, with odds γ ** d."""
    places = jnp.arange(len(ranking))
    allowed = jnp.minimum(places, places[:, None])
    reach = jnp.cumsum(_powers(gamma, places))[allowed]  # row i: the odds of jumping at most d
    luck = numpyro.sample("perceived", dist.Uniform().expand([len(ranking)]))
    jumps = jnp.minimum((reach < (luck * reach[:, -1])[:, None]).sum(1), places)

    def insert(seen_at: jax.Array, step: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, None]:
        item, place = step
        return jnp.where(places == item, place, seen_at + (seen_at >= place)), None

    seen_at, _ = jax.lax.scan(insert, places, (places, places - jumps))
    return ((seen_at == places[:, None]) * ranking).sum(1)
