"""CABS: bisection by Hoeffding sign tests. These are the paper's Algorithms 1 to 3, repaired."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from probmech.core import validation
from probmech.protocol import Batch, Floats
from probmech.solvers.betting.rounds import WIDEST_UNCROSSED
from probmech.solvers.betting.tally import Tally
from probmech.solvers.outcome import Outcome, status_of
from probmech.solvers.pool import Pool
from probmech.solvers.request import Request


@dataclass(frozen=True)
class Settings:
    """The checked options of `cabs`."""

    delta: float
    depth: int
    gamma_c: float
    max_draws: int
    width: float | None
    epsilon_floor: float | None = None
    rule: str = "valid"
    test_ends: bool = True

    @property
    def gamma_max(self) -> float:
        return min(self.gamma_c, 1.0)

    @property
    def alpha(self) -> float:
        """The error rate of one test. A step has two, and so do the ends together."""
        return -math.expm1(math.log1p(-self.delta) / (self.depth + self.test_ends)) / 2


def settings_for(asked: Request) -> Settings:
    """Settings that normally reach the width. Spare steps cost little, since it stops there."""
    depth = max(math.ceil(math.log2(asked.gamma_max / asked.width)), 0) + 4
    return Settings(asked.delta, depth, asked.gamma_max, asked.max_draws, asked.width)


def solve(pool: Pool, settings: Settings, progress: bool | None) -> Outcome:
    with validation.progress_bar(progress, unit=" draws", unit_scale=True) as bar:
        search = _Search(pool, settings, bar)
        try:
            for level in search.schedule():
                search.test(level)
            stopped = "depth"
        except _Spent:
            stopped = "budget"
        except KeyboardInterrupt:
            stopped = "interrupted"

    (points, binding), (tally, history) = search.arms, search.record
    upper = 1.0 if binding is None else points[-1]
    return Outcome(
        lower=points[0],
        upper=upper,
        status=status_of(upper, crossed=binding is not None, cleared=points[0] == search.top),
        stopped="width" if search.narrow and stopped != "interrupted" else stopped,
        table=tally.table(),
        binding=binding,
        history=np.reshape(history, (-1, 2)),
        rounds=len(history),
    )


class _Arms(NamedTuple):
    """The paper's set A, ascending, and the constraint shown to be negative at its last point."""

    points: tuple[float, ...]
    binding: int | None = None


class _Spent(Exception):
    """The budget ran out in the middle of a test."""


class _Search:
    """Averages and epsilons are in units of each constraint's range.

    `arms` and `record` are each replaced as a whole, so an interrupt leaves them consistent.
    """

    def __init__(self, pool: Pool, settings: Settings, bar: tqdm) -> None:
        self.pool, self.settings, self.bar, self.top = pool, settings, bar, settings.gamma_max
        self.columns = np.flatnonzero(pool.constraints.low < 0)  # the others cannot fail
        self.ranges = pool.ranges[self.columns]
        self.cost = len(pool.owners(self.columns))  # runs of a model in one draw
        self.left = settings.max_draws // max(self.cost, 1)
        self.arms = _Arms((0.0, settings.gamma_c) if self.cost else (self.top,))
        tally = Tally.open(np.ones(1), self.columns, np.array([self.top]))
        self.record: tuple[Tally, tuple[tuple[float, int], ...]] = tally, ()

    @property
    def narrow(self) -> bool:
        points = self.arms.points
        return min(points[-1], self.top) - points[0] <= (self.settings.width or 0)

    def schedule(self) -> Iterator[float]:
        """Algorithm 3: the levels to test, each chosen once the one before has been."""
        if self.settings.test_ends and self.cost:
            yield 0.0
        for _ in range(self.settings.depth):
            sides = [slice(2), slice(-2, None)] if len(self.arms.points) > 2 else [slice(2)]
            for side in sides:
                midpoint = sum(self.arms.points[side]) / 2
                if not self.narrow and midpoint <= self.top:
                    yield midpoint
        # The top comes last: passing there says nothing of a dip that a midpoint would have shown.
        if self.settings.test_ends and self.arms.binding is None and self.arms.points[0] < self.top:
            yield self.top

    def test(self, level: float) -> None:
        """Algorithms 1 and 2: look at ever smaller epsilon, until `level` shows its sign."""
        points = tuple(sorted({*self.arms.points, level}))
        index, floor = points.index(level), self._floor()
        halvings = max(math.ceil(-math.log2(floor)), 0)
        printed = self.settings.rule == "printed"
        # Any of the constraints could look negative by chance, so they share the error rate.
        alpha = self.settings.alpha / len(self.columns) / (1 if printed else halvings + 1)
        epsilon = max(1.0, floor) if printed else floor * 2**halvings
        drawn, total = 0, np.zeros(len(self.columns))
        while True:
            needed = math.ceil(math.log(1 / alpha) / (2 * epsilon**2))
            if needed > drawn:
                total, drawn = total + self._draw(level, needed - drawn), needed
            average = total / (drawn * self.ranges)
            lowest = float(average.min())
            if abs(lowest) > epsilon or epsilon <= floor:
                break
            epsilon = max(min(abs(lowest), 0.999 * epsilon), floor) if printed else epsilon / 2
        if lowest < -epsilon:
            self.arms = _Arms(points[: index + 1], int(self.columns[average.argmin()]))
        else:
            self.arms = _Arms(points[index:] if lowest > epsilon else points, self.arms.binding)

    def _draw(self, level: float, size: int) -> Floats:
        taken = min(size, self.left)
        if taken:
            sums = self.pool.sums([Batch(level, taken)], self.columns)
            tally, history = self.record
            tally = tally.after(np.array([level]), np.array([taken], float), np.ones(1), sums)
            self.record = tally, (*history, (level, taken * self.cost))
            self.left -= taken
            self.bar.update(taken * self.cost)
        if taken < size:
            raise _Spent
        return sums.total[0]

    def _floor(self) -> float:
        """The next test's smallest epsilon. It depends on earlier tests only."""
        settings = self.settings
        if settings.epsilon_floor is not None:
            return max(settings.epsilon_floor / self.ranges.max(), 1e-100)
        # A test that gives up is then within half a width of the root, if the budget allows.
        width = settings.width or 4 * self.top * 0.5**settings.depth
        if settings.width and self.arms.binding is None:
            width = min(width, WIDEST_UNCROSSED * self.top)
        nats = math.log(16 * len(self.columns) / settings.alpha)
        return max(self._slope() * width / 4, math.sqrt(nats / (2 * max(self.left / 4, 1))))

    def _slope(self) -> float:
        """Of the lowest average, across the arms or else between the two levels nearest them."""
        tally, points = self.record[0], self.arms.points
        drawn = tally.levels[tally.draws[0] > 0]
        if len(drawn) < 2:
            return 0.5
        outside = np.maximum(points[0] - drawn, drawn - points[-1]).clip(0)
        ends = drawn[outside <= np.sort(outside)[1]]
        draws, total, _ = tally.at(ends[[0, -1]]).pooled()
        first, last = (total / np.outer(draws, self.ranges)).min(1)
        return float(abs(first - last) / (ends[-1] - ends[0]))
