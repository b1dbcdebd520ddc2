"""How far rounding may have moved each result of a jaxpr: a running error analysis.

A gain of 1e-20 is real if it was computed as `1e-20 * x`, and is noise if as `0.1 + 0.2 - 0.3`.
The size of a result cannot tell the two apart. The steps that led to it can.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import ClosedJaxpr, JaxprEqn, Literal

from probmech.engine.jaxpr import queries
from probmech.engine.jaxpr.rewriter import bind
from probmech.engine.jaxpr.structure import aval_of, callee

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
_SELECTING = {"abs", "clamp", "max", "min", "neg", "reduce_max", "reduce_min", "sort", "top_k"}
_WHOLE = {"ceil", "floor", "round", "sign"}
UNKNOWN_STEPS = 64  # roundings that a loop, or a step with no rule here, is taken to add up


class _Known(NamedTuple):
    value: Any
    error: Any  # in the value's own dtype; None where it is surely exact


def error_bounds(closed: ClosedJaxpr, results: Sequence[int]) -> ClosedJaxpr:
    """A jaxpr of the same arguments, for a first-order bound on the errors of these `results`."""
    wanted = _only(closed, [closed.jaxpr.outvars[k] for k in results])

    def bounds(*args: Array) -> list[Array]:
        found = _evaluate(wanted, [*map(_written, args)])
        return [_error_of(own).astype(float) for own in found]

    like = [jax.ShapeDtypeStruct(a.shape, a.dtype, weak_type=a.weak_type) for a in closed.in_avals]
    traced = jax.make_jaxpr(bounds)(*like)
    return _only(traced, traced.jaxpr.outvars)


def _only(closed: ClosedJaxpr, outvars: Sequence[Any]) -> ClosedJaxpr:
    return ClosedJaxpr(queries.pruned(closed.jaxpr, outvars), closed.consts)


def _error_of(known: _Known) -> Array:
    return lax.full_like(known.value, 0) if known.error is None else known.error


def _is_float(value: Any) -> bool:
    return jnp.issubdtype(jnp.result_type(value), jnp.floating)


def _one_rounding(value: Any) -> Array:
    """Whole numbers and short binary fractions are held exactly. NaN and infinity count as such."""
    typed, xp = value.dtype.type, np if isinstance(value, np.ndarray) else lax
    scaled = value * typed(1024)
    size = xp.abs(value) * np.finfo(value.dtype).eps
    select: Callable[..., Array] = np.where if xp is np else lax.select  # type: ignore[assignment]
    return select(xp.floor(scaled) < scaled, size, xp.full_like(value, 0))


def _written(value: Any) -> _Known:
    """A constant or an input, which stands for a decimal that someone wrote."""
    if not _is_float(value):
        return _Known(value, None)
    if isinstance(value, jax.core.Tracer):
        return _Known(value, _one_rounding(value))
    error = _one_rounding(np.asarray(value))
    return _Known(value, error if error.any() else None)


def _evaluate(closed: ClosedJaxpr, args: Sequence[_Known]) -> list[_Known]:
    jaxpr = closed.jaxpr
    known = dict(zip(jaxpr.constvars, map(_written, closed.consts), strict=True))
    known.update(zip(jaxpr.invars, args, strict=True))

    def find(var: Any) -> _Known:
        if isinstance(var, Literal):
            return _written(np.asarray(var.val, aval_of(var).dtype))
        return known[var]

    for equation in jaxpr.eqns:
        operands = [*map(find, equation.invars)]
        if (inner := callee(equation)) is not None:
            results = _evaluate(inner, operands)
        else:
            values = bind(equation, [operand.value for operand in operands])
            results = [
                _Known(value, _error(equation, operands, value, k) if _is_float(value) else None)
                for k, value in enumerate(values)
            ]
        known.update(zip(equation.outvars, results, strict=True))
    return [*map(find, jaxpr.outvars)]


def _error(equation: JaxprEqn, operands: Sequence[_Known], result: Array, position: int) -> Any:
    name, values = equation.primitive.name, [operand.value for operand in operands]
    floats = {k: own for k, own in enumerate(operands) if _is_float(own.value)}
    inexact = {k: own for k, own in floats.items() if own.error is not None}

    def with_operands(changed: dict[int, Any]) -> Array:
        return bind(equation, [changed.get(k, x) for k, x in enumerate(values)])[position]

    def in_a_sum(own: _Known) -> Array:
        terms = jnp.size(own.value) / max(result.size, 1) if name == "reduce_sum" else UNKNOWN_STEPS
        return _error_of(own) + _one_rounding(jnp.asarray(own.value)) * terms**0.5

    def moved_by(k: int) -> Array:
        """The change in the result that an operand's error can make."""
        error = inexact[k].error
        if name in ("add", "sub"):
            return jnp.broadcast_to(error, result.shape)
        if name in ("mul", "convert_element_type") or (name, k) == ("div", 0):
            return _finite(lax.abs(with_operands({k: error})))
        _, change = jax.jvp(lambda x: with_operands({k: x}), (values[k],), (error,))
        return _finite(lax.abs(change))

    is_count = name == "convert_element_type" and not floats
    if name in _WHOLE or is_count or (name in _MOVING | _SELECTING and not inexact):
        return None
    if name in _MOVING:
        error = with_operands({k: _error_of(own) for k, own in floats.items()})
        return _finite(error) if name == "gather" else error  # which may fill in NaN
    if name in _SUMMING:
        return with_operands({k: in_a_sum(own) for k, own in floats.items()})
    if name == "dot_general" and len(floats) == 2:
        left, right = operands
        error = with_operands({0: in_a_sum(left), 1: abs(right.value)})
        return _finite(error + with_operands({0: abs(left.value), 1: in_a_sum(right)}))
    if name in _SMOOTH:
        own_rounding = [] if name in _SELECTING else [_one_rounding(result)]
        return reduce(lax.add, [*own_rounding, *map(moved_by, inexact)])
    error = _one_rounding(result) * (0 if name in _SELECTING else UNKNOWN_STEPS)
    largest = (jnp.max(own.error, initial=0).astype(result.dtype) for own in inexact.values())
    return error + sum(largest)


def _finite(error: Array) -> Array:
    """Where a value is infinite or NaN it is masked or refused, so its error does not matter."""
    return lax.select(lax.is_finite(error), error, lax.full_like(error, 0))
