"""Solve, on the host, every PolicyAgent that an agent calls."""

import copy
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jax import Array

from probmech.engine.jaxpr import queries
from probmech.engine.tracing.compile_cache import LIGHT
from probmech.engine.tracing.program import Cache, Program, Tables, abstract_trace, tracing
from probmech.engine.tracing.trace_state import Slot, TraceState
from probmech.game.game import Game
from probmech.game.keywords import Params, name_of
from probmech.game.policy import PolicyCall
from probmech.game.policy_table import pack
from probmech.play import steps
from probmech.play.steps import Agent
from probmech.play.symmetry import not_symmetric
from probmech.policies import accuracy as ladder
from probmech.policies.accuracy import Accuracy
from probmech.policies.game_view import GameView, Remark
from probmech.policies.on_grid import on_grid
from probmech.policies.sampling import Sampling
from probmech.policies.situation import SeatsDiffer, Situation
from probmech.policies.table_view import TableView
from probmech.protocol import Floats, ModelError

MAX_REMEMBERED = 2**25  # numbers in solved tables
USERS_TABLES = 30  # a guess at how many tables of utilities a user's policy needs
ON_DECLARED_GRIDS = (
    "A PolicyAgent returns tables for the declared grids only, so the result is about those grids."
)

Levels = Callable[[float, dict[str, Any]], dict[Slot, np.ndarray]]


class Solved(NamedTuple):
    tables: Tables
    remarks: tuple[Remark, ...]


class _Shared:
    """What all steps of accuracy have in common."""

    def __init__(self, situation: Situation, accuracy: Accuracy) -> None:
        self.situation, self._accuracy = situation, accuracy
        self._samplings: dict[bool, list[Sampling]] = {}

    def samplings(self, for_tables: bool) -> list[Sampling]:
        if for_tables not in self._samplings:
            self._samplings[for_tables] = [
                Sampling(self.situation, role, self._accuracy.stream(role), for_tables)
                for role in range(len(self.situation.roles))
            ]
        return self._samplings[for_tables]


