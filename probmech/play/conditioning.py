"""Conditioning the world on the focal agent's type.

Setting the type is not enough: that would leave a hidden state at its prior.
"""

from collections.abc import Container
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import jax.numpy as jnp
import numpy as np
from jax import Array

from probmech.core.numerics import ROUNDING
from probmech.engine.jaxpr.dependence import Dependence, any_of
from probmech.engine.random import distributions
from probmech.engine.tracing.program import abstract_trace, tracing
from probmech.engine.tracing.trace_state import TraceState
from probmech.game.game import Game, independent
from probmech.game.keywords import Params, keywords
from probmech.game.spaces import Finite
from probmech.play.independence import refuse_dependence
from probmech.play.steps import WorldSample, draw_world, replace_one
from probmech.protocol import ModelError


@dataclass(frozen=True)
class Dependencies:
    """How the types of the game's role depend on the world's sites."""

    agents: int
    site: str | None  # the site that the world returns, if agents' entries are drawn apart
    discrete: bool  # whether that site is
    parents: frozenset[str]  # the other sites that the types depend on
    shared_parent: bool  # whether one of those has no axis for the agents
    entangled: frozenset[str]  # the parents, and other sites that depend on them
    has_children: bool  # whether other sites, or other roles' types, depend on `site`


def count_agents(game: Game) -> int:
    def zeros(trace: TraceState, _: Array, params: Any) -> Array:
        return jnp.zeros(draw_world(trace, game.at(Params(params))).agents)

    with tracing():
        return abstract_trace(zeros, game.params.copy(), exact=False)[1].out_avals[0].size


def find_dependencies(game: Game) -> Dependencies:
    """Find out which sites the types depend on. Each has noise of its own, which is followed."""
    samples: list[WorldSample] = []

    def world(trace: TraceState, _: object, params: Any) -> Any:
        samples.append(drawn := draw_world(trace, game.at(Params(params))))
        return game.own(drawn.types), dict(drawn.sites), game.with_own(drawn.types, None)

    params = game.params.copy()
    with tracing():
        trace, _ = abstract_trace(world, params, exact=False)
        feed = {request: np.zeros(request.shape, np.uint32) for request in trace.requests}
        found = Dependence.of(
            lambda feed, own: world(TraceState(False, feed), 0, own), feed, params
        )

    def following(sites: Container[str | None]) -> Any:
        return found.on(lambda feed, _: [own for r, own in feed.items() if r.path[1] in sites])

    sampled, site = samples[0], samples[0].returned
    if site and len(sampled.site_distributions[site].event_shape) >= game.own(sampled.types).ndim:
        site = None  # one joint draw, such as a multivariate normal
    drawn = {request.path[1] for request in feed} - {site}
    parents = frozenset(name for name in drawn if any_of(following({name})[0]))
    _, after_site, other_roles = following({site})
    return Dependencies(
        agents=sampled.agents,
        site=site,
        discrete=bool(site and sampled.site_distributions[site].support.is_discrete),
        parents=parents,
        shared_parent=any(
            sampled.agents not in jnp.shape(sampled.sites.get(p, 0)) for p in parents
        ),
        entangled=frozenset(n for n, tied in following(parents)[1].items() if tied and n != site),
        has_children=any_of((after_site | {site or "": False}, other_roles)),
    )


