"""Who gets each seat: Boston and deferred acceptance, for many draws at once.

Small markets count bits, which costs students² × schools but needs no sort. Large ones sort the
applications, and then cost about students × list length.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from probmech.game.short_rankings import BLANK

NOWHERE = -1
WORD, WORD_SHIFT = 32, 5  # bits, and the shift that divides by them
MAX_COUNTED = 64  # students; about where sorting becomes the quicker
_AS_GIVEN: dict[str, Any] = {"mode": "drop", "wrap_negative_indices": False}  # for updates


class Market(NamedTuple):
    """Checked input. A school that refuses a student is already blank in her list."""

    lists: jax.Array  # (students, places)
    seats: jax.Array  # (schools,)
    scores: jax.Array | None  # (schools, students), or (1, students) if the schools agree
    tickets: jax.Array  # (students,), distinct


Seating = tuple[jax.Array, jax.Array]  # each student's school, and each school's empty seats


def boston(market: Market) -> Seating:
    small = len(market.lists) <= MAX_COUNTED
    return _boston_by_counting(market) if small else _boston_by_sorting(market)


def deferred_acceptance(market: Market) -> Seating:
    small = len(market.lists) <= MAX_COUNTED
    return _deferred_by_counting(market) if small else _deferred_by_sorting(market)


# Small markets. Masks are indexed (school, student).


def _bits(members: jax.Array) -> jax.Array:
    """Masks of students along the last axis, packed into integers along a new first axis."""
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


def _seated(placed: jax.Array, seats: jax.Array) -> Seating:
    schools = jnp.arange(len(seats), dtype=jnp.int32)[:, None]
    return jnp.where(placed, schools, NOWHERE).max(0), seats - placed.sum(1, dtype=jnp.int32)


def _boston_by_counting(market: Market) -> Seating:
    ahead, schools = _ahead(market), jnp.arange(len(market.seats), dtype=jnp.int32)[:, None]

    def next_round(state: Seating, choice: jax.Array) -> tuple[Seating, None]:
        school, vacant = state
        applying = (choice == schools) & (school == NOWHERE)
        offered, vacant = _seated(applying & _has_room(ahead, applying, vacant), vacant)
        return (jnp.maximum(school, offered), vacant), None

    nobody = jnp.full(len(market.lists), NOWHERE, jnp.int32)
    return lax.scan(next_round, (nobody, market.seats), market.lists.T)[0]


def _deferred_by_counting(market: Market) -> Seating:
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


# Large markets. Students are renumbered by lottery, luckiest first. A blank names one more school,
# which has no seats.


def _count_to(end: int) -> jax.Array:
    return jnp.arange(end, dtype=jnp.int32)


def _inverse(order: jax.Array) -> jax.Array:
    positions = _count_to(len(order))
    return positions.at[order].set(positions, unique_indices=True, mode="promise_in_bounds")


def _sorted_by(keys: Sequence[tuple[jax.Array, int]]) -> list[jax.Array]:
    """Sort by several keys, each with a bound on its values. One packed key is far quicker."""
    widths = [(bound - 1).bit_length() for _, bound in keys]
    widest = jax.dtypes.canonicalize_dtype(int)
    if sum(widths) >= jnp.iinfo(widest).bits:
        return list(lax.sort([key for key, _ in keys], num_keys=len(keys)))
    dtype = jnp.int32 if sum(widths) < 32 else widest
    shifts = [sum(widths[k + 1 :]) for k in range(len(keys))]
    packed = sum(key.astype(dtype) << shift for (key, _), shift in zip(keys, shifts, strict=True))
    packed = jnp.sort(packed)
    return [
        (packed >> shift & 2**width - 1).astype(jnp.int32)
        for shift, width in zip(shifts, widths, strict=True)
    ]


def _ranks(scores: jax.Array) -> jax.Array:
    """For each score of a row, how many are higher."""
    ordered = jnp.sort(scores, axis=-1)
    at_most = jax.vmap(lambda row, own: jnp.searchsorted(row, own, side="right"))(ordered, scores)
    return (scores.shape[-1] - at_most).astype(jnp.int32)


def _applications(market: Market) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Each student's new number; and over (student, place), the school and her rank there."""
    number = _inverse(jnp.argsort(-market.tickets.astype(jnp.int32)).astype(jnp.int32))
    rank = jnp.zeros_like(market.lists)
    if market.scores is not None:
        rows = jnp.clip(market.lists, 0, len(market.scores) - 1)
        rank = jnp.take_along_axis(_ranks(market.scores).T, rows, 1, mode="promise_in_bounds")
    return number, jnp.where(market.lists == BLANK, len(market.seats), market.lists), rank


