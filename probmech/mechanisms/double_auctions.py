"""Call markets, in which buyers and sellers each trade at most one unit."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax.typing import ArrayLike

from probmech.core import validation
from probmech.game.game import Function, Game
from probmech.game.keywords import keywords
from probmech.game.roles import Role, require_known
from probmech.game.spaces import Finite, Interval, Space
from probmech.mechanisms.bidding import ValueWorld, value_range
from probmech.mechanisms.ties import among
from probmech.protocol import ModelError

ByRole = dict[str, jax.Array]


class Trade(NamedTuple):
    """The outcome of a double auction. Both fields are dicts with a "buyer" and a "seller".

    Examples
    --------
    >>> import numpyro, probmech as pb
    >>> market = numpyro.handlers.seed(pb.mechanisms.double_auction, 0)
    >>> trade = market({"buyer": [3], "seller": [1]})
    >>> trade.paid["buyer"].tolist(), trade.paid["seller"].tolist()
    ([2.0], [-2.0])
    """

    traded: ByRole  # 1.0 or 0.0 for each
    paid: ByRole  # a seller's payment is negative


class _Book(NamedTuple):
    """The offers, and those on either side of the point at which supply meets demand."""

    bids: jax.Array
    asks: jax.Array
    units: jax.Array  # how many bids are at least the matching ask
    last_bid: jax.Array  # the lowest of those
    next_bid: jax.Array  # -inf if there is none
    last_ask: jax.Array
    next_ask: jax.Array

    @classmethod
    def of(cls, offers: Mapping[str, ArrayLike]) -> _Book:
        sides = (
            [jnp.asarray(offers[k], float) for k in ("buyer", "seller") if k in offers]
            if isinstance(offers, Mapping)
            else []
        )
        if len(sides) != 2 or any(side.ndim != 1 or not side.size for side in sides):
            raise ModelError(
                'A double auction takes {"buyer": bids, "seller": asks}, with one number from each.'
            )
        bids, asks = sides
        falling, rising, pairs = -jnp.sort(-bids), jnp.sort(asks), min(len(bids), len(asks))
        units = (falling[:pairs] >= rising[:pairs]).sum()

        def around(offers: jax.Array, worst: float) -> tuple[jax.Array, jax.Array]:
            padded = jnp.append(offers, worst)
            return padded[jnp.maximum(units - 1, 0)], padded[units]

        return cls(bids, asks, units, *around(falling, -jnp.inf), *around(rising, jnp.inf))

    def cleared(self, units: jax.Array, to_buyers: jax.Array, to_sellers: jax.Array) -> Trade:
        bought = _best(self.bids, units, "buyers' lottery")
        sold = _best(-self.asks, units, "sellers' lottery")
        paid = {"buyer": jnp.where(bought, to_buyers, 0), "seller": jnp.where(sold, -to_sellers, 0)}
        spoilt = jnp.isnan(self.bids).any() | jnp.isnan(self.asks).any()
        paid = {side: jnp.where(spoilt, jnp.nan, own) for side, own in paid.items()}
        return Trade({"buyer": 1.0 * bought, "seller": 1.0 * sold}, paid)


def _best(scores: jax.Array, count: jax.Array, name: str) -> jax.Array:
    """A mask of the `count` highest. The tied take turns from a random one, which is fair."""
    cutoff = jnp.sort(scores)[len(scores) - jnp.maximum(count, 1)]
    above, tied = scores > cutoff, scores == cutoff
    turn = jnp.cumsum(tied)
    turn = (turn - turn[among(tied, name)]) % tied.sum()
    return above | (tied & (turn < count - above.sum()))


def double_auction(offers: Mapping[str, ArrayLike], *, k: ArrayLike = 0.5) -> Trade:
    """The k-double auction: as many trade as can, at one price that clears the market.

    The price lies a share `k` of the way from the lowest such price to the highest. A bid equal to
    an ask trades, and a lottery gives tied offers equal chances.

    Examples
    --------
    >>> import numpyro, probmech as pb
    >>> market = numpyro.handlers.seed(pb.mechanisms.double_auction, 0)
    >>> market({"buyer": [9, 6, 2], "seller": [1, 4, 8]}).paid["buyer"].tolist()
    [5.0, 5.0, 0.0]
    """
    book = _Book.of(offers)
    lowest = jnp.maximum(book.last_ask, book.next_bid)
    price = lowest + k * (jnp.minimum(book.last_bid, book.next_ask) - lowest)
    return book.cleared(book.units, price, price)


def trade_reduction(offers: Mapping[str, ArrayLike]) -> Trade:
    """McAfee's double auction, in which true offers are dominant.

    The price is midway between the best bid and ask that do not trade, if all who trade accept it.
    Otherwise the least valuable trade is given up, and its bid and ask are the two sides' prices.

    Examples
    --------
    >>> import numpyro, probmech as pb
    >>> market = numpyro.handlers.seed(pb.mechanisms.trade_reduction, 0)
    >>> market({"buyer": [9, 6, 5], "seller": [1, 4, 9]}).paid["buyer"].tolist()
    [6.0, 0.0, 0.0]
    """
    book = _Book.of(offers)
    both = book.units < min(len(book.bids), len(book.asks))
    middle = jnp.where(both, book.next_bid, 0) / 2 + jnp.where(both, book.next_ask, 0) / 2
    # Midway between 0.2 and 0.4 is 0.3, however it rounds.
    slack = 4 * jnp.finfo(middle.dtype).eps * jnp.maximum(abs(book.last_ask), abs(book.last_bid))
    accepted = both & (book.last_ask - slack <= middle) & (middle <= book.last_bid + slack)
    middle = jnp.clip(middle, book.last_ask, book.last_bid)
    units = jnp.where(accepted, book.units, jnp.maximum(book.units - 1, 0))
    prices = (jnp.where(accepted, middle, last) for last in (book.last_bid, book.last_ask))
    return book.cleared(units, *prices)


def _surplus(values: ByRole, trade: Trade) -> ByRole:
    return {
        side: sign * values[side] * trade.traded[side] - trade.paid[side]
        for side, sign in (("buyer", 1), ("seller", -1))
    }


def gains_from_trade(values: Mapping[str, ArrayLike], trade: Trade) -> jax.Array:
    """The values of the buyers who trade, less the costs of the sellers who do.

    Examples
    --------
    >>> import numpyro, probmech as pb
    >>> values = {"buyer": [9, 6, 2], "seller": [1, 4, 8]}
    >>> trade = numpyro.handlers.seed(pb.mechanisms.double_auction, 0)(values)
    >>> float(pb.mechanisms.gains_from_trade(values, trade))
    10.0
    """
    bought, sold = ((jnp.asarray(values[k]) * trade.traded[k]).sum() for k in ("buyer", "seller"))
    return bought - sold


def double_auction_game(
    buyers: ValueWorld,
    sellers: ValueWorld,
    mechanism: Function = double_auction,
    *,
    k: float | None = None,
    offers: Space | None = None,
    strategies: Mapping[str, Callable[..., ArrayLike]] | None = None,
) -> Game:
    """A call market with the roles "buyer" and "seller", who should offer their true values.

    That is dominant under `trade_reduction`. Under `double_auction` it is only nearly best, in a
    large market, so incentives need an `epsilon` or other `strategies`.

    Parameters
    ----------
    buyers, sellers
        Each a `pb.worlds.PrivateValues`. A seller's value is her cost.
    mechanism
        `double_auction`, `trade_reduction`, or your own that returns a `Trade`.
    k
        For `double_auction`, 0.5 by default. It becomes the parameter `k`.
    offers
        The action space of both sides. By default it covers the values of both.
    strategies
        Other desired strategies, by role.

    Examples
    --------
    >>> import probmech as pb
    >>> buyers, sellers = pb.worlds.PrivateValues(5), pb.worlds.PrivateValues(3)
    >>> pb.mechanisms.double_auction_game(buyers, sellers).roles["seller"].n
    3
    """
    worlds = {"buyer": buyers, "seller": sellers}
    ends = [end for world in worlds.values() for end in value_range(world)]
    if any(world.params or world.types.shape for world in worlds.values()):
        raise ModelError("Each side needs a world of single values that has no parameters.")
    if offers is None and all(isinstance(world.types, Finite) for world in worlds.values()):
        offers = Finite(np.union1d(buyers.types.values, sellers.types.values))
    offers = offers or Interval(min(ends), max(ends))
    strategies = strategies or {}
    roles = {
        side: Role(world.n, types=world.types, actions=offers, strategy=strategies.get(side))
        for side, world in worlds.items()
    }
    require_known(strategies, roles, "strategies=")
    params = {}
    if k is not None or "k" in keywords(mechanism):
        params["k"] = validation.number("k", 0.5 if k is None else k, 0, 1, error=ModelError)

    def values() -> ByRole:
        return {side: numpyro.handlers.scope(world, side)() for side, world in worlds.items()}

    reach = float(np.ptp([*ends, offers.values.min(), offers.values.max()])) or 1.0
    return Game(
        world=values,
        mechanism=mechanism,
        utility=_surplus,
        utility_bounds=(-reach, reach),
        roles=roles,
        params=params,
        symmetric=mechanism in (double_auction, trade_reduction),
    )