@dataclass(frozen=True)
class Conditioning:
    """One way to condition, chosen for a game by `choose`.

    - "pin": set the type; weight by its probability, given the sites drawn before it.
    - "match": keep the draws in which the type came up anyway.
    - "replace": set the type, on the user's word that it is independent of the rest.
    - "given": draw from the user's conditional world.
    """

    way: Literal["pin", "match", "replace", "given"]
    dependencies: Dependencies

    @property
    def weighted(self) -> bool:
        return self.way == "match" or (self.way == "pin" and bool(self.dependencies.parents))

    def apply(
        self,
        trace: TraceState,
        game: Game,
        sampled: WorldSample | None,
        index: Any,
        own_type: Array,
    ) -> tuple[WorldSample, Any]:
        """The world given that agent `index` has `own_type`, and the weight of this draw."""
        if sampled is None:
            sampled = draw_world(trace, game, index, own_type)
            message = "`given` must return the given type at the given index, but gave {value}."
            drawn = game.own(sampled.types)[index]
            trace.require(same(drawn, own_type), message, drawn.max())
            return sampled, 1.0
        types = game.own(sampled.types)
        if self.way == "match" or (self.way == "pin" and trace.exact):
            return sampled, same(types[index], own_type).astype(float)
        weight = self.likelihood(game, sampled, index, own_type) if self.weighted else 1.0
        types = replace_one(types, index, _like(own_type, types, game))
        site = self.dependencies.site
        if site and self.dependencies.has_children:
            # A type that cannot follow from this draw may give its children illegal parameters.
            redraw = partial(draw_world, trace, game, fixed={site: types})
            return trace.branch(("world",), redraw, weight > 0), weight
        sites = {**sampled.sites, site: types} if site else sampled.sites
        return sampled._replace(types=game.with_own(sampled.types, types), sites=sites), weight

    def likelihood(self, game: Game, sampled: WorldSample, index: Any, own_type: Array) -> Array:
        """How likely the type is in this draw. For a continuous type, whether it is possible."""
        types = game.own(sampled.types)
        if self.dependencies.site is None:
            return same(types[index], own_type).astype(float)
        distribution = sampled.site_distributions[self.dependencies.site]
        everyone = jnp.broadcast_to(_like(own_type, types, game), types.shape)
        if self.dependencies.discrete:
            return distributions.probability(distribution, everyone)[index].prod()
        nudge = ROUNDING * (1 + abs(everyone))  # a grid's end may round to just outside
        near = [
            distributions.supports(distribution, everyone + step) for step in (-nudge, 0, nudge)
        ]
        return jnp.array(near).any(0)[index].all().astype(float)


def choose(game: Game) -> Conditioning:
    dependencies = find_dependencies(game)
    if game.given is not None and game.given is not independent:
        return Conditioning("given", dependencies)
    if dependencies.site and (dependencies.discrete or not dependencies.parents):
        return Conditioning("pin", dependencies)
    if game.given is independent:
        if dependencies.site and dependencies.shared_parent and dependencies.agents > 1:
            raise ModelError(
                f"given=pb.independent, but all types depend on {sorted(dependencies.parents)}, so "
                "one type is news about the rest. Pass given=, a function (index, own_type) that "
                "draws the world conditional on that type."
            )
        read = {
            name for reader in (game.mechanism, game.utility) if reader for name in keywords(reader)
        }
        if stale := sorted(read & dependencies.entangled):
            raise ModelError(
                f"given=pb.independent replaces one type and nothing else, but the game also reads "
                f"the site {stale[0]!r}, which is tied to the types. Compute it from the types, or "
                "pass given=, a function (index, own_type) that draws the conditional world."
            )
        refuse_dependence(game)
        return Conditioning("replace", dependencies)
    if isinstance(game.types, Finite):
        return Conditioning("match", dependencies)
    raise ModelError(
        "The types are continuous and are not an independent site that the world returns, so they "
        "cannot be conditioned on automatically. Pass given=pb.independent if one agent's type "
        "says nothing about the rest, or else given=, a function (index, own_type) that draws the "
        "world conditional on that type."
    )


def same(first: Any, second: Any) -> Array:
    """Whether two types or actions are equal, up to rounding."""
    if not jnp.issubdtype(jnp.result_type(first, second), jnp.floating):
        return jnp.array_equal(first, second)
    whole = any(jnp.result_type(x).kind == "i" for x in (first, second))
    first, second = first * 1.0, second * 1.0
    slack = ROUNDING * jnp.maximum(abs(first), abs(second))
    return jnp.all(abs(first - second) <= (jnp.minimum(slack, 0.25) if whole else slack))


def _like(own_type: Array, types: Array, game: Game) -> Array:
    """Keep the world's integer type, which users index with, when Finite lists 0.0 and 1.0."""
    if isinstance(game.types, Finite) and types.dtype.kind == "i" and own_type.dtype.kind == "f":
        return own_type if (game.types.values % 1).any() else own_type.astype(types.dtype)
    return own_type
