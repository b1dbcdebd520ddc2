"""Facts about one distribution: whether its parameters are legal, and its exact probabilities."""

from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from jax.scipy.special import gammaln
from numpyro.distributions import constraints

from probmech.core.numerics import ROUNDING
from probmech.core.uniform import UniformChoice, UniformRanking
from probmech.engine.jaxpr.degree import CHECKED_PROBABILITY
from probmech.engine.random.binomial import MAX_RATE
from probmech.engine.random.mass import IMPOSSIBLE, Mass, safe_log
from probmech.engine.random.samplers import unwrap
from probmech.engine.random.subclasses import is_a, overridden
from probmech.protocol import ModelError

_BERNOULLI = (dist.BernoulliProbs, dist.BernoulliLogits)
_CATEGORICAL = (dist.CategoricalProbs, dist.CategoricalLogits)
_BINOMIAL = (dist.BinomialProbs, dist.BinomialLogits)


def requirements(distribution: dist.Distribution) -> Iterator[tuple[str, Array, Array]]:
    """Each (requirement, whether it is met, the value to quote).

    NumPyro skips these checks for traced values, and then draws plausible numbers. Limits that
    have a plain meaning, such as a scale of 0, are allowed, since models reach them at 0 and 1.
    """
    distribution = unwrap(distribution)
    kind = type(distribution).__name__.removesuffix("Probs").removesuffix("Logits")
    if is_a(distribution, dist.Beta):
        a, b = distribution.concentration1, distribution.concentration0
        has_limit = ((a > 0) | (b > 0)) & ((a < jnp.inf) | (b < jnp.inf))
        rule = "Beta's concentrations must be at least 0, and not both 0 or both infinite"
        yield rule, (a >= 0) & (b >= 0) & has_limit, jnp.minimum(a, b)
        return
    if is_a(distribution, dist.DiscreteUniform):
        for end in (distribution.low, distribution.high):
            if jnp.result_type(end).kind == "f":
                yield "DiscreteUniform's ends must be whole numbers (use //)", end % 1 == 0, end
    if is_a(distribution, dist.Uniform, dist.DiscreteUniform):
        span = distribution.high - distribution.low
        yield f"{kind}'s high - low must be finite and at least 0", _within(span, 0), span
        return
    if is_a(distribution, dist.Poisson):
        rate = distribution.rate
        yield f"Poisson's rate must be from 0 to {MAX_RATE:.0e}", _within(rate, 0, MAX_RATE), rate
        return
    if is_a(distribution, dist.GeometricProbs, dist.GeometricLogits):
        probs = distribution.probs
        yield f"Geometric's probs must be above {1 / MAX_RATE:.0e}", probs > 1 / MAX_RATE, probs
    if is_a(distribution, dist.TwoSidedTruncatedDistribution):
        span = distribution.high - distribution.low
        yield "a truncation's high - low must be at least 0", span >= 0, span
    for name, constraint in distribution.arg_constraints.items():
        if name in vars(distribution) and not constraints.is_dependent(constraint):
            value = jnp.asarray(vars(distribution)[name])
            rule, met, quoted = _requirement(name, constraint, value)
            yield f"{kind}'s {name} must be {rule}", met, quoted
    for part in jax.tree.leaves(
        vars(distribution), is_leaf=lambda x: isinstance(x, dist.Distribution)
    ):
        if isinstance(part, dist.Distribution):
            yield from requirements(part)


def _within(value: Array, low: float, high: float = np.inf) -> Array:
    return (value >= low) & (value < high)


def _requirement(
    name: str, constraint: constraints.Constraint, value: Array
) -> tuple[str, Array, Array]:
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
    if name.startswith("concentration") and constraint is not constraints.real_vector:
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


def ends(distribution: dist.Distribution) -> tuple[Array | int, Array | int] | None:
    """The least and the greatest value of a distribution on a run of whole numbers."""
    if is_a(distribution, dist.DiscreteUniform):
        return distribution.low, distribution.high
    if is_a(distribution, *_BINOMIAL, dist.BetaBinomial):
        return 0, distribution.total_count
    return None


