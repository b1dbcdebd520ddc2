"""Scores of designs that are informative everywhere, and the budget that reading them spends."""

from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np

from probmech.designer.problem import Constraint, Problem
from probmech.designer.readings import Means, Question, Reader
from probmech.protocol import Floats
from probmech.sweeps import executors

EXACT_TASK = 16  # designs that are worth sending to a worker together
INFEASIBLE = -1e6  # below any objective, which is scaled to a spread of about 1
TIE_BREAK = 1e-6


class Spent(Exception):
    """The budget allows no further reading."""


class Reading(NamedTuple):
    """One design. Each column is in units of how much it varied among the first designs read."""

    point: Floats
    levels: Floats
    mean: Floats  # (levels, constraints of all margins)
    error: Floats
    constraints: list[Constraint]  # what each column is
    goal: Floats  # the objective's constraints; empty without one


def merit(reading: Reading, caution: Floats | float = 0.0) -> float:
    """The higher the better, once `caution` is taken off the means.

    R alone is 0 for most designs, which leaves nothing to climb. So a design that fails scores by
    how much it does, below all those that hold.
    """
    order = np.argsort(reading.levels, kind="stable")
    slack, levels = (reading.mean - caution)[order], reading.levels[order]
    least = slack.min(1, initial=np.inf)
    if reading.goal.size:
        return float(reading.goal.min() if least.min() >= 0 else INFEASIBLE + least.min())
    if least.min() >= 0:
        return float(levels[-1] + TIE_BREAK * min(least[-1], 1))
    if (first := int((least < 0).argmax())) == 0:
        return float(least[0])
    before, after = slack[first - 1 : first + 1, slack[first] < 0]
    share = (before / (before - after)).min()
    step = levels[first] - levels[first - 1]
    return float(levels[first - 1] + share * step + TIE_BREAK * least[first])


def holds(value: float, has_goal: bool) -> bool:
    """Whether a score is that of a design which breaks no constraint outright."""
    return value > (INFEASIBLE if has_goal else 0)


class Landscape:
    """Reads designs within a budget, on an executor if there is one."""

    def __init__(
        self, problem: Problem, seed: int, executor: Any, advance: Callable[[], object]
    ) -> None:
        self._problem, self._executor, self._advance = problem, executor, advance
        self.reader = Reader(problem, seed)
        self.evaluations = self.draws = 0
        self.max_evaluations = self.max_draws = 0
        self._scales: list[Floats] = []

    @property
    def owners(self) -> np.ndarray:
        """The margin that each column of a reading belongs to."""
        counts = [len(scale) for scale in self._scales[: len(self._problem.margins)]]
        return np.repeat(np.arange(len(counts)), counts)

    @property
    def goal_range(self) -> float:
        """The width of the objective's bounds, in the units of a reading."""
        bounds = self._problem.all_margins[-1].constraints
        return float((bounds.high - bounds.low).max() / self._scales[-1][0])

    def affordable(self, question: Question) -> int:
        by_draws = (self.max_draws - self.draws) // max(self.reader.cost(question), 1)
        left = self.max_evaluations - self.evaluations
        return left if self.reader.exact.all() else min(left, by_draws)

    def read(self, questions: Sequence[Question], keep: Callable[[Reading], None]) -> list[Reading]:
        """Read questions of one cost. `keep` sees each reading, even if the rest are cut short."""
        allowed = questions[: max(self.affordable(questions[0]), 0)]
        found: dict[int, list[Means]] = {}
        try:
            self._fill(found, allowed)
        finally:
            if found and not self._scales:
                self._scales = self._typical(list(found.values()))
            readings = [self._scaled(questions[at], found[at]) for at in sorted(found)]
            for reading in readings:
                keep(reading)
        if len(allowed) < len(questions):
            raise Spent
        return readings

    def _fill(self, found: dict[int, list[Means]], questions: Sequence[Question]) -> None:
        here = self._executor is None or len(questions) < 2
        step = EXACT_TASK if self.reader.exact.all() and not here else 1
        tasks = [questions[at : at + step] for at in range(0, len(questions), step)]

        def record(number: int, answers: list[list[Means]]) -> None:
            for at, answer in enumerate(answers, number * step):
                found[at] = answer
                self.evaluations += 1
                self.draws += self.reader.cost(questions[at])
                self._advance()

        if here:
            for number, task in enumerate(tasks):
                record(number, self.reader(task))
            return
        with closing(executors.completed(self._executor, self.reader, tasks)) as stream:
            for number, future in stream:
                record(number, future.result())

    def _typical(self, answers: list[list[Means]]) -> list[Floats]:
        """How much each constraint varies, so that money and probabilities can be compared."""
        scales = []
        for number, each in enumerate(zip(*answers, strict=True)):
            count = max(own.mean.shape[1] for own in each)
            means = np.concatenate([_widened(own.mean, count) for own in each])
            means = np.where(np.isfinite(means), means, 0)
            spread, size = means.std(0), abs(means).max(0, initial=0)
            scale = np.where(spread > 1e-9 * size, spread, np.where(size > 0, size, 1))
            is_goal = number == len(self._problem.margins)
            scales.append(np.full(count, scale.max()) if is_goal else scale)
        return scales

    def _scaled(self, question: Question, answer: list[Means]) -> Reading:
        means, errors, constraints, count = [], [], [], len(self._problem.margins)
        for number, (own, scale) in enumerate(zip(answer, self._scales, strict=True)):
            means.append(np.minimum(_widened(own.mean, len(scale)) / scale, -INFEASIBLE))
            errors.append(_widened(own.error, len(scale)) / scale)
            columns = np.arange(len(scale))
            if 0 < own.mean.shape[1] != len(scale):
                columns[:] = own.mean[-1].argmin()
            if number < count:
                constraints += [(number, column) for column in columns.tolist()]
        return Reading(
            question.point,
            question.levels,
            np.hstack(means[:count]),
            np.hstack(errors[:count]),
            constraints,
            means[count][0] if len(means) > count else np.empty(0),
        )


def _widened(values: Floats, count: int) -> Floats:
    """Where a design changes which constraints there are, their least stands for them all."""
    if values.shape[1] == count:
        return values
    return np.repeat(values.min(1, keepdims=True, initial=np.inf), count, axis=1)
