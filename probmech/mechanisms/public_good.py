"""The pivotal (Clarke) mechanism for a public good."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax.typing import ArrayLike

from probmech.game.game import Game
from probmech.mechanisms.bidding import ValueWorld, value_range
from probmech.protocol import ModelError


class Decision(NamedTuple):
    """The outcome of deciding on a public good.

    Examples
    --------
    >>> import numpyro, probmech as pb
    >>> int(numpyro.handlers.seed(pb.mechanisms.pivotal, 0)([1, 2], cost=4).built)
    0
    """

    built: jax.Array  # 1 or 0
    paid: jax.Array  # each agent's tax, on top of her share of the cost
    share: jax.Array  # of the cost, which each agent pays if the good is built


def _sum_of_others(values: jax.Array) -> jax.Array:
    """Not the total less one's own, whose rounding would let a report move its own tax."""
    padded = jnp.pad(values, 1)
    return jax.lax.cumsum(padded[:-2]) + jax.lax.cumsum(padded[2:], reverse=True)


def pivotal(reports: ArrayLike, *, cost: ArrayLike) -> Decision:
    """Build if the reported values exceed the cost, which is shared equally; a coin breaks a tie.

    An agent whose report changes the decision pays a tax: what the others lose by the change.

    Examples
    --------
    >>> import numpyro, probmech as pb
    >>> numpyro.handlers.seed(pb.mechanisms.pivotal, 0)([5, 1, 1], cost=6).paid.tolist()
    [2.0, 0.0, 0.0]
    """
    reports = jnp.asarray(reports, float)
    if reports.ndim != 1:
        raise ModelError(f"pivotal takes one number from each agent, got shape {reports.shape}.")
    total, share = reports.sum(), jnp.asarray(cost) / len(reports)
    # Decimals such as 0.1 + 0.2 and 0.3 are a tie, however they round.
    tied = abs(total - cost) <= 4 * jnp.finfo(total.dtype).eps * abs(total)
    built = jnp.where(tied, numpyro.sample("coin", dist.Bernoulli(0.5)), total > cost)
    others_gain = _sum_of_others(reports - share)
    return Decision(built, jnp.maximum(jnp.where(built, -others_gain, others_gain), 0), share)


def _utility(values: jax.Array, decision: Decision) -> jax.Array:
    return decision.built * (values - decision.share) - decision.paid


def pivotal_game(world: ValueWorld, *, cost: float | None = None) -> Game:
    """The pivotal mechanism with truthful reports.

    Parameters
    ----------
    world
        A `pb.worlds.PrivateValues`.
    cost
        The cost of the good; a parameter. By default, each agent's share is the middle value.

    Examples
    --------
    >>> import probmech as pb
    >>> pb.mechanisms.pivotal_game(pb.worlds.PrivateValues(3)).params
    {'cost': 1.5}
    """
    low, high = value_range(world)

    def utility_bounds(*, cost: Any) -> tuple[Any, Any]:
        # A tax is at most the distance of a report from the share. The slack is for rounding.
        gain, loss = jnp.maximum(high - cost / world.n, 0), jnp.maximum(cost / world.n - low, 0)
        slack = 1e-3 * (gain + loss)
        return -loss - gain - slack, gain + slack

    return Game(
        world=world,
        mechanism=pivotal,
        utility=_utility,
        utility_bounds=utility_bounds,
        types=world.types,
        actions=world.types,
        params={**world.params, "cost": world.n * (low + high) / 2 if cost is None else cost},
        focal=[0],
        symmetric=True,
    )
