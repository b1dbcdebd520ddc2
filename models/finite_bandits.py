"""Regret against the budget T in both regimes of Gaucher (2020), beside the paper's bounds.

With T = pN the upper bound is C (T/p)^(1/3) log(T/p)^(4/3), and the lower 0.01 (T/p)^(1/3). With
T = N^alpha / 2 they are C T^(1/(3 alpha)) log(T)^(4/3) and 0.01 T^(1/(3 alpha)). The paper gives
no C, so only the upper bound's shape is drawn. The lower bound is about the worst curve of a class,
not about this one.

    probmech run models/finite_bandits.py --set instance=multimodal --set alpha=0.8
"""

import numpy as np
import xarray as xr

import probmech as pb
from probmech import plotting
from probmech.bandits.instances import INSTANCES, draw
from probmech.core import validation
from probmech.core.provenance import stamp

POLICIES = ("ucbf", "smooth")


def budgets_and_bounds(sizes, p, alpha):
    fixed, shrinking = np.maximum(np.round([p * sizes, sizes**alpha / 2]), 1)
    rate = np.array([(fixed / p) ** (1 / 3), shrinking ** (1 / (3 * alpha))])
    dims = ("regime", "actions")
    return xr.Dataset(
        {
            "budget": (dims, np.array([fixed, shrinking], int)),
            "upper_bound_shape": (dims, rate * np.log([fixed / p, shrinking]) ** (4 / 3)),
            "lower_bound": (dims, 0.01 * rate),
        },
        {"regime": [f"T = {p:g} N", f"T = N^{alpha:g} / 2"], "actions": sizes},
    )


def regrets(curve, actions, budgets, replicates, seed):
    """Regret over (regime, policy, replicate), all on the same data."""
    rng = np.random.default_rng(validation.seed_sequence(seed, actions))
    rewards, covariates, means = draw(curve, actions, replicates, rng)

    def regret(budget, policy):
        return pb.allocate(
            rewards, covariates, budget, policy=policy, means=means, seed=seed
        ).regret

    return [[regret(budget, policy) for policy in POLICIES] for budget in budgets]


def study(
    *,
    instance="unimodal",
    sizes=(1_000, 3_000, 10_000, 30_000, 100_000),
    p=0.3,
    alpha=0.85,
    replicates=20,
    seed=0,
):
    if instance not in INSTANCES:
        raise ValueError(f"instance must be one of {list(INSTANCES)}, got {instance!r}.")
    if not 2 / 3 < alpha <= 1:
        raise ValueError(f"The paper's bounds need 2/3 < alpha <= 1, got {alpha!r}.")
    sizes = np.unique([validation.count("sizes", size) for size in np.ravel(sizes)])
    replicates = validation.count("replicates", replicates, least=2)
    result = budgets_and_bounds(sizes, validation.fraction("p", p), alpha)
    found = [
        regrets(INSTANCES[instance], n, result.budget.sel(actions=n).values, replicates, seed)
        for n in sizes
    ]
    result["regret"] = (("actions", "regime", "policy", "replicate"), np.array(found))
    result = result.assign_coords(policy=list(POLICIES), instance=instance)
    return stamp(result, "finite_bandits", seed=seed, options={"p": p, "alpha": alpha})


def mean_and_error(regret):
    return regret.mean("replicate"), regret.std("replicate", ddof=1) / regret.replicate.size**0.5


def summary(result):
    rows = []
    for regime, actions in result.budget.to_series().index:
        point = result.sel(regime=regime, actions=actions)
        cells = [f"{m:.1f} ± {e:.1f}" for m, e in np.transpose(mean_and_error(point.regret))]
        bounds = [f"{point.upper_bound_shape:.0f}", f"{point.lower_bound:.2f}"]
        rows.append([regime, actions, int(point.budget), *cells, *bounds])
    header = ["regime", "N", "T", *result.policy.values, "upper bound / C", "lower bound"]
    title = f"Mean regret ± standard error on {result.instance.item()}:"
    return f"{title}\n{plotting.table(header, rows)}"


def plot(result):
    figure, axes = plotting.panels(1, 2, size=(11, 4.2), sharey=True)
    for ax, regime in zip(axes, result.regime.values, strict=True):
        line = result.sel(regime=regime)
        for number, policy in enumerate(result.policy.values):
            mean, error = mean_and_error(line.regret.sel(policy=policy))
            ax.errorbar(line.budget, mean, 2 * error, label=policy, **plotting.series(number))
        ucbf, shape = line.regret.sel(policy="ucbf").mean("replicate"), line.upper_bound_shape
        above = shape * (ucbf / shape).max()
        ax.plot(line.budget, above, "--", color="grey", label="upper bound, least C that fits")
        ax.plot(line.budget, line.lower_bound, ":", color="grey", label="lower bound")
        ax.set(xscale="log", yscale="log", xlabel="budget T", title=regime)
    axes[0].set_ylabel(f"regret on {result.instance.item()}")
    plotting.legend(axes[-1])
    return figure
