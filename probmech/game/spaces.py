"""The sets in which types and actions live."""

import itertools
import math
import reprlib
from collections.abc import Iterable, Mapping
from fractions import Fraction
from functools import cached_property, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.typing import ArrayLike

from probmech.core.numerics import ROUNDING
from probmech.core.uniform import UniformChoice, UniformRanking
from probmech.game.keywords import call, name_of, widened
from probmech.protocol import ModelError

MAX_RANKED = 8  # the longest rankings that can be listed: 40,320 of them
DEFAULT_GRID, DEFAULT_BOX_POINTS = 21, 125
MAX_GRID_POINTS = 10**7
_TOO_CLOSE = (
    f"are within a relative {ROUNDING:g} of each other, so they would count as one. Measure from "
    "a nearer origin, or list whole numbers as integers."
)


def describe(value: ArrayLike) -> str:
    """A type or an action as short text."""
    array = np.asarray(value)
    if array.ndim:
        return "(" + ", ".join(map(describe, array)) + ")"
    return f"{array:.6g}" if array.dtype.kind == "f" else str(array)


class Listed(np.ndarray):
    """The values of a space: a NumPy array that a model may also index with a draw."""

    def __getitem__(self, key: Any) -> Any:
        traced = any(isinstance(part, jax.core.Tracer) for part in jax.tree.leaves(key))
        plain = np.asarray(self)
        return jnp.asarray(plain)[key] if traced else plain[key]

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        plain = np.asarray(array)
        return plain[()] if return_scalar else plain

    def __repr__(self) -> str:
        return repr(np.asarray(self))


class Finite:
    """A finite set of numbers, or of rows of numbers.

    Parameters
    ----------
    values
        Distinct numbers, or distinct rows of one length.
    labels
        A name for each value, shown in results.

    Examples
    --------
    >>> import probmech as pb
    >>> pb.Finite([0, 1], labels=["bad", "good"]).label(1)
    'good'
    >>> pb.Finite([[0, 0], [0, 1], [1, 1]]).shape
    (2,)
    """

    def __init__(self, values: Iterable[Any], labels: Iterable[object] | None = None) -> None:
        self.values: np.ndarray = _distinct_numbers(values).view(Listed)
        self.size: int = len(self.values)
        self.shape: tuple[int, ...] = self.values.shape[1:]
        self.labels = None if labels is None else tuple(map(str, labels))
        if self.labels is not None and not len(self.labels) == len(set(self.labels)) == self.size:
            raise ModelError(f"Finite needs {self.size} distinct labels, got {self.labels}.")

    def __repr__(self) -> str:
        shown = [describe(value) for value in self.values[:8]] + ["..."] * (self.size > 8)
        named = f", labels={reprlib.repr(list(self.labels))}" if self.labels else ""
        return f"Finite([{', '.join(shown)}]{named})"

    def _distances(self, value: Any, xp: Any = jnp) -> Any:
        # JAX gets copies throughout: it keeps an array in the precision of a jaxpr that holds it.
        gaps = abs(xp.asarray(np.array(self.values)) * 1.0 - xp.asarray(value) * 1.0)
        return gaps.reshape(self.size, -1).max(1)

    def at(self, params: Mapping[str, ArrayLike]) -> Finite:
        """A finite space is the same at all parameters."""
        return self

    def index(self, value: ArrayLike) -> jax.Array:
        """The position in `values` of the one nearest to `value`."""
        if self._counts_from_zero:
            return jnp.clip(jnp.round(value * jnp.ones(())), 0, self.size - 1).astype(int)
        return jnp.argmin(self._distances(value))

    def positions(self, values: np.ndarray) -> list[int]:
        """As `index`, for several concrete values."""
        return [int(self._distances(value, np).argmin()) for value in values]

    def contains(self, value: Any) -> jax.Array:
        if self._counts_from_zero and jnp.result_type(value).kind == "i":
            return jnp.logical_and(value >= 0, value < self.size)
        if self._counts_from_zero:
            return abs(self.index(value) - value * jnp.ones(())) <= ROUNDING
        return (self._distances(value) <= self._slack.copy()).any()

    def snap(self, value: Any) -> Any:
        """`value` without its rounding error, so that `0.1 + 0.2` ties with a listed 0.3."""
        if not (self._has_fractions and jnp.issubdtype(jnp.result_type(value), jnp.floating)):
            return value
        near = (self._distances(value) <= self._slack.copy()).reshape(-1, *[1] * len(self.shape))
        return jnp.where(near.any(), jnp.where(near, self.values, -jnp.inf).max(0), value)

    @cached_property
    def _has_fractions(self) -> bool:
        return bool((self.values % 1).any())

    @cached_property
    def _slack(self) -> np.ndarray:
        """How far rounding may move each value. It stays well short of the next one."""
        sizes = abs(self.values * 1.0).reshape(self.size, -1).max(1)
        gaps = np.diff(np.unique(self.values * 1.0))
        nearest = gaps.min(where=gaps > 1e-12 * sizes.max(), initial=np.inf)
        return np.maximum(ROUNDING * sizes, min(ROUNDING * sizes.max(), nearest / 4))

    @cached_property
    def _counts_from_zero(self) -> bool:
        return np.array_equal(self.values, np.arange(self.size))

    def label(self, value: ArrayLike) -> str:
        if self.labels is None:
            return describe(value)
        return self.labels[self._distances(value, np).argmin()]

    def uniform(self) -> dist.Distribution:
        """The uniform distribution on this space, for `numpyro.sample`."""
        return UniformChoice(self.values)


