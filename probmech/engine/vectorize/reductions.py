"""Steps that XLA runs slowly across many draws, in forms that it runs quickly.

Each takes a primitive's operands and parameters, and returns its results, or None to decline.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import accumulate

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike

from probmech.engine.jaxpr.fusion import apart
from probmech.engine.random.gamma_sampler import standard_gamma
from probmech.engine.vectorize import sort

Results = list[Array] | None
MAX_UNROLLED = 8
MAX_WINDOWED = 32  # XLA would pad a longer sum to whole windows, and run it without vector units
MIN_LOOPED = 32  # numbers in each step of a loop that is worth its overhead


def _entries(x: Array, axis: int) -> list[Array]:
    return [lax.index_in_dim(x, i, axis, keepdims=False) for i in range(x.shape[axis])]


def _reduce(
    combine: Callable[..., Array], x: Array, *, axes: Sequence[int], **_: object
) -> Results:
    if not 0 < math.prod(x.shape[axis] for axis in axes) <= MAX_UNROLLED:
        return None
    for axis in sorted(axes, reverse=True):
        x = reduce(combine, _entries(x, axis))
    return [x]


def _windowed(
    combine: Callable[..., Array], unit: int, x: Array, *, axes: Sequence[int], **_: object
) -> Results:
    """A plain reduction runs along its own axis, and a window runs across the draws."""

    def by(x: Array, sizes: dict[int, int]) -> Array:
        window = [sizes.get(axis, 1) for axis in range(x.ndim)]
        return lax.reduce_window(x, x.dtype.type(unit), combine, window, window, "VALID")

    def whole(x: Array) -> Array:
        sizes = {axis: x.shape[axis] for axis in axes}
        if math.prod(sizes.values()) <= MAX_WINDOWED:
            return (_reduce(combine, x, axes=axes) or [lax.squeeze(by(x, sizes), axes)])[0]
        axis = max(axes, key=sizes.__getitem__)
        size = min(sizes[axis], MAX_WINDOWED)
        found, left = whole(by(x, {axis: size})), sizes[axis] % size
        return combine(found, whole(lax.slice_in_dim(x, -left, None, axis=axis))) if left else found

    return [whole(x)] if x.size else None


def _count(x: Array, *, axes: Sequence[int], dtype: DTypeLike, **_: object) -> Results:
    """The sum of booleans, in the narrowest integers that hold it."""
    narrow = x.astype(np.min_scalar_type(math.prod(x.shape[axis] for axis in axes)))
    found = _windowed(lax.add, 0, narrow, axes=axes) or [lax.reduce_sum(narrow, axes)]
    return [found[0].astype(dtype)]


def _running(combine: Callable[..., Array], x: Array, *, axis: int, reverse: bool) -> Results:
    count = x.shape[axis]
    if not reverse and 0 < count <= MAX_UNROLLED:
        terms = _entries(apart(x), axis)  # or each total computes its own
        return [jnp.stack(list(accumulate(terms, combine)), axis)]
    if x.size <= MIN_LOOPED * count:
        return None

    def step(state: tuple, row: Array) -> tuple:
        total = jnp.where(state[0], combine(state[1], row), row)
        return (True, total), total

    rows = jnp.moveaxis(x, axis, 0)
    return [jnp.moveaxis(lax.scan(step, (False, rows[0]), rows, reverse=reverse)[1], 0, axis)]


def _first(
    extreme: Callable[..., Array], x: Array, *, axes: Sequence[int], index_dtype: DTypeLike
) -> Results:
    (axis,) = axes
    if x.shape[axis] <= MAX_UNROLLED:
        return None
    found = (x == extreme(x, axis, keepdims=True)) | (x != x)
    position = lax.broadcasted_iota(index_dtype, x.shape, axis)
    return [jnp.where(found, position, x.shape[axis] - 1).min(axis)]


REPLACEMENTS: dict[str, Callable[..., Results]] = {
    "reduce_and": partial(_reduce, lax.bitwise_and),
    "reduce_max": partial(_reduce, lax.max),
    "reduce_min": partial(_reduce, lax.min),
    "reduce_or": partial(_windowed, lax.bitwise_or, 0),
    "reduce_prod": partial(_reduce, lax.mul),
    "reduce_sum": partial(_windowed, lax.add, 0),
    "count": _count,
    "cummax": partial(_running, lax.max),
    "cummin": partial(_running, lax.min),
    "cumprod": partial(_running, lax.mul),
    "cumsum": partial(_running, lax.add),
    "argmax": partial(_first, jnp.max),
    "argmin": partial(_first, jnp.min),
    "sort": sort.sort,
    "top_k": sort.top_k,
    "standard_gamma": lambda *operands, **_: [standard_gamma(*operands)],
}