class Policies:
    """The tables of one agent at one setting of the parameters, solved once for each level.

    `part` numbers the margin's part, and `level` fixes the level whatever is asked for.
    """

    def __init__(
        self,
        game: Game,
        agent: Agent,
        params: Params,
        cache: Cache,
        part: int = 0,
        level: float | None = None,
        accuracy: Accuracy = Accuracy(),  # noqa: B008
    ) -> None:
        self._game, self._params, self._part, self._level = game.of_role(None), params, part, level
        self._cache, self._accuracy = cache, accuracy
        self.calls, self._levels = cache.get(
            "policy levels", params.copy(), lambda: _find(self._game, agent, params.copy())
        )
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._solved: dict[float, Solved] = {}
        self._views: dict[tuple[bool, int, int], Any] = {}
        self._remarks: dict[Remark, None] = {}
        self._only_declared_grids = False

    @cached_property
    def _shared(self) -> _Shared:
        return _Shared(Situation(self._game, self._params, self._cache), self._accuracy)

    # Accuracy

    @property
    def estimated(self) -> bool:
        """Whether the tables rest on grids or samples."""
        if not self.calls or self._level == 0:
            return False
        situation = self._shared.situation
        has_no_utilities = all(situation.is_finite) and situation.game.utility is None
        return not (situation.exact or has_no_utilities)

    @cached_property
    def step(self) -> int:
        if self._accuracy.step is not None:
            return self._accuracy.step
        step, adapts = 1, not any(call.agent.returns_tables for call in self.calls.values())
        while self.estimated and adapts and self._affords(step + 1, ladder.FIRST_WORK):
            step += 1
        return step

    def _affords(self, step: int, budget: float) -> bool:
        if step > ladder.LAST_STEP:
            return False
        agents, work = {call.agent for call in self.calls.values()}, 0.0
        made = sum(getattr(view, "tables_for_levels", 0) for view in self._views.values())
        for agent in agents:
            grids = self._game_view(agent.returns_tables, step, step).grids
            if not all(grid.fits for grid in grids):
                return False
            if self._game.utility is not None:
                tables = max(getattr(agent, "tables", USERS_TABLES), made / len(agents))
                work += tables * sum(grid.work for grid in grids)
        return work <= budget

    @property
    def can_be_refined(self) -> bool:
        return self.estimated and self._affords(self.step + 1, ladder.MAX_WORK)

    def with_seed(self, seed: int) -> Self:
        """These policies, with every sample and grid drawn from `seed`."""
        other = copy.copy(self)
        other._accuracy = self._accuracy._replace(seed=seed)
        vars(other).pop("_shared", None)
        other._start_afresh()
        return other

    def moved(self, steps: int, sample: int = 0) -> Self:
        """These policies, some steps finer or coarser, on grids and draws of their own."""
        other = copy.copy(self)
        if self.estimated:
            other.step, checks = self.step + steps, self.step if steps < 0 else None
            other._accuracy = self._accuracy._replace(sample=sample, checks=checks)
            other._start_afresh()
        return other

    def hesitant(self) -> Self:
        """These policies on the same grids and draws, with their errors counted twice."""
        other = self.moved(0, self._accuracy.sample)
        other._accuracy = other._accuracy._replace(checks=self.step)
        return other

    def _game_view(self, for_tables: bool, step: int, even_step: int) -> GameView:
        situation = self._shared.situation
        solves = [
            [call.solve for call in self.calls.values() if call.role == own.role]
            for own in situation.roles
        ]
        seed = self._accuracy.stream(len(situation.roles), step, self._accuracy.sample)
        samplings = self._shared.samplings(for_tables)
        even = even_step if for_tables else None
        return GameView(situation, samplings, solves, step, seed, even, self._accuracy)

    def _view(self, for_tables: bool) -> Any:
        key = for_tables, self.step, 1 if self._only_declared_grids else self.step
        if key not in self._views:
            view = self._game_view(*key)
            self._views[key] = TableView(view) if for_tables else view
        return self._views[key]

    # Solving

    @property
    def notes(self) -> list[str]:
        """On the levels that this object was asked for."""
        return [remark.text for remark in self._remarks]

    def doubt(self, level: float, lasting: bool = False) -> str:
        """Why the policies at a level may be far from the true ones, if they may."""
        doubts = (own for own in self._at(level).remarks if own.is_doubt)
        return next((own.text for own in doubts if own.is_lasting or not lasting), "")

    def tables(self, level: float) -> Tables:
        solved = self._at(level)
        self._remarks |= dict.fromkeys(solved.remarks)
        return solved.tables

    def _at(self, level: float) -> Solved:
        level = float(level if self._level is None else self._level)
        if level not in self._solved:
            size = sum(np.prod(call.layout.shape) for call in self.calls.values())
            if len(self._solved) * size > MAX_REMEMBERED:
                self._solved.clear()
            try:
                self._solved[level] = self._solve(level)
            except SeatsDiffer:
                if self._game.symmetric:
                    raise not_symmetric(
                        "a strategic agent's beliefs tell the agents apart"
                    ) from None
                apart = Situation(self._game, self._params, self._cache, merged=False)
                self._shared, self._views = _Shared(apart, self._accuracy), {}
                self._solved[level] = self._solve(level)
        return self._solved[level]

    def _solve(self, level: float) -> Solved:
        tables, remarks, policies = {}, [], {}
        own_levels = self._levels(level, self._params.copy()) if self.calls else {}
        for slot, call in self.calls.items():
            if np.ptp(own_levels[slot]) > 0:
                raise _varying_level()
            key = call.agent, float(own_levels[slot].flat[0])
            if key not in policies:
                with jax.enable_x64(True):
                    policies[key] = (self._tabulated if key[0].returns_tables else self._reasoned)(
                        *key
                    )
            view, policy, listed = policies[key]
            remarks += [*view.remarks, *(self._on_estimates(view) if key[1] else [])]
            tables[self._part, slot[1]] = _table(view, call, policy, listed)
        return Solved(tables, tuple(dict.fromkeys(remarks)))

    def _reasoned(self, agent: Any, gamma: float) -> tuple[GameView, Any, None]:
        view = self._view(False)
        view.remarks = []
        return view, agent.solve(view, gamma), None

    def _tabulated(self, agent: Any, gamma: float) -> tuple[GameView, Any, list[Floats]]:
        view = self._view(True)
        view.view.remarks = [Remark(ON_DECLARED_GRIDS)] if self._only_declared_grids else []
        source = f"the policy that {name_of(agent.solve)} returns at gamma = {gamma:g}"
        try:
            table = view.checked(view.game.call(agent.solve, view, gamma), source)
        except ValueError, IndexError:
            if self.step == 1 or self._only_declared_grids:
                raise
            self._only_declared_grids = True  # the policy may count on their sizes
            return self._tabulated(agent, gamma)
        return view.view, view.policy(table), view.by_role(table)

    def _on_estimates(self, view: GameView) -> list[Remark]:
        if not view.has_estimated:
            return []
        grid = min(view.grids, key=lambda grid: grid.draws)
        text = (
            f"Strategic agents' utilities are estimated from {grid.draws:,} draws, for "
            f"{len(grid.types):,} type(s) and {len(grid.choice.actions):,} actions."
        )
        return [Remark(text)]


