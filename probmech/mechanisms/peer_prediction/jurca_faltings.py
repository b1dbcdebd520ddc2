"""JF09: the collusion-resistant payments of Jurca and Faltings (2009), for binary signals."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from probmech.core.validation import count, number
from probmech.game.bounds import evaluate
from probmech.game.game import Game
from probmech.mechanisms.peer_prediction.signals import (
    StateWorld,
    padded,
    reporting_game,
    require_state,
)
from probmech.protocol import Floats, ModelError

MIN_AGENTS = 4
# An inequality holds only by more than this, relative to its terms. In a symmetric world some are
# exact ties, and letting rounding decide them would divide by almost 0.
TIE = 1e-9


class JF09Design(NamedTuple):
    """The payments by (own report, number of others who report 1), and which case set them."""

    payments: Floats
    condition_a: bool
    condition_b: bool


def _require_binary(world: StateWorld) -> None:
    require_state(world, "JF09")
    if world.types.size != 2:
        raise ModelError(f"JF09 needs two signals, but {world!r} has {world.types.size}.")


def _agents(world: StateWorld, n: int | None) -> int:
    return max(world.n, MIN_AGENTS) if n is None else count("n", n, least=MIN_AGENTS)


def _lone_dissent(world: StateWorld, n: int) -> Floats:
    """Given each own signal, the chance that just one other sees 1, and that just one sees 0."""
    states, signals = evaluate(world.laws, world.params)
    state_and_signal = states[:, None] * signals
    lone = (n - 1) * signals[:, ::-1] * signals ** (n - 2)
    with np.errstate(invalid="ignore"):
        return (state_and_signal / state_and_signal.sum(0)).T @ lone


def jf09_design(world: StateWorld, n: int | None = None, *, bonus: float = 0.1) -> JF09Design:
    """JF09's payment table for a world, and its conditions A and B, in float64.

    Parameters
    ----------
    world
        A hidden-state world with two signals.
    n
        The number of agents: by default the world's, or 4 if that is fewer.
    bonus
        The small payment to a lone dissenter, which keeps unanimity from being an equilibrium.

    Examples
    --------
    >>> import probmech as pb
    >>> design = pb.mechanisms.jf09_design(pb.worlds.HiddenState(prior=0.4))
    >>> design.payments.round(2).tolist()
    [[0.0, 17.01, 0.0, 0.1], [0.1, 0.0, 9.72, 0.0]]
    >>> design.condition_a, design.condition_b
    (False, True)
    """
    _require_binary(world)
    n = _agents(world, n)
    number("bonus", bonus, 0)
    (a, b), (c, d) = _lone_dissent(world, n)
    tie = TIE * (a + b + c + d) ** 2
    skew, information = a * c - b * d, a * d - b * c
    if not information > tie:
        raise ModelError(
            f"JF09 has no payments for {n} agents in {world!r}: an agent's signal must say "
            "something about the others' without revealing them. Use an accuracy other than 0, "
            "0.5 or 1, and a prior strictly between 0 and 1."
        )
    condition_a = bool(skew > tie and d**2 - c**2 - skew > tie)
    condition_b = bool(-skew > tie and a**2 - b**2 + skew > tie)
    if condition_a:
        x, y = c / skew, d / skew
    elif condition_b:
        x, y = a / -skew, b / -skew
    else:
        x, y = (b + d) / information, (a + c) / information
    payments = np.zeros((2, n))
    payments[0, 1], payments[1, n - 2] = x, y
    payments[0, n - 1] = payments[1, 0] = bonus
    return JF09Design(payments, condition_a, condition_b)


def jf09(reports: ArrayLike, *, payments: ArrayLike) -> jax.Array:
    """Pay each agent `payments[own report, number of others who report 1]`.

    Examples
    --------
    >>> import probmech as pb
    >>> pb.mechanisms.jf09([0, 0, 0, 1], payments=[[0, 5, 0, 1], [1, 0, 7, 0]]).tolist()
    [5, 5, 5, 1]
    """
    reports, payments = jnp.asarray(reports).astype(int), jnp.asarray(payments)
    if payments.shape != (2, len(reports)):
        raise ModelError(
            f"{len(reports)} agents need payments of shape (2, {len(reports)}), got "
            f"{payments.shape}. Make them with jf09_design(world, n={len(reports)})."
        )
    return payments[reports, reports.sum() - reports]


def jf09_game(
    world: StateWorld,
    n: int | None = None,
    *,
    bonus: float = 0.1,
    designed_for: StateWorld | None = None,
) -> Game:
    """JF09 in a hidden-state world with two signals.

    The payments are worked out once, on the host, and cannot follow a parameter. So by default
    the game has no parameters: to vary the prior, sweep over a function that builds the game.

    Parameters
    ----------
    world, n, bonus
        As for `jf09_design`.
    designed_for
        The world that the designer believes in. If it is given, the true world's parameters can
        be changed, while the payments stay fixed.

    Examples
    --------
    >>> import probmech as pb
    >>> game = pb.mechanisms.jf09_game(pb.worlds.HiddenState(prior=0.5))
    >>> result = pb.robustness(pb.incentive_margin(game, pb.agents.bad_mouther))
    >>> round(float(result.upper), 4)
    0.3227
    """
    _require_binary(world)
    n = _agents(world, n)
    payments = jf09_design(designed_for or world, n, bonus=bonus).payments
    frozen = {} if designed_for else world.params
    return reporting_game(
        world,
        world=functools.partial(world.group, n, 0, **frozen),
        params=world.params if designed_for else {},
        mechanism=functools.partial(jf09, payments=payments),
        utility_bounds=padded(0, payments.max()),
        symmetric=True,
        focal=[0],
    )
