"""What a verdict takes from the fit behind it, besides the draws."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import xarray as xr

from probmech.agents.adversary import worst_case
from probmech.core import doubts
from probmech.core.provenance import record
from probmech.game.game import rational
from probmech.margins import agent_identity
from probmech.protocol import Margin

DRAW_DIMS = ("chain", "draw", "sample")
MIN_DRAWS = 100  # in a chain, for R-hat to judge a posterior that was made elsewhere

type Record = Mapping[str, Any]


def fit_behind(posterior: object) -> Record | None:
    """The record of the `pb.fit` that this is, or whose draws it holds."""
    if not isinstance(posterior, xr.DataTree | xr.Dataset):
        return None
    group: Any = getattr(posterior, "posterior", posterior)
    made, fit = record(group), getattr(group, "parent", None)
    if fit is not None and fit.attrs.get("kind") == "fit":
        made |= record(fit.dataset)
        if doubts.is_whole(fit):  # judged anew, since chains or draws may have been dropped
            made["doubts"] = [*doubts.of_fit(fit), *made.get("policy_doubts", ())]
        return made
    return made if "is_share" in made else None


def with_held_level(variables: Mapping[str, Any], made: Record) -> Mapping[str, Any]:
    """`variables`, with a level that the fit held fixed as the same in every draw."""
    if "gamma" in variables or (level := made.get("held", {}).get("gamma")) is None:
        return variables
    first = next(iter(variables.values()))
    draws = first.isel({dim: 0 for dim in first.dims if dim not in DRAW_DIMS}, drop=True)
    return {**variables, "gamma": xr.full_like(draws, level, float)}


def check_agents(made: Record, margins: list[Margin]) -> list[str]:
    """Refuse a margin under whose agent the fit's level means something else. Returns notes."""
    notes: list[str] = []
    if not (fitted := made.get("agent")):  # older files do not say
        return []
    for agent in (agent for margin in margins for agent in getattr(margin, "agents", ())):
        if agent is worst_case and made["is_share"]:
            notes.append(
                f"The share of agents who err was fitted under {fitted['name']}. The margin "
                "lets them do their worst."
            )
        elif agent is not rational and not agent_identity.same(
            fitted, asked := agent_identity.of(agent)
        ):
            other = "another of that name" if asked["name"] == fitted["name"] else asked["name"]
            cure = "Give pb.fit and the margin the same agent, with the same options."
            if agent is worst_case:
                cure = "Fit an agent who errs with probability gamma, such as pb.agents.trembling."
            raise ValueError(
                f"The fit was made under the agent {fitted['name']}, but a margin's agent is "
                f"{other}. A level means something else under each. {cure}"
            )
    return notes


def doubts_of(made: Record | None, draws: xr.Dataset) -> list[doubts.Doubt]:
    """`draws` are those that the verdict uses, before any thinning."""
    if made is not None and "doubts" in made:
        return [*map(doubts.Doubt._make, made["doubts"])]
    if draws.sizes["draw"] < MIN_DRAWS:
        return []
    return list(doubts.of_chains(doubts.scalars(draws.data_vars), doubts.MAX_R_HAT_OF_MANY))


def remarks(made: Record, params: Mapping[str, np.ndarray]) -> Iterator[str]:
    """Where the margins ask about something else than was fitted."""
    for name, value in made.get("held", {}).items():
        if name in params and not np.array_equal(value, params[name]):
            own = np.round(params[name], 6).tolist()
            yield f"The fit held {name} at {value}, but the margins have {own}."
    if made.get("role"):
        yield f"Only the role {made['role']!r} was fitted; others who err are given its level."
