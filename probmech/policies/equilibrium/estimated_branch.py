"""The branch of logit equilibria that starts at the desired strategy, by steps in the temperature.

This serves where utilities are estimated, or too many for a Jacobian. The steps depend on the game
and the sample alone. Between them the utilities are interpolated.
"""

import bisect
from collections.abc import Iterator
from functools import reduce
from operator import add

import numpy as np

from probmech.game.reasoning import SURE, ByRole, Policy, Worth
from probmech.policies.equilibrium.anderson import Point, Solver
from probmech.policies.equilibrium.equations import (
    FOLLOWS,
    LEAPS,
    Equations,
    Event,
    Found,
    NoEquilibrium,
    settle,
)
from probmech.policies.finite_choice import log_odds
from probmech.policies.interval_choice import IntervalChoice
from probmech.protocol import Floats

# In log temperature, at the coarsest accuracy. Each step of it shortens them by SHORTENING.
LONGEST_STEP, SHORTEST_STEP, SHORTENING = 0.9, 0.03, 0.65
NEAR, SLIP = 0.3, 0.05  # the most probability that a step moves, and a correction that is harmless
DYNAMIC_STEPS, MAX_STEPS = 40, 300
PURE = 10  # log odds at which play is as good as pure
RESOLVED = 5  # nodes that a density must spread over
HOTTEST = 10  # over the stakes; above it the utilities are those against uniform play
LEEWAY = 0.7  # noise can move the end of a branch down to this share of its temperature
DOUBT = (
    "Near γ = {:.2g} the branch of logit equilibria splits or ends, and errors in the estimated "
    "utilities would choose the way on. For exact utilities, use finite types and actions, with "
    "few agents or symmetric=True."
)
ROUGH_END = "With estimated utilities, the level at which a branch ends is known only roughly."