class Rankings(Finite):
    """Every order of the items 0 to n - 1. A ranking lists the items, best first.

    Examples
    --------
    >>> import probmech as pb
    >>> pb.Rankings(3).values[:2].tolist()
    [[0, 1, 2], [0, 2, 1]]
    """

    def __init__(self, n: int) -> None:
        if not isinstance(n, int | np.integer) or n < 1:
            raise ModelError(f"Rankings needs a whole number of items, at least 1, got {n!r}.")
        self.n = int(n)
        self.size, self.shape, self.labels = math.factorial(n), (self.n,), None

    def __repr__(self) -> str:
        return f"Rankings({self.n})"

    @cached_property
    def values(self) -> np.ndarray:  # type: ignore[override]
        if self.n > MAX_RANKED:
            raise ModelError(
                f"{self!r} has too many rankings to list (the limit is {MAX_RANKED} items). "
                "Let pb.worst_deviation search them."
            )
        return np.array(list(itertools.permutations(range(self.n)))).view(Listed)

    def index(self, value: ArrayLike) -> jax.Array:
        """The position of a ranking in `values`, from its Lehmer code."""
        row = jnp.asarray(value)
        smaller_later = jnp.triu(row[:, None] > row).sum(1)
        return smaller_later @ jnp.array([math.factorial(k) for k in reversed(range(self.n))])

    def contains(self, value: ArrayLike) -> jax.Array:
        row = jnp.asarray(value)
        if self.n > 32 or row.dtype.kind != "i":
            return (row[:, None] == jnp.arange(self.n)).any(0).all()
        # One bit for each item, joined by hand: XLA is slow to reduce a short middle axis.
        bits = jnp.where((row >= 0) & (row < self.n), jnp.uint32(1) << row.astype(jnp.uint32), 0)
        return reduce(jnp.bitwise_or, jnp.unstack(bits)) == jnp.uint32(2**self.n - 1)

    def snap(self, value: Any) -> Any:
        return value

    def uniform(self) -> dist.Distribution:
        return UniformRanking(self.n)


