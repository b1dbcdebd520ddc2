"""Linear programs over the unit cube. HiGHS proposes; bounds come from checking its multipliers."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import linprog

from probmech.designer.rows import TOLERANCE, Rows
from probmech.protocol import Floats, Mask

BACK_OFF = 1e-7  # of a row's size; on its constraints, rounding would give a design R = 0


class Solution(NamedTuple):
    point: Floats
    value: float
    bound: float  # proven: no point in the cube has a higher value
    active: Mask  # the constraints that the proof rests on
    room: Floats  # how far inside each constraint a design can stay


def deepest_point(rows: Rows) -> Solution:
    """Maximise the least of `rows`. A negative `bound` proves that no point satisfies them all."""
    none = rows.only(np.zeros(len(rows.levels), bool))
    point, depth, weights, bound = _maximise_least(rows, none, np.empty(0))
    # Rows that can only be 0, such as the two halves of an equation, must not pin the others there.
    pinned, slack, more = np.zeros(len(weights), bool), depth, weights
    while abs(slack) <= TOLERANCE <= bound + 2 * TOLERANCE and not pinned.all():
        pinned[np.flatnonzero(~pinned)[more > 0]] = True
        try:
            point, slack, more, _ = _maximise_least(rows.only(~pinned), rows.only(pinned), 0.0)
        except ArithmeticError:
            break
        more = more[: (~pinned).sum()]
    room = np.where(pinned, 0, np.clip(slack / 2, 0, BACK_OFF))
    return Solution(point, depth, bound, weights > 0, room)


def best_point(objective: Rows, rows: Rows, room: Floats) -> Solution:
    """Maximise the least of `objective`, with each of `rows` at least `room`."""
    scale = abs(objective.slopes).sum(1).max() or 1.0
    # Taking out what all of its rows share keeps a large constant from swamping the slopes.
    shift = objective.intercepts.min()
    moved = objective._replace(intercepts=objective.intercepts - shift)
    moved = moved.divided(np.full(len(moved.levels), scale))
    point, value, weights, bound = _maximise_least(moved, rows, room)
    active = weights[len(moved.levels) :] > 0
    return Solution(point, value * scale + shift, bound * scale + shift, active, room)


def _maximise_least(
    goals: Rows, limits: Rows, room: Floats | float
) -> tuple[Floats, float, Floats, float]:
    """The point, the least of `goals` there, the multipliers of all rows, and a proven bound."""
    rows, count, size = Rows.joined([goals, limits]), len(goals.levels), goals.slopes.shape[1]
    is_goal = np.arange(len(rows.levels)) < count
    found = linprog(
        np.append(np.zeros(size), -1 if count else 0),
        np.column_stack([-rows.slopes, is_goal]),
        np.append(goals.intercepts, limits.intercepts - room),
        bounds=[(0, 1)] * size + [(None, None)],
        method="highs-ds",
        options={
            "primal_feasibility_tolerance": TOLERANCE,
            "dual_feasibility_tolerance": TOLERANCE,
        },
    )
    if found.status != 0:
        raise ArithmeticError(found.message)
    point, weights = found.x[:size].clip(0, 1), -found.ineqlin.marginals
    weights[weights <= TOLERANCE] = 0
    if not count:
        return point, np.inf, weights, np.inf
    # Weak duality: for any weights >= 0, a weighted sum of the rows bounds the least goal.
    weights = weights / weights[:count].sum()
    bound = (weights @ rows.slopes).clip(min=0).sum() + weights @ (rows.intercepts + rows.errors)
    return point, float(goals.at(point).min()), weights, float(bound)
