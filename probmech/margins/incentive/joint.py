"""The incentive margins of several roles, as one."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from probmech.engine.execution.sampler import child
from probmech.engine.tracing.program import Program
from probmech.margins.base import BaseMargin
from probmech.margins.fingerprint import fingerprint
from probmech.play.steps import OneAgent
from probmech.protocol import (
    Attack,
    Batch,
    Constraints,
    Draws,
    Expectation,
    Floats,
    Mask,
    Sampler,
    Sums,
)

if TYPE_CHECKING:
    from probmech.margins.incentive.margin import IncentiveMargin


class JointMargin(BaseMargin):
    """The constraints of each member in turn. Each draws on noise of its own."""

    def __init__(self, members: Sequence[IncentiveMargin]) -> None:
        self.members, self.params = tuple(members), members[0].params

    def with_params(self, **changes: Any) -> Self:
        return type(self)([member.with_params(**changes) for member in self.members])

    def with_epsilon(self, epsilon: float) -> Self:
        """The same margin at another tolerance, sharing its compilation."""
        return type(self)([member.with_epsilon(epsilon) for member in self.members])

    @property
    def epsilon(self) -> float:
        return self.members[0].epsilon

    @cached_property
    def constraints(self) -> Constraints:
        each = [member.constraints for member in self.members]
        return Constraints(
            labels=sum((own.labels for own in each), ()),
            low=np.concatenate([own.low for own in each]),
            high=np.concatenate([own.high for own in each]),
            parts={name: sum((own.parts[name] for own in each), ()) for name in each[0].parts},
        )

    @property
    def notes(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(note for member in self.members for note in member.notes))

    @property
    def small(self) -> bool:
        return all(member.small for member in self.members)

    @property
    def agents(self) -> list[OneAgent]:
        return self.members[0].agents

    @property
    def concave(self) -> bool:
        return self.members[0].concave

    @property
    def monotone(self) -> bool:
        return self.members[0].monotone

    @property
    def can_be_sampled(self) -> bool:
        return all(member.can_be_sampled for member in self.members)

    def programs(self) -> list[Program]:
        return [program for member in self.members for program in member.programs()]

    # The members' agents are the same, and so are their policies.

    @property
    def searches(self) -> bool:
        return any(member.searches for member in self.members)

    @property
    def search_draws(self) -> int:
        return sum(member.search_draws for member in self.members)

    @property
    def estimated(self) -> bool:
        return self.members[0].estimated

    def _like(self, first: IncentiveMargin) -> Self:
        return type(self)([member.with_policies(first.policies) for member in self.members])

    def for_question(self, seed: int) -> Self:
        return self._like(self.members[0].for_question(seed))

    def refined(self) -> Self | None:
        finer = self.members[0].refined()
        return None if finer is None else self._like(finer)

    def rivals(self) -> list[Self]:
        return [*map(self._like, self.members[0].rivals())]

    def hesitant(self) -> Self:
        return self._like(self.members[0].hesitant())

    def doubt(self, level: float, lasting: bool = False) -> str:
        return self.members[0].doubt(level, lasting)

    def levels(self, grid: Floats) -> Floats:
        return self.members[0].levels(grid)

    def with_search(self, effort: float) -> Self:
        return type(self)([member.with_search(effort) for member in self.members])

    def searched(self, levels: Floats, width: float, seed: np.random.SeedSequence) -> Self:
        each = enumerate(self.members)
        return type(self)([own.searched(levels, width, child(seed, n)) for n, own in each])

    def overlooked(self, level: float, width: float, seed: np.random.SeedSequence) -> float:
        return max(
            own.overlooked(level, width, child(seed, n)) for n, own in enumerate(self.members)
        )

    def tangent(self, level: float) -> Self:
        return type(self)([member.tangent(level) for member in self.members])

    def trial_draws(self) -> int:
        draws = max(member.trial_draws() for member in self.members)
        return draws if self.can_be_sampled else 0

    def attack(self, constraint: int, level: float) -> Attack | None:
        for member in self.members:
            if constraint < len(member.constraints.labels):
                break
            constraint -= len(member.constraints.labels)
        return member.attack(constraint, level)

    def _settings(self) -> dict[str, str]:
        return self.members[0]._settings()

    def fingerprint(self) -> str:
        return fingerprint([member.fingerprint() for member in self.members])

    def sampler(self, seed: np.random.SeedSequence) -> Sampler:
        drawn = [member for member in self.members if member.constraints.labels] or self.members
        samplers = [member.sampler(child(seed, number)) for number, member in enumerate(drawn)]
        return _JointSampler(samplers, [len(member.constraints.labels) for member in drawn])

    def expectation(self, settings: Sequence[Mapping[str, Any]] | None = None) -> Expectation:
        return _JointExpectation([member.expectation(settings) for member in self.members])


class _JointSampler:
    def __init__(self, samplers: Sequence[Sampler], counts: Sequence[int]) -> None:
        self._samplers, self._ends = samplers, np.cumsum(counts)
        self.blocks = min((sampler.blocks for sampler in samplers), key=len)
        self.at_once = min(sampler.at_once for sampler in samplers)

    def sums(self, batches: Sequence[Batch], wanted: Mask | None = None) -> Sums:
        wanted = np.ones(self._ends[-1], bool) if wanted is None else wanted
        found = [
            np.array(sampler.sums(batches, own))
            if own.any()
            else np.zeros((len(Sums._fields), len(batches), len(own)))
            for sampler, own in zip(self._samplers, np.split(wanted, self._ends[:-1]), strict=True)
        ]
        return Sums(*np.concatenate(found, -1))

    def draws(self, levels: Floats) -> Draws:
        return Draws(*np.concatenate([sampler.draws(levels) for sampler in self._samplers], -1))


class _JointExpectation:
    def __init__(self, members: Sequence[Expectation]) -> None:
        self._members, self.batch = members, min(member.batch for member in members)

    def means(self, settings: np.ndarray, levels: Floats) -> tuple[Floats, Floats]:
        mean, error = np.concatenate([own.means(settings, levels) for own in self._members], -1)
        return mean, error
