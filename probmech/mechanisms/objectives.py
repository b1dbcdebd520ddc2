"""What a designer wants of an outcome: revenue, welfare and efficiency."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from probmech.game.game import Game
from probmech.mechanisms.auctions import Sale, quasilinear
from probmech.mechanisms.inputs import numbers, read_rankings
from probmech.mechanisms.matching import Match, without_refusals
from probmech.mechanisms.public_good import Decision
from probmech.mechanisms.voting import Election
from probmech.protocol import ModelError

ROUNDING_STEPS = 16  # how far apart rounding may leave two sums of the same utilities


def revenue(types: jax.Array, outcome: object) -> jax.Array:
    """The sum of the payments, `outcome.paid`.

    Examples
    --------
    >>> import numpyro, probmech as pb
    >>> sale = numpyro.handlers.seed(pb.mechanisms.all_pay, 0)([1, 2])
    >>> float(pb.mechanisms.revenue(None, sale))
    3.0
    """
    if not hasattr(outcome, "paid"):
        raise ModelError(
            f"revenue needs an outcome with payments in `paid`; {type(outcome).__name__} has none."
        )
    return _total(outcome.paid)


def _total(values: object) -> jax.Array:
    """The sum of an array, or of a dict of them by role."""
    return sum((jnp.sum(own) for own in jax.tree.leaves(values)), start=jnp.zeros((), int))


def _utilities(game: Game, types: jax.Array, outcome: object) -> jax.Array:
    if game.utility is None:
        raise ModelError("This objective adds up utilities. Give the game a utility=.")
    return game.call(game.utility, types, outcome)


def welfare(types: jax.Array, outcome: object, *, game: Game) -> jax.Array:
    """The sum of the utilities, plus the revenue if the outcome has payments in `paid`.

    Examples
    --------
    >>> import numpyro, probmech as pb
    >>> game = pb.mechanisms.second_price_game(pb.worlds.PrivateValues(2))
    >>> sale = numpyro.handlers.seed(game.mechanism, 0)([0.25, 0.75])
    >>> float(pb.mechanisms.welfare([0.25, 0.75], sale, game=game))
    0.75
    """
    collected = revenue(types, outcome) if hasattr(outcome, "paid") else 0.0
    return _total(_utilities(game, types, outcome)) + collected


def mean_welfare(types: jax.Array, outcome: object, *, game: Game) -> jax.Array:
    """`welfare` for each agent.

    Examples
    --------
    >>> import numpyro, probmech as pb
    >>> game = pb.mechanisms.second_price_game(pb.worlds.PrivateValues(2))
    >>> sale = numpyro.handlers.seed(game.mechanism, 0)([0.25, 0.75])
    >>> float(pb.mechanisms.mean_welfare([0.25, 0.75], sale, game=game))
    0.375
    """
    agents = sum(role.n for role in game.roles.values()) if game.roles else len(types)
    return welfare(types, outcome, game=game) / agents


def efficiency(
    types: jax.Array, outcome: object, *, game: Game, priorities: ArrayLike | None = None
) -> jax.Array:
    """How near an outcome is to the best, from 0 to 1.

    For a `Sale` it is the value created, as a share of the most possible. For an `Election` or a
    `Decision` it is welfare, on a scale from the worst alternative to the best. For a `Match` it
    is the share of students whom no Pareto improvement could help, without a seat at a school that
    refuses her. A game fills in the `priorities` that say so.

    Examples
    --------
    >>> import numpyro, probmech as pb
    >>> game = pb.mechanisms.second_price_game(pb.worlds.PrivateValues(2))
    >>> sale = numpyro.handlers.seed(game.mechanism, 0)([1, 0])
    >>> float(pb.mechanisms.efficiency([0.25, 0.5], sale, game=game))
    0.5
    """
    if isinstance(outcome, Match):
        if priorities is None and game is not None:  # they may be bound with functools.partial
            priorities = getattr(game.mechanism, "keywords", {}).get("priorities")
        return 1 - _could_gain(_acceptable(types, outcome, priorities, game), outcome).mean()
    types = jnp.asarray(numbers("types", types))
    match outcome:
        case Sale():
            lots = min(len(outcome.supply), types.size)
            created = quasilinear(types, outcome._replace(paid=jnp.zeros(()))).sum()
            most = jax.lax.top_k(types.ravel(), lots)[0] if lots > 1 else types.max(keepdims=True)
            return _scaled(created, 0.0, (most * outcome.supply[:lots]).sum())
        case Decision():
            surplus = (types - outcome.share).sum()
            return _scaled(outcome.built * surplus, surplus.clip(max=0), surplus.clip(min=0))
        case Election():
            totals = jax.vmap(lambda c: _utilities(game, types, outcome._replace(winner=c)).sum())(
                jnp.arange(len(outcome.scores))
            )
            return _scaled(totals[outcome.winner], totals.min(), totals.max())
    raise ModelError(
        f"efficiency knows a Sale, Match, Election or Decision, not a {type(outcome).__name__}. "
        "Write the objective as a function of (types, outcome)."
    )


def _scaled(value: jax.Array, worst: jax.Array | float, best: jax.Array) -> jax.Array:
    """1 where the best and the worst differ only by rounding. A NaN stays one."""
    span, size = (best - worst) * 1.0, jnp.abs(best) + jnp.abs(worst)
    alike = span <= ROUNDING_STEPS * jnp.finfo(span.dtype).eps * size
    return jnp.where(alike, 1, (value - worst) / jnp.where(alike, 1, span)).clip(0, 1)


def _acceptable(
    rankings: ArrayLike, match: Match, priorities: ArrayLike | None, game: Game
) -> jax.Array:
    """The students' true lists, less the schools that refuse them."""
    hint = "give the mechanism capacities for each school"
    lists, _ = read_rankings(rankings, len(match.vacant), game, noun="school", hint=hint)
    return (
        lists if priorities is None else without_refusals(lists, numbers("priorities", priorities))
    )


def _could_gain(rankings: jax.Array, match: Match) -> jax.Array:
    """Whether each student starts a chain of welcome moves that ends at a free seat or her own."""
    schools = jnp.arange(len(match.vacant))
    places = jnp.arange(rankings.shape[1])
    own_place = jnp.where(rankings == match.school[:, None], places, len(places)).min(1)
    better = (places < own_place[:, None])[:, :, None] & (rankings[:, :, None] == schools)
    prefers, attends = 1.0 * better.any(1), 1.0 * (match.school[:, None] == schools)
    leads_to = jnp.minimum(attends.T @ prefers + jnp.eye(len(schools)), 1)
    for _ in range((len(schools) - 1).bit_length()):
        leads_to = jnp.minimum(leads_to @ leads_to, 1)
    return ((prefers @ leads_to) * (attends + (match.vacant > 0))).sum(1) > 0
