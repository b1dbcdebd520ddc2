"""Figure 2b of Hu, Zhang and Li (2019): each solver's average regret on the testbed.

A draw at level gamma costs |E Q(gamma)|, so a low regret means drawing near the root early.

    probmech run models/testbed_regret.py
"""

from functools import partial

import numpy as np
import xarray as xr
from testbed import AS_PRINTED, exact_mean, margin

import probmech as pb
from probmech import plotting
from probmech.core.provenance import stamp
from probmech.core.validation import count, progress_bar, seed_sequence


def solvers(horizon, delta):
    """Those that stop by themselves are not told the horizon, which would change their course."""
    return {
        "CABS as printed": partial(pb.cabs, delta=delta, **AS_PRINTED),
        "CABS repaired": partial(pb.robustness, delta=delta, method="cabs"),
        "UCB1": partial(pb.ucb1, arms=512, max_draws=horizon),
        "adaptive-treed": partial(pb.treed_bandit, max_draws=horizon),
        "Monte Carlo grid": partial(pb.monte_carlo_grid, draws_per_arm=5000, max_draws=horizon),
        "betting": partial(pb.robustness, delta=delta, method="betting"),
    }


def landmarks(horizon):
    """The draws that the summary shows: powers of ten, and the last."""
    return [*10 ** np.arange(2, np.log10(horizon)).astype(int), horizon]


def study(c0=0.5, delta=0.2, horizon=15_000, runs=20, seed=0):
    horizon, runs = count("horizon", horizon, least=10), count("runs", runs, least=2)
    problem, mean = margin.with_params(c0=c0), partial(exact_mean, c0=c0)
    draws = np.union1d(np.geomspace(1, horizon, 200).round().astype(int), landmarks(horizon))
    named = solvers(horizon, delta)
    regret = [
        [
            pb.regret(solve(problem, seed=own, progress=False), mean, at=draws).values / draws
            for solve in named.values()
        ]
        for own in progress_bar(None, iterable=seed_sequence(seed).generate_state(runs).tolist())
    ]
    result = xr.Dataset(
        {"average_regret": (("run", "solver", "draws"), regret)},
        {"solver": list(named), "draws": draws},
    )
    return stamp(result, "regret", seed=seed, options={"c0": c0, "delta": delta})


def mean_and_error(result):
    regret = result.average_regret
    error = regret.std("run", ddof=1, skipna=False) / np.sqrt(result.sizes["run"])
    return regret.mean("run", skipna=False), error


def summary(result):
    mean, error = mean_and_error(result.sel(draws=landmarks(result.draws[-1].item())))
    rows = [
        [name, *(f"{m:.4f} ± {e:.4f}" for m, e in zip(means, errors, strict=True))]
        for name, means, errors in zip(mean.solver.values, mean.values, error.values, strict=True)
    ]
    title = f"Average regret after T draws: mean ± standard error of {result.sizes['run']} runs"
    return f"{title}\n{plotting.table(['T', *(f'{t:,}' for t in mean.draws.values)], rows)}"


def plot(result):
    figure, ax = plotting.canvas()
    means, errors = mean_and_error(result)
    for index, (mean, error) in enumerate(zip(means, errors, strict=True)):
        line = plotting.series(index) | {"markevery": 0.12}
        ax.plot(mean.draws, mean, label=mean.solver.item(), **line)
        ax.fill_between(mean.draws, mean - 2 * error, mean + 2 * error, fc=line["color"], alpha=0.2)
    ax.set(xlabel="draws T", ylabel="average regret L(T) / T", xscale="log", ylim=(0, None))
    ax.set_title(f"The testbed: mean of {result.sizes['run']} runs, ± 2 standard errors")
    plotting.legend(ax)
    return figure
