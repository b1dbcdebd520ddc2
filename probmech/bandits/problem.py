"""An allocation problem, checked, with everything but the rewards."""

import warnings
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from probmech.bandits import inputs
from probmech.bandits.inputs import UNIT, Scale
from probmech.bandits.policies import build_policy, cautions
from probmech.bandits.ucbf import fills_unit_interval, mean_ranks
from probmech.bandits.visits import Luck, Plan, Policy, line_up
from probmech.core import validation
from probmech.protocol import Floats


@dataclass(frozen=True)
class Problem:
    covariates: Floats  # (actions,) or (replicates, actions), and so are `seen` and `means`
    seen: Floats  # the covariates as the policy sees them
    means: Floats | None
    labels: np.ndarray | None
    budget: int
    policy: Policy
    scale: Scale  # of the rewards
    seed: int
    options: dict[str, Any]  # with the covariates, means and seed, enough to state it again
    notes: tuple[str, ...]

    @classmethod
    def state(
        cls,
        covariates: Any,
        budget: Any,
        *,
        policy: str,
        bounds: Any,
        means: Any,
        bins: Any,
        delta: Any,
        covariate_bounds: Any,
        seed: Any,
    ) -> Self:
        values = inputs.per_action("covariates", covariates)
        actions = values.shape[-1]
        budget = inputs.budget_within(budget, actions)
        rule, scale = (
            build_policy(policy, actions, budget, bins, delta),
            inputs.scale("bounds", bounds),
        )
        span = (
            None if covariate_bounds is None else inputs.scale("covariate_bounds", covariate_bounds)
        )
        if span:
            span.check("covariates", values, "covariate_bounds")
        seen, note = _onto_unit(values, span) if policy == "ucbf" else (values, _NO_THEOREM)
        expected = None if means is None else inputs.per_action("means", means, actions)
        labels = inputs.shared_labels(covariates=covariates, means=means)
        seed = validation.count("seed", seed, least=0)
        warned = cautions(rule, actions, budget)
        if span and policy == "ucbf" and rule.bins > 1:
            warned += _crowding(seen, rule.bins)
        for caution in warned:
            warnings.warn(caution, stacklevel=3)
        given = {"budget": budget, "policy": policy, "bounds": scale, "covariate_bounds": span}
        given |= {"bins": bins, "delta": delta}
        return cls(
            values, seen, expected, labels, budget, rule, scale, seed, given, (*warned, note)
        )

    @property
    def actions(self) -> int:
        return self.covariates.shape[-1]

    def luck(self, replicate: int) -> Luck:
        rng = np.random.default_rng(validation.seed_sequence(self.seed, 0, replicate))
        return Luck(rng.random(self.actions), rng.random(self.policy.bins))

    def line_up(self, replicate: int, luck: Luck) -> tuple[np.ndarray, Plan]:
        return line_up(self.policy, row(self.seen, replicate), luck, self.budget)


def row(values: Floats, replicate: int) -> Floats:
    """One replicate's values. A vector is shared by all."""
    return values[replicate] if values.ndim == 2 else values


_NO_THEOREM = "The smooth policy has no regret theorem; its record is empirical."


def _crowding(seen: Floats, bins: int) -> list[str]:
    first, last = (min(int(end * bins), bins - 1) for end in (seen.min(), seen.max()))
    if first < last:
        return []
    return [
        "Every covariate falls in one of UCBF's bins, so it chooses at random. Narrow "
        "covariate_bounds=, or leave it out."
    ]


def even_split(span: Scale) -> str:
    return f"UCBF's bins split [{span.low:g}, {span.high:g}] evenly."


def _onto_unit(covariates: Floats, span: Scale | None) -> tuple[Floats, str]:
    if span or fills_unit_interval(covariates):
        span = span or UNIT
        return span.to_unit(covariates), even_split(span)
    # Ranks are uniform, as the paper's theory asks, whatever the scale and tails of the covariates.
    return mean_ranks(covariates), (
        "The covariates leave [0, 1] or do not fill it, so UCBF's bins split their ranks; ties "
        "share a bin."
    )
