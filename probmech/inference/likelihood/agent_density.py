"""How likely an agent makes a recorded action.

A number on an interval stands for the cell of those that round to it, so atoms and densities are
on one scale. The agent's finite sites are enumerated. A site that it returns is scored by its own
distribution. Any other continuous site is *inner*: its quantile is an input, for `quadrature`.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from jax.extend.core import Jaxpr, Var
from numpyro.distributions.transforms import ComposeTransform, biject_to

from probmech.engine.execution.enumeration import at_every_state
from probmech.engine.jaxpr import queries
from probmech.engine.random.samplers import unwrap
from probmech.engine.tracing.handler import Message, SiteHandler
from probmech.engine.tracing.program import Program, Tables, abstract_trace, tracing
from probmech.engine.tracing.trace_state import Check, Rule, TraceState
from probmech.game.game import Game
from probmech.game.keywords import Params, name_of
from probmech.game.spaces import Finite
from probmech.inference.likelihood.scoring import (
    IMPOSSIBLE,
    Numbers,
    Scoring,
    normal_in,
    safe_log,
    score,
    score_cell,
)
from probmech.inference.likelihood.world_density import Arrays
from probmech.play import steps
from probmech.play.conditioning import same
from probmech.protocol import ModelError, NotEnumerable

ON_EDGE = 1e-6  # of a cell's width; an action this near its edge may be rounded either way
EPSILON = 1e-15  # how near to 1 a quantile can be told from it
FITTABLE = (
    "An agent can be fitted if its sites have few values, but for one continuous number at a time. "
    "pb.agents.noisy(agent) adds Normal error to such an agent if it comes outermost, and "
    "pb.agents.trembling suits any space of actions."
)


class Choice(NamedTuple):
    """One agent's place, type and recorded action; or an array of each."""

    place: Numbers
    type: Numbers
    action: Numbers


class Given(NamedTuple):
    """What follows from one state of the finite sites, and from the inner sites' quantiles."""

    log_probability: Array  # of the recorded action
    centre: Array  # the action, or the location of the returned site
    scale: Array  # that of the returned site, or 0
    log_weights: Array  # of each inner site; 0 if it has a quantile function


class _AgentScoring(Scoring):
    def __init__(self, scored: str | None, inner: Sequence[str], shares: Array) -> None:
        super().__init__(scored)
        self.shares = dict(zip(inner, shares, strict=True))
        self.log_weights: dict[str, Array | float] = dict.fromkeys(inner, 0.0)

    def other_site(self, msg: Message) -> None:
        if (name := msg["name"]) in self.shares:
            value, self.log_weights[name] = _quantile(unwrap(msg["fn"]), self.shares[name])
            msg["value"] = jnp.reshape(value, msg["fn"].shape(msg["kwargs"]["sample_shape"]))


def _quantile(distribution: dist.Distribution, share: Array) -> tuple[Array, Array | float]:
    """The value at `share`, and the log of its probability for each unit of share."""
    if type(distribution) is dist.TransformedDistribution:
        value, log_weight = _quantile(unwrap(distribution.base_dist), share)
        return ComposeTransform(distribution.transforms)(value), log_weight
    try:
        return distribution.icdf(share), 0.0
    except NotImplementedError, ImportError:
        pass
    transform, share = biject_to(distribution.support), jnp.maximum(share, EPSILON)
    try:
        middle, sd = transform.inv(distribution.mean), jnp.sqrt(distribution.variance)
    except NotImplementedError:
        raise NotEnumerable(f"{type(distribution).__name__} has no quantile function.") from None
    stretch = 2 * sd / jnp.exp(transform.log_abs_det_jacobian(middle, distribution.mean))
    free = middle + stretch * jax.scipy.special.logit(share)
    value = transform(free)
    slope = transform.log_abs_det_jacobian(free, value) + jnp.log(stretch / (share * (1 - share)))
    return value, (score(distribution, value) + slope).sum()


