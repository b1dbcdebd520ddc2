"""Figure 2a of Hu, Zhang and Li (2019): the levels that CABS explores, on the exact curve.

probmech run models/testbed_curve.py
"""

import numpy as np
from testbed import AS_PRINTED, exact_mean, exact_robustness, margin

import probmech as pb
from probmech import plotting


def study(c0=0.5, delta=0.2, seed=0, **options):
    settings = AS_PRINTED | options
    result = pb.cabs(margin.with_params(c0=c0), delta=delta, seed=seed, **settings)
    # Algorithm 1's error bound: Hoeffding's, at the error rate that Algorithm 3 gives one test.
    alpha = (1 - (1 - delta) ** (1 / (settings["depth"] + settings["test_ends"]))) / 2
    draws = result.margin_draws.where(result.margin_draws > 0)
    levels = np.linspace(0, 1, 1001)
    return result.assign(
        error_bound=np.sqrt(np.log(1 / alpha) / (2 * draws)),
        exact_mean=("level", exact_mean(levels, c0)),
        exact_robustness=exact_robustness(c0),
    ).assign_coords(level=levels)


def summary(result):
    return f"{pb.summary(result)}\n\nIn closed form, R = {result.exact_robustness.item():.5f}."


def plot(result):
    figure, (whole, near) = plotting.panels(1, 2, size=(10, 4.2))
    tried = result.isel(constraint=0)
    for ax in (whole, near):
        ax.axhline(0, color="grey", linewidth=0.8)
        ax.axvspan(result.lower, result.upper, color=plotting.colour(3), alpha=0.3, label="bracket")
        ax.plot(result.level, result.exact_mean, color="black", label="exact mean")
        bars = {"fmt": "s", "color": plotting.colour(0), "markersize": 4, "capsize": 3}
        label = "average at an explored level,\nwith CABS's error bound"
        ax.errorbar(tried.gamma, tried.margin_mean, tried.error_bound, label=label, **bars)
        ax.set(xlabel="level of bounded rationality γ", ylabel="margin")
    whole.set_title("CABS on the testbed")
    whole.legend(frameon=False, loc="lower left")

    reach = max(2 * float(result.upper - result.lower), 0.01)
    window = float(result.lower) - reach, float(result.upper) + reach
    height = 2 * float(abs(result.exact_mean.sel(level=slice(*window))).max())
    near.set(title="Around the root", xlim=window, ylim=(-height, height))
    return figure
