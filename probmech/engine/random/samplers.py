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
Words = Callable[[str, Shape], Array]


def key_from(words: Words) -> Array:
    return jax.random.wrap_key_data(words("_key", (2,)), impl="threefry2x32")


def unwrap(law: dist.Distribution) -> dist.Distribution:
    """The distribution of one independent piece, without plates or `to_event`."""
    while type(law) in (dist.ExpandedDistribution, dist.Independent):
        law = law.base_dist
    return law


def fast_draw(law: dist.Distribution, words: Words, shape: Shape) -> Array | None:
    """A draw of the full `shape`, or None if there is no fast way."""
    law = unwrap(law)
    # Going by the method, not the class, respects a subclass that samples in its own way.
    sampler = _SAMPLERS.get(type(law).sample)
    return sampler(law, words, shape) if sampler else None


def _transformed(law: Any, words: Words, shape: Shape) -> Array | None:
    keeps_shape = law.base_dist.shape() == law.shape()
    value = fast_draw(law.base_dist, words, shape) if keeps_shape else None
    for transform in law.transforms if value is not None else ():
        value = transform(value)
    return value


def _by_quantile(quantile: Callable[[Any, Array], Array]) -> Callable[..., Array]:
    return lambda law, words, shape: quantile(law, uniform(words("u", shape)))


def _categorical(law: Any, u: Array) -> Array:
    totals = jnp.cumsum(jnp.asarray(law.probs), -1)
    whole = totals[..., -1:]
    return ((totals <= u[..., None] * whole) & (totals < whole)).sum(-1)


def _below(count: Any, words: Words, shape: Shape) -> Array:
    return below(count, words("u", shape), words("_finer", shape))


def _discrete_uniform(law: Any, words: Words, shape: Shape) -> Array | None:
    count = law.high - law.low + 1
    fits = not jax.enable_x64.value or (not isinstance(count, Array) and np.max(count) < 2**32)
    return jnp.asarray(law.low, int) + _below(count, words, shape) if fits else None


def _choice(law: UniformChoice, words: Words, shape: Shape) -> Array:
    return law.rows[_below(law.size, words, shape[: len(shape) - len(law.event_shape)])]


def _ranking(law: UniformRanking, words: Words, shape: Shape) -> Array:
    return jnp.argsort(words("u", shape), axis=-1)


def _gamma_parts(shapes: Array, words: Words) -> tuple[Array, Array]:
    """Gamma draws as `draw * exp(boost)`, because below shape 1 they can underflow."""
    usable = jnp.where((shapes > 0) & (shapes < jnp.inf), shapes, 1.0)
    small = usable < 1
    draws = standard_gamma(usable + small, words("z", shapes.shape), words("_accept", shapes.shape))
    return draws, jnp.where(small, jnp.log(uniform(words("boost", shapes.shape))) / usable, 0)


def _floats(value: Any, shape: Shape) -> Array:
    return jnp.broadcast_to(jnp.asarray(value, float), shape)


def _inside_unit(x: Array) -> Array:
    """Rounding must not reach an end, where users' logarithms would be infinite."""
    return jnp.clip(x, jnp.finfo(x.dtype).tiny, 1 - jnp.finfo(x.dtype).epsneg)


def _gamma(law: Any, words: Words, shape: Shape) -> Array:
    draws, boost = _gamma_parts(_floats(law.concentration, shape), words)
    return jnp.maximum(draws * jnp.exp(boost) / law.rate, jnp.finfo(draws.dtype).tiny)


def _dirichlet(law: Any, words: Words, shape: Shape) -> Array:
    draws, boost = _gamma_parts(_floats(law.concentration, shape), words)
    draws *= jnp.exp(boost - boost.max(-1, keepdims=True))
    return _inside_unit(draws / draws.sum(-1, keepdims=True))


def _is_one(value: Any) -> bool:
    return isinstance(value, Real) and value == 1


