"""Table 3 of Hu, Zhang and Li (2019): how much bias before an auction loses to posted prices?

BFM, with workers who overstate their wages, must hire as many as BP-UCB does from unbiased ones.
The paper omits BP-UCB's prices. The default grid was fitted to its table, and others move R a lot.

    probmech run models/procurement.py
    probmech run models/procurement.py --set n=400 --set prices=[0.25,0.5,0.75,1]
"""

import numpy as np
import xarray as xr

import probmech as pb
from probmech import plotting
from probmech.mechanisms import bfm_game, bp_ucb_game, recruited

PRICES = tuple(np.arange(11) / 10)
SHAPES, WORKERS, BUDGET = (0.5, 1.0, 2.0), (300, 350, 400, 450, 500, 550), 75
PUBLISHED = xr.DataArray(
    [
        [0.89, 0.77, 0.63, 0.55, 0.53, 0.43],
        [1.00, 1.00, 0.90, 0.80, 0.72, 0.70],
        [1.00, 1.00, 1.00, 1.00, 1.00, 0.97],
    ],
    {"shape": list(SHAPES), "n": list(WORKERS)},
)


def auction_against_posted_prices(n, budget=BUDGET, prices=PRICES):
    world = pb.worlds.BetaWages(n)
    return pb.performance_margin(
        bfm_game(world, budget),
        pb.agents.biased_worker,
        recruited,
        threshold=pb.Baseline(bp_ucb_game(world, budget, prices)),
        bounds=(0, n),
    )


def study(shape=SHAPES, n=WORKERS, budget=BUDGET, prices=PRICES, seed=0, executor=None, **options):
    grid = {"shape": np.atleast_1d(shape).astype(float), "n": np.atleast_1d(n).tolist()}
    compiled = {n: auction_against_posted_prices(n, budget, prices) for n in grid["n"]}

    def build(shape, n):
        return compiled[n].with_params(shape=shape)

    result = pb.sweep(build, grid, seed=seed, executor=executor, **options)
    return result.assign(published=PUBLISHED.where(budget == BUDGET))


def plot(result):
    figure = pb.plot(result, x="n", heatmap=False)
    [ax] = figure.axes
    for index, row in enumerate(result.published):
        if row.notnull().any():
            colour, label = (
                plotting.series(index)["color"],
                f"{row['shape'].item():g}, as published",
            )
            ax.plot(row.n, row, "x", color=colour, markersize=8, label=label)
    ax.set(xlabel="number of workers n")
    plotting.legend(ax, title="shape")
    return figure
