"""The priors of a fit, and their values as one vector of real numbers."""

import math
from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from numpyro.distributions.transforms import biject_to

from probmech.engine.jaxpr import queries
from probmech.engine.random.samplers import unwrap
from probmech.engine.tracing.compile_cache import LIGHT, Compiled, compile_once
from probmech.engine.tracing.program import tracing
from probmech.engine.tracing.trace_state import Shape
from probmech.inference.likelihood.scoring import score
from probmech.protocol import Floats

LEVEL, SPREAD = "gamma", "gamma_spread"
BATCH = 32
FAR = 30.0  # on the real line; a draw may round to the very end of its support


class Priors:
    """`distributions` are fitted, in their order. `fixed` holds a level or a spread that is not."""

    def __init__(self, given: object, params: Mapping[str, np.ndarray], vary: bool) -> None:
        if not isinstance(given, Mapping | None):
            raise ValueError(f"priors must be a dict of names and distributions, got {given!r}.")
        self.varies, own = vary, (LEVEL, SPREAD) if vary else (LEVEL,)
        stated = dict.fromkeys(own, dist.Uniform(0.0, 1.0)) | dict(given or {})
        self.fixed = {
            name: float(stated.pop(name)) for name in own if isinstance(stated[name], Real)
        }
        if not all(0 < v < 1 or (v in (0, 1) and not vary) for v in self.fixed.values()) or not (
            stated or vary
        ):
            raise ValueError(
                "A fixed gamma must be in [0, 1] and leave a parameter to fit. Where subjects "
                f"vary, it and {SPREAD} must lie strictly inside. Got {given!r}."
            )
        shapes = dict.fromkeys(own, ()) | {name: np.shape(value) for name, value in params.items()}
        self.distributions = {name: _checked(name, prior, shapes) for name, prior in stated.items()}
        for name in self.distributions.keys() & own:
            if not 0 <= (ends := self.ends(name))[0] < ends[1] <= 1:
                raise ValueError(f"The prior on {name} must lie within [0, 1], as a Beta does.")
        self.params = [name for name in self.distributions if name not in own]
        with tracing():
            self._transforms = {k: biject_to(v.support) for k, v in self.distributions.items()}
        self._shapes = {
            name: self._transforms[name].inverse_shape(prior.shape())
            for name, prior in self.distributions.items()
        }
        self._values: Compiled | None = None
        starts = np.cumsum([0, *map(math.prod, self._shapes.values())])
        self.size = int(starts[-1])
        self.places = {k: np.arange(*starts[at : at + 2]) for at, k in enumerate(self._shapes)}

    def ends(self, name: str) -> tuple[float, float]:
        support = self.distributions[name].support
        low, high = (float(getattr(support, f"{end}_bound", np.nan)) for end in ("lower", "upper"))
        return low, high

    def __call__(self, free: Array) -> tuple[dict[str, Array], Array]:
        """The values that a vector stands for, and its log density."""
        values, log_density = {}, jnp.zeros(())
        for name, transform in self._transforms.items():
            places = self.places[name]
            own = free[places[0] : places[-1] + 1].reshape(self._shapes[name])
            values[name] = value = transform(own)
            log_density += score(self.distributions[name], value).sum()
            log_density += transform.log_abs_det_jacobian(own, value).sum()
        return values, log_density

    def values_at(self, free: Floats) -> dict[str, Floats]:
        """The values for each row of `free`."""
        batches = np.resize(free, (-(-len(free) // BATCH), BATCH, self.size))
        kernel = jax.vmap(lambda row: self(row)[0])
        self._values = self._values or self._compiled("values", kernel, batches[0])
        found = [self._values(batch) for batch in batches]
        return {
            k: np.concatenate([own[k] for own in found])[: len(free)] for k in self.distributions
        }

    def sample(self, count: int, seed: np.random.SeedSequence) -> Floats:
        def kernel(random_bits: Array) -> Array:
            keys = jax.random.split(jax.random.wrap_key_data(random_bits), len(self._transforms))
            free = [
                self._transforms[name].inv(prior.sample(key, (count,))).reshape(count, -1)
                for (name, prior), key in zip(self.distributions.items(), keys, strict=True)
            ]
            return jnp.concatenate([jnp.zeros((count, 0)), *free], axis=1)

        random_bits = seed.generate_state(2)
        free = self._compiled("sample", kernel, random_bits)(random_bits)
        return np.nan_to_num(free, posinf=FAR, neginf=-FAR)

    def _compiled(self, purpose: str, kernel: Callable[..., Any], example: np.ndarray) -> Compiled:
        with tracing():
            digest = queries.digest(jax.make_jaxpr(kernel)(example))
            key = f"priors {purpose} {[*self.distributions]} {digest}"
            return compile_once(key, kernel, (example,), LIGHT, afresh=False)

    def described(self) -> dict[str, str]:
        return {name: _describe(prior) for name, prior in self.distributions.items()}


def _checked(name: str, prior: object, shapes: Mapping[str, Shape]) -> dist.Distribution:
    if name not in shapes:
        hint = ' A spread needs a "subject" column, and vary=True.' if name == SPREAD else ""
        raise ValueError(f"priors has {name!r}, but only {list(shapes)} can be fitted.{hint}")
    usable = isinstance(prior, dist.Distribution) and not prior.support.is_discrete
    if not usable or isinstance(prior, dist.ImproperUniform | dist.Delta):
        raise ValueError(
            f"The prior on {name!r} must be a proper, continuous NumPyro distribution, got "
            f"{prior!r}. To fix a parameter, set it in the game's params."
        )
    # Copies, since JAX would keep the user's own arrays in this precision for every other trace.
    copy = jax.tree.map(lambda leaf: np.array(leaf, float), prior)
    if copy.shape() not in ((), shapes[name]):
        raise ValueError(
            f"The prior on {name!r} has shape {copy.shape()}, but the game's value has shape "
            f"{shapes[name]}. Declare the parameter with the shape that is to be fitted."
        )
    return copy if copy.shape() == shapes[name] else copy.expand(shapes[name])


def _describe(prior: dist.Distribution) -> str:
    distribution = unwrap(prior)
    own = {
        name: v for name, v in vars(distribution).items() if name in distribution.arg_constraints
    }
    arguments = ", ".join(f"{name}={np.asarray(value).tolist()}" for name, value in own.items())
    return f"{type(distribution).__name__}({arguments})"
