"""Exact Binomial and Poisson draws. NumPyro's are slow, and cannot be stratified."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from probmech.engine.random.bits import more_bits
from probmech.engine.random.gamma_sampler import standard_gamma

MAX_INVERTED = 32  # a mean; inverting takes a step for each value up to the draw
MAX_RATE = 2.0**52  # of a Poisson count, so that float64 holds every whole number near it
TERMS_A_STEP = 4
NEGLIGIBLE = 2.0**-40  # of the total; a uniform draw has only 32 bits


class Left(NamedTuple):
    """A count that equals `known + sign * Binomial(trials, probability)`."""

    known: Array
    sign: Array
    trials: Array
    probability: Array

    def rarer_side(self) -> Left:
        flipped = Left(
            self.known + self.sign * self.trials, -self.sign, self.trials, 1 - self.probability
        )
        return _where(self.probability > 0.5, flipped, self)

    @property
    def large(self) -> Array:
        return self.trials * self.probability > MAX_INVERTED


def _where(test: Array, yes: Left, no: Left) -> Left:
    return Left(*(jnp.where(test, a, b) for a, b in zip(yes, no, strict=True)))


def _split(left: Left, key: Array, step: Array) -> Left:
    """Draw the order statistic of the trials' uniforms that should lie nearest `probability`."""
    rank = jnp.maximum((left.trials * left.probability).astype(int), 1)
    shapes = jnp.maximum(jnp.stack([rank, left.trials + 1 - rank]), 1).astype(float)
    side = lax.broadcasted_iota(jnp.uint32, shapes.shape, 0)
    below, above = standard_gamma(shapes, *more_bits(key[0], key[1], 2 * step + side))
    x = below / (below + above)
    past = Left(
        left.known + left.sign * rank,
        left.sign,
        left.trials - rank,
        (left.probability - x) / (1 - x),
    )
    before = Left(left.known, left.sign, rank - 1, left.probability / x)
    return _where(left.large, _where(x <= left.probability, past, before).rarer_side(), left)


def _invert(trials: Array, probability: Array, u: Array) -> Array:
    """The quantile of a Binomial with a small mean, from terms that need not add up to 1."""
    odds, ones = probability / (1 - probability), jnp.ones_like(u)

    def add_up_to(target: Array | float) -> tuple[Array, ...]:
        def unfinished(state: tuple) -> Array:
            _, term, total, _ = state
            return ((total < target) & (term > NEGLIGIBLE * total)).any()

        def add_terms(state: tuple) -> tuple:
            k, term, total, count = state
            for _ in range(TERMS_A_STEP):
                count += total < target
                term *= jnp.maximum(trials - k, 0) * odds * (1 / (k + 1))
                k, total = k + 1, total + term
            return k, term, total, count

        return lax.while_loop(unfinished, add_terms, (0, ones, ones, jnp.zeros(u.shape, int)))[2:]

    whole, _ = add_up_to(jnp.inf)
    return jnp.minimum(add_up_to(u * whole)[1], trials)


def binomial(trials: Array | int, probability: Array, u: Array, key: Array) -> Array:
    """One draw for each uniform in `u`. `key` has 64 bits for each, along a first axis."""
    few = isinstance(trials, int | np.integer) and trials <= 2 * MAX_INVERTED
    zeros = jnp.zeros(u.shape, int)
    # Illegal parameters are reported once the draw is over, so it must end.
    trials, probability = (
        jnp.maximum(zeros, jnp.asarray(trials, int)),
        _between(probability + zeros, 0, 1),
    )
    left = Left(zeros, zeros + 1, trials, probability).rarer_side()
    if not few:
        left, _ = lax.while_loop(
            lambda state: state[0].large.any(),
            lambda state: (_split(state[0], key, state[1]), state[1] + 1),
            (left, jnp.uint32(0)),
        )
    return left.known + left.sign * _invert(left.trials, left.probability, u)


def arrivals_beyond(rate: Array) -> Array:
    """So many arrivals that the last comes after time `rate`, bar a probability below 1e-14.

    Given its time, which is Gamma, the others are uniform: a Poisson count is a Binomial one.
    """
    rate = _between(rate, 0, MAX_RATE)
    return jnp.ceil(rate + 8 * jnp.sqrt(rate) + 16)


def _between(x: Array, low: float, high: float) -> Array:
    """As `clip`, but NaN becomes `low`."""
    return jnp.where(x > low, jnp.minimum(x, high), low)
