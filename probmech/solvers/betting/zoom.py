"""Steering near the crossing: fit lines, and work on the pair of levels cheapest to finish."""

from typing import NamedTuple

import numpy as np

from probmech.protocol import Floats, Mask
from probmech.solvers.betting.evidence import Bets, Ledger
from probmech.solvers.betting.stakes import Forecast, Limits, draws_per_nat, place_bets
from probmech.solvers.betting.tally import Tally

ROUNDING = 1e-14  # levels this close are one level that was computed in two ways
WIDEST = 0.7  # the widest pair worth working on, as a share of the bracket
OFFSETS = np.linspace(0, 1, 17)  # where the root may lie in a pair, as a share of its width
NEIGHBOURHOOD = 1.5  # lines go through the draws within this many brackets of its middle
MAX_MISFIT = 5  # standard errors that a level may lie off a line
VAGUENESS = 3  # a pair is at least this many standard errors of the root wide
# Finishing a pair takes about this many draws for each nat, times (noise / slope / width) ** 2.
PAIR_COST = 28
MAX_BUDGET_SHARE = 1 / 2  # of the draws left, that a pair may be expected to take
WIDENING = 1.5  # of a pair that costs more than that
UNREACHABLE = 1e50  # draws
# A round takes a share of the pair's cost, kept between two shares of the draws behind the lines.
COMMITTED, MIN_GROWTH, MAX_GROWTH = 0.15, 1 / 50, 1 / 2
MIN_ROUND = 32  # draws
# Smaller rounds of a cheap model cost more in steering and idle cores than they save in draws.
FULL_CALLS, FULL_GROWTH = 4, 1 / 4
CAUTION = 1 / 2  # standard errors taken off a forecast before betting on it
GUARD_DISTANCE, GUARD_ROOM = 5, 8  # in pair widths from the root: a guard, and the bracket's end
GUARD_SHARE = 1 / 100  # of a round


class Lines(NamedTuple):
    """A least-squares line for each constraint, through the draws near the bracket."""

    draws: float
    centre: float
    mean: Floats
    slope: Floats
    moment: Floats  # the mean square, per draw
    block: float  # the average block size

    def at(self, levels: Floats) -> Floats:
        return self.mean + (levels[:, None] - self.centre) * self.slope


def zoom(ledger: Ledger, tally: Tally, limits: Limits) -> Bets | None:
    """The next round, or None if lines do not describe the draws."""
    left, right = ledger.lower_if_tied, ledger.upper
    close = abs(tally.levels - (left + right) / 2) <= NEIGHBOURHOOD * (right - left) + ROUNDING
    near = tally.at(tally.levels[close & tally.draws.any(0)])
    gaps = ledger.unsettled & (ledger.levels <= right)[:, None]
    pending = np.asarray(gaps.any(0))
    if len(near.levels) < 2 or (lines := _fit(near, pending)) is None:
        return None
    standing = (lines.mean + (right - lines.centre) * lines.slope) / np.sqrt(lines.moment)
    first = int(np.where(pending, standing, np.inf).argmin())
    if lines.slope[first] >= 0:
        return None

    aim, widest = _aim(lines, first, ledger, limits), WIDEST * (right - left)
    root = lines.centre - lines.mean[first] / lines.slope[first]
    while True:
        levels, costs = _cheapest(ledger, lines, gaps, _pairs(ledger, near.levels, root, aim))
        cost = costs.sum()
        # A pair that the budget leaves half finished does nothing for the bracket.
        if cost <= MAX_BUDGET_SHARE * limits.draws or aim >= widest:
            break
        aim = min(WIDENING * aim, widest)
    if not 0 < cost < UNREACHABLE:
        return None

    # Commit only a part of the cost, because the cheapest pair changes as the lines sharpen.
    size = max(min(COMMITTED * cost, MAX_GROWTH * lines.draws), MIN_GROWTH * lines.draws, MIN_ROUND)
    size = max(size, min(FULL_CALLS * limits.at_once, FULL_GROWTH * lines.draws))
    levels, sizes = levels[costs > 0], size * costs[costs > 0] / cost
    if guards := [level for level in _guards(left, right, root, aim) if level not in levels]:
        levels = np.append(levels, guards)
        sizes = np.append(sizes, [GUARD_SHARE * size] * len(guards))
    mean, caution = lines.at(levels), CAUTION * np.sqrt(lines.moment / lines.draws)
    spread, free = (part.sum(1, keepdims=True) for part in near.scatter())
    forecast = Forecast(mean, np.array([mean, -mean]) - caution, caution, spread, free)
    return place_bets(ledger, levels, sizes, forecast, limits)


