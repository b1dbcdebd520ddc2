"""Apply one step of a jaxpr to many draws, which stay on the last axis throughout.

`jax.vmap` moves that axis to the front at the first broadcast. The innermost loops then run over
three bidders instead of a thousand draws, and vector units stand idle.

Here every value has a last axis for the batch. Along any axis on which it is constant, that one
included, its length may be 1, so that nothing is computed more often than it changes.
"""

import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.core import ShapedArray
from jax.extend.core import JaxprEqn
from jax.typing import ArrayLike

from probmech.engine.jaxpr.fusion import apart
from probmech.engine.jaxpr.structure import ELEMENTWISE, aval_of
from probmech.engine.vectorize import lookups

Bind = Callable[..., list[Array]]  # (*operands, **changed parameters)

# Each gets a loop of its own. In one with other steps, XLA runs it at half the speed or less.
_LONG = {"exp", "expm1", "log", "log1p", "probmech_normal"}
_IDEMPOTENT = {"reduce_and", "reduce_or", "reduce_max", "reduce_min"}
# These name the axes that they work on, and leave a further one alone.
_ALONG_AXES = {
    *("argmax", "argmin", "concatenate", "cummax", "cummin", "cumprod", "cumsum", "reduce_prod"),
    *("count", "reduce_sum", "rev", "sort", "split", "squeeze", "stack", "top_k", "unstack"),
}


def unbatched(value: ArrayLike) -> Array:
    """A value that the whole batch shares."""
    return lax.expand_dims(value, [jnp.ndim(value)])


def spread(value: Array, shape: Sequence[int]) -> Array:
    return (
        value
        if value.shape == tuple(shape)
        else lax.broadcast_in_dim(value, shape, range(len(shape)))
    )


def _before_repeating(value: Array, shape: Sequence[int]) -> Array:
    """XLA would compute a draw's value afresh for each place in which it is repeated."""
    is_repeated = value.shape != shape and value.shape[-1] > 1
    return apart(value, math.prod(shape)) if is_repeated else value


def across(name: str, equation: JaxprEqn, operands: list[Array], bind: Bind) -> list[Array]:
    params = equation.params
    result = aval_of(equation.outvars[0]) if equation.outvars else ShapedArray((), bool)
    batch_size = max((x.shape[-1] for x in operands), default=1)
    avals = [aval_of(var) for var in equation.invars]
    if name == "broadcast_in_dim" and result.size:
        kept = list(params["broadcast_dimensions"])
        if kept == sorted(kept):
            return [lax.expand_dims(operands[0], sorted(set(range(result.ndim)) - set(kept)))]
    if name in _IDEMPOTENT:
        return bind(*operands)
    if name in ELEMENTWISE or (name == "bitcast_convert_type" and result.shape == avals[0].shape):
        ranked = [lax.expand_dims(x, range(result.ndim + 1 - x.ndim)) for x in operands]
        shape = lax.broadcast_shapes(*(x.shape for x in ranked))
        results = bind(*(spread(_before_repeating(x, shape), shape) for x in ranked))
        return [*map(apart, results)] if name in _LONG else results

    full = [spread(x, (*aval.shape, x.shape[-1])) for x, aval in zip(operands, avals, strict=True)]
    if name in _ALONG_AXES:
        return bind(*(spread(x, (*x.shape[:-1], batch_size)) for x in full))
    if name == "reshape" and params["dimensions"] is None:
        return [full[0].reshape(*result.shape, batch_size)]
    if name == "transpose":
        return [lax.transpose(operands[0], (*params["permutation"], result.ndim))]
    if name == "slice":
        strides = params["strides"] and (*params["strides"], 1)
        ends = (*params["start_indices"], 0), (*params["limit_indices"], batch_size)
        return [lax.slice(full[0], *ends, strides)]
    if name == "gather" and result.size:
        options = {key: params[key] for key in ("mode", "fill_value")}
        table, indices = full
        return [
            lookups.gather(
                table, indices, params["dimension_numbers"], params["slice_sizes"], **options
            )
        ]
    if name == "dynamic_slice" and result.size:
        return [lookups.dynamic_slice(full[0], full[1:], params["slice_sizes"])]
    if name == "pad" and operands[1].size == 1:
        return [lax.pad(full[0], operands[1][0], (*params["padding_config"], (0, 0, 0)))]

    axes = [None if x.shape[-1] == 1 else -1 for x in full]
    plain = [x if axis else lax.squeeze(x, [-1]) for x, axis in zip(full, axes, strict=True)]
    if batch_size == 1:
        return [*map(unbatched, bind(*plain))]
    if name == "bitcast_convert_type":  # to another width, which adds or takes a last axis
        return [jnp.moveaxis(bind(jnp.moveaxis(plain[0], -1, 0))[0], 0, -1)]
    return jax.vmap(bind, in_axes=axes, out_axes=-1)(*plain)
