"""An agent whose actions miss their aim by a Normal error."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax.typing import ArrayLike
from numpyro.handlers import scope

from probmech.agents.combinators import require_agent
from probmech.agents.common import Agent
from probmech.core.validation import number
from probmech.game.game import Game, rational
from probmech.game.spaces import Finite, Interval, Space
from probmech.protocol import ModelError


class _NormalWithin(dist.TwoSidedTruncatedDistribution):
    """A truncated Normal whose scale may be 0, where every draw is exactly the centre."""

    def icdf(self, q: ArrayLike) -> jax.Array:
        centre, sd = self.base_dist.loc, self.base_dist.scale
        unit = jnp.where(sd > 0, sd, 1.0)
        below, above = (jax.scipy.special.ndtr(-abs(end - centre) / unit) for end in self._ends)
        # Each half is measured from its own tail, where small probabilities keep their digits.
        inside = 1 - below - above
        left, right = below + q * inside, above + (1 - q) * inside
        error = jnp.sign(right - left) * jax.scipy.special.ndtri(jnp.minimum(left, right))
        return jnp.clip(jnp.where(sd > 0, centre + sd * error, centre), *self._ends)

    @property
    def _ends(self) -> tuple[ArrayLike, ArrayLike]:
        return self.low, self.high


def noisy(agent: Agent = rational, scale: float | Callable[..., ArrayLike] | None = None) -> Agent:
    """Make an agent that adds Normal error, of standard deviation gamma * scale, to `agent`.

    The error is truncated to the action space. Among finitely many numbers, each has the odds of
    the Normal density there. Every action is then possible, as `pb.fit` needs of real bids.

    Parameters
    ----------
    agent
        The agent whose action is aimed at. It acts at the same level.
    scale
        In the units of an action. By default the width of the action space. A function of the
        parameters lets it be fitted.

    Examples
    --------
    >>> import probmech as pb
    >>> unsteady_overbidder = pb.agents.noisy(pb.agents.biased("high"), scale=0.1)
    """
    require_agent(agent, "noisy")
    if scale is not None and not callable(scale):
        scale = number("scale", scale, 0, above=True)

    def noisy(own_type: Any, gamma: ArrayLike, *, game: Game, index: Any = 0) -> jax.Array:
        space = game.actions
        sd = jnp.asarray(gamma) * _scale_in(space, game.call(scale) if callable(scale) else scale)
        with scope(prefix="aim"):
            aim = jnp.asarray(game.call(agent, own_type, gamma, index=index)) * 1.0
        if isinstance(space, Finite):
            return _nearby(jnp.asarray(space.values), aim, sd)
        if space is None:
            return numpyro.sample("action", dist.Normal(aim, sd))
        error = dist.Normal(
            jnp.clip(aim, space.low, space.high), sd * jnp.ones_like(aim), validate_args=False
        )
        return numpyro.sample("action", _NormalWithin(error, space.low * 1.0, space.high * 1.0))

    return noisy


def _scale_in(space: Space | None, scale: ArrayLike | None) -> ArrayLike:
    if isinstance(space, Finite) and space.shape:
        raise ModelError(
            f"noisy adds error to numbers, but the actions are {space!r}. Use pb.agents.trembling, "
            "or pb.agents.compose(agent, pb.agents.trembling)."
        )
    if scale is not None:
        return scale
    if space is None:
        raise ModelError("noisy needs scale=, or a game that declares its actions.")
    return space.high - space.low if isinstance(space, Interval) else np.ptp(space.values * 1.0)


def _nearby(values: jax.Array, aim: jax.Array, sd: jax.Array) -> jax.Array:
    squares = jnp.square(values - aim)
    excess = squares - squares.min()
    logits = -excess / (2 * jnp.square(jnp.where(sd > 0, sd, 1.0)))
    logits = jnp.where((sd > 0) | (excess == 0), logits, -jnp.inf)
    return values[numpyro.sample("action", dist.Categorical(logits=logits))]
