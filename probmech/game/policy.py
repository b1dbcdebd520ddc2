"""Agents that a function of one type cannot express: strategic ones, and whole populations."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax.typing import ArrayLike
from numpyro.primitives import apply_stack

from probmech.game.game import Game
from probmech.game.keywords import name_of
from probmech.game.spaces import Interval
from probmech.protocol import Floats, ModelError


class View(Protocol):
    """The game as a strategic agent sees it. Tables are float64, indexed (type, action).

    One view serves every level of a margin at one setting of the parameters, so it may key a cache.
    """

    game: Game  # with concrete parameters
    desired: Floats  # the desired strategy as a policy
    uniform: Floats
    precision: float  # how far one draw can move an estimated table; 0 if tables are exact
    error: float  # the largest standard error of a difference within a row; 0 if tables are exact

    def note(self, text: str) -> None:
        """Add a sentence to the summary of any result that uses this agent."""

    def expected_utility(
        self,
        policy: ArrayLike,
        *,
        params: Mapping[str, Any] | None = None,
        transform: Callable[[jax.Array, jax.Array], jax.Array] | None = None,
        strength: float = 0.0,
    ) -> Floats:
        """What each action is worth to each type, when all others play `policy`.

        `params` overrides what the agent believes the parameters to be. With `transform`, the
        table is of `transform(utility, strength)`; each new function costs a compilation.
        The row of a type that cannot occur is 0.
        """


@dataclass(frozen=True, eq=False)
class PolicyAgent:
    """An agent whose behaviour is solved on the host, in float64, once for each level.

    It is an agent like any other, so combinators and your own agents may call it. On an `Interval`
    of actions, a column of the policy means a number of grid steps away from the desired action.

    Parameters
    ----------
    solve
        `solve(view, gamma)` returns probabilities indexed (type, action). The view offers
        `expected_utility(policy)`, `desired`, `uniform` and `game`.

    Examples
    --------
    >>> import probmech as pb
    >>> from scipy.special import softmax
    >>> def logit(view, gamma):
    ...     if gamma == 0:
    ...         return view.desired
    ...     return softmax(view.expected_utility(view.desired) * (1 - gamma) / gamma, axis=1)
    >>> agent = pb.PolicyAgent(logit)
    """

    solve: Callable[..., ArrayLike]

    def __post_init__(self) -> None:
        if not callable(self.solve):
            raise ModelError(f"PolicyAgent needs a function (view, gamma), got {self.solve!r}.")

    def __repr__(self) -> str:
        return f"PolicyAgent({name_of(self.solve)})"

    def __call__(self, own_type: Any, gamma: ArrayLike, *, game: Game) -> jax.Array:
        if game.types is None or game.actions is None:
            raise ModelError("A PolicyAgent needs a game that declares its types and actions.")
        table = _ask_compiler("policy", self, gamma, (game.types.size, game.actions.size))
        return action_at(game, draw_column(game, table, own_type), own_type)


def _ask_compiler(request: str, *args: Any) -> Any:
    """Send a NumPyro message that only the compiler's handler answers."""

    def unanswered(*_: Any) -> None:
        raise ModelError("A PolicyAgent and pb.everyone work only inside the agent of a margin.")

    message = {"type": request, "name": request, "fn": unanswered, "args": args, "kwargs": {}}
    return apply_stack({**message, "value": None})["value"]


def draw_column(game: Any, policy: jax.Array, own_type: Any) -> jax.Array:
    """Draw from the row that `policy` has for one type."""
    row = jnp.asarray(policy)[game.types.index(own_type)]
    return numpyro.sample("choice", dist.Categorical(row))


def action_at(game: Any, column: ArrayLike, own_type: Any) -> jax.Array:
    """The action that a column of a policy stands for."""
    types, actions = game.types, game.actions
    grid = jnp.asarray(actions.values)
    if not isinstance(actions, Interval):
        return grid[column]
    # Steps count from the desired action, so that the desired policy plays it exactly.
    with numpyro.handlers.scope(prefix="listed"):
        anchor = actions.index(game.strategy(jnp.asarray(types.values)[types.index(own_type)]))
    moved = game.strategy(own_type) + (grid[column] - grid[anchor])
    return jnp.clip(moved, actions.low, actions.high)


@dataclass(frozen=True, eq=False)
class Population:
    """A model of all agents at once, for shared shocks and coalitions. Use it as an agent.

    Parameters
    ----------
    model
        `model(types, gamma)` returns every agent's action. It may sample. In a game with roles
        both are dicts by role, unless the population is given as the agent of one role.

    Examples
    --------
    >>> import jax.numpy as jnp, numpyro, numpyro.distributions as dist, probmech as pb
    >>> def panic(signals, gamma):
    ...     return jnp.where(numpyro.sample("panic", dist.Bernoulli(gamma)), 0, signals)
    >>> everyone_at_once = pb.Population(panic)
    """

    model: Callable[..., Any]


def everyone(agent: Callable[..., Any], types: Any, gamma: ArrayLike, *, game: Game) -> Any:
    """Inside a `Population`, the actions when each agent follows `agent` on noise of its own.

    Examples
    --------
    >>> import jax.numpy as jnp, numpyro, numpyro.distributions as dist, probmech as pb
    >>> def shaky(value, gamma):
    ...     return value + gamma * numpyro.sample("error", dist.Normal())
    >>> def bad_day(values, gamma, *, game):
    ...     bad = numpyro.sample("bad", dist.Bernoulli(0.1))
    ...     return jnp.where(bad, pb.everyone(shaky, values, gamma, game=game), values)
    >>> agent = pb.Population(bad_day)
    """

    if game.roles and game.role is None:
        return game.by_role(lambda own: everyone(agent, own.own(types), gamma, game=own))

    def act(own_type: Any, index: jax.Array) -> Any:
        return game.call(agent, own_type, gamma, index=index)

    return _ask_compiler("everyone", act, types)
