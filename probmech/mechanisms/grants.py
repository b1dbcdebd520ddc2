"""Awarding a fixed number of grants on self-reported scores."""

import warnings
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from probmech.bandits import inputs, visits
from probmech.bandits.policies import build_policy, cautions
from probmech.core import validation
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
        scores = _scores(reports, budget)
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
    covariate_bounds: tuple[float, float] = (0, 1),
) -> Callable[..., jax.Array]:
    """The mechanism that funds candidates in turn, learning from them what each report is worth.

    It is `mechanism(reports, *, reward)`, where `reward` is the world's site of that name: what
    each candidate would yield. Only those of funded candidates affect the choice. The outcome is
    1.0 for each candidate who is funded, and 0.0 for the others.

    Parameters
    ----------
    budget, policy, bounds, bins, delta
        As for `pb.allocate`, with the reports as covariates.
    covariate_bounds
        The range of reports that UCBF splits evenly. The smooth policy uses their ranks.

    Notes
    -----
    Traced code cannot raise. A reward or, for UCBF, a report outside its bounds makes the outcome
    NaN, which a margin refuses.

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
    scale, span = inputs.scale("bounds", bounds), inputs.scale("covariate_bounds", covariate_bounds)

    def bandit(reports: ArrayLike, *, reward: ArrayLike) -> jax.Array:
        scores, rewards = _scores(reports, budget), jnp.asarray(reward, float)
        n = len(scores)
        if rewards.shape != (n,):
            raise ModelError(
                f"reward needs one entry for each of {n} reports, got {rewards.shape}."
            )
        rule = build_policy(policy, n, budget, bins, delta)
        for caution in cautions(rule, n, budget):
            warnings.warn(caution, stacklevel=2)
        valid = _within(rewards, scale) & ~jnp.isnan(scores).any()
        if policy == "ucbf":
            valid, scores = valid & _within(scores, span), span.to_unit(scores)
        return jnp.where(valid, _funded(rule, scores, scale.to_unit(rewards), budget), jnp.nan)

    return bandit


def _funded(policy: visits.Policy, scores: jax.Array, rewards: jax.Array, budget: int) -> jax.Array:
    n = len(scores)
    drawn = visits.Luck(luck("lottery", n), luck("tie_break", policy.bins))
    queue, plan = visits.line_up(policy, scores, drawn, budget)
    state, _ = visits.spend(plan, rewards[queue])
    bins = jnp.searchsorted(plan.edges, jnp.arange(n), side="right") - 1
    taken = jnp.arange(n) < (plan.edges[:-1] + state.taken)[bins]
    return jnp.zeros(n).at[queue].set(taken * 1.0)


def _scores(reports: ArrayLike, budget: int) -> jax.Array:
    scores = jnp.asarray(reports, float)
    if scores.ndim != 1 or len(scores) < budget:
        raise ModelError(
            f"A budget of {budget:,} needs one report each from at least as many candidates, got "
            f"reports of shape {scores.shape}."
        )
    return scores


def _within(values: jax.Array, scale: inputs.Scale) -> jax.Array:
    return ((values >= scale.low) & (values <= scale.high)).all()
