"""Logarithms and roots that are whole numbers where NumPy's are.

JAX's can fall just short, and `floor(log10(1000))` is then 2.
"""

import math
from collections.abc import Callable, Mapping
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import Literal, Var

from probmech.engine.jaxpr.exact_ties import Step


@jax.custom_jvp
def _with_slope_of(rough: Array, value: Array) -> Array:
    return value


_with_slope_of.defjvps(lambda tangent, *_: tangent, None)


def _inverse(power: Callable[[Array], Array], roughly: Callable[[Array], Array], x: Array) -> Array:
    rough = roughly(x)
    whole = jnp.round(rough)
    return _with_slope_of(rough, jnp.where(power(whole) == x, whole, rough))


EXACT: dict[str, Callable[[Array], Array]] = {
    "exp2": lambda x: 2**x,
    "log2": partial(_inverse, lambda n: 2**n, jnp.log2),
    "log10": partial(_inverse, lambda n: 10**n, jnp.log10),
    "cbrt": partial(_inverse, lambda n: n**3, jnp.cbrt),
}


def recognised(step: Step, logs: Mapping[int, Step]) -> Step:
    """`step`, or the logarithm of which it is the rescaling. `logs` are by their results."""
    scales_a_log = step.name == "mul" and step.inputs[0] in logs
    if scales_a_log and _equals(step.equation.invars[1], 1 / math.log(10)):
        return step._replace(name="log10", inputs=logs[step.inputs[0]].inputs)
    return step


def _equals(var: Var | Literal, number: float) -> bool:
    return isinstance(var, Literal) and math.isclose(var.val, number, rel_tol=1e-7)
