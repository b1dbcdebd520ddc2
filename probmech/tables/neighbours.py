"""Tables of payoffs for games in which each agent's utility depends on a few others' actions."""

import copy
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import ClosedJaxpr

from probmech.engine.jaxpr.entrywise import reached_entries
from probmech.engine.tracing.program import tracing
from probmech.engine.tracing.trace_state import TraceState
from probmech.game.game import Game
from probmech.game.keywords import Params
from probmech.game.policy_table import spaces_of
from probmech.play import steps
from probmech.play.own_noise import mean_over_noise
from probmech.protocol import Mask, NotEnumerable
from probmech.tables.payoff_table import Group, Tabulator
from probmech.tables.world_states import Values, WorldStates

MAX_AGENTS = 256  # each gets a table of her own


def neighbours(game: Game, world: WorldStates, params: Values) -> Mask:
    """Over (agent, agent), role by role: whether the first's utility reads the second's action.

    It raises `NotEnumerable` if a utility reads more of another agent than her action.
    """
    roles = len(world.sizes)
    if (everyone := sum(world.sizes)) > MAX_AGENTS:
        raise NotEnumerable(f"There are more than {MAX_AGENTS} agents who differ.")
    closed = _utilities(game, world, params)

    def readers(argument: int, seat: int) -> Mask:
        marked: list[Any] = [False] * len(closed.in_avals)
        marked[argument] = np.arange(world.sizes[argument % roles]) == seat
        return np.concatenate(reached_entries(closed, marked))

    seats = [(role, seat) for role, size in enumerate(world.sizes) for seat in range(size)]
    others = ~np.eye(everyone, dtype=bool)
    for (role, seat), rest in zip(seats, others, strict=True):
        if world.kinds[role] > 1 and (readers(role, seat) & rest).any():
            raise NotEnumerable("A utility depends on the others' types.")
    return np.array([readers(roles + role, seat) for role, seat in seats]).T & others


def _utilities(game: Game, world: WorldStates, params: Values) -> ClosedJaxpr:
    def utilities(kinds: list[Array], columns: list[Array], state: Array, params: Values) -> Any:
        whole = game.of_role(None).at(Params(params))
        sampled = world.sample(whole, state, kinds)[0]
        by_name = {own.role: taken for own, taken in zip(whole.role_games, columns, strict=True)}
        actions = whole.by_role(
            lambda own: jnp.asarray(spaces_of(own)[1].values)[by_name[own.role]]
        )

        def scores(trace: TraceState) -> list[Array]:
            outcome = steps.outcome_of(trace, whole, sampled, actions)
            found = steps.utilities(trace, whole, sampled, outcome)
            return [own.own(found) for own in whole.role_games]

        return mean_over_noise(TraceState(False), scores)

    members = [np.zeros(size, int) for size in world.sizes]
    with tracing():
        return jax.make_jaxpr(utilities)(members, members, np.int64(0), params)


class NeighbourTabulator(Tabulator):
    """A table for each seat, with an axis for each of its `neighbours`, and none for the rest."""

    def __init__(self, game: Game, world: WorldStates, params: Values, reads: Mask) -> None:
        role = [own.role for own in game.role_games].index(game.role)
        starts = np.cumsum([0, *world.sizes])
        own_rows = reads[starts[role] : starts[role + 1]]
        self._reads = np.split(own_rows, starts[1:-1], axis=1)
        # The world may be pooled into kinds, though the agents are not.
        apart = copy.copy(world)
        apart.pooled = False
        super().__init__(game, apart, params, None)

    def groups(self, seat: int = 0) -> list[Group]:
        """Bystanders fill the places of missing neighbours, so that all tables have one shape."""
        found: list[Group] = []
        everyone = super().groups(seat)
        for role, reads in enumerate(self._reads):
            members = [group for group in everyone if group.role == role]
            is_read = reads[seat, [group.seats[0] for group in members]]
            first = np.argsort(~is_read, kind="stable")[: reads.sum(1).max()]
            found += [members[place] for place in first]
        return found

    def _reads_types(self, role: int) -> bool:
        return False
