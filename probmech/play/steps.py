"""The steps of one round of a game, with their results checked against its declarations."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from probmech.core.numerics import ROUNDING
from probmech.engine.tracing.handler import SiteHandler, as_arrays, each_agent
from probmech.engine.tracing.trace_state import TraceState
from probmech.game import bounds
from probmech.game.game import Game, rational
from probmech.game.keywords import Params, located, name_of
from probmech.game.policy import Population
from probmech.game.roles import require_known
from probmech.game.spaces import Finite, Interval, Space
from probmech.guards import numpy_idioms
from probmech.protocol import ModelError

OneAgent = Callable[..., Any] | Population
Agent = OneAgent | Mapping[str, OneAgent]  # a dict has one for each role that is not rational
WIDEST_WINDOW = 128


class WorldSample(NamedTuple):
    """One draw of the world."""

    types: Any  # everyone's
    sites: Mapping[str, Array]
    site_distributions: Mapping[str, Any]
    returned: str | None  # the site that the world returned as it is for the game's role, if any
    agents: int  # in the game's role, or in all


def headcount(values: Any) -> int:
    """How many agents the types or actions of one role are of."""
    return len(jax.tree.leaves(values)[0])


def agent_of(game: Game, agent: Agent) -> OneAgent:
    """The model that the members of the game's role follow."""
    return agent.get(str(game.role), rational) if isinstance(agent, Mapping) else agent


def models_in(agent: Agent) -> list[OneAgent]:
    return list(agent.values()) if isinstance(agent, Mapping) else [agent]


def has_population(agent: Agent) -> bool:
    return any(isinstance(model, Population) for model in models_in(agent))


def agent_name(agent: Agent) -> str:
    if isinstance(agent, Mapping):
        return ", ".join(f"{role}: {agent_name(own)}" for role, own in agent.items())
    return name_of(agent)  # type: ignore[arg-type]


def step_name(game: Game, step: str) -> str:
    """What a step is called in messages. Its noise goes by that name, so each role has its own."""
    return step if game.role is None else f"{game.role} {step}"


def functions_of(game: Game, agent: Agent) -> list[Any]:
    """Whatever may be a function in a game and its agent."""
    found = [game.world, game.mechanism, game.utility, game.given]
    for own in game.role_games:
        spaces = own.types, own.actions
        found += [own.strategy, *(getattr(s, end, None) for s in spaces for end in ("low", "high"))]
    models = [getattr(model, "model", model) for model in models_in(agent)]
    return [*found, *bounds.pieces(game.utility_bounds), *models]


def require_game(game: Any, agent: Any) -> None:
    if not isinstance(game, Game):
        raise ModelError(f"Expected a pb.Game as the first argument, got {game!r}.")
    if isinstance(agent, Mapping):
        require_known(agent, game.roles, "The dict of agents")
    for model in models_in(agent):
        if not (callable(model) or isinstance(model, Population)):
            raise ModelError(f"The agent must be a function (type, gamma), got {model!r}.")
        numpy_idioms.refuse_uncalled(model)
        numpy_idioms.refuse_swapped(
            "agent", model.model if isinstance(model, Population) else model
        )


def chosen_role(game: Game, role: str | None) -> Game:
    """The game of the role that a question is about. A game with several needs to be told."""
    if role is None and len(game.role_games) > 1:
        raise ModelError(f"The game has roles, so pass role=, one of {list(game.roles or ())}.")
    return game.role_games[0] if role is None else game.of_role(role)


def require_utility(game: Game) -> None:
    if game.utility is None or game.utility_bounds is None:
        raise ModelError(
            "Incentives need the game's utility, a function (types, outcome), and its "
            "utility_bounds, a pair (low, high)."
        )


def settled(game: Game, params: Params) -> Any:
    """The game at concrete `params`, with the ends of its intervals in float64."""
    with jax.enable_x64(True):
        game = game.at(params)
        spaces = [s for own in (game, *game.role_games) for s in (own.types, own.actions)]
        for space in spaces:
            if isinstance(space, Interval) and not space.shape:
                space.low, space.high = float(space.low), float(space.high)
    return game