def listing(distribution: dist.Distribution) -> tuple[int, Callable[[Array], Array]] | None:
    """How many values one piece can take, and a map from 0, 1, ... to them; None if unlimited."""
    if not _scores_its_draws(distribution):
        return None
    if is_a(distribution, *_BERNOULLI):
        return 2, lambda digit: digit
    if is_a(distribution, *_CATEGORICAL):
        return jnp.shape(distribution.probs)[-1], lambda digit: digit
    if is_a(distribution, UniformChoice):
        return distribution.size, lambda digit: distribution.rows[digit]
    if is_a(distribution, UniformRanking):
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
    if not _scores_its_draws(distribution):
        raise ModelError(
            f"{type(distribution).__name__} replaces `sample` or `log_prob` but not both, so the "
            "probability of its draws is unknown. Define both."
        )
    if is_a(distribution, dist.BernoulliLogits):
        logs = (jax.nn.log_sigmoid(sign * distribution.logits) for sign in (-1.0, 1.0))
        no, yes = map(Mass.of_log, logs)
        return yes.where(value == 1, no.where(value == 0, IMPOSSIBLE))
    if is_a(distribution, dist.BernoulliProbs):
        probs = _in_unit_interval(distribution.probs)
        no, yes = Mass.of(1 - probs), Mass.of(probs)
        return yes.where(value == 1, no.where(value == 0, IMPOSSIBLE))
    if is_a(distribution, dist.CategoricalLogits):
        return _pick(Mass.of_log(jax.nn.log_softmax(1.0 * distribution.logits)), value)
    if is_a(distribution, dist.CategoricalProbs):
        with jax.named_scope(CHECKED_PROBABILITY):
            probs = jnp.maximum(distribution.probs, 0.0)
            probs /= probs.sum(-1, keepdims=True)
        return _pick(Mass.of(probs), value)
    if is_a(distribution, UniformChoice):
        axes = tuple(range(-len(distribution.event_shape), 0))
        gaps = abs(jnp.expand_dims(value, -len(axes) - 1) * 1.0 - distribution.rows)
        matches = (gaps <= ROUNDING * abs(distribution.rows)).all(axes)
        return Mass.of(matches.sum(-1) / distribution.size)
    if is_a(distribution, UniformRanking):
        complete = (value[..., None] == jnp.arange(value.shape[-1])).any(-2).all(-1)
        return Mass.of(complete * (1 / distribution.size))
    if is_a(distribution, *_BINOMIAL):
        log = _binomial_log(distribution, value)
    else:
        log = distribution.log_prob(value)
    return Mass.of_log(jnp.where(distribution.support(value), log, -jnp.inf))


def _in_unit_interval(probs: Array) -> Array:
    """`requirements` leaves room for rounding, but no more, so `degree` may ignore this step."""
    with jax.named_scope(CHECKED_PROBABILITY):
        return jnp.clip(probs, 0.0, 1.0)


def _binomial_log(distribution: dist.Distribution, value: Array) -> Array:
    trials = distribution.total_count
    if is_a(distribution, dist.BinomialLogits):
        no, yes = (jax.nn.log_sigmoid(sign * distribution.logits) for sign in (-1.0, 1.0))
    else:
        probs = _in_unit_interval(distribution.probs)
        no, yes = (
            jnp.where(probs < 1, jnp.log1p(-jnp.where(probs < 1, probs, 0)), -jnp.inf),
            safe_log(probs),
        )
    ways = gammaln(trials + 1.0) - gammaln(value + 1.0) - gammaln(trials - value + 1.0)
    ways = jnp.where((value == 0) | (value == trials), 0, ways)
    return (
        ways
        + value * jnp.where(value > 0, yes, 0)
        + (trials - value) * jnp.where(value < trials, no, 0)
    )


def _scores_its_draws(distribution: dist.Distribution) -> bool:
    return len(overridden(distribution) & {"sample", "log_prob"}) != 1


def adds_up(distribution: dist.Distribution) -> bool:
    """Whether the listed values surely have all the probability. Others must be checked."""
    sure = (*_BERNOULLI, *_CATEGORICAL, *_BINOMIAL, dist.DiscreteUniform)
    return is_a(distribution, *sure, UniformChoice, UniformRanking)


def _pick(each: Mass, value: Array) -> Mass:
    """The entry of the last axis that `value` numbers."""
    chosen = value[..., None] == jnp.arange(jnp.shape(each.log)[-1])
    possible = (chosen & each.possible).any(-1)
    log = jnp.where(possible, jnp.where(chosen, each.log, 0).sum(-1), -jnp.inf)
    return Mass(jnp.where(chosen, each.probability, 0).sum(-1), log, possible)
