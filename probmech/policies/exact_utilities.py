"""Exact expected utilities in a finite game, from its tables of payoffs."""

import dataclasses
import math
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from probmech.core.numerics import weight_rounding
from probmech.engine.jaxpr import queries
from probmech.engine.tracing.program import Cache, abstract_trace, tracing
from probmech.engine.tracing.trace_state import TraceState
from probmech.game import bounds
from probmech.game.game import Game, rational
from probmech.game.keywords import Params
from probmech.game.policy_table import spaces_of
from probmech.game.reasoning import ByRole, Utilities, Worth
from probmech.play import steps
from probmech.protocol import Floats, ModelError, NotEnumerable
from probmech.tables.neighbours import NeighbourTabulator, neighbours
from probmech.tables.payoff_table import MAX_ENTRIES, Group, Tabulator
from probmech.tables.payoffs import ExpectedPayoffs
from probmech.tables.world_states import WorldStates

MAX_WORK = 5e10  # numbers computed to fill all the tables of a game
FEW_PROFILES = 2**16  # of types and actions; so few are listed without looking for a shortcut
MIN_ROUNDING = 1e-11  # relative; closer utilities tie
MAX_REMEMBERED = 16

_REMEMBERED: OrderedDict[Hashable, Any] = OrderedDict()


class ExactUtilities:
    """`payoffs` has, for each role, those of every seat, or of the first if all are alike.

    `classes` has, for each role, the class of every seat. A policy has rows for each class.
    """

    def __init__(self, payoffs: list[list[ExpectedPayoffs]], classes: Sequence[np.ndarray]) -> None:
        self._payoffs, self.classes = payoffs, classes
        self.size = sum(seat.size for own in payoffs for seat in own)
        self._first = [
            [own[min(seat, len(own) - 1)] for seat in first_seats(each)]
            for own, each in zip(payoffs, classes, strict=True)
        ]

    def with_classes(self, classes: Sequence[np.ndarray]) -> ExactUtilities:
        return ExactUtilities(self._payoffs, classes)

    def _rows(self, group: Group) -> slice:
        types = self._payoffs[group.role][0].shape[0]
        start = self.classes[group.role][group.seats[0]] * types
        return slice(start, start + types)

    def _policy_of(self, policy: Sequence[Floats]) -> Callable[[Group], Floats]:
        return lambda group: policy[group.role][self._rows(group)]

    def __call__(self, policy: Sequence[Floats]) -> Worth:
        found = []
        for own in self._first:
            each = [seat.everything(self._policy_of(policy)) for seat in own]
            gains, rounding, base = map(np.concatenate, zip(*each, strict=True))
            found.append(Utilities(gains[None], rounding, base))
        return ByRole(found)

    def is_linear(self, role: int) -> bool:
        """Whether the role's gains are linear in the policy, as they are against one opponent."""
        return all(seat.opponents <= 1 for seat in self._first[role])

    def gains(self, role: int, policy: Sequence[Floats]) -> Floats:
        """Flattened over (class, type, action)."""
        policy_of = self._policy_of(policy)
        return np.concatenate([seat.gains(policy_of) for seat in self._first[role]], axis=None)

    def derivatives(
        self, role: int, policy: Sequence[Floats]
    ) -> Iterator[tuple[int, int, int, Floats]]:
        """Blocks of those of `gains`, each with its first row, its role, and its first column."""
        for number, seat in enumerate(self._first[role]):
            for group, block in seat.derivatives(self._policy_of(policy)):
                yield (
                    number * len(block),
                    group.role,
                    self._rows(group).start * group.actions,
                    block,
                )

    def finer_classes(self) -> list[np.ndarray]:
        """Split the classes until their members face the same utilities, whatever each class plays.

        The utilities are polynomials in the policy, so one random policy tells them apart.
        """
        rng, current = np.random.default_rng(0), self
        while True:
            shapes = [own[0].shape for own in self._payoffs]
            policy = [
                rng.dirichlet(np.ones(actions), types * (each.max() + 1))
                for (types, actions), each in zip(shapes, current.classes, strict=True)
            ]
            finer = [
                _split(each, own, current._policy_of(policy)) if len(own) > 1 else each
                for own, each in zip(self._payoffs, current.classes, strict=True)
            ]
            if all(map(np.array_equal, finer, current.classes, strict=False)):
                return finer
            current = self.with_classes(finer)


def first_seats(classes: np.ndarray) -> list[int]:
    return np.unique(classes, return_index=True)[1].tolist()


def _split(classes: np.ndarray, payoffs: list[ExpectedPayoffs], policy_of: Any) -> np.ndarray:
    found = [seat.everything(policy_of) for seat in payoffs]

    def alike(first: int, second: int) -> bool:
        (gains, rounding, base), (other, its_rounding, its_base) = found[first], found[second]
        return bool(
            classes[first] == classes[second]
            and (payoffs[first].possible == payoffs[second].possible).all()
            and (abs(gains - other) <= rounding + its_rounding).all()
            and np.allclose(base, its_base, rtol=1e-10, atol=0)
        )

    firsts: list[int] = []
    for seat in range(len(classes)):
        if not any(alike(first, seat) for first in firsts):
            firsts.append(seat)
    return np.array(
        [[alike(first, seat) for first in firsts] for seat in range(len(classes))]
    ).argmax(1)


