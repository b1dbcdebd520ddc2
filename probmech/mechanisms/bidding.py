"""Symmetric equilibrium bids for independent private values.

A world that resamples values has ties. Bidders with one value then mix: each draws a rank among
her equals, and bids as she would at that rank if values were continuous.
"""

from collections.abc import Callable, Mapping
from typing import Protocol, runtime_checkable

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax.typing import ArrayLike

from probmech.game.spaces import Interval, Space
from probmech.protocol import Floats, ModelError

Strategy = Callable[..., jax.Array]
CELLS = 2048  # of the tables that stand in for closed forms
# Bids are pure if outbidding one's equals would gain at most this share of the range of values.
NEGLIGIBLE_GAIN = 1e-3
TINY = 1e-30


class ValueWorld(Protocol):
    """What the ready games need of a world. `pb.worlds.PrivateValues` is one."""

    @property
    def n(self) -> int: ...

    @property
    def types(self) -> Space: ...

    @property
    def params(self) -> Mapping[str, ArrayLike]: ...

    def __call__(self) -> jax.Array: ...

    def cdf(self, value: ArrayLike) -> Floats: ...


@runtime_checkable
class SampleWorld(ValueWorld, Protocol):
    """A world that resamples values, as `pb.worlds.Empirical` does."""

    atoms: np.ndarray  # ascending
    probabilities: Floats


def has_values(world: object) -> bool:
    ranked = isinstance(world, SampleWorld) and world.types.shape
    return all(hasattr(world, name) for name in ("n", "types", "cdf")) and not ranked


def value_range(world: ValueWorld) -> tuple[float, float]:
    """The lowest and the highest value in a world, which is checked to be one of values."""
    if not has_values(world):
        raise ModelError(
            f"This game needs a world of values, such as pb.worlds.PrivateValues(3), got {world!r}."
            " For a world of your own, pass the mechanism to pb.Game."
        )
    return float(world.types.values.min()), float(world.types.values.max())


