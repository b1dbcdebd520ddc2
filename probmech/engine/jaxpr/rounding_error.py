"""How far rounding may have moved each result of a jaxpr: a running error analysis.

A gain of 1e-20 is real if it was computed as `1e-20 * x`, and is noise if as `0.1 + 0.2 - 0.3`.
The size of a result cannot tell the two apart. The steps that led to it can.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import ClosedJaxpr, JaxprEqn, Literal

CALLS = {"jit", "closed_call", "custom_jvp_call", "custom_vjp_call"}
_MOVING = {
    *("broadcast_in_dim", "concatenate", "copy", "dynamic_slice", "dynamic_update_slice", "gather"),
    *("pad", "reshape", "rev", "scatter", "select_n", "slice", "split", "squeeze", "stack"),
    *("stop_gradient", "tile", "transpose", "unstack"),
}
_SUMMING = {"reduce_sum", "cumsum", "scatter-add"}
_SMOOTH = {
    *("abs", "add", "clamp", "cos", "div", "erf", "exp", "expm1", "integer_pow", "log", "log1p"),
    *("logistic", "max", "min", "mul", "neg", "pow", "rsqrt", "sin", "sqrt", "square", "sub"),
    *("tanh", "convert_element_type"),
}
_WHOLE = {"ceil", "floor", "round", "sign"}
UNKNOWN_STEPS = 64  # roundings that a loop, or a step with no rule here, is taken to add up


class _Known(NamedTuple):
    value: Any
    error: Any  # in the value's own dtype; None unless that is a float


def rounding_errors(closed: ClosedJaxpr, *args: Any) -> list[Array]:
    """A first-order bound on the error of each result, which is 0 for one that is not a float."""
    results = _evaluate(closed, [*map(_written, args)])
    return [
        jnp.zeros(jnp.shape(value)) if error is None else error.astype(float)
        for value, error in results
    ]


def _is_float(value: Any) -> bool:
    return jnp.issubdtype(jnp.result_type(value), jnp.floating)


def _one_rounding(value: Any) -> Array:
    """Whole numbers and short binary fractions are held exactly."""
    value = jnp.asarray(value)
    inexact = jnp.isfinite(value) & (jnp.floor(value * 1024) != value * 1024)
    return jnp.where(inexact, abs(value) * jnp.finfo(value.dtype).eps, 0)


def _written(value: Any) -> _Known:
    """A constant or an input, which stands for a decimal that someone wrote."""
    return _Known(value, _one_rounding(value) if _is_float(value) else None)


def _evaluate(closed: ClosedJaxpr, args: Sequence[_Known]) -> list[_Known]:
    jaxpr = closed.jaxpr
    known = dict(zip(jaxpr.constvars, map(_written, closed.consts), strict=True))
    known.update(zip(jaxpr.invars, args, strict=True))

    def find(var: Any) -> _Known:
        if isinstance(var, Literal):
            return _written(jnp.asarray(var.val, var.aval.dtype))  # type: ignore[attr-defined]
        return known[var]

    for equation in jaxpr.eqns:
        operands = [*map(find, equation.invars)]
        if equation.primitive.name in CALLS:
            results = _evaluate(called(equation), operands)
        else:
            values = _bind(equation, [operand.value for operand in operands])
            results = [
                _Known(value, _error(equation, operands, value, k) if _is_float(value) else None)
                for k, value in enumerate(values)
            ]
        known.update(zip(equation.outvars, results, strict=True))
    return [*map(find, jaxpr.outvars)]


def called(equation: JaxprEqn) -> ClosedJaxpr:
    """The jaxpr that one of `CALLS` runs."""
    return equation.params.get("jaxpr") or equation.params["call_jaxpr"]


def _bind(equation: JaxprEqn, values: Sequence[Any]) -> list[Array]:
    primitive = equation.primitive
    result = primitive.bind(*values, **primitive.get_bind_params(equation.params))
    return result if primitive.multiple_results else [result]


def _error(equation: JaxprEqn, operands: Sequence[_Known], result: Array, position: int) -> Array:
    name, values = equation.primitive.name, [operand.value for operand in operands]
    floats = {k: own for k, own in enumerate(operands) if own.error is not None}

    def with_operands(changed: dict[int, Any]) -> Array:
        return _bind(equation, [changed.get(k, x) for k, x in enumerate(values)])[position]

    def in_a_sum(own: _Known) -> Array:
        terms = jnp.size(own.value) / max(result.size, 1) if name == "reduce_sum" else UNKNOWN_STEPS
        return own.error + _one_rounding(own.value) * terms**0.5

    if name in _WHOLE:
        return jnp.zeros_like(result)
    if name in _MOVING:
        error = with_operands({k: own.error for k, own in floats.items()})
    elif name in _SUMMING:
        error = with_operands({k: in_a_sum(own) for k, own in floats.items()})
    elif name == "dot_general" and len(floats) == 2:
        left, right = operands
        error = with_operands({0: in_a_sum(left), 1: abs(right.value)})
        error += with_operands({0: abs(left.value), 1: in_a_sum(right)})
    elif name in _SMOOTH:
        error = _one_rounding(result)
        for k, own in floats.items():
            _, moved = jax.jvp(lambda x, k=k: with_operands({k: x}), (own.value,), (own.error,))
            error += _finite(abs(moved))
    else:
        error = UNKNOWN_STEPS * _one_rounding(result)
        for own in floats.values():
            error += jnp.max(own.error, initial=0).astype(result.dtype)
    return _finite(error)


def _finite(error: Array) -> Array:
    """Where a value is infinite or NaN it is masked or refused, so its error does not matter."""
    return jnp.where(jnp.isfinite(error), error, 0)
