"""A margin's exact means as affine functions of a point, which are the rows of linear programs."""

from collections.abc import Iterable, Sequence
from itertools import islice
from typing import NamedTuple, Self

import numpy as np

from probmech.designer.box import Box
from probmech.designer.problem import margin_at, means_at
from probmech.protocol import Floats, Margin, Mask

PROBES = 8  # random points at which a polynomial must agree with a plane
READ_AT_ONCE, KEPT = 2**23, 2**25  # slopes of one margin
TOLERANCE = 1e-10  # of a row's size: the least that HiGHS allows
CHANGING = "the parameters change which constraints there are"


class NotAffine(Exception):
    """Linear programs do not apply. The message is a clause that says why."""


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
        return rows.divided(rows._sizes)

    def shortfall(self, point: Floats) -> Floats:
        """How far below 0 each is at `point`, as a share of its size; 0 within the tolerance."""
        sizes = self._sizes
        depths = -self.at(point) / np.where(sizes > 0, sizes, 1)
        return np.where(depths > 2 * TOLERANCE, depths, 0)

    @property
    def _sizes(self) -> Floats:
        return np.maximum(abs(self.slopes).sum(1), abs(self.intercepts))


class Plane:
    """Reads the rows of a margin off its means at one corner of the box and those next to it.

    `degree` bounds that of the polynomials in which the margin's draws depend on the point. They
    have no kinks, so above degree 1 a few random points show whether the means are affine.
    """

    def __init__(self, margin: Margin, box: Box, degree: float, number: int) -> None:
        self.number = number  # of the margin
        probes = np.random.default_rng(0).random((PROBES if degree > 1 else 1, box.size))
        # Far from 0, the values at a point are rounded to those at another.
        probes = np.array([box.point(box.values(probe)) for probe in probes])
        self._probes = np.vstack([probes, np.ones((int(degree > 1), box.size))])
        points = np.vstack([np.zeros(box.size), np.eye(box.size), self._probes])
        margins = [margin_at(margin, box.values(point)) for point in points]
        if len({len(own.constraints.labels) for own in margins}) > 1:
            raise NotAffine(CHANGING)
        self._count = len(margins[0].constraints.labels)
        self._expectations = [own.expectation() for own in margins]
        per_level = max(self._count * box.size, 1)
        self._batch = int(np.clip(READ_AT_ONCE // per_level, 1, self._expectations[0].batch))
        self._capacity = max(KEPT // per_level, 1)
        self._known: dict[float, Rows] = {}

    def rows(self, levels: Iterable[float], likely: Iterable[float] = ()) -> Rows:
        """A batch of levels costs what one does, so those `likely` to be asked for next fill it."""
        levels = list(levels)
        if missing := [level for level in levels if level not in self._known]:
            ahead = (own for own in likely if own not in self._known and own not in levels)
            missing += islice(ahead, max(self._batch - len(missing), 0))
            found = self._read(missing)
            self._known |= {level: found.only(found.levels == level) for level in missing}
        rows = Rows.joined([self._known[level] for level in levels])
        for oldest in list(self._known)[: -self._capacity]:
            del self._known[oldest]
        return rows

    def broken(self, point: Floats, level: float) -> list[Rows]:
        """For each constraint, the row up to `level` that `point` breaks by most, of those read."""
        if not (known := [rows for own, rows in self._known.items() if own <= level]):
            return []
        depths = np.zeros((len(known), self._count))
        for at, rows in enumerate(known):
            depths[at, rows.columns] = rows.shortfall(point)
        deepest = np.where(depths.any(0), depths.argmax(0), -1)
        return [rows.only(deepest[rows.columns] == at) for at, rows in enumerate(known)]

    def _read(self, levels: list[float]) -> Rows:
        found = [means_at(expectation, levels) for expectation in self._expectations]
        mean, error = np.reshape(found, (len(found), 2, -1)).transpose(1, 2, 0)
        present = (mean != np.inf).any(1)
        mean, error, size = mean[present], error[present], self._probes.shape[1]
        if not np.isfinite(mean).all():
            raise NotAffine(CHANGING)
        slopes = mean[:, 1 : size + 1] - mean[:, :1]
        errors = error[:, : size + 1].sum(1) + size * error[:, 0] + 1e-14 * abs(mean).sum(1)
        misfit = mean[:, size + 1 :] - mean[:, :1] - slopes @ self._probes.T
        if (abs(misfit) > errors[:, None] + error[:, size + 1 :]).any():
            raise NotAffine("the means are curved in the parameters")
        return Rows(
            slopes,
            mean[:, 0],
            errors,
            np.repeat(levels, self._count)[present],
            np.full(len(mean), self, object),
            np.tile(np.arange(self._count), len(levels))[present],
        )
