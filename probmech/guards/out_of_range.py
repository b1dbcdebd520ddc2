"""Refuse a value that JAX makes up where NumPy would raise, if the margin depends on it.

JAX clamps a read out of range, drops such a write, truncates a fraction stored among integers, and
wraps a negative power of an integer. None does harm if the value is then masked, so a pilot run
disturbs such values and looks for a change in the margin.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from probmech.engine.execution.kernel import CALL_WORK
from probmech.engine.execution.sampler import Plan
from probmech.engine.jaxpr import queries
from probmech.engine.jaxpr.exact_ties import Step
from probmech.engine.jaxpr.queries import carried
from probmech.engine.random.noise import Noise
from probmech.engine.tracing.compile_cache import LIGHT
from probmech.engine.tracing.program import Output, Program, Tables
from probmech.engine.vectorize.interpreter import Interpreter
from probmech.guards.places import Place, users_equations
from probmech.protocol import Floats, ModelError

_READS = ("gather", "dynamic_slice")
_HALVING = "shift_right_logical"  # of the exponent, as JAX raises an integer to it
LEVELS = (0.5, 0.0, 1.0, 0.1, 0.25, 0.75, 0.9, 0.02)
PILOT_DRAWS = 512
NOTICEABLE = 1e-4  # of a constraint's range; disturbed values that cancel still change the rounding


def suspects(jaxpr: Any) -> list[tuple[Any, Place]]:
    """A user's `x[i]`, `x.at[i].set(v)` and `n ** k`, where `i`, `v` or `k` may be illegal."""
    found, stored = [], None
    for equation, place in users_equations(jaxpr):
        name, source = equation.primitive.name, next(iter(equation.invars), None)
        if name.startswith("scatter"):
            stored = place, equation.outvars[0]
        read = name in _READS and place.is_subscript and not _is(source, jax.dtypes.prng_key)
        write = name.startswith("scatter") and _is_plain_update(place)
        cast = name == "convert_element_type" and stored == (place, source)
        truncated = cast and _is(source, np.floating) and _is(equation.outvars[0], np.integer)
        if read or write or truncated or (name == _HALVING and place.is_power):
            found.append((equation, place))
    return found


def _is_plain_update(place: Place) -> bool:
    """A `mode=` says what is meant, and functions such as `bincount` drop on purpose."""
    return place.called.startswith("_IndexUpdateRef.") and "mode" not in place.keywords


def _is(var: Any, kind: type) -> bool:
    return jnp.issubdtype(var.aval.dtype, kind)


def refuse_harmful(plan: Plan, spans: Floats) -> None:
    """Raise for the first suspect on which a constraint depends. `spans` are their ranges."""
    program = plan.kernel.program
    if queries.has_primitive(program.jaxpr, "callback"):
        return  # it would run the user's Python on disturbed values
    found = suspects(program.jaxpr)
    pilot = _pilot(plan, {id(equation): n for n, (equation, _) in enumerate(found)})
    plain, failed = pilot(np.zeros(len(found), np.int32))

    def matters(which: np.ndarray) -> bool:
        for direction in (-1, 1):
            disturbed, still_failed = pilot(direction * which)
            with np.errstate(invalid="ignore"):
                change = abs(disturbed - plain)[~(failed & still_failed)][:, plan.rows]
            if (np.isfinite(change) & (change > NOTICEABLE * spans)).any():
                return True
        return False

    if matters(np.ones(len(found), np.int32)):
        growing = zip(found, np.tri(len(found), dtype=np.int32), strict=True)
        raise next(_error(*suspect) for suspect, which in growing if matters(which))


