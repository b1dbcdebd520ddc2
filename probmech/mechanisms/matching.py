"""School choice: Boston, deferred acceptance and serial dictatorship."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from probmech.core.requirements import is_traced, require
from probmech.game.game import Function, Game
from probmech.game.keywords import keywords, name_of
from probmech.game.short_rankings import BLANK
from probmech.mechanisms import admissions
from probmech.mechanisms.inputs import in_order, numbers, read_rankings
from probmech.mechanisms.ranked import RankingWorld, items_in, ranking_game, worth
from probmech.mechanisms.ties import lottery
from probmech.protocol import ModelError

MAX_SEATS = 10**9  # seats are counted in 32 bits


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


def _market(
    rankings: ArrayLike, capacities: ArrayLike, priorities: ArrayLike | None, game: Game | None
) -> admissions.Market:
    seats = _seats(capacities)
    scores = None if priorities is None else numbers("priorities", priorities)
    schools = len(seats) if seats.ndim else None
    if schools is None and scores is not None and scores.ndim == 2:
        schools = len(scores)
    hint = "give capacities for each school"
    lists, schools = read_rankings(rankings, schools, game, noun="school", hint=hint)
    students = len(lists)
    if scores is not None:
        if scores.shape not in ((schools, students), (students,)):
            raise ModelError(
                f"priorities must have shape (schools, students) = {(schools, students)}, or "
                f"{(students,)} if the schools agree, got {scores.shape}."
            )
        lists = without_refusals(lists, scores)
        scores = jnp.asarray(in_order(scores)).reshape(-1, students)
    seats = jnp.broadcast_to(seats, schools).astype(jnp.int32)
    return admissions.Market(lists.astype(jnp.int32), seats, scores, lottery(students))


def _seats(capacities: ArrayLike) -> jax.Array | np.ndarray:
    seats = numbers("capacities", capacities)
    if seats.ndim > 1:
        raise ModelError(f"capacities must be one number, or one for each school: {seats.shape}.")
    whole = (seats >= 0) & (seats <= MAX_SEATS) & (seats.round() == seats)
    require(
        whole, f"capacities must be whole numbers from 0 to {MAX_SEATS:,}, got {{value}}.", seats
    )
    return seats


def without_refusals(lists: jax.Array, scores: jax.Array | np.ndarray) -> jax.Array:
    """The lists, with a blank for each school that gives the student a priority of -inf."""
    if scores.dtype.kind != "f" or not (is_traced(scores) or np.isneginf(scores).any()):
        return lists
    refuses = jnp.asarray(scores == -np.inf).reshape(-1, len(lists))
    refused = jnp.take_along_axis(refuses.T, jnp.clip(lists, 0, len(refuses) - 1), axis=1)
    return jnp.where(refused, BLANK, lists)


def _match(school: jax.Array, vacant: jax.Array) -> Match:
    return Match(school.astype(int), vacant.astype(int))


def boston(
    rankings: ArrayLike,
    *,
    capacities: ArrayLike = 1,
    priorities: ArrayLike | None = None,
    game: Game | None = None,
) -> Match:
    """The Boston mechanism: in round k students apply to their k-th choice, and offers are final.

    Parameters
    ----------
    rankings
        Each student's schools, numbered from 0, best first. Lists may be short; in an array, -1
        fills them.
    capacities
        Each school's seats, or one number for all.
    priorities
        Scores indexed (school, student), or one score for each student. Higher comes first, and
        one lottery breaks the ties at all schools. A score of -inf refuses the student.
    game
        A game fills this in. Its actions tell how many schools there are, if nothing else does.

    Examples
    --------
    >>> import numpyro, probmech as pb
    >>> lists = [[0, 1, 2], [0, 1, 2], [1, 0, 2]]
    >>> numpyro.handlers.seed(pb.mechanisms.boston, 0)(lists, priorities=[3, 2, 1]).school.tolist()
    [0, 2, 1]
    """
    return _match(*admissions.boston(_market(rankings, capacities, priorities, game)))


def deferred_acceptance(
    rankings: ArrayLike,
    *,
    capacities: ArrayLike = 1,
    priorities: ArrayLike | None = None,
    game: Game | None = None,
) -> Match:
    """Student-proposing deferred acceptance. The arguments are `boston`'s.

    Examples
    --------
    >>> import numpyro, probmech as pb
    >>> run = numpyro.handlers.seed(pb.mechanisms.deferred_acceptance, 0)
    >>> run([[0, 1, 2], [0, 1, 2], [1, 0, 2]], priorities=[3, 2, 1]).school.tolist()
    [0, 1, 2]
    """
    return _match(*admissions.deferred_acceptance(_market(rankings, capacities, priorities, game)))


def serial_dictatorship(
    rankings: ArrayLike,
    *,
    capacities: ArrayLike = 1,
    priorities: ArrayLike | None = None,
    game: Game | None = None,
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
    return deferred_acceptance(rankings, capacities=capacities, priorities=priorities, game=game)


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
    schools, seats = items_in(world), _seats(capacities)
    if seats.shape not in ((), (schools,)):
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
