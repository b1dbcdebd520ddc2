"""Follow a curve of logit equilibria by pseudo-arclength continuation, with an exact Jacobian.

The unknowns are the log odds z and the log of the temperature t, with z = gains(logit(z)) / t.
Length is measured by Fisher's metric, so an action that nobody plays does not shorten the steps.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from probmech.policies.equilibrium.equations import Equations, Event, NoEquilibrium
from probmech.policies.equilibrium.exact_gains import ExactGains
from probmech.protocol import Floats

FIRST_STEP, LONGEST_STEP, MAX_STEPS = 1.0, 3.0, 5000
MAX_MOVE, MAX_SLIP = 0.35, 0.15  # of a prediction, in probability, and of its correction
ON_THE_WAY, EXACT = 1e-3, 1e-8  # the last of Newton's steps, whose square is the error
CLOSE, HOP = 4e-7, 1e-4  # how near a singular point is approached, and the step across it
ROUNDING = 1e-14  # of a residual
FLAT = 1e-9  # a change in the log temperature that is left to go before a merger
NEGLIGIBLE = 1e-20  # a probability
MAX_SPECTRUM = 48  # unknowns; with more, only the sign of a determinant is watched


class Point(NamedTuple):
    log_odds: Floats
    log_temperature: float
    probabilities: Floats
    tangent: Floats  # of the log odds, along the curve
    warming: float  # the same of the log temperature
    orientation: float  # the sign of a determinant, which changes only where curves cross
    unstable: bool  # under logit dynamics
    is_fold: bool = False

    def reversed(self) -> Point:
        return self._replace(
            tangent=-self.tangent, warming=-self.warming, orientation=-self.orientation
        )


class Tracer:
    def __init__(self, equations: Equations) -> None:
        self.equations, self.gains = equations, ExactGains(equations)

    def _slopes(
        self, probabilities: Floats, played: np.ndarray, best: np.ndarray, temperature: float
    ) -> Floats:
        """Of the reply's log odds against its row's `best`, with respect to the `played` ones."""
        equations, weights = self.equations, probabilities[played]
        found = self.gains.derivatives(probabilities).take(played, axis=0)
        found -= found[:, best]
        means = np.add.reduceat(found * weights[:, None], played.searchsorted(equations.starts))
        found -= means.take(equations.row[played], axis=0)
        found *= (weights / temperature)[:, None]
        return found.T

    def solve(
        self,
        log_odds: Floats,
        log_temperature: float,
        across: tuple[Floats | float, float],
        tolerance: float,
        steps: int = 6,
    ) -> Point | None:
        """Newton's method, in the plane through a guess that is at right angles to `across`."""
        equations, last = self.equations, np.inf
        normal = np.broadcast_to(across[0], equations.size)
        probabilities = equations.probabilities(log_odds)
        for _ in range(steps):
            # With each row's best action at 0, close rivals keep their digits at any temperature.
            best, temperature = equations.best(log_odds), np.exp(log_temperature)
            log_odds, played = log_odds - log_odds[best], np.flatnonzero(probabilities > NEGLIGIBLE)
            gains = self.gains(probabilities)
            reply = (gains - gains[best]) / temperature
            slopes = self._slopes(probabilities, played, best, temperature)
            count = len(played)
            among_played = slopes if count == equations.size else slopes[played]
            system, sides = (
                np.zeros((count + 1, count + 1), order="F"),
                np.zeros((count + 1, 2), order="F"),
            )
            np.negative(among_played, out=system[:-1, :-1])
            system.flat[:: count + 2] += 1
            system[:-1, -1], system[-1, :-1], system[-1, -1] = (
                reply[played],
                normal[played],
                across[1],
            )
            sides[:-1, 0], sides[-1, 1] = (reply - log_odds)[played], 1
            # Near a singular point, to correct mere rounding would throw the point off its curve.
            if abs(sides[:, 0]).max() <= ROUNDING * (1 + max(system.max(), -system.min())):
                sides[:, 0] = 0
            factors, pivots, found, singular = lapack.dgesv(system, sides, True, True)
            if singular or not np.isfinite(found).all() or abs(found[-1, 0]) > 1:
                return None
            # The actions that nobody plays follow from the rest.
            move, tangent = (slopes @ found[:-1] - reply[:, None] * found[-1]).T
            move += reply - log_odds
            move[played], tangent[played] = found[:-1].T
            log_odds, log_temperature = log_odds + move, log_temperature + found[-1, 0]
            before, probabilities = probabilities, equations.probabilities(log_odds)
            size = self._length(np.maximum(before, probabilities), move, found[-1, 0])
            if size <= tolerance:
                swaps = np.count_nonzero(pivots != np.arange(count + 1))
                orientation = np.sign(factors.diagonal()).prod() * (-1) ** swaps
                warming = found[-1, 1]
                unstable = orientation * warming < 0
                if equations.size <= MAX_SPECTRUM:
                    unstable = np.linalg.eigvals(among_played).real.max() > 1
                length = self._length(probabilities, tangent, warming)
                along = tangent / length, warming / length
                return Point(
                    log_odds, log_temperature, probabilities, *along, orientation, unstable
                )
            if size > last:
                return None
            last = size
        return None

    def _spread(self, weights: Floats, change: Floats) -> Floats:
        """A change of the log odds, less its mean in each row, which changes no probability."""
        sums = self.equations.row_sums
        return change - sums(weights * change) / sums(weights)

    def _length(self, weights: Floats, change: Floats, warming: float) -> float:
        return float(np.sqrt(weights @ self._spread(weights, change) ** 2 + warming**2))

    def at(
        self, log_odds: Floats, log_temperature: float, sign: float, steps: int = 12
    ) -> Point | None:
        """The equilibrium near a guess, heading for higher temperatures if `sign` is positive."""
        return self.solve(log_odds, log_temperature, (0.0, sign), EXACT, steps)

    def _predict(self, point: Point, step: float) -> tuple[Floats, float]:
        """Utilities run straight in the temperature, which is exact as that falls to 0."""
        rise = step * point.warming
        fading = -np.expm1(-rise) / rise if rise else 1.0
        change = (point.tangent + point.log_odds * point.warming) * step * fading
        return point.log_odds * np.exp(-rise) + change, point.log_temperature + rise

    def _advance(self, last: Point, step: float, tolerance: float) -> tuple[Point, float] | None:
        """The next point and its correction. A large one may have led to another curve."""
        log_odds, log_temperature = self._predict(last, step)
        guessed = self.equations.probabilities(log_odds)
        if self.equations.distance(guessed, last.probabilities) > MAX_MOVE:
            return None
        across = last.probabilities * self._spread(last.probabilities, last.tangent), last.warming
        tolerance = max(min(tolerance, step**2 / 10), EXACT / 10)
        if (point := self.solve(log_odds, log_temperature, across, tolerance)) is None:
            return None
        weights = np.maximum(guessed, point.probabilities)
        slip = self._length(
            weights, point.log_odds - log_odds, point.log_temperature - log_temperature
        )
        return (point, slip) if slip <= min(MAX_SLIP, step / 3 + EXACT) else None

    def walk(self, last: Point, events: list[Event]) -> Iterator[Point]:
        """Points along the curve, with one at each fold, for as long as any can be found."""
        step, wall = FIRST_STEP, np.inf  # how far ahead something singular was seen
        for _ in range(MAX_STEPS):
            hops = wall <= CLOSE or (wall < HOP / 2 and wall * abs(last.warming) < FLAT)
            step = HOP if hops else min(step, wall / 2)
            if (found := self._advance(last, step, ON_THE_WAY)) is None:
                if hops or step < CLOSE:
                    return
                step /= 2.5
                continue
            point, slip = found
            turned, crossed = (
                point.warming * last.warming < 0,
                point.orientation != last.orientation,
            )
            changed = point.unstable != last.unstable and not turned
            # Where two curves pass close by, only short steps stay on the right one.
            if (crossed or changed) and not hops:
                wall = step
                continue
            if turned:
                yield (last if hops else self._fold(last, point, step))._replace(is_fold=True)
            elif changed:
                kind = "unstable" if point.unstable == (point.warming > 0) else "stable"
                events.append(Event(kind, np.exp(last.log_temperature)))  # type: ignore[arg-type]
            yield (last := point)
            wall = np.inf if hops else wall - step
            # A slip grows as the square of the step, and must stay within both of its limits.
            slip = max(slip, 1e-9)
            growth = np.clip(min(np.sqrt(MAX_SLIP / 3 / slip), step / 6 / slip), 0.6, 3)
            step = min(max(step * growth, 0.01 if hops else 0), LONGEST_STEP)

    def _fold(self, last: Point, past: Point, step: float) -> Point:
        """Where the temperature turns back between two points, by the secant method."""
        ends, found = [(0.0, last.warming), (step, past.warming)], last
        for _ in range(12):
            (low, rising), (high, falling) = ends
            step = low + (high - low) * rising / (rising - falling)
            if (advanced := self._advance(last, step, 1e-6)) is None:
                break
            found = advanced[0]
            if abs(found.warming) * (high - low) < 1e-7 * (abs(rising) + abs(falling)):
                break
            side = int(found.warming * rising < 0)
            ends[side] = step, found.warming
            if abs(found.warming) < 1e-6:
                break
        return found

    def between(self, left: Point, right: Point, log_temperature: float, depth: int = 12) -> Point:
        """The point of a stretch without a fold, at a temperature between those of its ends."""
        regular = [end for end in (left, right) if not end.is_fold] or [left]
        start = min(
            regular, key=lambda end: abs((log_temperature - end.log_temperature) / end.warming)
        )
        sign = np.sign(start.warming)
        span = self._length(
            np.minimum(left.probabilities, right.probabilities),
            right.log_odds - left.log_odds,
            right.log_temperature - left.log_temperature,
        )
        step = np.clip((log_temperature - start.log_temperature) / start.warming, -span, span)
        found = self.at(self._predict(start, step)[0], log_temperature, sign, steps=40)
        if found and any(found.orientation == end.orientation for end in regular):
            apart = self.equations.distance(left.probabilities, right.probabilities)
            if (
                self.equations.distance(found.probabilities, start.probabilities)
                <= 2 * apart + 1e-3
            ):
                return found
        nearest = min(left, right, key=lambda end: abs(end.log_temperature - log_temperature))
        if not depth or (advanced := self._advance(left, span / 2, EXACT)) is None:
            if abs(nearest.log_temperature - log_temperature) < 10 * FLAT:
                return nearest
            raise NoEquilibrium
        middle = advanced[0]
        is_past = sign * (log_temperature - middle.log_temperature) > 0
        return self.between(
            *((middle, right) if is_past else (left, middle)), log_temperature, depth - 1
        )
