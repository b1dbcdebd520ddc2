"""A design in words: its values, its R, what binds it, and how it compares with the start."""

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import xarray as xr

from probmech.core import text
from probmech.core.provenance import record
from probmech.report import robustness
from probmech.report.shared.reading import Row, notes_of, rows_of
from probmech.report.shared.wording import advice, assumption, method_names

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_PROVEN = 1e-5  # a design this near to the bound is called the best
_NOTHING = 1e-6  # a bound this low is as near to 0 as the linear programs get
_MAX_NAMED = 6
_STOPPED = {
    "interrupted": "The run was interrupted, so this is the best design found until then.",
    "budget": (
        "The search ran out of its budget, so a better design may exist. Raise max_evaluations= "
        "or max_draws=."
    ),
    "rounding": (
        "The linear programs could not close the gap to their bound, since the means differ too "
        "little for their rounding. Narrow the ranges, or rescale the parameters."
    ),
}


class Parameter(NamedTuple):
    chosen: np.ndarray  # led by an axis of levels, if there are several
    start: np.ndarray
    low: np.ndarray
    high: np.ndarray


def suits(result: xr.Dataset) -> bool:
    """Whether this is still one design, or one for each level, after any selection."""
    starts = record(result).get("start") or {}
    if not {"lower", "limiting", "best_possible", *starts} <= set(result.data_vars):
        return False
    lead = result["lower"].shape
    shapes = all(result[name].shape == (*lead, *np.shape(own)) for name, own in starts.items())
    priced = "objective" in result and "gamma" in result.coords
    return shapes and result["lower"].dims in ([(), ("gamma",)] if priced else [()])


def split(result: xr.Dataset) -> tuple[dict[str, Parameter], xr.Dataset]:
    """The parameters, and the rest under the names that it has when none is taken."""
    made = record(result)
    parameters = {
        name: Parameter(
            result[name].values, *(np.array(made[k][name]) for k in Parameter._fields[1:])
        )
        for name in made["start"]
    }
    rest = result.drop_vars(parameters)
    return parameters, rest.rename({f"{name}_": name for name in parameters if f"{name}_" in rest})


def summary(result: xr.Dataset, *, rows: int | None = 40) -> str:
    parameters, rest = split(result)
    if "objective" in rest:
        return _priced(parameters, rest, rows)
    ((_, found),) = rows_of(rest, ())
    headline, _, details = robustness.summary(rest).partition("\n")
    failed = found["upper"] == 0 or _none_survives(found)
    entries = [
        ("Best possible", _optimality(found, rest)),
        ("Conflict" if failed else "Limited by", _limiting(found, failed)),
        ("Start", _start(found)),
        ("What to do", _STOPPED.get(found["design_stopped"], "")),
        ("Design", _effort(found)),
    ]
    return "\n".join(
        [
            f"{_opening(found)} {headline}",
            "",
            _values(parameters, rows),
            "",
            text.fields(entries),
            details,
        ]
    )


def _none_survives(found: Row) -> bool:
    return bool(found["best_possible"] < _NOTHING and found["lower"] == 0)


def _opening(found: Row) -> str:
    if _none_survives(found):
        return "No design within the ranges survives any irrationality. At the nearest one,"
    if found["upper"] == 0:
        return "No design that holds at level 0 was found. At the nearest one,"
    gap = found["best_possible"] - found["lower"]
    if (gap <= _PROVEN and found["design_stopped"] == "converged") or found["lower"] == 1:
        return "At the most robust design,"
    return "At the best design found,"


def _optimality(found: Row, result: xr.Dataset) -> str:
    if math.isnan(found["best_possible"]):
        obstacle = record(result).get("obstacle")
        why = f" Linear programs do not apply, since {obstacle}." if obstacle else ""
        return f"Not known: a search cannot rule out a better design.{why}"
    bound = text.rounded(found["best_possible"], 6, up=True)
    return f"No design within the ranges has R above {bound}, as the linear programs prove."


def _limiting(found: Row, failed: bool) -> str:
    names = [text.label(name) for name in str(found["limiting"]).split("\n") if name]
    more = [f"and {len(names) - _MAX_NAMED} more"] if len(names) > _MAX_NAMED else []
    listed = "; ".join([*names[:_MAX_NAMED], *more])
    if not (names and failed):
        return f"{listed}." if names else ""
    if math.isnan(found["best_possible"]):
        return f"The nearest design still breaks, or only just meets: {listed}."
    together = "These cannot all hold" if len(names) > 1 else "This cannot hold"
    return f"{together} within the ranges: {listed}."


def _start(found: Row) -> str:
    if math.isnan(found["start_lower"]):
        return ""
    start = (
        f"At the starting values R is in {text.bracket(found['start_lower'], found['start_upper'])}"
    )
    gain = text.bracket(
        found["lower"] - found["start_upper"], found["upper"] - found["start_lower"]
    )
    if not found["delta"]:
        return f"{start}, so the gain is in {gain}."
    both = text.percent(max(1 - 2 * found["delta"], 0))
    return f"{start}, so the gain is in {gain} with {both} confidence."


