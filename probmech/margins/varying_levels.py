"""Margins whose agents each draw a level of their own, from a population whose mean is gamma."""

import copy
import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax import Array
from jax.extend.core import ClosedJaxpr
from numpyro.handlers import scope
from numpyro.primitives import Messenger

from probmech.agents.adversary import worst_case
from probmech.engine.jaxpr import queries
from probmech.engine.tracing.handler import Message
from probmech.engine.tracing.program import Cache, abstract_trace, tracing
from probmech.engine.tracing.trace_state import TraceState
from probmech.game.game import Game, rational
from probmech.game.keywords import Params, name_of, numeric_params
from probmech.game.policy import PolicyAgent, Population
from probmech.margins.compiled import CompiledMargin
from probmech.margins.incentive.joint import JointMargin
from probmech.margins.parts import Played, declared_agent
from probmech.play import steps
from probmech.policies.mixed_levels import MIN_SPREAD, SPREAD, Cells, cells_for, over_levels
from probmech.protocol import Margin, ModelError

Agent = Callable[..., Any]


def _games_of(margin: Margin) -> list[Played]:
    members = margin.members if isinstance(margin, JointMargin) else [margin]
    parts = [own.parts[0] for own in members if isinstance(own, CompiledMargin)]
    return [part for part in parts if isinstance(part, Played)]


class Varied(NamedTuple):
    margins: list[Margin]
    notes: list[str]
    cells: Cells | None  # the coarsest to which some levels are rounded


def with_own_levels(margins: list[Margin], spread: float) -> Varied:
    """The margins for subjects who differ. They gain the parameter `gamma_spread`.

    One whose agent only errs with probability gamma stays as it is, since the mean is all that
    matters there.
    """
    found, notes, rounded = [], dict[str, None](), list[Cells]()
    for margin in margins:
        if not (parts := _games_of(margin)):
            note = "A margin without a game is asked about the subjects' mean level alone."
        elif all(
            is_share(own, steps.agent_of(own, declared_agent(part)))
            for part in parts
            for own in part.game.of_role(None).role_games
        ):
            note = "γ is the subjects' mean level. Under this agent their spread does not change R."
        else:
            note = "γ is the mean level: each agent draws her own from the subjects' population."
            agents = steps.models_in(parts[0].agent)
            if any(isinstance(agent, PolicyAgent) for agent in agents):
                rounded.append(cells_for(parts[0].game))
                note += " Her level is rounded, and the brackets allow for that."
            margin = _rebuilt(margin, spread)
        found.append(margin)
        notes[note] = None
    return Varied(found, list(notes), max(rounded, default=None))


def _rebuilt(margin: Any, spread: float) -> Margin:
    if isinstance(margin, JointMargin):
        return JointMargin([_rebuilt(member, spread) for member in margin.members])  # type: ignore[misc]

    def with_spread(params: Params) -> Params:
        return numeric_params(params.copy() | {SPREAD: spread})

    def varied(part: Any) -> object:
        if part.faulty:
            raise ModelError(
                "Subjects with levels of their own cannot be mixed with worst-case agents, unless "
                "all err with probability gamma. Fit with vary=False."
            )
        game = copy.copy(part.game)
        vars(game)["params"] = with_spread(game.params)
        if isinstance(part.agent, Mapping):
            agent: object = {k: varying(own, game.of_role(k)) for k, own in part.agent.items()}
        else:
            agent = varying(part.agent, game.role_games[0])
        return dataclasses.replace(part, game=game, agent=agent, cache=Cache())

    other, parts = copy.copy(margin), {id(part): varied(part) for part in margin.parts}
    aliases = {name: parts[id(value)] for name, value in vars(other).items() if id(value) in parts}
    vars(other).update(aliases, cache=Cache())
    other.parts, other.params = tuple(parts.values()), with_spread(margin.params)
    return other


def varying(agent: Agent, game: Game) -> Agent:
    """`agent`, at a level drawn from the Beta with mean gamma and the parameter `gamma_spread`."""
    if agent is rational:
        return agent
    if isinstance(agent, Population):
        raise ModelError(
            "The posterior's subjects have levels of their own, but a Population has one level for "
            "all. Use an agent, a function (type, gamma), or fit with vary=False."
        )

    if isinstance(agent, PolicyAgent):
        return over_levels(agent, cells_for(game))
    if _trace(game, agent)[0].policies:
        raise ModelError(
            f"The posterior's subjects have levels of their own, but {name_of(agent)} calls a "
            "strategic agent, which can be solved for them only if it stands alone. In the fit "
            "and the margin, use pb.agents.logit_response(), which needs no added noise, or write "
            "the strategic action as a formula in the type and gamma. Or fit with vary=False, "
            "which makes γ's interval too narrow if people differ."
        )

    def varying(
        own_type: Any, gamma: Array, *, game: Game, gamma_spread: Array, index: Any = 0
    ) -> Any:
        concentration = 1 / jnp.clip(gamma_spread, MIN_SPREAD, 1 - MIN_SPREAD) ** 2 - 1
        level = numpyro.sample(
            "level", dist.Beta(gamma * concentration, (1 - gamma) * concentration)
        )
        with scope(prefix="subject"):
            return game.call(agent, own_type, level, index=index)

    varying.__name__ = name_of(agent)
    return varying


class _WithoutCoin(Messenger):
    """Take the level out of the first coin whose probability it is."""

    def __init__(self, gamma: Array) -> None:
        super().__init__()
        self.gamma: Array | None = gamma

    def process_message(self, msg: Message) -> None:
        coin = msg["type"] == "sample" and type(msg["fn"]) is dist.BernoulliProbs
        if coin and msg["fn"].probs is self.gamma and not msg["kwargs"]["sample_shape"]:
            msg["fn"], self.gamma = dist.Bernoulli(0.5), None


def is_share(game: Game, agent: object) -> bool:
    """Whether the level is surely no more than the probability of one coin."""
    if agent is worst_case:
        return True
    if not callable(agent) or isinstance(agent, Population):
        return False
    jaxpr = _trace(game, agent)[1].jaxpr
    by_level = queries.reached(jaxpr, jaxpr.invars[:1])
    return not any(queries.depends(var, by_level) for var in jaxpr.outvars)


def _trace(game: Game, agent: Agent) -> tuple[TraceState, ClosedJaxpr]:
    """Of one action and the levels of its policies, with the level taken out of one coin."""

    def action(trace: TraceState, gamma: Array, params: Mapping[str, Array]) -> object:
        def coinless(own_type: object, *, game: Game, index: int) -> object:
            with _WithoutCoin(gamma):
                return game.call(agent, own_type, gamma, index=index)

        own = game.at(Params(params))
        own_type = jax.tree.map(lambda leaf: leaf[0], own.own(steps.draw_world(trace, own).types))
        return steps.decide(
            trace, own, "agent", coinless, own_type, jnp.zeros((), int)
        ), trace.levels

    with tracing():
        return abstract_trace(action, game.params.copy(), exact=False)
