"""Add to a program a check for each step at which JAX may make up a value. See `suspects`."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import ClosedJaxpr

from probmech.engine.jaxpr.disturbance import watch
from probmech.engine.jaxpr.structure import PyTree
from probmech.engine.jaxpr.suspects import Hazard, Suspect
from probmech.engine.tracing.output import Output
from probmech.engine.tracing.trace_state import Check, Kind, Rule, Term

LAST_SERIAL = 900_000
# Disturbed values that cancel still change the rounding.
RELATIVE_CHANGE, LEAST_CHANGE = 1e-9, 1e-13


class Traced(NamedTuple):
    """A jaxpr, and the shapes of its results as an `Output`."""

    closed: ClosedJaxpr
    shapes: Output


def screening(plain: Traced, suspects: Sequence[Suspect]) -> Traced:
    """A check fails whenever a value is made up, even if it is then masked. This costs little."""

    def run(*args: Array) -> Output:
        return _with_checks(*_watch(plain, suspects, args, None), suspects)

    return Traced(*jax.make_jaxpr(run, return_shape=True)(*plain.closed.in_avals))


def deciding(plain: Traced, suspects: Sequence[Suspect], one_by_one: bool = False) -> Traced:
    """A check fails only if the result changes when other values stand in for the made-up ones.

    That takes three runs of whatever follows a suspect. Finding which of several is to blame,
    `one_by_one`, takes two more for each.
    """
    count = len(suspects)
    groups = np.tri(count, dtype=np.int8) if one_by_one else np.ones((1, count), np.int8)
    nudges = np.concatenate([np.zeros((1, count), np.int8), groups, -groups])

    def run(*args: Array) -> Output:
        outputs, happened = jax.vmap(partial(_watch, plain, suspects, args))(jnp.asarray(nudges))
        changed = _changed(outputs).reshape(2, -1).any(0)
        undisturbed = jax.tree.map(lambda x: x[0], outputs)
        return _with_checks(undisturbed, happened[0] & changed, suspects)

    return Traced(*jax.make_jaxpr(run, return_shape=True)(*plain.closed.in_avals))


def _watch(
    plain: Traced, suspects: Sequence[Suspect], args: Sequence[Array], nudges: Array | None
) -> tuple[Output, Array]:
    flat, happened = watch(plain.closed, suspects, args, nudges)
    return jax.tree.unflatten(jax.tree.structure(plain.shapes), flat), happened


def _with_checks(output: Output, broken: Array, suspects: Sequence[Suspect]) -> Output:
    broken &= output.log_probability > -jnp.inf
    checks = {}
    for number, (_, hazard, message) in enumerate(suspects):
        # The earliest rule is reported. A made-up value may cause other failures, but a NaN may
        # come of one.
        serial = number + (LAST_SERIAL if hazard is Hazard.NAN else 0)
        checks[Rule(serial, Kind.MISTAKE, message)] = Check(broken[number], jnp.zeros(()))
    probabilities = output.probability, output.log_probability
    return Output.of(output.result, *probabilities, output.checks | checks)


def _changed(outputs: Output) -> Array:
    """For each run but the first, whether it gave something else than the first."""
    found = jnp.zeros(len(outputs.probability) - 1, bool)
    for leaf in jax.tree.leaves([_what_counts(outputs.result), outputs.log_probability]):
        rows = leaf.reshape(len(leaf), leaf.size // len(leaf)).astype(float)
        first, others = rows[0], rows[1:]
        size = jnp.where(jnp.isfinite(first), abs(first), 0).max(initial=0)
        near = abs(others - first) <= RELATIVE_CHANGE * size + LEAST_CHANGE
        same = near | (others == first) | (jnp.isnan(others) & jnp.isnan(first))
        found |= ~same.all(1)
    return found


def _what_counts(result: PyTree) -> PyTree:
    """The terms where they have weight, if there are terms, or else everything."""
    nodes = jax.tree.leaves(result, is_leaf=lambda node: isinstance(node, Term))
    counted = []
    for value, weight in (node for node in nodes if isinstance(node, Term)):
        weight = jnp.expand_dims(weight, range(1, 1 + value.ndim - jnp.ndim(weight)))
        counted += [jnp.where(weight > 0, value, 0), weight]
    return counted or result
