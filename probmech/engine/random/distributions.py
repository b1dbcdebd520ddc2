"""Facts about one distribution: whether its parameters are legal, and its exact probabilities."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from numpyro.distributions import constraints

from probmech.core.numerics import ROUNDING
from probmech.core.uniform import UniformChoice, UniformRanking
from probmech.engine.random.binomial import largest_rate
from probmech.engine.random.samplers import unwrap

_BERNOULLI = (dist.BernoulliProbs, dist.BernoulliLogits)
_CATEGORICAL = (dist.CategoricalProbs, dist.CategoricalLogits)
_BINOMIAL = (dist.BinomialProbs, dist.BinomialLogits)


def requirements(law: dist.Distribution) -> Iterator[tuple[str, Any, Any]]:
    """Each (requirement, whether it is met, the value to quote).

    NumPyro skips these checks for traced values, and then draws plausible numbers. Limits that
    have a plain meaning, such as a scale of 0, are allowed, since models reach them at 0 and 1.
    """
    law = unwrap(law)
    kind = type(law).__name__.removesuffix("Probs").removesuffix("Logits")
    if isinstance(law, dist.Beta):
        a, b = law.concentration1, law.concentration0
        has_limit = ((a > 0) | (b > 0)) & ((a < jnp.inf) | (b < jnp.inf))
        rule = "Beta's concentrations must be at least 0, and not both 0 or both infinite"
        yield rule, (a >= 0) & (b >= 0) & has_limit, jnp.minimum(a, b)
        return
    if isinstance(law, dist.Uniform | dist.DiscreteUniform):
        span = law.high - law.low
        yield f"{kind}'s high - low must be finite and at least 0", _within(span, 0), span
        return
    if isinstance(law, dist.Poisson):
        most = largest_rate()
        yield f"Poisson's rate must be from 0 to {most:.0e}", _within(law.rate, 0, most), law.rate
        return
    for name, constraint in law.arg_constraints.items():
        if name in vars(law) and not constraints.is_dependent(constraint):
            rule, met, quoted = _requirement(name, constraint, jnp.asarray(vars(law)[name]))
            yield f"{kind}'s {name} must be {rule}", met, quoted
    for part in jax.tree.leaves(vars(law), is_leaf=lambda x: isinstance(x, dist.Distribution)):
        if isinstance(part, dist.Distribution):
            yield from requirements(part)


def _within(value: Any, low: float, high: float = np.inf) -> Any:
    return (value >= low) & (value < high)


def _requirement(name: str, constraint: Any, value: Array) -> tuple[str, Array, Array]:
    if constraint is constraints.unit_interval:
        return "in [0, 1]", _within(value, -ROUNDING, 1 + ROUNDING), value
    if constraint is constraints.simplex:
        total = value.sum(-1)
        met = (value >= -ROUNDING).all(-1) & (abs(total - 1) <= ROUNDING * (9 + value.shape[-1]))
        return "at least 0, with a sum of 1", met, total
    if name == "logits" and constraint.event_dim:
        return "numbers or -inf, and not all -inf", jnp.isfinite(value.max(-1)), value.max(-1)
    if name == "logits":
        return "numbers", ~jnp.isnan(value), value
    if name == "scale":
        return "finite and at least 0", _within(value, 0), value
    if name == "concentration":
        return "finite and positive", (value > 0) & (value < jnp.inf), value
    met = constraint(value)
    return f"in {constraint}", met, value.reshape(*jnp.shape(met), -1).min(-1)


def supports(law: dist.Distribution, value: Array) -> Array:
    """A rescaled Uniform claims the whole line as its support, so ask its base too."""
    inside = law.support(value)
    if not isinstance(law, dist.TransformedDistribution):
        return inside
    for transform in reversed(law.transforms):
        value = transform.inv(value)
    of_base = supports(unwrap(law.base_dist), value)
    return inside & of_base.all(
        tuple(range(inside.ndim - of_base.ndim, 0)) if law.event_dim else ()
    )


def ends(law: dist.Distribution) -> tuple[Any, Any] | None:
    """The least and the greatest value of a law on a run of whole numbers."""
    if isinstance(law, dist.DiscreteUniform):
        return law.low, law.high
    return (0, law.total_count) if isinstance(law, (*_BINOMIAL, dist.BetaBinomial)) else None


def listing(law: dist.Distribution) -> tuple[int, Callable[[Array], Array]] | None:
    """How many values one piece can take, and a map from 0, 1, ... to them; None if unlimited."""
    if isinstance(law, _BERNOULLI):
        return 2, lambda digit: digit
    if isinstance(law, _CATEGORICAL):
        return jnp.shape(law.probs)[-1], lambda digit: digit
    if isinstance(law, UniformChoice):
        return law.size, lambda digit: law.rows[digit]
    if isinstance(law, UniformRanking):
        return law.size, law.nth
    if (span := ends(law)) is None:
        if not law.has_enumerate_support or hasattr(law, "base_dist"):
            return None
        rows = law.enumerate_support(expand=False).reshape(-1, *law.event_shape)
        return len(rows), lambda digit: rows[digit]
    low, high = span
    if isinstance(low, jax.core.Tracer) or isinstance(high, jax.core.Tracer):
        return None
    return int(np.max(high) - np.min(low)) + 1, lambda digit: digit + int(np.min(low))


def probability(law: dist.Distribution, value: Array) -> Array:
    """The probability of each piece of `value`. `log_prob` would round an impossible one up."""
    if isinstance(law, _BERNOULLI):
        return jnp.where(value == 1, law.probs, jnp.where(value == 0, 1 - law.probs, 0))
    if isinstance(law, _CATEGORICAL):
        probs = jnp.asarray(law.probs)
        return jnp.where(value[..., None] == jnp.arange(probs.shape[-1]), probs, 0).sum(-1)
    if isinstance(law, UniformChoice):
        axes = range(-len(law.event_shape), 0)
        gaps = abs(jnp.expand_dims(value, -len(axes) - 1) * 1.0 - law.rows)
        return (gaps <= ROUNDING * abs(law.rows)).all(tuple(axes)).sum(-1) / law.size
    if isinstance(law, UniformRanking):
        return (value[..., None] == jnp.arange(value.shape[-1])).any(-2).all(-1) * (1 / law.size)
    if isinstance(law, _BINOMIAL):
        mass = jax.scipy.stats.binom.pmf(value, law.total_count, law.probs)
    else:
        mass = jnp.exp(law.log_prob(value))
    return jnp.where(law.support(value), mass, 0)
