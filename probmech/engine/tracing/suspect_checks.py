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
from probmech.engine.jaxpr.taint import track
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
    """A check fails only if a made-up value reaches the result.

    A read is followed there. For the other hazards two stand-ins are tried, which takes three runs
    of whatever follows a suspect. Finding which of several is to blame, `one_by_one`, repeats
    this for each.
    """
    count = len(suspects)
    groups = np.tri(count, dtype=np.int8) if one_by_one else np.ones((1, count), np.int8)
    is_read = np.array([suspect.hazard is Hazard.READ for suspect in suspects])

    def run(*args: Array) -> Output:
        broken = jnp.zeros(count, bool)
        if not is_read.all():
            output, changed = _disturbed(plain, suspects, args, groups)
            broken |= changed & ~is_read
        if is_read.any():
            output, reached = _tracked(plain, suspects, args, groups)
            broken |= reached & is_read
        return _with_checks(output, broken, suspects)

    return Traced(*jax.make_jaxpr(run, return_shape=True)(*plain.closed.in_avals))


def _disturbed(
    plain: Traced, suspects: Sequence[Suspect], args: Sequence[Array], groups: np.ndarray
) -> tuple[Output, Array]:
    """The output, and whether it changes when each group of suspects has stand-ins."""
    nudges = np.concatenate([0 * groups[:1], groups, -groups])
    outputs, happened = jax.vmap(partial(_watch, plain, suspects, args))(jnp.asarray(nudges))
    changed = _changed(outputs).reshape(2, -1).any(0)
    return jax.tree.map(lambda x: x[0], outputs), happened[0] & changed


def _tracked(
    plain: Traced, suspects: Sequence[Suspect], args: Sequence[Array], groups: np.ndarray
) -> tuple[Output, Array]:
    """The output, and whether the reads in each group of suspects taint it."""
    reads = {s.address: n for n, s in enumerate(suspects) if s.hazard is Hazard.READ}
    layout = jax.tree.structure(plain.shapes)

    def run(group: Array) -> tuple[Output, Array]:
        counted = {address: group[number] for address, number in reads.items()}
        output, taints = map(
            partial(jax.tree.unflatten, layout), track(plain.closed, counted, args)
        )
        leaves = jax.tree.leaves(_what_counts(taints.result, output.result))
        return output, jnp.stack([x.any() for x in (*leaves, taints.log_probability)]).any()

    output, reached = run(jnp.ones(len(suspects), bool))
    return output, reached if len(groups) == 1 else jax.vmap(run)(jnp.asarray(groups > 0))[1]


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
    counted = jax.vmap(lambda run: _what_counts(run.result, run.result))(outputs)
    for leaf in jax.tree.leaves([counted, outputs.log_probability]):
        rows = leaf.reshape(len(leaf), leaf.size // len(leaf)).astype(float)
        first, others = rows[0], rows[1:]
        size = jnp.where(jnp.isfinite(first), abs(first), 0).max(initial=0)
        near = abs(others - first) <= RELATIVE_CHANGE * size + LEAST_CHANGE
        same = near | (others == first) | (jnp.isnan(others) & jnp.isnan(first))
        found |= ~same.all(1)
    return found


def _what_counts(found: PyTree, result: PyTree) -> PyTree:
    """Of `found`, which is shaped like `result`: the terms where they have weight, or else all."""

    def terms(tree: PyTree) -> list[Term]:
        nodes = jax.tree.leaves(tree, is_leaf=lambda node: isinstance(node, Term))
        return [node for node in nodes if isinstance(node, Term)]

    pairs = zip(terms(found), terms(result), strict=True)
    return [
        (jnp.where(own.weight > 0, value, 0), weight) for (value, weight), own in pairs
    ] or found
