"""How likely a world makes given types, and an agent a given action.

A site that the function returns is scored by its own distribution. The finite sites behind it are
enumerated, and a world's continuous ones are latent: their values are an input.
"""

import math
from collections.abc import Callable, Container, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from numpyro.distributions.transforms import biject_to
from numpyro.primitives import Messenger

from probmech.engine.execution.enumeration import at_every_state
from probmech.engine.jaxpr import queries
from probmech.engine.random import distributions
from probmech.engine.random.samplers import unwrap
from probmech.engine.tracing.handler import SiteHandler
from probmech.engine.tracing.program import Program, Tables, abstract_trace, tracing
from probmech.engine.tracing.trace_state import Shape, TraceState
from probmech.game.game import Game
from probmech.game.keywords import Params
from probmech.game.spaces import Finite, Interval
from probmech.play import steps
from probmech.play.conditioning import find_dependencies, same
from probmech.protocol import ModelError, NotEnumerable

IMPOSSIBLE = -1e30  # stands for log 0, and unlike -inf may be multiplied by a count of 0


def safe_log(probability: Any) -> Array:
    """A logarithm whose value and gradient are finite at 0."""
    return jnp.where(
        probability > 0, jnp.log(jnp.where(probability > 0, probability, 1.0)), IMPOSSIBLE
    )


def score(distribution: dist.Distribution, value: Array) -> Array:
    """The log probability or density of each piece of `value`."""
    if (distribution := unwrap(distribution)).support.is_discrete:
        return safe_log(distributions.probability(distribution, value))
    inside = distributions.supports(distribution, value)
    stand_in = jax.lax.stop_gradient(distribution.support.feasible_like(value))
    value = jnp.where(inside[..., *[None] * distribution.event_dim], value, stand_in)
    return jnp.where(inside, jnp.maximum(distribution.log_prob(value), IMPOSSIBLE), IMPOSSIBLE)


class _Scoring(Messenger):
    """Keep the `scored` site's distribution, set the `latents`, and skip sites not `needed`."""

    def __init__(
        self,
        scored: str | None,
        needed: Container[str] | None = None,
        latents: Mapping[str, Array] | None = None,
    ) -> None:
        super().__init__()
        self.scored, self.needed, self.latents = scored, needed, latents or {}
        self.distribution: Any = None
        self.latent_density: Any = 0.0

    def process_message(self, msg: dict[str, Any]) -> None:
        if msg["type"] != "sample" or isinstance(distribution := unwrap(msg["fn"]), dist.Delta):
            return
        if (name := msg["name"]) in self.latents:
            free, transform = self.latents[name], biject_to(distribution.support)
            msg["value"] = value = transform(free)
            stretch = transform.log_abs_det_jacobian(free, value)
            self.latent_density += score(distribution, value).sum() + stretch.sum()
        elif name == self.scored or (self.needed is not None and name not in self.needed):
            kind = jax.eval_shape(lambda: distribution.sample(jax.random.key(0))).dtype
            msg["value"] = jnp.zeros(msg["fn"].shape(msg["kwargs"]["sample_shape"]), kind)
            msg["stop"] = name != self.scored
            self.distribution = distribution if name == self.scored else self.distribution

    def call(
        self, handler: SiteHandler, function: Callable[..., Any], *args: Any, **extra: Any
    ) -> Any:
        def under_self() -> Any:
            with self:
                return function(*args, **extra)

        return handler.call(under_self)


class Outline(NamedTuple):
    """What one trace shows of a world."""

    types: Any  # their shape and dtype
    returned: str | None
    continuous: dict[str, Shape]  # these sites' shapes on the real line
    read: set[str]  # parameters


def outline(game: Game) -> Outline:
    found = []

    def world(trace: TraceState, _: Array, values: Any) -> None:
        own = game.at(params := Params(values))
        sampled = steps.draw_world(trace, own)
        if not isinstance(sampled.types, Array):
            raise ModelError("To be fitted, the world must return its types as one array.")
        continuous = {
            name: biject_to(distribution.support).inverse_shape(sampled.sites[name].shape)
            for name, distribution in sampled.site_distributions.items()
            if not distribution.support.is_discrete
        }
        types = jax.ShapeDtypeStruct(sampled.types.shape, sampled.types.dtype)
        found.append(Outline(types, sampled.returned, continuous, params.read))

    with tracing():
        abstract_trace(world, game.params.copy(), exact=False)
    return found[0]


