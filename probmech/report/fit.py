"""A posterior from observed play, with its diagnostics and its predictive checks."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from probmech.core import text
from probmech.core.provenance import record
from probmech.report import chains, generic
from probmech.report.reading import notes_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

GROUPS = {"posterior", "prior", "sample_stats", "observed_data", "checks"}
HIGHEST_R_HAT = 1.01
MIN_EFFECTIVE = 400
MISFIT = 0.01  # a two-sided p-value, shared among the statistics
_MAX_PANELS = 6


def _is_whole(result: Any) -> bool:
    """Whether this is still a fit, with all its groups and draws."""
    return set(getattr(result, "children", ())) >= GROUPS and "draw" in result["posterior"].dims


def _scalars(group: Any) -> dict[str, np.ndarray]:
    """The draws over (chain, draw) of each entry of each variable, with the level first."""
    found = {}
    for name, array in sorted(group.data_vars.items(), key=lambda item: item[0] != "gamma"):
        array = array.transpose(..., "chain", "draw", missing_dims="ignore")
        for entry in np.ndindex(array.shape[: -1 - ("chain" in array.dims)]):
            found[f"{name}{list(entry) or ''}"] = chains.chains_of(array[entry])
    return found


def summary(result: Any, *, rows: int | None = 40) -> str:
    if not _is_whole(result):
        return generic.summary(result, rows=rows)
    draws = _scalars(result["posterior"])
    sizes = {name: chains.effective_size(values) for name, values in draws.items()}
    r_hats = {name: chains.r_hat(values) for name, values in draws.items()}
    cells = [
        [
            name,
            *(
                f"{x:.4g}"
                for x in (values.mean(), values.std(), *np.quantile(values, [0.05, 0.95]))
            ),
            f"{sizes[name]:.0f}",
            f"{r_hats[name]:.3f}",
        ]
        for name, values in draws.items()
    ]
    warnings = [*_of_chains(result, sizes, r_hats), *_of_data(result, draws), *_of_misfit(result)]
    remarks = text.fields([("Warning", warning) for warning in warnings] + notes_of(result))
    parts = [
        _headline(result, draws),
        text.table(["posterior of", "mean", "sd", "5%", "95%", "ESS", "R-hat"], cells, rows),
        _check_table(result["checks"], rows),
        remarks,
    ]
    return "\n\n".join(filter(None, parts))


def _headline(result: Any, draws: dict[str, np.ndarray]) -> str:
    actions, diverging = result["observed_data"]["action"], result["sample_stats"]["diverging"]
    parts = [dim for dim in actions.dims if dim not in ("round", "agent")]
    count, length = chains.chains_of(diverging).shape
    level = ""
    if "gamma" in draws:
        low, high = np.quantile(draws["gamma"], [0.05, 0.95])
        level = f"γ is in {text.bracket(low, high)} with posterior probability 90%. "
    return text.paragraph(
        f"{level}Fitted to {text.plural(int(actions.notnull().any(parts).sum()), 'action')} in "
        f"{text.plural(actions['round'].size, 'round')} by NUTS: {text.plural(count, 'chain')} of "
        f"{text.plural(length, 'draw')}, with {text.plural(int(diverging.sum()), 'divergence')}."
    )


def _check_table(checks: Any, rows: int | None) -> str:
    low, high = _predicted_quantiles(checks, [0.05, 0.95])
    columns = checks["statistic"].values, checks["observed"].values, low, high, checks["p_value"]
    cells = [
        [text.shorten(name), f"{seen:.4g}", f"{below:.4g} to {above:.4g}", f"{float(p):.3f}"]
        for name, seen, below, above, p in zip(*columns, strict=True)
    ]
    return text.table(["predictive check", "observed", "predicted (90%)", "p-value"], cells, rows)


def _predicted_quantiles(checks: Any, levels: list[float]) -> np.ndarray:
    predicted = checks["predicted"].transpose(..., "statistic").values
    return np.quantile(predicted.reshape(-1, predicted.shape[-1]), levels, axis=0)


def _of_chains(result: Any, sizes: dict[str, float], r_hats: dict[str, float]) -> Iterator[str]:
    if result["sample_stats"]["diverging"].any():
        yield (
            "Steps diverged, so the draws may miss part of the posterior. Raise target_accept. If "
            "the data rule out some values of a parameter, let its prior exclude them too."
        )
    if unmixed := [name for name, r_hat in r_hats.items() if r_hat > HIGHEST_R_HAT]:
        yield (
            f"The chains disagree on {_names(unmixed)} (R-hat above {HIGHEST_R_HAT}). Raise draws "
            "and warmup. If hidden states can swap their names, let a prior tell them apart."
        )
    if thin := [name for name, size in sizes.items() if not size >= MIN_EFFECTIVE]:
        yield f"Fewer than {MIN_EFFECTIVE} effective draws of {_names(thin)}. Raise draws."


def _of_data(result: Any, draws: dict[str, np.ndarray]) -> Iterator[str]:
    if "gamma" in draws:
        spread, error = (
            float(result["prior"]["gamma"].std()),
            float(result["checks"]["gamma_error"]),
        )
        cure = "Fix a parameter, or observe types, more rounds or more agents in each round."
        if error == math.inf:
            yield (
                "γ is not identified: other values of it fit the data just as well, so its "
                f"interval rests on the priors, whatever R-hat says. {cure}"
            )
        elif error > spread or draws["gamma"].std() > 0.8 * spread:
            yield f"γ is weakly identified: its interval rests largely on the priors. {cure}"
    if ignored := [name for name in record(result).get("ignored", ()) if name != "gamma"]:
        yield f"The likelihood is flat in {_names(ignored)}, so the prior decides there."


def _misfits(checks: Any) -> np.ndarray:
    p = checks["p_value"].values
    # Among few simulated data sets a p-value of 0 is no surprise, so the gap must be large too.
    predicted = checks["predicted"].transpose(..., "statistic").values.reshape(-1, len(p))
    far = abs(checks["observed"].values - predicted.mean(0)) > 3 * predicted.std(0)
    return far & (2 * np.minimum(p, 1 - p) < MISFIT / len(p))


def _of_misfit(result: Any) -> Iterator[str]:
    checks = result["checks"]
    if missed := checks["statistic"].values[_misfits(checks)].tolist():
        yield (
            f"The model does not reproduce the {_names(missed)}. Change the world or the agent "
            "before you trust γ or a robustness that follows from it."
        )


def _names(names: list[str]) -> str:
    more = f" and {len(names) - 5} more" if len(names) > 5 else ""
    return ", ".join(map(text.shorten, names[:5])) + more


def plot(result: Any, *, ax: "Axes | None" = None) -> "Figure":
    from probmech.report import style

    if not _is_whole(result):
        return generic.plot(result, ax=ax)
    draws, prior = _scalars(result["posterior"]), _scalars(result["prior"])
    names = list(draws)[:_MAX_PANELS]
    if ax is not None:
        _marginal(ax, names[0], draws[names[0]], prior.get(names[0]))
        return style.canvas(ax)[0]
    checks = result["checks"]
    # Misfits come first, then the last statistics, which concern agreement.
    shown = np.lexsort([-np.arange(checks.sizes["statistic"]), ~_misfits(checks)])[:2]
    count = len(names) + len(shown)
    columns = 2 if count == 4 else min(count, 3)
    rows = math.ceil(count / columns)
    figure, axes = style.panels(rows, columns, size=(4.2 * columns, 3.2 * rows))
    for panel, name in zip(axes, names, strict=False):
        _marginal(panel, name, draws[name], prior.get(name))
    for panel, at in zip(axes[len(names) :], shown, strict=False):
        _check(panel, checks.to_dataset().isel(statistic=at))
    for panel in axes[0], axes[len(names)]:
        panel.legend(frameon=False, fontsize="small")
    for unused in axes[count:]:
        unused.remove()
    return figure


def _marginal(ax: "Axes", name: str, draws: np.ndarray, prior: np.ndarray | None) -> None:
    from probmech.report import style

    edges = np.histogram_bin_edges(draws, 30)
    ax.hist(draws.ravel(), edges.tolist(), density=True, color=style.SKY, label="posterior")
    for number, chain in enumerate(draws):
        heights = np.histogram(chain, edges, density=True)[0]
        ax.stairs(heights, edges, color=style.BLUE, lw=0.5, label=None if number else "each chain")
    if prior is not None:
        coarse = edges[::10]
        heights = np.histogram(prior, coarse)[0] / prior.size / np.diff(coarse)
        ax.stairs(heights, coarse, baseline=None, color=style.BLACK, linestyle="--", label="prior")
    ax.set(xlabel=style.LEVEL if name == "gamma" else style.escape(name), ylabel="density")


def _check(ax: "Axes", check: xr.Dataset) -> None:
    from probmech.report import style

    predicted = check["predicted"].values.ravel()
    # Shares take evenly spaced values, and bins that straddle them would look ragged.
    distinct = np.unique(predicted)
    step = np.diff(distinct).min() if len(distinct) > 1 else 0.01
    width = step * max(math.ceil(np.ptp(distinct) / step / 30), 1)
    edges = np.arange(distinct[0] - step / 2, distinct[-1] + width, width)
    ax.hist(predicted, edges.tolist(), color=style.GREY, alpha=0.6, label="predicted")
    ax.axvline(float(check["observed"]), color=style.VERMILION, label="observed")
    ax.set(xlabel=style.escape(check["statistic"].item()), ylabel="simulated data sets")
