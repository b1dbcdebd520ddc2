"""A check on the user's word that types are independent. It catches plain dependence only."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from probmech.engine.execution.trial import Trial
from probmech.engine.tracing.program import Program
from probmech.engine.tracing.trace_state import TraceState
from probmech.game.game import Game
from probmech.game.keywords import Params
from probmech.play.steps import draw_world
from probmech.protocol import ModelError

DRAWS, MAX_AGENTS, MAX_ROWS = 4096, 8, 2**12
SURE = 6.5  # standard errors; independent types are refused less than once in 10**7 worlds


def refuse_dependence(game: Game) -> None:
    """Look for a correlation between two agents' types, each cut at its quartiles."""

    def first_types(trace: TraceState, _: Array, params: dict[str, Array]) -> Array:
        everyones = draw_world(trace, game.at(Params(params))).types
        each = [own.own(everyones) for own in game.role_games]
        few = max(MAX_AGENTS // len(each), 1)
        return jnp.concatenate([types.reshape(len(types), -1)[:few, 0] * 1.0 for types in each])

    params = game.params.copy()
    program = Program(first_types, params, exact=False)
    if program.rows > MAX_ROWS:
        return
    types = Trial(program, params, DRAWS)(0.0, params).result
    low, middle, high = np.quantile(types, [0.25, 0.5, 0.75], axis=0)
    for event in (types > middle, (types > low) & (types <= high)):
        # Correlations of rare events are far from normal, so those agents are left out.
        agents = np.flatnonzero(abs(event.mean(0) - 0.5) < 0.3)
        scores = (event - event.mean(0))[:, agents] / event.std(0)[agents]
        pairs = np.argwhere(np.triu(abs(scores.T @ scores), 1) > SURE * DRAWS**0.5)
        if len(pairs):
            first, second = agents[pairs[0]]
            raise ModelError(
                f"given=pb.independent, but the types of agents {first} and {second} are "
                "correlated, so one is news about the other. Pass given=, a function "
                "(index, own_type) that draws the world conditional on that type."
            )
