"""The points of a sweep: their values, their coordinates and their seeds."""

import hashlib
import itertools
import json
import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sized
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

MAX_POINTS = 10**6  # each takes a few kilobytes until the sweep ends


class Point(NamedTuple):
    """One setting to solve. Its coordinates are numbers or text, and stand for its values."""

    values: dict[str, Any]
    coordinates: dict[str, Any]

    def seed(self, root: int) -> int:
        """A seed that depends on where the point is, and not on the rest of the grid."""
        # As floats, so that 1, 1.0 and numpy's 1 are one coordinate; adding 0.0 does so for -0.0.
        place = {k: v if isinstance(v, str) else v + 0.0 for k, v in self.coordinates.items()}
        return int(digest([root, place]), 16) % 2**53


class Axis(NamedTuple):
    values: list[Any]
    coordinates: list[Any]


def digest(content: Any) -> str:
    """A name for JSON-like `content` that is the same in every process."""
    text = json.dumps(content, sort_keys=True, default=lambda value: np.asarray(value).tolist())
    return hashlib.blake2b(text.encode(), digest_size=16).hexdigest()


def axes_of(grid: Any) -> dict[str, Axis]:
    """Check a user's grid."""
    if not (isinstance(grid, Mapping) and grid and all(isinstance(name, str) for name in grid)):
        raise ValueError(
            f'grid must map names to lists of values, as in {{"prior": [0.3, 0.5]}}, got {grid!r}.'
        )
    listed = {name: _listed(name, values) for name, values in grid.items()}
    require_few_points(math.prod(map(len, listed.values())))
    return {name: _axis(name, values) for name, values in listed.items()}


def require_few_points(count: int) -> None:
    if count > MAX_POINTS:
        raise ValueError(
            f"This asks for {count:,} points or more; the limit is {MAX_POINTS:,}. Use fewer "
            "values, or pb.design to find the best parameters."
        )


def points_of(axes: Mapping[str, Axis]) -> list[Point]:
    """Every combination, with the last axis varying fastest."""
    values = itertools.product(*(axis.values for axis in axes.values()))
    coordinates = itertools.product(*(axis.coordinates for axis in axes.values()))
    return [
        Point(dict(zip(axes, value, strict=True)), dict(zip(axes, place, strict=True)))
        for value, place in zip(values, coordinates, strict=True)
    ]


def coordinates_of(values: Iterable[Any]) -> list[Any]:
    """Numbers stand for themselves. If anything else is among them, all become text."""
    values = [plain(value) for value in values]
    if all(isinstance(value, Real) for value in values):
        return [value if isinstance(value, int) else float(value) for value in values]
    return [_text(value) for value in values]


def _listed(name: str, given: Any) -> Sized:
    """Values that can be counted before they are copied."""
    listed = isinstance(given, Iterable) and getattr(given, "ndim", 1) > 0
    if isinstance(given, str) or not listed:
        raise ValueError(f"grid[{name!r}] must be a list of values, got {given!r}.")
    if not isinstance(given, Sized):
        given = list(itertools.islice(given, MAX_POINTS + 1))
    if not len(given):
        raise ValueError(f"grid[{name!r}] is empty. Give it at least one value.")
    return given


def _axis(name: str, given: Any) -> Axis:
    if getattr(given, "ndim", 1) > 1:
        given = np.asarray(given)  # a pandas table would yield its column names, not its rows
    labelled = isinstance(given, Mapping)
    values = [plain(value) for value in (given.values() if labelled else given)]
    coordinates = coordinates_of(given if labelled else values)
    for coordinate, times in Counter(coordinates).items():
        if times > 1:
            raise ValueError(
                f"grid[{name!r}] has {coordinate!r} {times} times. Remove the repeats, or name "
                "the values with a dict: {label: value}."
            )
    return Axis(values, coordinates)


def plain(value: Any) -> Any:
    """Array scalars as Python's, so that a factory can use them as sizes and keys."""
    return value.item() if getattr(value, "ndim", None) == 0 else value


def _text(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"[{', '.join(_text(item) for item in value)}]"
    if hasattr(value, "__array__"):
        return _text(np.asarray(value).tolist())
    # A memory address would give another label, and so another seed, in every run.
    return getattr(value, "__name__", None) or re.sub(r" at 0x[0-9a-fA-F]+", "", str(value))
