"""Elections by scoring rules."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from probmech.game.game import Function, Game
from probmech.mechanisms.ranked import RankingWorld, as_rankings, ranking_game, worth
from probmech.mechanisms.ties import highest, lottery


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


def scoring_rule(rankings: ArrayLike, *, points: ArrayLike) -> Election:
    """Elect the candidate with the most points, where a ballot's k-th place earns `points[k]`.

    A lottery breaks ties.

    Examples
    --------
    >>> import numpyro, probmech as pb
    >>> veto = numpyro.handlers.seed(pb.mechanisms.scoring_rule, 0)
    >>> int(veto([[0, 1, 2], [2, 1, 0]], points=[1, 1, 0]).winner)
    1
    """
    rankings = as_rankings(rankings)
    candidates = jnp.arange(rankings.shape[1])
    points = jnp.asarray(points)
    scores = ((rankings == candidates[:, None, None]).sum(1) * points).sum(1)
    if jnp.issubdtype(points.dtype, jnp.floating):  # 0.1 + 0.2 and 0.3 tie, however they round
        slack = 4 * jnp.finfo(scores.dtype).eps * abs(scores).max()
        scores = jnp.where(scores >= scores.max() - slack, scores.max(), scores)
    return Election((highest(scores, lottery(len(scores))) * candidates).sum(), scores)


def plurality(rankings: ArrayLike) -> Election:
    """Elect the candidate whom the most ballots rank first.

    Examples
    --------
    >>> import numpyro, probmech as pb
    >>> ballots = [[0, 1, 2]] * 3 + [[1, 2, 0]] * 2
    >>> int(numpyro.handlers.seed(pb.mechanisms.plurality, 0)(ballots).winner)
    0
    """
    return scoring_rule(rankings, points=np.arange(as_rankings(rankings).shape[1]) == 0)


def borda(rankings: ArrayLike) -> Election:
    """The Borda count: a ballot gives each candidate a point for each one ranked below her.

    Examples
    --------
    >>> import numpyro, probmech as pb
    >>> ballots = [[0, 1, 2]] * 3 + [[1, 2, 0]] * 2
    >>> int(numpyro.handlers.seed(pb.mechanisms.borda, 0)(ballots).winner)
    1
    """
    return scoring_rule(rankings, points=np.arange(as_rankings(rankings).shape[1])[::-1])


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
