"""What every agent does, beside what it should do."""

from typing import Any

from jax import Array

from probmech.engine.tracing.handler import each_agent
from probmech.engine.tracing.program import Model
from probmech.engine.tracing.trace_state import TraceState
from probmech.game.game import Game
from probmech.game.keywords import Params
from probmech.play import steps
from probmech.play.steps import Agent


def playing(game: Game, agent: Agent, strategy: str = "agent") -> Model:
    """A model of the type, the desired action and the action of each member of the game's role.

    The strategy's step is named `strategy`. By default it shares the agent's noise.
    """

    def model(trace: TraceState, gamma: Array, params: Any) -> Any:
        own = game.at(Params(params))
        types = steps.draw_world(trace, own).types

        def desire(own_type: Any, index: Array) -> Any:
            return own.call(own.strategy, own_type, index=index)

        desired = each_agent(trace, (steps.step_name(own, strategy),), desire, own.own(types))
        actions = steps.act(trace, own, agent, types, gamma, check=False)
        return own.own(types), desired, own.own(actions)

    return model
