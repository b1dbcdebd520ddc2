"""The one summand of an incentive margin, and which types and deviations it lists."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from probmech.game.game import Game, rational
from probmech.game.keywords import Params
from probmech.game.spaces import Finite, Interval, Space
from probmech.margins.search.moves import few_members
from probmech.play import steps
from probmech.play.action_table import choice_table
from probmech.play.constraint_filter import strategy_samples
from probmech.play.deviation_utility import Gains
from probmech.policies.solve import Policies
from probmech.protocol import Floats, Mask, ModelError, NotEnumerable
from probmech.tables.gains import Contrast

MAX_LISTED_PAIRS = 2**17  # of a type and a deviation; more are searched
FEW_MEMBERS = 32  # of each space, that are then listed for the questions that do not search


@dataclass(frozen=True, eq=False, kw_only=True)
class Incentives(Gains):
    count: int  # the members of the focal agents' role
    by_symmetry: bool  # whether the one focal agent stands for them all

    objective = level = None

    def open_spaces(self, params: Params) -> dict[str, Space]:
        """The spaces of "types" and of "actions", where all their members are to be checked."""
        game = steps.settled(self.game, params)
        found = {"types": game.types} if self.conditioning and self.types is None else {}
        return found | ({} if self.rules or self.actions is not None else {"actions": game.actions})

    @property
    def pairs(self) -> int:
        """How many there would be, with every member of the open spaces listed."""
        listed = (len(own) for own in (self.types, self.actions, self.rules) if own is not None)
        spaces = self.open_spaces(self.game.params).values()
        return math.prod(listed) * math.prod(space.size for space in spaces)

    @property
    def is_continuous(self) -> bool:
        return any(isinstance(own, Interval) for own in self.open_spaces(self.game.params).values())

    def _listed(self, params: Params) -> Incentives:
        if self.pairs <= MAX_LISTED_PAIRS:
            return self
        spaces = self.open_spaces(params).items()
        return replace(self, **{name: few_members(own, FEW_MEMBERS) for name, own in spaces})  # type: ignore[arg-type]

    def inputs(self, params: Params, exact: bool) -> dict[str, Any]:
        return Gains.inputs(self._listed(params), params, exact)

    def shape(self) -> tuple[int, int, int]:
        """The numbers of focal agents, types and deviations that are listed."""
        part = self._listed(self.game.params)
        sizes = {name: space.size for name, space in part.open_spaces(self.game.params).items()}
        types = sizes.get("types") or (1 if part.types is None else len(part.types))
        return len(self.focal), types, sizes.get("actions") or len(self.rules or part.actions)  # type: ignore[arg-type]

    def policies(self, params: Params, number: int) -> Policies:
        return Policies(self.game, self.agent, params, self.cache, number)

    def contrasts(self, inputs: Any, seat: int, offset: float) -> list[Contrast]:
        params = Params(inputs["params"])
        game: Any = self.game

        def policy(agent: Callable[..., Any]) -> Floats:
            return choice_table(game, agent, self.cache).at(0.0, {}, params, seat)

        desired = policy(rational)
        if self.rules:
            deviations = [policy(self._as_agent(label)) for label in self.rules]
        else:
            deviations = list(np.eye(game.actions.size)[game.actions.positions(inputs["actions"])])
        types = game.types.positions(inputs["types"]) if self.conditioning else [None]
        differences = [desired - deviation for deviation in deviations]
        return [Contrast(own, own_type, offset) for own_type in types for own in differences]

    @property
    def is_mixed(self) -> bool:
        """Whether the desired strategy samples."""
        return self.cache.get("is mixed", (), lambda: strategy_samples(self.game))

    def repeats_by_probability(self, inputs: Any) -> Mask:
        """Over (agent, type, deviation), whether the deviation plays just as the strategy does."""
        try:
            if not all(isinstance(own, Finite) for own in (self.game.types, self.game.actions)):
                raise NotEnumerable("The types or the actions are not finite.")
            each = [self.contrasts(inputs, seat, 0.0) for seat in self.focal]
        except NotEnumerable as reason:
            raise ModelError(
                "With a negative epsilon, it must be known where the desired strategy is sure of "
                f"its action. This one samples, and cannot be tabulated. {reason} Use epsilon >= 0."
            ) from None
        rows = [
            [
                own.coefficients if own.own_type is None else own.coefficients[own.own_type]
                for own in seat
            ]
            for seat in each
        ]
        return np.array([[abs(row).max() <= 1e-12 for row in seat] for seat in rows]).reshape(
            self.shape()
        )

    def _as_agent(self, label: str) -> Callable[..., Any]:
        def agent(own_type: Any, gamma: Any, *, game: Game, index: Any) -> Any:
            return game.call((self.rules or {})[label], own_type, index=index)

        return self.cache.get(("deviation", label), (), lambda: agent)
