"""What the catalogue's strategic agents reason with. Nothing here knows of grids or samples."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol, Self, TypeVar

import numpy as np
from jax import Array
from jax.typing import ArrayLike

from probmech.game.keywords import Params
from probmech.protocol import Floats

T = TypeVar("T")
Transform = Callable[[Array, Array], Array]
SURE = 5  # standard errors; a smaller lead is a tie


class ByRole[T](tuple):
    """One policy, or one table of utilities, for each role. Mix them as you would numbers."""

    __array_ufunc__ = None  # so that a NumPy number multiplies the whole, not each entry

    def __add__(self, other: ByRole[T]) -> ByRole[T]:  # type: ignore[override]
        return ByRole(ours + theirs for ours, theirs in zip(self, other, strict=True))

    def __radd__(self, zero: int) -> ByRole[T]:  # with which `sum` starts
        return self

    def __rmul__(self, factor: float) -> ByRole[T]:  # type: ignore[override]
        return ByRole(float(factor) * own for own in self)


@dataclass(frozen=True, eq=False)
class Utilities:
    """What each action is worth to one role, beyond the desired action. A row is a class and type.

    An estimate comes as independent replicates, whose spread is its error. An exact table has one.
    """

    gains: Floats  # (replicate, row, action)
    rounding: Floats  # (row, action)
    base: Floats  # (row, 1), the utility that the gains are measured from

    def __add__(self, other: Self) -> Utilities:
        return Utilities(
            self.gains + other.gains, self.rounding + other.rounding, self.base + other.base
        )

    def __rmul__(self, factor: float) -> Utilities:
        return Utilities(factor * self.gains, abs(factor) * self.rounding, factor * self.base)

    @cached_property
    def mean(self) -> Floats:
        return self.gains.mean(0)

    @cached_property
    def shortfalls(self) -> tuple[Floats, Floats]:
        """How far each action is behind the best in its row, and the standard error of that."""
        best = self.mean.argmax(1)[None, :, None]
        behind = np.take_along_axis(self.gains, best, 2) - self.gains
        return behind.mean(0), standard_error(behind)

    @cached_property
    def tolerance(self) -> Floats:
        """The shortfall up to which an action ties with the best."""
        of_best = np.take_along_axis(self.rounding, self.mean.argmax(1)[:, None], 1)
        return SURE * self.shortfalls[1] + self.rounding + of_best

    @cached_property
    def tied(self) -> np.ndarray:
        return self.shortfalls[0] <= self.tolerance


def standard_error(replicates: Floats) -> Floats:
    """Of the mean over the first axis."""
    if len(replicates) == 1:
        return np.zeros(replicates.shape[1:])
    return replicates.std(0, ddof=1) / np.sqrt(len(replicates))


Policy = ByRole[Any]
Worth = ByRole[Utilities]


class Reasoner(Protocol):
    """A game at one setting of the parameters. One reasoner serves every level of a solve."""

    @property
    def params(self) -> Params: ...

    @property
    def desired(self) -> Policy: ...

    @property
    def uniform(self) -> Policy: ...

    def following(self, rule: Callable[..., Any]) -> Policy:
        """The policy of those who take the action `rule(type)`."""

    def utilities(
        self,
        policy: Policy,
        *,
        params: Mapping[str, ArrayLike] | None = None,
        transform: Transform | None = None,
        strength: ArrayLike = 0.0,
    ) -> Worth:
        """As `View.expected_utility`."""

    def logit(self, utilities: Worth, temperature: float) -> Policy:
        """Odds, or a density, of exp(utility / temperature)."""

    def best_response(self, utilities: Worth) -> Policy:
        """The desired action where it is among the best; elsewhere an even choice of those."""

    def logit_equilibrium(self, solve: Callable[..., Policy], gamma: float) -> Policy:
        """Of the agent that `solve` belongs to. Its `scale_at(params)` gives the agent's scale."""

    def kept(self, key: Hashable, compute: Callable[[], T]) -> T:
        """What `compute` returns, found once for all levels."""

    def interpolated(self, key: Hashable, compute: Callable[[float], Worth], gamma: float) -> Worth:
        """`compute(gamma)`, to within its own error, from its values at a few other levels."""
