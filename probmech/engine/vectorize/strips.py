"""Compute a call's draws a strip at a time, so that they stay in the cache and can stop early."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from probmech.engine.jaxpr.structure import PyTree
from probmech.engine.vectorize.batch_last import spread


def in_strips(function: Callable[..., PyTree], strip: int, draws: Array, *arrays: Array) -> PyTree:
    """`function` of `arrays`, for whole strips of their last axis that cover the first `draws`.

    The results are 0 in the strips after those.
    """
    total = arrays[0].shape[-1]
    if strip == total:
        return function(*arrays)
    traced = jax.jit(function, inline=True)  # so that the loop reuses the trace that gave shapes

    def cut(start: Array) -> list[Array]:
        # Joined to a slice at a computed place, later steps would run one number at a time.
        return lax.optimization_barrier(
            [lax.dynamic_slice_in_dim(x, start, strip, -1) for x in arrays]
        )

    def fill(state: tuple[Array, PyTree]) -> tuple[Array, PyTree]:
        start, results = state

        def put(whole: Array, part: Array) -> Array:
            return lax.dynamic_update_slice_in_dim(
                whole, spread(part, (*part.shape[:-1], strip)), start, -1
            )

        return start + strip, jax.tree.map(put, results, traced(*cut(start)))

    first = jnp.zeros((), jnp.uint32)
    shapes = traced.eval_shape(*cut(first))
    zeros = jax.tree.map(lambda x: jnp.zeros((*x.shape[:-1], total), x.dtype), shapes)
    return lax.while_loop(lambda state: state[0] < draws, fill, (first, zeros))[1]
