"""Uniform distributions on finite spaces, which NumPyro lacks."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.typing import ArrayLike


class _FiniteUniform(dist.Distribution):
    has_enumerate_support = True
    size: int
    rows: jax.Array

    @dist.constraints.dependent_property(is_discrete=True)
    def support(self) -> dist.constraints.Constraint:
        return dist.constraints.dependent(is_discrete=True, event_dim=len(self.event_shape))

    def log_prob(self, value: ArrayLike) -> jax.Array:
        """The same for every value, which is taken to be in the space."""
        shape = jnp.shape(value)
        return jnp.full(shape[: len(shape) - len(self.event_shape)], -math.log(self.size))

    def enumerate_support(self, expand: bool = True) -> jax.Array:
        return self.rows


class UniformChoice(_FiniteUniform):
    """One of `rows`, each as likely as any other."""

    pytree_data_fields = ("rows",)
    pytree_aux_fields = ("size",)

    def __init__(self, rows: ArrayLike) -> None:
        self.rows = jnp.asarray(rows)
        self.size = len(self.rows)
        super().__init__(event_shape=self.rows.shape[1:], validate_args=False)

    def sample(self, key: jax.Array, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        return self.rows[jax.random.randint(key, sample_shape, 0, self.size)]


class UniformRanking(_FiniteUniform):
    """A uniformly random order of n items."""

    pytree_aux_fields = ("size",)

    def __init__(self, n: int) -> None:
        self.size = math.factorial(n)
        super().__init__(event_shape=(n,), validate_args=False)

    @property
    def rows(self) -> jax.Array:  # type: ignore[override]
        return self.nth(jnp.arange(self.size))

    def nth(self, number: jax.Array) -> jax.Array:
        """Orders by their place in a dictionary, without listing all n! of them."""
        (n,), places = self.event_shape, np.arange(self.event_shape[0])
        order = (
            number[..., None] // np.array([math.factorial(k) for k in places[::-1]]) % (n - places)
        )
        for place in places[-2::-1]:  # each entry has so far counted only the items left
            order += (places > place) & (order >= order[..., place, None])
        return order

    def sample(self, key: jax.Array, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        items = jnp.broadcast_to(jnp.arange(self.event_shape[0]), self.shape(sample_shape))
        return jax.random.permutation(key, items, axis=-1, independent=True)
