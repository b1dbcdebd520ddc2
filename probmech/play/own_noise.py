"""The mean over a mechanism's own noise, taken exactly, inside a run that may be sampled."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from probmech.engine.tracing.program import digits, radices, split
from probmech.engine.tracing.trace_state import TraceState
from probmech.protocol import NotEnumerable

MAX_OWN_STATES = 2**14


def mean_over_noise(trace: TraceState, body: Callable[[TraceState], Any]) -> Any:
    """The mean of the arrays that `body` returns, over every state of the sites that it samples.

    It raises `NotEnumerable` if those are continuous or too many. Its checks join those of `trace`.
    """
    dry_run = TraceState(exact=True)
    jax.eval_shape(lambda: body(dry_run))
    requests = list(dry_run.requests)
    bases = radices(requests)
    if (states := math.prod(bases)) > MAX_OWN_STATES:
        raise NotEnumerable(
            f"The mechanism's own noise has {states:,} states; the limit is {MAX_OWN_STATES:,}."
        )

    def in_state(noise: Array) -> Any:
        inner = TraceState(True, split(requests, noise))
        return body(inner), jnp.asarray(inner.probability, float), inner.checks

    values, probabilities, checks = jax.vmap(in_state, 1)(digits(jnp.arange(states), bases))
    trace.adopt(checks)
    return jax.tree.map(lambda value: _mean(value, probabilities), values)


def _mean(values: Array, probabilities: Array) -> Array:
    """Measured from one of the values, so that a sure value comes back exactly as it is."""
    if len(values) == 1:
        return values[0]
    weights = probabilities.reshape(-1, *[1] * (values.ndim - 1))
    origin = jnp.where(weights > 0, values, -jnp.inf).max(0)
    return origin + jnp.where(weights > 0, weights * (values - origin), 0).sum(0)


def over_cases(trace: TraceState, body: Callable[[TraceState, Any], Any], cases: Any) -> Any:
    """Map `body`, which draws nothing, over the leading axis of `cases`, and keep its checks."""

    def one(case: Any) -> Any:
        inner = TraceState(exact=False)
        return body(inner, case), inner.checks

    results, checks = jax.vmap(one)(cases)
    trace.adopt(checks)
    return results