def _table(view: GameView, call: PolicyCall, policy: Any, listed: list[Floats] | None) -> Floats:
    role = view.grid_of(call)
    grid = view.grids[role]
    if call.layout.packed or not grid.choice.flagged:
        return grid.table(policy[role], call.layout)
    shares = listed[role] if listed else on_grid(grid, policy[role])
    return pack(call.layout, grid.classes, [], shares)


def _find(
    game: Game, agent: Agent, params: dict[str, Any]
) -> tuple[dict[Slot, PolicyCall], Levels]:
    """The calls of PolicyAgents that `agent` makes, and a function giving the level of each."""

    def model(trace: TraceState, gamma: Array, params: Any) -> Any:
        own = game.at(Params(params))
        steps.act(trace, own, agent, steps.draw_world(trace, own).types, gamma, check=False)
        return trace.levels

    with tracing():
        trace, closed = abstract_trace(model, params, exact=False)
    calls = {slot: call for slot, (call, _) in trace.policies.items()}
    if _passes_the_level_on(closed.jaxpr):
        return calls, lambda level, _: dict.fromkeys(calls, np.array(level))
    program = Program(model, params, exact=False)
    random = queries.reached(program.jaxpr, program.jaxpr.invars[-1:])
    if any(queries.depends(var, random) for var in program.jaxpr.outvars[: len(calls)]):
        raise _varying_level()
    noise = np.zeros(program.rows, np.uint32)
    levels = program.compile(
        "policy levels",
        lambda gamma, params: program(gamma, program.tables, params, noise).result,
        np.float64(0),
        params,
        options=LIGHT,
    )
    return calls, lambda level, params: levels(np.float64(level), params)


def _passes_the_level_on(jaxpr: Any) -> bool:
    """Whether every result is the first argument, which spares a compilation."""
    by_level = queries.reached(jaxpr, jaxpr.invars[:1])
    steps_taken = {own.primitive.name for own in queries.pruned(jaxpr, jaxpr.outvars).eqns}
    copies = steps_taken <= {"convert_element_type", "broadcast_in_dim"}
    return copies and all(queries.depends(var, by_level) for var in jaxpr.outvars)


def _varying_level() -> ModelError:
    return ModelError(
        "A PolicyAgent is solved once for each level, so the gamma that it is called with may "
        "depend on the level and the parameters only, not on a type, an index or a draw. Call it "
        "at fixed levels and choose among the actions with jnp.where."
    )
