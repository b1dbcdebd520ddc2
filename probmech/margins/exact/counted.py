"""Exact means of one part of a margin, from its game's table of payoffs."""

from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from probmech.core.numerics import weight_rounding
from probmech.engine.execution.enumeration import stack
from probmech.engine.execution.state_sums import LEVELS_PER_CALL, SCANNED_LEVELS, Means
from probmech.engine.tracing.program import Program, Tables
from probmech.game.game import Game, rational
from probmech.game.keywords import Params
from probmech.margins.parts import Played
from probmech.play import steps
from probmech.play.action_table import ChoiceTable
from probmech.play.constraint_filter import treats_all_alike
from probmech.protocol import Floats, NotEnumerable
from probmech.tables.counts import log_of
from probmech.tables.gains import TableGains
from probmech.tables.multinomial import MultinomialSum, expected_gains, sums_of
from probmech.tables.payoff_table import MAX_ENTRIES, Group, PayoffTable, Tabulator
from probmech.tables.world_states import WorldStates
from probmech.tables.worst_case import Adversary, extended_size

# In the units of an enumeration's cost:
FILLING, WEIGHING, ATTACKING = 0.5, 16, 300  # a number in a table, a count vector, an extended one


class Counter:
    """What counting needs of a part, whatever the values of its parameters."""

    def __init__(self, part: Played, inputs: Any, pooled: bool) -> None:
        self.part, game, params = part, part.game, inputs["params"]
        if steps.has_population(part.agent) or (pooled and not treats_all_alike(game, part.agent)):
            raise NotEnumerable("Counting needs agents who act independently, and alike in a role.")
        world = WorldStates(game, params, pooled)
        self.tabulator = tabulator = Tabulator(game, world, params, part.objective)
        self.faulty = [
            bool(part.faulty and own.role in part.faulty.roles) for own in game.role_games
        ]
        self.agents = [
            rational if faulty else steps.agent_of(own, part.agent)
            for own, faulty in zip(game.role_games, self.faulty, strict=True)
        ]
        pairs = zip(game.role_games, self.agents, strict=True)
        self.choices = [ChoiceTable(own, agent, params) for own, agent in pairs]
        self._last_adversary: tuple[object, Adversary | None] = None, None
        values = len(part.contrasts(inputs, part.focal[0], 0.0)) * len(part.focal)
        self.cost = FILLING * tabulator.work * (1 if pooled else len(part.focal))
        if part.faulty:
            groups = tabulator.groups()
            size = extended_size(groups, [self.faulty[group.role] for group in groups])
            self.cost += ATTACKING * size * world.states * values
        if not part.faulty or any(agent is not rational for agent in self.agents):
            terms = world.states * tabulator.profiles
            self.cost += SCANNED_LEVELS * terms * (WEIGHING + values / 5)

    @property
    def programs(self) -> list[Program]:
        return [*self.tabulator.programs, *(choices.program for choices in self.choices)]

    def table(self, inputs: Any, seat: int) -> PayoffTable:
        return self.tabulator.table(inputs["params"], inputs["bounds"], seat)

    def gains(self, inputs: Any, seat: int, offset: float) -> TableGains:
        table = self.table(inputs, seat)
        coarse = [self.tabulator.world.program, *(own.program for own in self.choices)]
        rounding = weight_rounding(any(program.single_precision for program in coarse))
        rounding *= max(sum(self.tabulator.world.sizes) / 250, 1)  # errors add up over the agents
        contrasts = self.part.contrasts(inputs, seat, offset)
        return TableGains(table, self.tabulator.role, seat, contrasts, rounding)

    def game_of(self, group: Group) -> Game:
        return self.part.game.role_games[group.role]

    def adversary(
        self, table: PayoffTable, params: Params, moving: Callable[[Group], Floats] | None = None
    ) -> Adversary:
        """`moving` may fix the policy of each group whose play depends on the level."""

        def honest(group: Group) -> Floats | None:
            if self.agents[group.role] is rational:
                return self.choices[group.role].at(0.0, {}, params, group.seats[0])
            return moving(group) if moving else None

        faulty = [self.faulty[group.role] for group in table.groups]
        policies = [*map(honest, table.groups)]
        arrays = jax.tree.leaves((table.world, policies))
        key = table.groups, [own is None for own in policies], [own.tobytes() for own in arrays]
        known_for, known = self._last_adversary
        if known and known_for == key:  # it does not depend on the payoffs
            return known
        found = Adversary(table, faulty, policies)
        self._last_adversary = key, found if found.is_small else None
        return found


