"""How likely a world makes given types and observed sites.

The site that the world returns is scored by its own distribution. The finite sites behind it are
enumerated, and the continuous ones are latent: their values are an input.
"""

import math
from collections.abc import Container, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array
from numpyro.distributions.transforms import biject_to

from probmech.engine.execution.enumeration import at_every_state
from probmech.engine.random import distributions
from probmech.engine.random.samplers import unwrap
from probmech.engine.tracing.handler import Message, SiteHandler
from probmech.engine.tracing.program import Program, abstract_trace, tracing
from probmech.engine.tracing.trace_state import Check, Rule, Shape, TraceState
from probmech.game.game import Game
from probmech.game.keywords import Params
from probmech.game.spaces import Finite
from probmech.inference.likelihood.scoring import Numbers, Scoring, safe_log, score, zeros_for
from probmech.play import steps
from probmech.play.conditioning import Dependencies, find_dependencies, same
from probmech.protocol import ModelError, NotEnumerable

Arrays = Mapping[str, Any]
MAX_LISTED = 2**12  # values of a site that a table's entries are checked against
HINT = (
    "Let the world return one site, drawn under a plate over the agents, whose distribution "
    "depends on a few shared sites. Average an agent's own finite sites into its probabilities, "
    "and rescale with a TransformedDistribution."
)


class Outline(NamedTuple):
    """What tracing shows of a world."""

    types: jax.ShapeDtypeStruct
    returned: str | None
    sites: dict[str, Finite | None]  # with the values of those that are 0, 1, ...
    shapes: dict[str, Shape]
    continuous: dict[str, Shape]  # these sites' shapes on the real line
    read: set[str]  # parameters
    dependencies: Dependencies

    @property
    def agents(self) -> int:
        return self.types.shape[0]

    @property
    def independent(self) -> bool:
        """Whether one agent's type surely says nothing of another's."""
        own = self.dependencies
        return self.agents == 1 or (own.site is not None and not own.parents)


def outline(game: Game) -> Outline:
    found = []

    def world(trace: TraceState, _: Array, values: Arrays) -> None:
        sampled = steps.draw_world(trace, game.at(params := Params(values)))
        if not isinstance(types := game.own(sampled.types), Array):
            raise ModelError("To be fitted, the world must return its types as one array.")
        drawn = sampled.site_distributions
        shapes = {name: sampled.sites[name].shape for name in drawn}
        continuous = {
            name: biject_to(distribution.support).inverse_shape(shapes[name])
            for name, distribution in drawn.items()
            if not distribution.support.is_discrete
        }
        sites = {name: _counted(distribution) for name, distribution in drawn.items()}
        described = jax.ShapeDtypeStruct(types.shape, types.dtype)
        found.append((described, sampled.returned, sites, shapes, continuous, params.read))

    with tracing():
        abstract_trace(world, game.params.copy(), exact=False)
    return Outline(*found[0], find_dependencies(game))


def _counted(distribution: dist.Distribution) -> Finite | None:
    kinds = dist.BernoulliProbs, dist.BernoulliLogits, dist.CategoricalProbs, dist.CategoricalLogits
    listing = distributions.listing(distribution) if isinstance(distribution, kinds) else None
    return Finite(range(listing[0])) if listing and listing[0] <= MAX_LISTED else None


def _ancestors(game: Game, site: str) -> frozenset[str]:
    """The site, and those that it depends on."""

    def only_site(*, game: Game) -> Array:
        with numpyro.handlers.trace() as sites:
            whole.at(game.params).call(whole.world)
        return jnp.reshape(sites[site]["value"], (1, -1)) + 0

    whole = game.of_role(None)
    return find_dependencies(Game(world=only_site, mechanism=abs, params=game.params)).parents


class _WorldScoring(Scoring):
    """Set the latent and the observed sites, and skip those that are not `needed`."""

    def __init__(
        self, scored: str | None, needed: Container[str], inputs: Arrays, given: Container[str]
    ) -> None:
        super().__init__(scored)
        self.needed, self.given = needed, given
        self.latents, self.observed = inputs["latents"], inputs["observed"]
        self.log_density: Array | float = 0.0

    def other_site(self, msg: Message) -> None:
        name, distribution = msg["name"], unwrap(msg["fn"])
        if name in self.given:
            msg["value"] = value = self.observed[name].astype(zeros_for(msg).dtype)
            self.log_density += score(distribution, value) + safe_log(value == self.observed[name])
        elif name in self.latents:
            free, transform = self.latents[name], biject_to(distribution.support)
            value = transform(free)
            stretch = transform.log_abs_det_jacobian(free, value).sum()
            if name in self.observed:
                # Where the site was seen its latent stands for nothing, and any density will do.
                seen = ~jnp.isnan(self.observed[name])
                value = jnp.where(seen, self.observed[name], value)
                stretch = jnp.where(seen, -(free**2) / 2, stretch)
            msg["value"] = value
            self.log_density += score(distribution, value).sum() + stretch
        elif name not in self.needed:
            msg["value"], msg["stop"] = zeros_for(msg), True