def _beta(law: Any, words: Words, shape: Shape) -> Array:
    a, b = _floats(law.concentration1, shape), _floats(law.concentration0, shape)
    if _is_one(law.concentration1):
        x = -jnp.expm1(jnp.log(uniform(words("u", shape))) / b)
    elif _is_one(law.concentration0):
        x = jnp.exp(jnp.log(uniform(words("u", shape))) / a)
    else:
        draws, boost = _gamma_parts(jnp.stack([a, b]), words)
        x = draws[0] / (draws[0] + draws[1] * jnp.exp(boost[1] - boost[0]))
    at_zero, at_one = (a == 0) | (b == jnp.inf), (b == 0) | (a == jnp.inf)
    return jnp.where(at_zero, 0, jnp.where(at_one, 1, _inside_unit(x)))


def _part(words: Words, name: str) -> Words:
    """Words for a draw that another is built from."""
    return lambda tag, shape: words(f"{tag} of {name}", shape)


def _student(law: Any, words: Words, shape: Shape) -> Array:
    ratio = _gamma(dist.Gamma(law.df / 2, law.df / 2), _part(words, "scale"), shape)
    return law.loc + law.scale * normal(words("u", shape)) * jax.lax.rsqrt(ratio)


def _multivariate_normal(law: Any, words: Words, shape: Shape) -> Array:
    return law.loc + jnp.einsum("...ij,...j->...i", law.scale_tril, normal(words("u", shape)))


def _binomial(trials: Any, chance: Any, words: Words, shape: Shape) -> Array:
    return binomial.binomial(trials, chance, uniform(words("u", shape)), words("_key", (2, *shape)))


def _poisson(rate: Any, words: Words, shape: Shape) -> Array:
    arrivals = binomial.arrivals_beyond(_floats(rate, shape))
    last = standard_gamma(arrivals, words("z", shape), words("_accept", shape))
    return _binomial(arrivals.astype(int) - 1, rate / last, words, shape)


def _beta_binomial(law: Any, words: Words, shape: Shape) -> Array:
    return _binomial(law.total_count, _beta(law, _part(words, "chance"), shape), words, shape)


def _gamma_poisson(law: Any, words: Words, shape: Shape) -> Array:
    return _poisson(_gamma(law, _part(words, "rate"), shape), words, shape)


def _shifted(standard: Callable[[Array], Array]) -> Callable[..., Array]:
    return _by_quantile(lambda law, u: law.loc + law.scale * standard(u))


_bernoulli = _by_quantile(lambda law, u: (u < law.probs).astype(int))
_own_quantile = _by_quantile(lambda law, u: law.icdf(u))


def _plain_binomial(law: Any, words: Words, shape: Shape) -> Array:
    return _binomial(law.total_count, law.probs, words, shape)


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
        dist.Exponential: _by_quantile(lambda law, u: -jnp.log(u) / law.rate),
        dist.Gamma: _gamma,
        dist.GammaPoisson: _gamma_poisson,
        dist.Gumbel: _shifted(lambda u: -jnp.log(-jnp.log(u))),
        dist.HalfNormal: lambda law, words, shape: law.scale * abs(normal(words("u", shape))),
        dist.Laplace: _shifted(lambda u: jnp.sign(0.5 - u) * jnp.log(2 * jnp.minimum(u, 1 - u))),
        dist.LeftTruncatedDistribution: _own_quantile,
        dist.Logistic: _shifted(jax.scipy.special.logit),
        dist.MultivariateNormal: _multivariate_normal,
        dist.Normal: lambda law, words, shape: law.loc + law.scale * normal(words("u", shape)),
        dist.Poisson: lambda law, words, shape: _poisson(law.rate, words, shape),
        dist.RightTruncatedDistribution: _own_quantile,
        dist.StudentT: _student,
        dist.TransformedDistribution: _transformed,
        dist.TwoSidedTruncatedDistribution: _own_quantile,
        dist.Uniform: _by_quantile(lambda law, u: law.low + u * (law.high - law.low)),
        dist.Weibull: _by_quantile(
            lambda law, u: law.scale * (-jnp.log(u)) ** (1 / law.concentration)
        ),
        UniformChoice: _choice,
        UniformRanking: _ranking,
    }.items()
}