def _effort(found: Row) -> str:
    tried = text.plural(found["evaluations"], "design")
    if found["design_method"] != "search":
        return f"By linear programming; the exact solver checked {tried}."
    if not found["total_draws"]:
        return f"By a search of {tried}."
    draws = text.plural(found["total_draws"], "draw")
    return f"By a search of {tried}; {draws} in all. The bracket comes from fresh ones."


def entry_names(name: str, shape: tuple[int, ...]) -> list[str]:
    return [f"{name}{list(at) if at else ''}" for at in np.ndindex(shape)]


def _in_full(value: float) -> str:
    """A design sits on its constraints, so a rounded copy of it may fail."""
    return f"{value:.15g}"


def _values(parameters: dict[str, Parameter], rows: int | None) -> str:
    cells = [
        [entry, _in_full(chosen), start * 1, f"{text.label(low)} to {text.label(high)}"]
        for name, own in parameters.items()
        for entry, chosen, start, low, high in zip(
            entry_names(name, own.start.shape), *(part.ravel() for part in own), strict=True
        )
    ]
    return text.table(["parameter", "design", "start", "range"], cells, rows)


def _priced(parameters: dict[str, Parameter], rest: xr.Dataset, rows: int | None) -> str:
    several = "gamma" in rest.dims
    found = [row for _, row in rows_of(rest if several else rest.expand_dims("gamma"), ["gamma"])]
    levels = np.atleast_1d(rest["gamma"].values)
    cells = [
        [level, *_outcome(row, level), text.bracket(row["lower"], row["upper"]), _binds(row)]
        for level, row in zip(levels, found, strict=True)
    ]
    header = ["γ", "objective", "at the start", "R is in", "limited by"]
    first, goal = found[0], "; ".join(map(text.label, record(rest)["maximize"][:_MAX_NAMED]))
    start = (
        text.bracket(first["start_lower"], first["start_upper"])
        if first["start_lower"] >= 0
        else ""
    )
    entries = [
        ("Objective", f"The mean margin at γ of: {goal}."),
        ("Best possible", _optimality(first, rest)),
        ("Best possible", _gap(found)),
        ("Start", start and f"At the starting values R is in {start}."),
        *(
            ("What to do", _STOPPED.get(why, ""))
            for why in dict.fromkeys(r["design_stopped"] for r in found)
        ),
        *(("What to do", own) for own in dict.fromkeys(map(advice, found))),
        ("Design", _effort(first)),
        ("Method", _method(found)),
        ("Assumes", assumption(max(row["resolution"] for row in found))),
        *notes_of(rest),
    ]
    names = [
        f"{level:g}{' (nearest)' if math.isnan(row['objective']) else ''}"
        for level, row in zip(levels, found, strict=True)
    ]
    values = _values_by_level(parameters, names, rows) if several else _values(parameters, rows)
    title = "The best objective among designs that survive γ."
    return "\n".join([title, text.table(header, cells, rows), "", values, "", text.fields(entries)])


def _outcome(found: Row, level: float) -> list[str]:
    start = "" if math.isnan(found["start_objective"]) else f"{found['start_objective']:.6g}"
    if math.isnan(found["objective"]):
        return ["no such design" if found["best_possible"] <= level else "none found", start]
    value = f"{found['objective']:.6g}"
    if found["objective_upper"] - found["objective_lower"] > 1e-6 * abs(found["objective"]) + 1e-9:
        ends = (
            text.digits(found["objective_lower"], 3, up=False),
            text.digits(found["objective_upper"], 3, up=True),
        )
        value = f"{found['objective']:.4g} in [{ends[0]}, {ends[1]}]"
    return [value if found["meets"] else f"{value} (not shown to survive)", start]


def _binds(found: Row) -> str:
    return text.shorten(str(found["limiting"]).replace("\n", "; "), 70)


def _gap(found: list[Row]) -> str:
    gaps = [row["objective_bound"] - row["objective"] for row in found]
    if not (gaps := [gap for gap in gaps if not math.isnan(gap)]):
        return ""
    gap = text.digits(max(0, *gaps), 2, up=True)
    return f"None that survives γ has an objective that is higher by more than {gap}."


def _method(found: list[Row]) -> str:
    names, delta = (
        method_names(dict.fromkeys(r["method"] for r in found)),
        max(r["delta"] for r in found),
    )
    return (
        f"{names}; each bracket has {text.percent(1 - delta)} confidence." if delta else f"{names}."
    )


def _values_by_level(parameters: dict[str, Parameter], levels: list[str], rows: int | None) -> str:
    cells = [
        [entry, *map(_in_full, chosen)]
        for name, own in parameters.items()
        for entry, chosen in zip(
            entry_names(name, own.start.shape), own.chosen.reshape(len(levels), -1).T, strict=True
        )
    ]
    header = ["parameter", *(f"γ = {level}" for level in levels)]
    if len(levels) > len(cells):  # the longer side runs down the page
        header, *cells = map(list, zip(["γ", *levels], *cells, strict=True))
    return text.table(header, cells, rows)


def plot(result: xr.Dataset, *, ax: Axes | None = None) -> Figure:
    from probmech.report.design_plot import draw

    return draw(*split(result), ax)