class WorldDensity:
    """Each agent's log probability of given types, in each state of the sites that they share.

    Given the state the agents are independent, so their terms add.
    """

    def __init__(
        self, game: Game, world: Outline, complete: bool, seats: int, observed: Mapping[str, bool]
    ) -> None:
        """`complete` says that every type is known. `seats` is the size of the largest round.

        `observed` says, for each site that the data hold, whether they hold it for every round.
        """
        dependencies, self.listed = world.dependencies, isinstance(game.types, Finite)
        self._game, self._agents = game, world.agents
        self._site = dependencies.site or (world.returned if complete and not self.listed else None)
        self._joint = self._site != dependencies.site
        self._needed = set(dependencies.parents - {self._site})
        for name in observed:
            self._needed |= self._behind(name, world)
        self._given = {name for name, always in observed.items() if always}
        free = self._needed - self._given
        self.latents = {name: shape for name, shape in world.continuous.items() if name in free}
        self._refuse_unscorable(self._site in world.continuous)
        # Continuous types are scored as they were seen, in several rows if a round is large.
        self.rows = game.types.size if isinstance(game.types, Finite) else -(-seats // world.agents)
        example = {
            "params": game.params.copy(),
            "latents": {name: np.zeros(shape) for name, shape in self.latents.items()},
            "observed": {name: np.zeros(()) for name in observed},
            "types": np.zeros((self.rows, *world.types.shape), world.types.dtype),
        }
        self.alike = False  # whether every agent's type is sure to have one distribution
        try:
            self.program = Program(self._model, example, exact=True)
        except NotEnumerable as reason:
            raise ModelError(f"The world's sites cannot be summed out. {reason} {HINT}") from None
        self.states = math.prod(self.program.bases)

    def _behind(self, name: str, world: Outline) -> frozenset[str]:
        ancestors = _ancestors(self._game, name)
        if world.shapes[name] or self._site in ancestors:
            raise ModelError(
                f"Site {name!r} cannot be observed: it must be one number for each round, drawn "
                'before the types. Leave it out of columns=, or pass the types as "type".'
            )
        return ancestors

    def _refuse_unscorable(self, continuous: bool) -> None:
        if self._site is None and (self.latents or not self.listed):
            raise ModelError(
                "The types have no likelihood that can be computed: they are continuous or depend "
                f"on a continuous site, and are not a site that the world returns as it is. {HINT}"
            )
        if self.listed and continuous:
            raise ModelError(f"The types are a Finite, but site {self._site!r} is continuous.")

    def _model(self, trace: TraceState, _: Array, inputs: Arrays) -> tuple[Array, Array]:
        game, candidates = self._game.at(Params(inputs["params"])), inputs["types"]
        scoring = _WorldScoring(self._site, self._needed, inputs, self._given)
        handler = SiteHandler(trace, ("world",))
        types = jnp.asarray(game.own(scoring.call(handler, game.of_role(None).call, game.world)))
        if self._site is None:
            scores = safe_log(jax.vmap(jax.vmap(same), (0, None))(candidates, types))
        elif self._joint:
            whole = score(scoring.distribution, candidates).sum()
            scores = jnp.full(candidates.shape[:2], whole / self._agents)
        else:
            scores = score(scoring.distribution, candidates)
            scores = scores.reshape(*candidates.shape[:2], -1).sum(-1)
            shape = scoring.distribution.shape()
            self.alike = len(shape) < types.ndim or shape[0] == 1
        if self.listed:
            total = jnp.exp(scores).sum(0)
            message = "The declared types have a total probability of {value}. Declare them all."
            trace.require(abs(total - 1) < 1e-5, message, total)
        log_density = jnp.asarray(scoring.log_density, float)
        for name, value in inputs["observed"].items():
            if name not in self._given and name not in self.latents:  # it is enumerated
                log_density += safe_log(jnp.isnan(value) | same(handler.sites[name], value))
        return scores, log_density

    def __call__(
        self, params: Arrays, latents: Arrays, observed: Arrays, types: Numbers
    ) -> tuple[Array, Array, dict[Rule, Check]]:
        """Scores over (state, row of `types`, agent), each state's log weight, and the checks."""
        inputs = {"params": params, "latents": latents, "observed": observed, "types": types}
        output = at_every_state(self.program, jnp.zeros(()), {}, inputs)
        scores, log_density = output.result
        return scores, safe_log(output.probability) + log_density, output.checks
