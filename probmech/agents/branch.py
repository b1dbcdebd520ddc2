"""The branch of logit equilibria that starts at the desired strategy, by continuation.

The steps taken depend on the game alone, so no answer depends on which levels came before it.
"""

import bisect
from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from probmech.agents.fixed_point import LogitEquations, Point
from probmech.game.policy import View
from probmech.protocol import Floats

STARTS = (1e-6, 1e-4, 1e-3, 1e-2, 0.03, 0.1, 0.3, 1.0, 10.0)  # temperatures, over the stakes
LEAPS = (0.02, 0.2, 0.7, 2.0, 5.0)  # in log temperature, past the end of a branch
SURE = 10  # log odds at which play is as good as pure
LONGEST_STEP, MAX_STEPS = 0.7, 5000


class Event(NamedTuple):
    kind: Literal["adrift", "unstable", "stable", "ends"]
    temperature: float


class NoEquilibrium(Exception):
    """Newton's method and logit dynamics both failed."""


def _extrapolate(before: Point, last: Point, temperature: float) -> Point:
    span = last.temperature - before.temperature
    share = (temperature - last.temperature) / span if span else 0.0
    return Point(temperature, last.utilities + share * (last.utilities - before.utilities))


class Branch:
    """Equilibria at every temperature. Where a branch ends, it jumps as logit dynamics do."""

    def __init__(self, view: View) -> None:
        self.equations = equations = LogitEquations(view)
        self.near, self.finest = equations.effort.near, equations.effort.finest
        self.events: list[Event] = []
        self.origin = origin = self._start(view.desired)
        self.points = [origin]
        if equations.unstable(origin):
            self.events.append(Event("unstable", origin.temperature))
        self.onward = {sign: self._follow(origin, sign) for sign in (1, -1)}

    def at(self, temperature: float) -> Floats:
        """The policy at a positive temperature. Raises `NoEquilibrium` if none is found."""
        while temperature > self.points[-1].temperature:
            self.points.append(self._next(1))
        while temperature <= self.points[0].temperature:
            self.points.insert(0, self._next(-1))
        above = bisect.bisect_left(self.points, temperature, key=lambda point: point.temperature)
        policy = self._between(self.points[above - 1], self.points[above], temperature).policy
        uniform = self.equations.view.uniform
        # Symmetry makes margins at uniform play exactly 0, and rounding must not give them a sign.
        merged = self.equations.uniform_solves and abs(policy - uniform).max() < 1e-9
        return uniform if merged else policy

    def passed(self, temperature: float) -> list[Event]:
        """What happens between the start of the branch and a temperature that it has reached."""
        low, high = sorted([self.origin.temperature, temperature])
        return [event for event in self.events if low <= event.temperature <= high]

    def _next(self, sign: int) -> Point:
        if (point := next(self.onward[sign], None)) is None:
            raise NoEquilibrium
        return point

    def _between(self, left: Point, right: Point, temperature: float) -> Point:
        for guess in (_extrapolate(left, right, temperature), left, right):
            guess = Point(temperature, guess.utilities)
            found = self.equations.correct(guess)
            if (
                found is not None
                and min(found.distance(left), found.distance(right)) <= 2 * self.near
            ):
                return found
        raise NoEquilibrium

    def _start(self, desired: Floats) -> Point:
        equations = self.equations
        coldest = max(STARTS[0] * equations.stakes, 10 * equations.tolerance)
        if (
            equations.lead > equations.tolerance
        ):  # desired play is then clear, however rough the table
            coldest = min(coldest, equations.lead / SURE)
        for temperature in sorted({max(start * equations.stakes, coldest) for start in STARTS}):
            if (point := equations.settle(desired, temperature)) is not None:
                played = equations.view.expected_utility(desired).any(1)
                if temperature > coldest or abs(point.policy - desired)[played].sum() > self.near:
                    self.events.append(Event("adrift", temperature))
                return point
        raise NoEquilibrium

    def _follow(self, point: Point, sign: int) -> Iterator[Point]:
        """Points at rising or falling temperatures, for as long as any can be found."""
        while True:
            end = point
            for end in self._walk(point, sign, self.events):
                yield end
            leaps = (end.temperature * np.exp(sign * leap) for leap in LEAPS)
            stable = not self.equations.unstable(end)
            landings = (self.equations.settle(end.policy, t, stable=stable) for t in leaps)
            if (landed := next(filter(None, landings), None)) is None:
                return
            stop = end.temperature * np.exp(sign * self.finest)
            way_back = [landed, *self._walk(landed, -sign, [], stop)]
            if way_back[-1].distance(end) > self.near:
                self.events.append(Event("ends", end.temperature))
            yield from reversed(way_back)
            point = landed

    def _walk(
        self, last: Point, sign: int, events: list[Event], stop: float | None = None
    ) -> Iterator[Point]:
        """Step along one branch until it ends, or as far as `stop`."""
        equations, before, step = self.equations, last, max(0.05, 6 * self.finest)
        unstable = equations.unstable(last)
        for _ in range(MAX_STEPS):
            if step < self.finest or (stop and sign * (stop - last.temperature) <= 0):
                return
            temperature = float(last.temperature * np.exp(sign * step))
            if stop:
                temperature = min(temperature, stop) if sign > 0 else max(temperature, stop)
            point = self._advance(last, _extrapolate(before, last, temperature))
            # A change of stability is approached in short steps, since a fold may hide there.
            changes = point is not None and equations.unstable(point) != unstable
            short = step <= max(4 * self.finest, 1e-7)
            if point is None or (changes and (not short or equations.past_a_fold(point))):
                step /= 3
                continue
            if changes:
                unstable = not unstable
                above_is_unstable = unstable == (sign > 0)
                events.append(Event("unstable" if above_is_unstable else "stable", temperature))
            before, last, step = last, point, min(1.5 * step, LONGEST_STEP)
            yield point

    def _advance(self, last: Point, guess: Point) -> Point | None:
        """Correct a guess. A large correction may have led to another branch, so it is refused."""
        move = guess.distance(last)
        if move > self.near or (point := self.equations.correct(guess)) is None:
            return None
        return point if point.distance(guess) <= max(move / 4, self.equations.effort.slip) else None
