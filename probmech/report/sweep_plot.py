"""Many brackets as a figure: lines with bands, a heat map, or a forest."""

import itertools
import math
from collections.abc import Hashable, Mapping

import matplotlib as mpl
import numpy as np
import xarray as xr
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from probmech.core import text
from probmech.report.shared import style
from probmech.report.shared.reading import selected

_MAX_PANELS = 24
_MAX_WRITTEN = 100
_NARROWEST_WRITTEN = 0.08  # of an axis; a cell that has room for a bracket
_WIDE = 0.05  # a wider bracket is more than a colour can hide


def draw(
    result: xr.Dataset,
    *,
    ax: Axes | None = None,
    x: str | None = None,
    heatmap: bool | None = None,
    regions: bool = True,
) -> Figure:
    """Two dimensions share a panel, and each combination of any others gets its own."""
    brackets = result[["lower", "upper"]]
    brackets = brackets.assign_coords({dim: brackets[dim] for dim in brackets.dims})
    dims = _arranged(brackets, x)
    inner, outer = dims[:2], dims[2:]
    if not brackets["lower"].size:
        raise ValueError("This selection is empty, so there is nothing to plot.")
    if heatmap and len(inner) < 2:
        raise ValueError(f"A heat map needs two dimensions, but only {inner} varies.")
    brackets = brackets.squeeze([dim for dim in brackets.dims if dim not in dims])
    if heatmap is None:
        heatmap = len(inner) == 2 and _suits_a_map(brackets, *inner)

    places = list(itertools.product(*(range(brackets.sizes[dim]) for dim in outer)))
    figure, axes = _axes(ax, len(places), brackets, inner)
    for panel, place in zip(axes, places, strict=True):
        part = brackets.isel(dict(zip(outer, place, strict=True))).transpose(*inner)
        last = panel is axes[-1]
        if heatmap:
            _heat_map(panel, part, _colour_range(brackets), last)
        elif (
            regions and len(inner) == 1 and _is_numeric(part[inner[0]]) and part.sizes[inner[0]] > 1
        ):
            _regions(panel, part)
        elif len(inner) == 2 or (inner and _is_numeric(part[inner[0]])):
            _lines(panel, part, last)
        else:
            forest(panel, part)
        panel.set_title(style.escape(selected(part), 45), fontsize="medium")
    return figure


def _arranged(brackets: xr.Dataset, x: str | None) -> list[Hashable]:
    """The dimensions that vary, best first for the horizontal axis."""
    dims = list(brackets["lower"].dims)
    if x is not None and x not in dims:
        raise ValueError(f"x must be one of {dims}, got {x!r}.")
    varied = [dim for dim in dims if brackets.sizes[dim] > 1 or dim == x]
    return sorted(varied, key=lambda d: (d != x, not _is_numeric(brackets[d]), -brackets.sizes[d]))


def _is_numeric(coordinate: xr.DataArray) -> bool:
    return coordinate.dtype.kind in "iuf" and bool(np.isfinite(coordinate).all())


def _suits_a_map(brackets: xr.Dataset, across: Hashable, down: Hashable) -> bool:
    named_curves = _is_numeric(brackets[across]) and not _is_numeric(brackets[down])
    return not named_curves or brackets.sizes[down] > style.MAX_LINES


def _axes(
    ax: Axes | None, count: int, brackets: xr.Dataset, inner: list[Hashable]
) -> tuple[Figure, list[Axes]]:
    most = _MAX_PANELS if ax is None else 1
    if count > most:
        raise ValueError(f"This needs {count} panels, and {most} fit. Choose fewer with .sel().")
    if count == 1:
        listed = len(inner) < 2 and not all(_is_numeric(brackets[dim]) for dim in inner)
        figure, ax = style.canvas(ax, forest_size(brackets["lower"].size) if listed else (8, 5))
        return figure, [ax]
    columns = 2 if count == 4 else min(count, 3)
    rows = math.ceil(count / columns)
    figure, axes = style.panels(rows, columns, size=(4.2 * columns + 1.5, 3.6 * rows))
    for unused in axes[count:]:
        unused.remove()
    return figure, axes[:count]


def _is_geometric(values: np.ndarray) -> bool:
    """Whether ascending values call for a logarithmic axis."""
    return bool(
        values[0] > 0 and values[-1] >= 100 * values[0] and np.median(values) < values[-1] / 5
    )


def _scale_across(ax: Axes, values: np.ndarray) -> None:
    if _is_geometric(values):
        ax.set_xscale("log")
    elif values.dtype.kind != "f":
        ax.locator_params(axis="x", integer=True)


