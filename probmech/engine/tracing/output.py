"""What one run of a program returns, and how to read its checks."""

from collections.abc import Mapping
from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from probmech.engine.jaxpr.structure import PyTree
from probmech.engine.random.mass import Number
from probmech.engine.tracing.trace_state import Check, Rule, unnumbered
from probmech.protocol import ModelError


class Output(NamedTuple):
    result: PyTree
    probability: Array
    checks: dict[Rule, Check]
    failed: Array
    log_probability: Array  # accurate where `probability` underflows; -inf if impossible

    @classmethod
    def of(
        cls, result: PyTree, probability: Number, log: Number, checks: dict[Rule, Check]
    ) -> Self:
        probability, log = jnp.asarray(probability), jnp.asarray(log)
        return cls(result, probability, checks, any_failed(checks), log)


def any_failed(checks: Mapping[Rule, Check]) -> Array:
    found = jnp.zeros((), bool)
    for check in checks.values():
        found |= check.broken.any()
    return found


def first_failure(checks: Mapping[Rule, Check], gamma: float | None) -> ModelError | None:
    """The earliest broken rule, since later ones may be its consequences."""
    for rule, (broken, value) in sorted(checks.items()):
        if np.any(broken):
            quoted = f"{float(np.asarray(value)[np.asarray(broken)][0]):.7g}"
            text = unnumbered(rule).replace("{value}", f"{quoted} at gamma = {gamma:g}")
            return ModelError(text)
    return None
