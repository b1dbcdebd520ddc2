"""A comparison of mechanisms, as a table and a forest plot."""

import itertools
from typing import TYPE_CHECKING, Any

import xarray as xr

from probmech.core import text
from probmech.report import sweep
from probmech.report.shared.reading import rows_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

NEEDS = {"lower": ("mechanism",), "difference_lower": ("mechanism", "rival")}

_ROUNDING = 1e-6  # a difference that is bracketed within this of 0 is none
_ESTABLISHED = "Established differences", ("more robust", "than", "by")
_EQUAL = "Equal, to within rounding", ("mechanism", "rival", "difference")
_OPEN = "Not established (the brackets overlap; a smaller width may part them)", _EQUAL[1]


def summary(result: xr.Dataset, *, rows: int | None = 100) -> str:
    ranked = _ranked(result)
    cells = list(rows_of(ranked, ["mechanism"]))
    parts = [
        f"Robustness of {text.plural(len(cells), 'mechanism')}. {_verdict(ranked)}",
        sweep.table(cells, rows),
        "",
    ]
    for (title, header), pairs in _pairs(ranked).items():
        if pairs:
            parts += [title, text.table(header, pairs, rows), ""]
    return "\n".join([*parts, text.fields(sweep.remarks(result, cells))])


def plot(result: xr.Dataset, *, ax: Axes | None = None) -> Figure:
    from probmech.report import sweep_plot
    from probmech.report.shared import style

    ranked = _ranked(result)
    figure, ax = style.canvas(ax, sweep_plot.forest_size(ranked.sizes["mechanism"]))
    sweep_plot.forest(ax, ranked)
    names = ranked["mechanism"].values
    for at in range(1, len(names)):
        if _beats(ranked, names[:at], names[at:]):
            ax.axhline(at - 0.5, color=style.GREY, linestyle="--", linewidth=1)
    ax.set_title("A dashed line marks an established difference", fontsize="medium")
    return figure


def _ranked(result: xr.Dataset) -> xr.Dataset:
    order = sorted(
        range(result.sizes["mechanism"]), key=lambda at: -result["lower"].fillna(-1).values[at]
    )
    return result.isel(mechanism=order)


def _beats(result: xr.Dataset, winners: object, losers: object) -> bool:
    """Whether each of the winners is established to be more robust than each of the losers."""
    return bool((result["difference_lower"].sel(mechanism=winners).reindex(rival=losers) > 0).all())


def _verdict(ranked: xr.Dataset) -> str:
    names = ranked["mechanism"].values
    if len(names) < 2:
        return ""
    if _beats(ranked, names[:1], names[1:]):
        return f"{text.label(names[0])} is the most robust."
    return "None is established to be the most robust."


def _pairs(ranked: xr.Dataset) -> dict[tuple[str, tuple[str, ...]], list[list[str]]]:
    """A row for each pair, under the title and header of what is known about it."""
    names = ranked["mechanism"].values
    square = ranked.reindex(rival=names).transpose("mechanism", "rival")
    least, most = square["difference_lower"].values, square["difference_upper"].values
    found: dict[Any, list[list[str]]] = {_ESTABLISHED: [], _EQUAL: [], _OPEN: []}
    for i, j in itertools.combinations(range(len(names)), 2):
        i, j = (j, i) if least[j, i] > 0 else (i, j)
        row = [
            text.shorten(names[i]),
            text.shorten(names[j]),
            text.bracket(least[i, j], most[i, j]),
        ]
        equal = max(-least[i, j], most[i, j]) < _ROUNDING
        found[_ESTABLISHED if least[i, j] > 0 else _EQUAL if equal else _OPEN].append(row)
    return found
