"""Find the steps at which JAX may make up a value where NumPy would raise or warn.

JAX clamps a read out of range, drops such a write, truncates a fraction stored among integers,
wraps a negative power of an integer, and lets NaN decide a comparison. None does harm if the value
is then masked, so `taint` and `disturbance` find out, draw by draw, whether it reaches the result.
"""

from collections.abc import Sequence
from enum import Enum
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, JaxprEqn, Literal

from probmech.engine.jaxpr.dataflow import Address, Flags, Node, follow
from probmech.engine.jaxpr.places import Place, frames, place_of
from probmech.engine.jaxpr.structure import aval_of

_SAMPLERS = str(Path(__file__).parents[1] / "random")
_UPDATES = {"set", "add", "subtract", "multiply", "divide", "power", "min", "max", "apply"}
COMPARING = {"eq", "ne", "lt", "le", "gt", "ge", "eq_to", "lt_to", "le_to"}
_RANKING = {"argmax", "argmin", "sort", "top_k"}
# These can give NaN, or an infinity that later does, from ordinary numbers.
_PARTIAL = {
    *("div", "rem", "pow", "log", "log1p", "log2", "log10", "sqrt", "rsqrt", "exp", "exp2"),
    *("expm1", "asin", "acos", "acosh", "atanh", "erf_inv", "lgamma", "digamma", "sinh", "cosh"),
    *("cholesky", "triangular_solve", "custom_linear_solve", "pure_callback"),
}


class Hazard(Enum):
    """What may go wrong at a step, as the message for when it does."""

    READ = (
        "An index is out of range on some draws. JAX reads another value in its place, and the "
        "margin depends on it. Indices run from 0 to len(x) - 1. If the nearest entry is meant, "
        'write x.at[i].get(mode="clip").'
    )
    WRITE = (
        "An index is out of range on some draws. JAX drops this write, and the margin depends "
        "on it. Indices run from 0 to len(x) - 1. If dropping is meant, write "
        'x.at[i].set(value, mode="drop").'
    )
    FRACTION = (
        "This stores a fraction in an array of integers, which cuts it off. Start from "
        "jnp.zeros(n) or x.astype(float), or round the value yourself."
    )
    POWER = (
        "This raises an integer to a negative power, which JAX turns into an arbitrary "
        "integer. Make the base a float, as in 2.0 ** -k."
    )
    NAN = (
        "A NaN is compared, ranked or rounded here on some draws, and the margin depends on how "
        "that comes out. Look for 0/0, the root or logarithm of a negative number, or inf - inf, "
        "and say what is meant there, as in jnp.where(count > 0, total / count, 0)."
    )


class Suspect(NamedTuple):
    address: Address
    hazard: Hazard
    message: str


def find(closed: ClosedJaxpr, examples: Sequence[object]) -> list[Suspect]:
    """The suspects among the steps that the user's code asked for, in the order of the program.

    `examples` are values of the inputs. An infinite one may give a NaN.
    """
    found: dict[Address, Suspect] = {}

    def may_be_nan(node: Node, operands: Flags) -> bool:
        equation = node.equation
        name = equation.primitive.name
        gives_floats = any(_is(var, np.floating) for var in equation.outvars)
        place = place_of(node) if any(operands) or _is_of_interest(name) else None
        if place and (hazard := _hazard(equation, place, any(operands))):
            found[node.address] = Suspect(node.address, hazard, hazard.value + place.quoted)
        if place is None:
            # A draw is never NaN, whatever its parameters may have been.
            return gives_floats and any(operands) and not _is_sampling(node)
        return gives_floats and (any(operands) or _is_partial(equation))

    follow(closed, [*map(is_not_finite, examples)], may_be_nan, is_not_finite)
    return sorted(found.values(), key=lambda suspect: suspect.address)


def _is_of_interest(name: str) -> bool:
    others = ("gather", "scatter", "dynamic_", "convert_element_type", "shift_right", "integer_pow")
    return name in _PARTIAL or name.startswith(others)


def _is(var: object, kind: type) -> bool:
    return jnp.issubdtype(getattr(getattr(var, "aval", var), "dtype", bool), kind)


def is_not_finite(constant: object) -> bool:
    is_float = isinstance(constant, float) or _is(constant, np.floating)
    if not is_float or isinstance(constant, jax.core.Tracer):
        return False
    return not np.isfinite(np.asarray(constant)).all()


def _is_sampling(node: Node) -> bool:
    outermost = (*node.calls, node.equation)[0]
    return any(code.co_filename.startswith(_SAMPLERS) for code, _ in frames(outermost))


def _is_partial(equation: JaxprEqn) -> bool:
    name, params = equation.primitive.name, equation.params
    if name == "div" and isinstance(divisor := equation.invars[1], Literal):
        return not np.all(divisor.val)
    fills = name == "gather" and params["fill_value"] is not None
    return fills or name in _PARTIAL or (name == "integer_pow" and params["y"] < 0)


def _hazard(equation: JaxprEqn, place: Place, meets_nan: bool) -> Hazard | None:
    name, source = equation.primitive.name, next(iter(equation.invars), None)
    to_integer = name == "convert_element_type" and not _is(equation.outvars[0], np.inexact)
    updates = place.called in _UPDATES or place.called.startswith("dynamic_update")
    if name in ("gather", "dynamic_slice") and _is_plain_read(place):
        is_array = not _is(source, jax.dtypes.prng_key) and aval_of(equation.invars[0]).size
        return Hazard.READ if is_array and not place.names_a_mode else None
    if name.startswith(("scatter", "dynamic_update_slice")) and updates:
        return None if place.names_a_mode else Hazard.WRITE
    if to_integer and updates and _is(source, np.floating) and _is(equation.outvars[0], np.integer):
        return Hazard.FRACTION
    asked_for = place.called == name or any("pow" not in function for function in place.within)
    if name == "shift_right_logical" and _is(source, np.signedinteger) and not asked_for:
        return Hazard.POWER  # JAX halves the exponent as it raises an integer to it
    if meets_nan and (name in COMPARING | _RANKING or to_integer):
        return None if _expects_nan(equation, place) else Hazard.NAN
    return None


def _is_plain_read(place: Place) -> bool:
    """Functions such as `jnp.unique` read past an end on purpose."""
    function = place.within[0] if place.within else place.called
    return "take" in function or not (place.within or hasattr(jnp, function))


def _expects_nan(equation: JaxprEqn, place: Place) -> bool:
    """`x != x`, `x == inf`, `jnp.nanmedian` and their like are ways to deal with a NaN."""
    operands = equation.invars
    if equation.primitive.name in ("eq", "ne"):
        infinite = any(isinstance(v, Literal) and np.isinf(v.val).any() for v in operands)
        if infinite or operands[0] is operands[1]:
            return True
    words = ("nan", "isinf", "unique", "fmax", "fmin")
    return any(word in function for function in (place.called, *place.within) for word in words)
