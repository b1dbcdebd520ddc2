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
    """A model of every agent's type, desired action and action.

    The strategy's stage is named `strategy`. By default it shares the agent's noise.
    """

    def model(trace: TraceState, gamma: Array, params: Any) -> Any:
        own = game.at(Params(params))
        types = steps.draw_world(trace, own).types
        desired = each_agent(
            trace, (strategy,), lambda t, index: own.call(own.strategy, t, index=index), types
        )
        return types, desired, steps.act(trace, own, agent, types, gamma, check=False)

    return model
