"""A probability that is kept in three forms, so that each user pays only for the one it reads."""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jax import Array

Number = Array | float


def safe_log(probability: Number) -> Array:
    """A logarithm that is -inf at 0 and below, and has a finite gradient there."""
    positive = probability > 0
    return jnp.where(positive, jnp.log(jnp.where(positive, probability, 1.0)), -jnp.inf)


class Mass(NamedTuple):
    """The probability of an event. By default it is certain.

    A product of many probabilities underflows to 0. `log` and `possible` stay right when it does.
    """

    probability: Number = 1.0
    log: Number = 0.0
    possible: Array | bool = True

    @classmethod
    def of(cls, probability: Number) -> Self:
        return cls(probability, safe_log(probability), probability > 0)

    @classmethod
    def of_log(cls, log: Array) -> Self:
        return cls(jnp.exp(log), log, log > -jnp.inf)

    def times(self, other: Mass) -> Mass:
        """The probability of this and of an independent event."""
        if self is CERTAIN:
            return other
        return Mass(
            self.probability * other.probability,
            self.log + other.log,
            self.possible & other.possible,
        )

    def joint(self) -> Mass:
        """The probability of all the independent events in these arrays."""
        return Mass(jnp.prod(self.probability), jnp.sum(self.log), jnp.all(self.possible))

    def where(self, test: Array | bool, otherwise: Mass) -> Mass:
        return Mass(*(jnp.where(test, a, b) for a, b in zip(self, otherwise, strict=True)))


CERTAIN, IMPOSSIBLE = Mass(), Mass(0.0, -jnp.inf, False)
