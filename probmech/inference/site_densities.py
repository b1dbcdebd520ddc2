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
from probmech.engine.tracing.handler import Stage
from probmech.engine.tracing.program import Program, Tables, rehearse, tracing
from probmech.engine.tracing.trace_state import Run, Shape
from probmech.game.game import Game
from probmech.game.keywords import Params
from probmech.game.spaces import Finite, Interval
from probmech.play import steps
from probmech.play.conditioning import dissect, same
from probmech.protocol import ModelError, NotEnumerable

IMPOSSIBLE = -1e30  # stands for log 0, and unlike -inf may be multiplied by a count of 0


def safe_log(chance: Any) -> Array:
    """A logarithm whose value and gradient are finite at 0."""
    return jnp.where(chance > 0, jnp.log(jnp.where(chance > 0, chance, 1.0)), IMPOSSIBLE)


def score(law: dist.Distribution, value: Array) -> Array:
    """The log probability or density of each piece of `value`."""
    if (law := unwrap(law)).support.is_discrete:
        return safe_log(distributions.probability(law, value))
    inside = distributions.supports(law, value)
    stand_in = jax.lax.stop_gradient(law.support.feasible_like(value))
    value = jnp.where(inside[..., *[None] * law.event_dim], value, stand_in)
    return jnp.where(inside, jnp.maximum(law.log_prob(value), IMPOSSIBLE), IMPOSSIBLE)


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
        self.law: Any = None
        self.latent_density: Any = 0.0

    def process_message(self, msg: dict[str, Any]) -> None:
        if msg["type"] != "sample" or isinstance(law := unwrap(msg["fn"]), dist.Delta):
            return
        if (name := msg["name"]) in self.latents:
            free, transform = self.latents[name], biject_to(law.support)
            msg["value"] = value = transform(free)
            stretch = transform.log_abs_det_jacobian(free, value)
            self.latent_density += score(law, value).sum() + stretch.sum()
        elif name == self.scored or (self.needed is not None and name not in self.needed):
            kind = jax.eval_shape(lambda: law.sample(jax.random.key(0))).dtype
            msg["value"] = jnp.zeros(msg["fn"].shape(msg["kwargs"]["sample_shape"]), kind)
            msg["stop"] = name != self.scored
            self.law = law if name == self.scored else self.law

    def call(self, stage: Stage, function: Callable[..., Any], *args: Any, **extra: Any) -> Any:
        def under_self() -> Any:
            with self:
                return function(*args, **extra)

        return stage.call(under_self)


class Outline(NamedTuple):
    """What one trace shows of a world."""

    types: Any  # their shape and dtype
    returned: str | None
    continuous: dict[str, Shape]  # these sites' shapes on the real line
    read: set[str]  # parameters


def outline(game: Game) -> Outline:
    found = []

    def world(run: Run, _: Array, values: Any) -> None:
        own = game.at(params := Params(values))
        scene = steps.draw_world(run, own)
        if not isinstance(scene.types, Array):
            raise ModelError("To be fitted, the world must return its types as one array.")
        continuous = {
            name: biject_to(law.support).inverse_shape(scene.sites[name].shape)
            for name, law in scene.laws.items()
            if not law.support.is_discrete
        }
        types = jax.ShapeDtypeStruct(scene.types.shape, scene.types.dtype)
        found.append(Outline(types, scene.returned, continuous, params.read))

    with tracing(True):
        rehearse(world, game.params.copy(), exact=False)
    return found[0]


