"""Table 1 of Hu, Zhang and Li (2019): how often the bracket misses the testbed's robustness.

probmech run models/testbed_errors.py
probmech run models/testbed_errors.py --set solver=betting --set delta=0.2
"""

import itertools
from functools import partial

import numpy as np
import xarray as xr
from testbed import AS_PRINTED, exact_robustness, margin

import probmech as pb
from probmech import plotting
from probmech.core.provenance import stamp
from probmech.core.validation import count, progress_bar, seed_sequence

# A higher floor keeps thousands of runs quick. It widens the bracket and leaves delta as it is.
PRINTED = AS_PRINTED | {"epsilon_floor": 0.008}
REPAIRS = {"rule": "valid", "test_ends": True, "gamma_c": 1}
SOLVERS = {
    "CABS as printed": partial(pb.cabs, **PRINTED),
    "CABS repaired": partial(pb.cabs, **PRINTED | REPAIRS),
    "betting": partial(pb.robustness, method="betting", width=0.02),
}


def study(c0=(0.5, 0.6, 0.7), delta=(0.99, 0.9), solver="CABS as printed", runs=200, seed=0):
    axes = {"solver": solver, "c0": c0, "delta": delta, "run": range(count("runs", runs))}
    axes = {name: np.atleast_1d(values).tolist() for name, values in axes.items()}
    if not set(axes["solver"]) <= set(SOLVERS):
        raise ValueError(f"solver must be among {list(SOLVERS)}, got {solver!r}.")
    problems = {c: margin.with_params(c0=c) for c in axes["c0"]}
    cases = list(itertools.product(*axes.values()))
    seeds = seed_sequence(seed).generate_state(len(cases), np.uint64).tolist()
    found = {"lower": [], "upper": [], "draws": []}
    for (name, c, d, _), own in zip(progress_bar(None, iterable=cases), seeds, strict=True):
        solved = SOLVERS[name](problems[c], delta=d, seed=own, progress=False)
        for key, values in found.items():
            values.append(solved[key].item())

    shape = [len(values) for values in axes.values()]
    result = xr.Dataset({key: (list(axes), np.reshape(v, shape)) for key, v in found.items()}, axes)
    truth = xr.DataArray([exact_robustness(c) for c in axes["c0"]], dims="c0")
    missed = (result.lower > truth) | (result.upper < truth)
    result = result.assign(exact_robustness=truth, error_rate=missed.mean("run"))
    return stamp(result, "error rates", seed=seed)


def summary(result):
    means = result.assign(width=result.upper - result.lower).mean("run").to_dataframe()
    rows = [
        [*row.Index, f"{row.error_rate:.3f}", f"{row.width:.4f}", f"{row.draws:,.0f}"]
        for row in means.reorder_levels(["solver", "c0", "delta"]).itertuples()
    ]
    header = ["solver", "c0", "delta", "error rate", "mean width", "mean draws"]
    return f"Brackets that miss R, in {result.sizes['run']} runs\n{plotting.table(header, rows)}"


def plot(result):
    figure, ax = plotting.canvas()
    rates = result.error_rate.stack(case=["c0", "delta"])
    places, width = np.arange(rates.sizes["case"]), 0.8 / len(rates)
    for index, rate in enumerate(rates):
        centres = places + (index + 0.5) * width - 0.4
        bars = ax.bar(centres, rate, width, color=plotting.colour(index), label=rate.solver.item())
        ax.bar_label(bars, fmt="%.3g", fontsize="x-small")
    ax.set_xticks(places, [f"C₀ = {c:g}\nδ = {d:g}" for c, d in rates.case.values])
    ax.set(ylabel="share of brackets that miss R", ylim=(0, None))
    ax.set_title(f"Error rates in {result.sizes['run']} runs, which may be as high as δ")
    plotting.legend(ax)
    return figure