def _pilot(plan: Plan, numbers: Mapping[int, int]) -> Any:
    """A function from a nudge for each suspect to the same few draws, and which are at fault.

    The nudges are arguments of one compilation, so that runs differ in nothing else.
    """
    kernel, program = plan.kernel, plan.kernel.program
    count = min(PILOT_DRAWS, kernel.batch_size, max(CALL_WORK // kernel.work, len(LEVELS)))
    uniform = {slot: np.full(t.shape, 1 / t.shape[1]) for slot, t in program.tables.items()}
    random_bits = Noise(program.rows, count).random_bits(np.random.SeedSequence(0))
    fixed = np.resize(LEVELS, count), uniform, plan.inputs, random_bits
    draws = jax.vmap(partial(_draw, program, numbers), in_axes=(None, 0, None, None, 1))
    which = [n for n, (e, _) in enumerate(queries.equations(program.jaxpr)) if id(e) in numbers]
    example = np.zeros(max(numbers.values(), default=-1) + 1, np.int32)
    compiled = program.compile(
        f"pilot {kernel.weighted} {which}", draws, example, *fixed, options=LIGHT
    )
    return lambda nudges: compiled(nudges, *fixed)


def _draw(
    program: Program,
    numbers: Mapping[int, int],
    nudges: Array,
    gamma: Array,
    tables: Tables,
    inputs: Any,
    random_bits: Array,
) -> tuple[Array, Array]:
    each = {key: nudges[number] for key, number in numbers.items()}
    flat = _Disturbed(program.closed, each)(*jax.tree.leaves((gamma, tables, inputs, random_bits)))
    output: Output = jax.tree.unflatten(jax.tree.structure(program.shapes), flat)
    value, weight = sum(term.value for term in output.result), output.result[0].weight
    # A disturbed weight matters as well, but its scale is not that of the constraint.
    return jnp.where(weight > 0, value * jnp.minimum(weight, 1), 0).ravel(), output.failed


class _Disturbed(Interpreter):
    """A graph that disturbs the equations that `nudges` lists by their `id`.

    A while loop is left alone, since disturbed it might never end.
    """

    def __init__(self, closed: Any, nudges: Mapping[int, Array]) -> None:
        super().__init__(closed, {})
        self._nudges = nudges

    def _bind(self, step: Step, *operands: Any) -> list[Any]:
        equation, nudges = step.equation, self._nudges
        if step.name == "cond":
            branches = [_Disturbed(branch, nudges) for branch in equation.params["branches"]]
            return lax.switch(operands[0], branches, *operands[1:])
        if step.name == "scan":
            return _scan(nudges, equation, [*operands])
        results = super()._bind(step, *operands)
        if id(equation) not in nudges:
            return results
        result, nudge = results[0], nudges[id(equation)]
        return [jnp.where(nudge == 0, result, _otherwise(equation, operands, result, nudge))]


def _scan(nudges: Mapping[int, Array], equation: Any, operands: list[Any]) -> list[Any]:
    body, at = _Disturbed(equation.params["jaxpr"], nudges), carried(equation)

    def step(carry: list[Any], sliced: list[Any]) -> tuple[list[Any], list[Any]]:
        results = body(*operands[: at.start], *carry, *sliced)
        return results[: len(carry)], results[len(carry) :]

    options = {name: equation.params[name] for name in ("length", "reverse")}
    carry, stacked = lax.scan(step, operands[at], operands[at.stop :], **options)
    return [*carry, *stacked]


def _otherwise(equation: Any, operands: Any, result: Array, nudge: Array) -> Array:
    """`result`, but with another value wherever JAX made one up."""
    source, primitive = operands[0], equation.primitive
    if primitive.name == "convert_element_type":
        return jnp.where(source > 0, jnp.ceil(source), jnp.floor(source)).astype(result.dtype)
    if primitive.name == _HALVING:
        return jnp.where(source < 0, 0, result)
    if primitive.name.startswith("scatter"):
        nearest = {"mode": lax.GatherScatterMode.CLIP, "unique_indices": False}
        return primitive.bind(*operands, **equation.params | nearest)
    # Another entry of the same array is a value that the rest of the model can cope with.
    other = jnp.where(nudge > 0, jnp.max(source), jnp.min(source))
    return jnp.where(_in_range(equation, operands), result, other)


def _in_range(equation: Any, operands: list[Any]) -> Array:
    shape, sizes = jnp.shape(operands[0]), equation.params["slice_sizes"]
    if equation.primitive.name == "gather":
        layout = equation.params["dimension_numbers"]
        everywhere = jnp.ones(shape, bool)
        return lax.gather(everywhere, operands[1], layout, sizes, mode="fill", fill_value=False)
    limits = zip(operands[1:], shape, sizes, strict=True)
    return jnp.array([(start >= 0) & (start <= n - size) for start, n, size in limits]).all()


def _error(equation: Any, place: Place) -> ModelError:
    if equation.primitive.name == "convert_element_type":
        return place.error(
            "This stores a fraction in an array of integers, which cuts it off. Start from "
            "jnp.zeros(n) or x.astype(float), or round the value yourself."
        )
    if equation.primitive.name == _HALVING:
        return place.error(
            "This raises an integer to a negative power, which JAX turns into an arbitrary "
            "integer. Make the base a float, as in 2.0 ** -k."
        )
    if equation.primitive.name.startswith("scatter"):
        return place.error(
            "An index is out of range on some draws. JAX drops this write, and the margin depends "
            "on it. Indices run from 0 to len(x) - 1. If dropping is meant, write "
            'x.at[i].set(value, mode="drop").'
        )
    return place.error(
        "An index is out of range on some draws. JAX reads the nearest entry in its place, and the "
        "margin depends on it. Indices run from 0 to len(x) - 1. If the nearest entry is meant, "
        'write x.at[i].get(mode="clip").'
    )