class EstimatedBranch:
    def __init__(self, equations: Equations) -> None:
        self._equations, self._solver, view = equations, Solver(equations), equations.view
        factor = SHORTENING**view.step * np.random.default_rng(view.seed).uniform(0.85, 1)
        self._longest, self._shortest = LONGEST_STEP * factor, SHORTEST_STEP * factor
        self._events: list[Event] = []
        self._doubtful_from = np.inf
        coldest = self._coldest()
        origin = self._start(coldest)
        self._stretches = [[origin, *self._walk(self._solver, origin, -1, coldest)][::-1]]
        if self._stretches[0][0].temperature > 3 * coldest:
            raise NoEquilibrium
        self._coming: Iterator[Point] | None = self._walk(self._solver, origin, 1)

    # Finding points

    def _coldest(self) -> float:
        """Below this temperature, noise or the grid would shape the policy."""
        equations, noise = self._equations, self._solver.tolerance.max()
        coldest = max(10 * noise, 1e-6 * equations.stakes)
        continuous = [r for r, own in equations.choices.items() if isinstance(own, IntervalChoice)]
        if not continuous:
            return min(coldest, equations.lead / PURE) if equations.lead > noise else coldest
        gains = equations.gains(equations.against_desired)
        while coldest < equations.stakes:
            squares = equations.probabilities(gains / coldest) ** 2
            if (
                min(np.median(1 / equations.table(squares, r).sum(1)) for r in continuous)
                >= RESOLVED
            ):
                break
            coldest *= 1.3
        return coldest

    def _start(self, coldest: float) -> Point:
        equations, temperature = self._equations, coldest
        while temperature < max(HOTTEST * equations.stakes, 2 * coldest):
            start = equations.probabilities(
                equations.gains(equations.against_desired) / temperature
            )
            for role, choice in equations.choices.items():
                if not choice.flagged:
                    equations.table(start, role)[:] = choice.desired
            if point := self._settle(self._solver, start, temperature, stable=False):
                if equations.distance(point.probabilities, start) > NEAR:
                    self._events.append(Event("adrift", temperature))
                return point
            temperature *= 3
        raise NoEquilibrium

    def _settle(
        self, solver: Solver, start: Floats, temperature: float, stable: bool
    ) -> Point | None:
        equations = self._equations

        def reply(probabilities: Floats) -> Floats:
            return solver.respond(equations.log_odds(probabilities))[0] / temperature

        def solve(probabilities: Floats) -> Point | None:
            point = solver.correct(reply(probabilities) * temperature, temperature)
            if point is None or equations.distance(point.probabilities, probabilities) > NEAR:
                return None
            return None if stable and solver.growth(point).size else point

        return settle(equations, reply, solve, start, NEAR, DYNAMIC_STEPS)

    def _walk(
        self, solver: Solver, last: Point, sign: int, stop: float | None = None
    ) -> Iterator[Point]:
        """Step along one branch until it ends, or as far as `stop`."""
        equations, before, step = self._equations, last, self._longest / 2
        stop = stop or HOTTEST * equations.stakes
        runs_away = self._runs_away(solver, last)
        for _ in range(MAX_STEPS):
            if step < self._shortest or sign * (stop - last.temperature) <= 0:
                return
            temperature = float(last.temperature * np.exp(sign * step))
            span = np.log(last.temperature / before.temperature)
            gains = last.gains + (last.gains - before.gains) * (sign * step / span if span else 0)
            guessed = equations.probabilities(gains / temperature)
            move = equations.distance(guessed, last.probabilities)
            point = solver.correct(gains, temperature) if move <= NEAR else None
            slip = equations.distance(point.probabilities, guessed) if point else np.inf
            # Only a symmetry lets a branch go on into such a point, and noise breaks those.
            if (
                point is None
                or slip > max(move / 2, SLIP)
                or self._runs_away(solver, point) > runs_away
            ):
                step /= 2.5
                continue
            # Close to uniform play, nothing is left to happen.
            longest = self._longest * (3 if temperature > equations.stakes / 2 else 1)
            before, last, step = last, point, min(1.6 * step, longest)
            yield point

    def _runs_away(self, solver: Solver, point: Point) -> bool:
        """Whether an equilibrium is unstable without circling."""
        return bool(np.isreal(solver.growth(point)).any())

    def _extend(self) -> None:
        """Add a point; or at the end of a branch, the way back from where play lands."""
        points = self._stretches[-1]
        if self._coming and (point := next(self._coming, None)):
            points.append(point)
            return
        end, self._coming = points[-1], None
        if end.temperature >= HOTTEST * self._equations.stakes:
            return
        if self._equations.view.situation.exact:
            raise NoEquilibrium  # the level of the jump could not be given exactly
        leaps = (end.temperature * np.exp(leap) for leap in LEAPS[1:])
        landings = (self._settle(self._solver, end.probabilities, t, stable=True) for t in leaps)
        if (landed := next(filter(None, landings), None)) is None:
            raise NoEquilibrium
        if not self._lands_there_anyway(points, landed):
            self._doubtful_from = min(self._doubtful_from, LEEWAY * end.temperature)
        self._events.append(Event("ends", end.temperature))
        way_back = [*self._walk(self._solver, landed, -1, end.temperature)]
        self._stretches.append([*way_back[::-1], landed])
        self._coming = self._walk(self._solver, landed, 1)

    def _lands_there_anyway(self, points: list[Point], landed: Point) -> bool:
        """Whether the branch ends alike when the estimates err against the way that play jumps."""
        equations, end = self._equations, points[-1]
        against = np.sign(end.probabilities - landed.probabilities)
        tilted = Solver(equations, SURE * self._solver.tolerance * against / 2)
        early = [own for own in points if own.temperature <= LEEWAY * end.temperature] or points[:1]
        if (last := tilted.correct(early[-1].gains, early[-1].temperature)) is None:
            return False
        last = [last, *self._walk(tilted, last, 1, landed.temperature)][-1]
        if abs(np.log(last.temperature / end.temperature)) > LEAPS[1] / 2:
            return False
        other = self._settle(tilted, last.probabilities, landed.temperature, stable=True)
        return (
            other is not None
            and equations.distance(other.probabilities, landed.probabilities) < NEAR
        )

    # Reading them

    def at(self, temperature: float) -> Found:
        while self._coming and self._stretches[-1][-1].temperature < temperature / LEEWAY:
            self._extend()
        last = self._stretches[-1][-1].temperature
        if last < min(temperature, HOTTEST * self._equations.stakes):
            raise NoEquilibrium
        reaching = (own for own in self._stretches if own[-1].temperature >= temperature)
        points = next(reaching, self._stretches[-1])
        if temperature < self._stretches[0][0].temperature:
            policy = self._colder(points[0], temperature)
        else:
            policy = self._policy(_interpolated(points, temperature), temperature)
        notes = [FOLLOWS, *(str(own) for own in self._events if own.temperature <= temperature)]
        end = self._doubtful_from / LEEWAY
        if temperature >= self._doubtful_from:
            return Found(policy, notes, DOUBT.format(end / (1 + end)))
        # A walk stops short of a fold by up to a few of its shortest steps.
        ends = np.array([own.temperature for own in self._events if own.kind == "ends"])
        past = np.log(temperature / ends) / self._shortest
        return Found(policy, notes, ROUGH_END if ((past > -2) & (past < 4)).any() else "")

    def _policy(self, worth: Worth, temperature: float) -> Policy:
        equations = self._equations
        if equations.view.situation.exact:
            if (point := self._solver.correct(equations.gains(worth), temperature)) is None:
                raise NoEquilibrium
            return equations.policy(point.gains / temperature)
        return ByRole(
            equations.choices[role].logit(worth[role], temperature * equations.scales[role])
            if role in equations.scales
            else desired
            for role, desired in enumerate(equations.view.desired)
        )

    def _colder(self, first: Point, temperature: float) -> Policy:
        """Between the coldest equilibrium that was solved and the limit at 0."""
        equations, share = self._equations, temperature / first.temperature
        kept = first.gains / first.temperature
        logs = np.where(kept > 1 - PURE, kept, log_odds(first.gains[None], temperature)[0])
        policy = [*equations.policy(logs)]
        replies = equations.view.best_response(equations.against_desired)
        for role, choice in equations.choices.items():
            if isinstance(choice, IntervalChoice):
                worth = first.response[role]
                loyal = (replies[role].mass * (replies[role].width[..., 0] < 0)).sum(1)
                if loyal.mean() > 0.9:  # the desired strategy is an equilibrium, and so the limit
                    worth = (1 - share) * equations.against_desired[role] + share * worth
                policy[role] = choice.logit(worth, temperature * equations.scales[role])
        return ByRole(policy)


def _interpolated(points: list[Point], temperature: float) -> Worth:
    """By a parabola in the log temperature, or by a line where the steps are uneven."""
    places = np.log([own.temperature for own in points])
    at = np.clip(np.log(temperature), places[0], places[-1])
    right = max(bisect.bisect_left(places, at), 1)
    used = [*range(right - 1, min(right + 1, len(points)))]
    if right >= 2 and 0.4 < np.divide(*np.diff(places[right - 2 : right + 1])) < 2.5:
        used.append(right - 2)
    weights = [
        np.prod([(at - places[k]) / (places[j] - places[k]) for k in used if k != j]) for j in used
    ]
    return reduce(add, (w * points[j].response for w, j in zip(weights, used, strict=True)))
