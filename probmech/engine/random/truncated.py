"""Quantiles of truncated distributions that stay right far out in a tail, and at a scale of 0.

NumPyro's leave the support there. Each function takes the ends in standard units, reflected so
that `near <= far` and `near >= -far`, and gives the quantile `u` in two ways: in standard units,
and, for when `near` is past `FAR`, as the distance beyond `near`.
"""

from collections.abc import Callable

import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array
from jax.scipy.special import expit, logit, ndtr, ndtri

from probmech.engine.random.subclasses import is_a

FAR = 30.0  # standard units; beyond, a tail has its limiting form
FLAT = 1e-7  # an interval so narrow, in standard units, has a flat density
LEAST_SCALE = 1e-100  # of the distance to an end; it stands for a scale of 0
Function = Callable[[Array], Array]


def _by_tail(tail: Function, inverse: Function, near: Array, far: Array, u: Array) -> Array:
    """The quantile itself, from the probability beyond it, which keeps its digits when small."""
    return inverse((1 - u) * tail(near) + u * tail(far))


def _exponential(rate_times_width: Array, u: Array) -> Array:
    return -jnp.log1p(u * jnp.expm1(-rate_times_width))


def _normal(near: Array, far: Array, u: Array) -> tuple[Array, Array]:
    # Far out, the log of the tail falls by t**2 / 2 + slope * t over a distance t.
    slope, width = near + 1 / near, far - near
    fall = _exponential(width * (slope + width / 2), u)
    past = 2 * fall / (slope + jnp.sqrt(slope**2 + 2 * fall))
    return _by_tail(lambda z: ndtr(-z), lambda p: -ndtri(p), near, far, u), past


def _light(tail: Function, inverse: Function) -> Callable[..., tuple[Array, Array]]:
    return lambda near, far, u: (_by_tail(tail, inverse, near, far, u), _exponential(far - near, u))


def _cauchy(near: Array, far: Array, u: Array) -> tuple[Array, Array]:
    z = _by_tail(lambda z: jnp.arctan2(1.0, z), lambda angle: 1 / jnp.tan(angle), near, far, u)
    return z, z - near


def _laplace_tail(z: Array) -> Array:
    return jnp.where(z > 0, jnp.exp(-abs(z)) / 2, 1 - jnp.exp(-abs(z)) / 2)


def _laplace_inverse(p: Array) -> Array:
    return jnp.sign(p - 0.5) * jnp.log(2 * jnp.minimum(p, 1 - p))


_QUANTILES = {
    dist.Normal: _normal,
    dist.Cauchy: _cauchy,
    dist.Laplace: _light(_laplace_tail, _laplace_inverse),
    dist.Logistic: _light(lambda z: expit(-z), lambda p: -logit(p)),
    dist.SoftLaplace: _light(lambda z: jnp.arctan(jnp.exp(-z)), lambda p: -jnp.log(jnp.tan(p))),
}


def ends(distribution: dist.Distribution) -> tuple[Array, Array]:
    low, high = getattr(distribution, "low", -jnp.inf), getattr(distribution, "high", jnp.inf)
    return jnp.asarray(low, float), jnp.asarray(high, float)


def quantile(distribution: dist.Distribution, u: Array) -> Array | None:
    """None if the base distribution is not one of those above."""
    base, (low, high) = distribution.base_dist, ends(distribution)
    standard = next((way for kind, way in _QUANTILES.items() if is_a(base, kind)), None)
    if standard is None:
        return None
    upwards = high - base.loc >= base.loc - low
    sign, start = jnp.where(upwards, 1, -1), jnp.where(upwards, low, high)
    gap = jnp.where(jnp.isfinite(start), abs(start - base.loc), 0)
    scale = jnp.maximum(base.scale, LEAST_SCALE * jnp.where(gap > 0, gap, LEAST_SCALE))
    near = sign * (start - base.loc) / scale
    far = sign * (jnp.where(upwards, high, low) - base.loc) / scale
    z, past = standard(near, far, jnp.where(upwards, u, 1 - u))
    value = jnp.where(near > FAR, start + sign * scale * past, base.loc + sign * scale * z)
    value = jnp.where((far - near < FLAT) & (near <= FAR), low + u * (high - low), value)
    if not is_a(base, dist.Cauchy):  # whose tail is so heavy that it never collapses onto an end
        value = jnp.where(base.scale == 0, base.loc, value)
    return jnp.clip(value, low, high)
