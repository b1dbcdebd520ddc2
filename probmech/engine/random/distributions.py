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
from probmech.engine.random.mass import IMPOSSIBLE, Mass
from probmech.engine.random.samplers import unwrap

_BERNOULLI = (dist.BernoulliProbs, dist.BernoulliLogits)
_CATEGORICAL = (dist.CategoricalProbs, dist.CategoricalLogits)
_BINOMIAL = (dist.BinomialProbs, dist.BinomialLogits)


def requirements(distribution: dist.Distribution) -> Iterator[tuple[str, Any, Any]]:
    """Each (requirement, whether it is met, the value to quote).

    NumPyro skips these checks for traced values, and then draws plausible numbers. Limits that
    have a plain meaning, such as a scale of 0, are allowed, since models reach them at 0 and 1.
    """
    distribution = unwrap(distribution)
    kind = type(distribution).__name__.removesuffix("Probs").removesuffix("Logits")
    if isinstance(distribution, dist.Beta):
        a, b = distribution.concentration1, distribution.concentration0
        has_limit = ((a > 0) | (b > 0)) & ((a < jnp.inf) | (b < jnp.inf))
        rule = "Beta's concentrations must be at least 0, and not both 0 or both infinite"
        yield rule, (a >= 0) & (b >= 0) & has_limit, jnp.minimum(a, b)
        return
    if isinstance(distribution, dist.Uniform | dist.DiscreteUniform):
        span = distribution.high - distribution.low
        yield f"{kind}'s high - low must be finite and at least 0", _within(span, 0), span
        return
    if isinstance(distribution, dist.Poisson):
        most = largest_rate()
        yield (
            f"Poisson's rate must be from 0 to {most:.0e}",
            _within(distribution.rate, 0, most),
            distribution.rate,
        )
        return
    for name, constraint in distribution.arg_constraints.items():
        if name in vars(distribution) and not constraints.is_dependent(constraint):
            rule, met, quoted = _requirement(
                name, constraint, jnp.asarray(vars(distribution)[name])
            )
            yield f"{kind}'s {name} must be {rule}", met, quoted
    for part in jax.tree.leaves(
        vars(distribution), is_leaf=lambda x: isinstance(x, dist.Distribution)
    ):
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


def supports(distribution: dist.Distribution, value: Array) -> Array:
    """A rescaled Uniform claims the whole line as its support, so ask its base too."""
    inside = distribution.support(value)
    if not isinstance(distribution, dist.TransformedDistribution):
        return inside
    for transform in reversed(distribution.transforms):
        value = transform.inv(value)
    of_base = supports(unwrap(distribution.base_dist), value)
    return inside & of_base.all(
        tuple(range(inside.ndim - of_base.ndim, 0)) if distribution.event_dim else ()
    )


def ends(distribution: dist.Distribution) -> tuple[Any, Any] | None:
    """The least and the greatest value of a law on a run of whole numbers."""
    if isinstance(distribution, dist.DiscreteUniform):
        return distribution.low, distribution.high
    return (
        (0, distribution.total_count)
        if isinstance(distribution, (*_BINOMIAL, dist.BetaBinomial))
        else None
    )


def listing(distribution: dist.Distribution) -> tuple[int, Callable[[Array], Array]] | None:
    """How many values one piece can take, and a map from 0, 1, ... to them; None if unlimited."""
    if isinstance(distribution, _BERNOULLI):
        return 2, lambda digit: digit
    if isinstance(distribution, _CATEGORICAL):
        return jnp.shape(distribution.probs)[-1], lambda digit: digit
    if isinstance(distribution, UniformChoice):
        return distribution.size, lambda digit: distribution.rows[digit]
    if isinstance(distribution, UniformRanking):
        return distribution.size, distribution.nth
    if (span := ends(distribution)) is None:
        if not distribution.has_enumerate_support or hasattr(distribution, "base_dist"):
            return None
        rows = distribution.enumerate_support(expand=False).reshape(-1, *distribution.event_shape)
        return len(rows), lambda digit: rows[digit]
    low, high = span
    if isinstance(low, jax.core.Tracer) or isinstance(high, jax.core.Tracer):
        return None
    return int(np.max(high) - np.min(low)) + 1, lambda digit: digit + int(np.min(low))


def probability(distribution: dist.Distribution, value: Array) -> Array:
    """The probability of each piece of `value`."""
    return jnp.asarray(mass(distribution, value).probability)


def mass(distribution: dist.Distribution, value: Array) -> Mass:
    """As `probability`. NumPyro's `log_prob` would round an impossible value up."""
    if isinstance(distribution, dist.BernoulliLogits):
        logs = (jax.nn.log_sigmoid(sign * distribution.logits) for sign in (-1.0, 1.0))
        no, yes = map(Mass.of_log, logs)
        return yes.where(value == 1, no.where(value == 0, IMPOSSIBLE))
    if isinstance(distribution, dist.BernoulliProbs):
        no, yes = Mass.of(1.0 - distribution.probs), Mass.of(1.0 * distribution.probs)
        return yes.where(value == 1, no.where(value == 0, IMPOSSIBLE))
    if isinstance(distribution, dist.CategoricalLogits):
        return _pick(Mass.of_log(jax.nn.log_softmax(1.0 * distribution.logits)), value)
    if isinstance(distribution, dist.CategoricalProbs):
        return _pick(Mass.of(jnp.asarray(distribution.probs, float)), value)
    if isinstance(distribution, UniformChoice):
        axes = tuple(range(-len(distribution.event_shape), 0))
        gaps = abs(jnp.expand_dims(value, -len(axes) - 1) * 1.0 - distribution.rows)
        matches = (gaps <= ROUNDING * abs(distribution.rows)).all(axes)
        return Mass.of(matches.sum(-1) / distribution.size)
    if isinstance(distribution, UniformRanking):
        complete = (value[..., None] == jnp.arange(value.shape[-1])).any(-2).all(-1)
        return Mass.of(complete * (1 / distribution.size))
    if isinstance(distribution, _BINOMIAL):
        log = jax.scipy.stats.binom.logpmf(value, distribution.total_count, distribution.probs)
    else:
        log = distribution.log_prob(value)
    return Mass.of_log(jnp.where(distribution.support(value), log, -jnp.inf))


def _pick(each: Mass, value: Array) -> Mass:
    """The entry of the last axis that `value` numbers."""
    chosen = value[..., None] == jnp.arange(jnp.shape(each.log)[-1])
    possible = (chosen & each.possible).any(-1)
    log = jnp.where(possible, jnp.where(chosen, each.log, 0).sum(-1), -jnp.inf)
    return Mass(jnp.where(chosen, each.probability, 0).sum(-1), log, possible)
