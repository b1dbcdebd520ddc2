"""The utility of a focal agent, who plays the desired action or deviates, against noisy others."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from probmech.engine.random.mass import Mass
from probmech.engine.tracing.program import Cache
from probmech.engine.tracing.trace_state import Term, TraceState
from probmech.game import bounds
from probmech.game.game import Game
from probmech.game.keywords import Params
from probmech.play import steps
from probmech.play.action_table import act
from probmech.play.conditioning import Conditioning
from probmech.play.constraint_filter import largest_weights
from probmech.play.faulty_agents import Faulty, show_attack, worst_value
from probmech.play.own_noise import mean_over_noise, over_cases
from probmech.play.steps import Agent, WorldSample

AGENTS, TYPES, DEVIATIONS = range(3)  # the axes of an incentive margin


@dataclass(frozen=True, eq=False, kw_only=True)
class Gains:
    """Two terms over (focal agent, type, deviation): desired utility, and minus deviating utility.

    The world and the others are drawn once; only the focal action changes, on the same noise.
    """

    game: Game  # as the focal agents' role sees it
    agent: Agent
    focal: Sequence[int]
    conditioning: Conditioning | None  # None averages over the focal agent's type
    types: np.ndarray | None = None  # by default, those that the game lists
    # Either actions to deviate to (by default all listed), or labelled maps from type to action.
    actions: np.ndarray | None = None
    rules: Mapping[str, Callable[..., Any]] | None = None
    faulty: Faulty | None = None  # with worst-case agents, `agent` is how the honest act
    cache: Cache = field(default_factory=Cache)

    @property
    def functions(self) -> list[Any]:
        return [*steps.functions_of(self.game, self.agent), *(self.rules or {}).values()]

    @property
    def rule_steps(self) -> list[str]:
        return [f"deviation {label!r}" for label in self.rules or [""]]

    def inputs(self, params: Params, exact: bool) -> dict[str, Any]:
        game = steps.settled(self.game, params)
        low, high = bounds.resolve("utility_bounds", game.utility_bounds, params)
        inputs = {
            "params": params.copy(),
            "bounds": (low.min(), high.max()),  # each agent may have bounds of its own
            "focal": np.array(self.focal),
        }
        if self.rules is None:
            inputs["actions"] = game.actions.values if self.actions is None else self.actions
        if self.conditioning is None:
            return inputs | {"types": np.zeros(1), "ceiling": np.ones((len(self.focal), 1))}
        inputs["types"] = game.types.values if self.types is None else self.types
        if exact and self.conditioning.way in ("pin", "match"):
            return inputs | {"ceiling": np.ones((len(self.focal), len(inputs["types"])))}
        return inputs | {
            "ceiling": largest_weights(self.game, self.conditioning, inputs, self.cache)
        }

    def __call__(self, trace: TraceState, gamma: Array, params: Params, inputs: Any) -> list[Term]:
        game = self.game.at(params)
        way = self.conditioning.way if self.conditioning else "match"
        sampled = None if way == "given" else steps.draw_world(trace, game)
        # The others' actions serve every type, unless they can see the focal one.
        shared = None
        if sampled and (way == "match" or not self._type_moves_others):
            shared = act(trace, game, self.agent, sampled.types, gamma)
        return self._against(trace, game, sampled, shared, gamma, inputs)

    @property
    def _type_moves_others(self) -> bool:
        passed_on = self.conditioning and self.conditioning.dependencies.has_children
        return steps.has_population(self.agent) or bool(self.game.roles and passed_on)

    def _against(
        self,
        trace: TraceState,
        game: Game,
        sampled: WorldSample | None,
        shared: Any,
        gamma: Array,
        inputs: Any,
    ) -> list[Term]:
        """The terms, given the world and the others' actions where all types share those."""
        actions = inputs.get("actions")

        def for_type(index: Any, own_type: Array, ceiling: Array) -> list[Term]:
            seen = self._condition(trace, game, sampled, index, own_type, ceiling)
            others = act(trace, game, self.agent, seen.types, gamma) if shared is None else shared
            if self.faulty and not self.faulty.refusal:
                return self._worst_terms(trace, game, seen, index, others, actions, inputs, gamma)
            return self._terms(trace, game, seen, index, others, actions, inputs)

        def for_agent(index: Any, ceilings: Array) -> list[Term]:
            return trace.alternatives(TYPES, partial(for_type, index), inputs["types"], ceilings)

        if len(self.focal) == 1:  # a constant index lets XLA skip the others' utilities
            return trace.alone(for_agent, int(self.focal[0]), inputs["ceiling"][0])
        return trace.alternatives(AGENTS, for_agent, inputs["focal"], inputs["ceiling"])

    def _condition(
        self,
        trace: TraceState,
        game: Game,
        sampled: Any,
        index: Any,
        own_type: Array,
        ceiling: Array,
    ) -> WorldSample:
        if self.conditioning is None:
            return sampled
        trace.mass = Mass.of((ceiling > 0) * 1.0)  # no check can fail for an impossible type
        sampled, weight = self.conditioning.apply(trace, game, sampled, index, own_type)
        if self.conditioning.weighted:
            weight = jnp.minimum(weight / jnp.where(ceiling > 0, ceiling, 1), 1)
        trace.multiply(Mass.of(weight))
        return sampled

    def choices(
        self, trace: TraceState, game: Game, index: Any, own_type: Array, actions: Any
    ) -> tuple[Any, Any]:
        """The desired action, and the deviations along a leading axis."""
        desired = steps.decide(trace, game, "strategy", game.strategy, own_type, index)
        if self.rules is None:
            return desired, actions
        mapped = [
            steps.decide(trace, game, step, rule, own_type, index)
            for step, rule in zip(self.rule_steps, self.rules.values(), strict=True)
        ]
        return desired, jax.tree.map(lambda *leaves: jnp.stack(leaves), *mapped)

    def _terms(
        self,
        trace: TraceState,
        game: Game,
        sampled: WorldSample,
        index: Any,
        others: Any,
        actions: Any,
        inputs: Any,
    ) -> list[Term]:
        own_type = jax.tree.map(lambda leaf: leaf[index], game.own(sampled.types))
        steps.show_world(trace, sampled)
        desired, deviations = self.choices(trace, game, index, own_type, actions)

        def utility(action: Any) -> Term:
            value = steps.own_utility(trace, game, sampled, others, index, action)
            steps.check_bounds(trace, value, inputs["bounds"], "utility", "utility_bounds")
            return Term(value)

        staying = trace.alone(utility, desired)
        leaving = trace.alternatives(DEVIATIONS, utility, deviations)
        return [
            Term(staying.value[None], staying.weight[None]),
            Term(-leaving.value, leaving.weight),
        ]

    def _worst_terms(
        self,
        trace: TraceState,
        game: Game,
        sampled: WorldSample,
        index: Any,
        honest: Any,
        actions: Any,
        inputs: Any,
        gamma: Array,
    ) -> list[Term]:
        """One term, the least gain. The faulty see neither her choice nor the mechanism's noise."""
        assert self.faulty
        own_type = jax.tree.map(lambda leaf: leaf[index], game.own(sampled.types))
        steps.show_world(trace, sampled)

        def utility(others: Any, action: Array, trace: TraceState) -> Array:
            value = steps.own_utility(trace, game, sampled, others, index, action)
            steps.check_bounds(trace, value, inputs["bounds"], "utility", "utility_bounds")
            return value

        def gains(others: Any, trace: TraceState) -> Array:
            desired, deviations = self.choices(trace, game, index, own_type, actions)
            values = over_cases(
                trace,
                lambda inner, action: mean_over_noise(inner, partial(utility, others, action)),
                jnp.concatenate([desired[None], deviations]),
            )
            return values[0] - values[1:]

        def mean_gains(trace: TraceState, others: Any) -> Array:
            return mean_over_noise(trace, partial(gains, others))

        least, (masks, *each) = worst_value(
            trace, game, self.faulty, honest, gamma, mean_gains, index
        )

        def term(value: Array, played: Any, stake: Array) -> Term:
            show_attack(trace, game, self.faulty, (masks, played, stake))  # type: ignore[arg-type]
            return Term(value)

        return [trace.alternatives(DEVIATIONS, term, least, *each)]
