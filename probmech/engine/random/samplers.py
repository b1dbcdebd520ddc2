"""Fast, exact draws from common distributions. The rest keep NumPyro's own samplers."""

from collections.abc import Callable
from numbers import Real
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array

from probmech.core.uniform import UniformChoice, UniformRanking
from probmech.engine.random import binomial
from probmech.engine.random.bits import below, normal, uniform
from probmech.engine.random.gamma_sampler import standard_gamma

Shape = tuple[int, ...]
# words(tag, shape) gives fresh random words; a tag starting with "_" matters little to the value.
BitSource = Callable[[str, Shape], Array]


def key_from(random_bits: BitSource) -> Array:
    return jax.random.wrap_key_data(random_bits("_key", (2,)), impl="threefry2x32")


def unwrap(distribution: dist.Distribution) -> dist.Distribution:
    """The distribution of one independent piece, without plates or `to_event`."""
    while type(distribution) in (dist.ExpandedDistribution, dist.Independent):
        distribution = distribution.base_dist
    return distribution


def fast_draw(
    distribution: dist.Distribution, random_bits: BitSource, shape: Shape
) -> Array | None:
    """A draw of the full `shape`, or None if there is no fast way."""
    distribution = unwrap(distribution)
    # Going by the method, not the class, respects a subclass that samples in its own way.
    sampler = _SAMPLERS.get(type(distribution).sample)
    return sampler(distribution, random_bits, shape) if sampler else None


def _transformed(distribution: Any, random_bits: BitSource, shape: Shape) -> Array | None:
    keeps_shape = distribution.base_dist.shape() == distribution.shape()
    value = fast_draw(distribution.base_dist, random_bits, shape) if keeps_shape else None
    for transform in distribution.transforms if value is not None else ():
        value = transform(value)
    return value


def _by_quantile(quantile: Callable[[Any, Array], Array]) -> Callable[..., Array]:
    return lambda distribution, random_bits, shape: quantile(
        distribution, uniform(random_bits("u", shape))
    )


def _categorical(distribution: Any, u: Array) -> Array:
    totals = jnp.cumsum(jnp.asarray(distribution.probs), -1)
    whole = totals[..., -1:]
    return ((totals <= u[..., None] * whole) & (totals < whole)).sum(-1)


def _below(count: Any, random_bits: BitSource, shape: Shape) -> Array:
    return below(count, random_bits("u", shape), random_bits("_finer", shape))


def _discrete_uniform(distribution: Any, random_bits: BitSource, shape: Shape) -> Array | None:
    count = distribution.high - distribution.low + 1
    fits = not jax.enable_x64.value or (not isinstance(count, Array) and np.max(count) < 2**32)
    return jnp.asarray(distribution.low, int) + _below(count, random_bits, shape) if fits else None


def _choice(distribution: UniformChoice, random_bits: BitSource, shape: Shape) -> Array:
    return distribution.rows[
        _below(distribution.size, random_bits, shape[: len(shape) - len(distribution.event_shape)])
    ]


def _ranking(distribution: UniformRanking, random_bits: BitSource, shape: Shape) -> Array:
    return jnp.argsort(random_bits("u", shape), axis=-1)


def _gamma_parts(shapes: Array, random_bits: BitSource) -> tuple[Array, Array]:
    """Gamma draws as `draw * exp(boost)`, because below shape 1 they can underflow."""
    usable = jnp.where((shapes > 0) & (shapes < jnp.inf), shapes, 1.0)
    small = usable < 1
    draws = standard_gamma(
        usable + small, random_bits("z", shapes.shape), random_bits("_accept", shapes.shape)
    )
    return draws, jnp.where(small, jnp.log(uniform(random_bits("boost", shapes.shape))) / usable, 0)


def _floats(value: Any, shape: Shape) -> Array:
    return jnp.broadcast_to(jnp.asarray(value, float), shape)


def _inside_unit(x: Array) -> Array:
    """Rounding must not reach an end, where users' logarithms would be infinite."""
    return jnp.clip(x, jnp.finfo(x.dtype).tiny, 1 - jnp.finfo(x.dtype).epsneg)


def _gamma(distribution: Any, random_bits: BitSource, shape: Shape) -> Array:
    draws, boost = _gamma_parts(_floats(distribution.concentration, shape), random_bits)
    return jnp.maximum(draws * jnp.exp(boost) / distribution.rate, jnp.finfo(draws.dtype).tiny)


def _dirichlet(distribution: Any, random_bits: BitSource, shape: Shape) -> Array:
    draws, boost = _gamma_parts(_floats(distribution.concentration, shape), random_bits)
    draws *= jnp.exp(boost - boost.max(-1, keepdims=True))
    return _inside_unit(draws / draws.sum(-1, keepdims=True))


def _is_one(value: Any) -> bool:
    return isinstance(value, Real) and value == 1


