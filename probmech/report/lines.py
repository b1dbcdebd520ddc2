"""Mean margins against the level, legible with one constraint or hundreds."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from probmech.core import text
from probmech.report import style

MAX_NAMED = 6


def draw(
    ax: Axes,
    levels: np.ndarray,
    means: np.ndarray,
    labels: Sequence[str],
    order: np.ndarray,
    *,
    bars: np.ndarray | None = None,
    band: tuple[np.ndarray, np.ndarray] | None = None,
) -> list[Any]:
    """Colour the first constraints of `order`, grey the rest, and return the legend's handles."""
    ax.axhline(0, color=style.BLACK, linewidth=0.8)
    ax.set(xlabel=style.LEVEL, ylabel="mean margin (fails below 0)")
    handles = []
    for rank, k in enumerate(order[:MAX_NAMED]):
        known = np.isfinite(means[:, k])
        x, y = levels[known], means[known, k]
        look: dict[str, Any] = style.series(rank) | {"zorder": 3 + MAX_NAMED - rank}
        shade = {"color": look["color"], "zorder": look["zorder"]}
        if len(x) > style.MAX_MARKED and bars is None:
            look["marker"] = ""
        handles += ax.plot(x, y, label=style.escape(labels[k], 32), linewidth=1.3, **look)
        if bars is not None:
            ax.errorbar(x, y, bars[known, k], fmt="none", linewidth=0.9, alpha=0.6, **shade)
        if band is not None:
            style.band(ax, x, band[0][known, k], band[1][known, k], look["color"])
    return handles + _draw_rest(ax, levels, means[:, order[MAX_NAMED:]])


def _draw_rest(ax: Axes, levels: np.ndarray, means: np.ndarray) -> list[Any]:
    if not means.size:
        return []
    look: dict[str, Any] = {"color": "0.78", "linewidth": 0.7, "zorder": 2}
    for column in means.T:
        known = np.isfinite(column)
        ax.plot(levels[known], column[known], marker="_" if known.sum() == 1 else "", **look)
    return [Line2D([], [], label=text.plural(means.shape[1], "other constraint"), **look)]
