"""The exact probability of each action for each type, by enumerating one agent's own noise."""

import math
from operator import itemgetter
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from probmech.engine.execution.enumeration import at_every_state
from probmech.engine.random.mass import Mass
from probmech.engine.tracing.compile_cache import LIGHT, Compiled
from probmech.engine.tracing.program import Cache, Program, Tables, first_failure
from probmech.engine.tracing.trace_state import TraceState
from probmech.game.game import Game
from probmech.game.keywords import Params
from probmech.game.policy import Population
from probmech.game.spaces import Finite
from probmech.play import steps
from probmech.protocol import Floats, ModelError, NotEnumerable

MAX_CELLS = 2**26  # states times types times actions
MAX_TABULATED = 128  # values of a space


class ChoiceTable:
    """P(action | type) as a differentiable function of the level and the parameters."""

    def __init__(self, game: Game, agent: Any, params: Any, x64: bool = True) -> None:
        if game.types is None or game.actions is None or isinstance(agent, Population):
            raise ModelError(
                "Action probabilities need an agent (not a Population) and a game that declares "
                "its types and actions."
            )
        self._game = game

        def model(trace: TraceState, gamma: Array, inputs: Any) -> Array:
            own: Any = game.at(Params(inputs["params"]))
            own_type = jnp.asarray(own.types.values)[inputs["type"]]
            action = steps.decide(trace, own, "agent", agent, own_type, inputs["index"], gamma)
            return own.actions.index(action)

        try:
            example = {"params": params, "type": np.int32(0), "index": np.int32(0)}
            self.program = Program(model, example, exact=True, x64=x64)
            self.states = math.prod(self.program.bases)
            if self.states * game.types.size * game.actions.size > MAX_CELLS:
                raise NotEnumerable("The table is too large.")
        except NotEnumerable as reason:
            raise NotEnumerable(
                f"{reason} Action probabilities need an agent whose every site has few values, "
                "such as a Bernoulli or a Categorical."
            ) from None
        self._compiled: Any = None
        self._batched: dict[int, Compiled] = {}

    def __call__(self, gamma: Array, tables: Tables, params: Any, index: Any) -> tuple[Array, Any]:
        """The table, and the faults met on the way."""
        game: Any = self._game

        def for_type(row: Array) -> Any:
            inputs = {"params": params, "type": row, "index": jnp.int32(index)}
            output = at_every_state(self.program, gamma, tables, inputs)
            return output.probability @ jax.nn.one_hot(
                output.result, game.actions.size
            ), output.checks

        return jax.vmap(for_type)(jnp.arange(game.types.size, dtype=jnp.int32))

    def at(self, gamma: float, tables: Tables, params: Params, index: int = 0) -> Floats:
        """The table at concrete values, checked."""
        arguments = np.float64(gamma), tables, params.copy(), np.int32(index)
        self._compiled = self._compiled or self.program.compile(
            "choices", self.__call__, *arguments, options=LIGHT
        )
        table, checks = self._compiled(*arguments)
        if error := first_failure(checks, gamma):
            raise error
        return table

    def at_levels(self, levels: Floats, tables: Tables, params: Params, index: int = 0) -> Floats:
        """As `at`, for each of `levels`, with `tables` stacked to match."""
        arguments = levels, tables, params.copy(), np.int32(index)
        if len(levels) not in self._batched:
            over_levels = jax.vmap(self.__call__, (0, 0, None, None))
            self._batched[len(levels)] = self.program.compile(
                "choices by level", over_levels, *arguments, options=LIGHT
            )
        found, checks = self._batched[len(levels)](*arguments)
        for check in checks.values():
            if check.broken.any():
                at = np.argwhere(check.broken)[0, 0]
                self.at(levels[at], jax.tree.map(itemgetter(at), tables), params, index)
        return found


def choice_table(game: Game, agent: Any, cache: Cache) -> ChoiceTable:
    params = game.params.copy()
    return cache.get(
        ("choices", game.role, agent), params, lambda: ChoiceTable(game, agent, params, True)
    )


def act(trace: TraceState, game: Game, agent: steps.Agent, types: Any, gamma: Array) -> Any:
    """As `steps.act`. Under enumeration, list an agent's actions if its noise has more states."""
    if not trace.exact or isinstance(agent, Population):
        return steps.act(trace, game, agent, types, gamma)
    return game.by_role(
        lambda own: _act_in_role(trace, own, steps.agent_of(own, agent), own.own(types), gamma)
    )


def _act_in_role(
    trace: TraceState, game: Game, agent: steps.OneAgent, types: Any, gamma: Array
) -> Any:
    table = _worth_tabulating(game, agent)
    if table is None:
        return steps.act_in_role(trace, game, agent, types, gamma)
    spaces: Any = game
    everyone, rows = jnp.arange(len(types)), jax.vmap(spaces.types.index)(types)
    probs, checks = jax.vmap(lambda index: table(gamma, {}, game.params.copy(), index))(everyone)
    for rule, check in sorted(checks.items()):
        broken, value = (x.reshape(*probs.shape[:2], -1) for x in check)
        quoted = jnp.where(broken, value, -jnp.inf).max(-1)[everyone, rows]
        trace.require(~broken.any(-1)[everyone, rows], rule.message, quoted, rule.kind)
    columns = trace.noise((steps.step_name(game, "agent"),), everyone.shape, spaces.actions.size)
    trace.multiply(Mass.of(probs[everyone, rows, columns]))
    return jnp.asarray(spaces.actions.values)[columns]


def _worth_tabulating(game: Game, agent: steps.Agent) -> ChoiceTable | None:
    spaces: Any = game.types, game.actions
    listed = all(isinstance(space, Finite) and space.size <= MAX_TABULATED for space in spaces)
    if not listed or isinstance(agent, Population):
        return None
    table = ChoiceTable(game, agent, game.params.copy())
    return table if table.states > spaces[1].size and not table.program.tables else None
