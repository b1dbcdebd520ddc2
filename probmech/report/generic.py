"""A fair account of a Dataset or DataTree that probmech knows nothing about."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from probmech.core import text
from probmech.report.shared.reading import notes_of, rows_of
from probmech.report.storage import Result, groups

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MAX_PANELS = 9


def summary(result: Result, *, rows: int | None = 40) -> str:
    parts = []
    for path, group in groups(result).items():
        parts += [f"Group {text.label(path)}"] * (path != ".")
        for dims in dict.fromkeys(array.dims for array in group.data_vars.values()):
            names = [name for name, array in group.data_vars.items() if array.dims == dims]
            parts.append(_table(group[names], dims, rows))
        parts.append(text.fields(notes_of(group)))
    return "\n\n".join(filter(None, parts)) or "This result has no variables."


def _table(group: xr.Dataset, dims: tuple, rows: int | None) -> str:
    """The values of variables that share their dimensions, or their ranges if there are many."""
    if not dims:
        return text.table(["variable", "value"], [[k, v.values] for k, v in group.items()])
    if rows is None or math.prod(group.sizes[dim] for dim in dims) <= rows:
        cells = [[*place.values(), *found.values()] for place, found in rows_of(group, dims)]
        return text.table([*dims, *group.data_vars], cells)
    over = " × ".join(f"{text.label(dim)} ({group.sizes[dim]:,})" for dim in dims)
    cells = [[name, over, *_range(array)] for name, array in group.items()]
    return text.table(["variable", "over", "least", "mean", "greatest"], cells)


def _range(array: xr.DataArray) -> list[str]:
    if not _is_drawable(array):
        return ["", "", ""]
    return [f"{float(value):.4g}" for value in (array.min(), array.mean(), array.max())]


def _is_drawable(array: xr.DataArray) -> bool:
    return array.dtype.kind in "biuf" and bool(np.isfinite(array).any())


def plot(result: Result, *, ax: Axes | None = None) -> Figure:
    from probmech.report.shared import style

    arrays = [
        array.squeeze()
        for group in groups(result).values()
        for array in group.data_vars.values()
        if _is_drawable(array)
    ]
    if not arrays:
        raise ValueError("This result has no numbers to plot.")
    varied = [array for array in arrays if array.ndim][: _MAX_PANELS if ax is None else 1]
    if len(varied) > 1:
        columns = 2 if len(varied) <= 4 else 3
        rows = math.ceil(len(varied) / columns)
        figure, axes = style.panels(rows, columns, size=(5.5 * columns, 3.6 * rows))
    else:
        figure, ax = style.canvas(ax)
        axes = [ax]
    if not varied:
        _bars(axes[0], [array.name for array in arrays], [float(array) for array in arrays])
        axes[0].set_xlabel("value")
    for panel, array in zip(axes, varied, strict=False):
        _draw(panel, array)
    for unused in axes[max(len(varied), 1) :]:
        unused.remove()
    return figure


def _draw(ax: Axes, array: xr.DataArray) -> None:
    from probmech.report.shared import style

    across, *others = sorted(array.dims, key=lambda dim: -array.sizes[dim])
    x, name = array[across].values, style.escape(array.name)
    numeric = x.dtype.kind in "iuf"
    if "draw" in array.dims or len(others) > 1 or array.size > style.MAX_LINES * len(x):
        values = array.values.astype(float)
        ax.hist(values[np.isfinite(values)], 30, color=style.BLUE)
        ax.set(xlabel=name, ylabel="count")
    elif not others and not numeric:
        _bars(ax, list(x), array.values.astype(float).tolist())
        ax.set(xlabel=name, ylabel=style.escape(across))
    else:
        at = x if numeric else np.arange(len(x))
        order, handles = np.argsort(at), []
        for k, column in enumerate(array.transpose(across, ...).values.reshape(len(x), -1).T):
            label = style.escape(array[others[0]].values[k], 28) if others else ""
            look: dict[str, Any] = style.series(k) | {"markevery": max(len(x) // 20, 1)}
            handles += ax.plot(at[order], column[order], label=label, **look)
        if not numeric:
            style.name_ticks(ax.xaxis, list(x), 20, rotation=30, ha="right")
        if others:
            style.legend(ax, handles, style.escape(others[0], 28))
        ax.set(xlabel=style.escape(across), ylabel=name)


def _bars(ax: Axes, names: list, values: list[float]) -> None:
    from probmech.report.shared import style

    ax.barh(range(len(names)), values, color=style.BLUE)
    style.name_ticks(ax.yaxis, names)
    ax.invert_yaxis()
