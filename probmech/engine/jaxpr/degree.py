"""Whether a jaxpr's results are polynomials in some of its inputs, and of what degree at most."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from jax.extend.core import JaxprEqn, Literal

from probmech.engine.jaxpr.queries import carried

MAX_DEGREE = 8  # higher ones count as infinite
# The scope of steps that only guard a probability, which is checked to be one, against rounding.
CHECKED_PROBABILITY = "checked_probability"

# Linear in all operands together, or a rearrangement of them.
_LINEAR = {
    *("add", "add_any", "broadcast_in_dim", "concatenate", "copy", "cumsum", "expand_dims", "neg"),
    *("optimization_barrier", "pad", "reduce_sum", "reduce_window_sum", "reshape", "rev", "slice"),
    *("split", "squeeze", "stack", "stop_gradient", "sub", "tile", "transpose", "unstack"),
}
# Linear once the operands at these positions, which are indices or conditions, are fixed.
_SELECTORS = {
    "select_n": slice(0, 1),
    "gather": slice(1, 2),
    "scatter": slice(1, 2),
    "scatter-add": slice(1, 2),
    "scatter-sub": slice(1, 2),
    "dynamic_slice": slice(1, None),
    "dynamic_update_slice": slice(2, None),
    "div": slice(1, 2),
}
_CALLS = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr", "custom_vjp_call": "call_jaxpr"}


def degrees(jaxpr: Any, inputs: Sequence[float]) -> list[float]:
    """A bound on each result's degree, given the inputs'. It is infinite where none is known.

    So a comparison, a maximum or any unknown step makes it infinite, if a marked value enters.
    """
    known = dict(zip(jaxpr.invars, inputs, strict=True))

    def degree(var: Any) -> float:
        return 0 if isinstance(var, Literal) else known.get(var, 0)

    for equation in jaxpr.eqns:
        operands = [degree(var) for var in equation.invars]
        if any(operands):
            known.update(zip(equation.outvars, _of_step(equation, operands), strict=True))
    return [degree(var) for var in jaxpr.outvars]


def _of_step(equation: JaxprEqn, operands: list[float]) -> list[float]:
    name, params = equation.primitive.name, equation.params
    if CHECKED_PROBABILITY in str(equation.source_info.name_stack):
        return [max(operands)] * len(equation.outvars)
    if name in _CALLS:
        return degrees(params[_CALLS[name]], operands)
    if name == "cond" and not operands[0]:
        return np.max([degrees(branch, operands[1:]) for branch in params["branches"]], 0).tolist()
    if name == "scan":
        return _of_loop(params["jaxpr"], operands, carried(equation), params["length"])
    if name == "while":
        tested, fixed = params["cond_nconsts"], params["body_nconsts"]
        end = _of_loop(params["body_jaxpr"], operands[tested:], slice(fixed, None), math.inf)
        if not any(degrees(params["cond_jaxpr"], [*operands[:tested], *end])):
            return end
    if name == "sort" and not any(operands[: params["num_keys"]]):
        return operands
    found = _of_arithmetic(equation, operands)
    return [found if found <= MAX_DEGREE else math.inf] * len(equation.outvars)


def _of_arithmetic(equation: JaxprEqn, operands: list[float]) -> float:
    name, params = equation.primitive.name, equation.params
    if not all(np.issubdtype(var.aval.dtype, np.floating) for var in equation.outvars):  # type: ignore[attr-defined]
        return math.inf
    if name in _LINEAR or (name in _SELECTORS and not any(operands[_SELECTORS[name]])):
        return max(operands)
    if name == "convert_element_type":
        return operands[0]
    if name in ("mul", "dot_general"):
        return sum(operands)
    if name == "square":
        return 2 * operands[0]
    if name == "integer_pow" and params["y"] > 0:
        return params["y"] * operands[0]
    if name == "reduce_prod":
        shape = equation.invars[0].aval.shape  # type: ignore[attr-defined]
        return max(math.prod(shape[axis] for axis in params["axes"]), 1) * operands[0]
    return math.inf


def _of_loop(body: Any, operands: list[float], carry: slice, rounds: float) -> list[float]:
    """Run the body on degrees, which only grow, until they stop or the rounds are over."""
    operands, count = list(operands), len(operands[carry])
    while True:
        results = degrees(body, operands)
        grown = [*map(max, operands[carry], results[:count], strict=False)]
        rounds -= 1
        if grown == operands[carry] or rounds <= 0:
            return [*grown, *results[count:]]
        operands[carry] = grown
