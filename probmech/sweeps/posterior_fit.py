"""What a verdict takes from the fit behind it, besides the draws."""

from collections.abc import Iterator, Mapping

import numpy as np
import xarray as xr

from probmech.agents.adversary import worst_case
from probmech.core import doubts
from probmech.core.provenance import record
from probmech.game.game import rational
from probmech.margins import agent_identity
from probmech.protocol import Margin

MIN_DRAWS = 100  # in a chain, for R-hat to judge a posterior that was made elsewhere


def fit_behind(posterior: object) -> xr.DataTree | None:
    """The `pb.fit` that this is, or is the posterior of."""
    if not isinstance(posterior, xr.DataTree):
        posterior = getattr(posterior, "to_datatree", lambda: None)()  # ArviZ's InferenceData
    candidates = (posterior, posterior.parent) if isinstance(posterior, xr.DataTree) else ()
    return next(
        (own for own in candidates if own is not None and own.attrs.get("kind") == "fit"), None
    )


def check_agents(fit: xr.DataTree, margins: list[Margin]) -> list[str]:
    """Refuse a margin under whose agent the fit's level means something else. Returns notes."""
    made, notes = record(fit.dataset), []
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


def doubts_of(fit: xr.DataTree | None, draws: xr.Dataset) -> list[doubts.Doubt]:
    """`draws` are those that the verdict uses, before any thinning."""
    if fit is not None and doubts.is_whole(fit):
        return doubts.of_fit(fit)
    if draws.sizes["draw"] < MIN_DRAWS:
        return []
    return list(doubts.of_chains(doubts.scalars(draws.data_vars), doubts.MAX_R_HAT_OF_MANY))


def remarks(fit: xr.DataTree, params: Mapping[str, np.ndarray]) -> Iterator[str]:
    """Where the margins ask about something else than was fitted."""
    made = record(fit.dataset)
    for name, value in made.get("held", {}).items():
        if name in params and not np.array_equal(value, params[name]):
            own = np.round(params[name], 6).tolist()
            yield f"The fit held {name} at {value}, but the margins have {own}."
    if made.get("role"):
        yield f"Only the role {made['role']!r} was fitted; others who err are given its level."
