"""Sorting for many draws at once. XLA's own takes ten to thirty times as long on a CPU.

Short axes are ranked by counting, and longer ones go through a sorting network. Vector units do
both across draws. The longest go to NumPy.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.experimental.buffer_callback import buffer_callback

from probmech.engine.vectorize.sorting_network import in_order

MAX_COUNTED, MAX_COUNTED_BY_SEVERAL_KEYS = 4, 20
MAX_NETWORK = 64
NUMBERS_IN_CACHE = 2**15


def _flip_negatives(bits: Array) -> Array:
    """Between a float's bits and an integer of the same order; it is its own inverse."""
    return jnp.where(bits < 0, bits ^ jnp.iinfo(bits.dtype).max, bits)


def _as_key(x: Array) -> Array:
    if x.dtype.kind != "f":
        return x
    x = jnp.where(x == x, jnp.where(x == 0, 0, x), jnp.nan)  # one zero, and NaN last
    return _flip_negatives(lax.bitcast_convert_type(x, np.dtype(f"i{x.dtype.itemsize}")))


def _from_key(key: Array, dtype: np.dtype) -> Array:
    return lax.bitcast_convert_type(_flip_negatives(key), dtype) if dtype.kind == "f" else key


def _positions(x: Array) -> Array:
    return lax.broadcasted_iota(jnp.int32, x.shape, 0)


def _by_counting(keys: Sequence[Array], payloads: Sequence[Array]) -> list[Array]:
    position = _positions(keys[0])
    ranks = jnp.zeros_like(position)
    for rival in range(len(position)):
        ahead = rival < position
        for key in reversed(keys):
            ahead = (key[rival] < key) | ((key[rival] == key) & ahead)
        ranks += ahead
    ranks, results = lax.optimization_barrier(ranks), list(payloads)
    for source in range(len(position)):
        here = ranks[source] == position
        results = [jnp.where(here, x[source], y) for x, y in zip(payloads, results, strict=True)]
    return results


def _sorted_rows(keys: Sequence[np.ndarray]) -> np.ndarray:
    keys[0].sort()
    return keys[0]


