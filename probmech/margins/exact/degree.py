"""Whether a margin is a polynomial in some parameters, read from its jaxprs and never guessed."""

import math
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import jax

from probmech.engine.jaxpr.degree import degrees
from probmech.engine.jaxpr.dependence import any_of
from probmech.engine.tracing.program import Program, dependence_of, tracing
from probmech.engine.tracing.trace_state import TraceState
from probmech.game.keywords import Params, call
from probmech.margins.compiled import CompiledMargin
from probmech.margins.incentive.joint import JointMargin
from probmech.margins.incentive.margin import IncentiveMargin
from probmech.margins.parts import Part, Played, run_parts
from probmech.play import steps
from probmech.protocol import Margin, NotEnumerable


def degree_in(margin: Margin, names: Collection[str]) -> float:
    """A bound on the degree in `names` of each draw, or of each state's value times probability.

    It is 1 at most only if the means are certainly affine, and infinite if there may be a kink or
    a jump. For a worst case it is that of the payoffs under any one attack. The parameters must
    already hold floats.
    """
    own = frozenset(name for name in names if name in margin.params)
    if not own:
        return 0
    if isinstance(margin, JointMargin):
        return max(degree_in(member, own) for member in margin.members)
    if not isinstance(margin, CompiledMargin) or _spaces_move(margin, own):
        return math.inf
    if isinstance(margin, IncentiveMargin) and _constraints_may_vanish(margin, own):
        return math.inf
    if any(map(_is_attacked, margin.parts[1:])):  # minus a minimum is not concave
        return math.inf
    parts = [replace(part, faulty=None) if _is_attacked(part) else part for part in margin.parts]  # type: ignore[type-var]
    model, inputs = (
        partial(run_parts, dict(enumerate(parts))),
        margin.inputs_at(margin.params, exact=True),
    )

    def of_draws() -> float:
        degree = _of_program(Program(model, inputs, exact=False), inputs, own)
        if degree > 1:  # a probability is compared with noise in a draw, but multiplies a state
            with suppress(NotEnumerable):
                degree = min(degree, _of_program(Program(model, inputs, exact=True), inputs, own))
        return degree

    return max(margin.cache.get(("degree", own), inputs, of_draws), _of_offset(margin, own))


def _is_attacked(part: Part) -> bool:
    return isinstance(part, Played) and part.faulty is not None


def _spaces_move(margin: CompiledMargin, names: Collection[str]) -> bool:
    """Whether a grid of types or actions, which no jaxpr shows, depends on the parameters."""
    for part in margin.parts:
        if isinstance(part, Played):
            watched = Params(part.game.params.copy() | margin.params.copy())
            part.game.at(watched)
            if not watched.read.isdisjoint(names):
                return True
    return False


def _constraints_may_vanish(margin: IncentiveMargin, names: Collection[str]) -> bool:
    """Whether the parameters move the focal agents' types, desired actions or deviations.

    A type of probability 0 has no constraints, and the desired action is no deviation. Either may
    happen at a single corner of the ranges, where no plane would show it.
    """
    part = margin.part

    def moved(trace: TraceState, _: jax.Array, values: dict[str, jax.Array]) -> list[Any]:
        game = part.game.at(Params(values))
        types = game.own(steps.draw_world(trace, game).types)
        first = jax.tree.map(lambda leaf: leaf[0], types)
        rules = enumerate([game.strategy, *(part.rules or {}).values()])
        return [types, *(steps.decide(trace, game, f"rule {n}", own, first, 0) for n, own in rules)]

    dependence = dependence_of(moved, margin.params.copy())
    return any_of(dependence.on(lambda _, values: [values[name] for name in names]))


def _of_program(program: Program, inputs: list[Any], names: Collection[str]) -> float:
    if program.tables:  # policies are solved outside the jaxpr
        return math.inf
    marks = [
        jax.tree.map(lambda _: 0, own) | {"params": {k: int(k in names) for k in own["params"]}}
        for own in inputs
    ]
    # Rewriting a jaxpr, as to watch its indices, loses the scopes that `degrees` goes by.
    closed, shapes = program.as_traced
    flat = degrees(closed, [0, *jax.tree.leaves(marks), 0])
    output = jax.tree.unflatten(jax.tree.structure(shapes), flat)
    found = 0.0
    for value, weight in output.result:
        # A mean is divided by the sum of the weights, so any degree in them counts twice.
        found = max(found, value + 2 * (weight + output.probability))
    return found


def _of_offset(margin: CompiledMargin, names: Collection[str]) -> float:
    """The degree of a threshold or an epsilon, which is worked out apart from the draws."""
    params = Params(margin.params.copy())
    margin.offset_at(params)
    if not (marked := {name: params[name] for name in params.read.intersection(names)}):
        return 0
    if not callable(rule := getattr(margin, "threshold", getattr(margin, "_epsilon", None))):
        return math.inf
    try:
        with tracing():
            jaxpr = jax.make_jaxpr(lambda own: call(rule, (), params.copy() | own))(marked)
    except TypeError, IndexError, ValueError:  # it needs numbers, as `max` or `if` does
        return math.inf
    return max(degrees(jaxpr, [1] * len(marked)))
