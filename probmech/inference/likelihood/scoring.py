"""Log probabilities of given values, and a handler that scores a site in place of drawing it."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from jax.scipy.special import log_ndtr, logsumexp, ndtr
from numpyro.primitives import Messenger

from probmech.engine.random import distributions
from probmech.engine.random.samplers import unwrap
from probmech.engine.tracing.handler import Message, SiteHandler

type Numbers = Any  # a JAX array inside a compiled function, and a NumPy one outside
IMPOSSIBLE = -1e30  # stands for log 0, and unlike -inf may be multiplied by a count of 0
POSSIBLE = IMPOSSIBLE / 1e6  # a sum of logs above this has no impossible term
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(5)
MIN_DIFFERENCE = 1e-9  # a smaller difference of two values of a cdf is mostly rounding


def safe_log(probability: Array | float) -> Array:
    """A logarithm whose value and gradient are finite at 0."""
    positive = probability > 0
    return jnp.where(positive, jnp.log(jnp.where(positive, probability, 1.0)), IMPOSSIBLE)


def score(distribution: dist.Distribution, value: Array) -> Array:
    """The log probability or density of each piece of `value`."""
    if (distribution := unwrap(distribution)).support.is_discrete:
        return jnp.maximum(distributions.mass(distribution, value).log, IMPOSSIBLE)
    inside = distributions.supports(distribution, value)
    stand_in = jax.lax.stop_gradient(distribution.support.feasible_like(value))
    value = jnp.where(inside[..., *[None] * distribution.event_dim], value, stand_in)
    return jnp.where(inside, jnp.maximum(distribution.log_prob(value), IMPOSSIBLE), IMPOSSIBLE)


def normal_in(distribution: dist.Distribution) -> dist.Normal | None:
    """The Normal that a distribution is, or that it truncates at both ends."""
    distribution = unwrap(distribution)
    if isinstance(distribution, dist.TwoSidedTruncatedDistribution):
        distribution = distribution.base_dist
    return distribution if type(distribution) is dist.Normal else None


def score_cell(distribution: dist.Distribution, value: Array, width: Array) -> Array:
    """The log probability that each piece of a continuous draw is recorded as `value`."""
    if (distribution := unwrap(distribution)).event_dim:
        return score(distribution, value) + distribution.event_shape[0] * jnp.log(width)
    least = getattr(distribution.support, "lower_bound", -jnp.inf)
    most = getattr(distribution.support, "upper_bound", jnp.inf)
    low, high = jnp.maximum(value - width / 2, least), jnp.minimum(value + width / 2, most)
    inside = low < high
    low, high = jnp.where(inside, low, value), jnp.where(inside, high, value + width)
    if (normal := normal_in(distribution)) is None:
        found = _integral(distribution, low, high)
    else:
        # The floor keeps squares finite. No recorded action could tell it from 0.
        centre, sd = normal.loc, jnp.maximum(normal.scale, 1e-9 * width)
        found = _normal_between((low - centre) / sd, (high - centre) / sd)
        if normal is not distribution:
            found -= _normal_between((least - centre) / sd, (most - centre) / sd)
    return jnp.where(inside, jnp.maximum(found, IMPOSSIBLE), IMPOSSIBLE)


def _normal_between(low: Array, high: Array) -> Array:
    """log(Φ(high) − Φ(low)), taken in the left tail, where small values keep their digits."""
    flip = low + high > 0
    low, high = jnp.where(flip, -high, low), jnp.where(flip, -low, high)
    far = high < -25
    near = safe_log(ndtr(high) - ndtr(low))
    upper, lower = log_ndtr(jnp.where(far, high, -25.0)), log_ndtr(jnp.where(far, low, -26.0))
    return jnp.where(far, upper + safe_log(-jnp.expm1(lower - upper)), near)


def _integral(distribution: dist.Distribution, low: Array, high: Array) -> Array:
    """From the distribution function, or where that is missing or imprecise, from the density."""
    half, axes = (high - low) / 2, (..., *[None] * jnp.ndim(low))
    densities = score(distribution, low + half * (1 + _NODES[axes]))
    rough = logsumexp(densities + np.log(_WEIGHTS)[axes], axis=0) + jnp.log(half)
    # Few distribution functions have derivatives in their parameters. NUTS stays exact with the
    # gradient of the quadrature in their place.
    try:
        frozen, ends = jax.lax.stop_gradient((distribution, jnp.stack([low, high])))
        below, above = frozen.cdf(ends)
    except NotImplementedError, ImportError, AttributeError:
        return rough
    slope = jnp.where(rough > POSSIBLE, rough - jax.lax.stop_gradient(rough), 0)
    return jnp.where(above - below > MIN_DIFFERENCE, safe_log(above - below) + slope, rough)


class Scoring(Messenger):
    """Keep the `scored` site's distribution, and leave the site at 0. Subclasses set others."""

    def __init__(self, scored: str | None) -> None:
        super().__init__()
        self.scored = scored
        self.distribution: dist.Distribution = None

    def process_message(self, msg: Message) -> None:
        if msg["type"] != "sample" or isinstance(unwrap(msg["fn"]), dist.Delta):
            return
        if msg["name"] == self.scored:
            self.distribution, msg["value"] = unwrap(msg["fn"]), zeros_for(msg)
        else:
            self.other_site(msg)

    def other_site(self, msg: Message) -> None:
        """A site that gets no value here is enumerated."""

    def call(
        self, handler: SiteHandler, function: Callable[..., Any], *args: object, **extra: object
    ) -> Any:
        def under_self() -> object:
            with self:
                return function(*args, **extra)

        return handler.call(under_self)


def zeros_for(msg: Message) -> Array:
    kind = jax.eval_shape(lambda: unwrap(msg["fn"]).sample(jax.random.key(0))).dtype
    return jnp.zeros(msg["fn"].shape(msg["kwargs"]["sample_shape"]), kind)
