"""The robustness under each draw of a posterior."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from probmech.core import text
from probmech.core.provenance import record
from probmech.report import wording
from probmech.report.chains import chains_of, standard_error
from probmech.report.reading import notes_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

NEEDS = dict.fromkeys(("lower", "upper", "robustness", "at_zero", "at_one"), ("draw", ...))
_QUANTILES = {"5%": 0.05, "median": 0.5, "95%": 0.95}


def summary(result: xr.Dataset, *, rows: int | None = 40) -> str:
    lower, upper = chains_of(result["lower"]), chains_of(result["upper"])
    header = ["probability of", "estimate", "allowing for brackets", "standard error"]
    spread = [["R", *(text.bracket(*ends, 4) for ends in _quantile_ends(lower, upper))]]
    if "gamma" in result:
        spread.append(
            ["γ", *(f"{np.quantile(result['gamma'], q):.4f}" for q in _QUANTILES.values())]
        )
    return "\n".join(
        [
            _headline(result),
            "",
            text.table(header, [_chance_row(*event) for event in _events(result)]),
            "",
            text.table(["posterior of", *_QUANTILES], spread),
            "",
            text.fields([*_solver(result, upper - lower), *notes_of(result)]),
        ]
    )


def _headline(result: xr.Dataset) -> str:
    draws = text.plural(result["lower"].size, "posterior draw")
    if "safe" not in result:
        return f"The robustness R under {draws}. Name the level with gamma= to get Pr(γ < R)."
    safe, undecided = (float(result[name].mean()) for name in ("safe", "undecided"))
    return text.paragraph(
        f"Pr(γ < R) = {safe:.3f}, from {draws}, each γ paired with its own R. In {undecided:.1%} "
        "of them γ is inside the bracket on R, which does not count as safe."
    )


def _events(result: xr.Dataset) -> Iterator[tuple[str, xr.DataArray, xr.DataArray]]:
    """Each event, the draws in which it is shown, and those in which it is not ruled out."""
    if "safe" in result:
        yield "γ < R", result["safe"], result["safe"] + result["undecided"]
    yield "R = 0", result["at_zero"], result["lower"] == 0
    yield "R = 1", result["at_one"], (result["upper"] == 1) | (result["at_one"] == 1)


def _chance_row(event: str, shown: xr.DataArray, possible: xr.DataArray) -> list[str]:
    share = float(shown.mean())
    # An event that never or always occurred has a standard error of 0, which is no bound.
    error = f"{standard_error(chains_of(shown)):.2g}".replace("nan", "unknown")
    return [event, f"{share:.3f}", text.bracket(share, possible.mean(), 3), error]


def _quantile_ends(lower: np.ndarray, upper: np.ndarray) -> Iterator[tuple[Any, Any]]:
    return ((np.quantile(lower, q), np.quantile(upper, q)) for q in _QUANTILES.values())


def _solver(result: xr.Dataset, widths: np.ndarray) -> Iterator[tuple[str, str]]:
    made = record(result)
    asked, method = made.get("options", {}), made.get("method", "exact")
    risk = "" if method == "exact" else f" Each misses with probability at most {asked['delta']:g}."
    yield (
        "Solver error",
        f"{wording.method_names([method])}. The brackets are {widths.mean():.2g} wide on average "
        f"and {widths.max():.2g} at most.{risk} The posterior's own standard deviation of R is "
        f"{float(result['robustness'].std()):.2g}. Standard errors are those of using finitely "
        "many posterior draws; none is known for an event that never or always occurred.",
    )
    yield "Assumes", wording.assumption(made.get("resolution") or math.nan)
    if unsolved := int(result["robustness"].isnull().sum()):
        yield "Warning", f"{text.plural(unsolved, 'draw')} not solved: `robustness` is NaN there."
    at_lower = (result["robustness"] == result["lower"]) & (result["lower"] < result["upper"])
    if wide := int(at_lower.sum()):
        yield (
            "Warning",
            f"{text.plural(wide, 'bracket')} wider than asked: `robustness` is `lower`.",
        )
    if asked.get("gamma_max", 1) < 1:
        yield "Scope", f"No level above gamma_max = {asked['gamma_max']:g} was examined."
    for reason in made.get("stopped", ()):
        yield "Advice", wording.ADVICE.get(reason, "")


def plot(result: xr.Dataset, *, ax: "Axes | None" = None) -> "Figure":
    from probmech.report import style

    if ax is None and "safe" in result:
        figure, (left, right) = style.panels(1, 2, size=(11, 4.5))
        _distribution(left, result)
        _pairs(right, result)
        return figure
    figure, ax = style.canvas(ax)
    (_pairs if "safe" in result else _distribution)(ax, result)
    return figure


def _distribution(ax: "Axes", result: xr.Dataset) -> None:
    """The distribution function shows point masses and brackets, which a histogram would blur."""
    from probmech.report import style

    lower, upper = (np.sort(result[end].values.ravel()) for end in ("lower", "upper"))
    shares = np.arange(len(lower) + 1) / len(lower)
    lower, upper = np.append(lower, lower[-1]), np.append(upper, upper[-1])
    ax.fill_betweenx(
        shares, lower, upper, step="post", color=style.BLUE, alpha=0.25, label="brackets"
    )
    ax.step(lower, shares, where="post", color=style.BLUE, label="lower end")
    at_zero, at_one = (float(result[name].mean()) for name in ("at_zero", "at_one"))
    ax.set_title(f"Pr(R = 0) = {at_zero:.3f}, Pr(R = 1) = {at_one:.3f}")
    ax.set(xlabel=style.ROBUSTNESS, ylabel="posterior probability of at most this R")
    ax.legend(frameon=False, fontsize="small", loc="lower right")


def _pairs(ax: "Axes", result: xr.Dataset) -> None:
    from probmech.report import style

    level, lower, safe, undecided = (
        result[name].broadcast_like(result["lower"]).transpose(*result["lower"].dims).values
        for name in ("gamma", "lower", "safe", "undecided")
    )
    kinds = {
        "safe": (safe == 1, style.BLUE, "o"),
        "undecided": (undecided == 1, style.GREY, "s"),
        "not safe": (safe + undecided == 0, style.VERMILION, "x"),
    }
    for name, (chosen, colour, marker) in kinds.items():
        if chosen.any():
            look: dict[str, Any] = {"color": colour, "marker": marker, "linewidths": 0.7}
            ax.scatter(level[chosen], lower[chosen], s=9, alpha=0.45, label=name, **look)
    middle = float(np.median(level))
    ax.axline((middle, middle), slope=1, color=style.BLACK, linewidth=0.8, label="γ = R")
    ax.set_title(f"Pr(γ < R) = {safe.mean():.3f}")
    ax.set(xlabel=style.LEVEL, ylabel=f"{style.ROBUSTNESS} (lower end)")
    style.legend(ax)
