"""One role's grids at one step of accuracy, and its policies and utilities on them."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from probmech.engine.execution.sampler import child
from probmech.game.game import Game
from probmech.game.policy_table import (
    Layout,
    interpolated_sides,
    layout_of,
    numbers_per_piece,
    pack,
    sides_of,
)
from probmech.game.reasoning import Utilities
from probmech.game.spaces import Finite, Interval
from probmech.play import rule_actions
from probmech.play.symmetry import not_symmetric
from probmech.policies import accuracy
from probmech.policies.accuracy import Accuracy
from probmech.policies.action_nodes import ActionNodes, Atoms, Rivals
from probmech.policies.finite_choice import FiniteChoice
from probmech.policies.interval_choice import IntervalChoice, Mixable
from probmech.policies.narrow_peaks import NarrowPeaks
from probmech.policies.peaks import CLOSE_UP
from probmech.policies.sampling import MAX_JUMPS, Sampling
from probmech.policies.situation import Beliefs, SeatsDiffer, Situation
from probmech.protocol import Floats, Mask
from probmech.tables.terrain import lattice, nearest

SPARE_PIECES = len(CLOSE_UP) + 3 * MAX_JUMPS + 4


class RoleGrid:
    """A row is a class and a type. With `even_step` the grids are even, for a user's policy."""

    def __init__(
        self,
        situation: Situation,
        role: int,
        sampling: Sampling,
        step: int,
        seed: np.random.SeedSequence,
        even_step: int | None,
        purpose: Accuracy = Accuracy(),  # noqa: B008
    ) -> None:
        self._situation, self._role, self.sampling = situation, role, sampling
        self._step, self._seed, self._even_step = step, seed, even_step
        self._purpose = purpose
        self.game: Game = situation.settled[role]
        self.classes = situation.classes[role]
        self.sides = interpolated_sides(self.game, even_step is not None)

    # Sizes, which need no grid to be made

    def _count(self, space: Any, usual: int) -> int:
        return usual if self._even_step is None else accuracy.even_nodes(space, self._even_step)

    @cached_property
    def _type_count(self) -> int:
        types, actions = self.sampling.types, self.sampling.actions
        return self._count(types, accuracy.type_nodes(types, actions, self._step))

    @cached_property
    def _action_count(self) -> int:
        actions: Any = self.sampling.actions
        return self._count(actions, accuracy.action_nodes(actions, self._step))

    @cached_property
    def shape(self) -> tuple[int, int]:
        """The most types and actions that its tables have."""
        types, actions = self.sampling.types, self.sampling.actions
        rows = self._type_count**self.sides if self.sides else types.size
        finite = isinstance(actions, Finite)
        return rows, actions.size if finite else self._action_count ** sides_of(actions)

    @cached_property
    def calls(self) -> int:
        return self.sampling.calls(self._step, *self.shape)

    @cached_property
    def _checked(self) -> RoleGrid | None:
        """The grid whose error this one serves to measure."""
        if (step := self._purpose.checks) is None:
            return None
        even_step = None if self._even_step is None else step
        return RoleGrid(self._situation, self._role, self.sampling, step, self._seed, even_step)

    @cached_property
    def _caution(self) -> float:
        """Makes errors twice those of the checked grid, lest both call a lead a tie."""
        return max(2 * np.sqrt(self.calls / self._checked.calls), 1.0) if self._checked else 1.0

    @property
    def _thinning(self) -> float:
        """Makes a rival's spacing twice the checked grid's, which one step in a box does not."""
        is_rival = self._checked and self._checked._step > self._step
        if not (self._checked and is_rival and self.sampling.actions.shape):
            return 1.0
        return self._checked._action_count / 2 / self._action_count

    @property
    def draws(self) -> int:
        return self.calls * self.sampling.estimator(self.sampling.true_beliefs).batch

    @cached_property
    def precision(self) -> float:
        """The most that one draw can add to an estimated utility."""
        beliefs = self.sampling.true_beliefs
        bounds = self.sampling.estimator(beliefs).inputs(beliefs.params)["bounds"]
        return float(np.ptp(bounds) / self.draws)

    @property
    def work(self) -> float:
        return self.sampling.work(self.calls, *self.shape)

    @property
    def fits(self) -> bool:
        """Whether a packed table has room for its policies."""
        seats = 1 if self.game.symmetric and not self.classes.any() else len(self.classes)
        layout = layout_of(self.game, seats, self._even_step is not None)
        spare = SPARE_PIECES if self._even_step is None and not self.sampling.actions.shape else 1
        pieces = self.shape[1] + (1 if isinstance(self.sampling.actions, Finite) else spare)
        rows = len(self.sampling.seats) * self.shape[0]
        needed = rows * pieces * numbers_per_piece(self.sampling.actions)
        return not layout.packed or (needed <= layout.capacity and pieces <= layout.max_pieces)

    # The grids

    @cached_property
    def _rng(self) -> np.random.Generator:
        return np.random.default_rng(child(self._seed, 0))

    @cached_property
    def type_nodes(self) -> list[Floats]:
        if self.sides and self._even_step is not None:
            return _even(self.sampling.types, self._type_count)
        return [self._type_nodes_along(side) for side in range(self.sides)]

    def _type_nodes_along(self, side: int) -> Floats:
        terrain, count = self.sampling.terrains[0], self._type_count
        drawn = self.sampling.play[0].reshape(*self.sampling.play[0].shape[:2], -1)[..., side] * 1.0
        distinct = np.unique(drawn)
        if isinstance(terrain.space, Finite):
            distinct = np.unique(terrain.space.values * 1.0)
        if len(distinct) < drawn.size / 2 or isinstance(terrain.space, Finite):
            # The world draws from a list, and a type between its values has no utilities.
            nodes = terrain.nodes(side, count, self._rng)
            closest = np.unique(abs(distinct - nodes[:, None]).argmin(1))
            return distinct if len(distinct) <= count else distinct[closest]
        # A class may have only part of the space. Its rows must then reach to that part's ends.
        by_class = [drawn[:, self.classes == own] for own in range(len(self.sampling.seats))]
        ends = np.unique([(own.min(), own.max()) for own in by_class])
        inward = np.minimum(ends - terrain.low[side], terrain.high[side] - ends)
        ends = ends[inward > 0.02 * terrain.spread[side]][: count // 3]
        return np.union1d(terrain.nodes(side, count - len(ends), self._rng), ends)

    @cached_property
    def types(self) -> np.ndarray:
        """Of the rows of one class."""
        space = self.sampling.types
        if not self.sides:
            return np.asarray(space.values)
        found = lattice(self.type_nodes, space.shape)
        return found.astype(space.values.dtype) if isinstance(space, Finite) else found

    def _played(self, rule: Callable[..., Any]) -> rule_actions.Played:
        return self.sampling.played(rule, self.types, child(self._seed, 1))

    @cached_property
    def choice(self) -> FiniteChoice | IntervalChoice:
        space, known = self.sampling.actions, self._situation.desired[self._role]
        if isinstance(space, Finite):
            desired = (
                self._shares(rule_actions.desired) if known is None else known[self.sampling.seats]
            )
            return FiniteChoice(
                np.asarray(space.values), desired.reshape(-1, space.size), known is None
            )
        played = self._played(rule_actions.desired).actions
        actions = played.reshape(-1, played.shape[2], sides_of(space)) * 1.0
        if self._even_step is not None:
            return IntervalChoice(space, _even(space, self._action_count), actions)
        at_nodes = self._thinning < 1 and self._purpose.sample == 1
        return IntervalChoice(space, [np.zeros(0)] * sides_of(space), actions, at_nodes)

    @cached_property
    def even_spaces(self) -> list[Any]:
        """The role's types and actions, with the grids that a user's tables are on."""
        return [
            Interval(space.low, space.high, self._count(space, 0))
            if isinstance(space, Interval)
            else space
            for space in (self.sampling.types, self.sampling.actions)
        ]

    @cached_property
    def desired_shares(self) -> Floats:
        """The desired strategy as a user's table."""
        if isinstance(self.choice, FiniteChoice) and not self.choice.flagged:
            return self.choice.desired
        actions, space = self._played(rule_actions.desired), self.even_spaces[1]
        if isinstance(space, Interval):
            actions = actions._replace(positions=nearest(space, actions.actions))
        return rule_actions.shares(actions, space.size).reshape(-1, space.size)

    def _shares(self, rule: Callable[..., Any]) -> Floats:
        return rule_actions.shares(self._played(rule), self.sampling.actions.size)

    @property
    def reach(self) -> Floats:
        """The least and the most that each class should play, if the actions are numbers."""
        if not isinstance(self.choice, IntervalChoice) or self.choice.space.shape:
            return np.zeros(0)
        by_class = self.choice.desired_range.reshape(len(self.sampling.seats), -1)
        return np.r_[by_class.max(1), by_class.min(1)]

    @cached_property
    def _nodes(self) -> ActionNodes | None:
        """A user's tables are about their even grids alone."""
        if self._even_step is not None or not isinstance(self.choice, IntervalChoice):
            return None
        peaks = NarrowPeaks(self.sampling, self.types, not self.sides, self._step)
        return ActionNodes(self.sampling, peaks, self._action_count, self._seed, self._thinning)

    def place_actions(self, desired: Rivals, uniform: Rivals, everyones_reach: Floats) -> None:
        """Lay out the nodes of a catalogue agent's actions. Level 0 has no need of them."""
        if isinstance(self.choice, IntervalChoice) and self._nodes:
            self.choice.nodes = self._nodes.usual(desired, uniform, everyones_reach, self._rng)

    def atoms(self, policy: Any) -> Atoms | None:
        """The actions that a policy on an interval or a box takes with positive probability."""
        if not isinstance(policy, Mixable):
            return None
        at = (policy.width <= 0).all(2) & (policy.mass > 0)
        places, which = np.unique(policy.low[at], axis=0, return_inverse=True)
        # Between interpolated rows an action moves, unless they share it.
        kept = np.bincount(which, minlength=len(places)) > bool(self.sides)
        masses = np.bincount(which, policy.mass[at], len(places)) / len(policy.mass)
        return Atoms(places[kept], masses[kept])

    def choice_against(self, rivals: Rivals) -> FiniteChoice | IntervalChoice:
        """`choice`, with nodes for a best response to them."""
        if isinstance(self.choice, IntervalChoice) and self._nodes:
            return self.choice.with_nodes(self._nodes.against(rivals, self.work))
        return self.choice

    # Policies and utilities

    def following(self, rule: Callable[..., Any]) -> Floats | Mixable:
        situation, choice = self._situation, self.choice
        if len(self.sampling.seats) < len(self.classes) and situation.merged:
            differ = situation.tells_apart(self._role, rule)
            if differ and not situation.tells_apart(self._role, self.game.strategy):
                raise SeatsDiffer
        if isinstance(choice, IntervalChoice):
            actions = self._played(rule).actions
            return choice.points(actions.reshape(-1, *actions.shape[2:]))
        if choice.flagged:
            return choice.listed(self._shares(rule).reshape(-1, len(choice.actions)))

        def agent(own_type: Any, _: Any, *, game: Game, index: Any) -> Any:
            return game.call(rule, own_type, index=index)

        kept = situation.cache_of(self._role).get(("as agent", rule), (), lambda: agent)
        return situation.table_of(self._role, kept, self.sampling.seats).reshape(
            choice.uniform.shape
        )

    def table(self, policy: Any, layout: Layout) -> Floats:
        if layout.seats == 1 and self.classes.any():
            raise not_symmetric("its agents' expected utilities differ")
        if isinstance(policy, Mixable):
            room = layout.capacity // (len(policy.mass) * numbers_per_piece(self.sampling.actions))
            policy = policy.compact(min(room, layout.max_pieces))
        elif layout.packed and not self.choice.flagged:
            policy = np.pad(policy, [(0, 0), (0, 1)])
        return pack(layout, self.classes, self.type_nodes, policy)

    def utilities(
        self, beliefs: Beliefs, rivals: Rivals, choice: FiniteChoice | IntervalChoice
    ) -> Utilities:
        seed = child(self._seed, 2)
        found = self.sampling.estimate(
            beliefs, rivals.table_for, self.types, choice.actions, seed, self.calls
        )
        rows = self._stand_ins(found.possible)
        gains = found.gains.reshape(len(found.gains), len(rows), -1)[:, rows]
        if self._caution > 1:
            gains += (self._caution - 1) * (gains - gains.mean(0))
        if choice.flagged:
            gains = np.pad(gains, [(0, 0), (0, 0), (0, 1)])
        if isinstance(choice, IntervalChoice):
            choice.desired_at = choice.desired_at[rows]
            if self._nodes:
                self._nodes.check(choice, beliefs, rivals)
                gains = choice.off_spikes(gains)
        base = found.desired.reshape(-1, 1)[rows]
        return Utilities(gains, 1e-12 * (abs(gains.mean(0)) + abs(base)), base)

    def _stand_ins(self, possible: Mask) -> np.ndarray:
        """For each row itself, or if it is only a node that cannot occur, the nearest that can."""
        rows = np.arange(possible.size).reshape(possible.shape)
        if self.sides and not possible.all():
            places = self.types.reshape(len(self.types), -1) / self.sampling.terrains[0].spread
            distances = abs(places[:, None] - places).sum(2)
            rows = rows[:, :1] + np.where(possible[:, None], distances, np.inf).argmin(2)
        return rows.ravel()


def _even(space: Any, count: int) -> list[Floats]:
    ends = zip(np.ravel(space.low), np.ravel(space.high), strict=True)
    return [np.asarray(Interval(float(low), float(high), count).values) for low, high in ends]