def _ends(queued_at: jax.Array, schools: int) -> jax.Array:
    """Where each school's part of a sorted queue ends."""
    return jnp.searchsorted(queued_at, _count_to(schools), side="right").astype(jnp.int32)


def _boston_by_sorting(market: Market) -> Seating:
    number, school, rank = _applications(market)
    (students, places), schools = school.shape, len(market.seats)

    def is_open(state: tuple[jax.Array, ...]) -> jax.Array:
        place, seated, vacant = state
        return (place < places) & (seated == NOWHERE).any() & (vacant > 0).any()

    def next_round(state: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        place, seated, vacant = state
        wanted = jnp.where(seated == NOWHERE, school[:, place], schools)
        keys = [(wanted, schools + 1), (rank[:, place], students), (number, students)]
        queued_at, ranks, numbers = _sorted_by(keys)
        ends = _ends(queued_at, schools + 1)
        starts = jnp.append(jnp.int32(0), ends[:-1])
        taken = jnp.minimum(ends - starts, vacant)
        # She is in if she comes no later than the last applicant who is.
        last = jnp.maximum(starts + taken - 1, 0)
        worst, unluckiest = jnp.where(taken > 0, ranks[last], -1)[wanted], numbers[last][wanted]
        admitted = (rank[:, place] < worst) | ((rank[:, place] == worst) & (number <= unluckiest))
        return place + 1, jnp.where(admitted, wanted, seated), vacant - taken

    nobody = jnp.full(students, NOWHERE, jnp.int32)
    start: tuple[jax.Array, ...] = jnp.int32(0), nobody, jnp.append(market.seats, jnp.int32(0))
    _, seated, vacant = lax.while_loop(is_open, next_round, start)
    return seated, vacant[:-1]


class _Proposals(NamedTuple):
    """Application `student * places + place` has a position in one queue, by school and rank."""

    application: jax.Array  # the one being made
    waiting: jax.Array  # the first application of the next student to enter
    evicting: jax.Array  # whether its school is still looking for the one to turn away
    entered: jax.Array  # a bit for each position whose application was ever held
    vacant: jax.Array
    cutoff: jax.Array  # each school refuses the applications from this position on
    seated: jax.Array


def _deferred_by_sorting(market: Market) -> Seating:
    number, school, rank = _applications(market)
    (students, places), schools = school.shape, len(market.seats)
    count, numbered = students * places, number[:, None] * places + _count_to(places)
    keys = [(school.ravel(), schools + 1), (rank.ravel(), students), (numbered.ravel(), count)]
    queued_at, _, queue = _sorted_by(keys)
    ends = jnp.append(_ends(queued_at, schools), jnp.int32(0))
    seats = jnp.append(market.seats, jnp.int32(0))
    held, vacant = _propose(*(x[:, None] for x in (queue, queued_at, ends, seats, number)))
    return held[:, 0], vacant[:-1, 0]


def _side_by_side(function: Callable[..., Seating]) -> Callable[..., Seating]:
    """For a function of arrays with a column for each market: mapping it only adds columns.

    A loop that JAX mapped would copy its whole state at each test, and transpose what it reads.
    """
    wrapped = jax.custom_batching.custom_vmap(function)

    @wrapped.def_vmap
    def rule(size: int, batched: list[bool], *args: jax.Array) -> tuple[Seating, tuple[bool, bool]]:
        full = (
            x if has_axis else jnp.broadcast_to(x, (size, *x.shape))
            for x, has_axis in zip(args, batched, strict=True)
        )
        found = wrapped(*(x.swapaxes(0, 1).reshape(x.shape[1], -1) for x in full))
        held, vacant = (x.reshape(len(x), size, -1).swapaxes(0, 1) for x in found)
        return (held, vacant), (True, True)

    return wrapped


@_side_by_side
def _propose(
    queue: jax.Array, queued_at: jax.Array, ends: jax.Array, seats: jax.Array, number: jax.Array
) -> Seating:
    """One proposal at a time. A school's worst applicant is its last bit before its cutoff."""
    (count, markets), students = queue.shape, len(number)
    places = count // students

    # Arrays are flat, because XLA builds a table of indices for every look-up along two axes.
    def cell(row: jax.Array) -> jax.Array:
        return (row * markets + _count_to(markets)).ravel()

    def read(table: jax.Array, row: jax.Array) -> jax.Array:
        return table.ravel().at[cell(row)].get(mode="clip").reshape(row.shape)

    def written(table: jax.Array, row: jax.Array, value: jax.Array) -> jax.Array:
        return table.at[cell(row)].set(value.ravel(), **_AS_GIVEN)

    def zeros(rows: int, dtype: Any = jnp.int32) -> jax.Array:
        return jnp.zeros(rows * markets, dtype)

    positions = written(zeros(count), queue, _count_to(count).repeat(markets))

    def step(state: _Proposals) -> _Proposals:
        application, waiting, evicting, entered, vacant, cutoff, seated = state
        # A market that has finished reads past its end, and changes nothing.
        active, position = application < count, read(positions, application)
        there = read(queued_at, position)
        room, limit = read(vacant, there), read(cutoff, there)
        enters = active & ~evicting & (position < limit)
        bit = enters.astype(jnp.uint32) << (position & WORD - 1).astype(jnp.uint32)
        entered = entered.at[cell(position >> WORD_SHIFT)].add(bit, **_AS_GIVEN)

        full, last = evicting | (enters & (room == 0)), jnp.maximum(limit - 1, 0)
        word = read(entered, last >> WORD_SHIFT) << (~last & WORD - 1).astype(jnp.uint32)
        worst = jnp.where(word > 0, last - lax.clz(word).astype(jnp.int32), last & -WORD)
        evicting = full & (word == 0)  # it goes on to the word before in the next step
        refused = jnp.where(full, read(queue, worst), application)
        goes_on = active & (full | ~enters) & (lax.rem(refused + 1, jnp.int32(places)) > 0)
        return _Proposals(
            jnp.where(evicting, application, jnp.where(goes_on, refused + 1, waiting)),
            jnp.where(evicting | goes_on, waiting, jnp.minimum(waiting + places, count)),
            evicting,
            entered,
            written(vacant, there, room - (enters & ~full)),
            written(cutoff, there, jnp.where(full, worst, limit)),
            # A student's last application is where she stays, unless that one is refused too.
            written(seated, lax.div(application, jnp.int32(places)), position),
        )

    start = _Proposals(
        zeros(1),
        zeros(1) + places,
        zeros(1, bool),
        zeros(count // WORD + 1, jnp.uint32),
        seats.ravel(),
        ends.ravel(),
        zeros(students),
    )
    end = lax.while_loop(lambda state: (state.application < count).any(), step, start)
    position = read(end.seated, number)
    there = read(queued_at, position)
    held = jnp.where(position < read(end.cutoff, there), there, NOWHERE)
    return held, end.vacant.reshape(seats.shape)
