"""Agents that a function of one type cannot express: strategic ones, and whole populations."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpyro
from jax.typing import ArrayLike
from numpyro.primitives import Messenger, apply_stack

from probmech.game.game import Game
from probmech.game.keywords import keywords, name_of
from probmech.game.policy_table import Layout, draw_action, layout_of, listed_layout, spaces_of
from probmech.protocol import Floats, ModelError


class View(Protocol):
    """The game as a strategic agent sees it. Tables are float64, indexed (type, action).

    Where players differ, each role or agent has a block of rows, and `game.types.values` lists the
    type of every row. A role with fewer actions than the others has unused columns, which are worth
    as little as its worst action, and whose probability is dropped.

    One view serves every level of a solve, so it may key a cache.

    Examples
    --------
    >>> import probmech as pb
    >>> def careless(view: pb.View, gamma: float):
    ...     return (1 - gamma) * view.desired + gamma * view.uniform
    >>> agent = pb.PolicyAgent(careless)
    """

    game: Game  # with concrete parameters, and the grids that the tables are on
    desired: Floats  # the desired strategy as a policy
    uniform: Floats
    precision: float  # how far one draw can move an estimated table; 0 if tables are exact
    error: float  # the largest standard error of a difference within a row; 0 if tables are exact

    def note(self, text: str) -> None:
        """Add a sentence to the summary of any result that uses this level."""

    def expected_utility(
        self,
        policy: ArrayLike,
        *,
        params: Mapping[str, ArrayLike] | None = None,
        transform: Callable[[jax.Array, jax.Array], jax.Array] | None = None,
        strength: float = 0.0,
    ) -> Floats:
        """What each action is worth to each type, when all others play `policy`.

        `params` overrides what the agent believes the parameters to be. With `transform`, the
        table is of `transform(utility, strength)`; each new function costs a compilation.
        The row of a finite type that cannot occur is 0.
        """


@dataclass(frozen=True, eq=False)
class PolicyAgent:
    """An agent whose behaviour is solved on the host, in float64, once for each level.

    It is an agent like any other, so combinators and your own agents may call it. On an `Interval`
    a column is a grid point, but the one nearest to the desired action is that action itself.
    Types between the rows are interpolated, and `pb.robustness` refines the grids.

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

    solve: Callable[..., Any]
    returns_tables: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if not callable(self.solve):
            raise ModelError(f"PolicyAgent needs a function (view, gamma), got {self.solve!r}.")

    def __repr__(self) -> str:
        return f"PolicyAgent({name_of(self.solve)})"

    def __call__(
        self, own_type: Any, gamma: ArrayLike, *, game: Game, index: ArrayLike = 0
    ) -> jax.Array:
        spaces_of(game)
        asked = _send("policy form", Form)
        alike = (game.symmetric or asked.alike) and not _strategy_reads_index(game, own_type)
        seats = 1 if alike else _headcount(game)
        if asked.on_grid:
            layout = listed_layout(game, seats)
        else:
            layout = layout_of(game, seats, self.returns_tables)
        call = PolicyCall(self, game.role, layout)
        table = _ask_compiler("policy", call, gamma, layout.shape)
        if asked.undrawn:
            return jnp.zeros(spaces_of(game)[1].shape)
        return draw_action(layout, table, game, own_type, index)


@dataclass(frozen=True, eq=False, repr=False)
class StrategicAgent(PolicyAgent):
    """A PolicyAgent of the catalogue. Its `solve` takes a `Reasoner`, and knows of no grid."""

    options: tuple[object, ...] = ()  # any of which may be a function of the parameters
    tables: int = 1  # about how many tables of utilities it needs for all levels together
    returns_tables: ClassVar[bool] = False

    def __call__(
        self, own_type: Any, gamma: ArrayLike, *, game: Game, index: ArrayLike = 0
    ) -> jax.Array:
        # The options are evaluated on the host, but their parameters must count as read.
        for option in filter(callable, self.options):
            game.params.read.update(keywords(option).keys() & game.params.keys())
        return super().__call__(own_type, gamma, game=game, index=index)


class PolicyCall(NamedTuple):
    """One place where a model calls a PolicyAgent."""

    agent: PolicyAgent
    role: str | None
    layout: Layout

    @property
    def solve(self) -> Callable[..., Any]:
        return self.agent.solve


class Form(NamedTuple):
    """What a caller may ask of the PolicyAgents that it traces; see `in_form`."""

    on_grid: bool = False  # play the declared grid's points, with the probabilities of their cells
    alike: bool = False  # take the game to treat the members of a role alike
    undrawn: bool = False  # only ask for the table, and return zeros; that traces quicker


class _Asking(Messenger):
    def __init__(self, form: Form) -> None:
        super().__init__()
        self._form = form

    def process_message(self, msg: dict[str, Any]) -> None:
        if msg["type"] == "policy form":
            msg["value"] = self._form


def in_form(agent: Callable[..., Any], form: Form) -> Callable[..., Any]:
    """`agent`, with any PolicyAgent that it calls in the given form."""

    def formed(own_type: Any, *more: Any, game: Game, index: ArrayLike) -> Any:
        with _Asking(form):
            return game.call(agent, own_type, *more, index=index)

    return formed


def _apart(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, hidden from the model that is being traced. Only its shapes will be used."""
    return numpyro.handlers.block(numpyro.handlers.seed(function, 0))


def _headcount(game: Game) -> int:
    if game.roles and game.role is not None:
        return game.roles[game.role].n
    types = jax.eval_shape(lambda: jnp.asarray(_apart(game.call)(game.world)))
    return types.shape[0]


def _strategy_reads_index(game: Game, own_type: Any) -> bool:
    def action(index: jax.Array) -> Any:
        return _apart(game.strategy)(own_type, index=index)

    jaxpr = jax.make_jaxpr(action)(0).jaxpr
    used = [*jaxpr.outvars, *(var for equation in jaxpr.eqns for var in equation.invars)]
    return any(var is jaxpr.invars[0] for var in used)


def _send(request: str, unanswered: Callable[..., Any], *args: Any) -> Any:
    message = {"type": request, "name": request, "fn": unanswered, "args": args, "kwargs": {}}
    return apply_stack({**message, "value": None})["value"]


def _ask_compiler(request: str, *args: Any) -> Any:
    """Send a NumPyro message that only the compiler's handler answers."""

    def unanswered(*_: Any) -> None:
        raise ModelError("A PolicyAgent and pb.everyone work only inside the agent of a margin.")

    return _send(request, unanswered, *args)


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
