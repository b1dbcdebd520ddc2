"""Logit equilibrium at one temperature, from a nearby guess.

The unknown is the table U of utilities, with U = expected_utility(logit(U)). Unlike probabilities,
it is smooth as the temperature falls to 0. Jacobians are never formed: Krylov steps need only a few
tables each, however many types and actions there are.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from probmech.agents.responses import against_desired, logit
from probmech.game.policy import View
from probmech.protocol import Floats

NEWTON_STEPS, SECANT_STEPS = 16, 30


class Effort(NamedTuple):
    """How closely a branch is followed. Estimated tables are slow, and move in small jumps."""

    near: float  # the most that any probability moves in one step
    slip: float  # a correction this small is taken to stay on the branch
    finest: float  # the shortest step, in log temperature
    nudge: float  # the change in log odds by which derivatives are taken
    directions: int  # of a Krylov space
    overlook: float  # about the chance that a test of stability ends too soon
    dynamic_steps: int


SMALL = Effort(
    near=0.05, slip=3e-4, finest=1e-9, nudge=1e-6, directions=40, overlook=0, dynamic_steps=200
)
LARGE = SMALL._replace(finest=1e-4)
ESTIMATED = Effort(
    near=0.3, slip=0.05, finest=0.01, nudge=0.25, directions=6, overlook=0.02, dynamic_steps=40
)


class Point(NamedTuple):
    temperature: float
    utilities: Floats

    @property
    def policy(self) -> Floats:
        return logit(self.utilities, self.temperature)

    def distance(self, other: "Point") -> float:
        return abs(self.policy - other.policy).max()


def _arnoldi(apply: Callable[[Floats], Floats], start: Floats, most: int) -> Iterator[tuple]:
    """Yield growing orthonormal bases Q and matrices H, where apply(Q[:-1]) = H.T @ Q."""
    basis, matrix = [start / np.linalg.norm(start)], np.zeros((most + 1, most))
    for k in range(most):
        image = apply(basis[k])
        for _ in range(2):  # twice, since one pass loses orthogonality
            parts = np.tensordot(basis, image)
            image = image - np.tensordot(parts, basis, 1)
            matrix[: k + 1, k] += parts
        matrix[k + 1, k] = length = np.linalg.norm(image)
        yield basis, matrix[: k + 2, : k + 1]
        if length <= 1e-8 * max(abs(matrix).max(), 1):
            return
        basis.append(image / length)


def _lead(table: Floats, desired: Floats, tied: float) -> float:
    """The least by which the desired strategy beats an action that does not tie with it."""
    leads = (desired * table).sum(1, keepdims=True) - table
    return leads[abs(leads) > tied].min(initial=np.inf)


class LogitEquations:
    """Solves for equilibria of one view, to within `tolerance` in the utilities."""

    def __init__(self, view: View) -> None:
        self.view, self.exact = view, view.precision == 0
        tables = np.array([against_desired(view), view.expected_utility(view.uniform)])
        self.stakes = np.ptp(tables, axis=2).max() or 1.0
        self.rounding = 1e-15 * max(abs(tables).max(), self.stakes)
        self.tolerance = max(1e3 * self.rounding, 4 * view.precision)
        self.lead = _lead(tables[0], view.desired, self.rounding)
        self.uniform_solves = np.ptp(tables[1], axis=1).max() <= self.rounding
        unknowns = view.uniform.size - len(view.uniform)
        self.effort = (
            (SMALL if unknowns <= SMALL.directions else LARGE) if self.exact else ESTIMATED
        )
        self.directions = min(unknowns, self.effort.directions)

    def _linearise(self, point: Point) -> tuple[Floats, Callable, Callable]:
        """The residual; the derivative of the table; and a map that zeroes each best action."""
        best = point.utilities.argmax(1)[:, None]
        table = self.view.expected_utility(point.policy)

        def relative(utilities: Floats) -> Floats:
            return utilities - np.take_along_axis(utilities, best, 1)

        def derivative(direction: Floats) -> Floats:
            step = self.effort.nudge * point.temperature / abs(direction).max()
            moved = logit(point.utilities + step * direction, point.temperature)
            return relative(self.view.expected_utility(moved) - table) / step

        return relative(table) - relative(point.utilities), derivative, relative

    def correct(self, guess: Point) -> Point | None:
        """The equilibrium near `guess`, or None unless the residual ends within the tolerance."""
        point, residual = self._newton(guess) if self.exact else self._anderson(guess)
        return point if residual <= self.tolerance else None

    def _anderson(self, guess: Point) -> tuple[Point, float]:
        """Anderson acceleration. Its secants span whole steps, so a table's jumps do no harm."""
        temperature, utilities = guess
        tried, residuals = [], []
        for _ in range(SECANT_STEPS):
            residual = self.view.expected_utility(logit(utilities, temperature)) - utilities
            tried.append(utilities)
            residuals.append(residual - residual.mean(1, keepdims=True))
            if abs(residuals[-1]).max() <= self.tolerance / 2:
                break
            moves, changes = np.diff(tried, axis=0), np.diff(residuals, axis=0)
            system = changes.reshape(-1, residual.size).T
            weights = np.linalg.lstsq(system, residuals[-1].ravel(), rcond=1e-2)[0]
            utilities = utilities + residuals[-1] - np.tensordot(weights, moves + changes, 1)
        sizes = abs(np.array(residuals)).max((1, 2))
        return Point(temperature, tried[sizes.argmin()]), sizes.min()

    def _newton(self, guess: Point) -> tuple[Point, float]:
        point, best, least = guess, guess, np.inf
        for _ in range(NEWTON_STEPS):
            # With each best action at 0, close rivals keep their digits at any temperature.
            point = Point(point.temperature, point.utilities - point.utilities.max(1)[:, None])
            residual, derivative, _ = self._linearise(point)
            if not (size := abs(residual).max()) < least:
                break
            best, least = point, size
            if size <= self.rounding:
                break
            point = Point(point.temperature, point.utilities + self._step(derivative, residual))
        return best, least

    def _step(self, derivative: Callable[[Floats], Floats], residual: Floats) -> Floats:
        """Solve step - derivative(step) = residual, by GMRES."""
        length, step = np.linalg.norm(residual), residual
        for basis, matrix in _arnoldi(derivative, residual, self.directions):
            system, goal = np.eye(*matrix.shape) - matrix, np.eye(len(matrix))[0]
            weights = np.linalg.lstsq(system, goal)[0]
            step = length * np.tensordot(weights, basis[: len(weights)], 1)
            if np.linalg.norm(system @ weights - goal) < 1e-5:
                break
        return step

    def unstable(self, point: Point) -> bool:
        """Whether logit dynamics carry some small disturbance away from this equilibrium."""
        return bool(self._growth(point).size)

    def past_a_fold(self, point: Point) -> bool:
        """Whether an estimated equilibrium is unstable without circling.

        Only a symmetry lets a branch go on into such a point, and sampling error breaks those.
        """
        return not self.exact and bool(np.isreal(self._growth(point)).any())

    def _growth(self, point: Point) -> np.ndarray:
        """The eigenvalues of the table's derivative whose real parts are surely above 1."""
        _, derivative, relative = self._linearise(point)
        # A fixed start with no pattern, since a symmetric one would miss what breaks symmetry.
        start = relative(np.random.default_rng(0).normal(size=point.utilities.shape))
        if not self.directions:
            return np.empty(0)
        for _, matrix in _arnoldi(derivative, start, self.directions):
            if self._contracts(matrix, start.size):
                return np.empty(0)
        values, vectors = np.linalg.eig(matrix[:-1])
        return values[values.real - abs(matrix[-1, -1] * vectors[-1]) > 1]

    def _contracts(self, matrix: Floats, unknowns: int) -> bool:
        """Whether an eigenvalue of 1 or more would have shown by now, from most starts."""
        room = np.maximum(1 - abs(np.linalg.eigvals(matrix[:-1])), 0).prod()
        return bool(matrix.diagonal(-1).prod() * np.sqrt(unknowns) < self.effort.overlook * room)

    def settle(self, policy: Floats, temperature: float, *, stable: bool = False) -> Point | None:
        """The equilibrium to which logit dynamics lead from `policy`, if they come to rest.

        With `stable`, they go on past an unstable one, however near it they come.
        """
        rate, last, next_try, near = 0.5, np.zeros_like(policy), 0, self.effort.near
        for step in range(self.effort.dynamic_steps):
            reply = Point(temperature, self.view.expected_utility(policy))
            pull = reply.policy - policy
            if step >= next_try and abs(pull).max() < near / 2:
                found, next_try = self.correct(reply), step + 10
                arrived = found is not None and abs(found.policy - policy).max() < near
                if found and arrived and not (stable and self.unstable(found)):
                    return found
            rate = rate / 2 if np.vdot(pull, last) < 0 else min(1.2 * rate, 0.5)
            policy, last = policy + rate * pull, pull
        return None
