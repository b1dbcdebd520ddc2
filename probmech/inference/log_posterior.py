"""Priors and a likelihood, as one density on the real vectors that NUTS moves through."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import expit, logit

from probmech.engine.jaxpr import queries
from probmech.engine.tracing.compile_cache import HEAVY, LIGHT, Compiled
from probmech.engine.tracing.program import any_failed, first_failure, tracing
from probmech.inference import subjects
from probmech.inference.likelihood.rounds import Data, Details, Likelihood, Point
from probmech.inference.likelihood.scoring import POSSIBLE, Numbers
from probmech.inference.likelihood.walls import within
from probmech.inference.priors import LEVEL, SPREAD, Priors
from probmech.protocol import Floats, Mask, ModelError

BATCH = 25


class Coordinates(NamedTuple):
    """How a position stands for levels. This changes the shape that NUTS sees, and nothing else."""

    flips: Numbers  # see `subjects`
    walls: Numbers | None  # see `walls`


class Inputs(NamedTuple):
    data: Data
    coordinates: Coordinates


class Draws(NamedTuple):
    """What some positions stand for. Every array has a leading axis over them."""

    values: dict[str, Floats]  # the level, the spread and the parameters, as far as they are fitted
    points: Point
    log_prior: Floats


class Density:
    """A position holds the vector of `priors`, then any subjects' levels, and then the latents."""

    def __init__(self, likelihood: Likelihood, priors: Priors) -> None:
        self.likelihood, self.priors = likelihood, priors
        count, rounds = likelihood.subjects * priors.varies, len(likelihood.pattern)
        self.of_subjects = slice(priors.size, priors.size + count)
        self._latents = {name: (rounds, *shape) for name, shape in likelihood.latents.items()}
        self.size = self.of_subjects.stop + sum(map(math.prod, self._latents.values()))
        self.flips = np.zeros((2, count))
        self.potential = jax.jit(self._potential)  # so that it is traced once for all its users
        self.refresh()

    def refresh(self) -> None:
        """Take up the likelihood's data anew, as after its interpolation has been refined."""
        self.walls = self.likelihood.agent.walls
        if self.walls is not None and not self.priors.varies:  # in the coordinate of its prior
            low, high = self.priors.ends(LEVEL)
            self.walls = logit(((expit(self.walls) - low) / (high - low)).clip(0, 1))
        with tracing():
            self._data = jax.device_put(self.likelihood.data)
            graph = jax.make_jaxpr(self.potential)(np.zeros(self.size), self.inputs)
        self._digest = queries.digest(graph)
        self._slope: Compiled | None = None

    @property
    def inputs(self) -> Inputs:
        return Inputs(self._data, Coordinates(self.flips, self.walls))

    def _decode(
        self, position: Array, coordinates: Coordinates
    ) -> tuple[dict[str, Array], Point, Array]:
        (flips, walls), free = coordinates, position[: self.priors.size]
        stretch: Array | float = 0.0
        if walls is not None and not self.priors.varies:
            level, stretch = within(free[:1], walls)
            free = jnp.concatenate([level, free[1:]])
        values, log_prior = self.priors(free)
        log_prior += stretch
        known = self.priors.fixed | values
        levels = jnp.full(1, known[LEVEL], float)
        if self.priors.varies:
            population = subjects.shapes(known[LEVEL], known[SPREAD])
            levels, log_levels = subjects.levels_at(
                population, flips, position[self.of_subjects], walls
            )
            log_prior += log_levels
        latents, start = {}, self.of_subjects.stop
        for name, shape in self._latents.items():
            latents[name] = position[start : (start := start + math.prod(shape))].reshape(shape)
        fitted = {name: values[name] for name in self.priors.params}
        return values, Point(levels, fitted, free, latents), log_prior

    def _potential(self, position: Array, inputs: Inputs) -> Array:
        _, point, log_prior = self._decode(position, inputs.coordinates)
        joint, checks = self.likelihood(point, inputs.data)
        total = log_prior + joint @ inputs.data.rounds.repeats
        return jnp.where(any_failed(checks) | ~(total > POSSIBLE), jnp.inf, -total)

    def slope(self, position: Floats) -> tuple[Floats, Floats]:
        """The potential and its gradient."""
        kernel = jax.value_and_grad(self.potential)
        self._slope = self._slope or self.compile("gradient", kernel, position, self.inputs)
        return self._slope(position, self.inputs)

    def compile(
        self, purpose: str, kernel: Callable[..., Any], *examples: object, light: bool = False
    ) -> Compiled:
        """Equal models share a compilation, for all data sets that collapse to the same sizes."""
        key = f"{purpose} {[*self.priors.distributions, *self._latents]} {self._digest}"
        with tracing():
            program = self.likelihood.density.program
            return program.compile(key, kernel, *examples, options=LIGHT if light else HEAVY)

    def decode(self, positions: Floats) -> Draws:
        kernel, batches = jax.vmap(self._decode, (0, None)), _batches(positions, 20 * BATCH)
        coordinates = self.inputs.coordinates
        compiled = self.compile("decode", kernel, batches[0], coordinates, light=True)
        found = [compiled(batch, coordinates) for batch in batches]
        values, *rest = jax.tree.map(lambda *parts: np.concatenate(parts)[: len(positions)], *found)
        return Draws({name: values[name] for name in self.priors.distributions}, *rest)

    def details(self, points: Point, data: Data | None = None) -> Iterator[tuple[Details, Mask]]:
        """The likelihood's details at some of `points` at a time, and where a check failed."""

        def one(point: Point, data: Data) -> tuple[Details, Array]:
            details, checks = self.likelihood.details(point, data)
            return details, any_failed(checks)

        def kernel(points: Point, data: Data) -> tuple[Details, Array]:
            return jax.lax.map(lambda point: one(point, data), points)

        count, compiled, data = len(points.levels), None, data or self._data
        purpose = f"details {self.likelihood.hidden} {len(self.likelihood.index)}"
        for start, rows in zip(
            range(0, count, BATCH), _batches(np.arange(count), BATCH), strict=True
        ):
            some = take(points, rows)
            compiled = compiled or self.compile(purpose, kernel, some, data)
            yield take(compiled(some, data), slice(count - start))

    def joint(self, points: Point, data: Data | None = None) -> tuple[Floats, Mask]:
        """Each pattern's log density at each point, and where a check failed."""
        parts = [(details.joint, failed) for details, failed in self.details(points, data)]
        joint, failed = map(np.concatenate, zip(*parts, strict=True))
        return joint, failed

    def explain(self, position: Floats) -> ModelError:
        """The error for a position at which a check is known to fail."""
        draws = self.decode(position[None])
        with tracing():
            point = take(draws.points, 0)
            _, checks = jax.jit(self.likelihood)(point, self._data)
        values = {name: np.round(value[0], 6).tolist() for name, value in draws.values.items()}
        return ModelError(
            f"{first_failure(checks, point.levels.mean())}\nThe priors allow {values}. Correct the "
            "model, or keep each prior within the values that are legal."
        )


def take(tree: Any, rows: int | slice | np.ndarray) -> Any:
    return jax.tree.map(lambda leaf: leaf[rows], tree)


def _batches(rows: np.ndarray, size: int) -> np.ndarray:
    return np.resize(rows, (-(-len(rows) // size), size, *rows.shape[1:]))