def _knots(world: ValueWorld, cells: int) -> Floats:
    if not isinstance(world.types, Interval):
        raise ModelError(
            "With finitely many values this auction has no equilibrium in pure strategies to use "
            "as the desired one. Pass strategy=, or use continuous values or pb.worlds.Empirical."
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


class _Continuous:
    """The distribution function `cdf`, and a winner's mean `lead` over the best other value."""

    def __init__(self, world: ValueWorld) -> None:
        uniform = getattr(world, "distribution", "unknown") is None  # then both are linear
        knots = _knots(world, 1 if uniform else CELLS)
        nodes, weights = np.polynomial.legendre.leggauss(128)
        spans = knots[1:] - knots[0]
        # One call, since each shape of argument costs a compilation.
        shares = world.cdf(np.c_[knots[0] + np.outer(spans, nodes + 1) / 2, knots[1:]])
        below, reached = shares[:, :-1], shares[:, -1]
        beaten = (below / np.maximum(reached, 1e-300)[:, None]) ** (world.n - 1)
        self.cdf = _curve(knots, np.r_[0, reached])
        self.lead = _curve(knots, np.r_[0, spans / 2 * (beaten @ weights)])

    def beats_equals(self, value: ArrayLike) -> float:
        return 1.0


class _Sampled:
    """The same for a sample of values. `all_pay` says that a tie puts the whole value at stake."""

    def __init__(self, world: SampleWorld, all_pay: bool) -> None:
        self._n, self._atoms = world.n, world.atoms * 1.0
        self._reached = np.cumsum(world.probabilities)
        self._tied = world.probabilities / self._reached  # the share of equals, among those <= it
        self._leads = np.zeros(len(self._atoms))
        for k, step in enumerate(np.diff(self._atoms), 1):
            self._leads[k] = (self._leads[k - 1] + step) * (1 - self._tied[k]) ** (world.n - 1)
        self._fair = (1 - (1 - self._tied) ** world.n) / (world.n * self._tied)
        stakes = self._atoms if all_pay else self._leads / self._fair
        gains = stakes * self._reached ** (world.n - 1) * (1 - self._fair)
        self.mixed = bool(gains.max() > NEGLIGIBLE_GAIN * np.ptp(self._atoms))

    def _at(self, table: Floats, value: ArrayLike) -> jax.Array:
        """The entry of the last atom that `value` reaches, or 0 if it reaches none."""
        return jnp.asarray(np.r_[0, table])[jnp.searchsorted(self._atoms, value, side="right")]

    def cdf(self, value: ArrayLike) -> jax.Array:
        return self._at(self._reached, value)

    def lead(self, value: ArrayLike) -> jax.Array:
        return self._at(self._leads - self._atoms, value) + value * (value >= self._atoms[0])

    def rank(self, value: ArrayLike) -> jax.Array:
        """The share of rivals whom a bidder outbids, among those with no higher value."""
        ahead = numpyro.sample("tie", dist.Uniform()) if self.mixed else 0.5
        return 1 - ahead * self._at(self._tied, value) * (self._at(self._atoms, value) == value)

    def beats_equals(self, value: ArrayLike) -> jax.Array:
        """The probability of winning, given that no rival has a higher value."""
        if self.mixed:
            return self.rank(value) ** (self._n - 1)
        return jnp.where(self._at(self._atoms, value) == value, self._at(self._fair, value), 1.0)


def _values_of(world: ValueWorld, all_pay: bool) -> _Continuous | _Sampled:
    return _Sampled(world, all_pay) if isinstance(world, SampleWorld) else _Continuous(world)


def first_price_bid(world: ValueWorld) -> Strategy:
    """Bid the mean of the best rival's value or the reserve, given that one's own is higher."""
    values, lowest, n = _values_of(world, all_pay=False), value_range(world)[0], world.n

    def equilibrium_bid(value: jax.Array, *, reserve: ArrayLike = 0.0) -> jax.Array:
        if n == 1:
            return jnp.minimum(value, reserve)
        share = jnp.minimum(values.cdf(reserve) / jnp.maximum(values.cdf(value), TINY), 1)
        surplus = values.lead(value) - values.lead(reserve) * share ** (n - 1)
        shaded = value - surplus / jnp.maximum(values.beats_equals(value), TINY)
        floor = jnp.maximum(reserve, lowest)  # rounding must not put a bid under the reserve
        return jnp.where(value > floor, jnp.maximum(shaded, floor), value)

    return equilibrium_bid


def all_pay_bid(world: ValueWorld) -> Strategy:
    """Bid what one would expect to pay in a first-price auction."""
    values, n = _values_of(world, all_pay=True), world.n

    def equilibrium_bid(value: jax.Array) -> jax.Array:
        if n == 1:
            return jnp.zeros_like(value * 1.0)
        paid = value * values.beats_equals(value) - values.lead(value)
        return jnp.maximum(paid, 0) * values.cdf(value) ** (n - 1)

    return equilibrium_bid


def gsp_bid(world: ValueWorld, clicks: Floats) -> Strategy:
    """The efficient equilibrium of the generalised second-price auction, if there is one."""
    from scipy.interpolate import make_interp_spline

    if isinstance(world, SampleWorld):
        return _gsp_bid_in_sample(world, clicks)
    knots = _knots(world, CELLS // 2)
    middles = (knots[1:] + knots[:-1]) / 2
    bids = _gsp_bids(np.r_[0, world.cdf(knots[1:])], middles, clicks, world.n, slack=0.0)
    curve = _curve(knots, np.maximum(make_interp_spline(middles, bids, k=1)(knots), 0))

    def equilibrium_bid(value: jax.Array) -> jax.Array:
        return curve(value)

    return equilibrium_bid


def _gsp_bid_in_sample(world: SampleWorld, clicks: Floats) -> Strategy:
    values, reached = _Sampled(world, all_pay=True), np.r_[0, np.cumsum(world.probabilities)]
    # Ranks are cut evenly, and where the value changes if that is seldom enough.
    changes = reached if len(reached) <= CELLS // 2 else np.empty(0)
    ranks = np.unique(np.r_[np.linspace(0, 1, CELLS // 2 + 1), changes].round(9))
    totals = np.interp(ranks, reached, np.r_[0, np.cumsum(world.atoms * world.probabilities)])
    slack = NEGLIGIBLE_GAIN * (np.ptp(world.atoms) or world.atoms[0])
    bids = _gsp_bids(ranks, np.diff(totals) / np.diff(ranks), clicks, world.n, slack)

    def equilibrium_bid(value: jax.Array) -> jax.Array:
        cell = jnp.searchsorted(ranks[1:-1] + 1e-9, values.cdf(value) * values.rank(value))
        return jnp.asarray(bids.clip(0, world.atoms[-1]))[cell]

    return equilibrium_bid


def _gsp_bids(ranks: Floats, values: Floats, clicks: Floats, n: int, slack: float) -> Floats:
    """The bid in each cell between `ranks`, whose bidders have these mean `values`.

    Every type must expect to pay what she would under VCG. That is a Volterra equation in the bid
    function, solved here by the midpoint rule. It gives an equilibrium if bids rise with values,
    or fall by less than `slack`.
    """
    from scipy.linalg import solve_triangular
    from scipy.special import comb

    slots = min(len(clicks), n)
    # Row j is the equation of rank j, divided by rank ** (n - slots) lest it underflow.
    own = np.maximum(ranks[1:, None], 1e-300)
    ratio = np.minimum(ranks / own, 1)
    prices, expected_clicks = np.zeros((len(values), len(values))), np.zeros_like(ratio)
    for above in range(slots):
        weight = clicks[above] * comb(n - 1, above) * own ** (slots - 1 - above)
        the_rest_below = ratio ** (n - 1 - above)
        prices += weight * (1 - own) ** above * np.diff(the_rest_below)
        expected_clicks += weight * (1 - ranks) ** above * the_rest_below
    if (prices.diagonal() > 0).all():
        bids = solve_triangular(prices, np.tril(np.diff(expected_clicks)) @ values, lower=True)
        highest = np.maximum.accumulate(bids)
        if (bids[1:] > highest[:-1] - slack).all():
            return highest
    raise ModelError(
        f"No efficient equilibrium was found for clicks {clicks.tolist()} and {n} bidders; there "
        "is none when the slots are too alike, or a sample of values is too lumpy. Pass the "
        "desired bid as strategy=."
    )
