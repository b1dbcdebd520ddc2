"""What an agent does, apart from any margin."""

import warnings
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from probmech.core import validation
from probmech.core.requirements import is_traced
from probmech.engine.execution.trial import Trial
from probmech.engine.tracing.program import Cache, Program, Tables, any_failed
from probmech.game.game import Game
from probmech.game.keywords import changed
from probmech.game.policy import Form, PolicyAgent, Population, in_form
from probmech.play import steps
from probmech.play.action_table import ChoiceTable
from probmech.play.desired_play import playing
from probmech.play.steps import Agent
from probmech.policies.accuracy import Accuracy
from probmech.policies.interpolation import between_levels, solve_levels
from probmech.policies.solve import Policies
from probmech.protocol import Floats, ModelError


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
    traced = {name: value for name, value in (params or {}).items() if is_traced(value)}
    stand_ins = {name: np.ones(value.shape, value.dtype) for name, value in traced.items()}
    known = changed(game.params, {**(params or {}), **stand_ins})
    declared = steps.agent_of(game, agent)
    own = declared if isinstance(declared, Population) else in_form(declared, Form(on_grid=True))

    def policies() -> Policies:
        everyone = {x.role: _to_solve(x, agent, x.role == game.role) for x in game.role_games}
        return Policies(game, everyone if game.roles else everyone[None], known, Cache())  # type: ignore[arg-type]

    if not (traced or is_traced((gamma, index))):
        levels, seat = (
            validation.levels(gamma),
            validation.count("index", np.asarray(index).item(), least=0),
        )
        if isinstance(declared, PolicyAgent):
            found = _solved(game, policies(), levels, seat)
        else:
            table = ChoiceTable(game, own, known.copy())
            solved = policies() if table.program.tables else None
            found = [
                table.at(level, _used(table, solved.tables(level) if solved else {}), known, seat)
                for level in levels
            ]
        return np.stack(found) if np.ndim(gamma) else found[0]

    values = jax.tree.map(jnp.asarray, known.copy() | traced)
    table = ChoiceTable(game, own, values, x64=jax.enable_x64.value)
    gamma = jnp.asarray(gamma, float)
    tables: Tables = {}
    if table.program.tables and traced:
        raise ModelError(
            f"A PolicyAgent is solved on the host, so {sorted(traced)} cannot be traced. Fix them."
        )
    if table.program.tables:
        with jax.core.eval_context():
            at_levels = _used(table, solve_levels(policies()))
        tables = between_levels(at_levels, gamma)
    probs, checks = table(gamma, tables, values, index)
    return jnp.where(any_failed(checks), jnp.nan, probs)


def _to_solve(game: Game, agent: Agent, on_grid: bool) -> Any:
    """The role's agent, for `Policies`. A bare PolicyAgent's draw leads to no other call."""
    own = steps.agent_of(game, agent)
    form = Form(on_grid=on_grid, undrawn=isinstance(own, PolicyAgent))
    return own if isinstance(own, Population) else in_form(own, form)


def _used(table: ChoiceTable, tables: Tables) -> Tables:
    """Without those of the other roles."""
    return {slot: tables[slot] for slot in table.program.tables}


def _solved(game: Game, policies: Policies, levels: Floats, index: int) -> list[Floats]:
    """A PolicyAgent's tables are the answer as they are."""
    ((slot, call),) = [(slot, own) for slot, own in policies.calls.items() if own.role == game.role]
    if index >= call.layout.seats > 1:
        raise ModelError(f"index must be an agent from 0 to {call.layout.seats - 1}, got {index}.")
    if doubt := policies.doubt(levels.max()):
        warnings.warn(doubt, RuntimeWarning, stacklevel=3)
    seats = call.layout.seats
    return [np.split(policies.tables(level)[slot], seats)[index % seats].copy() for level in levels]


def sample_actions(
    game: Game, agent: Agent, levels: ArrayLike, *, draws: int, seed: int
) -> tuple[Any, Any, Any]:
    """Types, desired actions and actions, each (level, draw, agent, ...), on common noise.

    Actions are not checked against their space, so that a caller can report on them.
    """
    steps.require_game(game, agent)

    params = game.params.copy()
    program = Program(playing(game, agent), params, exact=False)
    trial = Trial(program, params, draws, validation.seed_sequence(seed))
    accuracy = Accuracy(seed=seed)
    policies = (
        Policies(game, agent, game.params, Cache(), accuracy=accuracy) if program.tables else None
    )
    found = [
        trial.checked(level, params, policies.tables(level) if policies else {})
        for level in validation.levels(levels)
    ]
    return jax.tree.map(lambda *rows: np.stack(rows), *found)
