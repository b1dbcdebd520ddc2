"""The summary and the figure of `check_agent`."""

from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from probmech.core import text
from probmech.core.provenance import record

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SHARES = {
    "departs": "not the desired action",
    "distance": "mean distance from it",
    "outside": "outside the space",
    "nonfinite": "NaN or infinite",
}
NEEDS = dict.fromkeys((*SHARES, "error"), ("gamma",)) | {
    "choice": ("gamma", "type", "action"),
    **dict.fromkeys(("passed", "rational_at_zero", "in_space", "finite"), ()),
}
ALWAYS = ("departs", "distance")
SHOWN = (0.0, 0.25, 0.5, 1.0)  # the levels whose choices are drawn


def _share(value: Any) -> str:
    return "error" if np.isnan(value) else f"{round(100 * float(value), 4):.3g}%"


def _first(shares: xr.DataArray) -> str:
    first = shares[shares > 0][:1]
    return "".join(f"{_share(x)} of actions at γ = {float(x.gamma):.7g}" for x in first)


def _verdicts(result: xr.Dataset) -> list[tuple[str, str]]:
    space = record(result).get("space")
    rational = "yes." if result.rational_at_zero else "NO. At γ = 0, return game.strategy(type)."
    inside = f"yes, in {space}." if space else "not checked: the game declares no actions."
    if outside := _first(result.outside):
        inside = f"NO, first for {outside}. Clip the action to {space}, or declare a larger space."
    finite = "yes." if result.finite else "NO."
    if nonfinite := _first(result.nonfinite):
        finite = f"NO, first for {nonfinite}. Give the formula its limit there, with jnp.where."
    errors = [f"At γ = {float(e.gamma):.7g}: {e.item()}" for e in result.error[result.error != ""]]
    return [
        ("Rational at 0", rational),
        ("In the space", inside),
        ("Finite", finite),
        ("First error", " ".join(errors[0].split()) if errors else ""),
    ]


def summary(result: xr.Dataset, *, rows: int | None = 40) -> str:
    """The three verdicts with their cures, and how often the agent departs at each level."""
    made = record(result)
    verdict = "passes" if result.passed else "FAILS"
    draws = made.get("options", {}).get("draws", 0)
    heading = (
        f"The agent {text.label(made.get('agent', ''))} {verdict} its checks, on "
        f"{text.plural(draws, 'draw')} at each of {text.plural(result.gamma.size, 'level')}."
    )
    names = [name for name in SHARES if name in ALWAYS or (result[name] > 0).any()]
    cells = [
        [float(level), *(_share(result[name][k]) for name in names)]
        for k, level in enumerate(result.gamma)
    ]
    table = text.table(["γ", *(SHARES[name] for name in names)], cells, rows)
    return "\n".join([text.paragraph(heading), text.fields(_verdicts(result)), "", table])


def plot(result: xr.Dataset, *, ax: Any = None) -> Figure:
    """How often the agent departs as the level grows; and below, what each type then does."""
    from probmech.report.shared import style

    if ax is not None:
        _draw_shares(result, ax)
        return style.canvas(ax)[0]
    shown = result.choice.sel(gamma=list(SHOWN), method="nearest").drop_duplicates("gamma")
    figure = style.Figure(figsize=(10, 6.5), layout="constrained")
    top, bottom = figure.subfigures(2, 1, squeeze=False).flat
    _draw_shares(result, top.subplots())
    axes = bottom.subplots(1, len(shown), sharey=True, squeeze=False)[0]
    for panel, table in zip(axes, shown, strict=True):
        image = panel.imshow(table.T, vmin=0, vmax=1, origin="lower", aspect="auto", cmap="Blues")
        panel.set(title=f"γ = {float(table.gamma):.3g}", xlabel="type")
        style.name_ticks(panel.xaxis, result["type"].values, most=6, rotation=90)
    style.name_ticks(axes[0].yaxis, result["action"].values, most=6)
    axes[0].set_ylabel("action")
    bottom.colorbar(image, ax=axes, label="frequency, given the type")
    return figure


def _draw_shares(result: xr.Dataset, ax: Any) -> None:
    from probmech.report.shared import style

    for k, (name, label) in enumerate(SHARES.items()):
        if name in ALWAYS or (result[name] > 0).any():
            ax.plot(result.gamma, result[name], label=label, **style.series(k))
    if (failed := result.gamma[result.error != ""]).size:
        ax.vlines(failed, 0, 1, color=style.GREY, linestyle=":", label="raises an error")
    verdict = "passes" if result.passed else "fails"
    title = f"{style.escape(record(result).get('agent', 'The agent'))} {verdict} its checks"
    ax.set(xlabel=style.LEVEL, ylabel="share", ylim=(-0.03, 1.03), title=title)
    ax.spines[["top", "right"]].set_visible(False)
    style.legend(ax)
