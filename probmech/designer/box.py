"""The ranges of the parameters to choose, seen as a unit cube."""

import difflib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from probmech.protocol import Floats, Margin, Mask

MAX_FREE = 2000  # numbers to choose

Values = dict[str, np.ndarray]


@dataclass(frozen=True)
class Box:
    """A *point* has a coordinate in [0, 1] for each entry whose range is more than one value."""

    start: Values  # the margins' own values, which give the shapes
    low: Floats  # this and the next two run over all entries of all parameters
    high: Floats
    whole: Mask

    @classmethod
    def checked(
        cls, ranges: Mapping[str, ArrayLike], margins: Sequence[Margin], integers: Iterable[str]
    ) -> Self:
        if not (isinstance(ranges, Mapping) and ranges):
            raise ValueError(
                f'ranges must map parameters to (low, high), as in {{"reserve": (0, 1)}}, got '
                f"{ranges!r}."
            )
        integers = [integers] if isinstance(integers, str) else list(integers)
        if unknown := [name for name in integers if name not in ranges]:
            raise ValueError(f"integers names {unknown[0]!r}, which has no range.")
        start = {name: _current(name, margins) for name in ranges}
        ends = [_ends(name, ranges[name], start[name].shape, name in integers) for name in ranges]
        whole = np.concatenate([np.full(start[name].size, name in integers) for name in ranges])
        box = cls(start, *np.concatenate(ends, axis=1), whole)  # type: ignore[call-arg]
        if not box.size:
            raise ValueError("Every range has low = high, so there is nothing to choose.")
        if box.size > MAX_FREE:
            raise ValueError(
                f"There are {box.size:,} numbers to choose; the limit is {MAX_FREE:,}. Fix some, "
                "with low = high, or give the mechanism fewer parameters."
            )
        return box

    @property
    def free(self) -> Mask:
        return self.low < self.high

    @property
    def size(self) -> int:
        return int(self.free.sum())

    @property
    def continuous(self) -> Mask:
        """Which coordinates of a point are not whole numbers."""
        return ~self.whole[self.free]

    @property
    def first_point(self) -> Floats:
        """The point nearest to the starting values."""
        return self.point(self.start)

    def point(self, values: Values) -> Floats:
        """The point nearest to some values of the parameters."""
        entries = np.concatenate([value.ravel() for value in values.values()])
        shares = (entries - self.low + self.whole / 2)[self.free] / self._spans[self.free]
        return shares.clip(0, 1)

    @property
    def _spans(self) -> Floats:
        return self.high - self.low + self.whole  # each whole number gets an equal share

    def values(self, point: Floats, digits: int | None = None) -> Values:
        """The parameters at a point, rounded if asked to `digits` digits of their ranges."""
        shares = np.zeros(len(self.low))
        shares[self.free] = point
        entries = np.where(shares < 1, self.low + shares * self._spans, self.high)
        if digits is not None:
            places = digits - np.ceil(np.log10(self._spans[self.free])).astype(int)
            shortened = [*map(round, entries[self.free].tolist(), places.tolist(), strict=False)]
            entries[self.free] = np.where(self.continuous, shortened, entries[self.free])
        return self.split(
            np.where(self.whole, np.floor(entries), entries).clip(self.low, self.high)
        )

    def split(self, entries: Floats) -> Values:
        """One array for each parameter."""
        found, at = {}, 0
        for name, like in self.start.items():
            own = entries[at : at + like.size].reshape(like.shape)
            found[name] = own.astype(int) if self.whole[at] else own
            at += like.size
        return found


def _current(name: str, margins: Sequence[Margin]) -> np.ndarray:
    values = [np.asarray(margin.params[name]) for margin in margins if name in margin.params]
    if not values:
        known = list(dict.fromkeys(own for margin in margins for own in margin.params))
        close = difflib.get_close_matches(str(name), known, 1)
        raise ValueError(
            f"No margin has a parameter {name!r}. "
            + "".join(f"Did you mean {match!r}? " for match in close)
            + f"Known parameters: {known}."
        )
    if not all(np.array_equal(value, values[0]) for value in values):
        raise ValueError(
            f"The margins disagree on {name!r}, and a design gives it one value in all. Make them "
            "agree with with_params, or rename it in one."
        )
    if not values[0].size:
        raise ValueError(f"The parameter {name!r} is empty, so there is nothing to choose.")
    return values[0]


def _ends(name: str, given: ArrayLike, shape: tuple[int, ...], whole: bool) -> Floats:
    try:
        low, high = (np.broadcast_to(np.asarray(end, float), shape) for end in given)  # type: ignore[union-attr]
    except TypeError, ValueError:
        each = f"a number or an array that broadcasts to {shape}" if shape else "a number"
        raise ValueError(
            f"ranges[{name!r}] must be (low, high), each {each}, got {given!r}."
        ) from None
    if not (np.isfinite(low) & np.isfinite(high)).all():
        raise ValueError(f"ranges[{name!r}] must be finite, got {given!r}. A wide range will do.")
    if (low > high).any():
        raise ValueError(f"ranges[{name!r}] is reversed: write (low, high), not {given!r}.")
    if whole:
        low, high = np.ceil(low), np.floor(high)
        if (low > high).any():
            raise ValueError(f"ranges[{name!r}] holds no whole number: {given!r}.")
    return np.array([low.ravel(), high.ravel()])
