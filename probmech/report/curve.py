"""Mean margins with their simultaneous band."""

from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from probmech.core import text
from probmech.core.provenance import record
from probmech.report.shared.reading import by_constraint, levels_of, lowest_first, notes_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def summary(result: xr.Dataset, *, rows: int | None = 40) -> str:
    mean, lower, upper, labels = _tables(result)
    cells = [
        [level, *_verdict(mean[at], lower[at], upper[at], labels)]
        for at, level in enumerate(levels_of(result))
    ]
    header = ["γ", "verdict", "lowest constraint", "mean margin", "band"]
    title = f"Mean margins of {text.plural(len(labels), 'constraint')}"
    verdict = "Holds: every band lies at or above 0. Fails: some band lies below 0."
    if _is_exact(result):  # the band is only the rounding error
        header, cells = header[:-1], [row[:-1] for row in cells]
        verdict = "Holds: no mean is below 0. Fails: some mean is."
    entries = [
        ("Verdict", verdict),
        ("Scope", "Nothing is claimed between these levels; pb.robustness brackets R."),
        *notes_of(result),
    ]
    return "\n".join(
        [
            f"{title} at {text.plural(len(cells), 'level')}, {_how(result)}.",
            text.table(header, cells, rows),
            "",
            text.fields(entries),
        ]
    )


def plot(result: xr.Dataset, *, ax: Axes | None = None) -> Figure:
    from probmech.report.shared import lines, style

    mean, lower, upper, labels = _tables(result)
    needs_legend = ax is None or len(labels) > 1  # it would take half of a small panel
    figure, ax = style.canvas(ax, size=(8.5, 4.5))
    order = lowest_first(mean)
    handles = lines.draw(ax, levels_of(result), mean, labels, order, band=(lower, upper))
    if needs_legend:
        style.legend(ax, handles)
    ax.set_title(f"Mean margins, {_how(result)}")
    return figure


def _tables(result: xr.Dataset) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[str]]:
    (mean, labels), (lower, _), (upper, _) = (
        by_constraint(result[f"margin_{part}"], "gamma") for part in ("mean", "lower", "upper")
    )
    return mean, lower, upper, labels


def _is_exact(result: xr.Dataset) -> bool:
    return record(result).get("options", {}).get("method") == "exact"


def _how(result: xr.Dataset) -> str:
    if _is_exact(result):
        return "by exact enumeration"
    delta = record(result).get("options", {}).get("delta")
    return "with a band" if delta is None else f"with a simultaneous {text.percent(1 - delta)} band"


def _verdict(
    mean: np.ndarray, lower: np.ndarray, upper: np.ndarray, labels: list[str]
) -> list[str]:
    failing = upper < 0
    # Show the constraint that explains the verdict, which need not have the lowest mean.
    k = np.lexsort((mean, lower >= 0, ~failing))[0]
    verdict = "fails" if failing.any() else "holds" if (lower >= 0).all() else "unclear"
    band = f"[{text.digits(lower[k], 3, up=False)}, {text.digits(upper[k], 3, up=True)}]"
    return [verdict, text.shorten(labels[k]), f"{mean[k]:+.4g}", band]
