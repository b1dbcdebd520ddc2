"""Which parameter moves R most, as a table and a tornado plot."""

from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from probmech.core import text
from probmech.core.provenance import record
from probmech.report import sweep
from probmech.report.shared.reading import rows_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

NEEDS = {"lower": ("parameter", "step"), "swing_lower": ("parameter",)}


def summary(result: xr.Dataset, *, rows: int | None = 100) -> str:
    swings = [
        [place["parameter"], _span(result, place["parameter"]), _bracket(found, "swing")]
        for place, found in rows_of(result, ["parameter"])
    ]
    cells = [
        ({"parameter": place["parameter"], "value": found["value"]}, _with_change(found))
        for place, found in rows_of(result, ["parameter", "step"])
    ]
    baseline = text.setting(record(result).get("baseline", {}))
    scope = "One parameter moves at a time, and only the values listed were tried."
    return "\n".join(
        [
            _verdict(result),
            text.paragraph(
                f"At the baseline ({baseline}), R is in {_bracket(result, 'baseline')}."
            ),
            text.table(["parameter", "range", "moves R by"], swings, rows),
            "",
            sweep.table(cells, rows),
            "",
            text.fields([("Scope", scope), *sweep.remarks(result, cells, _confidence(result))]),
        ]
    )


def _confidence(result: xr.Dataset) -> str:
    """The points' own error rates do not add up to this: the baseline is among them many times."""
    if not result["draws"].any():
        return "Every bracket is exact."
    share = text.percent(1 - record(result)["options"]["delta"])
    return f"All of these brackets hold together with {share} confidence."


def _bracket(found: Any, name: str) -> str:
    return text.bracket(found[f"{name}_lower"], found[f"{name}_upper"])


def _span(result: xr.Dataset, parameter: str) -> str:
    values = result["value"].sel(parameter=parameter).values
    return f"{text.shorten(values[0], 30)} to {text.shorten(values[-1], 30)}"


def _with_change(found: dict[str, Any]) -> dict[str, Any]:
    derived = ("value", "baseline_", "change_", "swing_")
    kept = {name: value for name, value in found.items() if not name.startswith(derived)}
    return kept | {"change in R": "" if np.isnan(found["lower"]) else _bracket(found, "change")}


def _verdict(result: xr.Dataset) -> str:
    least, most = result["swing_lower"].values, result["swing_upper"].values
    if not least.max() > 0:
        return "No parameter was shown to move R."
    first = int(least.argmax())
    rivals = [at for at in range(len(least)) if at != first and most[at] >= least[first]]
    names = [text.label(name) for name in result["parameter"].values[[first, *rivals]]]
    if not rivals:
        return f"R is most sensitive to {names[0]}."
    return text.paragraph(
        f"R is most sensitive to one of {', '.join(names)}; their brackets overlap."
    )


def plot(result: xr.Dataset, *, ax: Axes | None = None) -> Figure:
    from probmech.report.shared import style

    names, steps = result["parameter"].values, result.sizes["step"]
    figure, ax = style.canvas(ax, (9, min(1.8 + len(names) * max(0.22 * steps, 0.6), 16)))
    low, high = float(result["baseline_lower"]), float(result["baseline_upper"])
    name = f"baseline\n{text.bracket(low, high)}"
    handles: list[Any] = [ax.axvspan(low, high, fc=(style.GREY, 0.3), ec=style.GREY, label=name)]
    looks = {0: (style.BLUE, "low end"), steps - 1: (style.VERMILION, "high end")}
    for step in range(steps):
        colour, name = looks.get(step, (style.GREY, ""))
        rows = np.arange(len(names)) + 0.75 * (step - (steps - 1) / 2) / steps
        bars = _bars(ax, result.isel(step=step), rows, 0.7 / steps, colour)
        bars.set_label(f"{name} of the range")
        handles += [bars] if name else []
    style.name_ticks(ax.yaxis, names)
    ax.set(xlabel=f"{style.ROBUSTNESS} (black: the bracket)", ylim=(len(names) - 0.5, -0.5))
    ax.use_sticky_edges = False
    ax.margins(x=0.15)
    ax.set_title(style.escape(_verdict(result).replace("\n", " "), 70))
    style.legend(ax, handles)
    return figure


def _bars(ax: Axes, part: xr.Dataset, rows: np.ndarray, height: float, colour: str) -> Any:
    """Bars from the baseline to each bracket, marked with the value that was tried."""
    from probmech.report.shared import style

    start = float(part["baseline_lower"] + part["baseline_upper"]) / 2
    lower, upper = part["lower"].values, part["upper"].values
    reach = np.nan_to_num(np.clip(start, lower, upper) - start)
    bars = ax.barh(rows, reach, height, start, color=colour, alpha=0.75)
    ax.hlines(rows, lower, upper, color=style.BLACK, linewidth=1.5)
    ax.plot([lower, upper], [rows, rows], "|", color=style.BLACK, markersize=6)
    for row, low, high, value in zip(rows, lower, upper, part["value"].values, strict=True):
        left = high < start
        words = style.escape(text.shorten(value, 20)) + (": no result" if np.isnan(low) else "")
        ax.annotate(
            words,
            (start if np.isnan(low) else low if left else high, row),
            (-5 if left else 5, 0),
            textcoords="offset points",
            ha="right" if left else "left",
            va="center",
            fontsize="small",
        )
    return bars
