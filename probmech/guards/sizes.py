"""Roughly how large each value in a graph may get, without running it."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal

from probmech.engine.jaxpr import queries

MAX_ROUNDS = 32  # of a loop that are followed
_HUGE = 1e100

_ABOUT_ONE = {"cos", "erf", "erf_inv", "exp", "expm1", "log", "log1p", "logistic", "sign", "sin"}
_SUMMING = {"reduce_sum", "cumsum"}
_MULTIPLYING = {"reduce_prod", "cumprod"}
_FIRST_ONLY = {"dynamic_slice", "gather", "rem"}  # the other operands only select


def estimate(closed: Any, args: Sequence[Any]) -> dict[int, tuple[list[float], float]]:
    """By the `id` of each equation, the sizes of its operands and of its largest integer result."""
    seen: dict[int, Any] = {}
    _follow(closed, [*map(size_of, args)], MAX_ROUNDS, seen)
    return seen


def has_type(typed: Any, kind: type) -> bool:
    return jnp.issubdtype(getattr(typed, "dtype", bool), kind)


def size_of(value: Any) -> float:
    if not has_type(np.asarray(value) if np.isscalar(value) else value, np.number):
        return 1.0
    sizes = abs(np.asarray(value, float))
    return float(sizes.max(where=np.isfinite(sizes), initial=0))


def _follow(closed: Any, given: Sequence[float], rounds: int, seen: dict[int, Any]) -> list[float]:
    """The sizes of a graph's results. `seen` gains those of each equation, by its `id`."""
    jaxpr = closed.jaxpr
    sizes = dict(zip(jaxpr.invars, given, strict=True))
    sizes.update(zip(jaxpr.constvars, map(size_of, closed.consts), strict=True))

    def find(var: Any) -> float:
        if has_type(var.aval, np.bool_):
            return 1.0
        if has_type(var.aval, np.uint32):  # random words
            return 2.0**32
        return size_of(var.val) if isinstance(var, Literal) else sizes[var]

    for equation in jaxpr.eqns:
        operands = [*map(find, equation.invars)]
        results = _results(equation, operands, rounds, seen)
        sizes.update((var, min(size, _HUGE)) for var, size in zip(equation.outvars, results))  # noqa: B905
        whole = (var for var in equation.outvars if has_type(var.aval, np.signedinteger))
        seen[id(equation)] = operands, max(map(find, whole), default=0.0)
    return [*map(find, jaxpr.outvars)]


def _results(equation: Any, operands: list[float], rounds: int, seen: Any) -> list[float]:
    name, params, count = equation.primitive.name, equation.params, len(equation.outvars)
    if name in ("sort", "optimization_barrier"):
        return operands
    # A position is small, however large the values and whatever the search does on its way.
    if name == "top_k":
        return [operands[0], equation.invars[0].aval.size]
    if name == "jit" and params["name"] == "searchsorted":
        return [equation.invars[0].aval.size]
    if name == "jit" and params["name"] == "frexp":
        return [1.0, 2.0**10]
    inner = params.get("jaxpr", params.get("body_jaxpr"))
    if name == "cond":
        branches = [_follow(branch, operands[1:], rounds, seen) for branch in params["branches"]]
        return [max(sizes) for sizes in zip(*branches, strict=True)]
    if name in ("scan", "while"):
        given = operands[len(operands) - len(inner.in_avals) :]
        carry = queries.carried(equation) if name == "scan" else slice(len(given) - count, None)
        for _ in range(max(min(rounds, params.get("length", rounds)), 1)):
            results = _follow(inner, given, rounds // 8, seen)
            given[carry] = map(max, given[carry], results)
        return results
    if name == "jit" and not any(
        has_type(var.aval, np.uint32) or _is_key(var) for var in equation.invars
    ):
        return _follow(inner, operands, rounds, seen)
    return [_result(equation, operands)] * count


def _is_key(var: Any) -> bool:
    return has_type(var.aval, jax.dtypes.prng_key)


def _result(equation: Any, operands: list[float]) -> float:
    name, shapes = equation.primitive.name, [getattr(v.aval, "shape", ()) for v in equation.invars]
    if name in ("argmax", "argmin", "iota"):
        return max([1, *(shapes[0] if shapes else equation.params["shape"])])
    if name in _ABOUT_ONE or not operands:
        return 1.0
    if name in ("jit", "custom_vmap_call"):  # a sampler; a draw is about as large as its law
        pairs = zip(equation.invars, operands, strict=True)
        return max([1.0, *(size for var, size in pairs if has_type(var.aval, np.floating))])
    first, last = operands[0], operands[-1]
    if name in _SUMMING | _MULTIPLYING:
        axes = equation.params.get("axes", [equation.params.get("axis")])
        terms = math.prod(shapes[0][axis] for axis in axes)
        return first * terms if name in _SUMMING else _power(first, terms)
    if name == "dot_general":
        axes = equation.params["dimension_numbers"][0][0]
        return first * last * math.prod(shapes[0][axis] for axis in axes)
    powers = {"square": 2, "sqrt": 0.5, "rsqrt": -0.5, "integer_pow": equation.params.get("y")}
    if name in powers:
        return _power(first, powers[name])
    if name in _FIRST_ONLY:
        return first
    rules = {
        "add": first + last,
        "mul": first * last,
        "div": first / (last or 1),
        "min": min(operands) or max(operands),
        "pow": _power(max(first, 1), last),
        "shift_left": first * _power(2, last),
    }
    if name.startswith("scatter"):
        return first + last if name == "scatter-add" else max(first, last)
    return rules.get(name, max(operands[name == "select_n" :]))


def _power(base: float, exponent: float) -> float:
    return math.exp(min(exponent * math.log(base), math.log(_HUGE))) if base else 0.0
