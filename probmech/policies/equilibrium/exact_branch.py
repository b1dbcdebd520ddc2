"""The branch of logit equilibria that starts at the desired strategy, where utilities are exact.

The steps taken depend on the game alone, so no answer depends on which levels came before it.
"""

import bisect
import itertools
from collections.abc import Iterable, Iterator

import numpy as np

from probmech.policies.equilibrium.arclength import Point, Tracer
from probmech.policies.equilibrium.equations import (
    FOLLOWS,
    LEAPS,
    Equations,
    Event,
    Found,
    NoEquilibrium,
    settle,
)
from probmech.protocol import Floats

STARTS = (1e-6, 1e-4, 1e-3, 1e-2, 0.03, 0.1, 0.3, 1.0, 10.0)  # temperatures, over the stakes
COLDEST = 1e-6  # as a share of the first start; below it, rounding would decide among ties
PURE = 50  # log odds at which play is as good as pure
NEAR, DYNAMIC_STEPS = 0.05, 200


class Stretch:
    """Points of one curve, found as needed. `sign` is the way that the temperature goes."""

    def __init__(self, points: Iterable[Point], sign: int, through_folds: bool = False) -> None:
        self._coming, self.sign, self._through_folds = iter(points), sign, through_folds
        self.points = [next(self._coming)]
        self._reached = [sign * self.points[0].log_temperature]

    def around(self, log_temperature: float) -> tuple[Point, Point] | None:
        """The first two neighbours with this temperature between them, unless the stretch ends."""
        while len(self.points) < 2 or self._reached[-1] < self.sign * log_temperature:
            at_a_fold = self.points[-1].is_fold and not self._through_folds
            if at_a_fold or (point := next(self._coming, None)) is None:
                return None
            self.points.append(point)
            self._reached.append(max(self._reached[-1], self.sign * point.log_temperature))
        after = max(bisect.bisect_left(self._reached, self.sign * log_temperature), 1)
        return self.points[after - 1], self.points[after]


