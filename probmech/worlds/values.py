"""Independent private values."""

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax.typing import ArrayLike

from probmech.core.validation import count
from probmech.game.spaces import Finite, Interval, Space
from probmech.protocol import Floats, ModelError


class PrivateValues:
    """A world of `n` agents, whose values are independent draws from one distribution.

    Parameters
    ----------
    n
        The number of agents.
    values
        An `Interval` or a `Finite`, on which values are uniform, or a NumPyro distribution with
        bounded support. The default is uniform on [0, 1].
    grid
        How many values of a continuous distribution an incentive margin checks. By default 21, or
        the grid of the `Interval`.

    Examples
    --------
    >>> import numpyro.distributions as dist, probmech as pb
    >>> pb.worlds.PrivateValues(3, dist.Beta(2, 2), grid=5).types
    Interval(0.0, 1.0, grid=5)
    """

    def __init__(
        self, n: int, values: Space | dist.Distribution | None = None, *, grid: int | None = None
    ) -> None:
        self.n = count("n", n)
        self.params: dict[str, np.ndarray] = {}
        self.distribution = values if isinstance(values, dist.Distribution) else None
        self.types = _space(Interval(0.0, 1.0) if values is None else values)
        if grid is not None:
            if not isinstance(self.types, Interval):
                raise ModelError("grid= is for continuous values. Finite ones are all checked.")
            self.types = Interval(self.types.low, self.types.high, grid)

    def __repr__(self) -> str:
        name = "uniform" if self.distribution is None else type(self.distribution).__name__
        return f"PrivateValues({self.n}, {name} on {self.types!r})"

    def __call__(self) -> jax.Array:
        distribution = self.types.uniform() if self.distribution is None else self.distribution
        with numpyro.plate("agents", self.n):
            return numpyro.sample("value", distribution)

    def cdf(self, value: ArrayLike) -> Floats:
        """The distribution function of one continuous value, in float64 on the host."""
        if self.distribution is None:
            low, high = self.types.values[[0, -1]]
            return np.asarray((value - low) / (high - low))
        try:
            with jax.enable_x64(True):
                return np.asarray(self.distribution.cdf(np.asarray(value, float)))
        except NotImplementedError:
            raise ModelError(
                f"NumPyro has no cdf for {self!r}, so the equilibrium bid cannot be computed. "
                "Pass the desired bid as strategy=."
            ) from None


def _space(values: Space | dist.Distribution) -> Space:
    if isinstance(values, Interval) and (callable(values.low) or callable(values.high)):
        raise ModelError("PrivateValues needs an Interval whose ends are numbers.")
    if isinstance(values, Finite | Interval):
        return values
    if not isinstance(values, dist.Distribution) or values.shape():
        raise ModelError(
            "values must be a pb.Interval, a pb.Finite or the NumPyro distribution of one number, "
            f"got {values!r}."
        )
    ends = [getattr(values.support, end, np.inf) for end in ("lower_bound", "upper_bound")]
    if not np.isfinite(ends).all():
        raise ModelError(
            f"{type(values).__name__} has no bounds, and a margin needs them. Truncate it, as "
            "dist.TruncatedNormal(low=..., high=...) does."
        )
    low, high = map(float, ends)
    return Finite(range(int(low), int(high) + 1)) if values.is_discrete else Interval(low, high)
