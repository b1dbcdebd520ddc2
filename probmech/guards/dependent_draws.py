"""Refuse a simulator whose draws in one call depend on each other.

A state that is drawn once for a whole call, for want of `size=`, makes thousands of draws count as
one. All tests compare calls at one level, with bounds that leave honest simulators alone.
"""

import linecache
from collections.abc import Callable

import numpy as np
from scipy.special import chdtr, chdtrc, comb

from probmech.guards import shared_draws
from probmech.protocol import Constraints, Floats, ModelError

Simulate = Callable[[np.random.Generator, float, int], Floats]
LEVELS = 2  # between 0 and 1, that get a trial
CALLS, SIZE, MAX_COLUMNS = 96, 48, 64  # of the trial at each level
LEAST_SHARE = 0.1  # of draws on each side of a cut; counts of rarer events are far from normal
FALSE_ALARM = 1e-13  # for one comparison
MAX_LEVELS_KEPT = 4096


def _refusal(level: float, how: str) -> ModelError:
    return ModelError(
        f"The simulator's draws within one call depend on each other: at gamma = {level:g}, calls "
        f"{how} than independent draws would. Each of the `size` draws needs randomness of its "
        "own, so look for a missing size=, or for a mean, a rank or a sum across draws."
    )


class Trials:
    """Tries a simulator out at some of the levels that it is asked about, and at no other.

    `simulate` checks its draws and `unchecked` does not. Both take a size of up to `largest`.
    """

    def __init__(self, simulate: Simulate, unchecked: Simulate, columns: int, largest: int) -> None:
        self._simulate, self._unchecked, self._largest = simulate, unchecked, largest
        self._tried, self._met = set[float](), set[float]()
        self._columns = np.unique(np.linspace(0, columns - 1, MAX_COLUMNS).astype(int))

    def before(self, level: float) -> None:
        """Level 0 or 1 may hide a shock, so it is tried only if it comes first."""
        is_wanted = 0 < level < 1 and len(self._tried - {0, 1}) < LEVELS
        if level not in self._tried and (is_wanted or not self._tried):
            self._try(level)
            self._tried.add(level)
        if level not in self._met and len(self._met) < MAX_LEVELS_KEPT:
            if (len(self._met) + 1).bit_count() == 1:  # the 1st, 2nd, 4th and so on
                self._look_for_shared_draws(level)
            self._met.add(level)

    def _look_for_shared_draws(self, level: float) -> None:
        def simulate(rng: np.random.Generator, size: int) -> Floats:
            return self._unchecked(rng, level, size)[:, self._columns]

        if place := shared_draws.find(simulate, self._largest, FALSE_ALARM):
            raise ModelError(
                f"The simulator's draws within one call depend on each other: at gamma = "
                f"{level:g}, they all share one result of rng.{place.method}. Each of the `size` "
                f"draws needs its own, so pass size=.\n"
                f'  File "{place.file}", line {place.line}\n'
                f"    {linecache.getline(place.file, place.line).strip()}"
            )

    def _try(self, level: float) -> None:
        """Count each small call's high draws. The counts should vary as a Binomial's do."""
        rng = np.random.default_rng(0)
        calls = [self._simulate(rng, level, SIZE)[:, self._columns] for _ in range(CALLS)]
        values = np.stack(calls)
        if _has_an_odd_call(values) or _has_an_odd_call(-values):
            raise _refusal(level, "differ far more")
        middle = np.median(values, axis=(0, 1))
        for high in (values > middle, values >= middle):
            share = high.mean((0, 1))
            usable = abs(share - 0.5) <= 0.5 - LEAST_SHARE
            share, counts = share[usable], high.sum(1)[:, usable]
            spread = ((counts - SIZE * share) ** 2).sum(0) / (SIZE * share * (1 - share))
            if (chdtrc(CALLS - 1, spread) < FALSE_ALARM).any():
                raise _refusal(level, "differ far more")
            if (chdtr(CALLS - 1, spread) < FALSE_ALARM).any():
                raise _refusal(level, "differ far less")


def _has_an_odd_call(values: Floats) -> bool:
    """Whether one call holds far more than its share of the lowest draws, as after a rare shock."""
    cut = np.sort(values.reshape(CALLS * SIZE, -1), axis=0)[SIZE - 1]
    counts = (values <= cut).sum(1)
    # A bound on the hypergeometric tail: some `most` draws of one call are all among the low.
    most, share = counts.max(0), counts.sum(0) / (CALLS * SIZE)
    return bool((CALLS * comb(SIZE, most) * share**most < FALSE_ALARM).any())


class EarlierCalls:
    """Compares each call of a solve with the last at its level.

    Large calls show a weak dependence, or one at other levels, that the trial misses.
    """

    def __init__(self, constraints: Constraints) -> None:
        self._span = constraints.high - constraints.low
        self._intervals: dict[float, tuple[Floats, Floats]] = {}

    def compare(self, level: float, values: Floats) -> None:
        size = len(values)
        if size < 512:  # the interval would be as wide as the bounds
            return
        # Maurer and Pontil's empirical Bernstein bound, on either side.
        log = np.log(4 * len(self._span) / FALSE_ALARM)
        mean = values.mean(0)
        radius = np.sqrt(2 * values.var(0, ddof=1) * log / size)
        radius += 7 * self._span * log / (3 * (size - 1))
        earlier, reach = self._intervals.pop(level, (mean, radius))
        if (abs(mean - earlier) > radius + reach).any():
            raise _refusal(level, "differ far more")
        self._intervals[level] = mean, radius
        if len(self._intervals) * len(mean) > MAX_LEVELS_KEPT * MAX_COLUMNS:
            del self._intervals[next(iter(self._intervals))]
