"""The search: differential evolution over the whole box, then a local optimiser from its best.

Sampled margins are polished in stages, each on four times the draws of the last.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import optimize
from scipy.stats import qmc

from probmech.core import validation
from probmech.designer.landscape import INFEASIBLE, Landscape, Reading, Spent, holds, merit
from probmech.designer.polish import Local, Polisher
from probmech.designer.problem import Problem, Proposal
from probmech.designer.readings import SEARCH_STREAM, Question
from probmech.protocol import Floats, Mask

EXACT_FRACTIONS = np.linspace(0, 1, 64)
SURVEY_FRACTIONS = np.array([0, 0.1, 0.25, 0.45, 0.7, 1])
POLISH_FRACTIONS = np.linspace(0, 1, 5)
SURVEY_DRAWS, FIRST_DRAWS = 256, 1024  # at one level
CONTENDERS, APART = 3, 0.15  # designs that go on from the survey, and their least distance
EXACT_CAUTION, EXACT_RETRIES = 1e-7, 4
MISSED = 1e-3  # a failure this far below a reading's is no error of interpolation
INTO_A_DIP = np.linspace(0, 1 / 63, 32)
CAUTION = 3  # standard errors by which a sampled mean must hold, or fresh draws would refute it
CLEAR = 8  # standard errors from 0, past which a level needs few draws
SAMPLED_DIGITS = 6  # of a range; more would be noise
MODEL_CAUTION = 1e-4  # keeps exact means off 0, where COBYQA ends a little outside
MIN_LEVEL = 0.02  # to start polishing from, as a share of the range


class Searcher:
    """`best` is a proposal at all times, so that an interruption loses nothing."""

    method = "search"

    def __init__(
        self,
        problem: Problem,
        budget: tuple[int, int],
        seed: int,
        executor: Any,
        advance: Callable[[], object],
    ) -> None:
        """`budget` is the evaluations and the draws that each design may take."""
        self._problem, self._budget, self._seed = problem, budget, seed
        self._landscape = Landscape(problem, seed, executor, advance)
        self._exact = bool(self._landscape.reader.exact.all())
        self._has_goal = problem.objective is not None
        self.best = Proposal(problem.box.values(problem.box.first_point))

    @property
    def evaluations(self) -> int:
        return self._landscape.evaluations

    @property
    def draws(self) -> int:
        return self._landscape.draws

    def most_robust(self) -> Proposal:
        return self._search(self._problem.request.gamma_max, 0.0)

    def best_objective(self, level: float) -> Proposal:
        # A sampled bracket's lower end may lie a whole width below R.
        sampled = not self._landscape.reader.exact[:-1].all()
        beyond = self._problem.request.width if sampled and level else 0
        return self._search(min(level + beyond, 1), level)

    def _search(self, top: float, objective_level: float) -> Proposal:
        landscape = self._landscape
        landscape.max_evaluations = landscape.evaluations + self._budget[0]
        landscape.max_draws = landscape.draws + self._budget[1]
        self._top, self._objective_level = top, objective_level
        self._begin(0.0)
        try:
            contenders = self._survey()
            (self._polish_exact if self._exact else self._polish_sampled)(contenders)
        except Spent:
            return self.best._replace(stopped="budget")
        return self.best

    def _question(self, point: Floats, levels: Floats, sizes: Any, stage: int) -> Question:
        sizes = np.broadcast_to(sizes, (len(self._problem.all_margins), len(levels)))
        return Question(point.copy(), levels, sizes, stage, self._objective_level)

    def _begin(self, caution: Floats | float) -> None:
        """Scores on other noise, or with other caution, cannot be compared with those to come."""
        self._caution, self._score = caution, -np.inf

    def _keep(self, reading: Reading) -> None:
        if (value := merit(reading, self._caution)) > self._score:
            self._score, self._reading = value, reading
            near = np.flatnonzero(self._near(reading).any(0))
            limiting = tuple(reading.constraints[k] for k in near)
            digits = None if self._landscape.reader.exact.any() else SAMPLED_DIGITS
            self.best = Proposal(self._problem.box.values(reading.point, digits), limiting)

    def _near(self, reading: Reading) -> Mask:
        """The means, up to the first level at which one fails, that are at or below 0."""
        slack = reading.mean - self._caution
        first_failure = reading.levels[(slack < 0).any(1)].min(initial=1)
        reached = self._has_goal | (reading.levels <= first_failure)
        return (
            (slack <= 2 * (reading.error + MODEL_CAUTION)) & (reading.mean != 0) & reached[:, None]
        )

    # The whole box

    def _survey(self) -> list[Reading]:
        """The best designs that differential evolution finds, some way apart."""
        box, seen = self._problem.box, list[Reading]()
        levels = self._top * (EXACT_FRACTIONS if self._exact else SURVEY_FRACTIONS)
        rng = np.random.default_rng(validation.seed_sequence(self._seed, SEARCH_STREAM))
        affordable = self._landscape.affordable(
            self._question(box.first_point, levels, SURVEY_DRAWS, 0)
        )
        members = min(
            (32 if self._exact else 16) * int(np.ceil(np.sqrt(box.size))), affordable // 4
        )
        first = qmc.LatinHypercube(box.size, rng=rng).random(max(members, 5))
        first[0] = box.first_point
        history: list[float] = []

        def costs(points: Floats) -> Floats:
            questions = [self._question(point, levels, SURVEY_DRAWS, 0) for point in points.T]
            readings = self._landscape.read(questions, self._keep)
            seen[:] = _best_apart([*seen, *readings], len(first))
            history.append(self._score)
            return -np.array([merit(reading) for reading in readings])

        try:
            optimize.differential_evolution(
                costs,
                [(0, 1)] * box.size,
                init=first,
                maxiter=max(affordable // (2 * len(first)) - 1, 0),
                tol=0,
                callback=lambda intermediate_result: self._has_settled(history),
                polish=False,
                vectorized=True,
                updating="deferred",
                rng=rng,
            )
        except RuntimeError as error:  # SciPy words a model's ValueError as a fault of its own
            if isinstance(error.__cause__, TypeError | ValueError):
                raise error.__cause__ from None
            raise
        return seen[:CONTENDERS]

    def _has_settled(self, history: list[float]) -> bool:
        """Whether the last generations have gained too little, or there is nothing left to gain."""
        if not self._has_goal and history[-1] >= self._top:
            return True
        patience, gain = (5, 1e-3) if self._exact else (1, 0.02)
        patience *= 1 if holds(history[-1], self._has_goal) else 4
        return len(history) > patience and history[-1] - history[-1 - patience] < gain

    # One neighbourhood

    def _level(self, reading: Reading) -> float:
        """Where to start polishing from."""
        if self._has_goal:
            return self._top
        return float(np.clip(merit(reading), MIN_LEVEL * self._top, self._top))

    def _polisher(
        self, question: Question, start: Reading, caution: Floats, fixed: int = 0
    ) -> Polisher:
        top = 0.0 if self._has_goal else self._top
        local = Local(start, question, self._problem.box.continuous, top, caution, fixed)
        return Polisher(self._landscape, local, self._keep)

    def _polish_exact(self, contenders: list[Reading]) -> None:
        """Polish each, and keep the best by the exact solver, which sees between the levels."""
        best, (best_value, _), watched = self.best, self._verified(), np.empty(0)
        try:
            for reading in contenders:
                for retry in range(EXACT_RETRIES):
                    if not self._has_goal and best_value >= self._top:
                        return
                    self._climb(reading, watched, EXACT_CAUTION * 10**retry)
                    (value, missed), reading = self._verified(), self._reading
                    if value > best_value:
                        best, best_value = self.best, value
                    if missed is None:
                        break
                    # A dip lies between two of the levels, so look there too, and stay further off.
                    watched = np.append(watched, missed + INTO_A_DIP)
        finally:
            self.best = best

    def _climb(self, reading: Reading, watched: Floats, caution: float) -> None:
        level = self._level(reading)
        levels = np.append(np.minimum(watched, level), level * EXACT_FRACTIONS)
        question = self._question(reading.point, levels, 0, 0)
        self._begin(0.0)
        (start,) = self._landscape.read([question], self._keep)
        cautions = np.full(start.mean.shape, caution)
        self._polisher(question, start, cautions, len(watched)).by_gradients()

    def _verified(self) -> tuple[float, float | None]:
        """The best design's true score, and the level of a failure that its reading missed."""
        if not holds(self._score, self._has_goal):
            return self._score, None
        reach = self._problem.reach(self.best.values)
        if self._has_goal:
            return (self._score, None) if reach.covers(self._top) else (INFEASIBLE, reach.failure)
        return reach.lower, reach.failure if reach.failure < self._score - MISSED else None

    def _polish_sampled(self, contenders: list[Reading]) -> None:
        reading, stage = contenders[0], 0
        while True:
            stage += 1
            size = FIRST_DRAWS * 4 ** (stage - 1)
            contenders = self._ranked(contenders, size, stage)
            reading = contenders[0]
            levels = self._level(reading) * POLISH_FRACTIONS
            question = self._question(
                reading.point, levels, self._sizes(reading, levels, size), stage
            )
            (start,) = self._landscape.read([question], lambda _: None)
            caution = CAUTION * start.error
            if not self._has_goal and levels[-1] < self._top:
                caution[-1] = 0  # here a mean is meant to cross 0
            self._begin(caution)
            self._keep(start)
            if not self._has_goal and self._score >= self._top:
                return
            polisher = self._polisher(question, start, caution + start.error / 2 + MODEL_CAUTION)
            polisher.by_models(0.15 / 1.6**stage)
            reading = self._reading
            if not holds(merit(reading, -CAUTION * start.error), self._has_goal) and stage > 1:
                return  # more draws would not make it hold
            price = polisher.price(reading, self._near(reading), caution + start.error)
            unit = self._landscape.goal_range if self._has_goal else 1
            settled = price <= unit * self._problem.request.width / 2 and len(contenders) == 1
            if settled and stage > 1 and holds(self._score, self._has_goal):
                return
            contenders[0] = reading

    def _ranked(self, contenders: list[Reading], size: int, stage: int) -> list[Reading]:
        """The best first, by new draws, and without those that are plainly worse than it."""
        unit = self._landscape.goal_range if self._has_goal else 1
        gap = unit * 0.04 / 2**stage
        close = [own for own in contenders if merit(own) >= merit(contenders[0]) - gap]
        if len(close) == 1 or gap < unit * self._problem.request.width / 2:
            return close[:1]
        levels = min(1.1 * self._level(close[0]), self._top) * np.array([0, 0.8, 1])
        sizes = np.max([self._sizes(own, levels, size) for own in close], axis=0)
        questions = [self._question(own.point, levels, sizes, stage) for own in close]
        return sorted(self._landscape.read(questions, lambda _: None), key=merit, reverse=True)

    def _sizes(self, reading: Reading, levels: Floats, size: int) -> np.ndarray:
        """All the draws where a margin is near 0, and a few elsewhere."""
        sizes = np.full((len(self._problem.all_margins), len(levels)), size)
        clearance = reading.mean - CLEAR * reading.error
        for number in range(len(self._problem.margins)):
            least = clearance[:, self._landscape.owners == number].min(1, initial=np.inf)
            clear = np.interp(levels, reading.levels, least) > 0
            sizes[number, clear] = max(size // 16, SURVEY_DRAWS)
        return sizes


def _best_apart(readings: list[Reading], most: int) -> list[Reading]:
    """The best of the readings, passing over any that lies near a better one."""
    kept: list[Reading] = []
    for reading in sorted(readings, key=merit, reverse=True):
        gaps = (abs(reading.point - other.point) for other in kept)
        if all(gap.max() > APART for gap in gaps) and len(kept) < most:
            kept.append(reading)
    return kept
