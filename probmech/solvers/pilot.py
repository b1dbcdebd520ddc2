"""How far the errors of estimated policies can move a margin's means, and so a bracket.

That is measured by *rivals*, the same margin with coarser policies from fresh samples, on common
random numbers.
"""

from contextlib import suppress
from functools import cache
from typing import NamedTuple

import numpy as np

from probmech.protocol import Batch, Floats, ModelError, Refinable

SAFETY = 1.3  # the error is this times the usual difference from a rival, or the largest one
REACH_BACK = 1.8  # a lead is sure at 5 standard errors, and its estimate may be off by 4 more
SOLVERS_ERRORS = 12  # the least width of a bracket, in standard errors of a mean of all its draws
SURE = 3  # standard errors of a pilot's mean
FIRST_DRAWS, GROWTH = 2**12, 8  # of a pilot at one level
MAX_VALUES = 2**25  # its draws times its constraints
# By how much an end may move, as shares of the width that was asked for.
OFFSETS = np.r_[np.arange(1, 4) / 16, 2 ** np.arange(-2, 7, 0.5)]


class Reading(NamedTuple):
    """For each constraint, at one level."""

    mean: Floats
    noise: Floats  # the standard error of that
    error: Floats  # how far the policies' errors may move the true mean


class Blur(NamedTuple):
    """What the policies' errors do to a bracket."""

    widening: float  # roughly
    reach: float = 0.0  # about the least width of a bracket, times the root of the solver's draws
    earliest: float = 1.0  # where a mean jumps below 0, the levels between which it may truly do so
    latest: float = 0.0