class WorldDensity:
    """Each agent's log probability of given types, in each state of the sites that they share.

    Given the state the agents are independent, so their terms add.
    """

    def __init__(self, game: Game, world: Outline, complete: bool) -> None:
        """`complete` says that every type of every round is known."""
        anatomy, self.listed = dissect(game), isinstance(game.types, Finite)
        self._game, self._agents = game, anatomy.agents
        self._site = anatomy.site or (world.returned if complete and not self.listed else None)
        self._joint = self._site != anatomy.site
        self._parents = anatomy.parents - {self._site}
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
            self.program = Program(self._model, example, exact=True, x64=True)
        except NotEnumerable as reason:
            raise ModelError(f"The world's sites cannot be summed out. {reason} {CURE}") from None
        self.states = math.prod(self.program.bases)

    def _refuse_unscorable(self, continuous: bool) -> None:
        if self._site is None and (self.latents or not self.listed):
            raise ModelError(
                "The types have no likelihood that can be computed: they are continuous or depend "
                f"on a continuous site, and are not a site that the world returns as it is. {CURE}"
            )
        if self.listed and continuous:
            raise ModelError(f"The types are a Finite, but site {self._site!r} is continuous.")

    def _model(self, run: Run, _: Array, inputs: Any) -> tuple[Array, Array]:
        game, candidates = self._game.at(Params(inputs["params"])), inputs["types"]
        scoring = _Scoring(self._site, self._parents, inputs["latents"])
        types = jnp.asarray(scoring.call(Stage(run, ("world",)), game.call, game.world))
        if self._site is None:
            scores = safe_log(jax.vmap(jax.vmap(same), (0, None))(candidates, types))
        elif self._joint:
            scores = jnp.full(candidates.shape[:2], score(scoring.law, candidates).sum())
            scores /= self._agents
        else:
            scores = score(scoring.law, candidates).reshape(*candidates.shape[:2], -1).sum(-1)
            shape = scoring.law.shape()
            self.alike = self.listed and (len(shape) < types.ndim or shape[0] == 1)
        if self.listed:
            total = jnp.exp(scores).sum(0)
            message = "The declared types have a total probability of {value}. Declare them all."
            run.require(abs(total - 1) < 1e-5, message, total)
        return scores, jnp.asarray(scoring.latent_density, float)

    def __call__(self, params: Any, latents: Any, types: Any) -> tuple[Array, Array, Any]:
        """Scores over (state, row of `types`, agent), each state's log weight, and the faults."""
        inputs = {"params": params, "latents": latents, "types": types}
        output = at_every_state(self.program, jnp.zeros(()), {}, inputs)
        scores, latent_density = output.result
        return scores, safe_log(output.chance) + latent_density, output.faults


CURE = (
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
            self.program = Program(self._model, example, exact=True, x64=True)
        except NotEnumerable:
            self.program = self._with_returned_site(example)
        self.states = math.prod(self.program.bases)
        jaxpr = self.program.jaxpr
        by_index = queries.reached(jaxpr, [jaxpr.invars[1 + len(self.program.tables)]])
        self.alike = not any(queries.depends(var, by_index) for var in jaxpr.outvars)

    def _with_returned_site(self, example: Any) -> Program:
        def find(run: Run, gamma: Array, inputs: Any) -> None:
            game, stage = self._game.at(Params(inputs["params"])), Stage(run, ("agent",))
            own_type, index = inputs["seen"][0], inputs["index"]
            action = stage.call(game.call, self._agent, own_type, gamma, index=index)
            self.site = next((name for name in stage.laws if stage.sites[name] is action), None)

        with tracing(True):
            rehearse(find, example, exact=False)
        try:
            return Program(self._model, example, exact=True, x64=True)
        except NotEnumerable as reason:
            raise ModelError(
                f"The actions have no likelihood that can be computed. {reason} To be fitted, an "
                "agent's sites must all have few values, except one that it returns as it is, as "
                "in `return numpyro.sample('bid', dist.Normal(value, gamma))`."
            ) from None

    def _model(self, run: Run, gamma: Array, inputs: Any) -> Array:
        game, index = self._game.at(Params(inputs["params"])), inputs["index"]
        own_type, seen = inputs["seen"]
        if self.site is None:
            action = steps.decide(run, game, "agent", self._agent, own_type, index, gamma)
            _require_shape(getattr(action, "shape", None), seen.shape)
            matches = same(action, seen)
            if game.actions is not None:
                matches |= game.actions.index(action) == game.actions.index(seen)
            return safe_log(matches)
        scoring, stage = _Scoring(self.site), Stage(run, ("agent",))
        action = scoring.call(stage, game.call, self._agent, own_type, gamma, index=index)
        _require_shape(action.shape, seen.shape)
        if scoring.law.support.is_discrete:
            return score(scoring.law, seen).sum()
        if not isinstance(game.actions, Interval | None):
            raise ModelError(f"The actions are a Finite, but site {self.site!r} is continuous.")
        return score(scoring.law, seen * 1.0).sum()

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
        return jax.nn.logsumexp(safe_log(output.chance) + output.result), output.faults


def _require_shape(modelled: Shape | None, observed: Shape) -> None:
    if modelled != observed:
        raise ModelError(
            f"The agent must return one array with the shape of an observed action, {observed}; "
            f"got {modelled}."
        )