class WorldDensity:
    """Each agent's log probability of given types, in each state of the sites that they share.

    Given the state the agents are independent, so their terms add.
    """

    def __init__(self, game: Game, world: Outline, complete: bool) -> None:
        """`complete` says that every type of every round is known."""
        dependencies, self.listed = find_dependencies(game), isinstance(game.types, Finite)
        self._game, self._agents = game, dependencies.agents
        self._site = dependencies.site or (world.returned if complete and not self.listed else None)
        self._joint = self._site != dependencies.site
        self._parents = dependencies.parents - {self._site}
        self.latents = {k: v for k, v in world.continuous.items() if k in self._parents}
        self._refuse_unscorable(self._site in world.continuous)
        rows = game.types.size if self.listed else 1  # type: ignore[union-attr]
        example = {
            "params": game.params.copy(),
            "latents": {name: np.zeros(shape) for name, shape in self.latents.items()},
            "types": np.zeros((rows, *world.types.shape), world.types.dtype),
        }
        self.alike = False  # whether every agent is sure to have the first one's scores
        try:
            self.program = Program(self._model, example, exact=True)
        except NotEnumerable as reason:
            raise ModelError(f"The world's sites cannot be summed out. {reason} {HINT}") from None
        self.states = math.prod(self.program.bases)

    def _refuse_unscorable(self, continuous: bool) -> None:
        if self._site is None and (self.latents or not self.listed):
            raise ModelError(
                "The types have no likelihood that can be computed: they are continuous or depend "
                f"on a continuous site, and are not a site that the world returns as it is. {HINT}"
            )
        if self.listed and continuous:
            raise ModelError(f"The types are a Finite, but site {self._site!r} is continuous.")

    def _model(self, trace: TraceState, _: Array, inputs: Any) -> tuple[Array, Array]:
        game, candidates = self._game.at(Params(inputs["params"])), inputs["types"]
        scoring = _Scoring(self._site, self._parents, inputs["latents"])
        types = jnp.asarray(scoring.call(SiteHandler(trace, ("world",)), game.call, game.world))
        if self._site is None:
            scores = safe_log(jax.vmap(jax.vmap(same), (0, None))(candidates, types))
        elif self._joint:
            scores = jnp.full(candidates.shape[:2], score(scoring.distribution, candidates).sum())
            scores /= self._agents
        else:
            scores = (
                score(scoring.distribution, candidates).reshape(*candidates.shape[:2], -1).sum(-1)
            )
            shape = scoring.distribution.shape()
            self.alike = self.listed and (len(shape) < types.ndim or shape[0] == 1)
        if self.listed:
            total = jnp.exp(scores).sum(0)
            message = "The declared types have a total probability of {value}. Declare them all."
            trace.require(abs(total - 1) < 1e-5, message, total)
        return scores, jnp.asarray(scoring.latent_density, float)

    def __call__(self, params: Any, latents: Any, types: Any) -> tuple[Array, Array, Any]:
        """Scores over (state, row of `types`, agent), each state's log weight, and the faults."""
        inputs = {"params": params, "latents": latents, "types": types}
        output = at_every_state(self.program, jnp.zeros(()), {}, inputs)
        scores, latent_density = output.result
        return scores, safe_log(output.probability) + latent_density, output.checks


HINT = (
    "Let the world return one site, drawn under a plate over the agents, whose distribution "
    "depends on a few shared sites. Average an agent's own finite sites into its probabilities, "
    "and rescale with a TransformedDistribution."
)


class AgentDensity:
    """The log probability, or density, of one action by one agent of one type."""

    def __init__(self, game: Game, agent: Any, own_type: np.ndarray, action: np.ndarray) -> None:
        self._game, self._agent = game, agent
        self.site: str | None = None
        params, index = game.params.copy(), np.int64(0)
        example = {"index": index, "params": params, "seen": (own_type, action)}
        try:
            self.program = Program(self._model, example, exact=True)
        except NotEnumerable:
            self.program = self._with_returned_site(example)
        self.states = math.prod(self.program.bases)
        jaxpr = self.program.jaxpr
        by_index = queries.reached(jaxpr, [jaxpr.invars[1 + len(self.program.tables)]])
        self.alike = not any(queries.depends(var, by_index) for var in jaxpr.outvars)

    def _with_returned_site(self, example: Any) -> Program:
        def find(trace: TraceState, gamma: Array, inputs: Any) -> None:
            game, handler = self._game.at(Params(inputs["params"])), SiteHandler(trace, ("agent",))
            own_type, index = inputs["seen"][0], inputs["index"]
            action = handler.call(game.call, self._agent, own_type, gamma, index=index)
            self.site = next(
                (name for name in handler.site_distributions if handler.sites[name] is action), None
            )

        with tracing():
            abstract_trace(find, example, exact=False)
        try:
            return Program(self._model, example, exact=True)
        except NotEnumerable as reason:
            raise ModelError(
                f"The actions have no likelihood that can be computed. {reason} To be fitted, an "
                "agent's sites must all have few values, except one that it returns as it is, as "
                "in `return numpyro.sample('bid', dist.Normal(value, gamma))`."
            ) from None

    def _model(self, trace: TraceState, gamma: Array, inputs: Any) -> Array:
        game, index = self._game.at(Params(inputs["params"])), inputs["index"]
        own_type, seen = inputs["seen"]
        if self.site is None:
            action = steps.decide(trace, game, "agent", self._agent, own_type, index, gamma)
            _require_shape(getattr(action, "shape", None), seen.shape)
            matches = same(action, seen)
            if game.actions is not None:
                matches |= game.actions.index(action) == game.actions.index(seen)
            return safe_log(matches)
        scoring, handler = _Scoring(self.site), SiteHandler(trace, ("agent",))
        action = scoring.call(handler, game.call, self._agent, own_type, gamma, index=index)
        _require_shape(action.shape, seen.shape)
        if scoring.distribution.support.is_discrete:
            return score(scoring.distribution, seen).sum()
        if not isinstance(game.actions, Interval | None):
            raise ModelError(f"The actions are a Finite, but site {self.site!r} is continuous.")
        return score(scoring.distribution, seen * 1.0).sum()

    def __call__(
        self,
        gamma: Array,
        tables: Tables,
        params: Any,
        index: Array,
        own_type: Array,
        action: Array,
    ) -> tuple[Array, Any]:
        """The score, and the faults."""
        inputs = {"index": index, "params": params, "seen": (own_type, action)}
        output = at_every_state(self.program, gamma, tables, inputs)
        return jax.nn.logsumexp(safe_log(output.probability) + output.result), output.checks


def _require_shape(modelled: Shape | None, observed: Shape) -> None:
    if modelled != observed:
        raise ModelError(
            f"The agent must return one array with the shape of an observed action, {observed}; "
            f"got {modelled}."
        )
