"""The betting solver's evidence. Its guarantee rests on this file alone.

List the grid and every sampled level as x[0] = 0 < x[1] < ... < x[m]. *Gap* j is the claim that
x[j] is the first listed level in or past the first failure, so that R lies in [x[j-1], x[j]]. Gap 0
says "negative at 0", and one more gap says "never fails". Exactly one gap is true. Two kinds of
bet are placed against it:

- *up* bets on the failing constraint, from x[j] to the end of its grid cell, where that mean is
  at most 0 provided the first failure lasts until the next grid level;
- *down* bets below x[j], where every mean is at least 0.

Both wealths are nonnegative supermartingales, so by Ville's inequality each ever reaches
2 / delta with probability at most delta / 2. No other gap matters, which is why nothing is paid for
the number of constraints, levels or rounds. The ledger keeps a lower bound on each wealth.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from probmech.protocol import Floats, Mask, Sums
from probmech.solvers.pool import Indices

SMALLEST_FOURTH = 1e-280  # below this, fourth powers may have underflowed


class Bets(NamedTuple):
    """One round: a batch at each of some distinct levels, with bets fixed before it is drawn."""

    levels: Floats
    sizes: Floats
    blocks: Floats
    up: Floats  # (batches, K), each in [0, 1)
    # A batch's constraints share their draws, so it can carry a down bet on only one of them.
    down_on: Indices
    down: Floats


def log_wealth(bet: Floats, total: Floats, squares: Floats, bound: Floats, peak: Floats) -> Floats:
    """At most the log wealth, sum(log(1 + bet * x / bound)), of draws x >= -min(bound, peak).

    This is Fan's inequality. It holds draw by draw, so `peak` may be read off the draws themselves.
    """
    worst = np.maximum(bet * np.minimum(peak / bound, 1), 1e-4)  # the floor keeps the digits
    return bet * total / bound + (np.log1p(-worst) + worst) * squares * (bet / bound / worst) ** 2


@dataclass(frozen=True)
class Ledger:
    """The log wealth won at each level, and the verdicts on each gap. Row j is level and gap j.

    A ledger is never changed in place, so an interrupt cannot leave a round half recorded.
    """

    grid: Floats
    goal: float  # the log wealth that rejects a gap
    bounds: Floats  # (2, K): the most that one draw can lose to an up bet, and to a down bet
    levels: Floats
    up: Floats  # (rows, K)
    down: Floats  # (rows,)
    blame: Floats  # (rows, K): `down` by constraint, only to name the one that fails
    cleared: Mask  # (rows, K): rejected by up bets
    refuted: Mask  # (rows + 1,): rejected by down bets
    tied: Mask  # (rows, K): given up on; this never enters `lower` or `upper`

    @classmethod
    def open(cls, grid: Floats, low: Floats, high: Floats, delta: float) -> Self:
        shape = len(grid), len(low)
        # Any larger bound is valid too, and a positive one can be divided by.
        bounds = np.maximum([-low, high], 1e-6 * np.maximum(abs(low), abs(high)))
        return cls(
            grid=grid,
            goal=float(np.log(2 / delta)),
            bounds=bounds,
            levels=grid,
            up=np.zeros(shape),
            down=np.zeros(len(grid)),
            blame=np.zeros(shape),
            cleared=np.broadcast_to(low >= 0, shape),
            refuted=np.zeros(len(grid) + 1, bool),
            tied=np.zeros(shape, bool),
        )

    def after(self, bets: Bets, sums: Sums) -> Self:
        """Settle a round, and reject for good every gap whose wealth has reached the goal."""
        levels = np.array(sorted({*self.levels.tolist(), *bets.levels.tolist()}))
        # A new level splits a gap. Both halves keep its verdicts, and the level has won nothing.
        parent = self.levels.searchsorted(levels)
        known = self.levels[parent] == levels
        up, blame = self.up[parent] * known[:, None], self.blame[parent] * known[:, None]
        down = self.down[parent] * known

        # The sum of a block is one draw, with bounds that are `block` times as wide.
        rows, on = levels.searchsorted(bets.levels), (np.arange(len(bets.levels)), bets.down_on)
        loss, win = self.bounds[0] * bets.blocks[:, None], self.bounds[1, on[1]] * bets.blocks
        peak = np.maximum(sums.fourths, SMALLEST_FOURTH) ** 0.25
        won = log_wealth(bets.down, -sums.total[on], sums.squares[on], win, peak[on])
        up[rows] += log_wealth(bets.up, sums.total, sums.squares, loss, peak)
        down[rows] += won
        blame[rows, bets.down_on] += won

        cleared = self.cleared[parent] | (to_cell_end(up, levels, self.grid) >= self.goal)
        refuted = self.refuted[np.append(parent, -1)]
        refuted[1:] |= down.cumsum() >= self.goal
        wealth = {"up": up, "down": down, "blame": blame}
        verdicts = {"cleared": cleared, "refuted": refuted, "tied": self.tied[parent]}
        return replace(self, levels=levels, **wealth, **verdicts)  # type: ignore[arg-type]

    def with_ties(self, tied: Mask) -> Self:
        return replace(self, tied=self.tied | tied)

    def only(self, keep: Mask) -> Self:
        """Forget the other constraints. What their down bets won or lost stays on the books."""
        names = "bounds", "up", "blame", "cleared", "tied"
        return replace(self, **{name: getattr(self, name)[:, keep] for name in names})

    @cached_property
    def lower(self) -> float:
        """The left end of the first gap that is not cleared for every constraint."""
        return self._left_of_first(~self.cleared)

    @cached_property
    def lower_if_tied(self) -> float:
        return self._left_of_first(self.unsettled)

    @cached_property
    def upper(self) -> float:
        """The right end of the last gap that is not refuted.

        Not the first refuted one: a move to a lower level would then wipe out past losses.
        """
        last = len(self.refuted) - 1 - int(self.refuted[::-1].argmin())
        return float(self.levels[min(last, len(self.levels) - 1)])

    @property
    def crossed(self) -> bool:
        return bool(self.refuted[-1])

    @property
    def conflict(self) -> bool:
        """Whether every gap is rejected."""
        return self.crossed and bool((self.cleared.all(1) | self.refuted[:-1]).all())

    @cached_property
    def unsettled(self) -> Mask:
        return ~(self.cleared | self.tied)

    @property
    def alive(self) -> Mask:
        """The constraints that can still move the bracket. No other ever will again."""
        return np.asarray(~self.cleared[self.levels <= self.upper].all(0))

    def owed(self) -> tuple[Floats, Floats]:
        """The log wealth that up bets and down bets still need, for each gap."""
        below = np.concatenate([[0], self.down.cumsum()])
        return self.goal - to_cell_end(self.up, self.levels, self.grid), self.goal - below

    def pending(self, levels: Floats) -> Mask:
        """(levels, K): whether an up bet there counts against a gap that is unsettled."""
        first, last = self.reach(levels)
        return self._unsettled_before[last + 1] > self._unsettled_before[first]

    def reach(self, levels: Floats) -> tuple[Indices, Indices]:
        """The first and last gap that an up bet at each level counts against."""
        cell = self.grid.searchsorted(levels)
        first = self.levels.searchsorted(self.grid[cell - 1], "right") * (cell > 0)
        return first, self.levels.searchsorted(levels)

    @cached_property
    def _unsettled_before(self) -> Indices:
        counts = np.zeros((len(self.levels) + 1, self.up.shape[1]), np.intp)
        self.unsettled.cumsum(0, out=counts[1:])
        return counts

    def _left_of_first(self, gaps: Mask) -> float:
        rows = gaps.any(1)
        return float(self.levels[max(int(rows.argmax()) - 1, 0) if rows.any() else -1])


def to_cell_end(values: Floats, levels: Floats, grid: Floats) -> Floats:
    """For each row, the sum of `values` from its level to the first grid level at or past it."""
    tail = values[::-1].cumsum(0)[::-1]
    end = levels.searchsorted(grid[grid.searchsorted(levels)])
    return tail - tail[end] + values[end]


def shortfall(
    ledger: Ledger, blocks: Floats, draws: Floats, total: Floats, squares: Floats
) -> Floats:
    """(rows, K): how far below 0 a mean could be throughout the rest of each gap's cell.

    A log wealth less `bet * draws * mean / bound` is a log e-value whatever the mean, which gives a
    confidence bound for each of a few stakes fixed in advance. The statistics are by block size
    and row.
    """
    stakes = 0.5 ** np.arange(1, 25)
    block = blocks[:, None, None]
    loss, goal = ledger.bounds[0] * block, ledger.goal + np.log(len(stakes))
    best = np.full(total.shape[1:], np.inf)
    for stake in stakes:
        bet = np.minimum(stake * block, 0.5)
        won, exposure = (
            to_cell_end(values.sum(0), ledger.levels, ledger.grid)
            for values in (
                log_wealth(bet, total, squares, loss, loss),
                bet * draws[..., None] / loss,
            )
        )
        best = np.minimum(best, (goal - won) / np.maximum(exposure, 1e-300))
    return np.clip(best, 0, ledger.bounds[0])
