"""The smooth policy: narrow bins that share what they see with their neighbours.

Rewards are smoothed at three bandwidths, and each is trusted by how well it has predicted them.
There is no regret theorem. The constants were tuned on `instances.INSTANCES`.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from probmech.bandits.visits import Array, group

BANDWIDTHS = (0.6, 1.6, 4.4)  # shares of the actions, in units of N ** (-1 / 3)
LOG_PRIOR = (0.0, 0.7, 1.4)  # favours the wider ones until there is evidence
TEMPERING = 0.5  # of the likelihood that weighs the bandwidths
OPTIMISM, HORIZON = 0.6, 3.3  # z^2 = OPTIMISM log(1 + HORIZON budget near the bin / count)
GROWTH = 0.2  # a visit adds at most this share to what is known about a bin
MAX_HEADROOM = 50  # rewards may top those seen by up to this many times their range
TIE_BREAK = 1e-5  # far above rounding error, and far below any difference that matters
TINY = 1e-30


class Moments(NamedTuple):
    """A weighted sample, kept in Welford's form so that float32 is enough."""

    count: Array
    mean: Array
    scatter: Array  # the sum of squared deviations from the mean

    def merge(self, other: Moments, weight: Array = 1) -> Moments:
        count = self.count + weight * other.count
        share, gap = weight * other.count / jnp.maximum(count, TINY), other.mean - self.mean
        scatter = self.scatter + weight * other.scatter + self.count * share * gap**2
        return Moments(count, self.mean + share * gap, scatter)


class Belief(NamedTuple):
    near: Moments  # (bandwidths, bins): the rewards seen around each bin
    overall: Moments
    error: Array  # (bandwidths,) squared errors in predicting each reward before it was seen
    lowest: Array
    highest: Array


class Batch(NamedTuple):
    wanted: Array
    seen: Moments
    lowest: Array
    highest: Array


def _nothing() -> Moments:
    return Moments(jnp.zeros(()), jnp.zeros(()), jnp.zeros(()))


def _by_rank(covariates: Array, lottery: Array) -> Array:
    """The order by covariate, with ties in order of `lottery`."""
    if isinstance(lottery, jax.Array):
        return jnp.lexsort((lottery, covariates))
    order = np.argsort(covariates)  # ten times quicker than by two keys
    return order if np.diff(covariates[order]).all() else np.lexsort((lottery, covariates))


def wilson_upper(count: Array, mean: Array, scatter: Array, z2: Array) -> Array:
    """Wilson's upper limit for a mean in [0, 1], with the observed variance for the binomial."""
    return (count * mean + z2 / 2 + jnp.sqrt(z2 * (scatter + z2 / 4))) / (count + z2)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Smooth:
    """Rewards must lie in [0, 1]. Of the covariates, only the order matters."""

    bins: int = field(metadata={"static": True})  # ceil(sqrt(N)), with equal counts
    unit: float  # N ** (-1 / 3)

    def line_up(self, covariates: Array, lottery: Array) -> tuple[Array, Array]:
        by_rank = _by_rank(covariates, lottery)
        bins = np.arange(len(lottery)) * self.bins // len(lottery)
        order, edges = group(bins, lottery[by_rank], self.bins)
        return by_rank[order], edges

    def prior(self) -> Belief:
        near, zero = jnp.zeros((len(BANDWIDTHS), self.bins)), jnp.zeros(())
        return Belief(Moments(near, near, near), _nothing(), near[:, 0], zero + 1, zero)

    def index(self, belief: Belief, budget_left: Array, tie_break: Array) -> Array:
        count, mean, scatter = belief.near
        # The range seen so far stands in for [0, 1], so that generous bounds cost little.
        varied = belief.highest > belief.lowest
        span = jnp.where(varied, belief.highest - belief.lowest, 1)
        headroom = varied * jnp.minimum((1 - belief.highest) / span, MAX_HEADROOM)
        # Doubt is worth acting on in proportion to the budget that could still follow it up.
        at_stake = HORIZON * self._bandwidths() * (budget_left + 1)
        z2 = OPTIMISM * jnp.log(1 + at_stake / (count + 1e-6))
        upper = wilson_upper(count, (mean - belief.lowest) / span, scatter / span / span, z2)
        # A few poor rewards do not rule out rare ones that are larger than any seen.
        upper += headroom * (z2 / (count + z2)) ** 2
        return (self._trust(belief)[:, None] * upper).sum(0) + TIE_BREAK * tie_break

    def arrive(self, belief: Belief, bin: Array, index: Array) -> Batch:
        # The offset keeps a size that is whole but for rounding from falling one short.
        wanted = GROWTH * belief.near.count[0, bin] + 1e-4
        return Batch(wanted, _nothing(), belief.lowest, belief.highest)

    def see(self, notes: Batch, reward: Array) -> tuple[Batch, Array]:
        seen = notes.seen.merge(Moments(1, reward, 0))
        lowest, highest = jnp.minimum(notes.lowest, reward), jnp.maximum(notes.highest, reward)
        return Batch(notes.wanted, seen, lowest, highest), seen.count + 1 <= notes.wanted

    def leave(self, belief: Belief, bin: Array, notes: Batch) -> Belief:
        distance = abs(jnp.arange(self.bins) - bin) / self.bins
        return Belief(
            near=belief.near.merge(notes.seen, jnp.maximum(0, 1 - distance / self._bandwidths())),
            overall=belief.overall.merge(notes.seen),
            error=belief.error + self._error(belief, bin, notes.seen),
            lowest=notes.lowest,
            highest=notes.highest,
        )

    def _bandwidths(self) -> Array:
        return jnp.asarray(BANDWIDTHS)[:, None] * self.unit

    def _error(self, belief: Belief, bin: Array, new: Moments) -> Array:
        count, mean = belief.near.count[:, bin], belief.near.mean[:, bin]
        predicted = mean + (belief.overall.mean - mean) / (count + 1)
        error = new.scatter + new.count * (new.mean - predicted) ** 2
        return jnp.where(belief.overall.count > 0, error, 0)

    def _trust(self, belief: Belief) -> Array:
        """The posterior over bandwidths, for normal errors of unknown variance."""
        relative = (belief.error + TINY) / (belief.error.min() + TINY)
        log_likelihood = -belief.overall.count / 2 * jnp.log(relative)
        return jax.nn.softmax(jnp.asarray(LOG_PRIOR) + TEMPERING * log_likelihood)
