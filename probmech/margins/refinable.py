"""The policies of a declared margin, and the coarser and finer ones that measure their error."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np

from probmech.engine.tracing.program import Tables
from probmech.game.keywords import Params
from probmech.margins.base import BaseMargin
from probmech.margins.behaviour_levels import Behaviour, with_more_levels
from probmech.margins.parts import Part, Played
from probmech.margins.vetting import Vetted
from probmech.policies.solve import Policies
from probmech.protocol import Floats

RIVALS = 3


class RefinableMargin(BaseMargin):
    """Implements `protocol.Refinable`, for a margin that has nothing to search."""

    parts: tuple[Part, ...]
    searches = False
    search_draws = 0
    vetted: Vetted
    _seed = 0

    def params_of_part(self, params: Params, number: int) -> Params:
        return params

    def _policies_at(self, params: Params) -> list[Policies | None]:
        if not self.vetted.has_policies:
            return [None] * len(self.parts)
        each = (
            part.policies(self.params_of_part(params, n), n) for n, part in enumerate(self.parts)
        )
        return [own and own.with_seed(self._seed) for own in each]

    @cached_property
    def policies(self) -> Sequence[Policies | None]:
        """For each part."""
        return self._policies_at(self.params)

    def tables(self, level: float) -> Tables:
        each = (self._tables_of(own, level) for own in self.policies if own)
        return {slot: table for tables in each for slot, table in tables.items()}

    def _tables_of(self, policies: Policies, level: float) -> Tables:
        """Refused if a variable that they rest on has changed. Each level is checked once."""
        if level in self._checked_levels:
            return policies.tables(level)
        with self.vetted.unchanged():
            tables = policies.tables(level)
        self._checked_levels.add(level)
        return tables

    @cached_property
    def _checked_levels(self) -> set[float]:
        return set()

    def _twin(self, **changes: Any) -> Self:
        """A copy that, unlike `copy.copy`, keeps what has been worked out."""
        other = object.__new__(type(self))
        vars(other).update(vars(self), **changes)
        return other

    def with_policies(self, policies: Sequence[Policies | None]) -> Self:
        return self._twin(policies=policies, _is_asked=True)

    @cached_property
    def _is_asked(self) -> bool:
        """Whether this copy belongs to one question. As a cached property, no plain copy has it."""
        return False

    def for_question(self, seed: int) -> Self:
        if self._is_asked:  # by a question that builds on another
            return self
        other = self._twin(_seed=seed, _checked_levels=set())
        return other.with_policies(other._policies_at(self.params))

    @property
    def estimated(self) -> bool:
        return any(own.estimated for own in self.policies if own)

    def refined(self) -> Self | None:
        if not any(own.can_be_refined for own in self.policies if own):
            return None
        return self.with_policies(
            [own and own.moved(int(own.can_be_refined)) for own in self.policies]
        )

    def rivals(self) -> list[Self]:
        return [
            self.with_policies([own and own.moved(-1, sample) for own in self.policies])
            for sample in range(1, 1 + RIVALS if self.estimated else 1)
        ]

    def hesitant(self) -> Self:
        return self.with_policies([own and own.hesitant() for own in self.policies])

    def doubt(self, level: float, lasting: bool = False) -> str:
        return next(filter(None, (own.doubt(level, lasting) for own in self.policies if own)), "")

    def levels(self, grid: Floats) -> Floats:
        found = grid
        for number, (part, policies) in enumerate(zip(self.parts, self.policies, strict=True)):
            if isinstance(part, Played) and part.level is None:
                params, tables = (
                    self.params_of_part(self.params, number),
                    _unchecked_tables(policies),
                )
                roles = [Behaviour(part, game, params, tables) for game in part.game.role_games]
                found = np.union1d(found, with_more_levels(grid, roles))
        return found

    def searched(self, levels: Floats, width: float, seed: np.random.SeedSequence) -> Self:
        return self

    def overlooked(self, level: float, width: float, seed: np.random.SeedSequence) -> float:
        return 0.0


def _unchecked_tables(policies: Policies | None) -> Any:
    return policies.tables if policies else lambda level: {}
