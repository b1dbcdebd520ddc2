"""Which of an incentive margin's candidate constraints exist at some setting of the parameters."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax import Array

from probmech.engine.execution.enumeration import every_state
from probmech.engine.jaxpr import queries
from probmech.engine.jaxpr.dependence import any_of
from probmech.engine.tracing.program import (
    Cache,
    Model,
    Program,
    abstract_trace,
    dependence_of,
    tracing,
)
from probmech.engine.tracing.trace_state import TraceState
from probmech.game.game import Game
from probmech.game.keywords import Params, keywords
from probmech.game.policy import Form, in_form
from probmech.game.spaces import Finite
from probmech.play.conditioning import Conditioning, same
from probmech.play.steps import Agent, agent_of, decide, draw_world, has_population, step_name
from probmech.protocol import Floats, Mask, NotEnumerable

MAX_SURVEYED = 2**24  # states times the work for each


def _over_cases(one: Callable[[Array, Array], Any], inputs: Any) -> Any:
    return jax.vmap(lambda i: jax.vmap(lambda t: one(i, t))(inputs["types"]))(inputs["focal"])


def largest_weights(game: Game, conditioning: Conditioning, inputs: Any, cache: Cache) -> Floats:
    """The most weight that each (agent, type) can get: 0 if it is impossible, 1 if unknown."""
    inputs = {name: inputs[name] for name in ("params", "focal", "types")}
    dependencies, unknown = (
        conditioning.dependencies,
        np.ones((len(inputs["focal"]), len(inputs["types"]))),
    )

    def weights(trace: TraceState, _: Array, inputs: Any) -> Array:
        own = game.at(Params(inputs["params"]))
        sampled = draw_world(trace, own, only=dependencies.parents)
        return _over_cases(lambda i, t: conditioning.likelihood(own, sampled, i, t), inputs)

    def build() -> Any:
        try:
            program = Program(weights, inputs, exact=True)
        except NotEnumerable:
            return None
        if math.prod(program.bases) * queries.work(program.jaxpr) > MAX_SURVEYED:
            return None
        return every_state(program, inputs, checked=False)

    knowable = dependencies.site is not None or isinstance(game.types, Finite)
    survey = cache.get("weights", inputs, build) if knowable else None
    if survey is None:
        return unknown
    weights_by_state, probability = survey(inputs)
    found = np.where(probability > 0, weights_by_state, 0).max(-1)
    # Illegal parameters can make every type look impossible. The first draw will name them.
    return found if found.max() > 0 and found.min() >= 0 else unknown


def repeats_desired(
    game: Game, choices: Callable[..., Any], rule_steps: Sequence[str], inputs: Any, cache: Cache
) -> Mask:
    """Over (agent, type, deviation), whether a deviation is surely the desired action itself.

    `rule_steps` names the step of each deviation, or of all. One that samples is never sure.
    """

    def compare(trace: TraceState, _: Array, inputs: Any) -> Array:
        own = game.at(Params(inputs["params"]))

        def one(index: Array, own_type: Array) -> Array:
            dry_run = TraceState(False)
            desired, deviations = choices(dry_run, own, index, own_type, inputs.get("actions"))
            random = {request.path[0] for request in dry_run.requests}
            mixed = step_name(game, "strategy") in random
            certain = np.array([not mixed and step_name(game, s) not in random for s in rule_steps])
            return jax.vmap(lambda action: same(desired, action))(deviations) & certain

        return _over_cases(one, inputs)

    def build() -> Any:
        return every_state(Program(compare, inputs, exact=True), inputs, checked=False)

    return cache.get("repeats", inputs, build)(inputs)[0][..., 0]


def treats_all_alike(game: Game, agent: Agent) -> bool:
    """Whether, within each role, behaviour surely does not depend on which agent it is.

    A strategic agent tells the members apart only if the game does, so that is not counted.
    """
    if has_population(agent):
        return False
    return not any(reads_index(own, agent_of(own, agent), 0.5) for own in game.role_games)


def _one_action(game: Game, rule: Any) -> Model:
    """A model of the action that `rule(type, *more)` gives, with inputs (params, more, index)."""

    def action(trace: TraceState, _: Array, inputs: Any) -> Any:
        params, more, index = inputs
        own = game.at(Params(params))
        own_type = jax.tree.map(lambda leaf: leaf[0], own.own(draw_world(trace, own).types))
        return decide(trace, own, "agent", in_form(rule, Form(alike=True)), own_type, index, *more)

    return action


def reads_index(game: Game, rule: Any, *more: float) -> bool:
    """Whether the action that `rule(type, *more)` gives may depend on which member acts."""
    if not {"index", "game"} & keywords(rule).keys():
        return False
    dependence = dependence_of(_one_action(game, rule), (game.params.copy(), more, 0))
    return any_of(dependence.on(lambda gamma, inputs: inputs[2]))


def strategy_samples(game: Game) -> bool:
    with tracing():
        model = _one_action(game, game.strategy)
        trace, _ = abstract_trace(model, (game.params.copy(), (), 0), exact=False)
    return any(request.path[0] == step_name(game, "agent") for request in trace.requests)