def _beta(distribution: Any, random_bits: BitSource, shape: Shape) -> Array:
    a, b = _floats(distribution.concentration1, shape), _floats(distribution.concentration0, shape)
    if _is_one(distribution.concentration1):
        x = -jnp.expm1(jnp.log(uniform(random_bits("u", shape))) / b)
    elif _is_one(distribution.concentration0):
        x = jnp.exp(jnp.log(uniform(random_bits("u", shape))) / a)
    else:
        draws, boost = _gamma_parts(jnp.stack([a, b]), random_bits)
        x = draws[0] / (draws[0] + draws[1] * jnp.exp(boost[1] - boost[0]))
    at_zero, at_one = (a == 0) | (b == jnp.inf), (b == 0) | (a == jnp.inf)
    return jnp.where(at_zero, 0, jnp.where(at_one, 1, _inside_unit(x)))


def _part(random_bits: BitSource, name: str) -> BitSource:
    """Words for a draw that another is built from."""
    return lambda tag, shape: random_bits(f"{tag} of {name}", shape)


def _student(distribution: Any, random_bits: BitSource, shape: Shape) -> Array:
    ratio = _gamma(
        dist.Gamma(distribution.df / 2, distribution.df / 2), _part(random_bits, "scale"), shape
    )
    return distribution.loc + distribution.scale * normal(random_bits("u", shape)) * jax.lax.rsqrt(
        ratio
    )


def _multivariate_normal(distribution: Any, random_bits: BitSource, shape: Shape) -> Array:
    return distribution.loc + jnp.einsum(
        "...ij,...j->...i", distribution.scale_tril, normal(random_bits("u", shape))
    )


def _binomial(trials: Any, probability: Any, random_bits: BitSource, shape: Shape) -> Array:
    return binomial.binomial(
        trials, probability, uniform(random_bits("u", shape)), random_bits("_key", (2, *shape))
    )


def _poisson(rate: Any, random_bits: BitSource, shape: Shape) -> Array:
    arrivals = binomial.arrivals_beyond(_floats(rate, shape))
    last = standard_gamma(arrivals, random_bits("z", shape), random_bits("_accept", shape))
    return _binomial(arrivals.astype(int) - 1, rate / last, random_bits, shape)


def _beta_binomial(distribution: Any, random_bits: BitSource, shape: Shape) -> Array:
    return _binomial(
        distribution.total_count,
        _beta(distribution, _part(random_bits, "chance"), shape),
        random_bits,
        shape,
    )


def _gamma_poisson(distribution: Any, random_bits: BitSource, shape: Shape) -> Array:
    return _poisson(_gamma(distribution, _part(random_bits, "rate"), shape), random_bits, shape)


def _shifted(standard: Callable[[Array], Array]) -> Callable[..., Array]:
    return _by_quantile(lambda distribution, u: distribution.loc + distribution.scale * standard(u))


_bernoulli = _by_quantile(lambda distribution, u: (u < distribution.probs).astype(int))
_own_quantile = _by_quantile(lambda distribution, u: distribution.icdf(u))


def _plain_binomial(distribution: Any, random_bits: BitSource, shape: Shape) -> Array:
    return _binomial(distribution.total_count, distribution.probs, random_bits, shape)


_SAMPLERS: dict[Any, Callable[..., Array | None]] = {
    kind.sample: sampler
    for kind, sampler in {
        dist.BernoulliLogits: _bernoulli,
        dist.BernoulliProbs: _bernoulli,
        dist.Beta: _beta,
        dist.BetaBinomial: _beta_binomial,
        dist.BinomialLogits: _plain_binomial,
        dist.BinomialProbs: _plain_binomial,
        dist.CategoricalLogits: _by_quantile(_categorical),
        dist.CategoricalProbs: _by_quantile(_categorical),
        dist.Dirichlet: _dirichlet,
        dist.DiscreteUniform: _discrete_uniform,
        dist.Exponential: _by_quantile(lambda distribution, u: -jnp.log(u) / distribution.rate),
        dist.Gamma: _gamma,
        dist.GammaPoisson: _gamma_poisson,
        dist.Gumbel: _shifted(lambda u: -jnp.log(-jnp.log(u))),
        dist.HalfNormal: lambda distribution, random_bits, shape: (
            distribution.scale * abs(normal(random_bits("u", shape)))
        ),
        dist.Laplace: _shifted(lambda u: jnp.sign(0.5 - u) * jnp.log(2 * jnp.minimum(u, 1 - u))),
        dist.LeftTruncatedDistribution: _own_quantile,
        dist.Logistic: _shifted(jax.scipy.special.logit),
        dist.MultivariateNormal: _multivariate_normal,
        dist.Normal: lambda distribution, random_bits, shape: (
            distribution.loc + distribution.scale * normal(random_bits("u", shape))
        ),
        dist.Poisson: lambda distribution, random_bits, shape: _poisson(
            distribution.rate, random_bits, shape
        ),
        dist.RightTruncatedDistribution: _own_quantile,
        dist.StudentT: _student,
        dist.TransformedDistribution: _transformed,
        dist.TwoSidedTruncatedDistribution: _own_quantile,
        dist.Uniform: _by_quantile(
            lambda distribution, u: distribution.low + u * (distribution.high - distribution.low)
        ),
        dist.Weibull: _by_quantile(
            lambda distribution, u: (
                distribution.scale * (-jnp.log(u)) ** (1 / distribution.concentration)
            )
        ),
        UniformChoice: _choice,
        UniformRanking: _ranking,
    }.items()
}