def _fit(near: Tally, pending: Mask) -> Lines | None:
    """The lines, unless a level is far off one that matters."""
    draws, total, squares = near.pooled()
    count = draws.sum()
    centre = draws @ near.levels / count
    offset = near.levels - centre
    lines = Lines(
        draws=count,
        centre=centre,
        mean=total.sum(0) / count,
        slope=offset @ total / (draws @ offset**2),
        moment=squares.sum(0) / count + 1e-300,
        block=near.blocks @ near.draws.sum(1) / count,
    )
    residual = total - draws[:, None] * lines.at(near.levels)
    misfit = residual**2 > MAX_MISFIT**2 * np.maximum(squares, draws[:, None] * lines.moment)
    return None if (misfit & pending).any() else lines


def _aim(lines: Lines, first: int, ledger: Ledger, limits: Limits) -> float:
    """The pair's width: more than was asked for while the root is vague or the budget short."""
    blur = lines.moment[first] ** 0.5 / -lines.slope[first]
    vague = VAGUENESS * blur / lines.draws**0.5
    affordable = blur * (PAIR_COST * ledger.goal / (lines.draws + limits.draws)) ** 0.5
    widest = WIDEST * (ledger.upper - ledger.lower_if_tied)
    return max(limits.width - 4 * ROUNDING, min(max(vague, affordable), widest))


def _guards(left: float, right: float, root: float, aim: float) -> list[float]:
    """Levels well clear of the root, which narrow a much wider bracket for very few draws.

    Without them a run that ends early, by its budget or by Ctrl-C, has little to show.
    """
    if not left < root < right:
        return []
    return [
        root + side * GUARD_DISTANCE * aim
        for side, end in ((-1, left), (1, right))
        if abs(end - root) > GUARD_ROOM * aim
    ]


def _pairs(ledger: Ledger, sampled: Floats, root: float, aim: float) -> Floats:
    """Candidate brackets, (2, pairs): around the root, or ending at a level that has evidence."""
    starts = np.concatenate([root - aim * OFFSETS, sampled, sampled - aim])
    starts = np.maximum(np.minimum(starts, ledger.upper - aim), ledger.lower_if_tied)
    pairs = np.array([starts, starts + aim])
    listed = ledger.levels.take(ledger.levels.searchsorted(pairs - ROUNDING), mode="clip")
    return np.where(listed <= pairs + ROUNDING, listed, pairs)


def _cheapest(ledger: Ledger, lines: Lines, gaps: Mask, pairs: Floats) -> tuple[Floats, Floats]:
    """Three levels that make the cheapest pair the bracket, and the draws that each still needs."""
    (starts, ends), (up_owed, down_owed) = pairs, ledger.owed()
    up_owed = np.maximum.accumulate(np.where(gaps, up_owed, 0))
    down_owed = np.maximum.accumulate(np.where(ledger.refuted, 0, down_owed)[::-1])[::-1]
    loss, win = ledger.bounds

    # Up bets do not count across a grid level, so the first open cell may need draws of its own.
    fence = ledger.grid[ledger.grid.searchsorted(ledger.levels[gaps.any(1).argmax()])]
    rising = np.append(starts, fence)
    per_nat = draws_per_nat(lines.at(rising), lines.moment, loss, lines.block)
    to_clear = (up_owed[ledger.levels.searchsorted(rising)] * per_nat).max(1)
    per_nat = draws_per_nat(-lines.at(ends), lines.moment, win, lines.block).min(1)
    to_refute = down_owed[ledger.levels.searchsorted(ends, "right")] * per_nat

    costs = np.array(
        [
            to_clear[-1] * (fence < starts),
            to_clear[:-1] * (starts > ledger.lower_if_tied),
            to_refute * (ends < ledger.upper),
        ]
    )
    best = costs.sum(0).argmin()
    return np.array([fence, starts[best], ends[best]]), costs[:, best]
