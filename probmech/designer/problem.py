"""A design problem, checked, and what a method proposes for it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from probmech.designer.box import Box, Values
from probmech.protocol import Expectation, Floats, Margin
from probmech.solvers import exact
from probmech.solvers.request import Request
from probmech.sweeps.factories import with_params

Constraint = tuple[int, int]  # a margin's position, and the constraint's position in it


class Proposal(NamedTuple):
    """A design. Nothing that a method believes about its R is reported: that is solved afresh."""

    values: Values
    limiting: tuple[Constraint, ...] = ()  # those that keep it from being better
    bound: float = np.nan  # proven, on what was maximised
    stopped: str = "converged"


class Reach(NamedTuple):
    """An exact bracket on R, whose `failure` is infinite if nothing fails."""

    lower: float
    failure: float

    def covers(self, level: float) -> bool:
        return self.lower >= level and self.failure > level


@dataclass(frozen=True)
class Problem:
    margins: list[Margin]
    objective: Margin | None
    box: Box
    request: Request

    @property
    def all_margins(self) -> list[Margin]:
        """The objective comes last."""
        return self.margins if self.objective is None else [*self.margins, self.objective]

    def is_exact(self, margin: Margin) -> bool:
        method = self.request.method
        return method == "exact" or (method == "auto" and margin.small)

    def reach(self, values: Values) -> Reach:
        """What `pb.robustness` would find, if every margin is exact."""
        found = exact.exact_brackets(
            [margin.expectation() for margin in with_params(self.margins, **values)],
            gamma_max=self.request.gamma_max,
            resolution=self.request.resolution,
        )
        if found.interrupted:
            raise KeyboardInterrupt
        return Reach(float(found.lower[0]), float(found.upper[0]) if found.crossed[0] else np.inf)


def margin_at(margin: Margin, values: Values) -> Margin:
    return with_params([margin], **values)[0]


def means_at(expectation: Expectation, levels: Floats | list[float]) -> tuple[Floats, Floats]:
    """The means of one setting and their rounding errors, each (levels, constraints)."""
    mean, error = expectation.means(np.zeros(1, np.intp), np.array([levels], float))
    return mean[0], error[0]
