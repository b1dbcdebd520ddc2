"""Read from an array at computed indices, for many draws on the last axis. See `batch_last`."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

Mode = lax.GatherScatterMode
MAX_SELECTED = 12  # cells; among so few, vector units select sooner than they can look up


def gather(
    table: Array,
    indices: Array,
    numbers: lax.GatherDimensionNumbers,
    sizes: Sequence[int],
    mode: Mode,
    fill_value: Any = None,
) -> Array:
    """As `lax.gather`."""
    look_up = partial(lax.gather, mode=mode, fill_value=fill_value)
    rank = len(numbers.offset_dims) + indices.ndim - 2
    if indices.shape[-1] == 1:
        numbers = numbers._replace(offset_dims=(*numbers.offset_dims, rank))
        return look_up(table, indices[..., 0], numbers, (*sizes, table.shape[-1]))
    if _selects(table, numbers, sizes):
        return _by_selecting(table, indices, numbers, rank, mode, fill_value)
    indices = jnp.swapaxes(indices, -1, -2)
    if table.shape[-1] == 1:
        return look_up(lax.squeeze(table, [-1]), indices, numbers, sizes)
    numbers = numbers._replace(
        operand_batching_dims=(*numbers.operand_batching_dims, table.ndim - 1),
        start_indices_batching_dims=(*numbers.start_indices_batching_dims, indices.ndim - 2),
    )
    return look_up(table, indices, numbers, (*sizes, 1))


def _selects(table: Array, numbers: lax.GatherDimensionNumbers, sizes: Sequence[int]) -> bool:
    """Whether each index picks one of a few cells, and the other axes are kept whole."""
    indexed = numbers.start_index_map
    cells = math.prod(table.shape[axis] for axis in indexed)
    return 0 < cells <= MAX_SELECTED and all(
        size == (1 if axis in (*indexed, *numbers.operand_batching_dims) else table.shape[axis])
        for axis, size in enumerate(sizes)
    )


def _by_selecting(
    table: Array,
    indices: Array,
    numbers: lax.GatherDimensionNumbers,
    rank: int,
    mode: Mode,
    fill_value: ArrayLike = 0,
) -> Array:
    indexed, batching = numbers.start_index_map, numbers.operand_batching_dims
    # Where each axis of the table goes in the result.
    windows = sorted({*range(table.ndim - 1)} - {*numbers.collapsed_slice_dims, *batching})
    from_indices = sorted({*range(rank)} - {*numbers.offset_dims})
    goes = dict(zip(windows, numbers.offset_dims, strict=True)) | {table.ndim - 1: rank}
    for axis, partner in zip(batching, numbers.start_indices_batching_dims, strict=True):
        goes[axis] = from_indices[partner]
    kept = sorted(goes.keys() - {*indexed}, key=goes.__getitem__)
    added = sorted({*range(rank)} - {goes[axis] for axis in kept})
    cells, counts = table.transpose(*indexed, *kept), [table.shape[axis] for axis in indexed]

    wanted = [lax.expand_dims(x, numbers.offset_dims) for x in jnp.unstack(indices, axis=-2)]
    inside = [jnp.clip(x, 0, count - 1) for x, count in zip(wanted, counts, strict=True)]
    number = jnp.ravel_multi_index([x.astype(jnp.int32) for x in inside], counts, mode="clip")
    result = lax.expand_dims(cells[(0,) * len(counts)], added)
    for position, cell in enumerate(np.ndindex(*counts)):
        result = jnp.where(number == position, lax.expand_dims(cells[cell], added), result)
    if mode == lax.GatherScatterMode.FILL_OR_DROP:
        for x, clipped in zip(wanted, inside, strict=True):
            result = jnp.where(x == clipped, result, lax.full_like(result, fill_value))
    return result


def dynamic_slice(table: Array, starts: Sequence[Array], sizes: Sequence[int]) -> Array:
    """As `lax.dynamic_slice`, which is a gather of one window."""
    axes = tuple(axis for axis, size in enumerate(sizes) if size < table.shape[axis])
    if not axes:
        return table
    indices = jnp.stack(jnp.broadcast_arrays(*(starts[axis] for axis in axes)))
    numbers = lax.GatherDimensionNumbers(tuple(range(len(sizes))), (), axes)
    return gather(table, indices, numbers, sizes, mode=lax.GatherScatterMode.CLIP)
