"""Symmetric equilibrium bids for independent private values."""

from collections.abc import Callable
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from probmech.game.spaces import Interval, Space
from probmech.protocol import Floats, ModelError

Strategy = Callable[..., jax.Array]
CELLS = 2048  # of the tables that stand in for closed forms


class ValueWorld(Protocol):
    """What the ready games need of a world. `pb.worlds.PrivateValues` is one."""

    n: int
    types: Space
    params: dict[str, Any]
    distribution: Any  # None if values are uniform

    def __call__(self) -> jax.Array: ...

    def cdf(self, value: ArrayLike) -> Floats: ...


def value_range(world: ValueWorld) -> tuple[float, float]:
    """The lowest and the highest value in a world, which is checked to be one of values."""
    if not all(hasattr(world, name) for name in ("n", "types", "cdf")):
        raise ModelError(
            f"This game needs a world of values, such as pb.worlds.PrivateValues(3), got {world!r}."
            " For a world of your own, pass the mechanism to pb.Game."
        )
    return float(world.types.values.min()), float(world.types.values.max())


def _knots(world: ValueWorld, cells: int) -> Floats:
    if not isinstance(world.types, Interval):
        raise ModelError(
            "With finitely many values this auction has no equilibrium in pure strategies to use "
            "as the desired one. Pass strategy=, or use continuous values."
        )
    return np.linspace(*value_range(world), cells + 1)


def _curve(knots: Floats, heights: Floats) -> Strategy:
    """Interpolation between even knots. `jnp.interp` would search for the cell, which is slow."""
    cells = len(knots) - 1

    def curve(value: ArrayLike) -> jax.Array:
        position = jnp.clip((value - knots[0]) / (knots[-1] - knots[0]), 0, 1) * cells
        cell = jnp.minimum(position.astype(int), cells - 1) if cells > 1 else 0
        left, rise = jnp.asarray(heights)[cell], jnp.asarray(np.diff(heights))[cell]
        return left + rise * (position - cell)

    return curve


def _shading(world: ValueWorld) -> tuple[Strategy, Strategy]:
    """The distribution function F, and a winner's mean lead over the best of the other values."""
    knots = _knots(world, 1 if world.distribution is None else CELLS)  # uniform: both are linear
    nodes, weights = np.polynomial.legendre.leggauss(128)
    spans = knots[1:] - knots[0]
    # One call, since each shape of argument costs a compilation.
    shares = world.cdf(np.c_[knots[0] + np.outer(spans, nodes + 1) / 2, knots[1:]])
    below, reached = shares[:, :-1], shares[:, -1]
    lead = spans / 2 * ((below / np.maximum(reached, 1e-300)[:, None]) ** (world.n - 1) @ weights)
    return _curve(knots, np.r_[0, reached]), _curve(knots, np.r_[0, lead])


def first_price_bid(world: ValueWorld) -> Strategy:
    """Bid the mean of the best rival's value or the reserve, given that one's own is higher."""
    (cdf, lead), lowest = _shading(world), value_range(world)[0]

    def equilibrium_bid(value: jax.Array, *, reserve: ArrayLike = 0.0) -> jax.Array:
        if world.n == 1:
            return jnp.minimum(value, reserve)
        unopposed = jnp.minimum(cdf(reserve) / jnp.maximum(cdf(value), 1e-30), 1) ** (world.n - 1)
        shaded = value - lead(value) + lead(reserve) * unopposed
        floor = jnp.maximum(reserve, lowest)  # rounding must not put a bid under the reserve
        return jnp.where(value > floor, jnp.maximum(shaded, floor), value)

    return equilibrium_bid


def all_pay_bid(world: ValueWorld) -> Strategy:
    """Bid what one would expect to pay in a first-price auction."""
    cdf, first_price = _shading(world)[0], first_price_bid(world)

    def equilibrium_bid(value: jax.Array) -> jax.Array:
        return first_price(value) * cdf(value) ** (world.n - 1)

    return equilibrium_bid


def gsp_bid(world: ValueWorld, clicks: Floats) -> Strategy:
    """The efficient equilibrium of the generalised second-price auction, if there is one.

    Every type must expect to pay what she would under VCG. That is a Volterra equation in the bid
    function, solved here by the midpoint rule. It gives an equilibrium if bids rise with values.
    """
    from scipy.interpolate import make_interp_spline
    from scipy.linalg import solve_triangular
    from scipy.special import comb

    knots, n, slots = _knots(world, CELLS // 2), world.n, min(len(clicks), world.n)
    middles, quantile = (knots[1:] + knots[:-1]) / 2, np.r_[0, world.cdf(knots[1:])]
    # Row j is the equation of knot j, divided by quantile ** (n - slots) lest it underflow.
    own = np.maximum(quantile[1:, None], 1e-300)
    ratio = np.minimum(quantile / own, 1)
    prices, expected_clicks = np.zeros((len(middles), len(middles))), np.zeros_like(ratio)
    for above in range(slots):
        weight = clicks[above] * comb(n - 1, above) * own ** (slots - 1 - above)
        the_rest_below = ratio ** (n - 1 - above)
        prices += weight * (1 - own) ** above * np.diff(the_rest_below)
        expected_clicks += weight * (1 - quantile) ** above * the_rest_below
    solvable = (prices.diagonal() > 0).all()
    owed = np.tril(np.diff(expected_clicks)) @ middles
    bids = solve_triangular(prices, owed, lower=True) if solvable else np.zeros(2)
    if not (np.diff(bids) > 0).all():
        raise ModelError(
            f"No efficient equilibrium was found for clicks {clicks.tolist()} and {n} bidders; "
            "there is none when the slots are too alike. Pass the desired bid as strategy=."
        )
    curve = _curve(knots, np.maximum(make_interp_spline(middles, bids, k=1)(knots), 0))

    def equilibrium_bid(value: jax.Array) -> jax.Array:
        return curve(value)

    return equilibrium_bid