def _regions(ax: Axes, part: xr.Dataset) -> None:
    """The plane of one parameter, such as a second kind of irrationality, and the level."""
    (across,) = part["lower"].dims
    part = part.sortby(across)
    x, lower, upper = (part[name].values for name in (across, "lower", "upper"))
    _scale_across(ax, x)
    top = min(1.3 * np.nan_to_num(upper).max(), 1) or 1
    marker = "o" if len(x) <= style.MAX_MARKED else ""
    ax.plot(x, lower, color=style.BLUE, marker=marker, markersize=4, linewidth=1.3, clip_on=False)
    ax.vlines(x, lower, upper, color=style.BLACK, alpha=0.5, linewidth=0.9)
    handles: list[Artist] = [
        ax.fill_between(x, low, high, facecolor=(colour, alpha), linewidth=0, label=name)
        for name, low, high, colour, alpha in [
            ("unsafe: past a failure", upper, np.full(len(x), top), style.VERMILION, 0.2),
            ("undecided", lower, upper, style.GREY, 0.55),
            ("safe", np.zeros(len(x)), lower, style.SKY, 0.35),
        ]
    ]
    if (missing := np.isnan(lower)).any():
        handles += _mark_missing(ax, x[missing], np.zeros(missing.sum()))
    ax.set(xlabel=style.escape(across), ylabel=f"level γ (line: {style.ROBUSTNESS})")
    ax.set(xlim=(x[0], x[-1]), ylim=(0, top))
    style.legend(ax, handles)


def _lines(ax: Axes, part: xr.Dataset, with_legend: bool) -> None:
    across, *others = part["lower"].dims
    if _is_numeric(part[across]):
        part = part.sortby(across)
        x = part[across].values
        _scale_across(ax, x)
    else:
        x = np.arange(part.sizes[across])
        style.name_ticks(ax.xaxis, part[across].values, 20, rotation=30, ha="right")
    lower, upper = (part[end].values.reshape(len(x), -1) for end in ("lower", "upper"))
    names = part[others[0]].values if others else ["lower end"]
    handles = []
    for k, name in enumerate(names):
        look = style.series(k)
        if len(x) > style.MAX_MARKED:
            look["marker"] = ""
        handles += ax.plot(x, lower[:, k], label=style.escape(name, 28), linewidth=1.3, **look)
        style.band(ax, x, lower[:, k], upper[:, k], look["color"])
    if (missing := np.isnan(lower).any(axis=1)).any():
        handles += _mark_missing(ax, x[missing], np.zeros(missing.sum()))
    ax.set(xlabel=style.escape(across), ylabel=f"{style.ROBUSTNESS} (band: the bracket)")
    ax.update_datalim([(x[0], 0)])
    ax.autoscale_view()
    if with_legend and len(handles) > 1:
        style.legend(ax, handles, style.escape(others[0], 28) if others else None)


def _mark_missing(ax: Axes, x: np.ndarray, y: np.ndarray) -> list[Line2D]:
    return ax.plot(x, y, "x", color=style.BLACK, label="no result", clip_on=False)


def forest_size(count: int) -> tuple[float, float]:
    return 8, min(1.6 + 0.36 * count, 12)


def forest(ax: Axes, part: xr.Dataset) -> None:
    """Named brackets, one above another, each with its figures."""
    dims = part["lower"].dims
    if part["lower"].size > style.MAX_MARKED:  # too many to name, so show how they are distributed
        part = part.sortby("lower")
    lower, upper = (np.atleast_1d(part[end].values) for end in ("lower", "upper"))
    at = np.arange(len(lower))
    ax.hlines(at, lower, upper, color=style.BLUE, linewidth=3)
    ends = np.append(lower, upper), np.tile(at, 2)
    ax.plot(*ends, "|", color=style.BLUE, markersize=9, markeredgewidth=1.5)
    style.name_ticks(ax.yaxis, part[dims[0]].values if dims else [""])
    ax.set(xlabel=style.ROBUSTNESS, ylabel=style.escape(dims[0]) if dims else "")
    ax.set(xlim=(-0.02, 1.02), ylim=(len(at) - 0.5, -0.5))
    figures = [
        "no result" if np.isnan(low) else text.bracket(low, high)
        for low, high in zip(lower, upper, strict=True)
    ]
    beside = ax.secondary_yaxis("right")
    style.name_ticks(beside.yaxis, figures, fontsize="small")
    beside.tick_params(length=0)
    beside.spines["right"].set_visible(False)


