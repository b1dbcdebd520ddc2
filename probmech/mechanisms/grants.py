"""Awarding a fixed number of grants on self-reported scores."""

import warnings
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from probmech.bandits import inputs, visits
from probmech.bandits.policies import build_policy, cautions
from probmech.bandits.ucbf import fills_unit_interval, mean_ranks
from probmech.core import validation
from probmech.core.requirements import require
from probmech.mechanisms.inputs import in_order, numbers, one_each
from probmech.mechanisms.ties import luck
from probmech.protocol import ModelError


def fund_best_reports(budget: int) -> Callable[[ArrayLike], jax.Array]:
    """The mechanism that funds the `budget` highest reports, breaking ties by lottery.

    Its outcome is 1.0 for each candidate who is funded, and 0.0 for the others.

    Examples
    --------
    >>> import numpyro, probmech as pb
    >>> mechanism = numpyro.handlers.seed(pb.mechanisms.fund_best_reports(2), 0)
    >>> mechanism([0.2, 0.9, 0.1, 0.6]).tolist()
    [0.0, 1.0, 0.0, 1.0]
    """
    budget = validation.count("budget", budget)

    def best_reports(reports: ArrayLike) -> jax.Array:
        scores = jnp.asarray(in_order(_scores(reports, budget)), float)
        best_first = jnp.lexsort((luck("lottery", len(scores)), -scores))
        funded = jnp.zeros(len(scores)).at[best_first[:budget]].set(1)
        return jnp.where(jnp.isnan(scores).any(), jnp.nan, funded)

    return best_reports


def fund_by_bandit(
    budget: int,
    *,
    policy: str = "smooth",
    bounds: tuple[float, float] = (0, 1),
    bins: int | None = None,
    delta: float | None = None,
    covariate_bounds: tuple[float, float] | None = None,
) -> Callable[..., jax.Array]:
    """The mechanism that funds candidates in turn, learning from them what each report is worth.

    It is `mechanism(reports, *, reward)`, where `reward` is the world's site of that name: what
    each candidate would yield. Only those of funded candidates affect the choice. The outcome is
    1.0 for each candidate who is funded, and 0.0 for the others.

    Parameters
    ----------
    budget, policy, bounds, bins, delta, covariate_bounds
        As for `pb.allocate`, with the reports as covariates. A reward or a report outside its
        bounds is an error.

    Examples
    --------
    >>> import numpy as np, numpyro, probmech as pb
    >>> mechanism = numpyro.handlers.seed(pb.mechanisms.fund_by_bandit(30), 0)
    >>> reports = np.linspace(0, 1, 100)
    >>> funded = mechanism(reports, reward=reports < 0.5)
    >>> int(funded.sum()), bool(funded[:50].sum() > 20)
    (30, True)
    """
    budget = validation.count("budget", budget)
    build_policy(policy, budget, budget, bins, delta)  # refuses bad options before any trace
    scale = inputs.scale("bounds", bounds)
    span = None if covariate_bounds is None else inputs.scale("covariate_bounds", covariate_bounds)

    def bandit(reports: ArrayLike, *, reward: ArrayLike) -> jax.Array:
        scores, rewards = _scores(reports, budget), numbers("reward", reward) * 1.0
        n = len(scores)
        if rewards.shape != (n,):
            raise ModelError(
                f"reward needs one entry for each of {n} reports, got {rewards.shape}."
            )
        rule = build_policy(policy, n, budget, bins, delta)
        for caution in cautions(rule, n, budget):
            warnings.warn(caution, stacklevel=2)
        valid = _within("reward", rewards, scale, "bounds") & (scores == scores).all()
        if span:
            valid &= _within("report", scores, span, "covariate_bounds")
        if policy != "ucbf":
            seen = in_order(scores)
        elif span:
            seen = span.to_unit(scores)
        else:
            seen = jnp.where(fills_unit_interval(scores), scores, mean_ranks(scores))
        funded = _funded(
            rule, jnp.asarray(seen, float), jnp.asarray(scale.to_unit(rewards)), budget
        )
        return jnp.where(valid, funded, jnp.nan)  # under a plain jit, NaN is the only way to object

    return bandit


def _funded(policy: visits.Policy, scores: jax.Array, rewards: jax.Array, budget: int) -> jax.Array:
    n = len(scores)
    drawn = visits.Luck(luck("lottery", n), luck("tie_break", policy.bins))
    queue, plan = visits.line_up(policy, scores, drawn, budget)
    state, _ = visits.spend(plan, rewards[queue])
    bins = jnp.searchsorted(plan.edges, jnp.arange(n), side="right") - 1
    taken = jnp.arange(n) < (plan.edges[:-1] + state.taken)[bins]
    return jnp.zeros(n).at[queue].set(taken * 1.0)


def _scores(reports: ArrayLike, budget: int) -> jax.Array | np.ndarray:
    scores = one_each("reports", reports)
    if len(scores) < budget:
        raise ModelError(
            f"A budget of {budget:,} needs one report each from at least as many candidates, got "
            f"reports of shape {scores.shape}."
        )
    return scores


def _within(
    name: str, values: jax.Array | np.ndarray, scale: inputs.Scale, option: str
) -> jax.Array:
    inside = (values >= scale.low) & (values <= scale.high)
    require(
        inside,
        f"A {name} is {{value}}, outside [{scale.low:g}, {scale.high:g}]. Declare the range that "
        f"such values can have with {option}=(low, high).",
        values,
    )
    return jnp.all(inside)
