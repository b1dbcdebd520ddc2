"""What to say of a bracket, alone or in a table: how it was found, and how to narrow it."""

import math
from collections.abc import Iterable

from probmech.report.shared.reading import Row

ADVICE = {
    "tied": (
        "Sampling cannot prove that a mean is exactly 0. In a dominant-strategy mechanism at "
        "epsilon = 0 such ties are normal, because some deviations change nothing. Give "
        "incentive_margin a small positive epsilon (or loosen a performance threshold a little), "
        'or use method="exact" if the model is finite.'
    ),
    "budget": (
        "The budget of draws ran out; the bracket is valid, but wider than asked. Raise max_draws "
        "or accept a larger width: halving the width takes four times the draws."
    ),
    "interrupted": (
        "The run was interrupted; the bracket is valid, but wider than asked. Run it again to "
        "narrow it."
    ),
    "conflict": (
        "The evidence contradicts the assumption that the first failure lasts until the next grid "
        "level, or an event of probability delta occurred. Trust only the upper end. Run again "
        "with a finer resolution, and look at pb.margin_curve."
    ),
    "approximation": (
        "Strategic agents' estimated policies, or the search for deviations, leave the bracket "
        "wider than asked. Finite types and actions make both exact. For incentives, a larger "
        "epsilon makes their errors matter less."
    ),
    "depth": (
        "CABS ran all of its steps without reaching the width. Call pb.cabs with a larger depth= "
        'or a smaller epsilon_floor=, or pb.robustness with method="betting".'
    ),
}

_METHODS = {
    "exact": "exact enumeration",
    "betting": "betting",
    "exact+betting": "exact enumeration and betting",
    "cabs": "CABS",
    "ucb1": "UCB1",
    "treed": "adaptive-treed bandits",
    "grid": "a Monte Carlo grid",
}


def advice(found: Row) -> str:
    """What to change, or "" if the run did what was asked."""
    stopped = found.get("stopped", "") if found.get("guaranteed", 1) else ""
    wide = found["upper"] - found["lower"] > found.get("width", math.inf)
    return ADVICE.get(stopped, "") if wide or stopped != "depth" else ""


def method_names(methods: Iterable[str]) -> str:
    """The start of a sentence, such as "Exact enumeration, betting"."""
    names = ", ".join(_METHODS.get(method, method) for method in methods)
    return names[:1].upper() + names[1:]


def assumption(resolution: float) -> str:
    if resolution == 0:
        return (
            "Nothing between levels: under worst-case agents no mean rises with γ, so no dip can "
            "hide."
        )
    if math.isnan(resolution):
        return "CABS takes the mean margin to be continuous and to cross 0 at most once."
    return (
        f"The first failure lasts until the next level of a grid with spacing {resolution:.4g}. "
        "A dip between two levels can be missed; resolution= refines the grid. The upper end does "
        "not rest on this."
    )
