"""Who gets each seat: Boston and deferred acceptance, for many draws at once."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

NOWHERE = -1
WORD = 32  # bits


class Market(NamedTuple):
    """Checked input. A school that refuses a student is already blank in her list."""

    lists: jax.Array  # (students, places)
    seats: jax.Array  # (schools,)
    scores: jax.Array | None  # (schools, students), or (1, students) if the schools agree
    tickets: jax.Array  # (students,), distinct


# Masks are indexed (school, student).


def _bits(members: jax.Array) -> jax.Array:
    """Sets of students, given as masks along the last axis, as words along a new first axis."""
    groups = (members[..., start : start + WORD] for start in range(0, members.shape[-1], WORD))
    digits = (jnp.where(x, 2 ** np.arange(x.shape[-1], dtype=np.uint32), 0) for x in groups)
    return jnp.stack([x.sum(-1, jnp.uint32) for x in digits])


def _ahead(market: Market) -> jax.Array:
    """The set of those who come first, by priority and then lottery: (word, school, student)."""
    luckier = _bits(market.tickets > market.tickets[:, None])[:, None]
    if market.scores is None:
        return luckier
    own, other = market.scores[:, :, None], market.scores[:, None, :]
    return _bits(other > own) | (_bits(other == own) & luckier)


def _has_room(ahead: jax.Array, applying: jax.Array, seats: jax.Array) -> jax.Array:
    """Whether a school has a seat for a student, after the applicants who come before her."""
    before = lax.population_count(ahead & _bits(applying)[:, :, None])
    return before.sum(0, dtype=jnp.int32) < seats[:, None]


def _seated(placed: jax.Array, seats: jax.Array) -> tuple[jax.Array, jax.Array]:
    schools = jnp.arange(len(seats), dtype=jnp.int32)[:, None]
    return jnp.where(placed, schools, NOWHERE).max(0), seats - placed.sum(1, dtype=jnp.int32)


def boston(market: Market) -> tuple[jax.Array, jax.Array]:
    ahead, schools = _ahead(market), jnp.arange(len(market.seats), dtype=jnp.int32)[:, None]

    def next_round(
        state: tuple[jax.Array, jax.Array], choice: jax.Array
    ) -> tuple[tuple[jax.Array, jax.Array], None]:
        school, vacant = state
        applying = (choice == schools) & (school == NOWHERE)
        offered, vacant = _seated(applying & _has_room(ahead, applying, vacant), vacant)
        return (jnp.maximum(school, offered), vacant), None

    nobody = jnp.full(len(market.lists), NOWHERE, jnp.int32)
    return lax.scan(next_round, (nobody, market.seats), market.lists.T)[0]


def deferred_acceptance(market: Market) -> tuple[jax.Array, jax.Array]:
    lists, seats = market.lists, market.seats
    ahead, unlisted = _ahead(market), lists.shape[1]
    listed = lists.T[:, None] == jnp.arange(len(seats), dtype=jnp.int32)[:, None]
    place = jnp.where(listed, jnp.arange(unlisted, dtype=jnp.int32)[:, None, None], unlisted).min(0)

    def applying(tried: jax.Array) -> jax.Array:
        return (place == tried) & (tried < unlisted)

    def next_round(state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        # Each student passes at once over all the schools that would refuse her now.
        room = _has_room(ahead, applying(state[0]), seats)
        tried = jnp.where(room, place, unlisted).min(0)
        return tried, (tried != state[0]).any()

    start = (jnp.zeros(len(lists), jnp.int32), jnp.array(True))
    return _seated(applying(lax.while_loop(lambda state: state[1], next_round, start)[0]), seats)
