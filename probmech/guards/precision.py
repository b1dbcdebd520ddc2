"""Whether a model needs 64 bits, judged by how large each value in its graph may get.

Sampling has 32 bits by default. A product of cents would wrap around, and the `1e-9 * noise` that
breaks a tie in NumPy would be rounded away. Sizes are rough, and a false alarm costs only speed.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal

from probmech.engine.jaxpr import queries
from probmech.guards.places import Place, users_equations
from probmech.guards.sizes import estimate, has_type, size_of

LARGE_INTEGER = 2.0**20  # far enough below 2**31 to allow for a rough size
LARGE_EXPONENT, LONG_PRODUCT = 80, 16  # float32 ends at exp(88) and at 1e-38
LOST_SHARE = 2.0**-13  # of a sum; float32 keeps three digits of such a term
_GUARDED = {"div", "log", "rsqrt", "sqrt"}  # a tiny term in their last operand only keeps off 0


def are_extreme(inputs: Any) -> bool:
    """float32 cannot resolve a narrow range far from 0, and products of large int32 wrap around."""
    ends = (own["bounds"] for own in inputs)
    integers = (leaf for leaf in jax.tree.leaves(inputs) if leaf.dtype.kind in "iu")
    return any((abs(low) > 100 * (high - low)).any() for low, high in ends) or any(
        (abs(leaf) >= 2**15).any() for leaf in integers
    )


class Arithmetic:
    """The user's own arithmetic in a graph of (level, inputs)."""

    def __init__(self, closed: Any) -> None:
        self._users = list(users_equations(closed.jaxpr))
        self._closed = queries.with_own_constants(closed) if self._users else None

    def _sized(self, inputs: Any) -> Iterator[tuple[Any, Place, Sequence[float], float]]:
        """Each of the user's equations, with its sizes as `estimate` gives them."""
        seen = estimate(self._closed, [1.0, *jax.tree.leaves(inputs)]) if self._users else {}
        return ((e, place, *seen[id(e)]) for e, place in self._users if id(e) in seen)

    def needs_64_bits(self, inputs: Any) -> bool:
        for equation, place, operands, size in self._sized(inputs):
            if _outgrows(equation, operands, size, LARGE_INTEGER):
                return True
            if _loses_a_term(equation, place, operands) and not self._only_guards(equation):
                return True
            if _leaves_float32(equation, place, operands):
                return True
        # NumPy's integers past 2**31 have already wrapped around, to some other large number.
        constants = self._closed.consts if self._closed else ()
        return any(has_type(x, np.signedinteger) and size_of(x) >= LARGE_INTEGER for x in constants)

    def _only_guards(self, addition: Any) -> bool:
        """Whether a sum is like that in `x / (total + 1e-12)`."""
        carriers = set(addition.outvars)
        for equation, _ in self._users:
            used = [queries.depends(var, carriers) for var in equation.invars]
            if any(used) and equation.primitive.name in (
                "broadcast_in_dim",
                "convert_element_type",
            ):
                carriers.update(equation.outvars)
            elif any(used) and (equation.primitive.name not in _GUARDED or any(used[:-1])):
                return False
            elif any(used):
                return any(isinstance(var, Literal) for var in addition.invars)
        return False

    def refuse_overflow(self, inputs: Any) -> None:
        """In a graph that was traced with 64 bits, refuse large integers that still have 32."""
        for equation, place, operands, size in self._sized(inputs):
            # JAX raises to a drawn power by squaring over and over, whatever the exponent.
            if place.is_power and equation.primitive.name != "integer_pow":
                continue
            if _outgrows(equation, operands, size, 2.0**31) and _has_int32(equation):
                raise place.error(
                    "These 32-bit integers may pass 2**31, where they wrap around. Keep tables "
                    "that are made outside the model as NumPy arrays, not jnp arrays, and ask for "
                    "int, not int32. Or compute in floats."
                )


def _has_int32(equation: Any) -> bool:
    return any(has_type(var.aval, np.int32) for var in equation.outvars)


def _outgrows(equation: Any, operands: Sequence[float], size: float, limit: float) -> bool:
    """Whether this is the step at which an integer passes `limit`, or grows beyond it."""
    pairs = zip(equation.invars, operands, strict=True)
    before = [own for var, own in pairs if has_type(var.aval, np.signedinteger)]
    return size >= limit and size > max(before, default=0)


def _loses_a_term(equation: Any, place: Place, operands: Sequence[float]) -> bool:
    written = place.instructions[0].argrepr in ("+", "-", "+=", "-=")
    adds = equation.primitive.name in ("add", "sub") and has_type(
        equation.outvars[0].aval, np.floating
    )
    return written and adds and 0 < min(operands) < LOST_SHARE * max(operands)


def _leaves_float32(equation: Any, place: Place, operands: Sequence[float]) -> bool:
    """Whether a weight or a likelihood may become infinite or 0."""
    if equation.primitive.name == "exp":
        return operands[0] > LARGE_EXPONENT and "softmax" not in place.called
    if equation.primitive.name != "reduce_prod":
        return False
    factors, product = equation.invars[0].aval, equation.outvars[0].aval
    return has_type(product, np.floating) and factors.size >= LONG_PRODUCT * product.size
