"""A logit equilibrium at one temperature, where there is no Jacobian.

The unknown is the table U of utilities, with U = utilities(logit(U)). An estimated table moves in
small jumps, so derivatives are taken over whole steps.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from probmech.game.reasoning import Worth
from probmech.policies.equilibrium.equations import Equations
from probmech.protocol import Floats

SECANT_STEPS = 30
NUDGE = 0.25  # the change in log odds by which derivatives are taken
DIRECTIONS = 6  # of a Krylov space
OVERLOOK = 0.02  # about the chance that a test of stability ends too soon


class Point(NamedTuple):
    temperature: float
    gains: Floats
    probabilities: Floats
    response: Worth  # the utilities against it


class Solver:
    """`tilt` is added to every table, to see what an error of that shape would do."""

    def __init__(self, equations: Equations, tilt: Floats | float = 0.0) -> None:
        self.equations, self._tilt = equations, tilt
        tables = equations.against_desired, equations.against_uniform
        view = equations.view

        def error(role: int) -> Floats:
            found = [own[role].shortfalls[1] + 100 * own[role].rounding for own in tables]
            return np.max(found, (0, 2))[:, None] / equations.scales[role]

        one_draw = 0 if view.situation.exact else 1 / min(grid.draws for grid in view.grids)
        self.tolerance = np.maximum(
            equations.flat(error), equations.stakes * max(4 * one_draw, 1e-12)
        )

    def respond(self, log_odds: Floats) -> tuple[Floats, Worth]:
        worth = self.equations.view.utilities(self.equations.policy(log_odds))
        return self.equations.centred(self.equations.gains(worth) + self._tilt), worth

    def correct(self, gains: Floats, temperature: float) -> Point | None:
        """By Anderson acceleration. None unless the residual ends within the tolerance."""
        equations = self.equations
        tried, residuals, responses, sizes = [], [], [], []
        for _ in range(SECANT_STEPS):
            reply, worth = self.respond(gains / temperature)
            weights = equations.probabilities(gains / temperature)
            residual = reply - gains - equations.row_sums(weights * (reply - gains))
            tried.append(gains)
            residuals.append(residual)
            responses.append(worth)
            sizes.append(abs(residual / self.tolerance).max())
            if sizes[-1] <= 0.5 or (min(sizes) <= 1 and sizes[-1] > min(sizes)):
                break
            moves, changes = np.diff(tried, axis=0), np.diff(residuals, axis=0)
            system = (changes / self.tolerance).T
            shares = np.linalg.lstsq(system, residual / self.tolerance, rcond=1e-3)[0]
            gains = equations.centred(gains + residual - shares @ (moves + changes))
        if sizes[best := int(np.argmin(sizes))] > 1:
            return None
        probabilities = equations.probabilities(tried[best] / temperature)
        return Point(temperature, tried[best], probabilities, responses[best])

    def growth(self, point: Point) -> np.ndarray:
        """The eigenvalues of the table's derivative whose real parts are surely above 1."""
        equations, (temperature, gains, weights, response) = self.equations, point
        table = equations.gains(response) + self._tilt

        def spread(change: Floats) -> Floats:
            return change - equations.row_sums(weights * change)

        def derivative(direction: Floats) -> Floats:
            step = NUDGE * temperature / abs(direction).max()
            return spread(self.respond((gains + step * direction) / temperature)[0] - table) / step

        if not (unknowns := equations.size - len(equations.starts)):
            return np.empty(0)
        # A fixed start with no pattern, since a symmetric one would miss what breaks symmetry.
        start = spread(np.random.default_rng(0).normal(size=equations.size))
        for matrix in _arnoldi(derivative, start, min(unknowns, DIRECTIONS)):
            room = np.maximum(1 - abs(np.linalg.eigvals(matrix[:-1])), 0).prod()
            if matrix.diagonal(-1).prod() * np.sqrt(unknowns) < OVERLOOK * room:
                return np.empty(0)  # an eigenvalue of 1 or more would have shown by now
        values, vectors = np.linalg.eig(matrix[:-1])
        return values[values.real - abs(matrix[-1, -1] * vectors[-1]) > 1]


def _arnoldi(apply: Callable[[Floats], Floats], start: Floats, most: int) -> Iterator[Floats]:
    """Growing matrices H, where apply(Q[:-1]) = H.T @ Q for an orthonormal basis Q."""
    basis, matrix = [start / np.linalg.norm(start)], np.zeros((most + 1, most))
    for k in range(most):
        image = apply(basis[k])
        for _ in range(2):  # twice, since one pass loses orthogonality
            parts = np.array(basis) @ image
            image = image - parts @ basis
            matrix[: k + 1, k] += parts
        matrix[k + 1, k] = length = np.linalg.norm(image)
        yield matrix[: k + 2, : k + 1]
        if length <= 1e-8 * max(abs(matrix).max(), 1):
            return
        basis.append(image / length)
