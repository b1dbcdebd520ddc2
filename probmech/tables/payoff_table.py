"""A finite game's payoffs for every count of the others' actions, apart from any level or agent."""

import math
from collections import OrderedDict
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun

from probmech.engine.jaxpr import queries
from probmech.engine.jaxpr.entrywise import reached_entries
from probmech.engine.jaxpr.rounding_error import error_bounds
from probmech.engine.jaxpr.widening import needed_widths, widened
from probmech.engine.tracing.program import Program, tracing
from probmech.engine.tracing.trace_state import TraceState
from probmech.game.game import Game
from probmech.game.keywords import Params
from probmech.play import steps
from probmech.play.own_noise import mean_over_noise
from probmech.play.symmetry import not_symmetric
from probmech.protocol import Floats, NotEnumerable
from probmech.tables.counts import Counts, count_vectors, how_many, lined_up
from probmech.tables.one_seat import picking_early
from probmech.tables.profiles import ProfileRunner, profile_of
from probmech.tables.world_states import Distribution, Values, WorldStates

MAX_ENTRIES = 2**24  # in one table, and in all those that are kept
MAX_WORK = 1e12  # numbers computed to fill one
ANY_SEAT_WORK = 3e8  # below this, a program for one fixed seat is not worth compiling
MIN_RECHECKED, RECHECK_WORK = 1024, 1e9  # profiles that are played again in other orders

_KEPT: OrderedDict[Any, PayoffTable] = OrderedDict()


class Group(NamedTuple):
    """Agents who are interchangeable. A cell is an action, or if `typed`, a (kind, action) pair."""

    role: int
    seats: tuple[int, ...]
    kinds: int  # 1 unless the payoff depends on their types
    actions: int

    @property
    def cells(self) -> int:
        return self.kinds * self.actions


class PayoffTable(NamedTuple):
    """Payoffs over (state, own kind, own action, *a count vector of each group).

    An objective has no focal agent, and so one kind and one action.
    """

    values: Floats
    errors: Floats  # from rounding
    groups: list[Group]
    counts: list[Counts]
    world: Distribution

    def without_payoffs(self) -> PayoffTable:
        """For whoever keeps it only for its groups and its world."""
        return self._replace(values=np.zeros(0), errors=np.zeros(0))

    def kind_weights(self, group: Group) -> tuple[Floats, np.ndarray]:
        """Over (state, kind), the probability of each kind of a group's member, and her type."""
        types = self.world.types[group.role][..., group.seats[0] if group.seats else 0]
        return np.exp(self.world.log_kinds[group.role]), types

    def cell_probabilities(self, group: Group, policy: Floats) -> Floats:
        """Over (..., state, cell), where `policy` is over (..., type, action)."""
        weights, types = self.kind_weights(group)
        joint = weights[..., None] * policy[..., types, :]
        return joint.reshape(*joint.shape[:-2], -1) if group.kinds > 1 else joint.sum(-2)


