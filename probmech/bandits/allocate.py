"""`allocate`: one entry for rewards from an array, a function or a margin."""

import dataclasses
from typing import Any

import xarray as xr

from probmech.bandits import inputs
from probmech.bandits.allocator import Allocator
from probmech.bandits.arrays import run_arrays
from probmech.bandits.draws import allocate_draws, margin_scale
from probmech.bandits.outcome import allocation
from probmech.bandits.problem import Problem
from probmech.protocol import Margin


def allocate(
    rewards: Any,
    covariates: Any,
    budget: int,
    *,
    policy: str = "smooth",
    bounds: tuple[float, float] | None = None,
    means: Any = None,
    replicates: int | None = None,
    bins: int | None = None,
    delta: float | None = None,
    covariate_bounds: tuple[float, float] | None = None,
    seed: int = 0,
    progress: bool | None = None,
) -> xr.Dataset:
    """Take `budget` of N actions, none twice, learning on the way which covariates pay.

    Parameters
    ----------
    rewards
        N potential rewards, of which the policy sees only those it takes; or `reward(index)`,
        called once for each action taken; or a margin with one constraint, which is drawn at an
        action's covariate and rescaled to [0, 1].
    covariates
        One number for each action: on any scale, in any order, with ties or without.
    budget
        How many actions to take, from 1 to N.
    policy : {"smooth", "ucbf"}
        "smooth" has far less regret in practice, but no theorem. "ucbf" is Gaucher's (2020).
    bounds
        `(low, high)` for a reward, if not `(0, 1)`.
    means
        Each action's expected reward (for a margin, its mean), if known. Used only for regret.
    replicates
        How many independent runs to make. Arrays may have a row for each, which implies it.
    bins, delta
        UCBF's K and delta. The paper's are floor(N^(1/3) log(N)^(-2/3)) and N^(-4/3).
    covariate_bounds
        The range that UCBF splits evenly. By default that is [0, 1] if the covariates lie in it
        and fill it; otherwise UCBF splits their ranks. The smooth policy always does.
    seed
        The root of all randomness.
    progress
        Whether to show a bar while a function or a margin is called.

    Returns
    -------
    xarray.Dataset
        Over `step`: `chosen` (a position in the covariates), `covariate`, `reward`, and the
        `label` of a pandas Series. Over `bin`: `available`, `taken`, `bin_low`, `bin_high` and
        `bin_reward`. With `means`: `regret`, `regret_so_far`, `random_regret`, `oracle_taken`.
        With replicates, each has `replicate` as its first dimension.

    Examples
    --------
    >>> import numpy as np, probmech as pb
    >>> rng = np.random.default_rng(0)
    >>> score = rng.random(2000)
    >>> result = pb.allocate(rng.random(2000) < score, score, budget=500, means=score)
    >>> result.chosen.shape, bool(result.regret < result.random_regret / 5)
    ((500,), True)
    """
    problem = Problem.state(
        covariates,
        budget,
        policy=policy,
        bounds=(0, 1) if bounds is None else bounds,
        means=means,
        bins=bins,
        delta=delta,
        covariate_bounds=covariate_bounds,
        seed=seed,
    )
    at_hand = not (callable(rewards) or isinstance(rewards, Margin))
    values = inputs.per_action("rewards", rewards, problem.actions) if at_hand else None
    replicates = inputs.count_replicates(
        replicates, rewards=values, covariates=problem.covariates, means=problem.means
    )
    if values is not None:
        problem.scale.check("rewards", values, "bounds")
        labels = inputs.shared_labels(covariates=covariates, rewards=rewards, means=means)
        problem = dataclasses.replace(problem, labels=labels)
        runs = run_arrays(problem, values, range(replicates or 1))
        return allocation(problem, runs, replicated=replicates is not None)
    if isinstance(rewards, Margin):
        return allocate_draws(rewards, margin_scale(rewards, bounds), problem, replicates, progress)
    if replicates is not None:
        raise ValueError(
            "reward(index) is called at most once for each action, so it cannot serve replicates. "
            "Call allocate once for each seed."
        )
    return Allocator.of(problem).run(rewards, progress=progress)
