"""Agents that maximise another utility than the designer assumed."""

import jax
import jax.numpy as jnp
import numpy as np

from probmech.agents.responses import SMOOTH_TABLES, Option, against_desired, option
from probmech.core.validation import number
from probmech.game.policy import PolicyAgent, StrategicAgent
from probmech.game.reasoning import Policy, Reasoner, Utilities, Worth
from probmech.protocol import ModelError

MAX_EXPONENT = 300  # an outcome this bad is as bad as any, and its square is still a float
MIN_DIGITS = 4  # to which the best action's worth must be known


def _constant_absolute_aversion(utility: jax.Array, attitude: jax.Array) -> jax.Array:
    aversion, origin = attitude
    exponent = jnp.minimum(-aversion * (utility - origin), MAX_EXPONENT)
    # XLA's expm1 takes three times as long as this.
    series = (utility - origin) * (1 + exponent * (1 / 2 + exponent * (1 / 6 + exponent / 24)))
    curved = (1 - jnp.exp(exponent)) * (1 / jnp.where(aversion == 0, 1, aversion))
    return jnp.where(abs(exponent) < 1e-3, series, curved)


def _is_resolved(felt: Utilities, aversion: float) -> bool:
    """Whether rounding leaves the best action of each row apart from the ends of the scale."""
    rows, best = np.arange(len(felt.mean)), felt.mean.argmax(1)
    exponential = 1 - aversion * (felt.base[:, 0] + felt.mean[rows, best])
    blur = abs(aversion) * felt.rounding[rows, best] + 1e-15
    return bool(((blur * 10**MIN_DIGITS < exponential) & (exponential < 1e100)).all())


def risk_averse(aversion: Option = 5.0) -> PolicyAgent:
    """Make an agent that best responds to desired play, with constant absolute risk aversion.

    It values a utility u at (1 - exp(-a u)) / a, where a = gamma * aversion.

    Parameters
    ----------
    aversion
        The coefficient at gamma = 1, in units of 1 / utility. A negative one seeks risk. It may
        be a function of the parameters.

    Examples
    --------
    >>> import probmech as pb
    >>> cautious_with_dollars = pb.agents.risk_averse(0.01)
    """
    aversion_at = option(number, "aversion", aversion)

    def risk_averse(view: Reasoner, gamma: float) -> Policy:
        most = aversion_at(view.params)
        if gamma * most == 0:
            return view.desired
        # The origin changes no choice. This one keeps the exponentials of good actions from 0.
        best = np.concatenate([own.base[:, 0] + own.mean.max(1) for own in against_desired(view)])
        origin = best.max() if most > 0 else best.min()

        def felt_at(level: float) -> Worth:
            attitude = np.array([level * most, origin])
            return view.utilities(
                view.desired, transform=_constant_absolute_aversion, strength=attitude
            )

        felt = view.interpolated(risk_averse, felt_at, gamma)
        if not all(_is_resolved(own, gamma * most) for own in felt):
            raise ModelError(
                f"A risk aversion of {gamma * most:.3g} is too strong to compute with this game's "
                "utilities. It has the units of 1 / utility: pass a smaller one to risk_averse."
            )
        return view.best_response(felt)

    return StrategicAgent(risk_averse, (aversion,), 3 * SMOOTH_TABLES)  # each takes longer


def loss_averse(aversion: Option = 2.25, *, reference: Option = 0.0) -> PolicyAgent:
    """Make an agent that best responds to desired play, but weighs losses more than gains.

    A shortfall below `reference` counts 1 + gamma * (aversion - 1) times.

    Parameters
    ----------
    aversion
        The weight of a loss at gamma = 1.
    reference
        The utility that divides losses from gains. Either may be a function of the parameters.

    Examples
    --------
    >>> import probmech as pb
    >>> hates_to_miss_out = pb.agents.loss_averse(3, reference=0.5)
    """
    aversion_at = option(number, "aversion", aversion, 0)
    reference_at = option(number, "reference", reference)

    def loss_averse(view: Reasoner, gamma: float) -> Policy:
        if gamma == 0:
            return view.desired
        losses = view.kept(
            loss_averse,
            lambda: view.utilities(
                view.desired, transform=_shortfall, strength=reference_at(view.params)
            ),
        )
        extra = gamma * (aversion_at(view.params) - 1)
        return view.best_response(against_desired(view) + -extra * losses)

    return StrategicAgent(loss_averse, (aversion, reference), 2)


def _shortfall(utility: jax.Array, reference: jax.Array) -> jax.Array:
    return jnp.maximum(reference - utility, 0)
