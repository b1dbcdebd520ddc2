"""An allocation problem, checked, with everything but the rewards."""

import warnings
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from probmech.bandits import inputs
from probmech.bandits.inputs import Scale
from probmech.bandits.policies import build_policy, cautions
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


def _onto_unit(covariates: Floats, span: Scale | None) -> tuple[Floats, str]:
    if span:
        return span.to_unit(covariates), f"UCBF's bins split [{span.low:g}, {span.high:g}] evenly."
    if covariates.min() >= 0 and covariates.max() <= 1:
        return _onto_unit(covariates, Scale(0, 1))
    # Ranks are uniform, as the paper's theory asks, whatever the tails of the covariates.
    ranks = pd.DataFrame(covariates.T).rank().to_numpy().T.reshape(covariates.shape)
    note = "The covariates leave [0, 1], so UCBF's bins split their ranks evenly; ties share a bin."
    return (ranks - 0.5) / covariates.shape[-1], note