class Pilot:
    """A margin's means at a few levels, all on the same noise."""

    def __init__(self, margin: Refinable, seed: np.random.SeedSequence, most_draws: float) -> None:
        self._margin, self._seed, self._rivals = margin, seed, margin.rivals()
        self._exact = margin.expectation() if margin.small else None
        self.most_draws = most_draws  # at one level
        self._means, self._read = cache(self._sampled_means), cache(self._reading)

    @property
    def _sizes(self) -> list[int]:
        most = min(self.most_draws, MAX_VALUES / max(len(self._margin.constraints.labels), 1))
        sizes = [FIRST_DRAWS]
        while sizes[-1] * GROWTH <= most and not self._exact:
            sizes.append(sizes[-1] * GROWTH)
        return sizes

    def _sampled_means(self, rival: int | None, level: float, size: int) -> tuple[Floats, Floats]:
        if self._exact:
            mean, rounding = self._exact.means(np.zeros(1, np.intp), np.array([[level]]))
            return mean[0, 0], rounding[0, 0]
        sampler = (self._margin if rival is None else self._rivals[rival]).sampler(self._seed)
        block = sampler.blocks[-1]
        total, squares, weight, _ = (own[0] for own in sampler.sums([Batch(level, size, block)]))
        spread = np.sqrt(np.maximum(squares - total**2 * block / size, 0))
        occurs = weight > 0
        weight = np.where(occurs, weight, 1)
        return np.where(occurs, total / weight, self._margin.constraints.high), spread / weight

    def _reading(self, level: float, size: int) -> Reading:
        mean, noise = self._means(None, level, size)
        if level == 0 or not self._rivals:
            return Reading(mean, noise, np.zeros(len(mean)))
        with suppress(ModelError):  # such as an equilibrium that a coarse grid cannot find
            if not self._margin.doubt(level):
                gaps = abs(
                    np.array([self._means(n, level, size)[0] for n in range(len(self._rivals))])
                    - mean
                )
                error = np.maximum(gaps.max(0), SAFETY * np.sqrt((gaps**2).mean(0)))
                return Reading(mean, noise, error)
        return Reading(mean, noise, np.full(len(mean), np.inf))

    def error(self, level: float) -> Floats:
        """How far the policies' errors may move each mean."""
        return self._read(level, self._sizes[-1]).error

    def holds(self, level: float, known: float, overlooked: float = 0.0) -> bool:
        """Whether the error leaves every mean at least 0, given that they are up to `known`."""
        for size in self._sizes:
            mean, noise, error = self._read(level, size)
            # On common noise, a difference between two levels is better known than either mean.
            least = mean - np.minimum.reduce([SURE * noise, self._read(known, size).mean, mean])
            if (least >= error + overlooked).all():
                return True
            if (mean + 2 * SURE * noise < error + overlooked).any():
                break
        return False

    def fails(self, level: float, known: float, binding: int) -> bool:
        """Whether the error leaves a mean negative, given that the `binding` one is at `known`."""
        for size in self._sizes:
            mean, noise, error = self._read(level, size)
            most = mean + SURE * noise
            most[binding] = min(
                most[binding], mean[binding] - self._read(known, size).mean[binding]
            )
            if (most + error < 0).any() or most[binding] + error[binding] <= 0:
                return True
            if (mean - 2 * SURE * noise + error > 0).all():
                break
        return False

    def lower(self, known: float, grid: Floats, width: float, overlooked: float = 0.0) -> float:
        """The level up to which the true means hold, if these do up to `known`."""
        levels = np.union1d(grid[grid < known], np.maximum(known - width * np.r_[0, OFFSETS], 0))
        if self._rivals:
            unsafe = (n for n, level in enumerate(levels.tolist()) if not self.holds(level, known))
            levels = levels[: max(next(unsafe, len(levels)), 1)]
        if not overlooked:
            return float(levels[-1])
        return next((x for x in levels[::-1].tolist() if self.holds(x, known, overlooked)), 0.0)

    def upper(self, known: float, binding: int, grid: Floats, width: float) -> float | None:
        """A level by which a true mean has failed, if the `binding` one of these has by `known`."""
        near = np.minimum(known + width * np.r_[0, OFFSETS[OFFSETS <= 4]], grid[-1])
        levels = np.union1d(grid[grid > known], near).tolist()
        return next((level for level in levels if self.fails(level, known, binding)), None)

    def blur(self, grid: Floats, width: float) -> Blur:
        """Around the level at which these means cross 0."""
        safe, size = 0.0, self._sizes[min(1, len(self._sizes) - 1)]
        for level in grid.tolist():
            mean, noise = self._means(None, level, FIRST_DRAWS)
            if (mean + SURE * noise < 0).any():
                break
            safe = level if (mean >= 0).all() else safe
        else:
            return Blur(grid[-1] - self.lower(float(grid[-1]), grid, width))
        while level - safe > width / 16:
            middle = (safe + level) / 2
            passes = (self._means(None, middle, size)[0] >= 0).all()
            safe, level = (middle, level) if passes else (safe, middle)
        binding = int(self._read(level, size).mean.argmin())
        around = max(safe - width / 2, 0.0), safe, level, min(level + width / 2, grid[-1])
        before, above, below, after = (self._means(None, x, size)[0][binding] for x in around)
        jumps = above - below > abs(before - after) / 2 and not self._margin.doubt(level)
        if jumps:
            self._rivals = [*self._rivals, self._margin.hesitant()]
            self._read = cache(self._reading)
        lower, found = self.lower(safe, grid, width), self.upper(level, binding, grid, width)
        upper = 1.0 if found is None else found
        # A solver must also get through the flat part before a step.
        halfway = self._means(None, level / 2, size)[0][binding]
        slopes = (before - after) / width, (halfway - below) / max(level / 2, width)
        slope = max(min(map(abs, slopes)), 1e-300)
        reach = SOLVERS_ERRORS * self._read(level, size).noise[binding] * np.sqrt(size) / slope
        if not jumps:
            return Blur(safe - lower + upper - level, reach)
        # A policy keeps a tie until a lead is sure, so every estimate switches on one side of the
        # truth. How far shows in how much further a more hesitant one is out.
        earliest = max(min(lower, safe - REACH_BACK * (upper - safe)), 0.0)
        latest = min(max(upper, level + REACH_BACK * (safe - lower)), 1.0)
        return Blur(latest - earliest, reach, earliest, latest)
