"""What a rule from a type to an action plays, for types that we choose."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from probmech.engine.execution.trial import Trial
from probmech.engine.tracing.program import Cache, Program
from probmech.engine.tracing.trace_state import TraceState
from probmech.game.game import Game, rational
from probmech.game.keywords import Params
from probmech.play import steps
from probmech.play.desired_play import playing

TYPES_PER_CALL = 128
MIXED_DRAWS = 64  # for each type, under a rule that samples
WORLD_DRAWS = 512


class Played(NamedTuple):
    """Over (seat, type, draw). A rule that draws nothing has one draw."""

    actions: np.ndarray
    positions: np.ndarray  # in the space of actions, of the nearest that it lists


def desired(own_type: Any, *, game: Game) -> Any:
    return game.strategy(own_type)


class RuleActions:
    """`game` is a role's. Its space of actions may be left undeclared."""

    def __init__(
        self,
        game: Game,
        rule: Callable[..., Any],
        params: Params,
        cache: Cache,
        seed: np.random.SeedSequence,
    ) -> None:
        self._game, self._rule, self._params = game, rule, params.copy()
        self._cache, self._seed = cache, seed
        self._trial: Trial | None = None

    def __call__(self, seats: Sequence[int], types: np.ndarray) -> Played:
        cases = np.indices((len(seats), len(types))).reshape(2, -1)
        found = []
        for start in range(0, cases.shape[1], TYPES_PER_CALL):
            seat, row = cases.take(np.arange(start, start + TYPES_PER_CALL), 1, mode="clip")
            inputs = self._params, np.asarray(types)[row], np.asarray(seats)[seat]
            found.append(self._trial_for(inputs).checked(0.0, inputs))

        def joined(*parts: np.ndarray) -> np.ndarray:
            whole = np.concatenate(parts, 1)[:, : cases.shape[1]].swapaxes(0, 1)
            return whole.reshape(len(seats), len(types), *whole.shape[1:])

        return Played(*jax.tree.map(joined, *found))

    def _trial_for(self, inputs: Any) -> Trial:
        def model(trace: TraceState, _: Array, inputs: Any) -> tuple[Array, Array]:
            params, *cases = inputs
            game = self._game.at(Params(params))

            def one(case: list[Array]) -> tuple[Array, Array]:
                action = steps.decide(trace, game, "strategy", self._rule, *case)
                return action, game.actions.index(action) if game.actions else case[1]

            return trace.each((steps.step_name(game, "strategy"),), TYPES_PER_CALL, one, cases)

        if self._trial is None:
            key = "rule", self._game.role, self._rule
            program = self._cache.get(key, inputs, lambda: Program(model, inputs, exact=False))
            self._trial = Trial(program, inputs, MIXED_DRAWS if program.rows else 1, self._seed)
        return self._trial


def sample_play(
    game: Game, params: Params, cache: Cache, seed: np.random.SeedSequence
) -> tuple[np.ndarray, np.ndarray]:
    """Types of the game's role, and their desired actions, each over (draw, member)."""
    values = params.copy()
    program = cache.get(
        ("desired play", game.role),
        values,
        lambda: Program(playing(game, rational, "strategy"), values, exact=False),
    )
    types, actions, _ = Trial(program, values, WORLD_DRAWS, seed).checked(0.0, values)
    return types, actions


def shares(played: Played, actions: int) -> np.ndarray:
    """Over (seat, type, listed action), how often each is the nearest to the one played."""
    seats, types, draws = played.positions.shape
    found = np.zeros((seats, types, actions))
    np.add.at(found, (*np.indices(played.positions.shape)[:2], played.positions), 1 / draws)
    return found
