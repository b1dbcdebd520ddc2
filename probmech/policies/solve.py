"""Solve, on the host, every PolicyAgent that an agent calls."""

from typing import Any

import jax
import numpy as np
from jax import Array

from probmech.engine.jaxpr import queries
from probmech.engine.tracing.compile_cache import LIGHT
from probmech.engine.tracing.program import Cache, Program, Tables
from probmech.engine.tracing.trace_state import TraceState
from probmech.game.game import Game
from probmech.game.keywords import Params, name_of
from probmech.play import steps
from probmech.play.steps import Agent
from probmech.policies.game_view import GameView, checked_policy
from probmech.protocol import ModelError

MAX_REMEMBERED = 2**24  # numbers in solved tables


class Policies:
    """The tables of one agent at one setting of the parameters, solved once for each level."""

    def __init__(
        self,
        game: Game,
        agent: Agent,
        params: Params,
        cache: Cache,
        part: int = 0,
        level: float | None = None,
    ) -> None:
        self._params, self._part, self._level = params.copy(), part, level
        self._agents, self._levels = cache.get(
            "policy levels", self._params, lambda: _find(game, agent, self._params)
        )
        self._view = GameView(game, params, cache) if self._agents else None
        self._solved: dict[float, Tables] = {}

    @property
    def notes(self) -> list[str]:
        return list(self._view.notes) if self._view else []

    def tables(self, level: float) -> Tables:
        level = float(level if self._level is None else self._level)
        if self._view is None:
            return {}
        if level not in self._solved:
            if len(self._solved) * self._view.uniform.size > MAX_REMEMBERED:
                self._solved.clear()
            own_levels = self._levels(np.float64(level), self._params)
            self._solved[level] = {
                (self._part, slot[1]): _solve(agent.solve, self._view, own_levels[slot])
                for slot, (agent, _) in self._agents.items()
            }
        return self._solved[level]


def _solve(solve: Any, view: GameView, levels: np.ndarray) -> np.ndarray:
    if np.ptp(levels) > 0:
        raise _varying_level()
    gamma = float(levels.flat[0])
    with jax.enable_x64(True):
        table = view.game.call(solve, view, gamma)
        source = f"the policy that {name_of(solve)} returns at gamma = {gamma:g}"
        return checked_policy(table, view.uniform.shape, source)


def _find(game: Game, agent: Agent, params: dict[str, Any]) -> tuple[Any, Any]:
    """The PolicyAgents that `agent` calls, and a function giving the level that each is given."""

    def model(trace: TraceState, gamma: Array, params: Any) -> Any:
        own = game.at(Params(params))
        steps.act(trace, own, agent, steps.draw_world(trace, own).types, gamma)
        return trace.levels

    program = Program(model, params, exact=False)
    if not program.policies:
        return {}, None
    jaxpr = program.jaxpr
    random = queries.reached(jaxpr, jaxpr.invars[-1:])
    noise = np.zeros(program.rows, np.uint32)
    levels = program.compile(
        "policy levels",
        lambda gamma, params: program(gamma, program.tables, params, noise).result,
        np.float64(0),
        params,
        options=LIGHT,
    )
    if any(queries.depends(var, random) for var in jaxpr.outvars[: len(program.policies)]):
        raise _varying_level()
    return program.policies, levels


def _varying_level() -> ModelError:
    return ModelError(
        "A PolicyAgent is solved once for each level, so the gamma that it is called with may "
        "depend on the level and the parameters only, not on a type, an index or a draw. Call it "
        "at fixed levels and choose among the actions with jnp.where."
    )
