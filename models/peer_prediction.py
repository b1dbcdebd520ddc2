"""Figure 3 and Table 2 of Hu, Zhang and Li (2019): peer prediction against bad-mouthers.

probmech run models/peer_prediction.py
"""

import functools

import numpy as np
import xarray as xr

import probmech as pb
from probmech import plotting
from probmech.mechanisms import (
    dgms_game,
    jf09,
    jf09_design,
    jf09_game,
    mrz_game,
    output_agreement_game,
    rf15_game,
)


def jf09_with_payments_as_parameter(world):
    """JF09 is designed anew for each prior. Passing its table in saves compiling each time."""
    return jf09_game(world, designed_for=world).replace(
        mechanism=jf09,
        params={**world.params, "payments": jf09_design(world).payments},
        utility_bounds=lambda *, payments: (0, 2 * payments.max()),
    )


GAMES = {
    "OA": output_agreement_game,
    "MRZ-quadratic": lambda world: mrz_game(world, "quadratic"),
    "MRZ-spherical": lambda world: mrz_game(world, "spherical"),
    "MRZ-log": lambda world: mrz_game(world, "log"),
    "JF09": jf09_with_payments_as_parameter,
    "RF15-m3": lambda world: rf15_game(world, peers=3),
    "RF15-m10": lambda world: rf15_game(world, peers=10),
    "DGMS-task": lambda world: dgms_game(world, "task"),
    "DGMS-strategy": lambda world: dgms_game(world, "strategy"),
}
PRIORS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)


def declare(mechanism, world):
    whole_strategy = {"deviations": pb.mechanisms.signal_maps(2), "ex_ante": True}
    options = whole_strategy if mechanism == "DGMS-strategy" else {}
    return pb.incentive_margin(GAMES[mechanism](world), pb.agents.bad_mouther, focal=[0], **options)


def study(mechanism=tuple(GAMES), prior=PRIORS, accuracy=0.8, seed=0, executor=None, **options):
    names, priors = np.atleast_1d(mechanism).tolist(), np.atleast_1d(prior).tolist()
    if not set(names) <= set(GAMES):
        raise ValueError(f"mechanism must be among {list(GAMES)}, got {mechanism!r}.")
    world = functools.partial(pb.worlds.HiddenState, accuracy=accuracy)
    compiled = {name: declare(name, world()) for name in names}

    def build(mechanism, prior):
        return compiled[mechanism].with_params(**GAMES[mechanism](world(prior)).params)

    grid = {"mechanism": names, "prior": priors}
    result = pb.sweep(build, grid, seed=seed, executor=executor, **options)
    designs = [jf09_design(world(p)) for p in priors]
    holds = np.int8([(design.condition_a, design.condition_b) for design in designs]).T
    conditions = xr.DataArray(holds, {"condition": ["A", "B"], "prior": priors})
    return result.assign(jf09_condition=conditions)


def summary(result):
    rows = [
        [str(row.condition.values), *np.where(row, "yes", "no")] for row in result.jf09_condition
    ]
    table_2 = plotting.table(["prior", *result.prior.values], rows)
    figure_3 = pb.summary(result.drop_dims("condition"), rows=None)
    return f"{figure_3}\n\nThe conditions that set JF09's payments (Table 2):\n{table_2}"


def plot(result):
    figure = pb.plot(result.drop_dims("condition"), x="prior", heatmap=False)
    figure.axes[0].set(xlabel="prior probability of state 0")
    return figure
