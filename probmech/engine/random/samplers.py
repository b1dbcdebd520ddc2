"""Fast, exact draws from common distributions. The rest keep NumPyro's own samplers."""

import copy
from collections.abc import Callable
from numbers import Real
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from numpyro.distributions import constraints

from probmech.core.uniform import UniformChoice, UniformRanking
from probmech.engine.random import binomial, truncated
from probmech.engine.random.bits import below, normal, uniform
from probmech.engine.random.gamma_sampler import standard_gamma
from probmech.engine.random.subclasses import overridden

Shape = tuple[int, ...]


class Source(NamedTuple):
    """What a site draws from."""

    # Fresh random bits for a tag and a shape. A tag that starts with "_" matters little.
    bits: Callable[[str, Shape], Array]
    require: Callable[[Array, Array], None]  # whether each value is a possible one, and the values
    legal: Array | bool = True  # whether the site's parameters are legal

    def part(self, name: str) -> Source:
        """For a draw that another is built from."""
        return self._replace(bits=lambda tag, shape: self.bits(f"{tag} of {name}", shape))


Sampler = Callable[[dist.Distribution, Source, Shape], Array | None]  # None declines


def key_from(source: Source) -> Array:
    return jax.random.wrap_key_data(source.bits("_key", (2,)), impl="threefry2x32")


def unwrap(distribution: dist.Distribution) -> dist.Distribution:
    """The distribution of one independent piece, without plates or `to_event`."""
    while type(distribution) in (dist.ExpandedDistribution, dist.Independent):
        distribution = distribution.base_dist
    return distribution


def draw(distribution: dist.Distribution, source: Source, shape: Shape) -> Array:
    """A draw of the full `shape`, which is checked unless it is right by construction."""
    distribution = unwrap(distribution)
    sampler = None if overridden(distribution) else _SAMPLERS.get(type(distribution).sample)
    value = sampler(distribution, source, shape) if sampler else None
    if value is None:
        pieces = shape[: len(shape) - len(distribution.event_shape)]
        value = _tamed(distribution, source.legal).expand(pieces).sample(key_from(source))
        source.require(_is_possible(distribution, value), value)
    return value


def _tamed(distribution: dist.Distribution, legal: Array | bool) -> dist.Distribution:
    """Illegal parameters are reported once the draw is over, but may keep a sampler from ending."""
    if legal is True or overridden(distribution):
        return distribution
    tamed = copy.copy(distribution)
    for name, value in vars(distribution).items():
        if isinstance(value, dist.Distribution):
            vars(tamed)[name] = _tamed(value, legal)
        elif isinstance(value, jax.core.Tracer) and name in distribution.arg_constraints:
            vars(tamed)[name] = jnp.where(legal, value, jnp.ones_like(value))
    return tamed


def _is_possible(distribution: dist.Distribution, value: Array) -> Array:
    """A limit, such as a scale of 0, may put a draw at the open end of a support."""
    possible = value == value
    if overridden(distribution) and "support" not in overridden(distribution):
        return possible  # it has its base's support, which its author may not have meant
    support = distribution.support
    if support is None or constraints.is_dependent(support):
        return possible
    inside = support(value)
    if jnp.issubdtype(value.dtype, jnp.floating) and not support.is_discrete:
        nudge = 1e-12 * abs(value) + 1e-300
        inside |= support(value + nudge) | support(value - nudge)
    return possible & jnp.expand_dims(inside, range(inside.ndim, value.ndim))


def _transformed(distribution: dist.Distribution, source: Source, shape: Shape) -> Array | None:
    if distribution.base_dist.shape() != distribution.shape():
        return None
    value = draw(distribution.base_dist, source, shape)
    for transform in distribution.transforms:
        value = transform(value)
    source.require(value == value, value)
    return value


def _mixture(distribution: dist.Distribution, source: Source, shape: Shape) -> Array:
    axis = len(shape) - len(distribution.event_shape)
    chosen = draw(distribution.mixing_distribution, source.part("choice"), shape[:axis])
    if isinstance(distribution, dist.MixtureSameFamily):
        every = (*shape[:axis], distribution.mixture_size, *shape[axis:])
        values = draw(distribution.component_distribution, source.part("components"), every)
    else:
        parts = enumerate(distribution.component_distributions)
        values = jnp.stack([draw(own, source.part(str(n)), shape) for n, own in parts], axis)
    chosen = jnp.expand_dims(chosen, range(axis, values.ndim))
    return jnp.take_along_axis(values, chosen, axis).squeeze(axis)


