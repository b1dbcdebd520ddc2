"""Agents that maximise another utility than the designer assumed."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from probmech.agents.responses import against_desired, best_response, kept
from probmech.core.validation import number
from probmech.game.policy import PolicyAgent, View
from probmech.protocol import Floats, ModelError

MAX_CURVED = 12  # aversion times a payoff; beyond it, float32 cannot tell sure gains apart


def _constant_absolute_aversion(utility: jax.Array, aversion: jax.Array) -> jax.Array:
    return -jnp.expm1(-aversion * utility) / aversion


def risk_averse(aversion: float = 5.0) -> PolicyAgent:
    """Make an agent that best responds to desired play, with constant absolute risk aversion.

    It values a utility u at (1 - exp(-a u)) / a, where a = gamma * aversion.

    Parameters
    ----------
    aversion
        The coefficient at gamma = 1, in units of 1 / utility. A negative one seeks risk.

    Examples
    --------
    >>> import probmech as pb
    >>> cautious_with_dollars = pb.agents.risk_averse(0.01)
    """
    aversion = number("aversion", aversion)

    def risk_averse(view: View, gamma: float) -> Floats:
        if (strength := gamma * aversion) == 0:
            return view.desired
        table = view.expected_utility(
            view.desired, transform=_constant_absolute_aversion, strength=strength
        )
        with np.errstate(divide="ignore", invalid="ignore"):
            curved = abs(np.log1p(-strength * table.max(1)))
        if not (curved < MAX_CURVED).all():
            raise ModelError(
                f"A risk aversion of {strength:.3g} is too strong to compute with utilities of up "
                f"to {abs(against_desired(view)).max():.3g}. It has the units of 1 / utility: "
                "pass a smaller one to risk_averse."
            )
        return best_response(view, table)

    return PolicyAgent(risk_averse)


def loss_averse(aversion: float = 2.25, *, reference: float = 0.0) -> PolicyAgent:
    """Make an agent that best responds to desired play, but weighs losses more than gains.

    A shortfall below `reference` counts 1 + gamma * (aversion - 1) times.

    Parameters
    ----------
    aversion
        The weight of a loss at gamma = 1.
    reference
        The utility that divides losses from gains.

    Examples
    --------
    >>> import probmech as pb
    >>> hates_to_miss_out = pb.agents.loss_averse(3, reference=0.5)
    """
    extra = number("aversion", aversion, 0) - 1
    reference = number("reference", reference)

    def loss_averse(view: View, gamma: float) -> Floats:
        if gamma == 0:
            return view.desired
        losses = kept(
            view,
            (_shortfall, reference),
            lambda: view.expected_utility(view.desired, transform=_shortfall, strength=reference),
        )
        return best_response(view, against_desired(view) - gamma * extra * losses)

    return PolicyAgent(loss_averse)


def _shortfall(utility: jax.Array, reference: Any) -> jax.Array:
    return jnp.maximum(reference - utility, 0)
