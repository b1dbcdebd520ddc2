"""How far a posterior rests on the grids and draws from which strategic policies are estimated."""

from typing import NamedTuple

import numpy as np

from probmech.core.doubts import Doubt
from probmech.core.numerics import spaced
from probmech.inference.likelihood.agent_terms import Estimate
from probmech.inference.likelihood.rounds import FLOOR
from probmech.inference.log_posterior import Density, Draws, take

COMPARED_DRAWS = 400
MAX_SHIFT = 0.5
COARSER, AFRESH = Estimate(steps=-1, sample=1), [Estimate(0, sample) for sample in (1, 2)]


class PolicyError(NamedTuple):
    """What would change under other estimates of the policies."""

    shift: float  # of a posterior mean, in standard deviations; the largest
    log_likelihood: float

    @property
    def matters(self) -> bool:
        return self.shift > MAX_SHIFT

    @property
    def note(self) -> str:
        return (
            f"Other estimates of the agent's policy would move the posterior by {self.shift:.2g} "
            f"standard deviations, and the log likelihood by {self.log_likelihood:.2g}. In "
            "az.compare, trust only a larger difference."
        )

    @property
    def doubts(self) -> list[Doubt]:
        finding = "the data are more precise than the agent's estimated policy"
        advice = (
            "The intervals are too narrow. Write the agent's action as a formula if it has one; or "
            "allow for the error with pb.agents.noisy and a larger scale=, or coarser rounding."
        )
        return [Doubt(finding, advice)] if self.matters else []


def measure(density: Density, draws: Draws) -> PolicyError | None:
    """None if the agent has no estimated policy.

    Coarser policies are cheap and overstate the error, so they can only show that it is small.
    """
    error = _under(COARSER, density, draws)
    if not (error and error.matters):
        return error
    for estimate in AFRESH:  # two, since one may agree by chance
        if (error := _under(estimate, density, draws)) and error.matters:
            break
    return error


def _under(estimate: Estimate, density: Density, draws: Draws) -> PolicyError | None:
    """To first order, adding d to the log likelihood moves the mean of x by their covariance."""
    data, count = density.likelihood.data, len(draws.log_prior)
    kept = spaced(count, min(COMPARED_DRAWS, count))
    points = take(draws.points, kept)
    cases = density.likelihood.agent.cases_under(estimate, points.levels, points.free)
    if cases is None:
        return None
    own, other = (
        np.maximum(density.joint(points, given)[0], FLOOR) @ data.rounds.repeats
        for given in (data, data._replace(cases=cases))
    )
    change, shifts = other - own, [0.0]
    for values in draws.values.values():
        centred = (values[kept] - values[kept].mean(0)).reshape(len(kept), -1)
        shifts += [*abs(change @ centred) / len(kept) / np.maximum(centred.std(0), 1e-300)]
    return PolicyError(float(max(shifts)), float(abs(change.mean())))
