"""`incentive_margin`: from its arguments to the margin of each focal role."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from probmech.engine.tracing.program import Cache
from probmech.game.game import Game
from probmech.game.spaces import Finite, describe
from probmech.guards import numpy_idioms
from probmech.margins.incentive import focal as focal_agents
from probmech.margins.incentive.joint import JointMargin
from probmech.margins.incentive.margin import IncentiveMargin
from probmech.margins.incentive.part import Incentives
from probmech.margins.parts import with_faulty_agents
from probmech.play import steps
from probmech.play.conditioning import choose, count_agents
from probmech.play.constraint_filter import treats_all_alike
from probmech.play.steps import Agent
from probmech.protocol import ModelError


def incentive_margin(
    game: Game,
    agent: Agent,
    *,
    epsilon: float | Callable[..., Any] = 0.0,
    focal: focal_agents.Focal = None,
    deviations: Mapping[str, Any] | Iterable[Any] | None = None,
    ex_ante: bool = False,
    types: Iterable[Any] | None = None,
) -> IncentiveMargin | JointMargin:
    """Does a rational agent still want to play the desired strategy, when the others are noisy?

    There is one constraint for each focal agent, type and deviation: desired utility minus
    deviating utility plus `epsilon`, conditional on the type. On an `Interval`, or among long
    rankings, `pb.robustness` searches for the worst of them, unless `types` and `deviations` list
    some. Other questions take the declared grids.

    Parameters
    ----------
    game
        It needs `utility`, `utility_bounds`, `types` and `actions`.
    agent
        `agent(type, gamma)` is how each of the others acts. It may sample. In a game with roles it
        may be a dict by role; a role that it leaves out is rational.
    epsilon
        The gain from deviating that you tolerate. It must be positive on an `Interval` of actions.
        Among finite ones it may be negative: the desired action must then win by that much. It may
        be a function of the parameters, and `with_params(epsilon=...)` changes it.
    focal
        The agents to check. By default all; or the game's `focal`, unless the agent is a
        `Population` or depends on `index`, which may break the game's symmetry. In a symmetric
        game one agent stands for all. With roles, their names, or `{role: positions}`.
    deviations
        `{label: type -> action}`, or a list of actions. By default every action.
    ex_ante
        Average over the focal agent's type instead of conditioning on it.
    types
        The types to check. By default all. With roles, this and `deviations` may be dicts by role.

    Examples
    --------
    >>> import jax.numpy as jnp, numpyro, numpyro.distributions as dist, probmech as pb
    >>> def world():
    ...     state = numpyro.sample("state", dist.Bernoulli(0.7))
    ...     with numpyro.plate("agents", 2):
    ...         return numpyro.sample("signal", dist.Bernoulli(jnp.where(state, 0.8, 0.2)))
    >>> def bad_mouther(signal, gamma):
    ...     return jnp.where(numpyro.sample("lies", dist.Bernoulli(gamma)), 0, signal)
    >>> game = pb.Game(world=world, mechanism=lambda r: 1.0 * (r == jnp.roll(r, 1)),
    ...                utility=lambda types, pay: pay, utility_bounds=(0, 1),
    ...                types=pb.Finite([0, 1]), actions=pb.Finite([0, 1]))
    >>> pb.incentive_margin(game, bad_mouther, focal=[0])
    <IncentiveMargin with 2 constraint(s)>
      agent 0, type 0 -> 1
      agent 0, type 1 -> 0
      agent: bad_mouther
    """
    steps.require_game(game, agent)
    steps.require_utility(game)
    if ex_ante and types is not None:
        raise ModelError("ex_ante averages over all types, so it cannot take types= as well.")
    chosen = focal_agents.by_role(game, focal)
    if focal is None and game.focal is not None and treats_all_alike(game, agent):
        chosen = dict.fromkeys(focal_agents.by_role(game, game.focal))
    parts = []
    for role, positions in chosen.items():
        own = game.of_role(role)
        listed = focal_agents.for_role(own, types), focal_agents.for_role(own, deviations)
        parts.append(_incentives(own, agent, positions, ex_ante, *listed))
    everyones_rules = [rule for part in parts for rule in (part.rules or {}).values()]
    margins = [IncentiveMargin(part, epsilon, everyones_rules) for part in parts]
    return margins[0] if len(margins) == 1 else JointMargin(margins)


def _incentives(
    game: Game, agent: Agent, focal: Any, ex_ante: bool, types: Any, deviations: Any
) -> Incentives:
    whose = "the game's" if game.role is None else f"the role {game.role!r} its"
    verb = "Declare" if game.role is None else "Give"
    if game.types is None and not ex_ante:
        raise ModelError(f"{verb} {whose} types, as in types=pb.Finite([0, 1]), or use ex_ante.")
    if game.actions is None and deviations is None:
        raise ModelError(f"{verb} {whose} actions, as in pb.Finite([0, 1]), or give deviations.")
    conditioning = None if ex_ante else choose(game)
    count = conditioning.dependencies.agents if conditioning else count_agents(game)
    rules = _rules(deviations) if isinstance(deviations, Mapping) else None
    cache = Cache()
    chosen = focal_agents.choose_agents(game, agent, focal, count, (rules or {}).values(), cache)
    part = Incentives(
        game=game,
        agent=agent,
        focal=chosen.agents,
        by_symmetry=chosen.by_symmetry,
        count=count,
        conditioning=conditioning,
        types=_members(game, "types", types),
        actions=None if rules else _members(game, "actions", deviations),
        rules=rules,
        cache=cache,
    )
    return with_faulty_agents(part, game.params)


def _members(game: Game, role: str, given: Any) -> np.ndarray | None:
    if given is None:
        return None
    values, space = Finite(given).values, getattr(steps.settled(game, game.params), role)
    for value in values if space else ():
        if value.shape != space.shape or not space.contains(value):
            raise ModelError(f"{describe(value)} is not among the game's {role}, {space!r}.")
    return values


def _rules(deviations: Mapping[Any, Any]) -> dict[str, Callable[..., Any]]:
    if not deviations:
        raise ModelError("deviations is empty, so there is nothing to check.")
    numpy_idioms.refuse_late_binding(deviations)
    return {
        str(label): rule if callable(rule) else (lambda _, action=rule: action)
        for label, rule in deviations.items()
    }
