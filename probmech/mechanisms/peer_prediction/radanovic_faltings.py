"""RF15: the logarithmic peer truth serum of Radanovic and Faltings (2015)."""

import functools
import math

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from probmech.core.validation import count, number
from probmech.game.game import Game
from probmech.mechanisms.peer_prediction.signals import (
    StateWorld,
    padded,
    reporting_game,
    require_state,
)
from probmech.protocol import ModelError


def rf15(
    reports: ArrayLike, *, peers: int, signals: int = 2, pseudo_count: ArrayLike = 1.0
) -> jax.Array:
    """Pay the log of how much more common a report is among peers than in the population.

    Parameters
    ----------
    reports
        First those of a group of `peers + 1` agents, who are each other's peers. The rest are the
        population, which is there for comparison and is paid 0.
    peers
        How many peers each member of the group has.
    signals
        How many signals there are. Reports are 0, 1, ..., `signals - 1`.
    pseudo_count
        The weight of the agent's own report in both shares, which keeps them above 0.

    Examples
    --------
    >>> import probmech as pb
    >>> print(pb.mechanisms.rf15([1, 1, 0, 0, 0], peers=1).round(3))  # ln((2/2) / (1/4))
    [1.386 1.386 0.    0.    0.   ]
    """
    reports = jnp.asarray(reports)
    group, population = reports[: peers + 1], reports[peers + 1 :]
    if not len(population):
        raise ModelError(
            f"With {peers} peers, RF15 needs more than {peers + 1} reports, got {len(reports)}."
        )
    pay = jnp.full(len(group), -jnp.inf)  # for a report that is no signal
    for signal in range(signals):  # one logarithm serves all who report it
        is_own = group == signal
        near = (jnp.maximum(is_own.sum(), 1) - 1 + pseudo_count) / (peers + pseudo_count)
        far = ((population == signal).sum() + pseudo_count) / (len(population) + pseudo_count)
        pay = jnp.where(is_own, jnp.log(near / far), pay)
    return jnp.pad(pay, (0, len(population)))


def rf15_game(
    world: StateWorld, peers: int = 10, population: int = 100, *, pseudo_count: float = 1.0
) -> Game:
    """RF15 in a hidden-state world with any number of signals.

    Agents 0 to `peers` share one state, and each member of the population has a state of its own.
    Only the first are paid, so an incentive margin checks only them; `focal=[0]` is quicker still.

    Parameters
    ----------
    world
        It supplies the prior and the accuracy. Its own number of agents is not used.
    peers, population
        How many reports each of the two shares is taken from.
    pseudo_count
        As for `rf15`.

    Examples
    --------
    >>> import probmech as pb
    >>> game = pb.mechanisms.rf15_game(pb.worlds.HiddenState(prior=0.5), peers=1, population=2)
    >>> margin = pb.incentive_margin(game, pb.agents.bad_mouther)
    >>> margin.constraints.parts["agent"]
    ('0', '0', '1', '1')
    """
    require_state(world, "RF15")
    peers, population = count("peers", peers), count("population", population)
    number("pseudo_count", pseudo_count, 0, above=True)
    return reporting_game(
        world,
        world=functools.partial(world.group, peers + 1, population),
        focal=range(peers + 1),
        mechanism=functools.partial(
            rf15, peers=peers, signals=world.types.size, pseudo_count=pseudo_count
        ),
        utility_bounds=padded(
            -math.log1p(peers / pseudo_count), math.log1p(population / pseudo_count)
        ),
    )
