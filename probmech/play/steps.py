"""The stages of a game, with their results checked against its declarations."""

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
from probmech.game.game import Game
from probmech.game.keywords import Params, located
from probmech.game.policy import Population
from probmech.game.spaces import Finite, Interval, Space
from probmech.guards import numpy_idioms
from probmech.protocol import ModelError

Agent = Callable[..., Any] | Population
WIDEST_WINDOW = 128


class WorldSample(NamedTuple):
    """One draw of the world."""

    types: Any
    sites: Mapping[str, Array]
    site_distributions: Mapping[str, Any]
    returned: str | None  # the site that the world returned as it is, if any

    @property
    def agents(self) -> int:
        return len(jax.tree.leaves(self.types)[0])


def functions_of(game: Game, agent: Agent) -> list[Any]:
    """Whatever may be a function in a game and its agent."""
    ends = [getattr(s, end, None) for s in (game.types, game.actions) for end in ("low", "high")]
    own = [game.world, game.mechanism, game.utility, game.strategy, game.given]
    return [*own, *ends, *bounds.pieces(game.utility_bounds), getattr(agent, "model", agent)]


def require_game(game: Any, agent: Any) -> None:
    if not isinstance(game, Game):
        raise ModelError(f"Expected a pb.Game as the first argument, got {game!r}.")
    if not (callable(agent) or isinstance(agent, Population)):
        raise ModelError(f"The agent must be a function (type, gamma), got {agent!r}.")
    numpy_idioms.refuse_uncalled(agent)
    numpy_idioms.refuse_swapped("agent", agent.model if isinstance(agent, Population) else agent)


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
        for space in (game.types, game.actions):
            if isinstance(space, Interval):
                space.low, space.high = float(space.low), float(space.high)
    return game


def draw_world(trace: TraceState, game: Game, *given: Any, **options: Any) -> WorldSample:
    """The world; or with `given` = (index, own type), the game's conditional world."""
    role, function = ("given", game.given) if given else ("world", game.world)
    handler = SiteHandler(trace, (role,), **options)
    result = handler.call(game.call, function, *given)
    types = as_arrays(result, role)
    shapes = [leaf.shape for leaf in jax.tree.leaves(types)]
    if not all(shapes) or len({shape[0] for shape in shapes}) != 1 or not shapes[0][0]:
        raise ModelError(
            f"The {role} must return every agent's type, with the agent as the leading axis; got "
            f"shape {shapes[0] if shapes else ()}. Sample under numpyro.plate('agents', n)."
        )
    if clash := sorted(set(handler.sites) & set(game.params)):
        raise ModelError(
            f"{clash[0]!r} names both a parameter and a site of the {role}. Rename one. "
            f"Parameters: {sorted(game.params)}; sites: {sorted(handler.sites)}."
        )
    if "only" not in options:
        types = as_members(trace, game.types, types, f"type from the {role}")
    returned = next(
        (name for name in handler.site_distributions if handler.sites[name] is result), None
    )
    return WorldSample(types, handler.sites, handler.site_distributions, returned)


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
    trace.window = _window(game)
    if isinstance(agent, Population):
        handler = SiteHandler(trace, ("population",))
        actions = as_arrays(handler.call(game.call, agent.model, types, gamma), "population")
        count = len(jax.tree.leaves(types)[0])
        if any(leaf.shape[:1] != (count,) for leaf in jax.tree.leaves(actions)):
            raise ModelError(f"A Population must return one action for each of {count} agents.")
    else:
        actions = each_agent(
            trace, ("agent",), lambda own, index: game.call(agent, own, gamma, index=index), types
        )
    return as_members(trace, game.actions, actions, "action of an agent") if check else actions


def _window(game: Game) -> int:
    """How many whole numbers the listed types and actions span, with 0 among them, if few."""
    listed = [s for s in (game.types, game.actions) if isinstance(s, Finite) and not s.shape]
    span = int(np.ptp(np.concatenate([[0], *(space.values for space in listed)]))) + 1
    return span if game.actions in listed and span <= WIDEST_WINDOW else 0


def decide(
    trace: TraceState, game: Game, role: str, rule: Any, own_type: Any, index: Any, *more: Any
) -> Any:
    """One agent's action under a rule from its type, and any `more` arguments, to an action."""
    trace.window = _window(game)
    action = SiteHandler(trace, (role,)).call(game.call, rule, own_type, *more, index=index)
    action = as_arrays(action, role)
    one = jax.tree.map(lambda leaf: leaf[None], action)
    one = as_members(trace, game.actions, one, f"action of the {role}")
    return jax.tree.map(lambda leaf: leaf[0], one)


def outcome_of(trace: TraceState, game: Game, sampled: WorldSample, actions: Any) -> Any:
    outcome = SiteHandler(trace, ("mechanism",)).call(
        game.call, game.mechanism, actions, **sampled.sites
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


def score(
    trace: TraceState, game: Game, role: str, function: Any, sampled: WorldSample, outcome: Any
) -> Array:
    """A utility for each agent, or a scalar objective."""
    numpy_idioms.refuse_swapped(role, function)
    handler = SiteHandler(trace, (role,))
    value = as_arrays(
        handler.call(game.call, function, sampled.types, outcome, **sampled.sites), role
    )
    expected = (sampled.agents,) if role == "utility" else ()
    if getattr(value, "shape", None) != expected:
        meaning = "one value for each agent" if expected else "a scalar, such as a sum or a mean"
        raise ModelError(
            f"The {role} must return shape {expected}, {meaning}; got "
            f"{getattr(value, 'shape', type(value).__name__)}."
        )
    trace.show(role, value)
    return value.astype(float)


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
