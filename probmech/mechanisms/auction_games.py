"""Each auction as a ready game, with its spaces, its bounds and its equilibrium."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Self

import numpy as np
from jax.typing import ArrayLike

from probmech.game.game import Function, Game, truthful
from probmech.game.keywords import keywords
from probmech.game.spaces import Interval, Space
from probmech.mechanisms import auctions, bidding
from probmech.mechanisms.bidding import SampleWorld, ValueWorld, has_values, value_range
from probmech.protocol import ModelError

Equilibrium = Callable[[ValueWorld], Function]


class _Auction(Game):
    """A game whose equilibrium, spaces and bounds follow its world when that is replaced."""

    derive: _Derivation

    def derived_by(self, derive: _Derivation) -> Self:
        return self._with(derive=derive)

    def replace(self, **changes: Any) -> Self:
        world = changes.get("world", self.world)
        if world is self.world:
            return super().replace(**changes).derived_by(self.derive)
        # A field that the user has set, now or before, stays the user's.
        following = {name for name, made in self.derive.made.items() if getattr(self, name) is made}
        following -= changes.keys()
        equilibrium = self.derive.equilibrium if "strategy" in following else None
        if not has_values(world):
            if equilibrium is not None:
                raise ModelError(
                    "This auction's desired bids are the equilibrium of its present world, and "
                    f"that of {world!r} cannot be computed. Pass strategy= as well, or use a "
                    "pb.worlds.PrivateValues or pb.worlds.Empirical."
                )
            return super().replace(**changes).derived_by(self.derive)
        derive = _Derivation(world, equilibrium, self.derive.spaces)
        followed = {name: derive.made[name] for name in following}
        if changes.keys() == {"world"}:  # its bidders are alike too
            followed |= {"focal": self.focal, "symmetric": self.symmetric}
        return super().replace(**followed, **changes).derived_by(derive)


class _Derivation:
    """The fields that were `made` from one world, and the means to make them from another."""

    def __init__(
        self,
        world: ValueWorld,
        equilibrium: Equilibrium | None,
        spaces: Callable[[ValueWorld], dict[str, Any]],
    ) -> None:
        self.equilibrium, self.spaces, self.made = equilibrium, spaces, spaces(world)
        if equilibrium is not None:
            self.made["strategy"] = equilibrium(world)


def _spaces(
    world: ValueWorld, bids: Space | None, most_won: Callable[[ValueWorld], float], shaded: bool
) -> dict[str, Any]:
    """`shaded` says that the desired bids are computed, and so lie between the values."""
    low, high = value_range(world)
    continuous = isinstance(world.types, Interval) or (shaded and isinstance(world, SampleWorld))
    if low < 0 or (bids is not None and bids.values.min() < 0):
        raise ModelError("An auction's values, bids and reserve must not be negative.")
    bids = bids or (Interval(0.0, high) if continuous else world.types)
    won = most_won(world)
    return {
        "types": world.types,
        "actions": bids,
        "utility_bounds": (-won * float(bids.values.max()), won * high),
    }


def _game(
    world: ValueWorld,
    mechanism: Function,
    bids: Space | None,
    params: Mapping[str, float],
    *,
    strategy: Function | None = truthful,
    equilibrium: Equilibrium | None = None,
    most_won: Callable[[ValueWorld], float] = lambda world: 1.0,
) -> Game:
    """The desired bid is `strategy`, or if that is None, the `equilibrium` of the world."""
    if params.get("reserve", 0) < 0:
        raise ModelError("An auction's values, bids and reserve must not be negative.")
    spaces = partial(_spaces, bids=bids, most_won=most_won, shaded=strategy is None)
    derive = _Derivation(world, equilibrium if strategy is None else None, spaces)
    alike = strategy is None or "index" not in keywords(strategy)
    return _Auction(
        world=world,
        mechanism=mechanism,
        utility=auctions.quasilinear,
        params={**world.params, **params},
        focal=[0] if alike else None,
        symmetric=alike,
        **{"strategy": strategy, **derive.made},
    ).derived_by(derive)


def first_price_game(
    world: ValueWorld,
    *,
    reserve: float = 0.0,
    bids: Space | None = None,
    strategy: Function | None = None,
) -> Game:
    """The first-price auction, with its symmetric equilibrium as the desired strategy.

    Parameters
    ----------
    world
        A `pb.worlds.PrivateValues` or `pb.worlds.Empirical`. The desired bids, the spaces and the
        bounds follow it, also through `game.replace(world=...)`.
    reserve
        The lowest winning bid. It becomes the parameter `reserve`, which the strategy follows.
    bids
        The action space. By default it runs from 0 to the highest value, or is the finite values.
    strategy
        Another desired strategy. `PrivateValues` on a `Finite` needs one.

    Examples
    --------
    >>> import probmech as pb
    >>> game = pb.mechanisms.first_price_game(pb.worlds.PrivateValues(3))
    >>> round(float(game.strategy(0.9)), 6)
    0.6
    """
    rule, params = auctions.first_price, {"reserve": reserve}
    return _game(world, rule, bids, params, strategy=strategy, equilibrium=bidding.first_price_bid)


def second_price_game(
    world: ValueWorld, *, reserve: float = 0.0, bids: Space | None = None
) -> Game:
    """The second-price auction with truthful bids. The arguments are `first_price_game`'s.

    Examples
    --------
    >>> import probmech as pb
    >>> pb.mechanisms.second_price_game(pb.worlds.PrivateValues(3), reserve=0.5).params
    {'reserve': 0.5}
    """
    return _game(world, auctions.second_price, bids, {"reserve": reserve})


def all_pay_game(
    world: ValueWorld, *, bids: Space | None = None, strategy: Function | None = None
) -> Game:
    """The all-pay auction with its symmetric equilibrium. The arguments are `first_price_game`'s.

    Examples
    --------
    >>> import probmech as pb
    >>> float(pb.mechanisms.all_pay_game(pb.worlds.PrivateValues(2)).strategy(0.5))
    0.125
    """
    rule = auctions.all_pay
    return _game(world, rule, bids, {}, strategy=strategy, equilibrium=bidding.all_pay_bid)


def vcg_game(
    world: ValueWorld, units: int, *, reserve: float = 0.0, bids: Space | None = None
) -> Game:
    """The VCG auction of `units` identical units, with truthful bids.

    A bidder wants one unit, unless the world's values are rows: her values for a first unit, a
    second, and so on, which must not rise. The other arguments are `first_price_game`'s.

    Examples
    --------
    >>> import probmech as pb
    >>> world = pb.worlds.PrivateValues(2, pb.Finite([[3, 1], [2, 2], [1, 0]]))
    >>> pb.mechanisms.vcg_game(world, units=2).utility_bounds
    (-6.0, 6.0)
    """

    def most_won(world: ValueWorld) -> int:
        rows = world.types.values.reshape(world.types.size, -1)
        if (np.diff(rows * 1.0) > 0).any():
            raise ModelError(f"Values for further units must not rise, got {world.types!r}.")
        return min(units, rows.shape[1])

    return _game(world, auctions.vcg(units), bids, {"reserve": reserve}, most_won=most_won)


def gsp_game(
    world: ValueWorld,
    clicks: ArrayLike,
    *,
    bids: Space | None = None,
    strategy: Function | None = None,
) -> Game:
    """The generalised second-price auction, with its efficient equilibrium if there is one.

    `clicks` gives each slot's number of clicks, best slot first; values and bids are per click.
    The other arguments are `first_price_game`'s.

    Examples
    --------
    >>> import probmech as pb
    >>> game = pb.mechanisms.gsp_game(pb.worlds.PrivateValues(2), clicks=[1, 0.25])
    >>> round(float(game.strategy(0.8)), 6)
    0.6
    """
    rates = np.array(clicks, float, ndmin=1)
    if rates.ndim > 1 or not rates.size or not (rates > 0).all() or (np.diff(rates) > 0).any():
        raise ModelError(f"clicks must be positive numbers, best slot first, got {clicks!r}.")

    def gsp(bids: ArrayLike, *, reserve: ArrayLike = 0.0) -> auctions.Sale:
        return auctions.gsp(bids, clicks=rates, reserve=reserve)

    return _game(
        world,
        gsp,
        bids,
        {},
        strategy=strategy,
        equilibrium=partial(bidding.gsp_bid, clicks=rates),
        most_won=lambda world: float(rates[0]),
    )
