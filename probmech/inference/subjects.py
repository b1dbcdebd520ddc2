"""Each subject's level, drawn from a Beta population, in coordinates that suit NUTS.

A level with few data shrinks towards the mean as the spread falls, which makes a funnel. So its
coordinate is about its normal score in the Beta that it would have if the subject's data were some
coin flips. Any numbers of flips give the same posterior; good ones make it round.
"""

from types import ModuleType

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import gammaln

from probmech.inference.likelihood.scoring import Numbers
from probmech.inference.likelihood.walls import within
from probmech.protocol import Floats

PROBIT = 1.7  # the logistic function of 1.7 z is close to the Normal distribution function of z
MIN_LEVEL = 1e-12  # and so near to 1
MAX_CONCENTRATION = 1e9  # beyond it, rounding would swamp the density


def shapes(mean: Array | float, spread: Array | float, xp: ModuleType = jnp) -> Array:
    """The Beta's (a, b). Its standard deviation is spread * sqrt(mean * (1 - mean))."""
    concentration = 1 / xp.maximum(spread**2, 1 / MAX_CONCENTRATION) - 1
    return xp.maximum(xp.stack([mean, 1 - mean]) * concentration, MIN_LEVEL)


def logits_at(
    prior: Numbers, flips: Numbers, free: Numbers, xp: ModuleType = jnp
) -> tuple[Numbers, Numbers]:
    """Each subject's logit, and its slope in her coordinate. `flips` is (heads, tails) of each.

    A Beta's logit is about Normal, with an exponential tail on the side of a small count.
    """
    heads, tails = prior[:, None] + flips
    below, above = -xp.logaddexp(0, -PROBIT * free), -xp.logaddexp(0, PROBIT * free)
    unit = xp.sqrt(1 / (heads + 2) + 1 / (tails + 2))
    logits = xp.log((heads + 0.5) / (tails + 0.5)) + unit * free + below / heads - above / tails
    return logits, unit + PROBIT * (xp.exp(above) / heads + xp.exp(below) / tails)


def coordinates_of(prior: Floats, flips: Floats, logits: Floats) -> Floats:
    """The inverse of `logits_at`, by bisection."""
    free = np.zeros(len(logits))
    for step in 64 / 2.0 ** np.arange(40):
        free += step * np.sign(logits - logits_at(prior, flips, free, np)[0])
    return free


def levels_at(
    prior: Array, flips: Numbers, free: Array, walls: Numbers | None
) -> tuple[Array, Array]:
    """The subjects' levels, and the log density of their coordinates `free`."""
    (logits, slopes), (a, b) = logits_at(prior, flips, free), prior
    stretch: Array | float = 0.0
    if walls is not None:
        logits, stretch = within(logits, walls)
    log_density = a * jax.nn.log_sigmoid(logits) + b * jax.nn.log_sigmoid(-logits) + jnp.log(slopes)
    log_density += gammaln(a + b) - gammaln(a) - gammaln(b)
    return jnp.clip(jax.nn.sigmoid(logits), MIN_LEVEL, 1 - MIN_LEVEL), log_density.sum() + stretch


def flips_like(logits: Floats, curvatures: Floats, prior: Floats) -> Floats:
    """The flips that have this mode and curvature in the logit, together with the `prior`."""
    share = 1 / (1 + np.exp(-logits))
    total = np.nan_to_num(curvatures / (share * (1 - share)), posinf=0, neginf=0)
    return np.maximum(np.stack([share, 1 - share]) * total - prior[:, None], 0)
