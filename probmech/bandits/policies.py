"""The policies by name, with their defaults and their warnings."""

import math
from typing import Any

from probmech.bandits.smooth import Smooth
from probmech.bandits.ucbf import UCBF, paper_bins, paper_delta
from probmech.bandits.visits import Policy
from probmech.core import validation

MAX_BINS = 1_000_000


def build_policy(name: str, actions: int, budget: int, bins: Any, delta: Any) -> Policy:
    if validation.one_of("policy", name, ("smooth", "ucbf")) == "smooth":
        if bins is not None or delta is not None:
            raise ValueError(
                'bins and delta belong to UCBF. Pass policy="ucbf", or leave them out.'
            )
        return Smooth(math.isqrt(actions - 1) + 1, actions ** (-1 / 3))
    bins = paper_bins(actions) if bins is None else validation.count("bins", bins)
    if bins > MAX_BINS:
        raise ValueError(f"bins must be at most {MAX_BINS:,}, got {bins:,}.")
    if delta is None:
        delta = paper_delta(actions)
    return UCBF(bins, math.log(budget / validation.fraction("delta", delta, one_allowed=True)))


def cautions(policy: Policy, actions: int, budget: int) -> list[str]:
    """The ways in which a policy is not learning as one would expect."""
    if not isinstance(policy, UCBF):
        return []
    if policy.bins == 1:
        cause = "Below 241 actions the paper's K is 1" if paper_bins(actions) == 1 else "K is 1"
        return [f'{cause}, so UCBF chooses at random. Raise bins=, or use policy="smooth".']
    if budget < policy.bins:
        return [
            f"A budget of {budget} cannot try each of UCBF's {policy.bins} bins, so it goes to the "
            'lowest covariates. Lower bins=, or use policy="smooth".'
        ]
    return []
