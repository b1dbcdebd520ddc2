"""Notes on a level that does not mean what it should: rational at 0, and less so above."""

import numpy as np

from probmech.engine.execution.trial import Trial
from probmech.engine.jaxpr import queries
from probmech.engine.tracing.program import Cache, Program
from probmech.game.game import Game, truthful
from probmech.game.keywords import Params
from probmech.game.spaces import describe
from probmech.play.desired_play import playing
from probmech.play.steps import Agent, settled, step_name

MAX_DRAWS, MAX_WORK = 256, 2**20
CLOSE = 1e-3  # of the largest action; a formula may keep a little away from level 0
UNMOVED = (
    "The margin does not depend on γ, so it holds at every level or at none. If that is not "
    "meant, check that the agent's action uses gamma, and that the mechanism uses the actions."
)


def at_zero(game: Game, agent: Agent, params: Params, cache: Cache) -> tuple[str, ...]:
    """An example of an action at level 0 that is not the desired one, if a few draws show one."""
    if game.strategy is truthful and game.actions is None and game.utility is None:
        return ()  # such a game says nothing of what agents should do
    values = params.copy()
    play = cache.get("play at 0", values, lambda: _compile(game, agent, values))
    if play is None:
        return ()
    types, desired, actions = (x.reshape(-1, *x.shape[2:]) for x in play.unchecked(0.0, values))
    gaps = abs(actions * 1.0 - desired).reshape(len(actions), -1).max(1)
    if not gaps.max() > CLOSE * abs(desired * 1.0).max():
        return ()
    worst, own = gaps.argmax(), settled(game, params)
    own_type = (own.types.label if own.types else describe)(types[worst])
    label = own.actions.label if own.actions else describe
    forgotten = ""
    if game.strategy is truthful:
        forgotten = "The game has no strategy=, so the desired action is the type itself. "
    return (
        f"The agent is not rational at γ = 0: type {own_type} plays {label(actions[worst])}, not "
        f"the desired {label(desired[worst])}. {forgotten}"
        "If that is not meant, pb.check_agent shows more.",
    )


def _compile(game: Game, agent: Agent, params: dict[str, np.ndarray]) -> Trial | None:
    """Types, desired actions and actions on fixed noise; None where they cannot be compared."""
    program = Program(playing(game, agent, "strategy"), params, exact=False)
    shapes = [getattr(x, "shape", None) for x in program.shapes.result]
    mixed = any(request.path[0] == step_name(game, "strategy") for request in program.requests)
    if mixed or None in shapes or shapes[1] != shapes[2]:
        return None
    draws = int(np.clip(MAX_WORK // (queries.work(program.jaxpr) + 1), 1, MAX_DRAWS))
    return Trial(program, params, draws)
