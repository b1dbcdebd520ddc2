"""The proven optimum, where means are affine in the parameters or are minima of such means.

A design with R above a level satisfies each constraint at any lower level, and under any one attack
of a worst case. So if a linear program over some of those rows has no solution, no design has. If
it has one, the exact solver checks it, and whatever fails becomes a new row.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

import numpy as np

from probmech.designer import programs
from probmech.designer.box import Values
from probmech.designer.problem import Constraint, Problem, Proposal, Reach, margin_at, means_at
from probmech.designer.rows import Plane, Rows
from probmech.protocol import Floats

PRECISION = 2e-7  # of the bisection on the level
MAX_CUTS = 300  # rounds of new rows at one level
MAX_NEW_LEVELS = 4  # for one margin in one round
PAST_A_FAILURE = np.union1d(np.geomspace(1e-6, 1 / 32, 31), np.linspace(0, 1, 33))
DIGITS = range(2, 15)


class _Source:
    """The rows of one margin."""

    def __init__(self, problem: Problem, number: int, degree: float) -> None:
        self.margin, self._box = problem.all_margins[number], problem.box
        self._plane = partial(Plane, box=self._box, degree=degree, number=number)
        self.concave = bool(getattr(self.margin, "concave", False))
        self.planes = [] if self.concave else [self._plane(self.margin)]
        self.has_failed = False  # above level 0; until it has, its rows at 0 may well be all

    def cut(self, point: Floats, levels: Sequence[float], likely: Iterable[float] = ()) -> Rows:
        """Rows that equal the means at `point`, and that no mean exceeds anywhere."""
        if not self.concave:
            return self.planes[0].rows(levels, likely)
        tangent = margin_at(self.margin, self._box.values(point)).tangent(max(levels))  # type: ignore[attr-defined]
        self.planes.append(self._plane(tangent))
        return self.planes[-1].rows([max(levels)])

    def rows(
        self, point: Floats, level: float, recent: set[Plane], likely: Iterable[float]
    ) -> list[Rows]:
        """Rows to begin a level with: for a worst case, those of the attacks that last mattered."""
        if not self.concave:
            return [self.cut(point, [level], likely)]
        planes = [plane for plane in self.planes if plane in recent]
        return [plane.rows([level]) for plane in planes] or [self.cut(point, [level])]

    def broken(self, point: Floats, level: float) -> list[Rows]:
        """Rows that `point` breaks, among those that cost nothing more to read."""
        return [] if self.concave else self.planes[0].broken(point, level)


class LinearDesigner:
    """`best` is a proposal at all times, so that an interruption loses nothing."""

    method = "linear programming"
    draws = 0

    def __init__(
        self, problem: Problem, degrees: Sequence[float], advance: Callable[[], object]
    ) -> None:
        self._problem, self._degrees, self._advance = problem, degrees, advance
        self._point = problem.box.first_point
        self._reach = Reach(-1.0, -1.0)
        self._recent: set[Plane] = set()
        self._sources: list[_Source] = []
        self._low, self._top = 0.0, problem.request.gamma_max  # the ends of the bisection
        self._robust = self.best = Proposal(problem.box.values(self._point), bound=1.0)
        self.evaluations = 0

    def most_robust(self) -> Proposal:
        """Bisect on the level. A design that was found settles all levels up to its own R."""
        problem = self._problem
        self._sources = [_Source(problem, *each) for each in enumerate(self._degrees)]
        first = [source.cut(self._point, [0.0], self._upcoming()) for source in self._constraints]
        self._rows = Rows.joined(first).as_constraints()
        if self._attempt(0.0):
            self._check(problem.box.first_point)
            level = self._top
            while self._top - max(self._low, self._reach.lower) > PRECISION:
                if self._reach.covers(level) or self._attempt(level):
                    self._low = level
                else:
                    self._top = level
                level = (self._low + self._top) / 2
        elif self._reach.lower < 0:
            self._check(programs.deepest_point(self._rows).point)

        def as_good(reach: Reach, _: Values) -> bool:
            ends = self._reach.lower == problem.request.gamma_max
            return reach.covers(max(self._reach.lower - PRECISION * (not ends), 0))

        if self._reach.covers(0):
            self.best = self.best._replace(values=self._shortest(self._point, as_good))
        gap = self.best.bound - self._top
        if self._reach.lower < problem.request.gamma_max and gap > 10 * PRECISION:
            self.best = self.best._replace(stopped="rounding")
        self._robust = self.best
        return self.best

    def best_objective(self, level: float) -> Proposal:
        """Call `most_robust` first. Its design stands in where none is found for this level."""
        self.best = self._robust._replace(bound=np.nan)
        if not (self._reach.covers(level) or self._attempt(level)):
            return self._robust._replace(bound=np.nan)
        source, box = self._sources[-1], self._problem.box
        self._begin(level)
        goals = source.cut(self._point, [level])
        scale = abs(goals.slopes).sum(1).max()
        for _ in range(MAX_CUTS):
            rows = self._rows.only(self._rows.levels <= level)
            try:
                found = programs.best_point(goals, rows, programs.deepest_point(rows).room)
            except ArithmeticError:
                break
            self.best = self.best._replace(bound=found.bound)
            hopeless = rows.shortfall(found.point).any()
            if not hopeless and self._cut_for_free(found.point, level):
                continue
            values = box.values(found.point)
            reach, value = self._solve(found.point), self._objective(values, level)
            settled = value >= found.value - programs.BACK_OFF * scale or not source.concave
            if not settled:
                goals = Rows.joined([goals, source.cut(found.point, [level])])
            if not reach.covers(level):
                if hopeless or not self._cut(found.point, reach, level):
                    break
            elif settled:
                least = value - programs.BACK_OFF * scale

                def as_good(reach: Reach, values: Values, least: float = least) -> bool:
                    return reach.covers(level) and self._objective(values, level) >= least

                limiting = _named(rows.only(found.active))
                return Proposal(self._shortest(found.point, as_good), limiting, found.bound)
        return self.best._replace(stopped="rounding")

    @property
    def _constraints(self) -> list[_Source]:
        return self._sources[: len(self._problem.margins)]

    def _upcoming(self) -> Iterator[float]:
        """The levels that the bisection may yet try, the nearest steps first."""
        yield self._top
        stretches = deque([(self._low, self._top)])
        while stretches:
            low, top = stretches.popleft()
            if top - max(low, self._reach.lower) > PRECISION:
                if (middle := (low + top) / 2) > self._reach.lower:
                    yield middle
                stretches += [(low, middle), (middle, top)]

    def _begin(self, level: float) -> None:
        for source in self._constraints:
            if source.has_failed:
                rows = source.rows(self._point, level, self._recent, self._upcoming())
                self._add(Rows.joined(rows))

    def _add(self, rows: Rows) -> Rows:
        rows = rows.as_constraints()
        self._rows = Rows.joined([self._rows, rows])
        return rows

    def _attempt(self, level: float) -> bool:
        """Whether a design was found that holds up to `level`. If none can, the bound falls."""
        self._begin(level)
        for _ in range(MAX_CUTS):
            rows = self._rows.only(self._rows.levels <= level)
            try:
                found = programs.deepest_point(rows)
            except ArithmeticError:
                return False
            active = rows.only(found.active)
            self._recent = set(active.planes)
            if found.bound < 0:
                if (bound := float(active.levels.max(initial=0))) <= self.best.bound:
                    self.best = self.best._replace(bound=bound, limiting=_named(active))
                return False
            # Rounding may leave a program without a solution, and without a proof of that.
            hopeless = rows.shortfall(found.point).any()
            if not hopeless and self._cut_for_free(found.point, level):
                continue
            if (reach := self._check(found.point)).covers(level):
                return True
            if hopeless or not self._cut(found.point, reach, level):
                return False
        return False

    def _solve(self, point: Floats) -> Reach:
        self.evaluations += 1
        self._advance()
        return self._problem.reach(self._problem.box.values(point))

    def _check(self, point: Floats) -> Reach:
        """Solve a design, and keep it if it is the most robust so far."""
        if (reach := self._solve(point)) > self._reach:
            self.best = self.best._replace(values=self._problem.box.values(point))
            self._point, self._reach = point, reach
        return reach

    def _cut_for_free(self, point: Floats, level: float) -> bool:
        """Add rows that `point` breaks at levels which were read already. False if none does."""
        progress = False
        for source in self._constraints:
            if broken := [rows for rows in source.broken(point, level) if len(rows.levels)]:
                added = len(self._add(Rows.joined(broken)).levels) > 0
                source.has_failed |= added and level > 0
                progress |= added
        return progress

    def _cut(self, point: Floats, reach: Reach, level: float) -> bool:
        """Add rows where `point` fails by most. False if only rounding separates it from them."""
        start = min(reach.failure, level)
        levels = np.minimum(start + (level - start) * PAST_A_FAILURE, level)
        values, progress = self._problem.box.values(point), False
        for source in self._constraints:
            mean, error = means_at(margin_at(source.margin, values).expectation(), levels)
            if (failing := (mean < -error).any(0)).any():
                deepest = np.unique(levels[mean[:, failing].argmin(0)])[:MAX_NEW_LEVELS]
                source.has_failed |= level > 0
                nearby = levels[np.argsort(abs(levels - deepest[0]))].tolist()
                added = self._add(source.cut(point, deepest.tolist(), dict.fromkeys(nearby)))
                progress |= bool(added.shortfall(point).any())
        return progress

    def _objective(self, values: Values, level: float) -> float:
        margin = margin_at(self._sources[-1].margin, values)
        return float(means_at(margin.expectation(), [level])[0].min())

    def _shortest(self, point: Floats, as_good: Callable[[Reach, Values], bool]) -> Values:
        """The design in as few digits as lose nothing, so that a printed copy of it works too."""
        for digits in DIGITS:
            values = self._problem.box.values(point, digits)
            if as_good(self._problem.reach(values), values):
                return values
        return self._problem.box.values(point)


def _named(rows: Rows) -> tuple[Constraint, ...]:
    return tuple(zip([plane.number for plane in rows.planes], rows.columns.tolist(), strict=True))
