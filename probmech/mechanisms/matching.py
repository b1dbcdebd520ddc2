"""School choice: Boston, deferred acceptance and serial dictatorship."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from probmech.game.game import Function, Game
from probmech.game.keywords import keywords, name_of
from probmech.mechanisms.ranked import RankingWorld, as_rankings, items_in, ranking_game, worth
from probmech.mechanisms.ties import lottery
from probmech.protocol import ModelError

NOWHERE = -1


class Match(NamedTuple):
    """The outcome of school choice.

    Examples
    --------
    >>> import numpyro, probmech as pb
    >>> match = numpyro.handlers.seed(pb.mechanisms.boston, 0)([[0, 1, 2], [2, 1, 0]])
    >>> match.school.tolist(), match.vacant.tolist()
    ([0, 2], [0, 1, 0])
    """

    school: jax.Array  # each student's school, or -1
    vacant: jax.Array  # each school's empty seats


def _market(rankings: ArrayLike, capacities: ArrayLike) -> tuple[jax.Array, jax.Array]:
    rankings, seats = as_rankings(rankings), jnp.asarray(capacities).astype(int)
    return rankings, seats if seats.ndim else jnp.full(rankings.shape[1], seats)


def _bits(members: jax.Array) -> jax.Array:
    """Sets of students, given as masks along the last axis, as words along a new first axis."""
    groups = (members[..., start : start + 32] for start in range(0, members.shape[-1], 32))
    digits = (jnp.where(x, 2 ** np.arange(x.shape[-1], dtype=np.uint32), 0) for x in groups)
    return jnp.stack([x.sum(-1, jnp.uint32) for x in digits])


def _ahead(students: int, schools: int, priorities: ArrayLike | None) -> jax.Array:
    """The set of those who come first, by priority and then lottery: (word, school, student)."""
    tickets = lottery(students)
    luckier = _bits(tickets > tickets[:, None])[:, None]
    if priorities is None:
        return luckier
    if (scores := jnp.asarray(priorities)).shape not in ((schools, students), (students,)):
        raise ModelError(
            f"priorities must have shape (schools, students) = {(schools, students)}, or "
            f"{(students,)} if the schools agree, got {scores.shape}."
        )
    own, other = scores.reshape(-1, students, 1), scores.reshape(-1, 1, students)
    return _bits(other > own) | (_bits(other == own) & luckier)


def _has_room(ahead: jax.Array, applying: jax.Array, seats: jax.Array) -> jax.Array:
    """Whether a school has a seat for a student, after the applicants who come before her.

    Masks are indexed (school, student). Counting bits is many times quicker than sorting.
    """
    before = jax.lax.population_count(ahead & _bits(applying)[:, :, None])
    return before.sum(0, dtype=int) < seats[:, None]


def _match(placed: jax.Array, seats: jax.Array) -> Match:
    school = jnp.where(placed, jnp.arange(len(seats))[:, None], NOWHERE).max(0)
    return Match(school, seats - placed.sum(1))


def boston(
    rankings: ArrayLike, *, capacities: ArrayLike = 1, priorities: ArrayLike | None = None
) -> Match:
    """The Boston mechanism: in round k students apply to their k-th choice, and offers are final.

    Parameters
    ----------
    rankings
        Each student's schools, best first. A short list may end in -1.
    capacities
        Each school's seats. One number serves every school, if the lists are as long as there are
        schools.
    priorities
        Scores indexed (school, student), or one score for each student. Higher comes first, and
        one lottery breaks the ties at all schools.

    Examples
    --------
    >>> import numpyro, probmech as pb
    >>> lists = [[0, 1, 2], [0, 1, 2], [1, 0, 2]]
    >>> numpyro.handlers.seed(pb.mechanisms.boston, 0)(lists, priorities=[3, 2, 1]).school.tolist()
    [0, 2, 1]
    """
    rankings, seats = _market(rankings, capacities)
    ahead, schools = _ahead(len(rankings), len(seats), priorities), jnp.arange(len(seats))[:, None]

    def next_round(match: Match, choice: jax.Array) -> tuple[Match, None]:
        applying = (choice == schools) & (match.school == NOWHERE)
        offers = _match(applying & _has_room(ahead, applying, match.vacant), match.vacant)
        return Match(jnp.maximum(match.school, offers.school), offers.vacant), None

    empty = Match(jnp.full(len(rankings), NOWHERE, int), seats)
    return jax.lax.scan(next_round, empty, rankings.T)[0]


def deferred_acceptance(
    rankings: ArrayLike, *, capacities: ArrayLike = 1, priorities: ArrayLike | None = None
) -> Match:
    """Student-proposing deferred acceptance. The arguments are `boston`'s.

    Examples
    --------
    >>> import numpyro, probmech as pb
    >>> run = numpyro.handlers.seed(pb.mechanisms.deferred_acceptance, 0)
    >>> run([[0, 1, 2], [0, 1, 2], [1, 0, 2]], priorities=[3, 2, 1]).school.tolist()
    [0, 1, 2]
    """
    rankings, seats = _market(rankings, capacities)
    ahead, unlisted = _ahead(len(rankings), len(seats), priorities), rankings.shape[1]
    listed = rankings.T[:, None] == jnp.arange(len(seats))[:, None]
    place = jnp.where(listed, jnp.arange(unlisted)[:, None, None], unlisted).min(0)

    def applying(tried: jax.Array) -> jax.Array:
        return (place == tried) & (tried < unlisted)

    def next_round(state: tuple[jax.Array, Any]) -> tuple[jax.Array, Any]:
        # Each student passes at once over all the schools that would refuse her now.
        room = _has_room(ahead, applying(state[0]), seats)
        tried = jnp.where(room, place, unlisted).min(0)
        return tried, (tried != state[0]).any()

    start = (jnp.zeros(len(rankings), int), jnp.array(True))
    return _match(applying(jax.lax.while_loop(lambda state: state[1], next_round, start)[0]), seats)


def serial_dictatorship(
    rankings: ArrayLike, *, capacities: ArrayLike = 1, priorities: ArrayLike | None = None
) -> Match:
    """Students take their best remaining seat in turn. The arguments are `boston`'s.

    The order is that of `priorities`, one score for each student, and then of a lottery.

    Examples
    --------
    >>> import numpyro, probmech as pb
    >>> run = numpyro.handlers.seed(pb.mechanisms.serial_dictatorship, 0)
    >>> run([[0, 1], [0, 1], [0, 1]], priorities=[1, 2, 3]).school.tolist()
    [-1, 1, 0]
    """
    if priorities is not None and np.ndim(priorities) != 1:
        raise ModelError(
            "A serial dictatorship has one order, so priorities must be one score for each "
            "student. For priorities that differ by school, use deferred_acceptance."
        )
    # Where all schools share one order, that is the only stable matching.
    return deferred_acceptance(rankings, capacities=capacities, priorities=priorities)


def _utility(rankings: jax.Array, match: Match, *, utilities: ArrayLike) -> jax.Array:
    return worth(rankings, match.school, utilities)


def school_choice_game(
    world: RankingWorld,
    mechanism: Function,
    *,
    capacities: ArrayLike = 1,
    priorities: ArrayLike | None = None,
    utilities: ArrayLike | None = None,
) -> Game:
    """A school-choice game in which students should report their true rankings.

    Parameters
    ----------
    world
        A `pb.worlds.Preferences`.
    mechanism
        `boston`, `deferred_acceptance`, `serial_dictatorship`, or your own that returns a `Match`.
    capacities, priorities
        As for `boston`. They become parameters.
    utilities
        The worth of a student's first choice, her second, and so on; a parameter. By default they
        fall evenly from 1 to 0. No school is worth 0.

    Examples
    --------
    >>> import probmech as pb
    >>> pb.mechanisms.school_choice_game(pb.worlds.Preferences(3, 3), pb.mechanisms.boston).params
    {'capacities': 1, 'utilities': [1.0, 0.5, 0.0]}
    """
    schools, seats = items_in(world), np.asarray(capacities)
    if seats.shape not in ((), (schools,)) or not ((seats >= 0) & (seats % 1 == 0)).all():
        raise ModelError(
            f"capacities must be a whole number of seats, or {schools} of them, got {capacities!r}."
        )
    params = {"capacities": seats} | ({} if priorities is None else {"priorities": priorities})
    if not callable(mechanism) or not keywords(mechanism).keys() >= params.keys():
        raise ModelError(
            f"mechanism must be a function of rankings with the keywords {list(params)}, such as "
            f"pb.mechanisms.boston, got {name_of(mechanism)}."
        )
    alike = priorities is None and mechanism in (boston, deferred_acceptance, serial_dictatorship)
    return ranking_game(world, mechanism, _utility, utilities, params, symmetric=alike)
