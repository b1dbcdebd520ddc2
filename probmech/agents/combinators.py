"""New agents from old ones."""

import itertools
from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax.typing import ArrayLike
from numpyro.handlers import scope
from numpyro.primitives import Messenger

from probmech.agents.common import Agent, Level, fixed_level, sometimes
from probmech.core.validation import number
from probmech.game.game import Game
from probmech.game.keywords import name_of
from probmech.game.policy import Population
from probmech.protocol import ModelError


def require_agent(agent: Any, user: str) -> None:
    if isinstance(agent, Population):
        raise ModelError(
            f"{user} combines models of one agent, and a Population models them all. Combine the "
            "single agents first, and build the population from the result."
        )
    if not callable(agent):
        raise ModelError(f"{user} needs an agent, a function of (type, gamma), got {agent!r}.")


def _act(name: str, game: Game, agent: Agent, own_type: Any, gamma: Any, index: Any) -> Any:
    """An inner agent's action, with its sites kept apart under `name`."""
    with scope(prefix=name):
        action = game.call(agent, own_type, jnp.asarray(gamma) * 1.0, index=index)
    return jnp.asarray(action) if type(action) in (list, tuple) else action


def share(agent: Agent, level: Level = 1.0) -> Agent:
    """Make a population in which a share gamma follow `agent` at a fixed `level`.

    Each person belongs to that share independently. The others act as desired. `level` may be a
    function of the parameters, so that a sweep over it compiles once.

    Examples
    --------
    >>> import probmech as pb
    >>> some_overbid = pb.agents.share(pb.agents.biased("high"), level=0.2)
    """
    require_agent(agent, "share")
    level_in = fixed_level(level)

    def share(own_type: Any, gamma: ArrayLike, *, game: Game, index: Any = 0) -> Any:
        action = _act("share", game, agent, own_type, level_in(game), index)
        return sometimes("belongs", gamma, action, game.strategy(own_type))

    return share


def mixture(agents: Iterable[Agent], weights: Any = None) -> Agent:
    """Make a population in which each person follows one of `agents`, all at the level gamma.

    Parameters
    ----------
    agents
        The kinds of agent.
    weights
        Their odds, or a function of the parameters that returns them. By default they are equal.

    Examples
    --------
    >>> import probmech as pb
    >>> mixed = pb.agents.mixture([pb.agents.trembling, pb.agents.misperception], [1, 3])
    """
    kinds = list(agents) if isinstance(agents, Iterable) else []
    if not kinds:
        raise ModelError(f"mixture needs a list of one or more agents, got {agents!r}.")
    for kind in kinds:
        require_agent(kind, "mixture")
    if not callable(weights):
        weights = np.ones(len(kinds)) if weights is None else np.array(weights, float)
        if not ((weights >= 0).all() and 0 < weights.sum() < np.inf):
            raise ValueError(f"weights must be at least 0, and not all 0, got {weights.tolist()}.")

    def mixture(own_type: Any, gamma: ArrayLike, *, game: Game, index: Any = 0) -> Any:
        odds = jnp.asarray(game.call(weights) if callable(weights) else weights)
        if odds.shape != (len(kinds),):
            raise ModelError(f"mixture needs {len(kinds)} weights, got shape {odds.shape}.")
        chosen = numpyro.sample("kind", dist.Categorical(odds / odds.sum()))
        actions = [_act(f"kind{k}", game, a, own_type, gamma, index) for k, a in enumerate(kinds)]
        masks = [chosen == k for k in range(len(kinds))]
        return jax.tree.map(lambda *leaves: jnp.select(masks, leaves, leaves[0]), *actions)

    return mixture


def compose(*agents: Agent) -> Agent:
    """Make an agent with several faults: each takes what those before it do as the desired play.

    A strategic agent, such as `logit_response`, chooses for itself, so it can only come first.

    Examples
    --------
    >>> import probmech as pb
    >>> agents = pb.agents
    >>> confused_and_shaky = agents.compose(agents.misperception, agents.trembling)
    >>> best_reply_to_a_wrong_type = agents.compose(agents.logit_response(), agents.misperception)
    """
    if not agents:
        raise ModelError("compose needs one or more agents.")
    for agent in agents:
        require_agent(agent, "compose")
    if len(agents) == 1:
        return agents[0]
    earlier, last = compose(*agents[:-1]), agents[-1]

    def composed(own_type: Any, gamma: ArrayLike, *, game: Game, index: Any = 0) -> Any:
        with _Layer(
            last, lambda name, seen: _act(name, game, earlier, seen, gamma, index)
        ) as layer:
            return _act("then", game.with_strategy(layer.strategy), last, own_type, gamma, index)

    return composed


class _Layer(Messenger):
    """Offer the earlier agents as the strategy, and refuse an agent that would ignore them."""

    def __init__(self, agent: Agent, earlier: Callable[[str, Any], Any]) -> None:
        super().__init__()
        self.agent, self.earlier = agent, earlier
        self.calls, self.in_earlier = itertools.count(), False

    def __enter__(self) -> _Layer:
        super().__enter__()
        return self

    def __exit__(self, kind: Any, *error: Any) -> None:
        super().__exit__(kind, *error)
        if kind is None and not next(self.calls):
            self._refuse()

    def strategy(self, own_type: Any) -> Any:
        self.in_earlier = True
        action = self.earlier(f"first{next(self.calls)}", own_type)
        self.in_earlier = False
        return action

    def process_message(self, msg: dict[str, Any]) -> None:
        if msg["type"] == "policy" and not self.in_earlier:
            self._refuse()

    def _refuse(self) -> None:
        raise ModelError(
            f"In compose, {name_of(self.agent)} does not build on game.strategy(type), so the "
            "agents before it would be lost. Put it first."
        )


def rescale(agent: Any, level: float | Callable[..., Any]) -> Any:
    """Make an agent, or a population, whose level is measured on another scale.

    Parameters
    ----------
    agent
        An agent or a `Population`.
    level
        The old level that gamma = 1 now means, or a function from the new level to the old.

    Examples
    --------
    >>> import probmech as pb
    >>> game = pb.mechanisms.second_price_game(pb.worlds.PrivateValues(3))
    >>> float(pb.agents.rescale(pb.agents.biased("high"), 0.5)(0.0, 0.5, game=game))
    0.25
    """
    if not callable(level):
        number("level", level, 0, 1, above=True)

    def old_level(gamma: Any, game: Game) -> Any:
        return game.call(level, gamma) if callable(level) else gamma * level

    def rescaled(own_type: Any, gamma: ArrayLike, *, game: Game, index: Any = 0) -> Any:
        return game.call(agent, own_type, old_level(gamma, game), index=index)

    def rescaled_population(types: Any, gamma: ArrayLike, *, game: Game) -> Any:
        return game.call(agent.model, types, old_level(gamma, game))

    if isinstance(agent, Population):
        return Population(rescaled_population)
    require_agent(agent, "rescale")
    return rescaled
