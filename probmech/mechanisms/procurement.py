"""Hiring workers on a budget: what its mechanisms share, and Singer's (2010) auction, BFM."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol, runtime_checkable

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike, DTypeLike

from probmech.core.validation import number
from probmech.game.game import Game
from probmech.game.spaces import Finite, Interval
from probmech.mechanisms.inputs import amount, one_each
from probmech.mechanisms.peer_prediction.signals import SignalWorld
from probmech.protocol import ModelError


class Hiring(NamedTuple):
    """The outcome of a procurement."""

    hired: jax.Array  # for each worker
    payments: jax.Array
    recruited: jax.Array  # how many are hired, which is quicker to find than who they are


@runtime_checkable
class WageWorld(Protocol):
    """A world of wages that are at least 0, such as `pb.worlds.BetaWages`."""

    @property
    def n(self) -> int: ...

    @property
    def params(self) -> Mapping[str, ArrayLike]: ...

    @property
    def types(self) -> Finite | Interval: ...

    def __call__(self, *args: Any, **params: Any) -> jax.Array: ...


def recruited(wages: ArrayLike, outcome: Hiring) -> jax.Array:
    """The objective of a procurement: how many workers are hired, from 0 to n.

    Examples
    --------
    >>> import probmech as pb
    >>> wages = [0.1, 0.2, 0.9]
    >>> int(pb.mechanisms.recruited(wages, pb.mechanisms.bfm(wages, budget=1)))
    2
    """
    return outcome.recruited


def profit(wages: jax.Array, outcome: Hiring) -> jax.Array:
    """A worker's utility: the payment less the wage if hired, and otherwise 0."""
    return outcome.payments - wages * outcome.hired


def _bids(world: WageWorld) -> Interval:
    """What a worker may ask for: any wage, even where only a few occur."""
    suits = isinstance(world, WageWorld) and not isinstance(world, SignalWorld)
    wages = world.types if suits else None
    if isinstance(wages, Interval):
        return wages
    if not isinstance(wages, Finite) or wages.shape or wages.values.min() < 0:
        raise ModelError(
            f"Expected a world of wages, such as pb.worlds.BetaWages(300), got {world!r}."
        )
    return Interval(0, float(wages.values.max()))


def hiring_game(
    world: WageWorld,
    mechanism: Callable[..., Hiring],
    budget: float,
    most_paid: float | Callable[..., float],
) -> Game:
    """A game whose workers name their wages. `most_paid` bounds one payment."""
    bids = _bids(world)
    number("budget", budget, 0, above=True)
    return Game(
        world=world,
        mechanism=mechanism,
        utility=profit,
        utility_bounds=(-bids.high, most_paid),
        types=world.types,
        actions=bids,
        params={**world.params, "budget": float(budget)},  # type: ignore[arg-type]
    )


def _largest(
    holds: Callable[[jax.Array], jax.Array], bits: int, dtype: DTypeLike = int
) -> jax.Array:
    """The largest number of `bits` bits at which `holds`, given that it holds up to a point.

    Bisections that count bids replace a sort, which is many times slower on a CPU.
    """

    def set_bit(found: jax.Array, bit: jax.Array) -> tuple[jax.Array, None]:
        return jnp.where(holds(found | bit), found | bit, found), None

    powers = jnp.asarray(2 ** np.arange(bits)[::-1], dtype)
    return jax.lax.scan(set_bit, jnp.zeros((), dtype), powers)[0]


def _lowest(bids: jax.Array, k: jax.Array) -> jax.Array:
    """Which `k` bids are the lowest, ties going to the earlier workers."""
    width = jnp.finfo(bids.dtype).bits
    # Read as integers, the bits of floats that are not negative keep their order.
    keys = jax.lax.bitcast_convert_type(jnp.where(bids > 0, bids, 0), np.dtype(f"int{width}"))
    cutoff = _largest(lambda key: (keys < key).sum() < k, width - 1, keys.dtype)

    def taken(tied_before: jax.Array) -> jax.Array:
        return (keys < cutoff) | ((keys == cutoff) & (np.arange(len(bids)) < tied_before))

    return taken(_largest(lambda end: taken(end).sum() <= k, len(bids).bit_length()))


def bfm(bids: ArrayLike, *, budget: ArrayLike) -> Hiring:
    """The budget-feasible auction: hire the most low bidders that an equal share of it satisfies.

    Each is paid the threshold, the highest bid with which it would have won: an equal share of the
    budget, or the lowest losing bid if that is less. Ties go to the earlier worker.

    Examples
    --------
    >>> import probmech as pb
    >>> outcome = pb.mechanisms.bfm([0.125, 0.25, 0.375], budget=1)
    >>> outcome.hired.tolist(), outcome.payments.tolist()
    ([True, True, False], [0.375, 0.375, 0.0])
    """
    bids, budget = jnp.asarray(one_each("bids", bids), dtype=float), amount("budget", budget)
    winners = _largest(lambda k: (bids <= budget / k).sum() >= k, len(bids).bit_length())
    hired = _lowest(bids, winners)
    price = jnp.minimum(budget / jnp.maximum(winners, 1), jnp.where(hired, jnp.inf, bids).min())
    return Hiring(hired, jnp.where(hired, price, 0), winners)


def bfm_game(world: WageWorld, budget: float) -> Game:
    """BFM in a world of wages. `budget` joins the world's parameters.

    Examples
    --------
    >>> import probmech as pb
    >>> pb.mechanisms.bfm_game(pb.worlds.BetaWages(300, shape=0.5), budget=75).params
    {'shape': 0.5, 'budget': 75.0}
    """

    # If everyone is hired, each is paid an equal share; otherwise no more than a loser's bid.
    def most_paid(*, budget: float) -> float:
        return max(budget / world.n, _bids(world).high)

    return hiring_game(world, bfm, budget, most_paid)
