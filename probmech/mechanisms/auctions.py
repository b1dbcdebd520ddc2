"""Sealed-bid auctions. Every tie goes to a lottery, so outcomes are right for any utility."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from probmech.core.validation import count
from probmech.mechanisms.ties import among, highest, lottery
from probmech.protocol import ModelError


class Sale(NamedTuple):
    """The outcome of an auction.

    Examples
    --------
    >>> import numpyro, probmech as pb
    >>> sale = numpyro.handlers.seed(pb.mechanisms.second_price, 0)([1.0, 4.0, 3.0])
    >>> sale.won.tolist(), sale.paid.tolist()
    ([0.0, 1.0, 0.0], [0.0, 3.0, 0.0])
    """

    won: jax.Array  # each bidder's number of units, or of clicks
    paid: jax.Array  # each bidder's payment
    supply: jax.Array  # the size of each lot on offer, largest first


def quasilinear(values: ArrayLike, sale: Sale) -> jax.Array:
    """Each bidder's value for what she won, less what she paid.

    A row of values gives a bidder's value for her first unit, her second, and so on.

    Examples
    --------
    >>> import numpyro, probmech as pb
    >>> sale = numpyro.handlers.seed(pb.mechanisms.first_price, 0)([1.0, 3.0])
    >>> pb.mechanisms.quasilinear([2.0, 5.0], sale).tolist()
    [0.0, 2.0]
    """
    values = jnp.asarray(values)
    if values.ndim == 1:
        return values * sale.won - sale.paid
    return (values * (jnp.arange(values.shape[1]) < sale.won[:, None])).sum(1) - sale.paid


def _one_bid_each(bids: ArrayLike) -> jax.Array:
    bids = jnp.asarray(bids, float)
    if bids.ndim != 1:
        raise ModelError(
            f"This auction takes one number from each bidder, got bids of shape {bids.shape}. "
            "For several units, use pb.mechanisms.vcg."
        )
    return bids


def _winner(bids: jax.Array, reserve: ArrayLike) -> jax.Array:
    return (jnp.arange(len(bids)) == among(bids == bids.max())) & (bids >= reserve)


def _leaders(bids: jax.Array, tickets: jax.Array, k: int) -> tuple[jax.Array, jax.Array]:
    """Each bid's place, or k if it is not among the k best; and those bids, padded with -inf."""

    def take_best(place: jax.Array, turn: jax.Array) -> tuple[jax.Array, jax.Array]:
        waiting = jnp.where(place == k, bids, -jnp.inf)
        taken = highest(waiting, tickets) & (place == k)
        return jnp.where(taken, turn, place), waiting.max()

    return jax.lax.scan(take_best, jnp.full(len(bids), k, int), jnp.arange(k), unroll=4)


def first_price(bids: ArrayLike, *, reserve: ArrayLike = 0.0) -> Sale:
    """The highest bid wins if it meets the reserve, and is paid.

    Examples
    --------
    >>> import numpyro, probmech as pb
    >>> numpyro.handlers.seed(pb.mechanisms.first_price, 0)([1, 4, 3]).paid.tolist()
    [0.0, 4.0, 0.0]
    """
    bids = _one_bid_each(bids)
    won = 1.0 * _winner(bids, reserve)
    return Sale(won, won * bids, jnp.ones(1))


def second_price(bids: ArrayLike, *, reserve: ArrayLike = 0.0) -> Sale:
    """The highest bid wins if it meets the reserve, and pays the next bid or the reserve.

    Examples
    --------
    >>> import numpyro, probmech as pb
    >>> numpyro.handlers.seed(pb.mechanisms.second_price, 0)([1, 4, 3], reserve=3.5).paid.tolist()
    [0.0, 3.5, 0.0]
    """
    bids = _one_bid_each(bids)
    won = _winner(bids, reserve)
    price = jnp.maximum(jnp.where(won, reserve, bids).max(), reserve)
    return Sale(1.0 * won, won * price, jnp.ones(1))


def all_pay(bids: ArrayLike) -> Sale:
    """The highest bid wins, and every bid is paid.

    Examples
    --------
    >>> import numpyro, probmech as pb
    >>> numpyro.handlers.seed(pb.mechanisms.all_pay, 0)([1, 4, 3]).paid.tolist()
    [1.0, 4.0, 3.0]
    """
    bids = _one_bid_each(bids)
    return Sale(1.0 * _winner(bids, -jnp.inf), bids, jnp.ones(1))


def vcg(units: int) -> Callable[..., Sale]:
    """Make the Vickrey-Clarke-Groves auction of identical units, `mechanism(bids, *, reserve=0)`.

    A bidder makes one bid, or a row of bids for her first unit, her second, and so on. The highest
    bids win. Whoever wins q units pays the q highest losing bids of the others, or the reserve in
    place of any that is below it.

    Examples
    --------
    >>> import numpyro, probmech as pb
    >>> sale = numpyro.handlers.seed(pb.mechanisms.vcg(3), 0)([[9, 7], [8, 2], [5, 1]])
    >>> sale.won.tolist(), sale.paid.tolist()
    ([2.0, 1.0, 0.0], [7.0, 5.0, 0.0])
    """
    units = count("units", units)

    def vcg(bids: ArrayLike, *, reserve: ArrayLike = 0.0) -> Sale:
        bids = jnp.asarray(bids, float)
        rows = bids.reshape(len(bids), -1)
        n, demand = rows.shape
        place, best = _leaders(rows.ravel(), lottery(n * demand), units + demand)
        place = place.reshape(n, demand)
        won = ((place < units) & (rows >= reserve)).sum(1)
        # A bidder's own losing bids and the bids that she displaces number `demand` at most.
        rivals = (place[:, :, None] != units + jnp.arange(demand)).all(1)
        displaced = rivals & (rivals @ jnp.triu(jnp.ones((demand, demand), int)) <= won[:, None])
        paid = (displaced * jnp.maximum(best[units:], reserve)).sum(1)
        return Sale(1.0 * won, paid, jnp.ones(units))

    return vcg


def gsp(bids: ArrayLike, *, clicks: ArrayLike, reserve: ArrayLike = 0.0) -> Sale:
    """The generalised second-price auction: the k-th bid wins slot k, and pays the next per click.

    `clicks` gives each slot's number of clicks, best slot first.

    Examples
    --------
    >>> import numpyro, probmech as pb
    >>> sale = numpyro.handlers.seed(pb.mechanisms.gsp, 0)([1, 4, 3], clicks=[10, 5])
    >>> sale.won.tolist(), sale.paid.tolist()
    ([0.0, 10.0, 5.0], [0.0, 30.0, 5.0])
    """
    bids, clicks = _one_bid_each(bids), jnp.atleast_1d(jnp.asarray(clicks, float))
    place, best = _leaders(bids, lottery(len(bids)), len(clicks) + 1)
    slots = (place[:, None] == jnp.arange(len(clicks))) & (bids >= reserve)[:, None]
    prices = clicks * jnp.maximum(best[1:], reserve)
    return Sale((slots * clicks).sum(1), (slots * prices).sum(1), clicks)
