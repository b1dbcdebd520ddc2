"""Condorcet's jury: voters who all want the right verdict, and each see a noisy signal of it."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from probmech.core import validation
from probmech.game.game import Game
from probmech.mechanisms.peer_prediction.signals import StateWorld, reporting_game, require_state
from probmech.protocol import ModelError


def quota_rule(votes: ArrayLike, *, quota: ArrayLike) -> jax.Array:
    """The verdict is 1 if at least `quota` votes are 1, and otherwise 0.

    Examples
    --------
    >>> import probmech as pb
    >>> int(pb.mechanisms.quota_rule([1, 0, 1], quota=2))
    1
    """
    return (jnp.asarray(votes).sum() >= quota).astype(int)


def right_verdict(signals: ArrayLike, verdict: jax.Array, *, state: ArrayLike) -> jax.Array:
    """The objective of a jury: 1 if the verdict is the state, and otherwise 0.

    Examples
    --------
    >>> import probmech as pb
    >>> pb.mechanisms.right_verdict([1, 0, 1], 1, state=1)
    1.0
    """
    return 1.0 * (verdict == state)


def _utility(
    signals: jax.Array, verdict: jax.Array, *, state: jax.Array, doubt: float
) -> jax.Array:
    loss = (verdict != state) * jnp.where(verdict == 1, 2 * doubt, 2 * (1 - doubt))
    return jnp.full(len(signals), 1 - loss)


def jury_game(world: StateWorld, *, quota: int | None = None, doubt: float = 0.5) -> Game:
    """A jury whose members should vote their signals.

    Parameters
    ----------
    world
        A `pb.worlds.HiddenState` with two states and two signals. Its `n` is the jury's size.
    quota
        The votes that a verdict of 1 needs; a parameter. By default more than half.
    doubt
        The probability of state 1 above which a juror prefers the verdict 1; a parameter. The
        right verdict is worth 1, a wrong 1 is worth 1 - 2 doubt, and a wrong 0 is worth
        2 doubt - 1.

    Examples
    --------
    >>> import probmech as pb
    >>> jury = pb.mechanisms.jury_game(pb.worlds.HiddenState(accuracy=0.7, n=101))
    >>> round(float(pb.robustness(pb.incentive_margin(jury, pb.agents.constant(0))).upper), 6)
    0.009007
    """
    require_state(world, "A jury")
    if world.types.size != 2 or jnp.size(world.params.get("prior", 0)) > 2:
        raise ModelError(f"A jury needs a world of two states and two signals, got {world!r}.")
    quota = validation.count("quota", world.n // 2 + 1 if quota is None else quota)
    if quota > world.n:
        raise ModelError(f"quota must be at most the jury's size, {world.n}, got {quota}.")
    return reporting_game(
        world,
        mechanism=quota_rule,
        utility=_utility,
        utility_bounds=(-1, 1),
        params={**world.params, "quota": quota, "doubt": validation.fraction("doubt", doubt)},
        symmetric=True,
        focal=[0],
    )
