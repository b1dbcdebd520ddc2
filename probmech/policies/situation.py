"""A game at one setting of the parameters: who is alike in it, and how utilities are found."""

import dataclasses
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from probmech.engine.tracing.handler import as_arrays
from probmech.engine.tracing.program import Cache
from probmech.game.game import Game, rational
from probmech.game.keywords import Params, changed, keywords
from probmech.game.policy_table import spaces_of
from probmech.game.reasoning import Transform
from probmech.game.spaces import Finite
from probmech.play import steps, symmetry
from probmech.play.action_table import choice_table
from probmech.play.conditioning import count_agents
from probmech.play.constraint_filter import reads_index
from probmech.policies.exact_utilities import ExactUtilities, Identity, Tabulation, identity_of
from probmech.protocol import Floats, ModelError, NotEnumerable
from probmech.tables.payoffs import ExpectedPayoffs

STRENGTH = "transform_strength"  # the parameter through which a transform gets its second argument
ACTUAL = "actual__{}"  # the parameter through which a strategy gets the true value of another
MAX_BELIEFS = 4  # whose tables are kept


class SeatsDiffer(Exception):
    """Agents who were taken to be alike are not, under some belief. Start again without merging."""


class Beliefs:
    """The game as an agent sees it, with other parameters or a transformed utility.

    Desired play stays what it really is. `pinned` names the misjudged parameters that a strategy
    may read; exact tables need none, as they hold the strategy as probabilities.
    """

    def __init__(
        self,
        situation: Situation,
        params: Mapping[str, ArrayLike] | None,
        transform: Transform | None,
        strength: ArrayLike,
    ) -> None:
        self.game, self.cache, self.transform = situation.game, situation.cache, transform
        self.params = changed(situation.params, params) if params else situation.params
        self.is_true, self.has_other_params = not params and transform is None, bool(params)
        self.plain = self if transform is None else Beliefs(situation, params, None, 0.0)
        self.pinned: tuple[str, ...] = ()
        if params and not situation.exact:
            asked = {name for own in situation.roles for name in keywords(own.strategy)}
            self.pinned = tuple(sorted(params.keys() if "game" in asked else asked & params.keys()))
        if self.pinned:
            actual = {ACTUAL.format(name): situation.params.copy()[name] for name in self.pinned}
            self.params = Params(self.params.copy() | actual)
            self.game = _with_actual_strategies(self.game, self.pinned)
        if transform is not None:
            self.params = Params(self.params.copy() | {STRENGTH: np.asarray(strength, float)})
            felt = partial(_felt_utility, self.game.utility, transform)
            self.game = dataclasses.replace(self.game, utility=felt, params=self.params)
            self.cache = self.cache.get(("transform", transform), (), Cache)
        self.key = transform, *(np.asarray(own).tobytes() for own in self.params.copy().values())


def _with_actual_strategies(game: Game, names: tuple[str, ...]) -> Game:
    if not game.roles:
        return game.with_strategy(partial(_actual_strategy, game, names))
    roles = {
        name: dataclasses.replace(
            role, strategy=partial(_actual_strategy, game.of_role(name), names)
        )
        for name, role in game.roles.items()
    }
    return dataclasses.replace(game, roles=roles)


def _actual_strategy(
    declared: Game, names: tuple[str, ...], own_type: Any, *, game: Game, index: Any
) -> Any:
    believed = game.params.copy()
    actual = believed | {name: believed[ACTUAL.format(name)] for name in names}
    return declared.at(Params(actual)).call(declared.strategy, own_type, index=index)


def _felt_utility(
    utility: Any,
    transform: Transform,
    types: Any,
    outcome: Any,
    *,
    game: Game,
    transform_strength: Array,
) -> Any:
    values = as_arrays(game.call(utility, types, outcome), "utility")
    return jax.tree.map(lambda value: transform(value * 1.0, transform_strength), values)


