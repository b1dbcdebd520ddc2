"""Keep ties that NumPy would keep. XLA's freedom with rounding breaks them in two ways.

It may compute one value twice, so that `bids == bids.max()` is true for no bidder. It divides by
multiplying, so that 3 votes of 10 exceed 0.3.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import JaxprEqn, Literal

from probmech.engine.jaxpr.structure import aval_of

_ORDERING = {"reduce_max", "reduce_min", "argmax", "argmin", "cummax", "cummin", "sort", "top_k"}
LOOPS = {"scan", "while", "cond"}
_COMPARING = {"eq", "ne", "lt", "le", "gt", "ge", "sub"}
DECIDING = (
    _ORDERING
    | LOOPS
    | (_COMPARING - {"sub"})
    | {
        *("eq_to", "le_to", "lt_to", "ceil", "floor", "rem", "round", "sign"),
    }
)
# These only move values about, so what comes out has the rounding of what went in.
MOVING = _ORDERING | {
    *("broadcast_in_dim", "concatenate", "copy", "dynamic_slice", "dynamic_update_slice", "gather"),
    *("pad", "reshape", "rev", "scatter", "slice", "split", "squeeze", "stack", "tile", "unstack"),
    *("transpose", "abs", "clamp", "convert_element_type", "max", "min", "neg", "select_n"),
}


class Step(NamedTuple):
    name: str
    equation: JaxprEqn
    inputs: list[int]  # slots
    outputs: list[int]


def compared(steps: Sequence[Step]) -> Iterator[int]:
    """The rounded results that may be compared with themselves."""
    origins: dict[int, set[int]] = {}
    for name, equation, inputs, outputs in steps:
        sources = [origins.get(slot, set()) for slot in inputs]
        merged = set().union(*sources)
        if name in _ORDERING | LOOPS:
            yield from merged
        elif name in _COMPARING and inputs[0] != inputs[1]:
            yield from sources[0] & sources[1]
        for var, slot in zip(equation.outvars, outputs, strict=True):
            if jax.dtypes.issubdtype(getattr(var.aval, "dtype", bool), np.floating):
                origins[slot] = merged if name in MOVING else {slot}


def repeated_operand(equation: JaxprEqn) -> int | None:
    """Which operand a product merely repeats. `1.0 * x` rounds nothing, so it needs no pin."""
    if equation.primitive.name == "mul":
        for position, (kept, factor) in enumerate([equation.invars, equation.invars[::-1]]):
            is_one = isinstance(factor, Literal) and factor.val == 1
            if is_one and kept.aval == equation.outvars[0].aval:
                return position
    return None


def repaired(step: Step, operands: Sequence[Array]) -> Sequence[Array]:
    """Operands on which a division gives what NumPy's would."""
    if step.name == "div" and aval_of(step.equation.outvars[0]).dtype.kind == "f":
        return operands[0], _opaque(*operands)
    if step.name in ("div", "rem") and aval_of(step.equation.outvars[0]).dtype.kind in "iu":
        # So that n // 0 is 0. XLA's is -1, and JAX's rounding then makes that -2.
        dividend, divisor = jnp.broadcast_arrays(*operands)
        return jnp.where(divisor == 0, 0, dividend), jnp.where(divisor == 0, 1, divisor)
    return operands


def _opaque(dividend: Array, divisor: Array) -> Array:
    """`divisor`, such that XLA does not multiply by its reciprocal: 3 * (1 / 10) is not 0.3."""
    dividend, divisor = jnp.broadcast_arrays(dividend, divisor)
    return lax.select(dividend == dividend, divisor, dividend)


def once(value: Array) -> Array:
    """`value`, computed in one place only.

    Some versions of XLA drop the barrier before they copy work, but they do not copy a division.
    """
    return lax.optimization_barrier(value / _opaque(value, lax.full_like(value, 1)))