def _by_quantile(quantile: Callable[[dist.Distribution, Array], Array | None]) -> Sampler:
    return lambda distribution, source, shape: quantile(
        distribution, uniform(source.bits("u", shape))
    )


def _categorical(distribution: dist.Distribution, u: Array) -> Array:
    totals = jnp.cumsum(jnp.asarray(distribution.probs), -1)
    whole = totals[..., -1:]
    return ((totals <= u[..., None] * whole) & (totals < whole)).sum(-1)


def _below(count: Array | int, source: Source, shape: Shape) -> Array:
    return below(count, source.bits("u", shape), source.bits("_finer", shape))


def _discrete_uniform(distribution: dist.Distribution, source: Source, shape: Shape) -> Array:
    low, high = jnp.asarray(distribution.low, int), jnp.asarray(distribution.high, int)
    count = distribution.high - distribution.low + 1
    if not isinstance(count, jax.core.Tracer) and np.max(count) <= 2**32:
        return low + _below(count, source, shape)
    # The upper half of a product of 128 bits, in pieces that fit into 64.
    first, second = (source.bits(tag, shape).astype(jnp.uint64) for tag in ("u", "_finer"))
    wide = (high - low + 1).astype(jnp.uint64)
    upper, lower = wide >> 32, wide & (2**32 - 1)
    middle = second * upper + (second * lower >> 32)
    carried = (middle >> 32) + (first * lower + (middle & (2**32 - 1)) >> 32)
    return low + (first * upper + carried).astype(int)


def _choice(distribution: UniformChoice, source: Source, shape: Shape) -> Array:
    return distribution.rows[
        _below(distribution.size, source, shape[: len(shape) - len(distribution.event_shape)])
    ]


def _ranking(distribution: UniformRanking, source: Source, shape: Shape) -> Array:
    return jnp.argsort(source.bits("u", shape), axis=-1)


def _gamma_parts(shapes: Array, source: Source) -> tuple[Array, Array]:
    """Gamma draws as `draw * exp(boost)`, because below shape 1 they can underflow."""
    usable = jnp.where((shapes > 0) & (shapes < jnp.inf), shapes, 1.0)
    small = usable < 1
    draws = standard_gamma(
        usable + small, source.bits("z", shapes.shape), source.bits("_accept", shapes.shape)
    )
    return draws, jnp.where(small, jnp.log(uniform(source.bits("boost", shapes.shape))) / usable, 0)


def _floats(value: Array, shape: Shape) -> Array:
    return jnp.broadcast_to(jnp.asarray(value, float), shape)


def _inside_unit(x: Array) -> Array:
    """Rounding must not reach an end, where users' logarithms would be infinite."""
    return jnp.clip(x, jnp.finfo(x.dtype).tiny, 1 - jnp.finfo(x.dtype).epsneg)


def _gamma(distribution: dist.Distribution, source: Source, shape: Shape) -> Array:
    draws, boost = _gamma_parts(_floats(distribution.concentration, shape), source)
    value = jnp.maximum(draws * jnp.exp(boost) / distribution.rate, jnp.finfo(draws.dtype).tiny)
    return jnp.where(distribution.rate == jnp.inf, 0, value)


def _dirichlet(distribution: dist.Distribution, source: Source, shape: Shape) -> Array:
    draws, boost = _gamma_parts(_floats(distribution.concentration, shape), source)
    draws *= jnp.exp(boost - boost.max(-1, keepdims=True))
    return _inside_unit(draws / draws.sum(-1, keepdims=True))


def _is_one(value: object) -> bool:
    return isinstance(value, Real) and value == 1