def _colour_range(brackets: xr.Dataset) -> tuple[float, float]:
    return 0, float(brackets["lower"].fillna(0).max()) or 1


def _heat_map(ax: Axes, part: xr.Dataset, limits: tuple[float, float], with_key: bool) -> None:
    across, down = part["lower"].dims
    part = part.sortby([dim for dim in (across, down) if _is_numeric(part[dim])])
    lower, upper = part["lower"].values.T, part["upper"].values.T
    colours = mpl.colormaps[style.COLOUR_MAP].with_extremes(bad="0.85")
    (x, x_edges), (y, y_edges) = _cells(part[across]), _cells(part[down])
    image = ax.pcolormesh(x_edges, y_edges, lower, cmap=colours, vmin=limits[0], vmax=limits[1])
    ax.grid(False)
    slanted = not _is_numeric(part[across]) or part.sizes[across] > 7
    tilt = {"rotation": 35, "ha": "right", "rotation_mode": "anchor"} if slanted else {}
    _name_cells(ax.xaxis, part[across], 12, tilt)
    _name_cells(ax.yaxis, part[down], 20, {})
    ax.set(xlabel=style.escape(across), ylabel=style.escape(down))
    narrowest = min(np.diff(edges).min() / np.ptp(edges) for edges in (x_edges, y_edges))
    if lower.size <= _MAX_WRITTEN and narrowest >= _NARROWEST_WRITTEN:
        _write_brackets(ax, _middles(x_edges), _middles(y_edges), lower, upper, limits[1])
    else:
        _flag(ax, x, y, lower, upper)
    if with_key:
        ax.figure.colorbar(image, ax=ax, label=f"{style.ROBUSTNESS}, lower end of the bracket")


def _cells(coordinate: xr.DataArray) -> tuple[np.ndarray, np.ndarray]:
    """Where ascending values lie on an axis, at their true distances, and their cells' edges."""
    at = np.arange(coordinate.size, dtype=float)
    if _is_numeric(coordinate) and (np.diff(coordinate.values) > 0).all():
        values = coordinate.values.astype(float)
        at = np.log10(values) if _is_geometric(values) else values
    if len(at) == 1:
        return at, at + np.array([-0.5, 0.5])
    inner = _middles(at)
    return at, np.concatenate([[2 * at[0] - inner[0]], inner, [2 * at[-1] - inner[-1]]])


def _middles(values: np.ndarray) -> np.ndarray:
    return (values[:-1] + values[1:]) / 2


def _name_cells(
    axis: Axis, coordinate: xr.DataArray, most: int, look: Mapping[str, object]
) -> None:
    """Label the values, passing over any that would crowd the one before."""
    (at, edges), labels, kept = _cells(coordinate), _tick_labels(coordinate), [0]
    for k in range(1, len(at)):
        if at[k] - at[kept[-1]] >= 0.999 * np.ptp(edges) / most:
            kept.append(k)
    axis.set_ticks(at[kept], [style.escape(labels[k]) for k in kept], **look)  # type: ignore[arg-type]


def _tick_labels(coordinate: xr.DataArray) -> list[str]:
    """Four digits, unless the values need more to differ."""
    short = [f"{value:.4g}" for value in coordinate.values] if coordinate.dtype.kind == "f" else []
    return short if len(set(short)) == coordinate.size else list(coordinate.values)


def _write_brackets(
    ax: Axes, x: np.ndarray, y: np.ndarray, lower: np.ndarray, upper: np.ndarray, top: float
) -> None:
    for (row, column), low in np.ndenumerate(lower):
        words = "no result"
        if not np.isnan(low):
            words = text.bracket(low, upper[row, column], 3)
            words = words.replace(" ", "\n") if len(words) > len("[1, 1]") else words
        colour = "white" if low < 0.55 * top else "black"
        ax.text(
            x[column], y[row], words, ha="center", va="center", color=colour, fontsize="x-small"
        )


def _flag(ax: Axes, x: np.ndarray, y: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> None:
    """Mark the cells that a colour would misstate."""
    handles = []
    rows, columns = np.nonzero(upper - lower > _WIDE)
    if len(rows):
        name = f"bracket wider than {_WIDE}"
        handles += ax.plot(x[columns], y[rows], "o", mfc="white", mec="black", ms=4, label=name)
    rows, columns = np.nonzero(np.isnan(lower))
    if len(rows):
        handles += _mark_missing(ax, x[columns], y[rows])
    if handles:
        ax.legend(
            loc="lower right", bbox_to_anchor=(1, 1), ncols=2, frameon=False, fontsize="small"
        )