def draw_world(trace: TraceState, game: Game, *given: Any, **options: Any) -> WorldSample:
    """The world; or with `given` = (index, own type), the game's conditional world."""
    step, function = ("given", game.given) if given else ("world", game.world)
    handler = SiteHandler(trace, (step,), **options)
    offered = {"role": game.role} if given and game.role is not None else {}
    result = handler.call(game.of_role(None).call, function, *given, **offered)
    types = as_arrays(result, step)
    require_by_role(game, types, step, "type")
    shapes = [leaf.shape for leaf in jax.tree.leaves(types)]
    if not game.roles and not (all(shapes) and len({s[0] for s in shapes}) == 1 and shapes[0][0]):
        raise ModelError(
            f"The {step} must return every agent's type, with the agent as the leading axis; got "
            f"shape {shapes[0] if shapes else ()}. Sample under numpyro.plate('agents', n)."
        )
    if clash := sorted(set(handler.sites) & set(game.params)):
        raise ModelError(
            f"{clash[0]!r} names both a parameter and a site of the {step}. Rename one. "
            f"Parameters: {sorted(game.params)}; sites: {sorted(handler.sites)}."
        )

    def checked(own: Game) -> Any:
        what = f"{step_name(own, 'type')} from the {step}"
        return as_members(trace, own.types, own.own(types), what)

    if "only" not in options:
        types = game.by_role(checked)
    drawn = handler.site_distributions
    returned = next((name for name in drawn if handler.sites[name] is game.own(result)), None)
    counted = game.role_games if game.role is None else [game]
    agents = sum(headcount(own.own(types)) for own in counted)
    return WorldSample(types, handler.sites, drawn, returned, agents)


def require_by_role(game: Game, values: Any, step: str, what: str) -> None:
    """In a game with roles, `values` must be a dict with one `what` for each member of each."""
    if not game.roles:
        return
    if not isinstance(values, Mapping):
        raise ModelError(
            f"The game has roles, so the {step} must return a dict with the keys "
            f"{list(game.roles)}; got {getattr(values, 'shape', type(values).__name__)}."
        )
    require_known(values, game.roles, f"The {step}")
    for name, role in game.roles.items():
        if name not in values:
            raise ModelError(
                f"The {step} returns no {what} for the role {name!r}. Add {name!r} to its dict, "
                "or remove the role."
            )
        shapes = [leaf.shape for leaf in jax.tree.leaves(values[name])]
        if not shapes or any(shape[:1] != (role.n,) for shape in shapes):
            raise ModelError(
                f"The role {name!r} has {role.n} member(s), so the {step} must return its {what} "
                f"with a leading axis of {role.n}; got shape {shapes[0] if shapes else ()}. Give "
                f"one for each member, as .expand([{role.n}]) does, or change the Role's n."
            )


def as_members(trace: TraceState, space: Space | None, members: Any, what: str) -> Any:
    """`members` as `space` lists them. Each must be in it, or at least not be NaN."""
    if space is None:
        for leaf in jax.tree.leaves(members):
            if jnp.issubdtype(leaf.dtype, jnp.floating):
                trace.require(leaf == leaf, f"Some {what} is {{value}}.", leaf)
        return members
    if not isinstance(members, Array):
        raise ModelError(f"Each {what} must be a number or a row, to lie in a space; got a dict.")
    if (shape := members.shape[1:]) != space.shape:
        hint = "The agent is the leading axis; nested plates put the outer one last."
        if what.startswith("action"):
            hint = "An agent or a strategy acts for one participant, so it needs no plate."
        raise ModelError(
            f"Each {what} has shape {shape}, but the declared space holds values of shape "
            f"{space.shape}. {hint}"
        )
    inside = jax.vmap(space.contains)(members)
    worst = members.reshape(len(members), -1).max(1) if shape else members
    quoted = "a row with the largest entry {value}" if shape else "{value}"
    message = f"Some {what} is outside its declared space: got {quoted}. Clip it, or declare more."
    trace.require(inside, message, worst)
    return jax.vmap(space.snap)(members) if isinstance(space, Finite) else members


def act(
    trace: TraceState, game: Game, agent: Agent, types: Any, gamma: Array, check: bool = True
) -> Any:
    """Every agent's action at level `gamma`."""
    if not (game.roles and isinstance(agent, Population)):
        return game.by_role(
            lambda own: act_in_role(trace, own, agent_of(own, agent), own.own(types), gamma, check)
        )
    handler = SiteHandler(trace, ("population",))
    actions = handler.call(game.of_role(None).call, agent.model, types, gamma)
    actions = as_arrays(actions, "population")
    require_by_role(game, actions, "population", "action")
    return game.by_role(lambda own: _as_actions(trace, own, own.own(actions))) if check else actions


def act_in_role(
    trace: TraceState, game: Game, agent: OneAgent, types: Any, gamma: Array, check: bool = True
) -> Any:
    """The actions of the members of the game's role, who have `types`."""
    trace.window = _window(game)
    if isinstance(agent, Population):
        step = step_name(game, "population")
        actions = SiteHandler(trace, (step,)).call(game.call, agent.model, types, gamma)
        actions, count = as_arrays(actions, step), headcount(types)
        if any(leaf.shape[:1] != (count,) for leaf in jax.tree.leaves(actions)):
            raise ModelError(f"A Population must return one action for each of {count} agents.")
    else:

        def one(own_type: Any, index: Array) -> Any:
            return game.call(agent, own_type, gamma, index=index)

        actions = each_agent(trace, (step_name(game, "agent"),), one, types)
    return _as_actions(trace, game, actions) if check else actions


def _as_actions(trace: TraceState, game: Game, actions: Any) -> Any:
    whose = "an agent" if game.role is None else f"the role {game.role!r}"
    return as_members(trace, game.actions, actions, f"action of {whose}")