class Tabulator:
    """Fills the tables of one game: of an objective, or else of the utility in the game's role."""

    def __init__(
        self, game: Game, world: WorldStates, params: Values, objective: Callable[..., Any] | None
    ) -> None:
        self._game, self.world, self._objective = game, world, objective
        roles = game.role_games
        self.role = None if objective else [own.role for own in roles].index(game.role)
        self._actions = [own.actions.size for own in roles]  # type: ignore[union-attr]
        focal = (1, 1) if self.role is None else (world.kinds[self.role], self._actions[self.role])
        self._lead = world.states, *focal
        self._kinds = [1] * len(roles)
        self._refuse_size()
        self._example = self._inputs(params, (np.zeros(()), np.ones(())), None)
        self._first_seat = self._trace(seat=0)
        self._kinds = [
            kinds if kinds > 1 and self._reads_types(role) else 1
            for role, kinds in enumerate(world.kinds)
        ]
        self.profiles = self._refuse_size()
        self.work = self.profiles * self._work_of_one
        if self.work > MAX_WORK:
            raise NotEnumerable(f"The game's {self.profiles:,} profiles would take too long.")

    @cached_property
    def _work_of_one(self) -> int:
        jaxpr = self._first_seat[0].jaxpr
        return queries.work(queries.pruned(jaxpr, jaxpr.outvars[:1])) + sum(self.world.sizes)

    def groups(self, seat: int = 0) -> list[Group]:
        """Everyone but the focal agent, who has `seat` in her role."""
        found = []
        for role, size in enumerate(self.world.sizes):
            seats = tuple(own for own in range(size) if (role, own) != (self.role, seat))
            each = [seats] if self.world.pooled else [(own,) for own in seats]
            found += [
                Group(role, own, self._kinds[role], self._actions[role]) for own in each if own
            ]
        return found

    def _refuse_size(self) -> int:
        profiles = math.prod(how_many(len(group.seats), group.cells) for group in self.groups())
        cells = sum(group.cells for group in self.groups())
        if profiles * max(math.prod(self._lead), cells) > MAX_ENTRIES:
            raise NotEnumerable(
                f"A table of the game's payoffs would have more than {MAX_ENTRIES:,} entries."
            )
        return profiles

    def _inputs(self, params: Values, bounds: Any, world: Distribution | None) -> dict[str, Any]:
        states = np.zeros(self.world.states) if world is None else world.log_states
        kinds = [np.zeros((len(states), count)) for count in self.world.kinds]
        logs = kinds if world is None else world.log_kinds
        possible = [(own + states[:, None]) > -np.inf for own in logs]
        return {"params": params, "bounds": tuple(map(np.float64, bounds)), "possible": possible}

    # One profile

    def _trace(self, seat: int | None) -> tuple[ClosedJaxpr, Any]:
        """The payoffs and checks of one profile. With no `seat`, the focal agent's is an input."""

        def payoffs(kinds: list[Array], actions: list[Array], given: Array, inputs: Any) -> Any:
            game, own_seat = (
                self._game.at(Params(inputs["params"])),
                given if seat is None else seat,
            )

            def payoff(state: Array, kinds: list[Array], own_kind: Array, action: Array) -> Any:
                if self.role is not None:
                    kinds = [*kinds]
                    kinds[self.role] = steps.replace_one(kinds[self.role], own_seat, own_kind)
                sampled, trace = self.world.sample(game, state, kinds)[0], TraceState(False)
                score = self._scorer(game, sampled, actions, own_seat, action, inputs["bounds"])
                return mean_over_noise(trace, score), trace.checks

            states, own_kinds, own_actions = map(jnp.arange, self._lead)
            over_actions = jax.vmap(payoff, (None, None, None, 0))
            over_kinds = jax.vmap(over_actions, (None, None, 0, None))
            return jax.vmap(over_kinds, (0, 0, None, None))(states, kinds, own_kinds, own_actions)

        kinds = [np.zeros((self.world.states, size), int) for size in self.world.sizes]
        with tracing():
            arguments = kinds, [own[0] for own in kinds], np.int64(0), self._example
            return jax.make_jaxpr(payoffs, return_shape=True)(*arguments)

    def _scorer(
        self, game: Game, sampled: Any, columns: list[Array], seat: Any, column: Array, bounds: Any
    ) -> Callable[[TraceState], Array]:
        by_name = {own.role: taken for own, taken in zip(game.role_games, columns, strict=True)}
        actions = game.by_role(lambda own: jnp.asarray(own.actions.values)[by_name[own.role]])  # type: ignore[union-attr]

        def score(trace: TraceState) -> Array:
            if self._objective:
                outcome = steps.outcome_of(trace, game, sampled, actions)
                value = steps.objective(trace, game, self._objective, sampled, outcome)
                steps.check_bounds(trace, value, bounds, "objective", "bounds")
            else:
                action = jnp.asarray(game.actions.values)[column]  # type: ignore[union-attr]
                value = steps.own_utility(trace, game, sampled, actions, seat, action)
                steps.check_bounds(trace, value, bounds, "utility", "utility_bounds")
            return value

        return score

    def _reads_types(self, role: int) -> bool:
        """Whether the payoff may depend on the kinds of a role's members, the focal one's aside."""
        closed = self._first_seat[0]
        marked: list[Any] = [False] * len(closed.in_avals)
        marked[role] = np.arange(self.world.sizes[role]) >= (role == self.role)
        return bool(reached_entries(closed, marked)[0].any())

    def _runner(self, traced: tuple[ClosedJaxpr, Any], count: int) -> ProfileRunner:
        closed, shapes = traced
        closed = picking_early(closed, seat=closed.jaxpr.invars[2 * len(self.world.sizes)])
        everyone = sum(self.world.sizes)
        with tracing():
            widths = needed_widths(closed)  # the program will compute in 64 bits throughout
            bounds = error_bounds(closed if widths is None else widened(closed, widths)[0], [0])

        def model(trace: TraceState, _: Array, inputs: Any) -> list[Array]:
            profile = profile_of(trace, 1 + everyone)
            seat, kinds, actions = profile[0], [], []
            live = jnp.ones(self._lead[:2], bool)
            for role, cells in enumerate(self.world.by_role(profile[1:])):
                possible, count = inputs["possible"][role], self._actions[role]
                if self._kinds[role] > 1:
                    is_focal = (jnp.arange(len(cells)) == seat) & (role == self.role)
                    live &= (possible[:, cells // count] | is_focal).all(1, keepdims=True)
                    own, cells = (cells // count)[None], cells % count
                else:  # any kind that can occur will do
                    own = possible.argmax(1)[:, None]
                live &= possible if role == self.role else possible.any(1, keepdims=True)
                kinds.append(jnp.broadcast_to(own, (len(possible), len(cells))))
                actions.append(cells)
            arguments = jax.tree.leaves((kinds, actions, seat, inputs))
            flat = jaxpr_as_fun(closed)(*arguments)
            values, checks = jax.tree.unflatten(jax.tree.structure(shapes), flat)
            trace.adopt(checks, live)
            errors = jaxpr_as_fun(bounds)(*arguments)[0]
            return [jnp.where(live[..., None], x, 0) for x in (values, errors)]

        return ProfileRunner(Program(model, self._example, exact=False), self._example, count)

    @cached_property
    def _rechecked(self) -> int:
        """Every profile is played again, at least once, if that is quick."""
        affordable = int(RECHECK_WORK / self._work_of_one) + 1
        return min(max(self.profiles, MIN_RECHECKED), max(affordable, MIN_RECHECKED // 4))

    @cached_property
    def _at_any_seat(self) -> ProfileRunner:
        traced = self._first_seat if self.role is None else self._trace(seat=None)
        return self._runner(traced, self._rechecked if self.world.pooled else self.profiles)

    @cached_property
    def _filler(self) -> ProfileRunner:
        if self.work < ANY_SEAT_WORK or self.role is None or not self.world.pooled:
            return self._at_any_seat
        return self._runner(self._first_seat, self.profiles)

    @property
    def programs(self) -> list[Program]:
        return [self.world.program, self._filler.program]

    @cached_property
    def _reusable(self) -> bool:
        """A jaxpr does not say what a callback does."""
        return not any(queries.has_primitive(own.jaxpr, "callback") for own in self.programs)

    # All profiles

    def table(self, params: Values, bounds: Any, seat: int = 0) -> PayoffTable:
        """The table at `params`. Equal games share it, whichever margin or agent asks."""
        seat = 0 if self.world.pooled else seat
        numbers = [np.asarray(leaf).tobytes() for leaf in jax.tree.leaves((params, bounds))]
        key = *(program.digest for program in self.programs), self.world.pooled, seat, *numbers
        known = _KEPT.pop(key, None) if self._reusable else None
        table = _KEPT[key] = known or self._fill(params, bounds, seat)
        while len(_KEPT) > 64 or sum(own.values.size for own in _KEPT.values()) > MAX_ENTRIES:
            _KEPT.popitem(last=False)
        return table

    def _fill(self, params: Values, bounds: Any, seat: int) -> PayoffTable:
        world, groups = self.world.at(params), self.groups(seat)
        counts = [count_vectors(len(group.seats), group.cells) for group in groups]
        values, errors = np.empty((2, *self._lead, self.profiles))
        table = PayoffTable(values, errors, groups, counts, world)
        inputs, step = self._inputs(params, bounds, world), self._filler.batch
        for start in range(0, self.profiles, step):
            some = np.arange(start, min(start + step, self.profiles))
            found = self._filler(inputs, self._profiles(table, some, seat))
            values[..., start : start + step], errors[..., start : start + step] = found
        if self.world.pooled and max(self.world.sizes) > 1:
            self._recheck(table, inputs)
        shape = *self._lead, *map(len, counts)
        return table._replace(values=values.reshape(shape), errors=errors.reshape(shape))

    def _profiles(self, table: PayoffTable, numbers: np.ndarray, seat: int) -> np.ndarray:
        """For each numbered entry, the focal seat and then every agent's cell."""
        starts = 1 + np.cumsum([0, *self.world.sizes])
        profiles = np.zeros((len(numbers), starts[-1]), np.int32)
        profiles[:, 0] = seat
        places = np.unravel_index(numbers, [*map(len, table.counts), 1])
        for group, counts, place in zip(table.groups, table.counts, places, strict=False):
            profiles[:, starts[group.role] + np.array(group.seats)] = lined_up(counts[place])
        return profiles

    def _recheck(self, table: PayoffTable, inputs: Any) -> None:
        """Play count vectors again, with everyone in another seat."""
        rng, starts = np.random.default_rng(0), 1 + np.cumsum([0, *self.world.sizes])
        numbers = np.resize(rng.permutation(self.profiles), self._rechecked)
        for start in range(0, len(numbers), self._at_any_seat.batch):
            some = numbers[start : start + self._at_any_seat.batch]
            profiles = self._profiles(table, some, 0)
            for role, size in enumerate(self.world.sizes):
                order = rng.permuted(np.tile(np.arange(size), (len(some), 1)), axis=1)
                own = profiles[:, starts[role] : starts[role + 1]]
                own[:] = np.take_along_axis(own, order, 1)
                if role == self.role:
                    profiles[:, 0] = order.argmin(1)
            values, errors = self._at_any_seat(inputs, profiles)
            slack = 4 * (errors + table.errors[..., some]) + 1e-14 * abs(values)
            if (abs(values - table.values[..., some]) <= slack).all():
                continue
            if self._objective or self.world.may_hide_members:
                raise NotEnumerable("The payoffs change when the agents are renumbered.")
            raise not_symmetric("with the same actions in other seats, an agent's utility changes")
