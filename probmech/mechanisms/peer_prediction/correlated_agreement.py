"""DGMS: correlated agreement (Shnayder, Agarwal, Frongillo and Parkes 2016).

Two agents share one task, and each has another of its own. Both are paid the score of their reports
on the shared task, less the score of their reports on the other two.
"""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax.typing import ArrayLike

from probmech.core.validation import count
from probmech.game.game import Game
from probmech.game.spaces import Finite
from probmech.mechanisms.peer_prediction.signals import (
    SignalWorld,
    as_a_pair,
    designers_joint,
    reporting_game,
    require_signals,
)
from probmech.protocol import ModelError

INDEPENDENT = 1e-6  # relative; a pair this close to independence scores 0, in either precision


def dgms(shared: ArrayLike, separate: ArrayLike, *, joint: ArrayLike) -> jax.Array:
    """What each of two agents is paid by correlated agreement.

    A pair of reports scores 1 if those signals are positively correlated, and otherwise 0.

    Parameters
    ----------
    shared, separate
        The two agents' reports on the task that they share, and on tasks that they do not.
    joint
        The joint distribution of their signals on one task.

    Examples
    --------
    >>> import probmech as pb
    >>> pb.mechanisms.dgms([1, 1], [0, 1], joint=[[3, 1], [1, 3]]).tolist()
    [1.0, 1.0]
    """
    joint = jnp.asarray(joint) * 1.0
    by_chance = jnp.outer(joint.sum(1), joint.sum(0)) / joint.sum()
    score = 1.0 * (joint > by_chance * (1 + INDEPENDENT))
    bonus, penalty = (score[tuple(jnp.asarray(pair).astype(int))] for pair in (shared, separate))
    return jnp.full(2, bonus - penalty)


def _separate_signals(joint: jax.Array) -> jax.Array:
    """The two agents' signals on tasks that have nothing to do with each other."""
    with numpyro.plate("pair of agents", 2):
        marginals = jnp.stack([joint.sum(1), joint.sum(0)])
        return numpyro.sample("separate", dist.Categorical(marginals))


def _task_game(world: SignalWorld, believed: Callable[[Game], Any]) -> Game:
    def shared_task(reports: jax.Array, *, game: Game) -> jax.Array:
        return dgms(reports, _separate_signals(game.call(world.joint)), joint=believed(game))

    return reporting_game(world, mechanism=shared_task, utility_bounds=(-1, 1))


def _strategy_game(world: SignalWorld, believed: Callable[[Game], Any]) -> Game:
    def two_tasks(*, game: Game) -> jax.Array:
        tasks = jnp.stack([game.call(world), _separate_signals(game.call(world.joint))], axis=1)
        # An agent who knew which task is the separate one would just avoid the penalty on it.
        swapped = numpyro.sample("swapped", dist.Bernoulli(0.5))
        return jnp.where(swapped, tasks[:, ::-1], tasks)

    def all_tasks(reports: jax.Array, *, swapped: jax.Array, game: Game) -> jax.Array:
        shared, separate = jnp.where(swapped, reports[:, ::-1], reports).T
        return dgms(shared, separate, joint=believed(game))

    pairs = Finite(itertools.product(range(world.types.size), repeat=2))
    fields = {"types": pairs, "actions": pairs, "utility_bounds": (-1, 1)}
    return reporting_game(world, world=two_tasks, mechanism=all_tasks, **fields)


def dgms_game(
    world: SignalWorld, reading: str = "strategy", *, designed_for: SignalWorld | None = None
) -> Game:
    """Correlated agreement between two agents, with any number of signals.

    Parameters
    ----------
    world
        The two agents' signals on one task. Tasks are independent.
    reading
        "strategy": a type is an agent's signals on both of its tasks, and an action its two
        reports. It does not know which task is shared. See also `signal_maps`.
        "task": a type is the signal on the shared task, and only that report is chosen. The other
        tasks are reported truthfully.
    designed_for
        The world that the designer believes in, if the scores are not to follow the true one.

    Examples
    --------
    >>> import probmech as pb
    >>> world = pb.worlds.HiddenState(prior=0.3)
    >>> for reading in ("task", "strategy"):
    ...     game = pb.mechanisms.dgms_game(world, reading)
    ...     result = pb.robustness(pb.incentive_margin(game, pb.agents.bad_mouther))
    ...     print(reading, round(float(result.lower), 4))
    task 0.3261
    strategy 1.0
    """
    require_signals(world)
    if world.n != 2:
        raise ModelError(f"DGMS pairs two agents, so its world needs n=2, got {world!r}.")
    games = {"strategy": _strategy_game, "task": _task_game}
    if reading not in games:
        raise ModelError(f"reading must be 'strategy' or 'task', got {reading!r}.")
    fixed = designers_joint(world, designed_for)
    game = games[reading](world, lambda game: game.call(world.joint) if fixed is None else fixed)
    return game.replace(**as_a_pair(world, designed_for))


def _look_up(table: tuple[int, ...], signals: ArrayLike) -> jax.Array:
    return jnp.asarray(table)[jnp.asarray(signals).astype(int)]


def signal_maps(signals: int) -> dict[str, Callable[[ArrayLike], jax.Array]]:
    """Deviations that relabel signals alike on every task, for a margin with `ex_ante=True`.

    They are the constant maps, the reversal, and each change of one signal alone. Under correlated
    agreement, a map's gain is the sum of its single changes' gains, so no other map can pay first.

    Examples
    --------
    >>> import probmech as pb
    >>> list(pb.mechanisms.signal_maps(2))
    ['always 0', 'always 1', 'flip']
    """
    truth = tuple(range(count("signals", signals, least=2)))
    names = {(report,) * len(truth): f"always {report}" for report in truth}
    names[truth[::-1]] = "flip"
    for signal, report in itertools.permutations(truth, 2):
        changed = (*truth[:signal], report, *truth[signal + 1 :])
        names.setdefault(changed, f"{signal} as {report}")
    return {name: functools.partial(_look_up, table) for table, name in names.items()}
