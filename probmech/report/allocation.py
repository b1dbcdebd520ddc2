"""Where a budget went, and how regret grew."""

from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from probmech.core import text
from probmech.core.provenance import record

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_POLICIES = {"ucbf": "UCBF", "smooth": "The smooth policy"}
_MAX_POINTS = 2000

_BY_BIN = ("available", "taken", "bin_low", "bin_high", "bin_reward")
NEEDS = {"reward": (..., "step")} | dict.fromkeys(_BY_BIN, (..., "bin"))


def summary(result: xr.Dataset, *, rows: int | None = 12) -> str:
    """Neighbouring bins are pooled until they fit in `rows`."""
    fields = [("Mean reward", _estimate(result["reward"].mean("step")) if _steps(result) else "")]
    if "regret" in result:
        random = _estimate(result["random_regret"])
        fields.append(("Regret", f"{_estimate(result['regret'])}; at random it would be {random}"))
    fields += [("Note", note) for note in record(result).get("notes", ())]
    return "\n".join([_headline(result), text.fields(fields), "", _table(_regions(result, rows))])


def plot(result: xr.Dataset, *, ax: Axes | None = None) -> Figure:
    """Your own `ax` gets the first panel only."""
    from probmech.report.shared import style

    if ax is not None:
        _draw_budget(ax, result)
        return style.canvas(ax)[0]
    figure, (left, right) = style.panels(1, 2, size=(10.5, 4))
    figure.suptitle(_headline(result))
    _draw_budget(left, result)
    _draw_growth(right, result)
    return figure


def _steps(result: xr.Dataset) -> int:
    return result.sizes["step"]


def _runs(result: xr.Dataset) -> int:
    return result["taken"].size // result.sizes["bin"]


def _over_runs(values: xr.DataArray, keep: str) -> list[Any]:
    return [dim for dim in values.dims if dim != keep]


def _headline(result: xr.Dataset) -> str:
    options, runs = record(result).get("options", {}), _runs(result)
    taken, actions = (int(result[name].sum()) // runs for name in ("taken", "available"))
    who = _POLICIES.get(options.get("policy"), "The policy")
    line = f"{who} took {taken:,} of {text.plural(actions, 'action')}"
    if runs > 1:
        line += f" in each of {runs:,} replicates"
    if "lottery" in result and taken < options.get("budget", 0):
        line += f", with {options['budget'] - taken:,} left to spend"
    return line + "."


def _estimate(values: xr.DataArray) -> str:
    """The mean, with its standard error if there are replicates."""
    mean = f"{float(values.mean()):.5g}"
    if values.size == 1:
        return mean
    return f"{mean} (standard error {float(values.std(ddof=1)) / values.size**0.5:.2g})"


def _regions(result: xr.Dataset, most: int | None) -> xr.Dataset:
    """Totals for groups of neighbouring bins that hold actions, averaged over replicates."""
    counts = result[[name for name in ("available", "taken", "oracle_taken") if name in result]]
    counts["paid"] = result["bin_reward"].fillna(0) * result["taken"]
    runs = _over_runs(result["taken"], "bin")
    bins = counts.mean(runs).assign(
        low=result["bin_low"].min(runs), high=result["bin_high"].max(runs)
    )
    bins = bins.isel(bin=bins["available"].values > 0)
    size = bins.sizes["bin"]
    regions = bins.assign_coords(region=("bin", np.arange(size) * min(most or size, size) // size))
    pooled = regions.groupby("region")
    return pooled.sum().assign(low=pooled.min()["low"], high=pooled.max()["high"])


def _table(regions: xr.Dataset) -> str:
    def shares(name: str) -> list[str]:
        return [f"{share:.0%}" for share in (regions[name] / regions["available"]).values]

    ends = zip(regions["low"].values, regions["high"].values, strict=True)
    paid = zip(regions["paid"].values, regions["taken"].values, strict=True)
    columns = {
        "covariates": [f"{low:.5g} to {high:.5g}" for low, high in ends],
        "actions": [f"{count:,.0f}" for count in regions["available"].values],
        "taken": [f"{count:,.0f}" for count in regions["taken"].values],
        "share": shares("taken"),
        **({"oracle's share": shares("oracle_taken")} if "oracle_taken" in regions else {}),
        "mean reward": [f"{total / taken:.4g}" if taken else "-" for total, taken in paid],
    }
    return text.table(list(columns), list(zip(*columns.values(), strict=True)))


def _draw_budget(ax: Axes, result: xr.Dataset) -> None:
    from probmech.report.shared import style

    regions = _regions(result, 100)
    # Tied covariates make bins of no width, so the axis counts actions and the ticks name values.
    edges = np.append(0, regions["available"].cumsum())
    ax.stairs(
        regions["taken"] / regions["available"], edges, fill=True, color=style.SKY, label="policy"
    )
    if "oracle_taken" in regions:
        ax.stairs(
            regions["oracle_taken"] / regions["available"], edges, color=style.BLACK, label="oracle"
        )
        ax.legend(loc="upper center", ncols=2, frameon=False)
    values = np.append(regions["low"], regions["high"][-1])
    ticks = np.unique(np.linspace(0, len(edges) - 1, 6).round().astype(int))
    ax.set_xticks(edges[ticks], [f"{value:.4g}" for value in values[ticks].round(12)])
    ax.set_yticks(np.linspace(0, 1, 6))
    ax.set(xlim=(0, edges[-1]), ylim=(0, 1.15))
    ax.set(xlabel="covariate, spaced by rank", ylabel="share of the actions taken")


def _draw_growth(ax: Axes, result: xr.Dataset) -> None:
    from probmech.report.shared import style

    known = "regret_so_far" in result
    ax.set(xlabel="step", ylabel="regret so far" if known else "total reward so far")
    if not _steps(result):
        return
    curves = result["regret_so_far"] if known else result["reward"].cumsum("step")
    shown = np.linspace(0, _steps(result) - 1, min(_steps(result), _MAX_POINTS)).astype(int)
    values = curves.isel(step=shown).transpose(..., "step").values.reshape(-1, len(shown))
    steps = result["step"].values[shown]
    ax.plot(steps, values.mean(0), color=style.BLUE, label="mean")
    if len(values) > 1:
        low, high = np.percentile(values, [10, 90], axis=0)
        ax.fill_between(
            steps, low, high, color=style.BLUE, alpha=0.18, lw=0, label="middle 80% of runs"
        )
        ax.legend(frameon=False)
