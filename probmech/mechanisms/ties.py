"""Fair lotteries, to break ties."""

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

from probmech.game.spaces import Rankings

MAX_ENUMERATED = 6  # 720 orders


def lottery(n: int, name: str = "lottery") -> jax.Array:
    """Draw `n` distinct tickets, which are whole numbers from 0 up, in a uniformly random order.

    The catalogue gives a tie to the highest ticket. Up to 6 tickets can be enumerated.

    Examples
    --------
    >>> import numpyro, probmech as pb
    >>> tickets = numpyro.handlers.seed(pb.mechanisms.lottery, 0)(100)
    >>> len(set(tickets.tolist()))
    100
    """
    if n <= MAX_ENUMERATED:
        return numpyro.sample(name, Rankings(n).uniform())
    # No shuffle, which would need a sort. The low digit only settles equal draws.
    return (luck(name, n) * min(2**23, 2**31 // n - 256)).astype(int) * n + jnp.arange(n)


def luck(name: str, n: int) -> jax.Array:
    """A uniform number for each of `n` entrants."""
    return numpyro.sample(name, dist.Uniform().expand([n]))


def highest(scores: jax.Array, tickets: jax.Array) -> jax.Array:
    """A mask of the one highest score, with ties broken by ticket."""
    return tickets == jnp.where(scores == scores.max(), tickets, -1).max()


def among(tied: jax.Array, name: str = "lottery") -> jax.Array:
    """The position of one of the `tied`, drawn evenly. It has n outcomes, and a lottery n!."""
    return numpyro.sample(name, dist.Categorical(tied / tied.sum(dtype=float)))
