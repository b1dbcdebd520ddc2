"""UCBF, the policy of Gaucher (2020): upper confidence bounds on equal-width bins."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import jax.numpy as jnp
import pandas as pd

from probmech.bandits.visits import Array, group

MIN_OUTER_SHARE = 0.05  # of the covariates, in each outer quarter of a range that they fill


def paper_bins(actions: int) -> int:
    """The paper's K. It is 1 below 241 actions."""
    return 1 if actions < 3 else math.floor(actions ** (1 / 3) * math.log(actions) ** (-2 / 3))


def paper_delta(actions: int) -> float:
    return float(actions) ** (-4 / 3)


def fills_unit_interval(covariates: Array) -> Array:
    """Whether they lie in [0, 1] and reach towards both of its ends, other than by outliers."""
    low, high = (covariates < 1 / 4).mean(), (covariates > 3 / 4).mean()
    inside = (covariates.min() >= 0) & (covariates.max() <= 1)
    return inside & (low >= MIN_OUTER_SHARE) & (high >= MIN_OUTER_SHARE)


def mean_ranks(covariates: Array) -> Array:
    """(rank - 1/2) / N along the last axis, with ties at their mean rank."""
    if isinstance(covariates, jax.Array):
        ordered = jnp.sort(covariates)
        ends = [jnp.searchsorted(ordered, covariates, side=side) for side in ("left", "right")]
        return (ends[0] + ends[1]) / (2 * len(covariates))
    ranks = pd.DataFrame(covariates.T).rank().to_numpy().T.reshape(covariates.shape)
    return (ranks - 0.5) / covariates.shape[-1]


class Tally(NamedTuple):
    count: Array
    total: Array


class Lead(NamedTuple):
    own: Tally
    rival: Array  # the highest index among the other bins


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class UCBF:
    """Covariates and rewards must lie in [0, 1]. Ties go to the lowest bin."""

    bins: int = field(metadata={"static": True})
    confidence: float  # log(T / delta)

    def line_up(self, covariates: Array, lottery: Array) -> tuple[Array, Array]:
        bins = (self.bins * covariates).astype("int32").clip(0, self.bins - 1)
        return group(bins, lottery, self.bins)

    def prior(self) -> Tally:
        return Tally(jnp.zeros(self.bins), jnp.zeros(self.bins))

    def index(self, belief: Tally, budget_left: Array, tie_break: Array) -> Array:
        return jnp.where(belief.count > 0, self._upper(belief), jnp.inf)

    def arrive(self, belief: Tally, bin: Array, index: Array) -> Lead:
        rival = jnp.where(jnp.arange(self.bins) == bin, -jnp.inf, index).max()
        return Lead(Tally(belief.count[bin], belief.total[bin]), rival)

    def see(self, notes: Lead, reward: Array) -> tuple[Lead, Array]:
        # No other index moves, so staying while ahead makes the paper's choice at every step.
        own = Tally(notes.own.count + 1, notes.own.total + reward)
        return Lead(own, notes.rival), self._upper(own) > notes.rival

    def leave(self, belief: Tally, bin: Array, notes: Lead) -> Tally:
        here = jnp.arange(self.bins) == bin
        return jax.tree.map(lambda new, old: jnp.where(here, new, old), notes.own, belief)

    def _upper(self, tally: Tally) -> Array:
        count = jnp.maximum(tally.count, 1)
        return tally.total / count + jnp.sqrt(self.confidence / (2 * count))
