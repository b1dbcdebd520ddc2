"""Which entries of a jaxpr's results may depend on which entries of its arguments.

`values * won - paid` reads every value, yet one agent's entry reads only her own. A step that has
no rule here is taken to mix all that it reads.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial, reduce
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, JaxprEqn, Literal

from probmech.engine.jaxpr.rewriter import bind
from probmech.engine.jaxpr.structure import aval_of, callee
from probmech.protocol import Mask

Constant = Callable[[], Any]  # works out its value, which is seldom needed

_ELEMENTWISE = {
    *("abs", "add", "and", "ceil", "clamp", "convert_element_type", "copy", "cos", "div", "eq"),
    *("erf", "exp", "expm1", "floor", "ge", "gt", "integer_pow", "is_finite", "le", "log", "log1p"),
    *("logistic", "lt", "max", "min", "mul", "ne", "neg", "not", "or", "pow", "rem", "round"),
    *("rsqrt", "select_n", "sign", "sin", "sqrt", "square", "stop_gradient", "sub", "tanh", "xor"),
}
_REDUCING = {
    *("argmax", "argmin", "reduce_and", "reduce_max", "reduce_min", "reduce_or", "reduce_prod"),
    "reduce_sum",
}


def reached_entries(
    closed: ClosedJaxpr, marked: Sequence[Mask | bool], fixed: Sequence[Constant | None] = ()
) -> list[Mask]:
    """For each result, the entries that may depend on the `marked` entries of the arguments.

    `fixed` gives the arguments that are constants, where some are.
    """
    jaxpr = closed.jaxpr
    masks = dict(zip(jaxpr.invars, marked, strict=True))
    constants = {var: own for var, own in zip(jaxpr.invars, fixed, strict=False) if own}
    constants |= {
        var: _constant(own) for var, own in zip(jaxpr.constvars, closed.consts, strict=True)
    }

    def mask_of(var: Any) -> Mask:
        mask = False if isinstance(var, Literal) else masks.get(var, False)
        return np.broadcast_to(mask, var.aval.shape)

    for equation in jaxpr.eqns:
        known = [
            _constant(var.val) if isinstance(var, Literal) else constants.get(var)
            for var in equation.invars
        ]
        if all(known):
            for position, var in enumerate(equation.outvars):
                constants[var] = cache(partial(_result, equation, known, position))
        elif any(
            np.any(masks.get(v, False)) for v in equation.invars if not isinstance(v, Literal)
        ):
            operands = [*map(mask_of, equation.invars)]
            if (inner := callee(equation)) is not None:
                results: Sequence[Mask | bool] = reached_entries(inner, operands, known)
            else:
                results = [_through(equation, operands, known)] * len(equation.outvars)
            masks.update(zip(equation.outvars, results, strict=True))
    return [*map(mask_of, jaxpr.outvars)]


def _constant(value: Any) -> Constant:
    return lambda: value


def _result(equation: JaxprEqn, operands: Sequence[Any], position: int) -> Any:
    with jax.enable_x64(True), jax.ensure_compile_time_eval():
        return bind(equation, [operand() for operand in operands])[position]


def _through(equation: JaxprEqn, operands: list[Mask], known: Sequence[Constant | None]) -> Any:
    name, params, first = equation.primitive.name, equation.params, operands[0]
    shape = getattr(equation.outvars[0].aval, "shape", ()) if equation.outvars else ()
    if name in _ELEMENTWISE:
        return reduce(np.logical_or, operands)
    if name in _REDUCING:
        return first.any(tuple(params["axes"]))
    if name == "broadcast_in_dim":
        kept = params["broadcast_dimensions"]
        added = sorted(set(range(len(shape))) - set(kept))
        return np.expand_dims(first.transpose(np.argsort(kept)), added)
    if name == "squeeze" or (name == "reshape" and params["dimensions"] is None):
        return first.reshape(shape)
    if name == "transpose":
        return first.transpose(params["permutation"])
    if name == "concatenate":
        return np.concatenate(operands, params["dimension"])
    if name == "stack":
        return np.stack(operands, params["axis"])
    if name == "slice":
        strides = params["strides"] or [1] * first.ndim
        return first[
            *map(slice, params["start_indices"], params["limit_indices"], strides, strict=False)
        ]
    if name == "rev":
        return np.flip(first, params["dimensions"])
    if name in ("gather", "dynamic_slice") and all(known[1:]):  # the entries are picked for good
        marks = _constant(first.astype(aval_of(equation.outvars[0]).dtype))
        return np.asarray(_result(equation, [marks, *known[1:]], 0)) != 0
    if name == "gather" and not first.any():  # each index picks its own entries of a table
        return np.expand_dims(operands[1].any(-1), params["dimension_numbers"].offset_dims)
    if name == "dot_general":
        return _through_product(operands, *params["dimension_numbers"])
    return True


def _through_product(operands: list[Mask], summed: Any, batch: Any) -> Mask:
    """The result's axes are the batch's, then the left operand's others, then the right's."""
    kept = []
    for mask, own_summed, own_batch in zip(operands, summed, batch, strict=True):
        free = [axis for axis in range(mask.ndim) if axis not in (*own_summed, *own_batch)]
        ordered = mask.transpose(*own_batch, *free, *own_summed)
        kept.append(ordered.any(tuple(range(mask.ndim - len(own_summed), mask.ndim))))
    left, right = kept
    start = len(batch[0])
    left_alone, right_alone = range(start, left.ndim), range(right.ndim - start)
    return np.expand_dims(left, [left.ndim + k for k in right_alone]) | np.expand_dims(
        right, list(left_alone)
    )
