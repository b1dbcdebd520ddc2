"""Workers' costs, for procurement."""

from numbers import Real

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax.typing import ArrayLike

from probmech.core.validation import count
from probmech.game.spaces import Interval
from probmech.protocol import ModelError


class BetaWages:
    """Workers whose wages, the least that they would work for, are independent Beta draws.

    Its site is `wage`, and its parameter is `shape`.

    Parameters
    ----------
    n
        The number of workers.
    shape
        One number s for Beta(s, s), or a pair (a, b) for Beta(a, b).
    grid
        How many evenly spaced wages an incentive margin checks.

    Examples
    --------
    >>> import numpyro, probmech as pb
    >>> world = pb.worlds.BetaWages(300, shape=0.5)
    >>> numpyro.handlers.seed(world, 0)(**world.params).shape
    (300,)
    """

    def __init__(self, n: int, shape: float | tuple[float, float] = 1.0, grid: int = 21) -> None:
        given = np.array(shape, dtype=object)
        positive = all(isinstance(s, Real) and 0 < float(s) < np.inf for s in given.flat)
        if given.shape not in ((), (2,)) or not positive:
            raise ModelError(f"shape must be a positive number or a pair of them, got {shape!r}.")
        self.n = count("n", n)
        self.params = {"shape": given.astype(float)[()]}
        self.types = Interval(0, 1, grid)

    def __repr__(self) -> str:
        return f"BetaWages({self.n}, shape={self.params['shape'].tolist()})"

    def __call__(self, *, shape: ArrayLike) -> jax.Array:
        a, b = shape * np.ones(2)
        with numpyro.plate("workers", self.n):
            return numpyro.sample("wage", dist.Beta(a, b))
