"""A margin's exact means as affine functions of a point, which are the rows of linear programs."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from probmech.designer.box import Box
from probmech.designer.problem import margin_at, means_at
from probmech.protocol import Floats, Margin, Mask

PROBES = 8  # random points at which a polynomial must agree with a plane


class NotAffine(Exception):
    """The means have turned out to be curved."""


class Rows(NamedTuple):
    """Each mean is within `errors` of `slopes @ point + intercepts`, all over the unit cube."""

    slopes: Floats  # (rows, coordinates)
    intercepts: Floats
    errors: Floats
    levels: Floats
    planes: np.ndarray  # the `Plane` that gave each
    columns: np.ndarray  # and which of its constraints it is

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def only(self, keep: Mask) -> Self:
        return type(self)(*(field[keep] for field in self))

    def divided(self, by: Floats) -> Self:
        slopes, intercepts, errors = (
            self.slopes / by[:, None],
            self.intercepts / by,
            self.errors / by,
        )
        return self._replace(slopes=slopes, intercepts=intercepts, errors=errors)

    def at(self, point: Floats) -> Floats:
        return self.slopes @ point + self.intercepts

    def as_constraints(self) -> Self:
        """Those that some point breaks, each scaled to size 1, since means may be 1e-40."""
        rows = self.only(self.intercepts + self.slopes.clip(max=0).sum(1) < -self.errors)
        return rows.divided(np.maximum(abs(rows.slopes).sum(1), abs(rows.intercepts)))


class Plane:
    """Reads the rows of a margin off its means at one corner of the box and those next to it.

    `degree` bounds that of the polynomials in which the margin's draws depend on the point. They
    have no kinks, so above degree 1 a few random points show whether the means are affine.
    """

    def __init__(self, margin: Margin, box: Box, degree: float, number: int) -> None:
        self.number = number  # of the margin
        probes = np.random.default_rng(0).random((PROBES if degree > 1 else 1, box.size))
        self._probes = np.vstack([probes, np.ones((int(degree > 1), box.size))])
        points = np.vstack([np.zeros(box.size), np.eye(box.size), self._probes])
        margins = [margin_at(margin, box.values(point)) for point in points]
        if len({len(own.constraints.labels) for own in margins}) > 1:
            raise NotAffine
        self._count = len(margins[0].constraints.labels)
        self._expectations = [own.expectation() for own in margins]

    def rows(self, levels: Floats | list[float]) -> Rows:
        found = [means_at(expectation, levels) for expectation in self._expectations]
        mean, error = np.reshape(found, (len(found), 2, -1)).transpose(1, 2, 0)
        present = (mean != np.inf).any(1)
        mean, error, size = mean[present], error[present], self._probes.shape[1]
        if not np.isfinite(mean).all():
            raise NotAffine
        slopes = mean[:, 1 : size + 1] - mean[:, :1]
        errors = error[:, : size + 1].sum(1) + size * error[:, 0] + 1e-14 * abs(mean).sum(1)
        misfit = mean[:, size + 1 :] - mean[:, :1] - slopes @ self._probes.T
        if (abs(misfit) > errors[:, None] + error[:, size + 1 :]).any():
            raise NotAffine
        return Rows(
            slopes,
            mean[:, 0],
            errors,
            np.repeat(levels, self._count)[present],
            np.full(len(mean), self, object),
            np.tile(np.arange(self._count), len(levels))[present],
        )
