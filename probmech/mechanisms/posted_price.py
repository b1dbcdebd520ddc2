"""BP-UCB: hiring by posted prices that are learned on the way (Singla and Krause 2013)."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from probmech.game.game import Game
from probmech.mechanisms.inputs import amount, one_each
from probmech.mechanisms.procurement import Hiring, WageWorld, hiring_game
from probmech.protocol import Floats, ModelError


class _History(NamedTuple):
    offers: jax.Array  # for each price
    accepts: jax.Array


def geometric_prices(low: float = 0.01, high: float = 1.0, step: float = 0.2) -> Floats:
    """Singla and Krause's grid: from `low`, each `1 + step` times the last, and finally `high`.

    Examples
    --------
    >>> import probmech as pb
    >>> pb.mechanisms.geometric_prices(0.125, 0.75, step=1).tolist()
    [0.125, 0.25, 0.5, 0.75]
    """
    if not (0 < low <= high < np.inf and 0 < step < np.inf):
        raise ValueError(f"Prices need 0 < low <= high and step > 0, got {(low, high, step)}.")
    below_high = np.ceil(np.log(high / low) / np.log1p(step) - 1e-9)
    return np.append(low * (1.0 + step) ** np.arange(below_high), high)


def _ascending(prices: ArrayLike) -> Floats:
    try:
        grid = np.asarray(prices, dtype=float)
    except TypeError, ValueError:
        grid = np.empty(0)
    if grid.ndim != 1 or not (np.isfinite(grid) & (grid >= 0)).all() or not grid.any():
        raise ModelError(
            f"prices must be a fixed list of finite numbers, none negative and not all 0, got "
            f"{prices!r}."
        )
    return np.unique(grid)


def bp_ucb(wages: ArrayLike, *, budget: ArrayLike, prices: ArrayLike) -> Hiring:
    """Offer each worker in turn the price that looks likely to hire the most in all.

    A price's index is an optimistic estimate of how often it is accepted, capped by the share of
    the workers that the budget could pay at that price. Each worker is offered the affordable price
    with the highest index, the cheapest on a tie.

    Parameters
    ----------
    wages
        The lowest price that each worker accepts, in order of arrival.
    budget
        The most that may be spent, to within rounding.
    prices
        The prices on offer, in any order. They are fixed, and cannot be a parameter.

    Examples
    --------
    >>> import probmech as pb
    >>> pb.mechanisms.bp_ucb([0.1, 0.9, 0.2, 0.2], budget=0.5, prices=[0.25, 0.5]).payments.tolist()
    [0.25, 0.0, 0.25, 0.0]
    """
    wages, budget = jnp.asarray(one_each("wages", wages), dtype=float), amount("budget", budget)
    grid, n = jnp.asarray(_ascending(prices)), len(wages)
    cap = jnp.where(grid > 0, budget / (n * grid), jnp.inf)
    # Rounding must not break a tie, or keep three payments of 0.1 out of a budget of 0.3.
    slack = 1 + 4 * jnp.finfo(wages.dtype).eps

    def offer(past: _History, arrival: tuple[jax.Array, jax.Array]) -> tuple[_History, tuple]:
        wage, optimism = arrival
        tries = jnp.maximum(past.offers, 1)
        rate = jnp.where(past.offers > 0, past.accepts / tries + jnp.sqrt(optimism / tries), 1)
        # Summing afresh, not subtracting each payment, keeps rounding errors from piling up.
        affordable = (past.accepts * grid).sum() + grid <= budget * slack
        index = jnp.where(affordable, jnp.minimum(rate, cap), 0)
        # Infinite if nothing is affordable. Two plain reductions are quicker than an argmax.
        price = jnp.where(affordable & (index * slack >= index.max()), grid, jnp.inf).min()
        offered, hired = grid == price, (wage <= price) & (price < jnp.inf)
        history = _History(past.offers + offered, past.accepts + (offered & hired))
        return history, (hired, jnp.where(hired, price, 0))

    start = _History(jnp.zeros_like(grid), jnp.zeros_like(grid))
    optimism = jnp.asarray(2 * np.log(np.arange(1, n + 1)))
    end, (hired, payments) = jax.lax.scan(offer, start, (wages, optimism))
    return Hiring(hired, payments, end.accepts.sum().astype(int))


def bp_ucb_game(world: WageWorld, budget: float, prices: ArrayLike) -> Game:
    """BP-UCB in a world of wages. A worker's action is the lowest price that it would accept.

    The grid of `prices` has no default, because it can change the number hired severalfold.

    Examples
    --------
    >>> import numpy as np, probmech as pb
    >>> world = pb.worlds.BetaWages(300)
    >>> pb.mechanisms.bp_ucb_game(world, budget=75, prices=np.arange(11) / 10).params
    {'shape': 1.0, 'budget': 75.0}
    """
    grid = _ascending(prices)
    return hiring_game(world, functools.partial(bp_ucb, prices=grid), budget, grid[-1])