class Situation:
    """Lists have an entry for each role. Members of one *class* face the same utilities, and have
    the same desired strategy, so they share a policy. Unless `merged`, each is a class of her own.
    """

    def __init__(self, game: Game, params: Params, cache: Cache, merged: bool = True) -> None:
        self.game = dataclasses.replace(game.of_role(None), params=params)
        self.params, self.cache, self.merged = self.game.params, cache, merged
        self.roles = self.game.role_games
        self.settled = steps.settled(self.game, self.params).role_games
        self.is_finite = [
            all(isinstance(space, Finite) for space in spaces_of(own)) for own in self.roles
        ]
        self._believed: dict[Any, ExactUtilities] = {}

    def cache_of(self, role: int) -> Cache:
        return self.cache.get(("role", role), (), Cache)

    @cached_property
    def _identity(self) -> Identity | None:
        """None unless the game may have tables of payoffs."""

        def find() -> Identity | None:
            try:
                return identity_of(self.game, self.params)
            except NotEnumerable:
                return None

        if not all(self.is_finite) or self.game.utility is None:
            return None
        steps.require_utility(self.game)
        return self.cache.get("identity", self.params.copy(), find)

    def _remembered(self, what: str, compute: Callable[[], Any]) -> Any:
        if self._identity is None:
            return compute()
        return self._identity.remembered((what, self.merged), self.params, compute)

    @cached_property
    def sizes(self) -> list[int]:
        if self.game.roles:
            return [role.n for role in self.game.roles.values()]
        if self._identity:
            return [*self._identity.sizes]
        return [self.cache.get("agents", (), lambda: count_agents(self.game))]

    def tells_apart(self, role: int, rule: Callable[..., Any]) -> bool:
        """Whether the action that `rule(type)` gives may depend on the member's index."""
        find = partial(reads_index, self.roles[role], rule)
        return self.sizes[role] > 1 and self.cache_of(role).get(("reads index", rule), (), find)

    @cached_property
    def _strategies_differ(self) -> list[bool]:
        return [self.tells_apart(role, own.strategy) for role, own in enumerate(self.roles)]

    def table_of(self, role: int, agent: Callable[..., Any], seats: list[int]) -> Floats:
        """P(action | type) over (seat, type, action), where both are finite."""
        table = choice_table(self.roles[role], agent, self.cache_of(role))
        return np.array([table.at(0.0, {}, self.params, seat) for seat in seats])

    @cached_property
    def desired(self) -> list[Floats | None]:
        """As `table_of`, for every seat."""

        def find(role: int) -> Floats:
            seats = range(self.sizes[role] if self._strategies_differ[role] else 1)
            found = self.table_of(role, rational, [*seats])
            return np.broadcast_to(found, (self.sizes[role], *found.shape[1:]))

        return self._remembered(
            "desired",
            lambda: [find(role) if finite else None for role, finite in enumerate(self.is_finite)],
        )

    def _interchangeable(self, params: Params) -> bool:
        if max(self.sizes) == 1 or self.game.utility is None:
            return True
        finding = symmetry.examine(self.game, params, self.cache)
        if self.game.symmetric:
            finding.require()
        return self.game.symmetric or finding.confirmed

    @cached_property
    def classes(self) -> list[np.ndarray]:
        """For each role, the class of each seat. They are numbered in order of appearance."""
        if self.exact:
            return [*self.exact.classes]
        alike = self.merged and self._interchangeable(self.params)
        return [
            np.zeros(size, int) if alike and not differ else np.arange(size)
            for size, differ in zip(self.sizes, self._strategies_differ, strict=True)
        ]

    @property
    def is_merged(self) -> bool:
        return any(each.max() + 1 < len(each) for each in self.classes)

    @cached_property
    def exact(self) -> ExactUtilities | None:
        def find() -> ExactUtilities | None:
            by_strategy = [
                _equal_rows(table) if self.merged else np.arange(len(table))
                for table in self.desired
                if table is not None
            ]
            try:
                payoffs = self._payoffs(Beliefs(self, None, None, 0.0), by_strategy)
            except NotEnumerable:
                return None
            utilities = ExactUtilities(payoffs, by_strategy)
            return utilities.with_classes(utilities.finer_classes())

        return self._remembered("utilities", find) if self._identity else None

    def _payoffs(self, beliefs: Beliefs, classes: list[np.ndarray]) -> list[list[ExpectedPayoffs]]:
        def may_pool() -> bool:
            if any(each.any() for each in classes):
                return False
            # Filling a pooled table checks a declared symmetry.
            return self.game.symmetric or self._interchangeable(self._untransformed(beliefs))

        tabulation = Tabulation(beliefs.game, self.sizes, beliefs.cache, may_pool)
        references = [table.argmax(2) for table in self.desired if table is not None]
        return tabulation.payoffs(beliefs.params, references, bounded=beliefs.transform is None)

    def _untransformed(self, beliefs: Beliefs) -> Params:
        return Params({name: beliefs.params.copy()[name] for name in self.params})

    def exact_under(self, beliefs: Beliefs) -> ExactUtilities:
        """For a game whose true utilities are exact."""
        assert self.exact
        if beliefs.is_true:
            return self.exact
        if beliefs.key not in self._believed:
            try:
                found = ExactUtilities(self._payoffs(beliefs, self.classes), self.classes)
            except NotEnumerable as reason:
                raise ModelError(
                    f"The game's utilities are exact, but not those that the agent believes in. "
                    f"{reason}"
                ) from None
            if not all(map(np.array_equal, found.finer_classes(), self.classes, strict=False)):
                raise SeatsDiffer
            if len(self._believed) >= MAX_BELIEFS:
                self._believed.popitem()
            self._believed[beliefs.key] = found
        return self._believed[beliefs.key]

    def require_alike_under(self, beliefs: Beliefs) -> None:
        """For a game whose utilities are estimated."""
        params = self._untransformed(beliefs)
        misjudged = any(
            map(np.any, map(np.not_equal, params.values(), self.params.values(), strict=False))
        )
        if misjudged and self.is_merged and not self._interchangeable(params):
            raise SeatsDiffer


def _equal_rows(tables: Floats) -> np.ndarray:
    if tables.strides[0] == 0:  # one table, broadcast
        return np.zeros(len(tables), int)
    numbers: dict[bytes, int] = {}
    return np.array([numbers.setdefault(table.tobytes(), len(numbers)) for table in tables])
