"""Where the betting solver draws next. It uses past draws only, so it cannot affect coverage.

It scans the grid until the first failure is located, then zooms in on it. Where lines do not
describe the means (at a jump, a kink or a plateau) it scans a lattice inside the bracket instead.
"""

from typing import NamedTuple

import numpy as np

from probmech.protocol import Floats, Mask
from probmech.solvers.betting.evidence import Bets, Ledger
from probmech.solvers.betting.stakes import Forecast, Limits, place_bets
from probmech.solvers.betting.tally import Tally
from probmech.solvers.betting.zoom import zoom

FIRST_BATCH = 16
# A round of fewer draws than these shares of a call and of the budget would save no time.
CHEAP_CALL, CHEAP_BUDGET = 1 / 4, 1 / 1000


class GiveUp(NamedTuple):
    """Gaps (rows, K) to pass over as ties."""

    tied: Mask


def steer(ledger: Ledger, tally: Tally, limits: Limits) -> Bets | GiveUp | None:
    """The next step, or None when the bracket is finished."""
    span = ledger.upper - ledger.lower_if_tied
    if ledger.conflict or span <= 0:
        return None
    levels = _open_grid_levels(ledger, tally, narrow=span <= limits.width)
    # The ends of the range decide the status, so they are worth finishing.
    at_an_end = len(levels) and (levels[0] == 0 or levels[-1] == ledger.grid[-1])
    if span <= limits.width and not at_an_end:
        return None
    if len(levels):
        return _scan(ledger, tally.at(levels), limits, FIRST_BATCH)
    # Level 0 has no left side to retreat to, so the zoom could never pass a tie there.
    if ledger.unsettled[0].any() and (ties := _ties(ledger, tally.at(np.zeros(1)), limits)):
        return ties
    if bets := zoom(ledger, tally, limits):
        return bets
    least = max(FIRST_BATCH, tally.draws.sum() / 100)
    return _scan(ledger, tally.at(_lattice(ledger)), limits, least)


def _open_grid_levels(ledger: Ledger, tally: Tally, *, narrow: bool) -> Floats:
    """Grid levels that still need scanning. Those next to the crossing are left to the zoom."""
    grid = ledger.grid
    last = int(grid.searchsorted(ledger.upper)) + (not ledger.crossed)
    pending = ledger.pending(grid)
    is_open = np.asarray(pending.any(1))
    is_open[last:] = False
    if last >= 2 and is_open[last - 2]:
        return grid[is_open]

    for index in range(max(last - 1, 0), min(last + 1, len(grid))):
        is_end = is_open[index] and index in (0, len(grid) - 1)
        is_open[index] = False
        if is_end or ledger.tied.any():
            here = tally.at(grid[index : index + 1]).only(pending[index])
            is_open[index] = _probably_tied(here, ledger.tied[:, pending[index]]) or (
                is_end and here.draws.sum() <= _end_share(here, ledger, narrow) * tally.draws.sum()
            )
    return grid[is_open]


def _probably_tied(here: Tally, tied: Mask) -> bool:
    """The zoom cannot settle a tie, so a constraint that has one elsewhere needs scanning."""
    _, total, squares = here.pooled()
    return bool((tied.any(0) & (total >= -3 * np.sqrt(squares))).any())


def _end_share(here: Tally, ledger: Ledger, narrow: bool) -> float:
    """The share of all draws that an end of the range may take. It decides only the status."""
    _, total, squares = here.pooled()
    if here.levels[0] == 0:
        promising = (total < -_doubt(here) * np.sqrt(squares)).any()
    else:
        promising = (total > 2 * np.sqrt(squares)).all()
    if promising:
        return 0.75
    zooming = len(ledger.levels) > len(ledger.grid) and not narrow
    return -1.0 if zooming else 0.25


def _lattice(ledger: Ledger) -> Floats:
    """A few levels inside the bracket. Being dyadic, they recur from round to round."""
    left, right = ledger.lower_if_tied, ledger.upper
    step = 2 ** np.floor(np.log2((right - left) / 2.5))
    levels = np.append(0, np.arange(left // step + 1, np.ceil(right / step)) * step)
    levels = levels[ledger.pending(levels).any(1)]
    return levels if len(levels) else ledger.levels[ledger.unsettled.any(1)][:1]


def _scan(ledger: Ledger, here: Tally, limits: Limits, least: float) -> Bets | GiveUp:
    """Draw half as much again at each level of `here`, betting on that level's own past."""
    if ties := _ties(ledger, here, limits):
        return ties
    draws, total, squares = here.pooled()
    least = max(least, min(CHEAP_CALL * limits.at_once, CHEAP_BUDGET * limits.draws) // len(draws))
    until_tie = _patience(ledger, limits) - draws
    sizes = np.minimum(np.maximum(least, draws / 2), np.where(until_tie > 0, until_tie, np.inf))

    count = np.maximum(draws, 1)[:, None]
    mean, error = total / count, np.sqrt(squares) / count
    # A lost down bet counts against every gap to its right, so it is placed with more caution.
    gains = np.array([mean - error, -mean - _doubt(here) * error])
    forecast = Forecast(mean, gains, 3 * error, *here.scatter())
    return place_bets(ledger, here.levels, sizes, forecast, limits)


def _doubt(tally: Tally) -> float:
    """How many standard errors from 0 a mean must be before its sign is believed."""
    return float(np.sqrt(2 * np.log(8 * len(tally.columns))))


def _patience(ledger: Ledger, limits: Limits) -> float:
    """The draws that a level gets before a tie is declared there."""
    if ledger.tied.any():
        return limits.tie_draws
    # In a narrow bracket the first tie may be the crossing itself, so wait longer.
    return float(np.ceil(limits.tie_draws / max(ledger.upper - ledger.lower, 0.1)))


def _ties(ledger: Ledger, here: Tally, limits: Limits) -> GiveUp | None:
    """Give up on the constraints that still look like 0 at a level that has had its draws."""
    due = here.draws.sum(0) >= _patience(ledger, limits)
    if not due.any():
        return None
    _, total, squares = here.pooled()
    flat = abs(total) <= _doubt(here) * np.sqrt(squares)
    flat &= due[:, None] & ledger.pending(here.levels)
    if not flat.any():
        return None
    tied = np.zeros_like(ledger.tied)
    for first, last, constraints in zip(*ledger.reach(here.levels), flat, strict=True):
        tied[first : last + 1] |= constraints
    return GiveUp(tied)
