"""Independent rankings of schools, candidates or other items."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax.typing import ArrayLike

from probmech.core.validation import count
from probmech.game.spaces import MAX_RANKED, Rankings
from probmech.protocol import ModelError


class PlackettLuce(dist.Distribution):
    """A ranking built from the top: each place goes to a remaining item, with odds `weights`."""

    arg_constraints = {"weights": dist.constraints.independent(dist.constraints.positive, 1)}  # noqa: RUF012

    def __init__(self, weights: ArrayLike) -> None:
        self.weights = jnp.asarray(weights) * 1.0
        super().__init__(event_shape=self.weights.shape, validate_args=False)

    @property
    def has_enumerate_support(self) -> bool:
        return len(self.weights) <= MAX_RANKED

    @dist.constraints.dependent_property(is_discrete=True, event_dim=1)
    def support(self) -> dist.constraints.Constraint:
        items = dist.constraints.integer_interval(0, len(self.weights) - 1)
        return dist.constraints.independent(items, 1)

    def sample(self, key: jax.Array, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        # The order in which exponential clocks ring.
        times = jax.random.exponential(key, self.shape(sample_shape)) / self.weights
        return jnp.argsort(times, axis=-1)

    def log_prob(self, value: ArrayLike) -> jax.Array:
        listed = self.weights[value]
        return jnp.log(listed / jax.lax.cumsum(listed, listed.ndim - 1, reverse=True)).sum(-1)

    def enumerate_support(self, expand: bool = True) -> jax.Array:
        return jnp.asarray(Rankings(len(self.weights)).values)


class Preferences:
    """A world of `n` agents, each of whom ranks the same items independently, best first.

    Parameters
    ----------
    n
        The number of agents.
    items
        The number of schools, candidates or other things ranked.
    popularity
        A positive weight for each item, which becomes the parameter `popularity`. Each place in a
        ranking goes to one of the remaining items with these odds (the Plackett-Luce model). By
        default all rankings are equally likely.

    Examples
    --------
    >>> import probmech as pb
    >>> pb.worlds.Preferences(10, 3, popularity=[4, 2, 1]).types
    Rankings(3)
    """

    def __init__(self, n: int, items: int, *, popularity: ArrayLike | None = None) -> None:
        self.n = count("n", n)
        self.types = Rankings(count("items", items, least=2))
        self.params: dict[str, np.ndarray] = {}
        if popularity is not None:
            weights = self.params["popularity"] = np.array(popularity, float)
            if weights.shape != (items,) or not (np.isfinite(weights) & (weights > 0)).all():
                raise ModelError(f"popularity must be {items} positive numbers, got {popularity}.")

    def __repr__(self) -> str:
        shown = "".join(f", {name}={value.tolist()}" for name, value in self.params.items())
        return f"Preferences({self.n}, {self.types.n}{shown})"

    def __call__(self, *, popularity: ArrayLike | None = None) -> jax.Array:
        weights = self.params.get("popularity") if popularity is None else popularity
        distribution = self.types.uniform() if weights is None else PlackettLuce(weights)
        with numpyro.plate("agents", self.n):
            return numpyro.sample("ranking", distribution)
