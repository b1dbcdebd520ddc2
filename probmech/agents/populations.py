"""Agents who err together: shared shocks and coalitions."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from numpyro.handlers import scope

from probmech.agents.combinators import require_agent
from probmech.agents.common import Agent, Level, declared, fixed_level, locate, sometimes
from probmech.game.game import Game, rational
from probmech.game.policy import Population, everyone
from probmech.protocol import ModelError


def shared_shock(agent: Agent, level: Level = 1.0) -> Population:
    """Make a population in which, with probability gamma, all follow `agent` at `level` at once.

    Each person behaves as under `share(agent, level)`, but their mistakes come together.

    Examples
    --------
    >>> import probmech as pb
    >>> panic = pb.agents.shared_shock(pb.agents.constant("low"))
    """
    require_agent(agent, "shared_shock")
    level_in = fixed_level(level)

    def shared_shock(types: Any, gamma: ArrayLike, *, game: Game) -> Any:
        shocked = everyone(agent, types, jnp.asarray(level_in(game), float), game=game)
        return sometimes("shock", gamma, shocked, everyone(rational, types, gamma, game=game))

    return Population(shared_shock)


def coalition(members: Sequence[int], plan: Callable[..., Any]) -> Population:
    """Make a population in which, with probability gamma, `members` pool their types and collude.

    An incentive margin asks about an outsider: leave the members out of its `focal`.

    Parameters
    ----------
    members
        The positions of the agents who collude.
    plan
        `plan(their_types)` returns their actions, in the same order. It may sample.

    Examples
    --------
    >>> import probmech as pb
    >>> bloc = pb.agents.coalition([1, 2], lambda rankings: rankings.at[1].set(rankings[0]))
    """
    who = np.array(list(members) if np.iterable(members) else [])
    if who.dtype.kind not in "iu" or who.ndim != 1 or len(set(who)) < len(who) or who.min() < 0:
        raise ModelError(f"members must be distinct positions, such as [1, 2], got {members!r}.")

    def coalition(types: Any, gamma: ArrayLike, *, game: Game) -> Any:
        if game.roles and game.role is None:
            raise ModelError(
                "A coalition's members are positions within one role. Give it as that role's "
                f"agent, as in {{{next(iter(game.roles))!r}: coalition}}."
            )
        desired = everyone(rational, types, gamma, game=game)
        if who.max() >= len(desired):
            raise ModelError(f"members names agent {who.max()}, of only {len(desired)} (from 0).")
        with scope(prefix="plan"):
            joint = jnp.asarray(game.call(plan, jax.tree.map(lambda leaf: leaf[who], types)))
        if joint.shape != desired[who].shape:
            raise ModelError(
                f"The plan must return an action for each member, with shape {desired[who].shape};"
                f" got {joint.shape}."
            )
        colluding = desired.astype(jnp.result_type(desired, joint)).at[who].set(joint)
        return sometimes("colludes", gamma, colluding, desired)

    return Population(coalition)


def bidding_ring(members: Sequence[int]) -> Population:
    """Make a `coalition` whose keenest member bids as desired, while the rest bid the least.

    Examples
    --------
    >>> import probmech as pb
    >>> ring = pb.agents.bidding_ring([1, 2])
    """

    def stand_aside(values: jax.Array, *, game: Game) -> jax.Array:
        lowest = locate("low", declared(game, "actions", "bidding_ring"), game, None)
        keenest = values.argmax()
        bid = game.call(game.strategy, values[keenest], index=jnp.asarray(members)[keenest])
        return jnp.where(jnp.arange(len(values)) == keenest, bid, lowest)

    return coalition(members, stand_aside)
