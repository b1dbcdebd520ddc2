"""Priors and a likelihood, as one density on the real vectors that NUTS moves through."""

import math
from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from numpyro.distributions.transforms import biject_to

from probmech.engine.jaxpr import queries
from probmech.engine.tracing.compile_cache import LIGHT
from probmech.engine.tracing.program import any_failed, first_failure, tracing
from probmech.inference.likelihood import Data, Likelihood
from probmech.inference.site_densities import IMPOSSIBLE, score
from probmech.protocol import Floats, ModelError

Priors = dict[str, dist.Distribution]
BATCH = 50


def checked_priors(priors: Any, params: Mapping[str, Any]) -> tuple[Priors, float | None]:
    """The priors in float64, and the level if it is held fixed."""
    if not isinstance(priors, Mapping | None):
        raise ValueError(f"priors must be a dict of names and distributions, got {priors!r}.")
    given = {"gamma": dist.Uniform(0.0, 1.0), **(priors or {})}
    level = given.pop("gamma") if isinstance(given["gamma"], Real) else None
    if level is not None and not (0 <= level <= 1 and given):
        raise ValueError(
            f"A fixed gamma must be in [0, 1] and leave a parameter to fit, got {priors!r}."
        )
    shapes = {"gamma": (), **{name: np.shape(value) for name, value in params.items()}}
    checked = {name: _checked(name, prior, shapes) for name, prior in given.items()}
    if level is None:
        ends = [getattr(checked["gamma"].support, f"{e}_bound", np.nan) for e in ("lower", "upper")]
        if not 0 <= ends[0] < ends[1] <= 1:
            raise ValueError("The prior on gamma must lie within [0, 1], as a Beta does.")
    return checked, level


def _checked(name: str, prior: Any, shapes: Mapping[str, Any]) -> dist.Distribution:
    if name not in shapes:
        raise ValueError(f"priors has {name!r}, but only {list(shapes)} can be fitted.")
    usable = isinstance(prior, dist.Distribution) and not prior.support.is_discrete
    if not usable or isinstance(prior, dist.ImproperUniform | dist.Delta):
        raise ValueError(
            f"The prior on {name!r} must be a proper, continuous NumPyro distribution, got "
            f"{prior!r}. To fix a parameter, set it in the game's params."
        )
    # Copies, since JAX would keep the user's own arrays in this precision for every other trace.
    prior = jax.tree.map(lambda leaf: np.array(leaf, float), prior)
    if prior.shape() not in ((), shapes[name]):
        raise ValueError(
            f"The prior on {name!r} has shape {prior.shape()}, but the game's value has shape "
            f"{shapes[name]}. Declare the parameter with the shape that is to be fitted."
        )
    return prior if prior.shape() == shapes[name] else prior.expand(shapes[name])


class Evaluation(NamedTuple):
    values: dict[str, Any]  # gamma and the fitted parameters
    latents: dict[str, Any]  # on the real line
    observed: Any  # log likelihood of each pattern, given its latents
    joint: Any  # the same with the density of the latents
    log_density: Any
    failed: Any


class Density:
    """A position holds the fitted values in the order of `priors`, and then the latents."""

    def __init__(self, likelihood: Likelihood, priors: Priors, level: float | None) -> None:
        self.likelihood, self.priors, self.level = likelihood, priors, level
        self.data = likelihood.data
        rounds = len(likelihood.pattern)
        with tracing():
            self._transforms = {name: biject_to(prior.support) for name, prior in priors.items()}
            free = [self._transforms[k].inverse_shape(prior.shape()) for k, prior in priors.items()]
            self._shapes = [*free, *((rounds, *shape) for shape in likelihood.latents.values())]
            self.fitted_size = sum(map(math.prod, free))
            self.size = sum(map(math.prod, self._shapes))
            graph = jax.make_jaxpr(self._evaluate)(np.zeros(self.size), self.data)
        self._digest = queries.digest(graph)
        self._compiled: Any = None

    def _evaluate(self, position: Array, data: Data) -> tuple[Evaluation, Any]:
        ends = np.cumsum([math.prod(shape) for shape in self._shapes])
        pieces = map(jnp.reshape, jnp.split(position, ends[:-1]), self._shapes)
        values, log_prior = {}, jnp.zeros(())
        for (name, transform), free in zip(self._transforms.items(), pieces, strict=False):
            values[name] = value = transform(free)
            log_prior += score(self.priors[name], value).sum()
            log_prior += transform.log_abs_det_jacobian(free, value).sum()
        latents = dict(zip(self.likelihood.latents, pieces, strict=True))
        fitted = {name: value for name, value in values.items() if name != "gamma"}
        gamma = jnp.asarray(values.get("gamma", self.level), float)
        observed, of_latents, checks = self.likelihood(gamma, fitted, latents, data)
        joint, failed = observed + of_latents, any_failed(checks)
        total = log_prior + joint @ data.rounds.repeats
        total = jnp.where(failed | ~(total > IMPOSSIBLE / 1e6), -jnp.inf, total)
        return Evaluation(values, latents, observed, joint, total, failed), checks

    def potential(self, position: Array, data: Data) -> Array:
        return -self._evaluate(position, data)[0].log_density

    def compile(self, purpose: str, kernel: Callable[..., Any], *examples: Any, **how: Any) -> Any:
        """Equal models share a compilation, for all data sets that collapse to the same sizes."""
        with tracing():
            return self.likelihood.program.compile(
                f"{purpose} {self._digest}", kernel, *examples, **how
            )

    def at(self, positions: Floats) -> Evaluation:
        """The evaluation at each row of `positions`."""

        def kernel(positions: Array, data: Data) -> Evaluation:
            return jax.lax.map(lambda position: self._evaluate(position, data)[0], positions)

        rows = np.resize(positions, (-(-len(positions) // BATCH), BATCH, self.size))
        purpose = f"evaluate {[*self.priors, *self.likelihood.latents]}"
        self._compiled = self._compiled or self.compile(purpose, kernel, rows[0], self.data)
        found = [self._compiled(batch, self.data) for batch in rows]
        return jax.tree.map(lambda *parts: np.concatenate(parts)[: len(positions)], *found)

    def from_prior(self, count: int, seed: np.random.SeedSequence) -> Floats:
        """Positions whose fitted values are drawn from their priors."""

        def kernel(random_bits: Array) -> Array:
            keys = jax.random.split(jax.random.wrap_key_data(random_bits), len(self.priors))
            free = [
                self._transforms[name].inv(prior.sample(key, (count,))).reshape(count, -1)
                for (name, prior), key in zip(self.priors.items(), keys, strict=True)
            ]
            return jnp.concatenate(free, axis=1)

        random_bits = seed.generate_state(2)
        fitted = self.compile(f"prior {count}", kernel, random_bits, options=LIGHT)(random_bits)
        # A draw may round to the very end of its support.
        fitted = np.nan_to_num(fitted, posinf=30, neginf=-30)
        latents = np.random.default_rng(seed).uniform(-1, 1, (count, self.size - self.fitted_size))
        return np.concatenate([fitted, latents], axis=1)

    def explain(self, position: Floats) -> ModelError:
        """The error for a position that is known to be at fault."""
        with tracing():
            found, checks = jax.jit(self._evaluate)(position, self.data)
        values = {name: np.round(value, 6).tolist() for name, value in found.values.items()}
        error = first_failure(checks, values.get("gamma", self.level))
        return ModelError(
            f"{error}\nThe priors allow {values}. Mend the model, or keep each prior within the "
            "values that are legal."
        )
