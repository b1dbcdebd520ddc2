"""A design as a figure: what it achieves, beside its values."""

import math

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from probmech.core import text
from probmech.core.provenance import record
from probmech.report import robustness
from probmech.report.design import Parameter, entry_names
from probmech.report.shared import style

_MAX_PANELS = 3  # for parameters
_MAX_WRITTEN = 48


def draw(parameters: dict[str, Parameter], rest: xr.Dataset, ax: Axes | None) -> Figure:
    """Into the user's axes goes only the first panel."""
    several = "gamma" in rest["lower"].dims
    tables = {n: own for n, own in parameters.items() if own.start.ndim > 1 and not several}
    tables = dict(list(tables.items())[: _MAX_PANELS - 1])
    others = {name: own for name, own in parameters.items() if name not in tables}
    if ax is None:
        count = len(tables) + bool(others)
        ratios = [3, *[2.4] * count]
        figure, (ax, *axes) = style.panels(
            1, 1 + count, size=(7.5 + 4.5 * count, 4.5), width_ratios=ratios
        )
        for panel, (name, own) in zip(axes, tables.items(), strict=False):
            _table(panel, name, own)
        if several:
            _paths(axes[-1], others, rest)
        elif others:
            _entries(axes[-1], others)
    else:
        figure, ax = style.canvas(ax)
    (_price if "objective" in rest else _margins)(ax, rest)
    return figure


def _margins(ax: Axes, rest: xr.Dataset) -> None:
    marks = []
    if not math.isnan(start := rest["start_lower"].item()):
        name = f"at the start, R in\n{text.bracket(start, rest['start_upper'].item(), 3)}"
        marks.append(ax.axvline(start, color=style.GREY, linestyle="--", label=name))
    if not math.isnan(bound := rest["best_possible"].item()):
        marks.append(ax.axvline(bound, color=style.BLACK, linestyle=":", label="best possible"))
    robustness.plot(rest, ax=ax)
    legend = ax.get_legend()
    assert legend is not None
    style.legend(
        ax, [*filter(None, legend.legend_handles), *marks], legend.get_title().get_text() or None
    )


def _price(ax: Axes, rest: xr.Dataset) -> None:
    rest = rest.sortby("gamma") if "gamma" in rest.dims else rest.expand_dims("gamma")
    levels, meets = rest["gamma"].values, rest["meets"].values == 1
    value, lower, upper = (rest[f"objective{end}"].values for end in ("", "_lower", "_upper"))
    look = style.series(0)
    handles = ax.plot(levels, np.where(meets, value, np.nan), label="best design", **look)
    style.band(ax, levels, lower, upper, look["color"])
    if (unsure := ~meets & ~np.isnan(value)).any():
        name = "not shown to survive"
        handles += ax.plot(
            levels[unsure], value[unsure], "o", mfc="none", color=style.BLUE, label=name
        )
    if (none := np.isnan(value)).any():
        handles += ax.plot(
            levels[none],
            np.full(none.sum(), 0.03),
            "kx",
            transform=ax.get_xaxis_transform(),
            label="no design",
        )
    if (bound := rest["best_possible"].item()) < 1:
        handles.append(
            ax.axvline(bound, color=style.BLACK, linestyle=":", label="highest possible R")
        )
    goal = style.escape("; ".join(record(rest)["maximize"][:2]), 45)
    ax.set(xlabel="level γ that the design must survive", ylabel=f"mean margin of {goal}")
    ax.set_title("The price of robustness")
    style.legend(ax, handles)


def _paths(ax: Axes, parameters: dict[str, Parameter], rest: xr.Dataset) -> None:
    """Each entry against the level. If ranges differ, each is drawn as a share of its own."""
    names, chosen, _, low, high = _flat(parameters, rest.sizes["gamma"])
    alike = len(set(low)) == len(set(high)) == 1
    shown = chosen if alike else (chosen - low) / (high - low)
    shown = np.where(np.isnan(rest["objective"].values)[:, None], np.nan, shown)
    order, handles = np.argsort(rest["gamma"].values), []
    levels, shown = rest["gamma"].values[order], shown[order]
    largest_first = np.argsort(-np.nan_to_num(shown).max(0), kind="stable")
    for rank, k in enumerate(sorted(largest_first[: style.MAX_LINES])):
        handles += ax.plot(
            levels, shown[:, k], label=style.escape(names[k], 20), **style.series(rank)
        )
    ax.plot(
        levels, shown[:, largest_first[style.MAX_LINES :]], color="0.78", linewidth=0.7, zorder=1
    )
    ax.set(xlabel="level γ that the design must survive", title="The designs")
    ax.set_ylabel("value" if alike else "share of its range")
    style.legend(ax, handles)


def _entries(ax: Axes, parameters: dict[str, Parameter]) -> None:
    names, (chosen,), start, low, high = _flat(parameters, 1)
    at = np.arange(len(names))
    ax.hlines(at, 0, 1, color="0.85", linewidth=3, zorder=1)
    inside = np.where((low <= start) & (start <= high), start, np.nan)
    ax.plot(
        (inside - low) / (high - low), at, "o", mfc="white", color=style.GREY, ms=8, label="start"
    )
    ax.plot((chosen - low) / (high - low), at, "o", color=style.BLUE, label="design")
    style.name_ticks(
        ax.yaxis, [f"{name} = {value:.4g}" for name, value in zip(names, chosen, strict=True)], 25
    )
    ax.set(
        xlim=(-0.05, 1.05),
        ylim=(len(at) - 0.5, -0.5),
        title="The design",
        xlabel="place in its range",
    )
    alike = len(set(low)) == len(set(high)) == 1
    ax.set_xticks([0, 1], [f"{low[0]:g}", f"{high[0]:g}"] if alike else ["low", "high"])
    style.legend(ax)


def _flat(
    parameters: dict[str, Parameter], levels: int
) -> tuple[list[str], np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The names of the entries that were free, their values (levels, entries), starts and ends."""
    names = [e for name, own in parameters.items() for e in entry_names(name, own.start.shape)]
    chosen = np.hstack([own.chosen.reshape(levels, -1) for own in parameters.values()])
    start, low, high = np.hstack(
        [[part.ravel() for part in own[1:]] for own in parameters.values()]
    )
    free = low < high
    return list(np.array(names)[free]), chosen[:, free], start[free], low[free], high[free]


def _table(ax: Axes, name: str, own: Parameter) -> None:
    """An array as a heat map, with its last axis across and the others down."""
    values = own.chosen.reshape(-1, own.chosen.shape[-1])
    image = ax.imshow(values, style.COLOUR_MAP, aspect="auto")
    ax.grid(False)
    rows = [", ".join(map(str, at)) for at in np.ndindex(own.chosen.shape[:-1])]
    style.name_ticks(ax.yaxis, rows, 20)
    style.name_ticks(ax.xaxis, list(range(values.shape[1])), 12)
    ax.set(
        title=style.escape(name),
        xlabel="last index",
        ylabel="first index" if own.chosen.ndim == 2 else "leading indices",
    )
    if values.size <= _MAX_WRITTEN:
        for (row, column), value in np.ndenumerate(values):
            colour = "white" if np.asarray(image.norm(value)) < 0.55 else "black"
            size = "small" if values.shape[1] < 8 else "xx-small"
            ax.text(
                column, row, f"{value:.2g}", ha="center", va="center", color=colour, fontsize=size
            )
    ax.figure.colorbar(image, ax=ax)