class Interval:
    """The numbers from `low` to `high`; or with arrays as the ends, a box of rows of numbers.

    Either end may be a function of the parameters, by the keyword rule.

    Parameters
    ----------
    grid
        How many evenly spaced points the space lists along each side. By default 21, and fewer
        in a box, so that it lists about 125 in all.

    Examples
    --------
    >>> import probmech as pb
    >>> pb.Interval(0, 1, grid=5).values.tolist()
    [0.0, 0.25, 0.5, 0.75, 1.0]
    >>> pb.Interval([0, 0], [1, 2], grid=2).values.tolist()
    [[0.0, 0.0], [0.0, 2.0], [1.0, 0.0], [1.0, 2.0]]
    """

    def __init__(self, low: Any, high: Any, grid: int | None = None) -> None:
        if grid is not None and (not isinstance(grid, int | np.integer) or grid < 2):
            raise ModelError(f"An Interval's grid needs at least 2 points, got {grid!r}.")
        self._asked_grid = grid
        self.low, self.high = _end(low), _end(high)
        shapes = {np.shape(end) for end in (self.low, self.high) if not callable(end)} - {()}
        if len(shapes) > 1 or any(len(shape) > 1 or not shape[0] for shape in shapes):
            raise ModelError(
                f"An Interval's ends must be numbers, or lists of one length, got {low} and {high}."
            )
        self.shape: tuple[int, ...] = shapes.pop() if shapes else ()
        sides = math.prod(self.shape)
        self.grid = int(grid or np.clip(DEFAULT_BOX_POINTS ** (1 / sides) + 1e-9, 2, DEFAULT_GRID))
        self.size = self.grid**sides
        if not any(callable(end) or _is_traced(end) for end in (self.low, self.high)):
            self._check_ends()

    def _check_ends(self) -> None:
        low, high = np.asarray(self.low), np.asarray(self.high)
        if not ((-np.inf < low) & (low < high) & (high < np.inf)).all():
            raise ModelError(
                f"An Interval needs finite ends with low < high, got {self!r}. Where there is no "
                "natural end, cap it at a value that nobody would choose."
            )
        if ((high - low) / (self.grid - 1) <= ROUNDING * np.maximum(abs(low), abs(high))).any():
            raise ModelError(f"The grid points of {self!r} {_TOO_CLOSE}")
        if self.shape:
            self.low, self.high = (np.array(end) for end in np.broadcast_arrays(low, high))

    def __repr__(self) -> str:
        low, high = (
            name_of(end) if callable(end) else end.tolist() if type(end) is np.ndarray else end
            for end in (self.low, self.high)
        )
        return f"Interval({low}, {high}, grid={self.grid})"

    def at(self, params: Mapping[str, ArrayLike]) -> Interval:
        """This space with the ends that `params` give it."""
        low, high = (
            call(end, (), params) if callable(end) else end for end in (self.low, self.high)
        )
        return Interval(low, high, self._asked_grid)

    @property
    def values(self) -> Any:
        """The grid. In a box, the last side varies fastest."""
        if self.size > MAX_GRID_POINTS:
            raise ModelError(
                f"{self!r} has {self.size:,} grid points; the limit is {MAX_GRID_POINTS:,}. Use a "
                "smaller grid: pb.worst_deviation searches between its points."
            )
        steps = np.indices([self.grid] * math.prod(self.shape)).reshape(-1, self.size)
        if _is_traced(self.low) or _is_traced(self.high):
            share = steps.T.reshape(-1, *self.shape) / (self.grid - 1)
            return self.low * (1 - share) + self.high * share
        ends = zip(np.ravel(self.low), np.ravel(self.high), steps, strict=True)
        sides = [_evenly(float(low), float(high), self.grid - 1)[at] for low, high, at in ends]
        return np.stack(sides, -1).reshape(-1, *self.shape).view(Listed)

    def index(self, value: ArrayLike) -> jax.Array:
        """The position in `values` of the nearest grid point."""
        steps = (value - self.low) / (self.high - self.low) * (self.grid - 1)
        nearest = jnp.clip(jnp.round(steps), 0, self.grid - 1).astype(int)
        return nearest @ self.grid ** np.arange(self.shape[0])[::-1] if self.shape else nearest

    def contains(self, value: ArrayLike) -> jax.Array:
        slack = ROUNDING * (abs(self.low) + abs(self.high))
        inside = jnp.logical_and(value >= self.low - slack, value <= self.high + slack)
        return inside.all(-1) if self.shape else inside

    def label(self, value: ArrayLike) -> str:
        return describe(value)

    def uniform(self) -> dist.Distribution:
        """The uniform distribution on this space, for `numpyro.sample`."""
        return dist.Uniform(self.low * 1.0, self.high * 1.0).to_event(len(self.shape))


def _is_traced(value: object) -> bool:
    return isinstance(value, jax.core.Tracer)


def _end(given: Any) -> Any:
    """An end of an interval: a function, a traced value, a plain number or a float64 row."""
    if callable(given) or _is_traced(given) or type(given) in (int, float):
        return given
    if isinstance(given, list | tuple) and any(map(_is_traced, given)):
        return jnp.array(given)
    try:
        array = np.array(given, float)
    except TypeError, ValueError:
        raise ModelError(f"An Interval's end must be a number or a list, got {given!r}.") from None
    return array if array.ndim else float(array)


Space = Finite | Interval


def _evenly(low: float, high: float, steps: int) -> np.ndarray:
    """One division of whole numbers gives the very 0.3 that a user writes as a price."""
    ends = [Fraction(end).limit_denominator(10**6) for end in (low, high)]
    unit = math.lcm(*(end.denominator for end in ends))
    first, last = (float(end * unit) for end in ends)
    if (first / unit, last / unit) != (low, high):
        first, last, unit = low, high, 1
    taken = np.arange(1, steps)
    return np.r_[low, (first * (steps - taken) + last * taken) / (unit * steps), high]


def _distinct_numbers(values: Iterable[Any]) -> np.ndarray:
    try:
        array = np.array(values if hasattr(values, "__array__") else list(values))
    except TypeError, ValueError:
        array = np.array(None)
    if array.ndim and not array.size:
        raise ModelError("Finite needs at least one value, such as Finite([0, 1]).")
    if not array.ndim or array.dtype.kind not in "biuf" or not np.isfinite(array).all():
        raise ModelError(
            f"Finite needs a list of finite numbers, or of rows of one length, got {values!r}. "
            "For names, use codes: Finite([0, 1], labels=['low', 'high'])."
        )
    if len(np.unique(array, axis=0)) < len(array):
        raise ModelError(f"Finite lists a value twice in {array.tolist()}. Remove the repeat.")
    if array.dtype.kind == "f" and _has_near_twins(array.reshape(len(array), -1)):
        raise ModelError(f"Two values in {reprlib.repr(array.tolist())} {_TOO_CLOSE}")
    array = widened(array)
    array.flags.writeable = False
    return array


def _has_near_twins(rows: np.ndarray) -> bool:
    ordered = np.unique(rows, axis=0)
    return bool(np.isclose(ordered[1:], ordered[:-1], rtol=ROUNDING, atol=0).all(1).any())
