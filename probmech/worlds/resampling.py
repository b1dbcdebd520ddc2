"""Distributions that put given probabilities on given values."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from numpyro.distributions import constraints
from numpyro.distributions.transforms import Transform

from probmech.protocol import Floats


def _position(probabilities: Floats, share: Array) -> Array:
    """The atom at which the distribution function passes `share`."""
    if np.ptp(probabilities) == 0:  # no search is needed
        return jnp.minimum(share * len(probabilities), len(probabilities) - 1).astype(int)
    return jnp.searchsorted(np.cumsum(probabilities)[:-1], share, side="right")


class _Anything(constraints.Constraint):
    """A discrete support that leaves it to `log_prob` to tell which values are impossible."""

    is_discrete = True

    def __init__(self, axes: int) -> None:
        self._axes = axes

    @property
    def event_dim(self) -> int:
        return self._axes

    def __call__(self, value: Array) -> Array:
        return jnp.ones(jnp.shape(value)[: jnp.ndim(value) - self._axes], bool)

    def tree_flatten(self) -> tuple[tuple[()], tuple[tuple[()], dict[str, int]]]:
        return (), ((), {"_axes": self._axes})


class Resampled(dist.Distribution):
    """One of `atoms`, which are numbers or rows, with the given probabilities."""

    has_enumerate_support = True
    pytree_data_fields = ("atoms", "probabilities")

    def __init__(self, atoms: np.ndarray, probabilities: Floats) -> None:
        self.atoms, self.probabilities = jnp.asarray(atoms), probabilities
        super().__init__(event_shape=atoms.shape[1:], validate_args=False)

    @constraints.dependent_property(is_discrete=True)
    def support(self) -> constraints.Constraint:
        return _Anything(len(self.event_shape))

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        return self.atoms[_position(self.probabilities, jax.random.uniform(key, sample_shape))]

    def log_prob(self, value: Array) -> Array:
        axes = tuple(range(-len(self.event_shape), 0))
        matches = (jnp.expand_dims(value, -len(axes) - 1) == self.atoms).all(axes)
        return jnp.log(jnp.where(matches, self.probabilities, 0).sum(-1))

    def enumerate_support(self, expand: bool = True) -> Array:
        return self.atoms


class _Quantile(Transform):
    """From a share of the population to its value, among ascending `atoms`."""

    domain = constraints.unit_interval

    def __init__(self, atoms: Floats, probabilities: Floats) -> None:
        self.atoms, self.probabilities = atoms, probabilities

    @property
    def codomain(self) -> constraints.Constraint:
        return constraints.interval(self.atoms[0], self.atoms[-1])

    def __call__(self, share: Array) -> Array:
        return jnp.asarray(self.atoms)[_position(self.probabilities, share)]

    def _inverse(self, value: Array) -> Array:
        middles = np.cumsum(self.probabilities) - self.probabilities / 2
        return jnp.interp(value, self.atoms, middles)

    def tree_flatten(self) -> tuple[tuple[Floats, Floats], tuple[tuple[str, str], dict[str, int]]]:
        return (self.atoms, self.probabilities), (("atoms", "probabilities"), {})


def resampled_numbers(atoms: Floats, probabilities: Floats) -> dist.Distribution:
    """As `Resampled`, but its support is the whole range of the numbers.

    An incentive margin checks a grid of types, and would skip those that it took for impossible.
    """
    return dist.TransformedDistribution(dist.Uniform(), _Quantile(atoms * 1.0, probabilities))
