"""Raw draws of margins."""

from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from probmech.core import text
from probmech.report.shared.reading import by_constraint, levels_of, lowest_first, notes_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def summary(result: xr.Dataset, *, rows: int | None = 40) -> str:
    draws, labels = _draws(result)
    mean, error = _mean_and_error(draws)
    negative = (draws < 0).mean(axis=0)
    cells = [
        [
            level,
            text.shorten(labels[k]),
            f"{mean[at, k]:+.4g}",
            f"{error[at, k]:.2g}",
            f"{negative[at, k]:.1%}",
        ]
        for at, level in enumerate(levels_of(result))
        for k in np.argsort(mean[at], kind="stable")
    ]
    header = ["γ", "constraint", "mean margin", "standard error", "draws below 0"]
    scope = (
        "A constraint concerns the mean, so single draws below 0 are no failure. These estimates "
        "carry no guarantee; pb.margin_curve and pb.robustness do."
    )
    return "\n".join(
        [
            f"{text.plural(len(draws), 'independent draw')} of "
            f"{text.plural(len(labels), 'constraint')} at {text.plural(len(mean), 'level')}.",
            text.table(header, cells, rows),
            "",
            text.fields([("Scope", scope), *notes_of(result)]),
        ]
    )


def plot(result: xr.Dataset, *, ax: Axes | None = None) -> Figure:
    from probmech.report.shared import lines, style

    draws, labels = _draws(result)
    mean, error = _mean_and_error(draws)
    levels, order = levels_of(result), lowest_first(mean)
    figure, ax = style.canvas(ax, size=(8.5, 4.5))
    if len(levels) > 1:
        handles = lines.draw(ax, levels, mean, labels, order, bars=2 * error)
        style.legend(ax, handles, "bars: ± 2 standard errors")
        ax.set_title(f"Means of {text.plural(len(draws), 'draw')} at each level")
        return figure
    shown = order[: lines.MAX_NAMED]
    _histograms(ax, draws[:, 0, shown], [labels[k] for k in shown])
    lowest = f": the lowest {len(shown)} of {len(labels)}" if len(shown) < len(labels) else ""
    ax.set_title(f"Draws of the margins at γ = {levels[0]:g}{lowest}")
    return figure


def _histograms(ax: Axes, draws: np.ndarray, labels: list[str]) -> None:
    from probmech.report.shared import style

    edges = np.histogram_bin_edges(draws[np.isfinite(draws)].astype(float), 41)
    ax.axvline(0, color=style.BLACK, linewidth=0.8)
    handles = []
    for rank, (column, name) in enumerate(zip(draws.T, labels, strict=True)):
        colour, shares = style.PALETTE[rank], np.histogram(column, edges)[0] / len(column)
        handles.append(ax.stairs(shares, edges, color=colour, lw=1.4, label=style.escape(name, 32)))
        ax.axvline(np.nanmean(column), color=colour, linestyle="--", linewidth=1)
    ax.set(xlabel="margin", ylabel="share of draws")
    style.legend(ax, handles, "dashed: the mean")


def _draws(result: xr.Dataset) -> tuple[np.ndarray, list[str]]:
    """The draws over (draw, level, constraint), with the chains end to end."""
    values, labels = by_constraint(result["margin"], "chain", "draw", "gamma")
    return values.reshape(-1, *values.shape[2:]), labels


def _mean_and_error(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    mean = draws.mean(axis=0, dtype=float)
    if len(draws) < 2:
        return mean, np.full_like(mean, np.nan)
    return mean, draws.std(axis=0, ddof=1, dtype=float) / np.sqrt(len(draws))
