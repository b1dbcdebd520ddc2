"""Rankings that may leave items out."""

import itertools
import math
from functools import cached_property

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.typing import ArrayLike

from probmech.core.uniform import UniformChoice
from probmech.game.spaces import Finite, Listed
from probmech.protocol import ModelError

BLANK = -1
MAX_LISTED_ITEMS = 7  # 13,700 lists


class ShortRankings(Finite):
    """Every list of some of the items 0 to n - 1, best first, filled up with -1.

    Examples
    --------
    >>> ShortRankings(2).values.tolist()
    [[-1, -1], [0, -1], [1, -1], [0, 1], [1, 0]]
    """

    def __init__(self, n: int) -> None:
        self.n = n
        self.size = sum(math.perm(n, length) for length in range(n + 1))
        self.shape, self.labels = (n,), None

    def __repr__(self) -> str:
        return f"ShortRankings({self.n})"

    @cached_property
    def values(self) -> np.ndarray:  # type: ignore[override]
        if self.n > MAX_LISTED_ITEMS:
            raise ModelError(
                f"{self!r} has too many lists to go through (the limit is {MAX_LISTED_ITEMS} "
                "items). Name some with types= and deviations=, or use a performance margin."
            )
        lists = [
            (*listed, *[BLANK] * (self.n - length))
            for length in range(self.n + 1)
            for listed in itertools.permutations(range(self.n), length)
        ]
        return np.array(lists).view(Listed)

    def index(self, value: ArrayLike) -> jax.Array:
        """The position of a list in `values`: by its length, and then as in a dictionary."""
        row = jnp.asarray(value)
        length = (row != BLANK).sum()
        counts = [math.perm(self.n, k) for k in range(self.n + 1)]
        unused_below = row - jnp.tril(row[:, None] > row).sum(1)
        # The ways to finish a list of this length, once each place is filled.
        endings = jnp.array(counts)[length] // jnp.array(counts[1:])
        within = jnp.where(row != BLANK, unused_below * endings, 0).sum()
        return jnp.asarray(np.cumsum([0, *counts]))[length] + within

    def contains(self, value: ArrayLike) -> jax.Array:
        row = jnp.asarray(value)
        named = (row[:, None] == jnp.arange(self.n)).any(0).sum()
        return ((row == BLANK) == (jnp.arange(self.n) >= named)).all()

    def snap(self, value: ArrayLike) -> ArrayLike:
        return value

    def label(self, value: ArrayLike) -> str:
        return f"({', '.join(str(item) for item in np.asarray(value) if item != BLANK)})"

    def uniform(self) -> dist.Distribution:
        if self.n > MAX_LISTED_ITEMS:
            return _UniformList(self.n)
        return UniformChoice(self.values)


class _UniformList(dist.Distribution):
    """A uniformly random list, where they are too many to go through."""

    support = dist.constraints.independent(dist.constraints.integer_greater_than(BLANK), 1)

    def __init__(self, n: int) -> None:
        super().__init__(event_shape=(n,), validate_args=False)

    def sample(self, key: jax.Array, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        (n,), (for_order, for_length) = self.event_shape, jax.random.split(key)
        order = jnp.argsort(jax.random.uniform(for_order, self.shape(sample_shape)), axis=-1)
        log_counts = jnp.array([-math.lgamma(n - length + 1) for length in range(n + 1)])
        length = jax.random.categorical(for_length, log_counts, shape=sample_shape)
        return jnp.where(jnp.arange(n) < length[..., None], order, BLANK)
