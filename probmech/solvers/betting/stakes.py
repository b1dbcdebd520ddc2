"""How much to bet on a batch, and in what size of block to draw it.

Arrays with a leading axis of two hold the up side and then the down side.
"""

from typing import NamedTuple

import numpy as np

from probmech.protocol import Floats
from probmech.solvers.betting.evidence import Bets, Ledger

LARGEST_BET = 0.9  # of the wealth
MIN_BLOCKS = 16  # in a batch, so that it tells us their variance
PRIOR_BLOCKS = 4  # imaginary blocks that say a block size is no better than the one before
OPTIMISM = 0.65  # the share of its variance that an untried block size is hoped to save


class Limits(NamedTuple):
    """What the next round may use, and what the run aims at."""

    width: float
    draws: int  # left in the budget
    tie_draws: float
    blocks: Floats  # the sizes in the tally
    offered: set[int]  # those that can be drawn now
    at_once: int  # draws in one call of the model, which has a fixed cost


class Forecast(NamedTuple):
    """What past draws suggest about the next ones. Arrays broadcast to (..., levels, K)."""

    mean: Floats
    gains: Floats  # (2, ...): the mean and minus the mean, each shrunk by some caution
    blur: Floats  # how much further from 0 the mean might be
    spread: Floats  # (blocks, ...): see `Tally.scatter`
    free: Floats


def kelly(gain: Floats, moment: Floats, bound: Floats, block: Floats | float) -> Floats:
    """The share of its wealth that a bet should risk on a block. The rest is for one draw.

    A block's sum could reach `block * bound`, but seldom passes `sqrt(block) * bound`.
    """
    edge = np.maximum(gain, 0) * bound * block
    return np.minimum(edge / (moment + edge / np.sqrt(block)), LARGEST_BET)


def draws_per_nat(gain: Floats, moment: Floats, bound: Floats, block: Floats | float) -> Floats:
    """About how many draws a Kelly bet takes to win one unit of log wealth."""
    bet = kelly(gain, moment, bound, block)
    stake = bet / (bound * block)
    return 1 / (stake * (gain - stake * moment / (2 - bet / np.sqrt(block))) + 1e-100)


def place_bets(
    ledger: Ledger, levels: Floats, sizes: Floats, forecast: Forecast, limits: Limits
) -> Bets:
    """Kelly bets on the forecast gains, on batches cut down to the budget."""
    ends = np.ceil(sizes).cumsum()
    sizes = np.round(ends * min(1, limits.draws / ends[-1]))
    sizes[1:] -= sizes[:-1].copy()

    bounds = ledger.bounds[:, None]
    fitting = max(int(limits.blocks.searchsorted(sizes.max() / MIN_BLOCKS, "right")), 1)
    variance, unknown = _variances(limits.blocks[:fitting], forecast, bounds)
    if fitting > 1:
        choice = _best_blocks(ledger, levels, sizes, forecast, variance * unknown, limits)
        blocks, variance = limits.blocks[choice], np.choose(choice[:, None], variance)
    else:
        blocks, variance = np.ones(len(levels)), variance[0]

    moment = variance + blocks[:, None] * forecast.mean**2
    up, down = kelly(forecast.gains, moment, bounds, blocks[:, None])
    down_on = (down * forecast.gains[1] / bounds[1]).argmax(1)
    down = down[np.arange(len(levels)), down_on]
    bets = Bets(levels, sizes // blocks * blocks, blocks, up, down_on, down)
    return bets if sizes.all() else Bets._make(part[sizes > 0] for part in bets)


def _variances(blocks: Floats, forecast: Forecast, bounds: Floats) -> tuple[Floats, Floats]:
    """The variance per draw for each block size, and how far to discount it for being unsure.

    Each includes one imaginary worst-case draw, which is what copes with rare losses. A block size
    is taken to be no better than the one before it until its own draws say otherwise.
    """
    worst = bounds**2
    first = (forecast.spread[0] + worst) / (forecast.free[0] + 1)
    variance, discount = np.ones((2, len(blocks), *first.shape))
    variance[0] = first
    # Blocks do nothing about the imaginary draw, which under wide bounds is most of the variance.
    seen = 1 - worst / (forecast.spread.sum(0) + worst)
    for index in range(1, len(blocks)):
        prior = PRIOR_BLOCKS * blocks[index] + worst / variance[index - 1]  # its weight, in draws
        known = forecast.free[index] + prior
        variance[index] = (forecast.spread[index] + prior * variance[index - 1]) / known
        discount[index] = 1 - OPTIMISM * seen * np.sqrt(prior / known)
    return variance, discount


def _best_blocks(
    ledger: Ledger,
    levels: Floats,
    sizes: Floats,
    forecast: Forecast,
    hoped: Floats,
    limits: Limits,
) -> np.ndarray:
    """For each level, the index of the block size that would finish its work soonest.

    Larger blocks lower the variance but widen the bounds. Hoping for a low variance where it is
    unknown makes each size get a trial once that costs little.
    """
    blocks = limits.blocks[: len(hoped), None]
    falling = forecast.mean < 0
    gain = abs(forecast.mean) + forecast.blur
    moment = np.where(falling, hoped[:, 1], hoped[:, 0]) + blocks[..., None] * gain**2
    bound = np.where(falling, ledger.bounds[1], ledger.bounds[0])
    cost = draws_per_nat(gain, moment, bound, blocks[..., None])

    # One failing constraint is enough, but every pending one must be cleared.
    to_refute = cost.min(2, where=forecast.gains[1] > 0, initial=np.inf)
    to_clear = cost.max(2, where=ledger.pending(levels), initial=0)
    cost = np.where(to_refute < np.inf, to_refute, to_clear)
    smallest = [
        [block * MIN_BLOCKS if block in limits.offered else np.inf] for block in blocks.flat
    ]
    return np.where(sizes >= smallest, cost, np.inf).argmin(0)
