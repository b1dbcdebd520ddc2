"""How a jaxpr holds its calls, loops and constants."""

from typing import Any, cast

import jax
import numpy as np
from jax import Array
from jax.core import ShapedArray
from jax.extend.core import ClosedJaxpr, JaxprEqn, Literal, Var

type PyTree = Any  # arrays, or lists, tuples and dicts of them
# A jitted function with such a name is one step of the engine's own, which no pass looks into.
SEALED = "probmech_"
WITH_DERIVATIVES = ("custom_jvp_call", "custom_vjp_call")
ELEMENTWISE = {
    *("abs", "add", "and", "ceil", "clamp", "convert_element_type", "cos", "div", "eq", "erf"),
    *("erf_inv", "exp", "expm1", "floor", "ge", "gt", "integer_pow", "is_finite", "le", "log"),
    *("log1p", "logistic", "lt", "max", "min", "mul", "ne", "neg", "not", "or", "pow", "rem"),
    *("round", "rsqrt", "select_n", "sign", "sin", "sqrt", "square", "sub", "tanh", "xor"),
    *("atan", "atan2", "cbrt", "copy", "erfc", "exp2", "lgamma", "nextafter", "population_count"),
    *("shift_left", "shift_right_arithmetic", "shift_right_logical", "stop_gradient", "tan"),
    *("log2", "log10", "standard_gamma", "probmech_normal", "threefry2x32"),
    *("acos", "acosh", "add_any", "asin", "asinh", "atanh", "cosh", "digamma", "igamma", "igammac"),
    *("eq_to", "le_to", "lt_to", "regularized_incomplete_beta", "sinh"),
}


def aval_of(var: Var | Literal) -> ShapedArray:
    """Its shape and dtype."""
    return cast(ShapedArray, var.aval)


def step_name(equation: JaxprEqn) -> str:
    """The name of the primitive. A standard variate counts as one, since it is elementwise."""
    name, params = equation.primitive.name, equation.params
    if name == "jit" and params["name"].startswith(SEALED):
        return params["name"]
    if name == "custom_vmap_call":
        inner = [step.params.get("name") for step in params["call"].eqns]
        if inner == ["standard_gamma"]:
            return "standard_gamma"
    return name


def callee(equation: JaxprEqn) -> ClosedJaxpr | None:
    """The jaxpr that `equation` merely calls, if it does."""
    name, params = equation.primitive.name, equation.params
    if name == "call_hi_primitive":  # JAX holds some functions back until it compiles
        held = params["_prim"]

        def expand(*flat: Array) -> list[Array]:
            return jax.tree.leaves(held.expand(*held.in_tree.unflatten(flat)))

        return jax.make_jaxpr(expand)(*(var.aval for var in equation.invars))
    if name == "jit" and params["name"].startswith(SEALED):
        return None
    if name in ("jit", "remat2", "closed_call", *WITH_DERIVATIVES):
        return params.get("jaxpr") or params["call_jaxpr"]
    return None


def carried(scan: JaxprEqn) -> slice:
    """Which operands of a scan pass from round to round. Its first results match them."""
    body = scan.params["jaxpr"]

    def unsliced(variables: list, avals: list) -> int:
        return sum(var.aval.ndim == aval.ndim for var, aval in zip(variables, avals, strict=True))

    whole = unsliced(scan.invars, body.in_avals)
    return slice(whole - unsliced(scan.outvars, body.out_avals), whole)


def own_copy(var: Var, constant: Array) -> Array:
    """A copy of a NumPy constant, which its owner may change later.

    Also, while a jaxpr holds an array, JAX gives it to every other trace in the same precision,
    and the user's own traces may have 32 bits.
    """
    if isinstance(constant, np.ndarray):
        return np.array(constant, var.aval.dtype)
    return constant


def with_own_constants(closed: ClosedJaxpr) -> ClosedJaxpr:
    return ClosedJaxpr(
        closed.jaxpr, [*map(own_copy, closed.jaxpr.constvars, closed.consts, strict=False)]
    )
