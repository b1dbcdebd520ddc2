"""Peer prediction against one reference agent: output agreement, and MRZ's scoring rules."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from probmech.game.game import Game
from probmech.mechanisms.peer_prediction.signals import (
    SignalWorld,
    as_a_pair,
    designers_joint,
    of_joint,
    padded,
    reporting_game,
    require_signals,
)
from probmech.protocol import ModelError

Rule = Callable[[jax.Array], jax.Array]

# Each maps a forecast, one probability for each outcome, to its score under each outcome.
RULES: dict[str, Rule] = {
    "quadratic": lambda forecast: 2 * forecast - (forecast**2).sum(),
    "spherical": lambda forecast: forecast / jnp.linalg.norm(forecast),
    "log": jnp.log,
}


def output_agreement(reports: ArrayLike) -> jax.Array:
    """Pay 1 to each agent whose report equals that of the agent before it, in a ring.

    Examples
    --------
    >>> import probmech as pb
    >>> pb.mechanisms.output_agreement([2, 2, 0]).tolist()
    [0.0, 1.0, 0.0]
    """
    reports = jnp.asarray(reports)
    return 1.0 * (reports == jnp.roll(reports, 1))


def output_agreement_game(world: SignalWorld) -> Game:
    """Output agreement (von Ahn and Dabbish 2004) in a world with any number of signals.

    Examples
    --------
    >>> import probmech as pb
    >>> pb.mechanisms.output_agreement_game(pb.worlds.HiddenState(prior=0.3)).params
    {'prior': 0.3, 'accuracy': 0.8}
    """
    require_signals(world)
    return reporting_game(
        world, mechanism=output_agreement, utility_bounds=(0, 1), **as_a_pair(world)
    )


def _scores(joint: ArrayLike, rule: str | Rule) -> jax.Array:
    """Payments by (own report, reference's report): for agent 0, and then for the others."""
    score = rule if callable(rule) else RULES.get(rule)
    if score is None:
        raise ModelError(f"rule must be one of {list(RULES)} or a function, got {rule!r}.")
    joint = jnp.asarray(joint)
    sides = jnp.stack([joint, joint.T])
    # A signal that cannot occur says nothing, so its forecast is the prior.
    possible = sides.sum(2, keepdims=True) > 0
    weights = jnp.where(possible, sides, sides.sum(1, keepdims=True))
    return jax.vmap(jax.vmap(score))(weights / weights.sum(2, keepdims=True))


def mrz(reports: ArrayLike, *, joint: ArrayLike, rule: str | Rule = "quadratic") -> jax.Array:
    """Score the forecast that each report implies, against the report of the agent before.

    Parameters
    ----------
    reports
        One signal for each agent.
    joint
        The joint distribution of two signals. It may be asymmetric if there are two agents.
    rule
        "quadratic", "spherical", "log", or a function from a forecast to its score under each
        outcome.

    Examples
    --------
    >>> import probmech as pb
    >>> pb.mechanisms.mrz([0, 1], joint=[[3, 1], [1, 3]]).tolist()
    [-0.125, -0.125]
    """
    reports = jnp.asarray(reports).astype(int)
    side = np.minimum(np.arange(len(reports)), 1)
    return _scores(joint, rule)[side, reports, jnp.roll(reports, 1)]


def mrz_game(
    world: SignalWorld, rule: str | Rule = "quadratic", *, designed_for: SignalWorld | None = None
) -> Game:
    """The peer-prediction method of Miller, Resnick and Zeckhauser (2005).

    Parameters
    ----------
    world
        A world with any number of signals.
    rule
        The proper scoring rule, as for `mrz`.
    designed_for
        The world that the designer believes in. By default it is the true one, so the payments
        follow the parameters when they change. If it is given, the payments stay fixed.

    Examples
    --------
    >>> import probmech as pb
    >>> game = pb.mechanisms.mrz_game(pb.worlds.HiddenState(prior=0.7), "log")
    >>> result = pb.robustness(pb.incentive_margin(game, pb.agents.bad_mouther))
    >>> round(float(result.upper), 4)
    0.2881
    """
    require_signals(world)
    fixed = designers_joint(world, designed_for)

    def scored_reports(reports: jax.Array, *, game: Game) -> jax.Array:
        joint = game.call(world.joint) if fixed is None else fixed
        return mrz(reports, joint=joint, rule=rule)

    def bounds(joint: jax.Array) -> tuple[float, float]:
        scores = np.asarray(_scores(joint if fixed is None else fixed, rule))
        if not np.isfinite(scores).all():
            raise ModelError(
                f"The rule {rule!r} gives an unbounded payment, because some pair of signals has "
                "probability 0. Use the quadratic or spherical rule, or add a pseudo-count to "
                "the joint distribution."
            )
        return padded(scores.min(), scores.max())

    return reporting_game(
        world,
        mechanism=scored_reports,
        utility_bounds=of_joint(world, bounds),
        **as_a_pair(world, designed_for),
    )