class AgentDensity:
    """The log probability of one recorded action, by one agent of one type."""

    def __init__(
        self, game: Game, agent: Callable[..., Any], example: Choice, resolution: float | None
    ) -> None:
        """`resolution` is the width of a cell, and None if the actions are a `Finite`."""
        self._game, self._agent, self.resolution = game, agent, resolution
        self.site: str | None = None  # the site that is returned and scored
        self.inner: list[str] = []
        self._has_formula = True
        try:
            self.program = self._traced(example)
        except NotEnumerable:
            self._find_sites(example)
            try:
                self.program = self._traced(example)
            except NotEnumerable as reason:
                raise self.unfittable(str(reason)) from None
        self.states = math.prod(self.program.bases)
        # The inputs end with the choice, the parameters by name, the shares and the noise.
        jaxpr, names = self.program.jaxpr, sorted(game.params)
        index, _, _, *params = jaxpr.invars[-5 - len(names) : -2]
        self.alike = not _matters(jaxpr, index)
        self.reads = {name for name, var in zip(names, params, strict=True) if _matters(jaxpr, var)}

    @property
    def differentiable(self) -> bool:
        """Whether calling this gives the whole probability, and its derivatives."""
        return not (self.inner or self.program.tables)

    @property
    def quick(self) -> bool:
        return self.differentiable and self._has_formula

    def unfittable(self, reason: str) -> ModelError:
        name = name_of(self._agent)
        return ModelError(f"The actions of {name} have no likelihood here. {reason} {FITTABLE}")

    def _traced(self, example: Choice) -> Program:
        shares = np.full(len(self.inner), 0.5)
        return Program(self._model, (example, self._game.params.copy(), shares), exact=True)

    def _find_sites(self, example: Choice) -> None:
        def find(trace: TraceState, gamma: Array, inputs: tuple[Choice, Arrays]) -> None:
            game, handler = self._game.at(Params(inputs[1])), SiteHandler(trace, ("agent",))
            action = handler.call(
                game.call, self._agent, inputs[0].type, gamma, index=inputs[0].place
            )
            for name, distribution in handler.site_distributions.items():
                discrete, value = distribution.support.is_discrete, handler.sites[name]
                if value is action:
                    self.site = name
                    self._has_formula = discrete or normal_in(distribution) is not None
                elif not discrete and value.size == 1 and not distribution.event_dim:
                    self.inner.append(name)

        with tracing():
            abstract_trace(find, (example, self._game.params.copy()), exact=False)
        if self.inner and example.action.shape:
            raise self.unfittable("A row of numbers depends on a continuous site.")

    def _model(
        self, trace: TraceState, gamma: Array, inputs: tuple[Choice, Arrays, Array]
    ) -> Given:
        (index, own_type, seen), params, shares = inputs
        game, scoring = self._game.at(Params(params)), _AgentScoring(self.site, self.inner, shares)
        if self.site is None and not self.inner:
            action = steps.decide(trace, game, "agent", self._agent, own_type, index, gamma)
        else:
            handler = SiteHandler(trace, ("agent",))
            action = scoring.call(handler, game.call, self._agent, own_type, gamma, index=index)
        if (shape := getattr(action, "shape", None)) != seen.shape:
            raise ModelError(
                f"The agent must return one array with the shape of an observed action, "
                f"{seen.shape}; got {shape}."
            )
        weights = jnp.array([*scoring.log_weights.values()], float)
        if self.site is None:
            return Given(self._lands_on(game, action, seen), 1.0 * action, jnp.zeros(()), weights)
        returned = scoring.distribution
        if returned.support.is_discrete:
            found = score(returned, seen).sum()
        elif self.resolution is None:
            raise ModelError(
                f"The actions are a Finite, but site {self.site!r} is continuous. Declare them as "
                "a pb.Interval, or use pb.agents.noisy, which keeps to a Finite."
            )
        else:
            found = score_cell(returned, seen * 1.0, jnp.asarray(self.resolution)).sum()
        if not self.inner:
            return Given(found, jnp.zeros(()), jnp.zeros(()), weights)
        base = (
            returned.base_dist
            if hasattr(returned, "low") and hasattr(returned, "base_dist")
            else returned
        )
        if not (hasattr(base, "loc") and hasattr(base, "scale")):
            raise NotEnumerable(f"Site {self.site!r} depends on another continuous site.")
        centre, scale = (jnp.reshape(x * 1.0, ()) for x in (base.loc, base.scale))
        return Given(found, centre, scale, weights)

    def _lands_on(self, game: Game, action: Array, seen: Array) -> Array:
        if isinstance(space := game.actions, Finite):
            return safe_log(
                same(action, seen)
                | space.contains(action) & (space.index(action) == space.index(seen))
            )
        beyond = abs(action - seen) / jnp.asarray(self.resolution) - 0.5
        return safe_log(jnp.where(abs(beyond) <= ON_EDGE, 0.5, beyond < 0).prod())

    def __call__(
        self, gamma: Array, tables: Tables, params: Arrays, choice: Choice
    ) -> tuple[Array, dict[Rule, Check]]:
        """The log probability and the checks, of an agent without inner sites."""
        output = at_every_state(self.program, gamma, tables, (choice, params, jnp.zeros(0)))
        terms = jnp.maximum(output.log_probability, IMPOSSIBLE) + output.result.log_probability
        return jax.nn.logsumexp(terms), output.checks


def _matters(jaxpr: Jaxpr, source: Var) -> bool:
    reached = queries.reached(jaxpr, [source])
    return any(queries.depends(var, reached) for var in jaxpr.outvars)
