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
        behind = self._behind()
        return behind.mean(0), standard_error(behind)

    def _behind(self) -> Floats:
        return np.take_along_axis(self.gains, self.mean.argmax(1)[None, :, None], 2) - self.gains

    @cached_property
    def _blur(self) -> Floats:
        """The rounding error of a shortfall."""
        return self.rounding + np.take_along_axis(self.rounding, self.mean.argmax(1)[:, None], 1)

    @cached_property
    def plain_shortfall(self) -> Floats:
        """The least in any replicate, less the errors that are usual in the row.

        A rare, ruinous loss makes an action's own error as large as its shortfall. That is no tie.
        """
        usual = np.quantile(self.shortfalls[1], 0.25, axis=1, keepdims=True, method="lower")
        return self._behind().min(0) - SURE * usual - self._blur

    def sure_shortfall(self, errors: float = SURE) -> Floats:
        """How far each action is surely behind the best, allowing so many standard errors."""
        behind, error = self.shortfalls
        return np.maximum(behind - errors * error - self._blur, self.plain_shortfall)

    @cached_property
    def tied(self) -> np.ndarray:
        return self.sure_shortfall() <= 0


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

    def best_response_to(self, policy: Policy) -> Policy:
        """To the utilities against `policy`, including those of matching or undercutting it."""

    def logit_equilibrium(self, solve: Callable[..., Policy], gamma: float) -> Policy:
        """Of the agent that `solve` belongs to. Its `scale_at(params)` gives the agent's scale."""

    def kept(self, key: Hashable, compute: Callable[[], T]) -> T:
        """What `compute` returns, found once for all levels."""

    def interpolated(self, key: Hashable, compute: Callable[[float], Worth], gamma: float) -> Worth:
        """`compute(gamma)`, to within its own error, from its values at a few other levels."""
