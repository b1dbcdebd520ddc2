"""Elections by scoring rules."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from probmech.core import validation
from probmech.core.requirements import is_traced, require
from probmech.game.game import Function, Game
from probmech.mechanisms.inputs import numbers, read_rankings
from probmech.mechanisms.ranked import RankingWorld, ranking_game, worth
from probmech.mechanisms.ties import highest, lottery
from probmech.protocol import ModelError


class Election(NamedTuple):
    """The outcome of a vote.

    Examples
    --------
    >>> import numpyro, probmech as pb
    >>> election = numpyro.handlers.seed(pb.mechanisms.plurality, 0)([[1, 0], [1, 0], [0, 1]])
    >>> int(election.winner), election.scores.tolist()
    (1, [1, 2])
    """

    winner: jax.Array
    scores: jax.Array  # each candidate's points


def _ballots(
    rankings: ArrayLike, candidates: int | None, game: Game | None
) -> tuple[jax.Array, int]:
    if is_traced(candidates):
        raise ModelError(
            "The number of candidates fixes the shape of the scores, so it cannot be a parameter "
            "or a site. Bind it: functools.partial(rule, candidates=4)."
        )
    if candidates is not None:
        candidates = validation.count("candidates", candidates)
    hint = "give their number, as in functools.partial(rule, candidates=4)"
    return read_rankings(rankings, candidates, game, noun="candidate", hint=hint)


def _elect(ballots: jax.Array, points: ArrayLike) -> Election:
    """`points` has a place for every candidate. Those left off a ballot share its last place."""
    points = jnp.asarray(points) * 1
    candidates, places = jnp.arange(len(points)), min(ballots.shape[1], len(points))
    listed = (ballots[:, :places] == candidates[:, None, None]).sum(1)
    scores = (listed * points[:places]).sum(1) + (len(ballots) - listed.sum(1)) * points[-1]
    if jnp.issubdtype(points.dtype, jnp.floating):  # 0.1 + 0.2 and 0.3 tie, however they round
        slack = 4 * jnp.finfo(scores.dtype).eps * len(ballots) * abs(points).max()
        scores = jnp.where(scores >= scores.max() - slack, scores.max(), scores)
    return Election((highest(scores, lottery(len(scores))) * candidates).sum(), scores)


def scoring_rule(
    rankings: ArrayLike,
    *,
    points: ArrayLike,
    candidates: int | None = None,
    game: Game | None = None,
) -> Election:
    """Elect the candidate with the most points, where a ballot's k-th place earns `points[k]`.

    A lottery breaks ties.

    Parameters
    ----------
    rankings
        Each voter's candidates, numbered from 0, best first. Ballots may be short; in an array, -1
        fills them. A candidate who is left off a ballot earns the points of last place.
    points
        One number for each place on a ballot. Any later places earn 0.
    candidates
        How many there are. By default, as many as the game's actions or the ballots name.
    game
        A game fills this in.

    Examples
    --------
    >>> import numpyro, probmech as pb
    >>> veto = numpyro.handlers.seed(pb.mechanisms.scoring_rule, 0)
    >>> int(veto([[0, 1, 2], [2, 1, 0]], points=[1, 1, 0]).winner)
    1
    """
    ballots, candidates = _ballots(rankings, candidates, game)
    points = numbers("points", points)
    places = min(ballots.shape[1], candidates)
    if points.ndim != 1 or not places <= len(points) <= candidates:
        raise ModelError(
            f"points needs a number for each of a ballot's {places} places, and at most one for "
            f"each of the {candidates} candidates, got shape {points.shape}. End it with zeros if "
            "later places earn nothing, or give candidates= if there are more."
        )
    require((points > -np.inf) & (points < np.inf), "points must be finite, got {value}.", points)
    return _elect(ballots, jnp.pad(jnp.asarray(points), (0, candidates - len(points))))


def plurality(
    rankings: ArrayLike, *, candidates: int | None = None, game: Game | None = None
) -> Election:
    """Elect the candidate whom the most ballots rank first. See `scoring_rule`.

    Examples
    --------
    >>> import numpyro, probmech as pb
    >>> ballots = [[0, 1, 2]] * 3 + [[1, 2, 0]] * 2
    >>> int(numpyro.handlers.seed(pb.mechanisms.plurality, 0)(ballots).winner)
    0
    """
    ballots, candidates = _ballots(rankings, candidates, game)
    return _elect(ballots, np.arange(candidates) == 0)


def borda(
    rankings: ArrayLike, *, candidates: int | None = None, game: Game | None = None
) -> Election:
    """The Borda count: a ballot gives each candidate a point for each one ranked below her.

    Those left off a short ballot count as ranked below, and get none. See `scoring_rule`.

    Examples
    --------
    >>> import numpyro, probmech as pb
    >>> ballots = [[0, 1, 2]] * 3 + [[1, 2, 0]] * 2
    >>> int(numpyro.handlers.seed(pb.mechanisms.borda, 0)(ballots).winner)
    1
    """
    ballots, candidates = _ballots(rankings, candidates, game)
    return _elect(ballots, np.arange(candidates)[::-1])


def _utility(rankings: jax.Array, election: Election, *, utilities: ArrayLike) -> jax.Array:
    return worth(rankings, election.winner, utilities)


def voting_game(world: RankingWorld, rule: Function, *, utilities: ArrayLike | None = None) -> Game:
    """An election in which voters should report their true rankings.

    Parameters
    ----------
    world
        A `pb.worlds.Preferences`.
    rule
        `plurality`, `borda`, or your own that returns an `Election`.
    utilities
        The worth to a voter of electing her first choice, her second, and so on; a parameter. By
        default they fall evenly from 1 to 0.

    Examples
    --------
    >>> import probmech as pb
    >>> pb.mechanisms.voting_game(pb.worlds.Preferences(5, 3), pb.mechanisms.borda).params
    {'utilities': [1.0, 0.5, 0.0]}
    """
    return ranking_game(world, rule, _utility, utilities, {}, symmetric=rule in (plurality, borda))