def _window(game: Game) -> int:
    """How many whole numbers the listed types and actions span, with 0 among them, if few."""
    listed = [s for s in (game.types, game.actions) if isinstance(s, Finite) and not s.shape]
    span = int(np.ptp(np.concatenate([[0], *(space.values for space in listed)]))) + 1
    return span if game.actions in listed and span <= WIDEST_WINDOW else 0


def decide(
    trace: TraceState, game: Game, step: str, rule: Any, own_type: Any, index: Any, *more: Any
) -> Any:
    """One agent's action under a rule from its type, and any `more` arguments, to an action."""
    trace.window, step = _window(game), step_name(game, step)
    action = SiteHandler(trace, (step,)).call(game.call, rule, own_type, *more, index=index)
    one = jax.tree.map(lambda leaf: leaf[None], as_arrays(action, step))
    one = as_members(trace, game.actions, one, f"action of the {step}")
    return jax.tree.map(lambda leaf: leaf[0], one)


def outcome_of(trace: TraceState, game: Game, sampled: WorldSample, actions: Any) -> Any:
    outcome = SiteHandler(trace, ("mechanism",)).call(
        game.of_role(None).call, game.mechanism, actions, **sampled.sites
    )
    if outcome is None:
        raise ModelError(
            f"The mechanism, {located(game.mechanism).rstrip(',')}, returned None. Add a return "
            "statement; if the actions are all that there is to know, return those."
        )
    trace.show("actions", actions)
    trace.show("outcome", outcome)
    return outcome


def show_world(trace: TraceState, sampled: WorldSample) -> None:
    """Show the sites as conditioning left them, in place of their first draws."""
    trace.show("types", sampled.types)
    for name, value in sampled.sites.items():
        trace.show(name, value)


def _evaluate(
    trace: TraceState, game: Game, step: str, function: Any, sampled: WorldSample, outcome: Any
) -> Any:
    numpy_idioms.refuse_swapped(step, function)
    call = game.of_role(None).call
    value = SiteHandler(trace, (step,)).call(
        call, function, sampled.types, outcome, **sampled.sites
    )
    trace.show(step, value := as_arrays(value, step))
    return value


def _of_shape(value: Any, expected: tuple[int, ...], step: str, meaning: str) -> Array:
    if getattr(value, "shape", None) != expected:
        raise ModelError(
            f"The {step} must return shape {expected}, {meaning}; got "
            f"{getattr(value, 'shape', type(value).__name__)}."
        )
    return value.astype(float)


def utilities(trace: TraceState, game: Game, sampled: WorldSample, outcome: Any) -> Any:
    """Everyone's utility."""
    values = _evaluate(trace, game, "utility", game.utility, sampled, outcome)
    require_by_role(game, values, "utility", "utility")

    def checked(own: Game) -> Array:
        count = headcount(own.own(sampled.types))
        return _of_shape(own.own(values), (count,), "utility", "one value for each agent")

    return game.by_role(checked)


def objective(
    trace: TraceState, game: Game, function: Any, sampled: WorldSample, outcome: Any
) -> Array:
    value = _evaluate(trace, game, "objective", function, sampled, outcome)
    return _of_shape(value, (), "objective", "a scalar, such as a sum or a mean")


def own_utility(
    trace: TraceState, game: Game, sampled: WorldSample, others: Any, index: Any, action: Any
) -> Array:
    """The utility of agent `index` of the game's role, if she takes `action` among `others`."""
    actions = game.with_own(others, replace_one(game.own(others), index, action))
    outcome = outcome_of(trace, game, sampled, actions)
    return game.own(utilities(trace, game, sampled, outcome))[index]


def check_bounds(trace: TraceState, value: Array, ends: Any, what: str, option: str) -> None:
    low, high = ends
    slack = 2 * ROUNDING * jnp.minimum(jnp.maximum(abs(low), abs(high)), 1000 * (high - low))
    message = (
        f"The {what} must be a number within {option}, but one draw gave {{value}}. For nan, look "
        "for 0/0, log(0) or inf - inf. Otherwise widen the bounds, on which the guarantee rests."
    )
    trace.require((value >= low - slack) & (value <= high + slack), message, value)


def replace_one(everyone: Any, index: Any, own: Any) -> Any:
    """`everyone`, with `own` in place of the entry of agent `index`."""

    def replace(leaf: Array, new: Array) -> Array:
        if jnp.shape(new) != leaf.shape[1:]:
            raise ModelError(
                f"The agents' actions have shape {leaf.shape[1:]}, but the strategy or a "
                f"deviation gives shape {jnp.shape(new)}. They must agree."
            )
        is_own = jnp.arange(len(leaf)).reshape(-1, *[1] * (leaf.ndim - 1)) == index
        return jnp.where(is_own, new, leaf)

    return jax.tree.map(replace, everyone, own)
