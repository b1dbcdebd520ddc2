"""Worst-case agents in a single round: try all that the faulty could do, and keep the worst."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array

from probmech.agents.adversary import worst_case
from probmech.agents.mistakes import trembling
from probmech.engine.tracing.handler import SiteHandler
from probmech.engine.tracing.program import digits
from probmech.engine.tracing.trace_state import TraceState
from probmech.game.game import Game, rational
from probmech.game.spaces import Finite
from probmech.play import steps
from probmech.play.own_noise import over_cases
from probmech.play.steps import Agent
from probmech.protocol import ModelError, NotEnumerable

MAX_JOINT_ACTIONS = 1024


class Faulty(NamedTuple):
    """The roles whose members may be faulty, out of the `declared` agent."""

    declared: Agent
    roles: tuple[str | None, ...]
    refusal: str = ""  # why single rounds cannot be drawn, if they cannot

    @property
    def stand_in(self) -> Agent:
        """How the honest act. If rounds cannot be drawn, it serves only to vet the declaration."""
        honest = trembling if self.refusal else rational
        if self.declared is worst_case:
            return honest
        return {role: honest if own is worst_case else own for role, own in self.declared.items()}  # type: ignore[union-attr]


def faulty_in(game: Game, agent: Agent) -> Faulty | None:
    attacked = [own for own in game.role_games if steps.agent_of(own, agent) is worst_case]
    for own in attacked:
        if not isinstance(own.actions, Finite):
            raise ModelError(
                "worst_case tries every action, so it needs a pb.Finite or pb.Rankings of them, "
                f"not {own.actions!r}. The worst among some listed actions would be no floor. If "
                "only some can be taken, such as whole bids, declare those."
            )
    return Faulty(agent, tuple(own.role for own in attacked)) if attacked else None


def worst_value(
    trace: TraceState,
    game: Game,
    faulty: Faulty,
    honest: Any,
    gamma: Array,
    value_of: Callable[[TraceState, Any], Array],
    focal: Any = None,
) -> tuple[Array, Any]:
    """The least of each entry of `value_of(actions)`, and the (faulty, actions) that give it.

    `focal` is the position in the game's role of an agent who is never faulty.
    """
    roles: list[Any] = [game.of_role(role) for role in faulty.roles]
    counts = [steps.headcount(own.own(honest)) for own in roles]
    has_focal = [focal is not None and own.role == game.role for own in roles]
    bases = [
        [own.actions.size] * (n - k) for own, n, k in zip(roles, counts, has_focal, strict=True)
    ]
    if (joint := math.prod(map(math.prod, bases))) > MAX_JOINT_ACTIONS:
        raise NotEnumerable(f"The faulty have more than {MAX_JOINT_ACTIONS:,} joint actions.")
    columns = np.asarray(digits(np.arange(joint), [b for own in bases for b in own])).T  # type: ignore[arg-type]
    profiles = jax.tree.map(lambda x: jnp.broadcast_to(x, (joint, *x.shape)), honest)
    masks = {}
    for own, count, skips in zip(roles, counts, has_focal, strict=True):
        handler, seats = SiteHandler(trace, (steps.step_name(own, "adversary"),)), jnp.arange(count)
        is_faulty = (
            handler.call(numpyro.sample, "faulty", dist.Bernoulli(gamma).expand([count])) == 1
        )
        chosen, columns = columns[:, : count - skips], columns[:, count - skips :]
        if skips:
            is_faulty &= seats != focal
            chosen = jnp.pad(chosen, ((0, 0), (0, 1)))[:, seats - (seats > focal)]  # type: ignore[assignment]
        options = jnp.asarray(own.actions.values)[chosen]
        mask = is_faulty.reshape(-1, *[1] * (options.ndim - 2))
        profiles = own.with_own(profiles, jnp.where(mask, options, own.own(honest)))
        masks[steps.step_name(own, "agents")] = is_faulty
    values = over_cases(trace, value_of, profiles)
    worst = jax.tree.map(lambda x: x[values.argmin(0)], profiles)
    return values.min(0), (masks, worst, values.max(0) - values.min(0))


def show_attack(trace: TraceState, game: Game, faulty: Faulty, attack: Any) -> None:
    """Record, for one constraint, who is faulty, what all do, and how much their choice matters."""
    masks, actions, stake = attack
    trace.show("attack.stake", stake)
    for own in map(game.of_role, faulty.roles):
        name = steps.step_name(own, "agents")
        trace.show(f"attack.faulty {name}", masks[name])
        trace.show(f"attack.actions of {name}", own.own(actions))
