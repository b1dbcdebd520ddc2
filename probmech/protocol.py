"""What a solver needs of a margin. Nothing here knows of NumPyro, games or agents."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, Self, runtime_checkable

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]


class ModelError(ValueError):
    """A mistake in a declaration. The message names the cause and the cure.

    Examples
    --------
    >>> import probmech as pb
    >>> pb.Finite([])
    Traceback (most recent call last):
    probmech.protocol.ModelError: Finite needs at least one value...
    """


class NotEnumerable(ModelError):
    """The model is continuous or too large, so it can only be sampled."""


@dataclass(frozen=True)
class Constraints:
    """The K inequalities E[Q] >= 0 of a margin. Epsilon and thresholds are already inside Q."""

    labels: tuple[str, ...]
    low: Floats  # (K,) bounds on a weighted draw, weight * Q
    high: Floats
    # Parts of the labels, each of length K: "agent", "type" and "deviation" for incentives.
    parts: Mapping[str, tuple[str, ...]] = field(default_factory=dict)


class Batch(NamedTuple):
    """A request for `size` fresh draws at one level.

    They come in independent blocks of `block` draws, which divides `size`. Inside a block the
    draws are spread evenly, so they depend on each other, but each has the right distribution.
    """

    level: float
    size: int
    block: int = 1


class Sums(NamedTuple):
    """Statistics of weighted draws, each of shape (batches, K).

    A weight in [0, 1] conditions a draw on an agent's type. Solvers test the sign of `total`;
    users are shown `total / weight`.
    """

    total: Floats  # sum of weight * Q
    squares: Floats  # sum over blocks of (the block's sum of weight * Q) ** 2
    weight: Floats  # sum of the weights
    fourths: Floats  # as `squares`, to the fourth power, or any larger number


class Draws(NamedTuple):
    """Independent draws, one a row, each of shape (rows, K)."""

    value: Floats  # Q, not multiplied by its weight
    weight: Floats


class Sampler(Protocol):
    """A seeded stream of draws. Every call returns fresh ones, checked against the bounds."""

    @property
    def blocks(self) -> tuple[int, ...]:
        """The block sizes on offer, ascending from 1."""

    @property
    def at_once(self) -> int:
        """How many draws, each at its own level, cost no more than one does."""

    def sums(self, batches: Sequence[Batch], wanted: Mask | None = None) -> Sums:
        """Sum each batch in constant memory. Constraints that are not `wanted` come back as 0."""

    def draws(self, levels: Floats) -> Draws:
        """Take one draw at each of `levels`."""


class Expectation(Protocol):
    """Exact means for several settings of the parameters at once."""

    @property
    def batch(self) -> int:
        """How many levels cost no more to ask for than one does."""

    def means(self, settings: NDArray[np.intp], levels: Floats) -> tuple[Floats, Floats]:
        """E[Q] and its rounding error, each (S, L, K), for S settings and `levels` (S, L).

        A mean within its error of 0 is 0. It is +inf where a setting lacks that constraint.
        """


@runtime_checkable
class Margin(Protocol):
    """A bounded sampler of one or more labelled constraints. It can be pickled.

    Examples
    --------
    >>> import probmech as pb
    >>> def safe_level(margin: pb.Margin) -> float:
    ...     return pb.robustness(margin).lower.item()
    >>> isinstance(pb.model_margin(lambda gamma: 0.5 - gamma, bounds=(-1, 1)), pb.Margin)
    True
    """

    @property
    def constraints(self) -> Constraints: ...

    @property
    def params(self) -> Mapping[str, Any]:
        """The current value of each parameter."""

    @property
    def notes(self) -> tuple[str, ...]:
        """Sentences for the summary, on what the answer is about and what it assumes."""

    @property
    def small(self) -> bool:
        """Whether enumeration is possible and quick."""

    def with_params(self, **params: Any) -> Self:
        """The same margin at other parameter values, sharing its compilation."""

    def sampler(self, seed: np.random.SeedSequence) -> Sampler: ...

    def expectation(self, settings: Sequence[Mapping[str, Any]] | None = None) -> Expectation:
        """Enumerate the model, or raise `NotEnumerable` at once.

        By default there is one setting, the margin's own, and K is that of `constraints`.
        Each of `settings` overrides parameters; the constraints are then unlabelled.
        """

    def fingerprint(self) -> str:
        """A digest that changes when the model or its parameters do, in any process."""


class Attack(NamedTuple):
    """What faulty agents do against one constraint, in the situations where it matters most."""

    sentence: str
    world: tuple[str, ...]
    honest: tuple[str, ...]  # what the honest others do
    play: tuple[str, ...]  # what the faulty do
    probability: Floats
    value: Floats  # the constraint's value that results


@runtime_checkable
class Guided(Protocol):
    """What a margin may add to `Margin`, to spare a solver work or assumptions."""

    @property
    def monotone(self) -> bool:
        """Whether it is certain that no mean rises with the level."""

    def trial_draws(self) -> int:
        """If enumeration is slow, how many draws take a small share of its time; else 0."""

    def attack(self, constraint: int, level: float) -> Attack | None:
        """What the faulty agents do, if the agents are worst-case ones."""


@runtime_checkable
class Refinable(Margin, Protocol):
    """A margin whose constraints may be too many to list, or whose agents may act on estimates."""

    @property
    def searches(self) -> bool:
        """Whether `constraints` lists only some, so that the worst must be searched for."""

    @property
    def estimated(self) -> bool:
        """Whether its agents' policies rest on grids or samples."""

    def for_question(self, seed: int) -> Self:
        """A copy whose policies follow `seed`, and whose notes owe nothing to other questions."""

    def levels(self, grid: Floats) -> Floats:
        """`grid`, with more levels wherever behaviour changes fast."""

    def searched(self, levels: Floats, width: float, seed: np.random.SeedSequence) -> Self:
        """The margin of the constraints that fail first along `levels`, or come nearest to it."""

    def overlooked(self, level: float, width: float, seed: np.random.SeedSequence) -> float:
        """How much lower a mean a second search finds than those that the first one listed."""

    def refined(self) -> Self | None:
        """The margin with finer policies, unless they are exact or that would take too long."""

    def rivals(self) -> Sequence[Self]:
        """The margin with coarser policies, each from a fresh sample. None if they are exact."""

    def hesitant(self) -> Self:
        """The margin with policies from the same samples, which need twice the lead to switch."""

    def doubt(self, level: float, lasting: bool = False) -> str:
        """Why the policies at a level may be far from the true ones, or "".

        A `lasting` doubt is one that finer policies would leave.
        """