def _order_of_rows(keys: Sequence[np.ndarray]) -> np.ndarray:
    """With the position in its low bits, a plain sort is stable, and many times quicker."""
    if len(keys) > 1 or keys[0].dtype == np.uint64:
        return np.lexsort(keys[::-1])
    key, count = keys[0].astype(np.int64, copy=False), keys[0].shape[1]
    shift = (count - 1).bit_length()
    low = (1 << shift) - 1
    fits = max(-int(key.min()), int(key.max())) < 1 << (63 - shift)
    packed = key << shift if fits else key & ~low
    packed |= np.arange(count)
    packed.sort()
    order = packed & low
    if not fits:
        # Keys that differ only in the bits that gave way may be out of order.
        flat = packed.ravel()
        close = np.flatnonzero((flat[1:] ^ flat[:-1]).view(np.uint64) <= low)
        rows, places = close // count, order.ravel()
        first, second = key[rows, places[close]], key[(close + 1) // count, places[close + 1]]
        wrong = np.unique(rows[first > second])
        order[wrong] = np.argsort(key[wrong], kind="stable")
    return order


def _on_host(
    of_rows: Callable[[list[np.ndarray]], np.ndarray], dtype: type | None
) -> Callable[[list[Array]], Array]:
    """Apply `of_rows` along the first axis of some keys."""

    def fill(_: object, *buffers: Any) -> None:
        out, *keys = (np.asarray(x).reshape(x.shape[0], -1) for x in buffers)
        # Transposing is quick in pieces that fit the cache and whose width is no power of two.
        width = max(NUMBERS_IN_CACHE // len(out), 16) | 1
        for start in range(0, out.shape[1], width):
            piece = np.s_[:, start : start + width]
            out[piece] = np.ascontiguousarray(
                of_rows([key[piece].copy().T.copy() for key in keys]).T
            )

    @jax.custom_batching.custom_vmap
    def call(keys: list[Array]) -> Array:
        like = jax.ShapeDtypeStruct(keys[0].shape, dtype or keys[0].dtype)
        return buffer_callback(fill, like)(*keys)

    @call.def_vmap
    def batch_last(size: int, batched: list[list[bool]], keys: list[Array]) -> tuple[Array, bool]:
        full = [
            jnp.moveaxis(key, 0, -1)
            if has_axis
            else jnp.broadcast_to(key[..., None], (*key.shape, size))
            for key, has_axis in zip(keys, batched[0], strict=True)
        ]
        return jnp.moveaxis(call(full), -1, 0), True

    return call


_host_sort, _host_order = _on_host(_sorted_rows, None), _on_host(_order_of_rows, np.int32)


def _taken(x: Array, order: Array) -> Array:
    return jnp.take_along_axis(x, order, 0, mode="promise_in_bounds", wrap_negative_indices=False)


def _network_order(key: Array, is_whole: bool) -> Array:
    """With the position in its low bits, a plain sort is stable.

    A whole number gives up its highest bits for that, and a float its lowest. Where that may have
    mattered the order is checked, and if it is wrong NumPy finds it.
    """
    shift = (len(key) - 1).bit_length()
    low, wide = (1 << shift) - 1, key.astype(int)
    is_exact = key.dtype.itemsize <= wide.dtype.itemsize // 2
    packed = in_order((wide << shift if is_whole or is_exact else wide & ~low) | _positions(key))
    order = (packed & low).astype(jnp.int32)
    if is_exact:
        return order
    if is_whole:
        doubts = (wide << shift >> shift != wide) | ((wide < 0) != (key < 0))
    else:
        doubts = packed[1:] | low == packed[:-1] | low

    def checked() -> Array:
        found = _taken(key, order)
        is_before = (found[:-1] < found[1:]) | (found[:-1] == found[1:]) & (order[:-1] < order[1:])
        return lax.cond(is_before.all(), lambda: order, lambda: _host_order([key]))

    return lax.cond(doubts.any(), checked, lambda: order)


def _arranged(keys: list[Array], payloads: list[Array], is_whole: bool) -> list[Array]:
    """`payloads` in the stable order of `keys`, all along their first axis."""
    count = len(keys[0])
    is_packed = len(keys) == 1 and count <= MAX_NETWORK
    if count <= (MAX_COUNTED if is_packed else MAX_COUNTED_BY_SEVERAL_KEYS):
        return _by_counting(keys, payloads)
    order = _network_order(keys[0], is_whole) if is_packed else _host_order(keys)
    return [_taken(x, order) for x in payloads]


def _suits(keys: Sequence[Array]) -> bool:
    numbers = all(key.size and key.dtype.kind in "iuf" for key in keys)
    return numbers and jax.default_backend() == "cpu"


def sort(*operands: Array, dimension: int, num_keys: int, **_: object) -> list[Array] | None:
    if not _suits(operands[:num_keys]):
        return None
    first = [jnp.moveaxis(x, dimension, 0) for x in operands]
    keys = [*map(_as_key, first[:num_keys])]
    if len(first) == 1 and len(first[0]) > MAX_COUNTED:
        found = in_order(keys[0]) if len(keys[0]) <= MAX_NETWORK else _host_sort(keys)
        done = [_from_key(found, first[0].dtype)]
    else:
        done = _arranged(keys, first, first[0].dtype.kind != "f")
    return [jnp.moveaxis(x, 0, dimension) for x in done]


def top_k(x: Array, *, k: int, axis: int, **_: object) -> list[Array] | None:
    if not _suits([x]):
        return None
    first = jnp.moveaxis(x, axis, 0)
    done = _arranged([~_as_key(first)], [first, _positions(first)], x.dtype.kind != "f")
    return [jnp.moveaxis(y[:k], 0, axis) for y in done]
