"""Mean margins against the level, legible with one constraint or hundreds."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from probmech.core import text
from probmech.report.shared import style

MAX_NAMED = 6
MAX_DRAWN = 16  # more lines than this make a thicket


def draw(
    ax: Axes,
    levels: np.ndarray,
    means: np.ndarray,
    labels: Sequence[str],
    order: np.ndarray,
    *,
    bars: np.ndarray | None = None,
    band: tuple[np.ndarray, np.ndarray] | None = None,
) -> list[Line2D]:
    """Draw the constraints of `order`, and return the legend's handles.

    The first get a colour and the rest are grey. Of very many, only the first and the deepest are
    drawn, with the lower envelope of all.
    """
    ax.axhline(0, color=style.BLACK, linewidth=0.8)
    ax.set(xlabel=style.LEVEL, ylabel="mean margin (fails below 0)")
    names = {k: labels[k] for k in order[:MAX_NAMED]}
    handles = []
    if len(order) > MAX_DRAWN:
        depths = np.min(means[:, order], 0, where=np.isfinite(means[:, order]), initial=np.inf)
        deepest = order[depths.argmin()]
        names = {order[0]: f"first to fail: {labels[order[0]]}"} if depths[0] < 0 else {}
        names[deepest] = (
            f"deepest{', and first to fail' if deepest in names else ''}: {labels[deepest]}"
        )
        handles += _draw_envelope(ax, levels, means[:, order], band)
    for rank, (k, name) in enumerate(names.items()):
        known = np.isfinite(means[:, k])
        x, y = levels[known], means[known, k]
        look: dict[str, Any] = style.series(rank) | {"zorder": 3 + MAX_NAMED - rank}
        shade = {"color": look["color"], "zorder": look["zorder"]}
        if len(x) > style.MAX_MARKED and bars is None:
            look["marker"] = ""
        handles += ax.plot(x, y, label=style.escape(name, 32), linewidth=1.3, **look)
        if bars is not None:
            ax.errorbar(x, y, bars[known, k], fmt="none", linewidth=0.9, alpha=0.6, **shade)
        if band is not None:
            style.band(ax, x, band[0][known, k], band[1][known, k], look["color"])
    if len(order) > MAX_DRAWN:
        return handles
    return handles + _draw_rest(ax, levels, means[:, order[MAX_NAMED:]])


def _draw_envelope(
    ax: Axes, levels: np.ndarray, means: np.ndarray, band: tuple[np.ndarray, np.ndarray] | None
) -> list[Line2D]:
    least = np.fmin.reduce(means, axis=1)
    known, name = np.isfinite(least), f"lowest of {means.shape[1]:,} constraints"
    if band is not None:
        lower, upper = (np.fmin.reduce(end, axis=1)[known] for end in band)
        style.band(ax, levels[known], lower, upper, style.GREY)
    marker = "_" if known.sum() == 1 else ""
    look = {"color": style.BLACK, "alpha": 0.45, "linewidth": 4.5, "marker": marker, "zorder": 2}
    return ax.plot(levels[known], least[known], label=name, **look)  # type: ignore[arg-type]


def _draw_rest(ax: Axes, levels: np.ndarray, means: np.ndarray) -> list[Line2D]:
    if not means.size:
        return []
    look: dict[str, Any] = {"color": "0.78", "linewidth": 0.7, "zorder": 2}
    for column in means.T:
        known = np.isfinite(column)
        ax.plot(levels[known], column[known], marker="_" if known.sum() == 1 else "", **look)
    return [Line2D([], [], label=text.plural(means.shape[1], "other constraint"), **look)]
