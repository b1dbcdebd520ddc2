"""Steps of a jaxpr that the engine would run without complaint, and get wrong."""

from typing import Any

from jax.extend.core import Literal

from probmech.engine.jaxpr import queries
from probmech.protocol import ModelError


def frozen_randomness(who: str = "The model") -> ModelError:
    return ModelError(
        f"{who} draws from numpy.random, scipy.stats, random or a fixed JAX key, which would give "
        "every run the same value. Draw with numpyro.sample, make fixed tables outside the model, "
        "or use pb.simulator_margin for plain Python."
    )


def refuse_fixed_keys(jaxpr: Any, noise: Any) -> None:
    """Refuse `jax.random` on a key that does not come from the run's noise."""
    fed = queries.reached(jaxpr, [noise])
    fixed = [equation for equation in jaxpr.eqns if not fed.intersection(equation.outvars)]
    seeds = [e.invars[0] for e, _ in queries.equations(jaxpr) if e.primitive.name == "random_seed"]
    if queries.has_primitive(jaxpr.replace(eqns=fixed), "random_bits") or any(
        isinstance(seed, Literal) for seed in seeds
    ):
        raise frozen_randomness()
