"""The robustness under each draw of a posterior."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from probmech.core import text
from probmech.core.chains import chains_of, standard_error
from probmech.core.doubts import Doubt
from probmech.core.provenance import record
from probmech.report.shared import wording
from probmech.report.shared.reading import notes_of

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
            text.table(header, [_probability_row(*event) for event in _events(result)]),
            "",
            text.table(["posterior of", *_QUANTILES], spread),
            "",
            text.fields([*_warnings(result), *_solver(result, upper - lower), *notes_of(result)]),
        ]
    )


def _headline(result: xr.Dataset) -> str:
    draws = text.plural(result["lower"].size, "posterior draw")
    findings = "; ".join(finding for finding, _ in record(result).get("doubts", ()))
    doubt = f", but do not rely on it: in the fit, {findings}" if findings else ""
    if "safe" not in result:
        return text.paragraph(
            f"The robustness R under {draws}{doubt}. Name the level with gamma= to get Pr(γ < R)."
        )
    safe, undecided = (float(result[name].mean()) for name in ("safe", "undecided"))
    sentences = [
        f"Pr(γ < R) = {_shown(safe)}{doubt}. This is from {draws}, each γ paired with its own R."
    ]
    if undecided:
        sentences.append(
            f"In {undecided:.1%} of them γ is inside the bracket on R, and so not shown to be safe."
        )
    if beyond := float(_holds_past_r(result).mean()):
        sentences.append(
            f"In {beyond:.1%} of them every constraint holds at γ itself, although one fails at a "
            "lower level: it works for these people, but could stop if they erred less."
        )
    return text.paragraph(" ".join(sentences))


def _shown(probability: float) -> str:
    """Rounded down, so that one draw that fails is enough to keep it from 1."""
    return text.rounded(round(probability, 12), 3, up=False)


def _holds_past_r(result: xr.Dataset) -> xr.DataArray:
    return (result["safe"] + result["undecided"] == 0) & (result.get("holds", 0) == 1)


def _warnings(result: xr.Dataset) -> Iterator[tuple[str, str]]:
    for doubt in record(result).get("doubts", ()):
        yield "Warning", Doubt(*doubt).sentences


def _events(result: xr.Dataset) -> Iterator[tuple[str, xr.DataArray, xr.DataArray]]:
    """Each event, the draws in which it is shown, and those in which it is not ruled out."""
    if "safe" in result:
        yield "γ < R", result["safe"], result["safe"] + result["undecided"]
    if {"holds", "may_hold"} <= result.keys():
        yield "all holds at γ", result["holds"], result["may_hold"]
    yield "R = 0", result["at_zero"], result["lower"] == 0
    yield "R = 1", result["at_one"], (result["upper"] == 1) | (result["at_one"] == 1)


def _probability_row(event: str, shown: xr.DataArray, possible: xr.DataArray) -> list[str]:
    share = float(shown.mean())
    # An event that never or always occurred has a standard error of 0, which is no bound.
    error = f"{standard_error(chains_of(shown)):.2g}".replace("nan", "unknown")
    return [event, _shown(share), text.bracket(share, possible.mean(), 3), error]


def _quantile_ends(lower: np.ndarray, upper: np.ndarray) -> Iterator[tuple[float, float]]:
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
    resolution = made.get("resolution")
    yield "Assumes", wording.assumption(math.nan if resolution is None else resolution)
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


def plot(result: xr.Dataset, *, ax: Axes | None = None) -> Figure:
    from probmech.report.shared import style

    if ax is None and "safe" in result:
        figure, (left, right) = style.panels(1, 2, size=(11, 4.5))
        _distribution(left, result)
        _pairs(right, result)
        return figure
    figure, ax = style.canvas(ax)
    (_pairs if "safe" in result else _distribution)(ax, result)
    return figure


def _distribution(ax: Axes, result: xr.Dataset) -> None:
    """The distribution function shows point masses and brackets, which a histogram would blur."""
    from probmech.report.shared import style

    lower, upper = (np.sort(result[end].values.ravel()) for end in ("lower", "upper"))
    shares = np.arange(len(lower) + 1) / len(lower)
    lower, upper = np.append(lower, lower[-1]), np.append(upper, upper[-1])
    ax.fill_betweenx(
        shares, lower, upper, step="post", color=style.BLUE, alpha=0.25, label="brackets"
    )
    ax.step(lower, shares, where="post", color=style.BLUE, label="lower end")
    at_zero, at_one = (float(result[name].mean()) for name in ("at_zero", "at_one"))
    ax.set_title(f"Pr(R = 0) = {_shown(at_zero)}, Pr(R = 1) = {_shown(at_one)}")
    ax.set(xlabel=style.ROBUSTNESS, ylabel="posterior probability of at most this R")
    ax.legend(frameon=False, fontsize="small", loc="lower right")


def _pairs(ax: Axes, result: xr.Dataset) -> None:
    from probmech.report.shared import style

    result = result.assign(beyond=_holds_past_r(result))
    level, lower, safe, undecided, beyond = (
        result[name].broadcast_like(result["lower"]).transpose(*result["lower"].dims).values
        for name in ("gamma", "lower", "safe", "undecided", "beyond")
    )
    kinds = {
        "safe": (safe == 1, style.BLUE, "o"),
        "undecided": (undecided == 1, style.GREY, "s"),
        "not safe, but holds at γ": (beyond, style.BLACK, "+"),
        "not safe": ((safe + undecided == 0) & ~beyond, style.VERMILION, "x"),
    }
    for name, (chosen, colour, marker) in kinds.items():
        if chosen.any():
            look: dict[str, Any] = {"color": colour, "marker": marker, "linewidths": 0.7}
            ax.scatter(level[chosen], lower[chosen], s=9, alpha=0.45, label=name, **look)
    middle = float(np.median(level))
    ax.axline((middle, middle), slope=1, color=style.BLACK, linewidth=0.8, label="γ = R")
    doubts = record(result).get("doubts")
    doubt = f"\nin doubt: {style.escape(doubts[0][0], 60)}" if doubts else ""
    ax.set_title(f"Pr(γ < R) = {_shown(safe.mean())}{doubt}")
    ax.set(xlabel=style.LEVEL, ylabel=f"{style.ROBUSTNESS} (lower end)")
    style.legend(ax)
