"""Solving many exact points of a sweep in the same calls, each with the result it has alone."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from probmech.margins.description import constraint_columns, describing, is_plain
from probmech.protocol import Constraints, Guided, Margin
from probmech.solvers import exact
from probmech.solvers.outcome import Outcome, Table, status_of
from probmech.solvers.pool import Pool
from probmech.solvers.request import Request
from probmech.solvers.result import _binding_figures, _binding_names
from probmech.sweeps.factories import parameters_of, share_of, with_params

MIN_POINTS = 32  # fewer do not repay a second compilation
CURVE_LEVELS = 33  # as `exact.solve` has, for the binding constraint's figures

Values = Mapping[str, Any]


class _Description(NamedTuple):
    constraints: Constraints
    columns: dict[int, int]  # from a column of the means to its constraint
    notes: list[str]


def can_batch(margins: Sequence[Margin], points: Sequence[Values], request: Request) -> bool:
    if len(points) < MIN_POINTS or not points[0].keys() <= parameters_of(margins).keys():
        return False
    if request.method not in ("auto", "exact") or not all(map(is_plain, margins)):
        return False
    slow = (not own.small or (isinstance(own, Guided) and own.trial_draws()) for own in margins)
    return request.method == "exact" or not any(slow)


class Batcher:
    """Gives the scalars that differ between points, and each point's notes."""

    def __init__(self, margins: Sequence[Margin], request: Request) -> None:
        self._margins, self._request = margins, request
        self._describing = set().union(*map(describing, margins))
        self._is_float = {
            k: np.result_type(v).kind == "f" for k, v in parameters_of(margins).items()
        }
        self._descriptions: dict[Hashable, _Description] = {}

    def solve(self, points: Sequence[Values]) -> list[tuple[dict[str, Any], list[str]]]:
        """It raises if any point does, or if their values differ in shape or type."""
        for name in points[0]:
            arrays = [np.asarray(point[name]) for point in points]
            if len({(own.shape, self._is_float[name] or own.dtype.kind) for own in arrays}) > 1:
                raise ValueError(f"The values of {name!r} need different compilations.")
        request, every = self._request, np.arange(len(points))
        expectations = [
            margin.expectation([share_of(margin, point) for point in points])
            for margin in self._margins
        ]
        found = exact.exact_brackets(
            expectations, len(points), gamma_max=request.gamma_max, resolution=request.resolution
        )
        if found.interrupted:
            raise KeyboardInterrupt
        past = found.upper + (request.resolution or exact.RESOLUTION)
        ends = np.minimum([found.lower, found.upper, past], request.gamma_max).T
        coarse = np.tile(np.linspace(0, request.gamma_max, CURVE_LEVELS), (len(points), 1))
        levels = np.sort(np.hstack([coarse, ends]))
        mean, error = exact.means_at(expectations, every, levels)
        absent = np.isinf(mean[:, 0])
        mean, error = mean[every, :, found.binding], error[every, :, found.binding]
        mean = np.where(abs(mean) <= error, 0, mean)

        answers = []
        for at, point in enumerate(points):
            description = self._describe(point, absent[at])
            lower, upper, crossed = (
                found.lower[at].item(),
                found.upper[at].item(),
                found.crossed[at],
            )
            binding = description.columns[found.binding[at]] if crossed else None
            status = status_of(upper, crossed=crossed, cleared=lower == request.gamma_max)
            curve = mean[at, :, None], error[at, :, None]
            table = Table(levels[at], np.array([binding or 0]), *curve, np.zeros(0))
            figures = _binding_figures(
                table, Outcome(lower, upper, status, "width", table, binding)
            )
            scalars = {
                "lower": lower,
                "upper": upper,
                "status": status,
                "lower_if_tied": lower,
                "constraint_count": len(description.constraints.labels),
                **_binding_names(description.constraints, binding),
                **{name: float(value) for name, value in figures.items()},
            }
            answers.append((scalars, description.notes))
        return answers

    def _describe(self, point: Values, absent: np.ndarray) -> _Description:
        telling = [np.asarray(point[name]).tobytes() for name in point if name in self._describing]
        if (key := (absent.tobytes(), *telling)) not in self._descriptions:
            margins = with_params(self._margins, **point)
            pool, start, columns = Pool(margins, 0), 0, list[int]()
            for own, count in map(constraint_columns, margins):
                columns += (start + own).tolist()
                start += count
            positions = {column: position for position, column in enumerate(columns)}
            if len(self._descriptions) > 1024:  # then each point has its own
                self._descriptions.clear()
            self._descriptions[key] = _Description(pool.constraints, positions, pool.notes)
        return self._descriptions[key]