class ExactBranch:
    """Where the branch folds back, play jumps as logit dynamics do."""

    def __init__(self, equations: Equations) -> None:
        self._equations, self._tracer = equations, Tracer(equations)
        self._events: list[Event] = []
        self._first_start = min(STARTS[0] * equations.stakes, equations.lead / PURE)
        self._principal: Stretch | None = None
        self._origin = origin = self._start()
        self._stretches: dict[int, list[Stretch]] = {1: [], -1: []}
        for sign, point in [(1, origin), (-1, origin.reversed())] if origin else []:
            self._stretches[sign].append(Stretch(self._from(point), sign))
        if origin and origin.unstable:
            self._note("unstable", origin.log_temperature)

    def _note(self, kind: str, log_temperature: float) -> None:
        self._events.append(Event(kind, np.exp(log_temperature)))  # type: ignore[arg-type]

    def _from(self, point: Point) -> Iterator[Point]:
        return itertools.chain([point], self._tracer.walk(point, self._events))

    def at(self, temperature: float) -> Found:
        equations, coldest = self._equations, COLDEST * self._first_start
        point = self._point(np.log(max(temperature, coldest)))
        log_odds = equations.centred(point.log_odds)
        if (cooling := np.exp(point.log_temperature) / temperature) > 1.001:
            log_odds = np.where(log_odds > -PURE, log_odds, log_odds * min(cooling, 1e100))
        # Symmetry makes margins at uniform play exactly 0, and rounding must not give them a sign.
        if log_odds.min() > -1e-8 and all(
            equations.against_uniform[r].tied.all() for r in equations.scales
        ):
            log_odds = np.zeros(equations.size)
        start = np.exp(self._origin.log_temperature) if self._origin else temperature
        low, high = sorted([start, temperature])
        passed = [own for own in self._events if low <= own.temperature <= high or not self._origin]
        return Found(equations.policy(log_odds), [FOLLOWS, *map(str, passed)])

    def _point(self, log_temperature: float) -> Point:
        if self._origin is None:
            return self._between(self._from_uniform(), log_temperature)
        sign = 1 if log_temperature >= self._origin.log_temperature else -1
        stretches = self._stretches[sign]
        for stretch in stretches:  # which grows on the way
            if stretch is self._principal or stretch.around(log_temperature):
                return self._between(stretch, log_temperature)
            if np.exp(stretch.points[-1].log_temperature) <= 1.001 * self._first_start and sign < 0:
                return stretch.points[-1]
            if stretch is stretches[-1]:
                stretches.append(self._after(stretch))
        raise NoEquilibrium

    def _between(self, stretch: Stretch, log_temperature: float) -> Point:
        first = stretch.points[0]
        if stretch.sign * (first.log_temperature - log_temperature) > 0:  # all but uniform play
            found = self._tracer.at(first.log_odds, log_temperature, stretch.sign)
        else:
            pair = stretch.around(log_temperature)
            found = pair and self._tracer.between(*pair, log_temperature)
        if found:
            return found
        if np.exp(stretch.points[-1].log_temperature) <= self._first_start:
            return stretch.points[-1]
        raise NoEquilibrium

    def _start(self) -> Point | None:
        equations, coldest = self._equations, self._first_start
        desired = equations.flat(lambda role: equations.view.desired[role])
        occurs = (
            equations.flat(lambda role: equations.against_desired[role].tied.all(1, keepdims=True))
            == 0
        )
        reply = equations.gains(equations.against_desired) / coldest
        guess = np.where(desired > 0, equations.log_odds(desired), reply)

        def is_desired(point: Point) -> bool:
            # A row in which every action ties may be that of a type that cannot occur.
            counted = occurs | (equations.row_sums(np.sign(desired)) > 1)
            return equations.distance(point.probabilities * counted, desired * counted) <= NEAR

        if (point := self._tracer.at(guess, np.log(coldest), 1)) and is_desired(point):
            return point
        for temperature in sorted({coldest, *(start * equations.stakes for start in STARTS)}):
            if point := self._settle(desired, np.log(temperature), 1, stable=False):
                self._note("adrift", point.log_temperature)
                return point
        self._note("cycles", np.log(coldest))
        return None

    def _settle(
        self, start: Floats, log_temperature: float, sign: int, stable: bool
    ) -> Point | None:
        """With `stable`, the dynamics go on past an unstable equilibrium, however near."""
        equations, tracer = self._equations, self._tracer

        def reply(probabilities: Floats) -> Floats:
            return tracer.gains(probabilities) / np.exp(log_temperature)

        def solve(probabilities: Floats) -> Point | None:
            point = tracer.at(reply(probabilities), log_temperature, sign)
            if point is None or (stable and point.unstable):
                return None
            return point if equations.distance(point.probabilities, probabilities) < NEAR else None

        return settle(equations, reply, solve, start, NEAR, DYNAMIC_STEPS)

    def _after(self, ended: Stretch) -> Stretch:
        """The curve that play jumps to, from the temperature at which `ended` ends."""
        end, sign = ended.points[-1], ended.sign
        stable = not ended.points[max(len(ended.points) - 2, 0)].unstable
        for leap in LEAPS:
            landed = self._settle(
                end.probabilities, end.log_temperature + sign * leap, sign, stable
            )
            if landed is None:
                continue
            start = landed.reversed()
            back = Stretch(itertools.chain([start], self._tracer.walk(start, [])), -sign)
            if back.around(end.log_temperature):
                nearest = self._between(back, end.log_temperature + sign * 1e-5)
                if self._equations.distance(nearest.probabilities, end.probabilities) > NEAR:
                    self._note("ends", end.log_temperature)
                way_back = [
                    point.reversed()._replace(is_fold=False) for point in back.points[:0:-1]
                ]
                return Stretch(itertools.chain(way_back, self._from(landed)), sign)
        self._note("cycles", end.log_temperature)
        return self._from_uniform()

    def _from_uniform(self) -> Stretch:
        """The principal branch, which has an equilibrium at every temperature."""
        if self._principal is None:
            equations = self._equations
            start = self._tracer.at(np.zeros(equations.size), np.log(1e6 * equations.stakes), -1)
            if start is None:
                raise NoEquilibrium
            points = itertools.chain([start], self._tracer.walk(start, []))
            self._principal = Stretch(points, -1, through_folds=True)
        return self._principal