class Tabulation:
    """Fills the tables of a game whose types and actions are all finite.

    `may_pool` says whether the members of each role are interchangeable; it may be slow.
    """

    def __init__(
        self, game: Game, sizes: Sequence[int], cache: Cache, may_pool: Callable[[], bool]
    ) -> None:
        self._game, self._sizes, self._cache, self._may_pool = game, sizes, cache, may_pool

    def payoffs(
        self, params: Params, references: Sequence[np.ndarray], bounded: bool
    ) -> list[list[ExpectedPayoffs]]:
        """`references` is over (seat, type) for each role. It raises `NotEnumerable` if it must."""
        game, values = self._game, params.copy()
        low, high = bounds.resolve("utility_bounds", game.utility_bounds, params)
        ends = (low.min(), high.max()) if bounded else (-np.inf, np.inf)
        reason = NotEnumerable("The game is too large.")
        for way in self._ways():
            try:
                tabulators = self._cache.get(
                    ("payoffs", way), values, partial(self._build, way, values)
                )
                if isinstance(tabulators, str):
                    raise NotEnumerable(tabulators)
                if way == "neighbours of kinds":  # this verifies that the members are drawn alike
                    self._world(True, values).at(values)
                return [
                    _payoffs(own, role, references[role], values, ends)
                    for role, own in enumerate(tabulators)
                ]
            except NotEnumerable as found:
                reason = found
            except ModelError:
                if way != "pooled" or game.symmetric:
                    raise  # otherwise the game only looked symmetric
        raise reason

    def _ways(self) -> Iterator[str]:
        if self._game.symmetric and self._may_pool():
            yield "pooled"
        spaces = map(spaces_of, self._game.role_games)
        logs = (
            n * math.log(a.size * b.size) for n, (a, b) in zip(self._sizes, spaces, strict=True)
        )
        if sum(logs) > math.log(FEW_PROFILES) and sum(self._sizes) > 2:
            yield from ("neighbours of kinds", "neighbours")
            if not self._game.symmetric and self._may_pool():
                yield "pooled"
        yield "listed"

    def _world(self, pooled: bool, values: dict[str, Any]) -> WorldStates:
        return self._cache.get(
            ("world", pooled), values, lambda: WorldStates(self._game, values, pooled)
        )

    def _build(self, way: str, values: dict[str, Any]) -> list[Tabulator] | str:
        roles = self._game.role_games
        try:
            world = self._world(way in ("pooled", "neighbours of kinds"), values)
            if way.startswith("neighbours"):
                reads = neighbours(self._game, world, values)
                found: list[Tabulator] = [
                    NeighbourTabulator(own, world, values, reads) for own in roles
                ]
            else:
                found = [Tabulator(own, world, values, None) for own in roles]
        except NotEnumerable as reason:
            return str(reason)
        tables = [1 if way == "pooled" else size for size in self._sizes]
        work = sum(count * own.work for count, own in zip(tables, found, strict=True))
        entries = sum(
            count * own.profiles * world.states * kinds * spaces_of(game)[1].size
            for count, own, kinds, game in zip(tables, found, world.kinds, roles, strict=True)
        )
        return found if work <= MAX_WORK and entries <= MAX_ENTRIES else "The tables are too large."


def _payoffs(
    tabulator: Tabulator, role: int, references: np.ndarray, values: dict[str, Any], ends: Any
) -> list[ExpectedPayoffs]:
    world = tabulator.world
    rounding = max(weight_rounding(world.program.single_precision), MIN_ROUNDING)
    rounding *= max(sum(world.sizes) / 250, 1)  # errors add up over the agents
    return [
        ExpectedPayoffs(tabulator.table(values, ends, seat), role, seat, references[seat], rounding)
        for seat in range(1 if world.pooled else world.sizes[role])
    ]


@dataclasses.dataclass(frozen=True)
class Identity:
    """What one exact round of a game shows. Games with equal digests have equal tables."""

    digest: str | None  # None if the game calls back, which a digest cannot follow
    sizes: tuple[int, ...]

    def remembered[T](self, what: Hashable, params: Params, compute: Callable[[], T]) -> T:
        """What `compute` returns, shared by all equal games. It must hold no user's function."""
        if self.digest is None:
            return compute()
        key = self.digest, what, *(np.asarray(own).tobytes() for own in params.copy().values())
        found = _REMEMBERED[key] = _REMEMBERED.pop(key) if key in _REMEMBERED else compute()
        while len(_REMEMBERED) > MAX_REMEMBERED or _remembered_size() > 2 * MAX_ENTRIES:
            _REMEMBERED.popitem(last=False)
        return found


def _remembered_size() -> int:
    return sum(getattr(leaf, "size", 0) for leaf in jax.tree.leaves([*_REMEMBERED.values()]))


def identity_of(game: Game, params: Params) -> Identity:
    """It raises `NotEnumerable` if the game draws anything continuous."""
    sizes: list[int] = []

    def one_round(trace: TraceState, gamma: Array, inputs: Any) -> Any:
        whole = game.at(Params(inputs[0]))
        sampled = steps.draw_world(trace, whole)
        sizes[:] = [steps.headcount(own.own(sampled.types)) for own in whole.role_games]
        actions = steps.act(trace, whole, rational, sampled.types, gamma)
        outcome = steps.outcome_of(trace, whole, sampled, actions)
        utilities = steps.utilities(trace, whole, sampled, outcome)
        listed = [jnp.asarray(x.values) for own in whole.role_games for x in spaces_of(own)]
        return sampled.types, actions, utilities, listed, trace.log_probability, trace.checks

    with tracing():
        trace, closed = abstract_trace(one_round, (params.copy(),), exact=True)
        if queries.has_primitive(closed.jaxpr, "callback"):
            return Identity(None, tuple(sizes))
        ends = bounds.resolve("utility_bounds", game.utility_bounds, params)
        facts = [*trace.requests], [*params], game.symmetric, [*(game.roles or ())], ends
        return Identity(f"{queries.digest(closed)} {facts}", tuple(sizes))