class _Seat(NamedTuple):
    """One focal agent's constraints, at one setting."""

    table: PayoffTable  # without its payoffs
    moving: list[Group]  # those whose play depends on the level
    sums: list[MultinomialSum]
    absent: list[bool]


class CountedMeans:
    """As `EnumeratedMeans`, with a list of `inputs`. Those in `planned_for` fix the attack."""

    def __init__(
        self,
        counter: Counter,
        inputs: Sequence[Any],
        tables: Callable[[int, float], Tables],
        offsets: Floats,
        planned_for: Any = None,
    ) -> None:
        self._counter, self._inputs, self._tables = counter, inputs, tables
        self._offsets, self._planned_for = offsets, planned_for
        self._kept: OrderedDict[int, list[_Seat]] = OrderedDict()
        self._size = 0

    def plus(self, amount: float) -> CountedMeans:
        offsets = self._offsets + amount
        return CountedMeans(self._counter, self._inputs, self._tables, offsets, self._planned_for)

    def means(self, settings: np.ndarray, levels: Floats, careful: bool) -> Means:
        if (fixed := self._counter.part.level) is not None:
            levels = np.full(levels.shape, fixed)
        found = [
            np.concatenate([self._at(setting, seat, row) for seat in self._seats(setting)], -1)
            for setting, row in zip(settings.tolist(), levels, strict=True)
        ]
        mean, error = np.stack(found, 1)
        return Means(mean, error)

    def _seats(self, setting: int) -> list[_Seat]:
        if setting not in self._kept:
            while self._size > MAX_ENTRIES:
                self._size -= _size(self._kept.popitem()[1])
            self._kept[setting] = [self._seat(setting, seat) for seat in self._counter.part.focal]
            self._size += _size(self._kept[setting])
        return self._kept[setting]

    def _seat(self, setting: int, seat: int) -> _Seat:
        counter, inputs = self._counter, self._inputs[setting]
        gains = counter.gains(inputs, seat, self._offsets[setting])
        table, rows = gains.table, [gains.rows(k) for k in range(len(gains))]
        light = table.without_payoffs()
        absent = [not len(states) for states, _ in rows]
        if not counter.part.faulty:
            return _Seat(light, table.groups, [expected_gains(gains)], absent)
        adversary = counter.adversary(table, Params(inputs["params"]))
        plan = self._planned_for and counter.gains(self._planned_for, seat, self._offsets[setting])
        terms = [
            adversary.expected_gain(gains.in_rows(k, own), plan.in_rows(k, own) if plan else None)
            for k, own in enumerate(rows)
        ]
        moving = [group for group in table.groups if counter.agents[group.role] is not rational]
        return _Seat(light, moving, sums_of(terms), absent)

    def _at(self, setting: int, seat: _Seat, levels: Floats) -> Floats:
        """Means and errors, over (level, constraint)."""
        states = len(seat.table.world.log_states)
        cells = [np.zeros((len(levels), states, 0))]
        for group in seat.moving:
            cells.append(seat.table.cell_probabilities(group, self.policy(setting, group, levels)))
        if self._counter.part.faulty:
            cells.append(np.column_stack([levels, 1 - levels])[:, None].repeat(states, 1))
        logs = log_of(np.concatenate(cells, -1))
        found = np.concatenate([own(logs) for own in seat.sums], -1)
        return np.where(seat.absent, np.nan, found)

    def policy(self, setting: int, group: Group, levels: Floats) -> Floats:
        """P(action | type) of a group's members, at each level."""
        choices, params = self._counter.choices[group.role], self._inputs[setting]["params"]
        found = []
        for start in range(0, len(levels), LEVELS_PER_CALL):
            some = levels[np.minimum(np.arange(start, start + LEVELS_PER_CALL), len(levels) - 1)]
            tables = [self._solved(choices, setting, level) for level in some]
            found.append(choices.at_levels(some, stack(tables), Params(params), group.seats[0]))
        policy = np.concatenate(found)[: len(levels)]
        return policy / policy.sum(-1, keepdims=True)

    def _solved(self, choices: ChoiceTable, setting: int, level: float) -> Tables:
        """The policies that `choices` reads. It knows them by their path, whatever their part."""
        if not choices.program.tables:
            return {}
        by_path = {path: table for (_, path), table in self._tables(setting, level).items()}
        return {slot: by_path[slot[1]] for slot in choices.program.tables}


def _size(seats: list[_Seat]) -> int:
    return sum(own.size for seat in seats for own in seat.sums)