def _beta(distribution: dist.Distribution, source: Source, shape: Shape) -> Array:
    a, b = _floats(distribution.concentration1, shape), _floats(distribution.concentration0, shape)
    if _is_one(distribution.concentration1):
        x = -jnp.expm1(jnp.log(uniform(source.bits("u", shape))) / b)
    elif _is_one(distribution.concentration0):
        x = jnp.exp(jnp.log(uniform(source.bits("u", shape))) / a)
    else:
        draws, boost = _gamma_parts(jnp.stack([a, b]), source)
        x = draws[0] / (draws[0] + draws[1] * jnp.exp(boost[1] - boost[0]))
    at_zero, at_one = (a == 0) | (b == jnp.inf), (b == 0) | (a == jnp.inf)
    return jnp.where(at_zero, 0, jnp.where(at_one, 1, _inside_unit(x)))


def _student(distribution: dist.Distribution, source: Source, shape: Shape) -> Array:
    half = _floats(distribution.df, shape) / 2
    draws, boost = _gamma_parts(half, source.part("scale"))
    spread = jnp.where(half < jnp.inf, jnp.sqrt(half / draws) * jnp.exp(-boost / 2), 1)
    z = normal(source.bits("u", shape)) * jnp.minimum(spread, 1e300)
    return distribution.loc + distribution.scale * z


def _multivariate_normal(distribution: dist.Distribution, source: Source, shape: Shape) -> Array:
    return distribution.loc + jnp.einsum(
        "...ij,...j->...i", distribution.scale_tril, normal(source.bits("u", shape))
    )


def _binomial(trials: Array | int, probability: Array, source: Source, shape: Shape) -> Array:
    return binomial.binomial(
        trials, probability, uniform(source.bits("u", shape)), source.bits("_key", (2, *shape))
    )


def _poisson(rate: Array, source: Source, shape: Shape) -> Array:
    arrivals = binomial.arrivals_beyond(_floats(rate, shape))
    last = standard_gamma(arrivals, source.bits("z", shape), source.bits("_accept", shape))
    return _binomial(arrivals.astype(int) - 1, rate / last, source, shape)


def _beta_binomial(distribution: dist.Distribution, source: Source, shape: Shape) -> Array:
    return _binomial(
        distribution.total_count,
        _beta(distribution, source.part("probability"), shape),
        source,
        shape,
    )


def _gamma_poisson(distribution: dist.Distribution, source: Source, shape: Shape) -> Array:
    rate = _gamma(distribution, source.part("rate"), shape)
    source.require(rate <= binomial.MAX_RATE, rate)
    return _poisson(rate, source, shape)


def _shifted(standard: Callable[[Array], Array]) -> Sampler:
    return _by_quantile(lambda distribution, u: distribution.loc + distribution.scale * standard(u))


def _bernoulli(distribution: dist.Distribution, source: Source, shape: Shape) -> Array:
    """Whether `uniform` is below the probability, with the scaling moved to the smaller array."""
    return (source.bits("u", shape).astype(float) < distribution.probs * 2.0**32 - 0.5).astype(int)


_truncated = _by_quantile(truncated.quantile)


def _plain_binomial(distribution: dist.Distribution, source: Source, shape: Shape) -> Array:
    return _binomial(distribution.total_count, distribution.probs, source, shape)


# By the method, so that NumPyro's own subclasses, such as Chi2 and LogNormal, are covered too.
_SAMPLERS: dict[Callable[..., Array], Sampler] = {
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
        dist.HalfNormal: lambda distribution, source, shape: (
            distribution.scale * abs(normal(source.bits("u", shape)))
        ),
        dist.Laplace: _shifted(lambda u: jnp.sign(0.5 - u) * jnp.log(2 * jnp.minimum(u, 1 - u))),
        dist.LeftTruncatedDistribution: _truncated,
        dist.Logistic: _shifted(jax.scipy.special.logit),
        dist.MixtureGeneral: _mixture,
        dist.MultivariateNormal: _multivariate_normal,
        dist.Normal: lambda distribution, source, shape: (
            distribution.loc + distribution.scale * normal(source.bits("u", shape))
        ),
        dist.Poisson: lambda distribution, source, shape: _poisson(
            distribution.rate, source, shape
        ),
        dist.RightTruncatedDistribution: _truncated,
        dist.StudentT: _student,
        dist.TransformedDistribution: _transformed,
        dist.TwoSidedTruncatedDistribution: _truncated,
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
