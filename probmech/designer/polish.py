"""Improving one design locally, as a smooth program with the level among its variables.

It maximises a height z, subject to each mean being at least 0 at some fixed fractions of the level.
The level is z itself; or it is given, and then z may not exceed the objective.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import optimize

from probmech.designer.landscape import Landscape, Reading
from probmech.designer.readings import Question
from probmech.protocol import Floats, Mask

STEP = 1e-6  # of a finite difference, in the unit cube
MAX_ITERATIONS = 60
MAX_EXACT_ROWS = 500
EVALUATIONS_PER_VARIABLE = 12


class Local(NamedTuple):
    """The neighbourhood of a design, in which only the `movable` coordinates change."""

    start: Reading
    question: Question  # that gave it
    movable: Mask
    top: float  # the highest level; 0 if the level is given
    caution: Floats  # (levels, constraints): how far above 0 each mean should stay
    fixed: int = 0  # how many of the first levels stay put, as long as they are below the last


class Polisher:
    def __init__(self, landscape: Landscape, local: Local, keep: Callable[[Reading], None]) -> None:
        self._landscape, self._local, self._keep = landscape, local, keep
        start = local.start
        height = start.goal.min() if start.goal.size else start.levels[-1]
        self._first = np.append(start.point[local.movable], height)
        self._bounds = [(0.0, 1.0)] * int(local.movable.sum())
        self._bounds.append((-np.inf, np.inf) if start.goal.size else (0.0, local.top))
        self._seen = {self._key(self._first): start}
        self._order = np.argsort(self._slack(start).ravel(), kind="stable")

    def by_gradients(self) -> None:
        """For exact means."""

        def values(x: Floats) -> Floats:
            return self._rows(x, self._read([x])[0], MAX_EXACT_ROWS)

        def jacobian(x: Floats) -> Floats:
            steps = np.where(x + STEP <= np.array(self._bounds)[:, 1], STEP, -STEP)
            moved = list(x + np.diag(steps))
            pairs = zip(moved, self._read(moved), strict=True)
            rows = np.array([self._rows(*pair, MAX_EXACT_ROWS) for pair in pairs])
            return (rows - values(x)).T / steps

        optimize.minimize(
            lambda x: -x[-1],
            self._first,
            jac=lambda x: -np.eye(len(x))[-1],
            method="SLSQP",
            bounds=self._bounds,
            constraints={"type": "ineq", "fun": values, "jac": jacobian},
            options={"maxiter": MAX_ITERATIONS, "ftol": 1e-9},
        )

    def by_models(self, radius: float) -> None:
        """For sampled means, whose steps a quadratic model over a wide region smooths out."""
        size = len(self._first)
        optimize.minimize(
            lambda x: -x[-1],
            self._first,
            method="COBYQA",
            bounds=self._bounds,
            constraints=optimize.NonlinearConstraint(
                lambda x: self._rows(x, self._read([x])[0], 4 * size + 8), 0, np.inf
            ),
            options={
                "initial_tr_radius": radius,
                "final_tr_radius": radius / 30,
                "maxfev": EVALUATIONS_PER_VARIABLE * size,
            },
        )

    def price(self, best: Reading, near: Mask, amounts: Floats) -> float:
        """About how much height it costs to raise the means that are `near` 0 by `amounts`.

        Lagrange multipliers tell, from planes fitted through the designs that were read.
        """
        readings = list(self._seen.values())
        places = np.array([self._place(reading) for reading in readings])
        places = np.column_stack([places - self._place(best), np.ones(len(places))])
        means = np.array(
            [[*reading.mean[near], reading.goal.min(initial=np.inf)] for reading in readings]
        )
        if not near.any():
            return 0.0
        slopes = np.linalg.lstsq(places, np.nan_to_num(means, posinf=0))[0][:-1]
        inside = np.append(abs(best.point[self._local.movable] - 0.5) < 0.499, not best.goal.size)
        # The level's own equation is exact, and those of the others hold only at the optimum.
        weights = np.append(np.ones(len(inside) - 1), 100)[inside, None]
        gradient = slopes[:, -1] if best.goal.size else np.eye(len(inside))[-1]
        if not inside.any():
            return 0.0
        multipliers, _ = optimize.nnls(
            -slopes[inside, :-1] * weights, gradient[inside] * weights[:, 0]
        )
        return float(multipliers @ amounts[near])

    def _place(self, reading: Reading) -> Floats:
        return np.append(reading.point[self._local.movable], reading.levels[-1])

    def _key(self, x: Floats) -> bytes:
        return (x if self._local.top else x[:-1]).tobytes()

    def _read(self, xs: list[Floats]) -> list[Reading]:
        new = {self._key(x): self._question(x) for x in xs if self._key(x) not in self._seen}
        if new:
            readings = self._landscape.read(list(new.values()), self._keep)
            self._seen |= dict(zip(new, readings, strict=True))
        return [self._seen[self._key(x)] for x in xs]

    def _question(self, x: Floats) -> Question:
        question, point = self._local.question, self._local.start.point.copy()
        point[self._local.movable] = x[:-1].clip(0, 1)
        if not self._local.top:
            return question._replace(point=point)
        level, fixed = np.clip(x[-1], 0, self._local.top), self._local.fixed
        levels = question.levels / question.levels[-1] * level
        levels[:fixed] = np.minimum(question.levels[:fixed], level)
        return question._replace(point=point, levels=levels)

    def _slack(self, reading: Reading) -> Floats:
        # A mean that is exactly 0 is a tie, which no caution could lift.
        return np.where(reading.mean == 0, 0, reading.mean - self._local.caution)

    def _rows(self, x: Floats, reading: Reading, most: int) -> Floats:
        """The constraints that began lowest, the least of the rest, and the objective's."""
        slack = self._slack(reading).ravel()[self._order]
        rest = slack[most:].min(initial=1.0, keepdims=True)
        return np.concatenate([slack[:most], rest, reading.goal - x[-1]])
