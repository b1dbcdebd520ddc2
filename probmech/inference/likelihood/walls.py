"""Levels beyond which an agent could not have taken some recorded action.

The posterior often piles up against such a wall, where NUTS would diverge at every other step. So
the level's coordinate is bent to approach the wall without reaching it.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from probmech.inference.likelihood.scoring import Numbers
from probmech.protocol import Floats, Mask


def brackets(knots: Floats, possible: Mask) -> tuple[Floats, Floats]:
    """The outermost possible knots, and the impossible ones beyond; each over (2, subject).

    `possible` is over (knot, subject). Both are infinite on a side that has no wall.
    """
    first, last = possible.argmax(0), len(knots) - 1 - possible[::-1].argmax(0)
    walled = np.stack([first > 0, last < len(knots) - 1])
    ends, padded = np.array([[-np.inf], [np.inf]]), np.pad(knots, 1)
    inside, outside = padded[[first + 1, last + 1],], padded[[first, last + 2],]
    return np.where(walled, inside, ends), np.where(walled, outside, ends)


def within(free: Array, walls: Numbers) -> tuple[Array, Array]:
    """A coordinate between `walls`, which is `free` where there are none; and its log Jacobian."""
    has_low, has_high = jnp.isfinite(walls)
    low, high = jnp.where(jnp.isfinite(walls), walls, 0)
    span = jnp.where(has_low & has_high, jnp.maximum(high - low, 1e-12), 1)
    cases = [has_low & has_high, has_low, has_high]
    bent = [
        low + span * jax.nn.sigmoid(free),
        low + jax.nn.softplus(free - low),
        high - jax.nn.softplus(high - free),
    ]
    slopes = [
        jnp.log(span) + jax.nn.log_sigmoid(free) + jax.nn.log_sigmoid(-free),
        jax.nn.log_sigmoid(free - low),
        jax.nn.log_sigmoid(high - free),
    ]
    return jnp.select(cases, bent, free), jnp.select(cases, slopes, 0.0).sum()
