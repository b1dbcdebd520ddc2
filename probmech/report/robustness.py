"""One bracket, in words and as a figure."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from probmech.core import text
from probmech.core.provenance import record
from probmech.report.shared.reading import (
    Row,
    by_constraint,
    levels_of,
    notes_of,
    rows_of,
    selected,
)
from probmech.report.shared.wording import ADVICE, advice, assumption, method_names

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MAX_TIED_NAMED = 3
_MAX_IN_CLOSE_UP = 3


def summary(result: xr.Dataset, *, rows: int | None = None) -> str:
    ((_, found),) = rows_of(result, ())
    assumed = found["guaranteed"] and found["status"] != "fails_at_zero"
    spent_on_ties = found["stopped"] == "budget" and found["lower_if_tied"] > found["lower"]
    entries = [
        ("At", selected(result)),
        ("Status", _status(found)),
        ("Breaks first", _binding(found)),
        ("Attack", found.get("attack") or ""),
        ("Tied", _ties(result, found)),
        ("What to do", advice(found)),
        ("What to do", ADVICE["tied"] if spent_on_ties else ""),
        ("Method", _method(found, record(result).get("seed"))),
        ("Allows for", _widening(found)),
        ("Assumes", assumption(found["resolution"]) if assumed else ""),
        *notes_of(result),
    ]
    return f"{_headline(found)}.\n{text.fields(entries)}{_attack_table(result, rows)}"


def _attack_table(result: xr.Dataset, rows: int | None) -> str:
    names = [f"attack_{name}" for name in ("world", "honest", "play", "probability", "value")]
    if not all(name in result and result[name].dims == ("situation",) for name in names):
        return ""
    cells = [
        [*map(text.shorten, words), f"{probability:.3g}", f"{value:+.4g}"]
        for *words, probability, value in zip(*(result[name].values for name in names), strict=True)
    ]
    header = ["world", "the honest play", "the faulty play", "probability", "margin"]
    return f"\n\nThe attack, where it matters most:\n{text.table(header, cells, rows)}"


def _headline(found: Row) -> str:
    bracket = text.bracket(found["lower"], found["upper"])
    if not found["guaranteed"]:
        return f"R is estimated to lie in {bracket}, with no guarantee"
    confidence = f"with {text.percent(1 - found['delta'])} confidence"
    if found["delta"] == 0:
        confidence = "by exact enumeration"
    if found["stopped"] == "conflict":
        return f"R is at most {_ends(found)[1]} {confidence}; the lower end is not to be trusted"
    comma = "," if found["delta"] == 0 else ""
    if found.get("search_draws") and found["lower"] > 0:
        return f"R is in {bracket}{comma} {confidence}; no failure was found below that"
    return f"R is in {bracket}{comma} {confidence}"


def _widening(found: Row) -> str:
    if not found.get("widening", 0) > 0:
        return ""
    return f"The errors of grids, estimates and searches, by a widening of {found['widening']:.2g}."


def _ends(found: Row) -> list[str]:
    return text.bracket(found["lower"], found["upper"]).strip("[]").split(", ")


def _status(found: Row) -> str:
    lower, upper = _ends(found)
    if not found["guaranteed"]:
        return "An estimate: this method proves nothing about either end."
    if found["status"] == "fails_at_zero":
        return "Fails at zero: a constraint is broken even if everyone is fully rational."
    if found["status"] == "holds":
        searched = " Higher levels were not searched." if found["gamma_max"] < 1 else ""
        nothing = "no failure was found" if found.get("search_draws") else "no constraint fails"
        return f"Holds: {nothing} at any γ from 0 to {found['gamma_max']:g}.{searched}"
    safe = "no level above 0 was shown to be safe"
    if found["lower"] > 0 and found["stopped"] != "conflict":
        held = "no failure was found" if found.get("search_draws") else "every constraint holds"
        safe = f"{held} below γ = {lower}"
    if found["status"] == "crossed":
        return f"Crossed: {safe}, and a constraint fails by γ = {upper}."
    return f"Undecided: {safe}, and no constraint was shown to fail."


def _binding(found: Row) -> str:
    if not found["binding"]:
        return ""
    name = text.label(found["binding"])
    means = [
        f"{_estimate(found[mean], found[error], found['draws'])} at γ = {level:.4g}"
        for level, mean, error in [
            (0, "binding_mean_at_zero", "binding_error_at_zero"),
            (found["binding_level"], "binding_mean", "binding_error"),
        ]
        if not math.isnan(found[mean])
    ]
    if found["binding_level"] == 0:
        means = means[-1:]
    sampled = " (± one standard error)" if "±" in "".join(means) else ""
    return f"{name}. Its mean margin is {' and '.join(means)}{sampled}." if means else f"{name}."


def _estimate(mean: float, error: float, draws: int) -> str:
    return f"{mean:+.3g} ± {error:.2g}" if draws and error > 1e-9 * abs(mean) else f"{mean:+.4g}"


def _ties(result: xr.Dataset, found: Row) -> str:
    if not found["tied_count"]:
        return ""
    count = text.plural(found["tied_count"], "constraint")
    named = ""
    if "tied" in result and result["tied"].dims == ("constraint",):
        labels = result["constraint"].values[result["tied"].values == 1][:_MAX_TIED_NAMED]
        more = ["..."] if found["tied_count"] > len(labels) else []
        named = f" ({'; '.join([*map(text.label, labels), *more])})"
    if found["lower_if_tied"] <= found["lower"]:
        return f"The mean of {count} cannot be told from 0 at some level{named}."
    raised = text.if_tied(found["lower_if_tied"], found["slack"])
    return (
        f"The mean of {count} cannot be told from 0{named}. Counting ties as holding would raise "
        f"the lower end to {raised}: a true shortfall of that size is not ruled out, so this "
        "figure may exceed R."
    )


def _method(found: Row, seed: Any) -> str:
    name = method_names([found["method"]])
    work = f"{name} on {text.plural(found['constraint_count'], 'constraint')}"
    if found["method"] == "exact":
        return f"{work}; no draws."
    seed = int(found["seed"]) if "seed" in found else seed  # a point of a sweep has its own
    return f"{work}; {text.plural(found['draws'], 'draw')}, seed {seed}."


def plot(result: xr.Dataset, *, ax: Axes | None = None) -> Figure:
    from probmech.report.shared import style

    ((_, found),) = rows_of(result, ())
    window = _close_up(result, found) if ax is None else None
    if window is None:
        figure, ax = style.canvas(ax, size=(8.5, 4.5))
        axes = [ax]
    else:
        figure, axes = style.panels(1, 2, size=(11.5, 4.5), width_ratios=(3, 2))
        _draw(axes[1], result, found, window, _MAX_IN_CLOSE_UP)
        axes[1].set_title("Near the bracket", fontsize="medium")
        axes[1].locator_params(axis="x", nbins=4)
    handles = _draw(axes[0], result, found, (0, 1))
    axes[0].set_title(style.escape(_headline(found), 60))
    remarks = ["bars: ± 2 standard errors"] if found["draws"] else []
    if 0 < (listed := result.sizes.get("constraint", 0)) < found["constraint_count"]:
        remarks.append(f"{listed} of {found['constraint_count']:,} constraints are drawn")
    style.legend(axes[-1], handles, "\n".join(remarks) or None)
    return figure


def _close_up(result: xr.Dataset, found: Row) -> tuple[float, float] | None:
    """The range of a second panel, if the levels that decide the bracket are too close to see."""
    width = found["upper"] - found["lower"]
    if not (found["draws"] and 0 < width < 0.1 and "margin_mean" in result):
        return None
    start, end = max(found["lower"] - 2 * width, 0), min(found["upper"] + 2 * width, 1)
    levels = levels_of(result)
    return (start, end) if ((levels >= start) & (levels <= end)).sum() > 2 else None


def _draw(
    ax: Axes, result: xr.Dataset, found: Row, window: tuple[float, float], most: int | None = None
) -> list[Any]:
    from probmech.report.shared import lines, style

    lower, upper = found["lower"], found["upper"]
    name = f"R in {text.bracket(lower, upper)}"
    # The edge keeps a bracket of no width visible.
    handles: list[Any] = [
        ax.axvspan(lower, upper, fc=(style.ORANGE, 0.25), ec=style.ORANGE, lw=1.2, label=name)
    ]
    if found["lower_if_tied"] > lower:
        name = f"lower end if ties hold:\n{text.if_tied(found['lower_if_tied'], found['slack'])}"
        handles.append(ax.axvline(found["lower_if_tied"], color=style.BLACK, ls=":", label=name))
    if "margin_mean" in result:
        levels = levels_of(result)
        inside = (levels >= window[0]) & (levels <= window[1])
        means, labels = by_constraint(result["margin_mean"], "gamma")
        errors, _ = by_constraint(result["margin_error"], "gamma")
        bars = 2 * errors[inside] if found["draws"] else None
        order = np.arange(len(labels))[:most]  # the solver lists the binding constraint first
        handles += lines.draw(ax, levels[inside], means[inside], labels, order, bars=bars)
    padding = 0.02 * (window[1] - window[0])
    ax.set(xlim=(window[0] - padding, window[1] + padding), xlabel=style.LEVEL)
    return handles
