"""What an agent does, apart from any margin."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from probmech.core import validation
from probmech.engine.random.noise import Noise
from probmech.engine.tracing.program import Cache, Program, any_failed, first_failure
from probmech.game.game import Game
from probmech.game.keywords import Params, changed
from probmech.play import steps
from probmech.play.action_table import ChoiceTable
from probmech.play.desired_play import playing
from probmech.play.steps import Agent
from probmech.policies.interpolation import between_levels, solve_levels
from probmech.policies.solve import Policies
from probmech.protocol import ModelError


def action_probs(
    game: Game,
    agent: Agent,
    gamma: ArrayLike,
    params: Mapping[str, Any] | None = None,
    *,
    index: ArrayLike = 0,
    role: str | None = None,
) -> Any:
    """P(action | type) for the types and actions that the game lists, found by enumeration.

    `gamma` and `params` may be traced, so the table can be a NUTS likelihood; it is then NaN
    where a distribution's parameters are illegal. With concrete values it is a float64 array,
    and a list of levels gives a table for each.
    On an `Interval`, an action counts for its nearest grid point. At a traced level, a
    PolicyAgent's table is interpolated between 513 solved ones, and `params` must be concrete.

    Parameters
    ----------
    params
        Overrides of the game's parameters.
    index
        Which agent, where that matters.
    role
        Which role, in a game with several.

    Examples
    --------
    >>> import jax.numpy as jnp, numpyro, numpyro.distributions as dist, probmech as pb
    >>> def liar(signal, gamma):
    ...     return jnp.where(numpyro.sample("lies", dist.Bernoulli(gamma)), 0, signal)
    >>> game = pb.Game(world=lambda: jnp.array([0, 1]), mechanism=lambda reports: reports,
    ...                types=pb.Finite([0, 1]), actions=pb.Finite([0, 1]))
    >>> pb.action_probs(game, liar, 0.25).tolist()
    [[1.0, 0.0], [0.25, 0.75]]
    """
    steps.require_game(game, agent)
    game = steps.chosen_role(game, role)
    own = steps.agent_of(game, agent)
    traced = {name: value for name, value in (params or {}).items() if _is_traced(value)}
    stand_ins = {name: np.ones(value.shape, value.dtype) for name, value in traced.items()}
    known = changed(game.params, {**(params or {}), **stand_ins})
    if not (traced or _is_traced(gamma) or _is_traced(index)):
        table = ChoiceTable(game, own, known.copy())
        policies = Policies(game, agent, known, Cache()) if table.program.tables else None
        found = [
            table.at(level, policies.tables(level) if policies else {}, known, int(index))  # type: ignore[arg-type]
            for level in validation.levels(gamma)
        ]
        return np.stack(found) if np.ndim(gamma) else found[0]

    values = jax.tree.map(jnp.asarray, known.copy() | traced)
    table = ChoiceTable(game, own, values, x64=jax.enable_x64.value)
    gamma = jnp.asarray(gamma, float)
    if table.program.tables and traced:
        raise ModelError(
            f"A PolicyAgent is solved on the host, so {sorted(traced)} cannot be traced. Fix them."
        )
    solved = _interpolated(game, agent, known, gamma) if table.program.tables else {}
    probs, checks = table(gamma, solved, values, index)
    return jnp.where(any_failed(checks), jnp.nan, probs)


def _is_traced(value: Any) -> bool:
    return isinstance(value, jax.core.Tracer)


def _interpolated(game: Game, agent: Agent, params: Params, gamma: Array) -> Any:
    with jax.core.eval_context():
        solved = solve_levels(Policies(game, agent, params, Cache()))
    return between_levels(solved, gamma)


def sample_actions(
    game: Game, agent: Agent, levels: ArrayLike, *, draws: int, seed: int
) -> tuple[Any, Any, Any]:
    """Types, desired actions and actions, each (level, draw, agent, ...), on common noise.

    Actions are not checked against their space, so that a caller can report on them.
    """
    steps.require_game(game, agent)

    params = game.params.copy()
    program = Program(playing(game, agent), params, exact=False)
    random_bits = Noise(program.rows, draws).random_bits(validation.seed_sequence(seed))
    kernel = jax.vmap(program, in_axes=(None, None, None, 1))
    compiled = program.compile(
        "actions", kernel, np.float64(0), program.tables, params, random_bits
    )
    policies = Policies(game, agent, game.params, Cache()) if program.tables else None
    found = []
    for level in validation.levels(levels):
        output = compiled(level, policies.tables(level) if policies else {}, params, random_bits)
        if error := first_failure(output.checks, level):
            raise error
        found.append(output.result)
    return jax.tree.map(lambda *rows: np.stack(rows), *found)
